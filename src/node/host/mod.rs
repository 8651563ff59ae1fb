//! What a node needs of the server that it runs in, as one trait for each job.

mod clients;
mod keyspace;

use std::cell::RefMut;

pub use clients::{ClientId, Clients, Content, InboxMeta, Meta, PlainReply, Response, TagNames};
pub use keyspace::{AllowLists, Keyspace, OpenKey, Replication, Scans, Stored};

use super::Node;
use crate::engine::Engine;
use crate::engine::cluster::{ClusterNode, NodeId};
use crate::engine::time::{Clock, Ms};

pub type TimerId = u64;

/// The context of one callback.
pub trait Host:
    Clock + Keyspace + Scans + AllowLists + Replication + Clients + Timers + Cluster + Log + Sized
{
    /// Let go of it before opening or writing a key: the host calls back into the node from both.
    fn node(&self) -> RefMut<'_, Node<Self::Client>>;

    /// As [`Self::node`].
    #[inline(always)]
    fn engine(&self) -> RefMut<'_, Engine> {
        RefMut::map(self.node(), Node::engine)
    }
}

pub trait Timers {
    /// Calls [`super::timer::run`] once, after `delay`.
    fn start_timer(&self, delay: Ms) -> TimerId;
    fn stop_timer(&self, timer: TimerId);
}

/// Called only in a cluster.
pub trait Cluster {
    fn my_id(&self) -> NodeId;
    /// Every node that has an address.
    fn cluster_nodes(&self) -> Vec<ClusterNode>;
    /// The reply to `CLUSTER NODES`, unless that has been renamed.
    fn cluster_nodes_text(&self) -> Option<Vec<u8>>;
    /// Has that node call [`Engine::receive`]. It may never arrive.
    fn send(&self, to: &NodeId, payload: &[u8]);
}

pub trait Log {
    fn warn(&self, message: &str);
    fn raise_alert(&self, json: &str);
}
