//! One node's work: reading, filling, writing and waking, written once over [`Host`].
//!
//! The server and the simulation both implement that trait, so the simulation runs the code that
//! ships. A host calls these functions from its callbacks, and [`after_callback`] as each returns.

#![forbid(unsafe_code)]

pub mod events;
pub mod fill;
mod host;
pub mod inbox;
pub mod plain;
pub mod pools;
pub mod read;
pub mod tags;
pub mod timer;
pub mod unconfirmed;
pub mod waiters;
pub mod write;

pub use host::{
    AllowLists, ClientId, Clients, Cluster, Content, Host, InboxMeta, Keyspace, Log, Meta, OpenKey,
    PlainReply, Replication, Response, Scans, Stored, TagNames, TimerId, Timers,
};
pub use timer::after_callback;

use crate::engine::inbox::InboxId;
use crate::engine::time::Ms;
use crate::engine::{Engine, KeyRef};
use timer::Timer;
use waiters::ParkedClients;

/// A node's state. `C` is the host's handle for a parked client.
pub struct Node<C> {
    engine: Engine,
    parked: ParkedClients<C>,
    timer: Timer,
    /// When next to ask which primaries serve slots.
    next_pool_check: Ms,
    /// When next to ask which slots this node serves.
    next_slot_check: Ms,
    slot_owners: Option<tags::SlotOwners>,
}

impl<C> Node<C> {
    pub fn new(engine: Engine) -> Self {
        Self {
            engine,
            parked: ParkedClients::default(),
            timer: Timer::default(),
            next_pool_check: 0,
            next_slot_check: 0,
            slot_owners: None,
        }
    }

    pub fn inbox_id(&self, user: &[u8], name: &[u8]) -> InboxId {
        self.engine.inbox_id(user, name)
    }

    /// Any use of this may give the timer work, so [`after_callback`] will ask the engine. Only a hit
    /// and a plain `SET`, which give it none, go to the field itself and are spared that.
    #[inline(always)]
    pub fn engine(&mut self) -> &mut Engine {
        self.timer.engine_was_used();
        &mut self.engine
    }
}

#[inline(always)]
fn key_ref<'a, H: Host>(host: &H, name: &'a H::Str) -> KeyRef<'a> {
    KeyRef {
        db: host.db(),
        name: name.as_ref(),
    }
}
