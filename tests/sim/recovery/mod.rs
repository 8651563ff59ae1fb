//! A random world in which the cache misses invalidations: a primary and its replica, which restart
//! from snapshots and fail over, under readers and writers whose transactions see old rows.
//!
//! No value has a stale window or an early refresh here, so `stale` and `refresh` can only mean that
//! it is unconfirmed. A step is one command, one incident, or one move of the clocks.

mod clients;
mod incidents;
mod oracle;

use std::collections::{BTreeMap, VecDeque};

use cacheguard::engine::time::Ms;
use cacheguard::engine::{Settings, Token};
use cacheguard::node::ClientId;
use fastrand::Rng;

use crate::actions::{Action, Actions};
use crate::database::Database;
use crate::seeds::{Sabotage, Simulation, Tally};
use crate::server::{Event, KeyId, Payload, Replicated, Server};
use clients::{Load, Read};
use oracle::Ledger;

const KEYS: usize = 48;
const PREFIXES: [&str; 3] = ["k:", "k:a:", "k:b:"];
const LEASE: Ms = 400;
const CRON_PERIOD: Ms = 100;

/// Each with its greatest weight.
const ACTIONS: [(Action<Recovery>, u32); 14] = [
    (Recovery::read, 2400),
    (Recovery::advance, 1000),
    (Recovery::read_at_replica, 500),
    (Recovery::write, 400),
    (Recovery::set_from_transaction, 60),
    (Recovery::evict, 40),
    (Recovery::save, 10),
    (Recovery::restart_primary, 3),
    (Recovery::restart_replica, 5),
    (Recovery::fail_over, 3),
    (Recovery::switch_over, 4),
    (Recovery::reconfirm, 6),
    (Recovery::trust, 1),
    (Recovery::flush, 1),
];
const NEVER_LEFT_OUT: usize = 4;

/// What a seed decides.
#[derive(Debug)]
struct Setup {
    /// Zero is no ceiling.
    max_loads: u64,
    ttl: &'static str,
    /// Each value has the tag of its key's group.
    tagged: bool,
    longest_load: Ms,
    /// Of a hundred reads, how many are in a transaction.
    transactions: u32,
    /// Of a hundred steps, in how many the replica catches up.
    replication_speed: u32,
    /// Of a hundred steps, how many the timers fall behind in.
    lag: u32,
}

pub struct Recovery {
    rng: Rng,
    setup: Setup,
    sabotage: Sabotage,
    primary: Server,
    replica: Server,
    /// The primary's last one.
    snapshot: Vec<Option<Payload>>,
    database: Database,
    ledgers: Vec<Ledger>,
    /// When any key may last have changed without the primary's knowledge.
    unknown_until: Ms,
    /// Until when the primary may count loads whose loaders have gone to the other node.
    strays_until: Ms,
    /// When the primary's timer last found writes paused.
    paused_at: Ms,
    /// By when the loader comes back.
    loads: BTreeMap<(Ms, Token), Load>,
    parked: BTreeMap<ClientId, Read>,
    actions: Actions<Self>,
    verbose: bool,
    tally: Tally,
}

impl Simulation for Recovery {
    const TEST: &str = "recovery";
    const KINDS: usize = 20;

    fn new(seed: u64, sabotage: Sabotage, verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let setup = Setup {
            max_loads: rng.choice([0, 0, 0, 3, 30]).unwrap(),
            ttl: rng.choice(["700ms", "never", "never"]).unwrap(),
            tagged: rng.u8(..3) == 0,
            longest_load: rng.choice([5, 60, 300, 2 * LEASE]).unwrap(),
            transactions: rng.choice([0, 30, 90]).unwrap(),
            replication_speed: rng.choice([1, 30, 100]).unwrap(),
            lag: rng.choice([0, 50, 90]).unwrap(),
        };
        if verbose {
            println!("{setup:?}");
        }
        let actions = Actions::random(&mut rng, &ACTIONS, NEVER_LEFT_OUT);
        let database = Database::new(KEYS);
        let mut world = Self {
            primary: start_server(&mut rng, &setup, sabotage),
            replica: start_server(&mut rng, &setup, sabotage),
            snapshot: Vec::new(),
            ledgers: database.rows.iter().map(|row| Ledger::new(*row)).collect(),
            database,
            unknown_until: 0,
            strays_until: 0,
            paused_at: 0,
            loads: BTreeMap::new(),
            parked: BTreeMap::new(),
            actions,
            verbose,
            tally: Tally::new(),
            setup,
            sabotage,
            rng,
        };
        world.save();
        world.start_new_replica();
        world
    }

