//! A simulated server that hosts the module's own [`Node`].
//!
//! Like the real one, it expires a key when the key is opened, and tells the node only of string
//! writes, flushes and changes of role. Its timer fires only if the node has set it.

mod call;
mod clients;
mod commands;
mod event;
mod fault;
mod host;
mod inboxes;
mod keyspace;
mod member;
mod plain;
mod replication;
mod scans;
mod tagged;
mod timer;
mod unconfirmed;

use std::cell::{RefCell, RefMut};
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;
use std::sync::Arc;

use cacheguard::engine::budget::Usage;
use cacheguard::engine::cluster::NodeId;
use cacheguard::engine::policy::Policies;
use cacheguard::engine::time::{Clock, Ms, Now};
use cacheguard::engine::{Config, Databases, Engine, Key, Settings, Token};
use cacheguard::node::{ClientId, Host, Node, TimerId, events, pools};

pub use event::{Event, Got, Outcome, Reply, TokenUse};
pub use fault::Fault;
pub use inboxes::{Answered, Letter};
use keyspace::Keyspace;
pub use keyspace::{Content, Entry, KeyId, Version, state_of};
pub use member::{Member, node_id};
pub use plain::{PLACEHOLDER, PlainOutcome};
pub use replication::{Payload, Replicated};
pub use tagged::Tags;
pub use unconfirmed::Link;

const STARTED_AT: Ms = 1000;

pub struct Server {
    node: Rc<RefCell<Node<ClientId>>>,
    pub id: NodeId,
    /// Its cluster, itself included, as it sees it.
    pub members: Vec<Member>,
    pub now: Now,
    /// Whether reads are sent with `META`.
    pub asks_for_meta: bool,
    pub memory_full: bool,
    /// The ids in the one allow-list, if it exists.
    pub allow_list: Option<BTreeSet<Vec<u8>>>,
    pub fault: Option<Fault>,
    pub events: Vec<Event>,
    /// The replies to polls, each with the client that was parked for it.
    pub letters: Vec<(Option<ClientId>, Letter)>,
    pub log: Vec<String>,
    /// Payloads for the cluster bus.
    pub sent: Vec<(NodeId, Vec<u8>)>,
    /// If it has a replica: the commands that are on their way there.
    pub stream: Option<VecDeque<Replicated>>,
    /// It is fed by a primary, and so hides an expired key until that deletes it.
    pub has_primary: bool,
    pub primary: bool,
    /// The connections that have sent more commands behind one that waits.
    pub senders: BTreeSet<u64>,
    paused: bool,
    keyspace: Keyspace,
    /// How many keys the scan for unconfirmed values has passed.
    scanned: usize,
    /// When the node's timer fires.
    timer: Option<(Ms, TimerId)>,
    /// Numbers timers and parked clients.
    last_id: u64,
    /// What each key held after its last read.
    last_read: Vec<Option<Entry>>,
    last_token: Option<Token>,
}

impl Server {
    pub fn new(seed: u64, cluster: bool) -> Self {
        let usage = Arc::new(Usage::default());
        let mut engine = Engine::new(!seed, seed, cluster, usage.clone());
        if seed % 3 == 2 {
            engine.set_batch(1);
        }
        Self {
            node: Rc::new(RefCell::new(Node::new(engine))),
            id: node_id(0),
            members: vec![Member::primary(0)],
            asks_for_meta: false,
            last_token: None,
            now: Now {
                mono: STARTED_AT,
                unix: 1_800_000_000_000,
                micros: 0,
            },
            memory_full: false,
            allow_list: None,
            fault: None,
            events: Vec::new(),
            letters: Vec::new(),
            log: Vec::new(),
            sent: Vec::new(),
            stream: None,
            has_primary: false,
            primary: true,
            senders: BTreeSet::new(),
            paused: false,
            keyspace: Keyspace::new(usage, STARTED_AT),
            scanned: 0,
            timer: None,
            last_id: 0,
            last_read: Vec::new(),
        }
    }

    /// The primaries of a cluster, or one server that is in none.
    pub fn primaries(seed: u64, count: usize) -> Vec<Self> {
        let server = |number| Self {
            id: node_id(number),
            members: (0..count).map(Member::primary).collect(),
            ..Self::new(seed.wrapping_mul(16) + number as u64, count > 1)
        };
        (0..count).map(server).collect()
    }

