//! What a node needs of the server that it runs in.

use std::cell::RefMut;
use std::ops::Deref;

use super::Node;
use crate::engine::cluster::{ClusterNode, NodeId};
use crate::engine::time::{Clock, Ms};
use crate::engine::{Answer, Engine, KeyState, Woken, Write};
use crate::filter::Membership;

/// Tells one parked client from another.
pub type ClientId = usize;
pub type TimerId = u64;

/// What `META` adds to a reply.
#[derive(Debug, Clone, Copy)]
pub struct Meta {
    /// For how long the value or null may be used without asking again. [`Ms::MAX`] is no end.
    pub fresh: Ms,
}

/// The reply to a read.
#[derive(Debug, Clone, Copy)]
pub struct Response<'a> {
    pub answer: Answer,
    pub value: Option<&'a [u8]>,
    pub meta: Option<Meta>,
}

impl<'a> Response<'a> {
    pub fn of_waiter(now: Ms, woken: &'a Woken, meta: bool) -> Self {
        let row = woken.row.as_deref();
        let fresh = match row.map_or(0, |row| row.fresh_until) {
            Ms::MAX => Ms::MAX,
            until => until.saturating_sub(now),
        };
        Self {
            answer: woken.answer,
            value: row.and_then(|row| row.value.as_deref()),
            meta: meta.then_some(Meta { fresh }),
        }
    }
}

pub trait OpenKey {
    fn state(&self) -> KeyState<'_>;
    /// Like [`Self::state`], but a value shows as empty. Reading a short string's bytes makes the
    /// server unpack it for good.
    fn state_without_bytes(&self) -> KeyState<'static>;
}

/// The context of one callback.
pub trait Host: Clock + Sized {
    /// A key's name or a value, as the host holds it.
    type Str: AsRef<[u8]> + ?Sized;
    type OwnedStr: Deref<Target = Self::Str>;
    type Key<'a>: OpenKey
    where
        Self: 'a;
    type Client;

    /// Let go of it before opening or writing a key: the host calls back into the node from both.
    fn node(&self) -> RefMut<'_, Node<Self::Client>>;

    /// As [`Self::node`].
    #[inline(always)]
    fn engine(&self) -> RefMut<'_, Engine> {
        RefMut::map(self.node(), |node| &mut node.engine)
    }

    fn string(bytes: &[u8]) -> Self::OwnedStr;
    fn db(&self) -> i32;
    /// For the timer. In a command it would move the caller's connection too.
    fn select_db(&self, db: i32);
    /// Only one key may be open at a time.
    fn read_key<'a>(&'a self, name: &'a Self::Str) -> Self::Key<'a>;
    fn write_key<'a>(&'a self, name: &'a Self::Str) -> Self::Key<'a>;
    /// Makes the write, replicates it and raises its events. `value` came with the call.
    fn apply(&self, key: Self::Key<'_>, name: &Self::Str, write: Write, value: Option<&Self::Str>);
    fn memory_full(&self) -> bool;
    /// Whether writes are paused, when replicating anything crashes the server.
    fn writes_paused(&self) -> bool;

    /// What the allow-list `list` says about `id`.
    fn look_up_id(&self, list: &[u8], id: &[u8]) -> Membership;
    /// Adds `id` to the allow-list if that exists. True if it lacked the id.
    fn add_id(&self, list: &[u8], id: &[u8]) -> bool;

    fn reply(&self, response: Response);
    /// The reply to a hit of `CG.READ`: the value alone.
    fn reply_value(&self, value: &[u8]);
    fn may_block(&self) -> bool;
    /// Blocks the calling client in place of a reply.
    fn park(&self) -> (ClientId, Self::Client);
    fn wake(&self, client: Self::Client, woken: Woken, meta: bool);

    /// Calls [`super::timer::run`] once, after `delay`.
    fn start_timer(&self, delay: Ms) -> TimerId;
    fn stop_timer(&self, timer: TimerId);

    /// In a cluster: this node.
    fn my_id(&self) -> NodeId;
    /// In a cluster: every node that has an address.
    fn cluster_nodes(&self) -> Vec<ClusterNode>;
    /// In a cluster: the reply to `CLUSTER NODES`, unless that has been renamed.
    fn cluster_nodes_text(&self) -> Option<Vec<u8>>;

    fn warn(&self, message: &str);
    fn raise_alert(&self, json: &str);
}