    fn step(&mut self) {
        if !self.finish_a_load() {
            self.actions.draw(&mut self.rng)(self);
        }
        let lags = self.rng.u32(..100) < self.setup.lag;
        for server in [&mut self.primary, &mut self.replica] {
            if !lags {
                server.settle();
            } else if self.rng.bool() {
                server.run_slice(1, self.rng.u8(..20) == 0);
            }
        }
        self.handle_events();
        if self.rng.u32(..100) < self.setup.replication_speed {
            self.replicate();
        }
    }

    fn finish(mut self) -> Tally {
        self.setup.transactions = 0;
        while !(self.loads.is_empty() && self.parked.is_empty()) {
            while self.finish_a_load() {}
            self.pass(CRON_PERIOD);
        }
        self.check_doubts_go_away();
        self.primary.check_nothing_is_left();
        self.replica.check_nothing_is_left();
        self.tally
    }
}

fn name_of(key: KeyId) -> String {
    format!("{}{key}", PREFIXES[key % PREFIXES.len()])
}

/// An empty one.
fn start_server(rng: &mut Rng, setup: &Setup, sabotage: Sabotage) -> Server {
    let mut server = Server::new(rng.u64(..), false);
    server.fault = sabotage.fault;
    let policies = format!(
        "k* TTL {} NULLTTL 2s AHEAD 0 LEASE {LEASE}ms MAXLOADS {} DRAIN 0; {}",
        setup.ttl, setup.max_loads, sabotage.further_policy
    );
    server.configure(&policies, Settings::default());
    (0..KEYS).for_each(|key| _ = server.key(key as i32 % 2, &name_of(key)));
    server
}

impl Recovery {
    fn now(&self) -> Ms {
        self.primary.now.mono
    }

    fn any_key(&mut self) -> KeyId {
        self.rng.usize(..KEYS)
    }

    fn note(&mut self, kind: &'static str) {
        self.log(format_args!("({kind})"));
        *self.tally.entry(kind).or_default() += 1;
    }

    fn log(&self, what: std::fmt::Arguments) {
        if self.verbose {
            println!("{} {what}", self.now());
        }
    }

    fn advance(&mut self) {
        let longest = if self.rng.u8(..50) == 0 { 600 } else { 6 };
        let span = self.rng.u64(..longest);
        self.skip(span);
    }

    fn skip(&mut self, span: Ms) {
        let has_cron = (self.now() + span) / CRON_PERIOD > self.now() / CRON_PERIOD;
        for server in [&mut self.primary, &mut self.replica] {
            server.skip(span);
            if has_cron {
                server.cron();
            }
        }
    }

    /// Moves the clocks, and lets the timers and the replica catch up.
    fn pass(&mut self, span: Ms) {
        self.skip(span);
        self.primary.settle();
        self.handle_events();
        self.replicate();
        self.replica.settle();
    }

    fn stream(&mut self) -> &mut VecDeque<Replicated> {
        self.primary.stream.as_mut().expect("it has a replica")
    }

    fn replicate(&mut self) {
        while let Some(command) = self.stream().pop_front() {
            self.replica.obey(command);
        }
    }

    fn handle_events(&mut self) {
        self.replica.events.clear();
        for event in std::mem::take(&mut self.primary.events) {
            if let Event::Paused = event {
                self.paused_at = self.now();
            } else if let Event::Woken {
                waiter,
                answer,
                version,
                ..
            } = event
            {
                let read = self.parked.remove(&waiter).expect("the reader waits");
                self.note("waits");
                self.take_answer(read, answer, version);
            }
        }
    }
}
