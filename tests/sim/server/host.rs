//! The simulated server as a node's [`Host`].

use std::cell::RefMut;

use cacheguard::engine::cluster::{ClusterNode, NodeId};
use cacheguard::engine::tags::{Invalidation, TagSet};
use cacheguard::engine::time::{Clock, Ms, Now};
use cacheguard::engine::{DoubtNews, Key, Marker, Write};
use cacheguard::filter::Membership;
use cacheguard::node::{
    AllowLists, ClientId, Cluster, Host, Keyspace, Log, Node, Replication, TimerId, Timers, events,
};

use super::call::{Call, SimKey};
use super::keyspace::version;
use super::{Content, Entry, Event, Fault, Member, Replicated};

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

impl Host for Call<'_> {
    fn node(&self) -> RefMut<'_, Node<ClientId>> {
        self.node.borrow_mut()
    }
}

impl Keyspace for Call<'_> {
    type Str = [u8];
    type OwnedStr = Box<[u8]>;
    type Key<'k>
        = SimKey<'k>
    where
        Self: 'k;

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
            tags: entry.and(server.keyspace.tags(id)),
            stored_at: server.keyspace.stored_at(id),
            is_open: &self.key_is_open,
        }
    }

    fn write_key<'k>(&'k self, name: &'k [u8]) -> SimKey<'k> {
        self.read_key(name)
    }

    fn apply(&self, key: SimKey, name: &[u8], write: Write, value: Option<&[u8]>) {
        let (id, mut server) = (key.id, self.server.borrow_mut());
        drop(key);
        self.check_may_write(&server);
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
        if let Write::Expiry { expires_at } = write {
            server.keyspace.set_expiry(id, expires_at);
            server.replicate(|_| Replicated::Expiry(id, expires_at));
        } else {
            server.keyspace.put(id, entry, owner);
            server.replicate_key(id);
        }
        self.wrote.set(true);
        if !self.is_change.get() {
            server.events.push(Event::Wrote { key: id, entry });
        }
        let announces = server.fault != Some(Fault::WithholdsStringEvents);
        drop(server);
        match write {
            Write::Value { .. } if announces => events::string_written(self, name),
            Write::Value { .. } => {}
            _ => events::key_changed(self, name),
        }
    }

    fn store_tagged(
        &self,
        key: SimKey,
        _: &[u8],
        value: Option<&[u8]>,
        tags: TagSet,
        expires_at: Option<Ms>,
    ) {
        let (id, mut server) = (key.id, self.server.borrow_mut());
        drop(key);
        self.check_may_write(&server);
        let content = value.map_or(Content::Null, |value| {
            Content::Value(version(value).to_be_bytes())
        });
        server.keyspace.put_tagged(
            id,
            Entry {
                content,
                expires_at,
            },
            tags,
        );
        server.replicate_key(id);
    }

    fn memory_full(&self) -> bool {
        self.server.borrow().memory_full
    }
}

impl AllowLists for Call<'_> {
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
}

impl Replication for Call<'_> {
    fn replicate_invalidation(&self, invalidation: &Invalidation, unix: Ms) {
        let mut server = self.server.borrow_mut();
        assert!(!server.paused, "a write during a pause crashes the server");
        let invalidation = Invalidation {
            hold: 0,
            ..invalidation.clone()
        };
        server.replicate(|_| Replicated::MarkTags(invalidation, unix));
    }

    fn replicate_doubt(&self, news: &DoubtNews) {
        let mut server = self.server.borrow_mut();
        assert!(!server.paused, "a write during a pause crashes the server");
        server.replicate(|_| Replicated::Doubt(news.clone()));
    }

    fn writes_paused(&self) -> bool {
        self.server.borrow().paused
    }
}

impl Timers for Call<'_> {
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
}

impl Cluster for Call<'_> {
    fn my_id(&self) -> NodeId {
        self.server.borrow().id
    }

    fn cluster_nodes(&self) -> Vec<ClusterNode> {
        let server = self.server.borrow();
        server.members.iter().map(|member| member.node).collect()
    }

    fn cluster_nodes_text(&self) -> Option<Vec<u8>> {
        let server = self.server.borrow();
        let line = |member: &Member| member.line(member.node.id == server.id);
        Some(server.members.iter().flat_map(line).collect())
    }

    fn send(&self, to: &NodeId, payload: &[u8]) {
        self.server.borrow_mut().sent.push((*to, payload.to_vec()));
    }
}

impl Log for Call<'_> {
    fn warn(&self, message: &str) {
        self.server.borrow_mut().log.push(message.to_owned());
    }

    fn raise_alert(&self, _: &str) {}
}
