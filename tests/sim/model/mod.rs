//! A model of the server around the real engine, which it drives as `src/commands` does.
//!
//! Like the server, it expires a key when the key is opened, and tells the engine only of string
//! writes, flushes and changes of role. Everything else is for the engine's witness to catch.

mod commands;
mod event;
mod keyspace;
mod timer;

use cacheguard::engine::policy::Policies;
use cacheguard::engine::time::{Ms, Now};
use cacheguard::engine::{Config, Engine, Key, Settings, Write};

pub use event::Event;
use keyspace::Keyspace;
pub use keyspace::{Content, Entry, KeyId, Version, seen};

/// Ways for the host to let the engine down.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    WithholdsStringEvents,
    WithholdsFlushEvents,
    /// A fill is shown the key as the module last saw it on a read.
    LiesAboutTheWitness,
    WithholdsDisconnects,
    LosesWakeUps,
}

pub struct Server {
    pub engine: Engine,
    pub now: Now,
    pub memory_full: bool,
    pub fault: Option<Fault>,
    pub events: Vec<Event>,
    keyspace: Keyspace,
    /// What each key held after its last read.
    last_read: Vec<Option<Entry>>,
}

impl Server {
    pub fn new(seed: u64, cluster: bool) -> Self {
        Self {
            engine: Engine::new(!seed, seed, cluster),
            now: Now {
                mono: 1000,
                unix: 1_800_000_000_000,
            },
            memory_full: false,
            fault: None,
            events: Vec::new(),
            keyspace: Keyspace::default(),
            last_read: Vec::new(),
        }
    }

    pub fn configure(&mut self, policies: &str, settings: Settings) {
        let policies = Policies::parse(policies.as_bytes()).unwrap();
        self.engine
            .configure(Config { settings, policies })
            .unwrap();
    }

    pub fn key(&mut self, db: i32, name: &str) -> KeyId {
        let name = name.as_bytes().into();
        let id = self.keyspace.id(Key { db, name });
        self.last_read.resize(self.keyspace.names.len(), None);
        id
    }

    /// Moves both clocks, and runs nothing.
    pub fn skip(&mut self, span: Ms) {
        self.now.mono += span;
        self.now.unix += span;
    }

    pub fn open(&mut self, key: KeyId) -> Option<Entry> {
        let expires_at = self.keyspace.get(key)?.expires_at;
        if expires_at.is_some_and(|at| self.now.unix > at) {
            self.change_silently(key, None);
        }
        self.keyspace.get(key)
    }

    /// `DEL`, `RENAME`, `EXPIRE`, `RESTORE`, `HSET`, an eviction and the like.
    pub fn change_silently(&mut self, key: KeyId, entry: Option<Entry>) {
        self.keyspace.put(key, entry);
        self.events.push(Event::Changed {
            key,
            entry,
            announced: false,
        });
    }

    /// A plain `SET`.
    pub fn set_string(&mut self, key: KeyId, entry: Entry) {
        self.keyspace.put(key, Some(entry));
        self.announce_string(key);
        self.note_announced(key);
    }

    /// `FLUSHDB`, or with `None` `FLUSHALL`.
    pub fn flush(&mut self, db: Option<i32>) {
        let affected = |other| db.is_none_or(|db| db == other);
        if self.fault != Some(Fault::WithholdsFlushEvents) {
            self.engine.databases_changed(affected);
        }
        for key in 0..self.keyspace.names.len() {
            if affected(self.keyspace.names[key].db) {
                self.keyspace.put(key, None);
                self.note_announced(key);
            }
        }
    }

    pub fn change_role(&mut self) {
        self.engine.role_changed();
        self.events.push(Event::RoleChanged);
        (0..self.keyspace.names.len()).for_each(|key| self.note_announced(key));
    }

    pub fn close_connection(&mut self, connection: u64) {
        if self.fault != Some(Fault::WithholdsDisconnects) {
            self.engine.connection_closed(self.now.mono, connection);
        }
        self.events.push(Event::Closed(connection));
    }

    fn announce_string(&mut self, key: KeyId) {
        if self.fault != Some(Fault::WithholdsStringEvents) && self.engine.minds_writes() {
            self.engine.key_changed(self.keyspace.names[key].as_ref());
        }
    }

    fn note_announced(&mut self, key: KeyId) {
        self.events.push(Event::Changed {
            key,
            entry: self.keyspace.get(key),
            announced: true,
        });
    }

    /// Carries out the write of a read or a token.
    fn apply_for_flight(&mut self, key: KeyId, write: Option<Write>, version: Option<Version>) {
        if let Some(write) = write {
            self.apply(key, write, version);
            let entry = self.keyspace.get(key);
            self.events.push(Event::Wrote { key, entry });
        }
    }

    fn apply(&mut self, key: KeyId, write: Write, version: Option<Version>) {
        let marker = |content, at| Entry {
            content,
            expires_at: Some(at),
        };
        let entry = match write {
            Write::Value { expires_at } => Some(Entry::value(
                version.expect("only a call with a value stores one"),
                expires_at,
            )),
            Write::Null { expires_at } => Some(marker(Content::Null, expires_at)),
            Write::Loading { id, expires_at } => Some(marker(Content::Loading(id), expires_at)),
            Write::Expiry { expires_at } => Some(Entry {
                expires_at,
                ..self.keyspace.get(key).expect("the key exists")
            }),
            Write::Delete => None,
        };
        self.keyspace.put(key, entry);
        if let Write::Value { .. } = write {
            self.announce_string(key);
        }
    }
}
