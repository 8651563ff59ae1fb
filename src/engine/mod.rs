//! The rules: flights, tags, policies, TTLs, gates and statistics.
//!
//! The engine does no I/O. Its caller tells it the time and what a key holds ([`KeyState`]), and
//! gets back an answer and perhaps a [`Write`], which it must apply before anything else touches the
//! key. Work that no command asks for comes from [`Engine::poll`], at the time that
//! [`Engine::next_wake`] gives. [`crate::node`] is that caller.
//!
//! [`Engine`] only joins its parts. Each part owns its tables and keeps them consistent.

#![forbid(unsafe_code)]

mod answer;
mod backoff;
pub mod budget;
mod ceiling;
mod ceilings;
mod changes;
mod check;
pub mod cluster;
mod config;
mod end_times;
mod expiring;
mod fill;
mod fingerprint;
mod flight;
mod flushes;
pub mod followers;
pub mod gate;
mod hex;
pub mod inbox;
mod invalidate;
mod key;
mod lifetimes;
mod overflow;
pub mod plain;
pub mod policy;
mod poll;
mod read;
mod read_only;
mod report;
mod sharded;
pub mod tags;
pub mod time;
mod token;
pub mod ttl;
mod unconfirmed;
pub mod watch;
mod write;

pub use answer::{Answer, Rejection};
pub use cacheguard_syntax::{Error, quote};
pub use ceiling::PoolShare;
pub use config::{Config, Settings};
pub use fill::{Fill, TokenResult};
pub use flight::{LoadInfo, Row, TOKEN_GRACE, WaiterId};
pub use flushes::Databases;
pub use key::{Key, KeyRef, KeyState, MARKER_ID_MAX, Marker, OWN_MARKER_ID_MAX, Write};
pub use poll::{Task, Woken};
pub use read::{Decision, Outcome, ReadOptions};
pub use report::Report;
pub use token::Token;
pub use unconfirmed::{DoubtNews, LinkDown};
pub use write::{Condition, ExpireOptions, WriteOptions};

use std::sync::Arc;

use backoff::Backoffs;
use budget::{Budget, Kind, Usage};
use changes::Changes;
use cluster::Slots;
use expiring::ExpiringMap;
use flight::Flights;
use followers::Followers;
use gate::Gate;
use inbox::{Copies, Inboxes};
use lifetimes::Lifetimes;
use overflow::OverflowLog;
use plain::Plain;
use policy::PolicyTable;
use tags::Tags;
use time::{Ms, Now};
use unconfirmed::{Doubts, Link};
use watch::{Event, Traffic};

pub struct Engine {
    config: Config,
    cluster: bool,
    primary: bool,
    /// The server is loading its data from a file or a primary.
    loading: bool,
    max_memory: u64,
    policies: PolicyTable,
    budget: Budget,
    gate: Gate,
    followers: Followers,
    flights: Flights,
    inboxes: Inboxes,
    copies: Copies,
    backoffs: Backoffs,
    /// Keys whose readers each get a lease, after `CG.PASS`.
    passes: ExpiringMap<()>,
    lifetimes: Lifetimes,
    changes: Changes,
    doubts: Doubts,
    link: Link,
    plain: Plain,
    tags: Tags,
    /// How many `CG.INVALIDATE`s this node has taken.
    invalidations: u64,
    traffic: Traffic,
    overflows: OverflowLog,
    ceilings_ticked_at: Ms,
    /// Which kind of task [`Self::poll`] looks for first.
    next_task: usize,
    rng: fastrand::Rng,
}

/// What housekeeping has to tell operators.
pub struct Notices {
    /// As JSON.
    pub alerts: Vec<String>,
    pub warnings: Vec<String>,
}

impl Engine {
    /// `nonce` sets this engine's tokens and markers apart from those of every other run and node.
    /// The host charges its markers to `usage`.
    pub fn new(nonce: u64, seed: u64, cluster: bool, usage: Arc<Usage>) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (config, budget) = (Config::default(), Budget::new(usage));
        let policies = PolicyTable::new(&config.policies);
        let mut engine = Self {
            flights: Flights::new(nonce, cluster, budget.clone(), &policies),
            config,
            cluster,
            primary: true,
            loading: false,
            max_memory: 0,
            policies,
            budget,
            gate: Gate::default(),
            followers: Followers::default(),
            backoffs: Backoffs::new(),
            lifetimes: Lifetimes::new(rng.u64(..)),
            tags: Tags::new(nonce, rng.u64(..)),
            invalidations: 0,
            traffic: Traffic::new(rng.u64(..)),
            passes: ExpiringMap::new(Kind::Pass),
            changes: Changes::new(rng.u64(..)),
            doubts: Doubts::new(rng.u64(..)),
            inboxes: Inboxes::new(rng.u64(..)),
            copies: Copies::new(rng.u64(..)),
            link: Link::default(),
            plain: Plain::new(),
            overflows: OverflowLog::default(),
            ceilings_ticked_at: 0,
            next_task: 0,
            rng,
        };
        engine.update_limits();
        engine
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Whether [`Self::configure`] would accept `config`.
    pub fn check_config(&self, config: &Config) -> Result<(), Error> {
        config.check(self.cluster)
    }

