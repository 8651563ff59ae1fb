//! The simulated server as a node's [`Host`].

use std::cell::{Cell, RefCell, RefMut};

use cacheguard::engine::cluster::{ClusterNode, NodeId};
use cacheguard::engine::tags::{Invalidation, TagSet};
use cacheguard::engine::time::{Clock, Ms, Now};
use cacheguard::engine::{Answer, Key, KeyState, Marker, Woken, Write};
use cacheguard::filter::Membership;
use cacheguard::node::tags::Unconfirmed;
use cacheguard::node::{self, ClientId, Host, Node, OpenKey, Response, Stored, TimerId, events};

use super::{Content, Entry, Event, Fault, KeyId, Member, Outcome, Server, Version, state_of};

/// The context of one callback.
pub struct Call<'a> {
    node: &'a RefCell<Node<ClientId>>,
    server: RefCell<&'a mut Server>,
    db: Cell<i32>,
    key_is_open: Cell<bool>,
    /// What a read was answered.
    pub outcome: Cell<Option<Outcome>>,
    /// The value and the `fresh` that came with it.
    pub value: Cell<(Option<Version>, Option<Ms>)>,
    pub wrote: Cell<bool>,
    /// Whether a write is a change to the key, and not the module's own for a reader or a token.
    pub is_change: Cell<bool>,
    /// Shown in place of what the key holds.
    pub shown: Cell<Option<Option<Entry>>>,
    pub forgets_timer: Cell<bool>,
}

impl Server {
    /// Runs a callback with this database selected.
    pub(super) fn callback<T>(&mut self, db: i32, work: impl FnOnce(&Call) -> T) -> T {
        let node = self.node.clone();
        let call = Call {
            node: &node,
            server: RefCell::new(self),
            db: Cell::new(db),
            key_is_open: Cell::new(false),
            outcome: Cell::new(None),
            value: Cell::default(),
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

pub struct SimKey<'a> {
    id: KeyId,
    entry: Option<Entry>,
    is_open: &'a Cell<bool>,
}

impl Drop for SimKey<'_> {
    fn drop(&mut self) {
        self.is_open.set(false);
    }
}

impl OpenKey<[u8]> for SimKey<'_> {
    fn stored(&self) -> Stored<'_, [u8]> {
        Stored::untagged(state_of(&self.entry))
    }

    fn stored_without_bytes(&self) -> Stored<'_, [u8]> {
        Stored::untagged(match state_of(&self.entry) {
            KeyState::Value { expires_at, .. } => KeyState::Value {
                bytes: b"",
                expires_at,
            },
            state => state,
        })
    }
}

impl Clock for Call<'_> {
    fn mono(&self) -> Ms {
        self.server.borrow().now.mono
    }

    fn unix(&self) -> Ms {
        self.server.borrow().now.unix
    }

    fn now(&self) -> Now {
        self.server.borrow().now
    }
}

fn version(bytes: &[u8]) -> Version {
    Version::from_be_bytes(bytes.try_into().expect("a value is a version"))
}

fn value_of(response: Response<[u8]>) -> (Option<Version>, Option<Ms>) {
    let fresh = response.meta.map(|meta| meta.fresh);
    (
        response.value.map(|value| {
            let (node::Content::Bytes(bytes) | node::Content::Shared(bytes)) = value;
            version(bytes)
        }),
        fresh,
    )
}