    /// To look at. A change must go through a callback.
    pub fn engine(&self) -> RefMut<'_, Engine> {
        RefMut::map(self.node.borrow_mut(), Node::engine)
    }

    pub fn configure(&mut self, policies: &str, settings: Settings) {
        let policies = Policies::parse(policies.as_bytes()).unwrap();
        self.callback(0, |host| {
            let config = Config { settings, policies };
            host.engine().configure(host.mono(), config).unwrap();
            pools::update(host);
        });
    }

    pub fn key(&mut self, db: i32, name: &str) -> KeyId {
        let name = name.as_bytes().into();
        let id = self.keyspace.id(Key { db, name });
        self.last_read.resize(self.keyspace.names.len(), None);
        id
    }

    /// The id in a key's name, which is its last field.
    pub fn row_id(&self, key: KeyId) -> &[u8] {
        let mut fields = self.keyspace.names[key].name.rsplit(|byte| *byte == b':');
        fields.next().expect("a name has a field")
    }

    fn is_listed(&self, key: KeyId) -> Option<bool> {
        Some(self.allow_list.as_ref()?.contains(self.row_id(key)))
    }

    /// Whether tagged values are freed as if on another thread.
    pub fn set_lazy_free(&mut self, lazy: bool) {
        self.keyspace.freed = lazy.then(Vec::new);
    }

    /// Moves both clocks, and runs nothing.
    pub fn skip(&mut self, span: Ms) {
        self.now.mono += span;
        self.now.unix += span;
        self.keyspace.now = self.now.mono;
    }

    pub fn open(&mut self, key: KeyId) -> Option<Entry> {
        let expires_at = self.keyspace.get(key)?.expires_at;
        if expires_at.is_some_and(|at| self.now.unix > at) {
            if !self.has_primary {
                self.change_silently(key, None);
            }
            return None;
        }
        self.keyspace.get(key)
    }

    /// `DEL`, `RENAME`, `EXPIRE`, `RESTORE`, `HSET`, an eviction and the like.
    pub fn change_silently(&mut self, key: KeyId, entry: Option<Entry>) {
        self.keyspace.put(key, entry, None);
        self.replicate_key(key);
        self.note_change(key, false);
    }

    /// `PERSIST`, which leaves the value or the marker as it is.
    pub fn persist(&mut self, key: KeyId) {
        self.keyspace.set_expiry(key, None);
        self.replicate(|_| Replicated::Expiry(key, None));
        self.note_change(key, false);
    }

    /// A `SET` that the command filter leaves alone.
    pub fn set_string(&mut self, key: KeyId, entry: Entry) {
        self.keyspace.put(key, Some(entry), None);
        self.replicate_key(key);
        if self.fault != Some(Fault::WithholdsStringEvents) {
            self.command(key, |host, name| events::string_written(host, name));
        }
        self.note_change(key, true);
    }

    /// `FLUSHDB`, or with `None` `FLUSHALL`.
    pub fn flush(&mut self, db: Option<i32>) {
        let affected = |other| db.is_none_or(|db| db == other);
        if self.fault != Some(Fault::WithholdsFlushEvents) {
            let databases = db.map_or(Databases::All, Databases::One);
            self.callback(0, |host| {
                host.engine().databases_changed(host.mono(), databases)
            });
        }
        for key in 0..self.keyspace.names.len() {
            if affected(self.keyspace.names[key].db) {
                self.keyspace.put(key, None, None);
                self.note_change(key, true);
            }
        }
    }

    pub fn change_role(&mut self, primary: bool) {
        self.primary = primary;
        if primary || self.fault != Some(Fault::WithholdsDemotions) {
            self.callback(0, |host| host.engine().role_changed(host.mono(), primary));
        }
        self.events.push(Event::RoleChanged { primary });
        (0..self.keyspace.names.len()).for_each(|key| self.note_change(key, true));
    }

    pub fn close_connection(&mut self, connection: u64) {
        if self.fault != Some(Fault::WithholdsDisconnects) {
            self.callback(0, |host| {
                host.engine().connection_closed(host.mono(), connection)
            });
        }
        self.events.push(Event::Closed(connection));
    }

    /// Once all that was under way has ended, an hour and a flush must leave the node empty.
    pub fn check_nothing_is_left(&mut self) {
        self.skip(3_600_000);
        self.settle();
        self.flush(None);
        self.cron();
        self.settle();
        let engine = self.engine();
        let report = engine.total_report();
        assert_eq!(engine.usage().bytes(), 0, "bytes of the budget are left");
        assert_eq!(
            [
                engine.records() as u64,
                report.loads,
                report.waiters,
                report.places
            ],
            [0; 4],
            "records, loads, waiters and places are left"
        );
    }

    fn note_change(&mut self, key: KeyId, announced: bool) {
        self.events.push(Event::Changed {
            key,
            entry: self.keyspace.get(key),
            announced,
        });
    }
}
