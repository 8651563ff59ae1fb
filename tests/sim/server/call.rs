//! The context of one callback, and the key that it has open.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use cacheguard::engine::KeyState;
use cacheguard::engine::plain::PlainCaller;
use cacheguard::engine::tags::TagSet;
use cacheguard::engine::time::Ms;
use cacheguard::node::{self, ClientId, Node, OpenKey, Stored};

use super::{Entry, Got, KeyId, Outcome, Server, Tags, Version, state_of};

pub struct Call<'a> {
    pub(super) node: &'a RefCell<Node<ClientId>>,
    pub(super) server: RefCell<&'a mut Server>,
    pub(super) db: Cell<i32>,
    pub(super) key_is_open: Cell<bool>,
    /// What a read was answered.
    pub outcome: Cell<Option<Outcome>>,
    /// The value, the `fresh` and the tags that came with it.
    pub value: Cell<(Option<Version>, Option<Ms>, Tags)>,
    /// Who has sent a plain `GET`, and its reply unless that was a quick hit.
    pub caller: Cell<PlainCaller>,
    pub got: Cell<Option<Got>>,
    pub wrote: Cell<bool>,
    /// Whether a write is a change to the key, and not the module's own for a reader or a token.
    pub is_change: Cell<bool>,
    /// Shown in place of what the key holds.
    pub shown: Cell<Option<Option<Entry>>>,
    pub forgets_timer: Cell<bool>,
}

impl Server {
    /// Runs a callback with this database selected.
    pub fn callback<T>(&mut self, db: i32, work: impl FnOnce(&Call) -> T) -> T {
        let node = self.node.clone();
        let call = Call {
            node: &node,
            server: RefCell::new(self),
            db: Cell::new(db),
            key_is_open: Cell::new(false),
            outcome: Cell::new(None),
            value: Cell::default(),
            caller: Cell::default(),
            got: Cell::new(None),
            wrote: Cell::new(false),
            is_change: Cell::new(false),
            shown: Cell::new(None),
            forgets_timer: Cell::new(false),
        };
        let result = work(&call);
        if !call.forgets_timer.get() {
            node::after_callback(&call);
        }
        result
    }
}

impl Call<'_> {
    pub(super) fn check_may_write(&self, server: &Server) {
        assert!(!server.paused, "a write during a pause crashes the server");
        assert!(
            server.primary || self.is_change.get(),
            "a replica has written a key by itself"
        );
    }
}

pub struct SimKey<'a> {
    pub(super) id: KeyId,
    pub(super) entry: Option<Entry>,
    pub(super) tags: Option<Rc<TagSet>>,
    pub(super) stored_at: Ms,
    pub(super) is_open: &'a Cell<bool>,
}

impl Drop for SimKey<'_> {
    fn drop(&mut self) {
        self.is_open.set(false);
    }
}

impl OpenKey<[u8]> for SimKey<'_> {
    fn stored(&self) -> Stored<'_, [u8]> {
        let mut state = state_of(&self.entry);
        if let KeyState::Null { stored_at, .. } = &mut state {
            *stored_at = self.stored_at;
        }
        Stored {
            state,
            tags: self.tags.as_deref(),
            shared: state.value().filter(|_| self.tags.is_some()),
        }
    }

    fn stored_without_bytes(&self) -> Stored<'_, [u8]> {
        match self.stored() {
            Stored {
                state: KeyState::Value { expires_at, .. },
                tags: None,
                ..
            } => Stored::untagged(KeyState::Value {
                bytes: b"",
                expires_at,
            }),
            stored => stored,
        }
    }
}