    /// Puts a whole configuration in force, or none of it. Statistics and flights carry over.
    pub fn configure(&mut self, now: Ms, config: Config) -> Result<(), Error> {
        self.check_config(&config)?;
        if config.policies != self.config.policies {
            self.count_lapsed_leases();
            let old = std::mem::replace(&mut self.policies, PolicyTable::new(&config.policies));
            for meter in self.policies.inherit(old) {
                self.traffic.retire(meter);
            }
            self.flights.set_policies(now, &self.policies);
            self.lifetimes.policies_changed();
        }
        self.gate.set_secret(&config.settings.secret);
        self.config = config;
        self.update_limits();
        Ok(())
    }

    /// The server's `maxmemory`, or zero.
    pub fn set_max_memory(&mut self, bytes: u64) {
        self.max_memory = bytes;
        self.update_limits();
    }

    pub fn in_cluster(&self) -> bool {
        self.cluster
    }

    /// In a cluster: the slots that this node serves now.
    pub fn set_slots(&mut self, now: Ms, slots: Slots) {
        if self.changes.has_lost_slots(&slots) {
            self.inboxes.change_all_epochs();
        }
        self.changes.set_slots(now, slots);
    }

    fn update_limits(&mut self) {
        let settings = &self.config.settings;
        self.budget
            .set_limit(settings.max_tracking_bytes, self.max_memory);
        self.flights
            .set_limits(self.budget.clone(), settings.max_flights);
        self.tags.record.set_budget(self.budget.limit);
        self.changes.set_budget(self.budget.limit);
    }

    /// Moves the flights' counts into the statistics, which outlast them.
    fn count_lapsed_leases(&mut self) {
        for (id, state) in self.policies.iter_mut() {
            let lapsed = self.flights.take_leases_lapsed(id);
            state.meter.add(Event::LeaseLapsed, lapsed);
        }
    }

    /// The key has been written or deleted, or its row has changed.
    #[inline]
    pub fn key_changed(&mut self, key: KeyRef) {
        self.backoffs.end(key);
        self.passes.remove(key);
        self.flights.key_changed(key);
        self.drop_copies(key);
    }

    /// A value or a null has been stored at the key.
    #[inline]
    pub fn key_written(&mut self, key: KeyRef) {
        self.key_changed(key);
        self.confirm(key);
    }

    #[inline(always)]
    fn has_facts_about_keys(&self) -> bool {
        !self.backoffs.is_empty() | !self.passes.is_empty() | self.doubts.any() | self.has_copies()
    }

    /// False when [`Self::key_written`] would do nothing, whatever the key.
    #[inline]
    pub fn tracks_any_key(&self) -> bool {
        self.flights.has_any_current() | self.has_facts_about_keys()
    }

    /// False when [`Self::key_written`] would do nothing for this key.
    #[inline(always)]
    pub fn tracks(&self, key: KeyRef) -> bool {
        self.has_facts_about_keys() || self.flights.has_current(key)
    }

    /// Every key of these databases may have changed.
    pub fn databases_changed(&mut self, now: Ms, databases: Databases) {
        self.backoffs.end_in(databases);
        self.passes.flush(databases);
        self.plain.databases_changed(databases);
        self.changes.note_unknown(now);
        self.doubts.scan_soon();
        self.flights.databases_changed(now, databases);
        self.inboxes.change_all_epochs();
    }

    /// For the simulation, whose few flights would otherwise never need a second batch.
    pub fn set_batch(&mut self, flights: usize) {
        self.flights.batch = flights;
    }

    /// The server has become a primary or a replica. Every key may have changed, and a replica
    /// gets no fills, so nobody is left waiting for one.
    pub fn role_changed(&mut self, now: Ms, primary: bool) {
        self.primary = primary;
        self.followers.distrust();
        self.tags.new_run();
        self.databases_changed(now, Databases::All);
        self.flights.send_waiters_away();
        if !primary {
            (self.policies.iter_mut()).for_each(|(_, state)| state.reset_auto_ahead());
        }
    }

    /// The server has begun to load its data or, if not `loading`, is ready to serve. Every key may
    /// have changed, and invalidations up to now may have been missed.
    pub fn set_loading(&mut self, now: Now, loading: bool) {
        self.loading = loading;
        self.followers.distrust();
        self.databases_changed(now.mono, Databases::All);
        self.tags.new_run();
        self.tags.record.start_at(now.unix);
        if loading {
            self.tags.record.clear();
            self.doubts.forget_all();
        }
    }

    /// Forgets every flight, waiter and call, after a fault that may have left them inconsistent.
    pub fn forget_flights(&mut self) {
        self.count_lapsed_leases();
        self.flights.clear(&self.policies);
        self.inboxes.close_all();
        self.tags.forget_calls();
    }

    /// Housekeeping, a few times a second.
    pub fn tick(&mut self, now: Now) -> Notices {
        self.backoffs.remove_ended(now.mono);
        self.passes.remove_ended(now.mono);
        self.lifetimes.remove_ended(now.mono);
        self.changes.remove_old(now.exact());
        if self.primary && !self.loading {
            self.doubts.end_empty();
        }
        self.plain.tick(now.mono);
        self.flights.tick(now.mono);
        self.tick_inboxes(now.mono);
        self.tick_ceilings(now);
        self.tick_tags(now);
        self.gate.bans.tick(now.mono);
        let window = self.config.settings.alert_window_seconds * 1000;
        let mut alerts = self.traffic.tick(now, window, &mut self.policies);
        if self.primary {
            alerts.extend(self.followers.alerts(now.mono));
        }
        Notices {
            alerts,
            warnings: std::mem::take(&mut self.overflows.lines),
        }
    }
}