impl Host for Call<'_> {
    type Str = [u8];
    type OwnedStr = Box<[u8]>;
    type Key<'k>
        = SimKey<'k>
    where
        Self: 'k;
    type Client = ClientId;

    fn node(&self) -> RefMut<'_, Node<ClientId>> {
        self.node.borrow_mut()
    }

    fn string(bytes: &[u8]) -> Box<[u8]> {
        bytes.into()
    }

    fn db(&self) -> i32 {
        self.db.get()
    }

    fn select_db(&self, db: i32) {
        self.db.set(db);
    }

    fn read_key<'k>(&'k self, name: &'k [u8]) -> SimKey<'k> {
        assert!(!self.key_is_open.replace(true), "a key is still open");
        // The real server may call back into the node from here.
        drop(self.node());
        let (mut server, db) = (self.server.borrow_mut(), self.db());
        let id = server.keyspace.id(Key {
            db,
            name: name.into(),
        });
        let entry = server.open(id);
        SimKey {
            id,
            entry: self.shown.get().unwrap_or(entry),
            is_open: &self.key_is_open,
        }
    }

    fn write_key<'k>(&'k self, name: &'k [u8]) -> SimKey<'k> {
        self.read_key(name)
    }

    fn apply(&self, key: SimKey, name: &[u8], write: Write, value: Option<&[u8]>) {
        let (id, mut server) = (key.id, self.server.borrow_mut());
        drop(key);
        assert!(!server.paused, "a write during a pause crashes the server");
        assert!(
            server.primary || self.is_change.get(),
            "a replica has written a key by itself"
        );
        let mut owner = None;
        let entry = match write {
            Write::Value { expires_at } => Some(Entry::value(
                version(value.expect("only a call with a value stores one")),
                expires_at,
            )),
            Write::Marker {
                marker,
                account,
                expires_at,
            } => {
                owner = Some(account);
                let content = match marker {
                    Marker::Null => Content::Null,
                    Marker::Loading(id) => Content::Loading(id),
                };
                Some(Entry {
                    content,
                    expires_at,
                })
            }
            Write::Expiry { expires_at } => Some(Entry {
                expires_at,
                ..server.keyspace.get(id).expect("the key exists")
            }),
            Write::Delete => None,
        };
        server.keyspace.put(id, entry, owner);
        self.wrote.set(true);
        if !self.is_change.get() {
            server.events.push(Event::Wrote { key: id, entry });
        }
        let announces = server.fault != Some(Fault::WithholdsStringEvents);
        drop(server);
        if announces && matches!(write, Write::Value { .. }) {
            events::string_written(self, name);
        }
    }

    fn store_tagged(&self, _: SimKey, _: &[u8], _: Option<&[u8]>, _: TagSet, _: Option<Ms>) {
        unreachable!("these worlds have no tags");
    }

    fn replicate_invalidation(&self, _: &Invalidation, _: Ms) {
        unreachable!("these worlds have no tags");
    }

    fn scan_tagged_values(&self) -> bool {
        true
    }

    fn has_freed_values(&self) -> bool {
        false
    }

    fn drop_freed_values(&self) {}

    fn reply_invalidated(&self, _: Result<(), Unconfirmed>) {
        unreachable!("these worlds have no tags");
    }

    fn wake_invalidated(&self, _: ClientId, _: Result<(), Unconfirmed>) {
        unreachable!("these worlds have no tags");
    }

    fn send(&self, _: &NodeId, _: &[u8]) {
        unreachable!("these worlds have one node");
    }

    fn memory_full(&self) -> bool {
        self.server.borrow().memory_full
    }

    fn writes_paused(&self) -> bool {
        self.server.borrow().paused
    }

    fn look_up_id(&self, _: &[u8], id: &[u8]) -> Membership {
        assert!(!self.key_is_open.get(), "a key is still open");
        match &self.server.borrow().allow_list {
            Some(ids) if ids.contains(id) => Membership::Present,
            Some(_) => Membership::Absent,
            None => Membership::Unknown("the list does not exist"),
        }
    }

    fn add_id(&self, _: &[u8], id: &[u8]) -> bool {
        assert!(!self.key_is_open.get(), "a key is still open");
        let list = &mut self.server.borrow_mut().allow_list;
        list.as_mut().is_some_and(|ids| ids.insert(id.to_vec()))
    }

    fn reply(&self, response: Response<[u8]>) {
        let earlier = self.outcome.replace(Some(Outcome::Answer(response.answer)));
        assert_eq!(earlier, None, "a read is answered once");
        self.value.set(value_of(response));
    }

    fn reply_value(&self, value: node::Content<[u8]>) {
        self.reply(Response {
            answer: Answer::Hit,
            value: Some(value),
            meta: None,
        });
    }

    fn may_block(&self) -> bool {
        true
    }

    fn park(&self) -> (ClientId, ClientId) {
        let mut server = self.server.borrow_mut();
        server.last_id += 1;
        let client = server.last_id as ClientId;
        self.outcome.set(Some(Outcome::Parked(client)));
        (client, client)
    }

    fn wake(&self, waiter: ClientId, woken: Woken, meta: bool) {
        let mut server = self.server.borrow_mut();
        let (version, fresh) = value_of(Response::of_waiter(server.now.mono, &woken, meta));
        if server.fault != Some(Fault::LosesWakeUps) {
            server.events.push(Event::Woken {
                waiter,
                answer: woken.answer,
                version,
                fresh,
            });
        }
    }

    fn start_timer(&self, delay: Ms) -> TimerId {
        assert!(delay < 30 * 60_000, "Redis 7.0 spins on so long a timer");
        let mut server = self.server.borrow_mut();
        server.last_id += 1;
        let timer = (server.now.mono + delay, server.last_id);
        assert_eq!(server.timer.replace(timer), None, "there is one timer");
        timer.1
    }

    fn stop_timer(&self, timer: TimerId) {
        let stopped = self.server.borrow_mut().timer.take();
        assert_eq!(stopped.map(|(_, id)| id), Some(timer));
    }

    fn my_id(&self) -> NodeId {
        self.server.borrow().id
    }

    fn cluster_nodes(&self) -> Vec<ClusterNode> {
        let server = self.server.borrow();
        server.members.iter().map(|member| member.node).collect()
    }

    fn cluster_nodes_text(&self) -> Option<Vec<u8>> {
        let server = self.server.borrow();
        Some(server.members.iter().flat_map(Member::line).collect())
    }

    fn warn(&self, message: &str) {
        self.server.borrow_mut().log.push(message.to_owned());
    }

    fn raise_alert(&self, _: &str) {}
}
