//! A random world of whole requests, on one node or three: batches of pages that are built from
//! cards, which are built from rows.
//!
//! Its clients behave as the client libraries do. It is judged from outside the cache: the database
//! never runs more queries than the ceiling, and no reader reaches its deadline or is turned away
//! without a cause. A step is one command, one query, or one move of the clock.

mod disturbances;
mod worker;

use cacheguard::engine::Settings;
use cacheguard::engine::time::Ms;
use fastrand::Rng;

use crate::seeds::{Sabotage, Simulation, Tally};
use crate::server::{Event, KeyId, Server};
use worker::{Activity, Worker};

/// The prefixes, from the innermost.
const LEVELS: [&str; 3] = ["row:", "card:", "page:"];

/// What a seed decides.
#[derive(Debug)]
struct Setup {
    keys_per_level: usize,
    lease: Ms,
    /// The most queries at once, for each database.
    limit: usize,
    /// Rows are in a second database, with a ceiling of its own.
    two_databases: bool,
    max_wait: Ms,
    bound: bool,
    /// Of a hundred queries, how many fail, and how many outlast their lease.
    failing: u32,
    slow: u32,
    /// Of a thousand steps, how many are a disturbance.
    disturbances: u32,
}

pub struct Requests {
    rng: Rng,
    setup: Setup,
    /// Their clocks agree. The key `k` lives on server `k % servers.len()`.
    servers: Vec<Server>,
    workers: Vec<Worker>,
    connections: u64,
    /// When an operator will drop the lease that they have taken by mistake, and on which server.
    mistake: Option<(Ms, usize)>,
    /// No new requests start.
    ending: bool,
    verbose: bool,
    tally: Tally,
}

impl Simulation for Requests {
    const TEST: &str = "requests";
    const KINDS: usize = 13;

    fn new(seed: u64, sabotage: Sabotage, verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (nodes, max_loads) = (rng.choice([1, 3]).unwrap(), rng.usize(1..=5));
        let pooled = rng.u8(..4) > 0;
        let setup = Setup {
            keys_per_level: rng.usize(2..=12),
            lease: rng.choice([60, 400]).unwrap(),
            limit: if pooled {
                max_loads.max(nodes)
            } else {
                max_loads * nodes
            },
            two_databases: rng.u8(..5) == 0,
            max_wait: rng.choice([0, 0, 0, 10, 100]).unwrap(),
            bound: rng.bool(),
            failing: rng.choice([0, 0, 0, 5]).unwrap(),
            slow: rng.choice([0, 3, 20]).unwrap(),
            disturbances: rng.choice([0, 10, 60]).unwrap(),
        };
        let policies = policies(&mut rng, &setup, max_loads, pooled);
        if verbose {
            println!("{nodes} nodes with {setup:?} under {policies}");
        }
        let mut servers = Server::primaries(seed, nodes);
        for server in &mut servers {
            server.fault = sabotage.fault;
            server.configure(&policies, Settings::default());
            for prefix in LEVELS {
                for number in 0..setup.keys_per_level {
                    server.key(0, &format!("{prefix}{number}"));
                }
            }
        }
        let connections = rng.u64(2..=10);
        Self {
            rng,
            setup,
            servers,
            workers: (0..connections).map(Worker::new).collect(),
            connections,
            mistake: None,
            ending: false,
            verbose,
            tally: Tally::new(),
        }
    }

    fn step(&mut self) {
        if self.rng.u32(..1000) < self.setup.disturbances {
            self.disturb();
        } else {
            self.work();
        }
        self.deliver_answers();
    }

    fn finish(mut self) -> Tally {
        self.ending = true;
        while self.work() {
            self.deliver_answers();
        }
        assert!(self.workers.iter().all(Worker::is_idle), "a reader is left");
        (self.servers.iter_mut()).for_each(Server::check_nothing_is_left);
        self.tally
    }
}

fn policies(rng: &mut Rng, setup: &Setup, max_loads: usize, pooled: bool) -> String {
    let pool = |name| {
        if pooled {
            format!("POOL {name}")
        } else {
            String::new()
        }
    };
    let rows = match (setup.two_databases, pooled) {
        (true, _) => format!("MAXLOADS {max_loads} {}", pool("stock")),
        // A second member of the pool, whose larger limit does not count.
        (false, true) => "MAXLOADS 9 POOL shop".into(),
        (false, false) => "JITTER 0".into(),
    };
    format!(
        "* TTL {}ms STALE {}ms LEASE {}ms DRAIN {}ms MAXWAIT {}ms MAXLOADS {max_loads} {}; row: {rows}",
        rng.choice([20, 200]).unwrap(),
        rng.choice([0, 0, 100]).unwrap(),
        setup.lease,
        rng.choice([0, 50]).unwrap(),
        setup.max_wait,
        pool("shop"),
    )
}

impl Requests {
    fn now(&self) -> Ms {
        self.servers[0].now.mono
    }

    fn server_of(&mut self, key: KeyId) -> &mut Server {
        let node = key % self.servers.len();
        &mut self.servers[node]
    }

    fn level(&self, key: KeyId) -> usize {
        key / self.setup.keys_per_level
    }

    fn note(&mut self, kind: &'static str) {
        *self.tally.entry(kind).or_default() += 1;
    }

    /// Does one thing that is due, or else moves the clocks to the next. False if there is none.
    fn work(&mut self) -> bool {
        let (now, count) = (self.now(), self.workers.len());
        let due = |worker: &Worker| worker.due().filter(|_| !(self.ending && worker.is_idle()));
        let first = self.rng.usize(..count);
        let mut in_turn = (0..count).map(|offset| (first + offset) % count);
        if let Some(id) = in_turn.find(|id| due(&self.workers[*id]).is_some_and(|at| at <= now)) {
            self.run_worker(id);
        } else if let Some((_, node)) = self.mistake.take_if(|(at, _)| *at <= now) {
            self.drop_loads(node);
        } else {
            let timers = self.servers.iter().filter_map(Server::timer_due);
            let times = self.workers.iter().filter_map(due).chain(timers);
            let Some(next) = times.chain(self.mistake.map(|(at, _)| at)).min() else {
                return false;
            };
            for server in &mut self.servers {
                server.skip(next.saturating_sub(now));
            }
        }
        true
    }

    fn deliver_answers(&mut self) {
        for node in 0..self.servers.len() {
            self.servers[node].settle();
            let mut events = std::mem::take(&mut self.servers[node].events);
            for event in events.drain(..) {
                if self.verbose && !matches!(event, Event::Settled) {
                    println!("{} node {node} {event:?}", self.now());
                }
                if let Event::Woken { waiter, answer, .. } = event {
                    let parked = Activity::Parked { node, waiter };
                    let worker = self.workers.iter_mut().find(|w| w.activity == parked);
                    worker.expect("a worker waits").activity = Activity::Answered(answer);
                }
            }
            self.servers[node].events = events;
        }
    }

    /// The oracle for promise 4. A query has just started.
    fn check_queries(&mut self, database: usize) {
        let is_running = |worker: &&Worker| {
            matches!(worker.activity, Activity::Querying { database: its, .. } if its == database)
                && !worker.dropped
        };
        let (running, limit) = (
            self.workers.iter().filter(is_running).count(),
            self.setup.limit,
        );
        assert!(
            running <= limit,
            "promise 4: {running} queries at once, under a ceiling of {limit}"
        );
        if running == limit {
            self.note("queries that reach the ceiling");
        }
    }
}
