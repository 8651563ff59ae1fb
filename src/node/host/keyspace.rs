//! The host's keys.

use std::ops::Deref;

use super::Content;
use crate::engine::tags::{Invalidation, TagSet};
use crate::engine::time::Ms;
use crate::engine::{DoubtNews, KeyRef, KeyState, Write};
use crate::filter::Membership;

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
    pub(in crate::node) fn content(&self) -> Option<Content<'a, S>> {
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

pub trait Keyspace {
    /// A key's name or a value, as the host holds it.
    type Str: AsRef<[u8]> + ?Sized;
    type OwnedStr: Deref<Target = Self::Str>;
    type Key<'a>: OpenKey<Self::Str>
    where
        Self: 'a;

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
    fn memory_full(&self) -> bool;
}

/// Work on the whole keyspace, a little at a time.
pub trait Scans {
    /// Visits the next few keys that hold a value or a null or, if `restart`, the first few. True at
    /// the end of the keyspace.
    fn scan_values(&self, restart: bool, visit: &mut dyn FnMut(KeyRef)) -> bool;
    /// Calls [`TagSet::found_at`] for the next few tagged values. True at the end of the keyspace.
    fn scan_tagged_values(&self) -> bool;
    /// Whether tagged values that were freed on another thread wait to be dropped.
    fn has_freed_values(&self) -> bool;
    /// Drops a few of them.
    fn drop_freed_values(&self);
}

pub trait AllowLists {
    /// What the allow-list `list` says about `id`.
    fn look_up_id(&self, list: &[u8], id: &[u8]) -> Membership;
    /// Adds `id` to the allow-list if that exists. True if it lacked the id.
    fn add_id(&self, list: &[u8], id: &[u8]) -> bool;
}

pub trait Replication {
    /// Has replicas and the AOF call [`crate::node::tags::mark_tags`].
    fn replicate_invalidation(&self, invalidation: &Invalidation, unix: Ms);
    /// Has replicas and the AOF call [`crate::node::unconfirmed::mark`].
    fn replicate_doubt(&self, news: &DoubtNews);
    /// Whether writes are paused, when replicating anything crashes the server.
    fn writes_paused(&self) -> bool;
}
