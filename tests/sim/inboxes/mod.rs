//! Processes that read through inboxes, as `docs/inboxes.md` tells clients to. They die, freeze,
//! lose replies and connections, and make their inboxes overflow.
//!
//! The oracle trusts a load only while nothing has happened to its process or its key. It checks that:
//! - no reader gets a row older than the one when it began;
//! - after a poll's reply, no copy is older than its row was when the server sent that;
//! - no second loader starts beside a trusted one, however slow that is, and no ceiling is passed;
//! - every poll and queued request is answered, and every lease that nobody uses ends soon.

mod incidents;
mod process;

use cacheguard::engine::Settings;
use cacheguard::engine::time::Ms;
use fastrand::Rng;

use crate::actions::{Action, Actions};
use crate::database::Database;
use crate::seeds::{Sabotage, Simulation, Tally};
use crate::server::Server;
use process::Process;

const KEYS: usize = 12;
const PROCESSES: usize = 3;
const LEASE: Ms = 600;
const CRON_PERIOD: Ms = 100;

/// Each with its greatest weight.
const ACTIONS: [(Action<Inboxes>, u32); 10] = [
    (Inboxes::read, 1000),
    (Inboxes::advance, 1500),
    (Inboxes::write, 300),
    (Inboxes::leave, 40),
    (Inboxes::lose_request, 40),
    (Inboxes::kill, 5),
    (Inboxes::freeze, 5),
    (Inboxes::reconnect, 8),
    (Inboxes::flush, 4),
    (Inboxes::reset_policies, 4),
];
const NEVER_LEFT_OUT: usize = 3;

/// What a seed decides.
#[derive(Debug)]
struct Setup {
    /// Zero is no ceiling.
    max_loads: usize,
    longest_load: Ms,
    /// Zero is the default.
    budget: u64,
    /// One key's name alone is too much for an inbox.
    huge_name: bool,
    /// Of a hundred steps, how many the timer falls behind in.
    lag: u32,
}

pub struct Inboxes {
    rng: Rng,
    setup: Setup,
    sabotage: Sabotage,
    server: Server,
    database: Database,
    processes: Vec<Process>,
    /// Numbers inboxes, connections and requests.
    serial: u64,
    actions: Actions<Self>,
    verbose: bool,
    tally: Tally,
}

impl Simulation for Inboxes {
    const TEST: &str = "inboxes";
    const KINDS: usize = 12;

    fn new(seed: u64, sabotage: Sabotage, verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let huge_name = seed % 200 == 7;
        let setup = Setup {
            max_loads: rng.choice([0, 1, 3]).unwrap(),
            longest_load: rng.choice([5, 80, 4 * LEASE]).unwrap(),
            budget: rng.choice([0, 0, 24_000]).unwrap() * u64::from(!huge_name),
            huge_name,
            lag: rng.choice([0, 50, 90]).unwrap(),
        };
        if verbose {
            println!("{setup:?}");
        }
        let mut server = Server::new(rng.u64(..), false);
        server.fault = sabotage.fault;
        for key in 0..KEYS {
            let padding = usize::from(key == 0 && setup.huge_name) << 20;
            server.key(0, &format!("k:{key}{}", "-".repeat(padding)));
        }
        let mut world = Self {
            actions: Actions::random(&mut rng, &ACTIONS, NEVER_LEFT_OUT),
            database: Database::new(KEYS),
            processes: Vec::new(),
            serial: 0,
            tally: Tally::new(),
            rng,
            setup,
            sabotage,
            server,
            verbose,
        };
        world.reset_policies();
        world.processes = (0..PROCESSES).map(|_| world.start_process()).collect();
        world
    }

    fn step(&mut self) {
        self.actions.draw(&mut self.rng)(self);
        if self.rng.u32(..100) >= self.setup.lag {
            self.server.settle();
        } else if self.rng.bool() {
            self.server.run_slice(1, self.rng.u8(..20) == 0);
        }
        self.run_processes();
    }

    fn finish(mut self) -> Tally {
        let give_up_at = self.now() + 200_000;
        while self.processes.iter().any(|it| !it.requests.is_empty()) {
            assert!(self.now() < give_up_at, "a request is never answered");
            self.pass(CRON_PERIOD / 2);
        }
        (0..60).for_each(|_| self.pass(CRON_PERIOD));
        let report = self.server.engine().total_report();
        assert_eq!(
            (report.loads, report.waiters),
            (0, 0),
            "loads that nobody runs are left"
        );
        (0..PROCESSES).for_each(|process| self.disconnect(process));
        self.server.check_nothing_is_left();
        self.tally
    }
}

impl Inboxes {
    fn now(&self) -> Ms {
        self.server.now.mono
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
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

    /// The same rules each time, beside one that changes, so that the node counts its loads again.
    fn reset_policies(&mut self) {
        let (max_loads, other) = (self.setup.max_loads, self.next_serial());
        let policies = format!(
            "k* TTL 20s NULLTTL 5s AHEAD 0 LEASE {LEASE}ms MAXLOADS {max_loads} DRAIN 0; \
             other{other}: TTL 1s; {}",
            self.sabotage.further_policy
        );
        let settings = Settings {
            max_tracking_bytes: self.setup.budget,
            ..Settings::default()
        };
        self.server.configure(&policies, settings);
    }

    fn advance(&mut self) {
        let longest = if self.rng.u8(..10) == 0 { 90 } else { 6 };
        let span = self.rng.u64(..longest);
        self.skip(span);
    }

    /// The timer is never more than one cron behind.
    fn skip(&mut self, span: Ms) {
        let has_cron = (self.now() + span) / CRON_PERIOD > self.now() / CRON_PERIOD;
        self.server.skip(span);
        if has_cron {
            self.server.cron();
            self.server.settle();
        }
    }

    fn pass(&mut self, span: Ms) {
        self.skip(span);
        self.server.settle();
        self.run_processes();
    }
}
