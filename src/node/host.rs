//! What a node needs of the server that it runs in.

use std::cell::RefMut;
use std::ops::Deref;

use super::Node;
use super::tags::Unconfirmed;
use crate::engine::cluster::{ClusterNode, NodeId};
use crate::engine::tags::{Invalidation, TagSet};
use crate::engine::time::{Clock, Ms};
use crate::engine::{Answer, DoubtNews, Engine, KeyRef, KeyState, Woken, Write};
use crate::filter::Membership;

/// Tells one parked client from another.
pub type ClientId = usize;
pub type TimerId = u64;

#[derive(Clone, Copy)]
pub enum TagNames<'a> {
    Stored(&'a TagSet),
    Listed(&'a [Box<[u8]>]),
}

/// What `META` adds to a reply.
#[derive(Clone, Copy)]
pub struct Meta<'a> {
    /// For how long the value or null may be used without asking again. [`Ms::MAX`] is no end.
    pub fresh: Ms,
    pub tags: TagNames<'a>,
}

/// A value to send.
pub enum Content<'a, S: ?Sized> {
    Bytes(&'a [u8]),
    /// A string of the host's, which it may be able to send without a copy.
    Shared(&'a S),
}

/// The reply to a read.
pub struct Response<'a, S: ?Sized> {
    pub answer: Answer,
    pub value: Option<Content<'a, S>>,
    pub meta: Option<Meta<'a>>,
}

impl<'a, S: ?Sized> Response<'a, S> {
    pub fn of_waiter(now: Ms, woken: &'a Woken, meta: bool) -> Self {
        let row = woken.row.as_deref();
        let fresh = match row.map_or(0, |row| row.fresh_until) {
            Ms::MAX => Ms::MAX,
            until => until.saturating_sub(now),
        };
        let tags = TagNames::Listed(row.map_or(&[], |row| &row.tags));
        Self {
            answer: woken.answer,
            value: row.and_then(|row| row.value.as_deref().map(Content::Bytes)),
            meta: meta.then_some(Meta { fresh, tags }),
        }
    }
}

/// What is at a key. A tagged value or null shows as an ordinary one, even if it is invalid.
pub struct Stored<'a, S: ?Sized> {
    pub state: KeyState<'a>,
    pub tags: Option<&'a TagSet>,
    /// A tagged value's bytes, as the host holds them.
    pub shared: Option<&'a S>,
}

impl<'a, S: ?Sized> Stored<'a, S> {
    #[inline(always)]
    pub fn untagged(state: KeyState<'a>) -> Self {
        Self {
            state,
            tags: None,
            shared: None,
        }
    }

    #[inline(always)]
    pub(super) fn content(&self) -> Option<Content<'a, S>> {
        let bytes = self.state.value()?;
        Some(self.shared.map_or(Content::Bytes(bytes), Content::Shared))
    }
}

pub trait OpenKey<S: ?Sized> {
    fn stored(&self) -> Stored<'_, S>;
    /// Like [`Self::stored`], but a value may show as empty. Reading a short string's bytes makes
    /// the server unpack it for good.
    fn stored_without_bytes(&self) -> Stored<'_, S>;
}

/// The context of one callback.
pub trait Host: Clock + Sized {
    /// A key's name or a value, as the host holds it.
    type Str: AsRef<[u8]> + ?Sized;
    type OwnedStr: Deref<Target = Self::Str>;
    type Key<'a>: OpenKey<Self::Str>
    where
        Self: 'a;
    type Client;

    /// Let go of it before opening or writing a key: the host calls back into the node from both.
    fn node(&self) -> RefMut<'_, Node<Self::Client>>;

    /// As [`Self::node`].
    #[inline(always)]
    fn engine(&self) -> RefMut<'_, Engine> {
        RefMut::map(self.node(), Node::engine)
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
    /// As [`Self::apply`], for a tagged value or, with no `value`, a tagged null.
    fn store_tagged(
        &self,
        key: Self::Key<'_>,
        name: &Self::Str,
        value: Option<&Self::Str>,
        tags: TagSet,
        expires_at: Option<Ms>,
    );
    /// Has replicas and the AOF call [`super::tags::mark_tags`].
    fn replicate_invalidation(&self, invalidation: &Invalidation, unix: Ms);
    /// Has replicas and the AOF call [`super::unconfirmed::mark`].
    fn replicate_doubt(&self, news: &DoubtNews);
    /// Visits the next few keys that hold a value or a null or, if `restart`, the first few. True at
    /// the end of the keyspace.
    fn scan_values(&self, restart: bool, visit: &mut dyn FnMut(KeyRef)) -> bool;
    /// Calls [`TagSet::found_at`] for the next few tagged values. True at the end of the keyspace.
    fn scan_tagged_values(&self) -> bool;
    /// Whether tagged values that were freed on another thread wait to be dropped.
    fn has_freed_values(&self) -> bool;
    /// Drops a few of them.
    fn drop_freed_values(&self);
    fn memory_full(&self) -> bool;
    /// Whether writes are paused, when replicating anything crashes the server.
    fn writes_paused(&self) -> bool;

    /// What the allow-list `list` says about `id`.
    fn look_up_id(&self, list: &[u8], id: &[u8]) -> Membership;
    /// Adds `id` to the allow-list if that exists. True if it lacked the id.
    fn add_id(&self, list: &[u8], id: &[u8]) -> bool;

    fn reply(&self, response: Response<Self::Str>);
    /// The reply to a hit of `CG.READ`: the value alone.
    fn reply_value(&self, value: Content<Self::Str>);
    fn reply_invalidated(&self, result: Result<(), Unconfirmed>);
    fn may_block(&self) -> bool;
    /// Blocks the calling client in place of a reply.
    fn park(&self) -> (ClientId, Self::Client);
    fn wake(&self, client: Self::Client, woken: Woken, meta: bool);
    fn wake_invalidated(&self, client: Self::Client, result: Result<(), Unconfirmed>);

    /// Calls [`super::timer::run`] once, after `delay`.
    fn start_timer(&self, delay: Ms) -> TimerId;
    fn stop_timer(&self, timer: TimerId);

    /// In a cluster: this node.
    fn my_id(&self) -> NodeId;
    /// In a cluster: every node that has an address.
    fn cluster_nodes(&self) -> Vec<ClusterNode>;
    /// In a cluster: the reply to `CLUSTER NODES`, unless that has been renamed.
    fn cluster_nodes_text(&self) -> Option<Vec<u8>>;
    /// In a cluster: has that node call [`Engine::receive`]. It may never arrive.
    fn send(&self, to: &NodeId, payload: &[u8]);

    fn warn(&self, message: &str);
    fn raise_alert(&self, json: &str);
}
