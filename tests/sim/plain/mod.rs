//! A random world of applications that know only `GET`, `SET` and `DEL`, beside ones that use a
//! library, on one server or one node of a cluster.
//!
//! Each process has threads and connections, as real clients do, so a waiting `GET` can hold up the
//! very `SET` that it waits for. A step is one thing that a thread or an operator does, or one slice
//! of the timer.

mod connections;
mod incidents;
mod library;
mod oracle;
mod policy;
mod threads;

use std::collections::BTreeMap;

use cacheguard::engine::Settings;
use cacheguard::engine::time::Ms;
use cacheguard::node::timer::SLICE_COST;
use fastrand::Rng;

use crate::database::Database;
use crate::seeds::{Sabotage, Simulation, Tally};
use crate::server::{Event, KeyId, Server};
use connections::{Command, Process};
use library::{Library, Load};
use oracle::Oracle;
use policy::Policy;

/// The keys after the real ones. They have no rows, and break `IDRULE int`.
const JUNK_KEYS: usize = 40;
const CRON_PERIOD: Ms = 100;

/// What a seed decides. Each time is the longest that is drawn.
#[derive(Debug)]
struct Setup {
    keys: usize,
    between_requests: Ms,
    query: Ms,
    /// Of a hundred queries, how many take far longer, and as many end in no `SET`.
    bad_queries: u32,
    between_writes: Ms,
    between_incidents: Option<Ms>,
    /// `max-flights` or `max-tracking-bytes` is low enough to be reached.
    small_tables: bool,
}

/// What is to happen at a later time.
#[derive(Debug)]
enum Scheduled {
    /// A thread of this process begins a request.
    Request(usize),
    Send(usize, Command),
    EndOfRequest(usize),
    LibraryRead,
    LibraryFill(Load),
    Write,
    Incident,
    Promotion,
    EndOfPause,
}

pub struct PlainWorld {
    rng: Rng,
    setup: Setup,
    policy: Policy,
    sabotage: Sabotage,
    server: Server,
    paused_until: Ms,
    database: Database,
    processes: Vec<Process>,
    library: Library,
    oracle: Oracle,
    /// By time and then in the order of scheduling.
    schedule: BTreeMap<(Ms, u64), Scheduled>,
    /// Numbers what is scheduled, connections and queries.
    serial: u64,
    /// No new requests, writes or incidents start.
    ending: bool,
    verbose: bool,
    tally: Tally,
}

impl Simulation for PlainWorld {
    const TEST: &str = "plain_commands";
    const KINDS: usize = 26;

    fn new(seed: u64, sabotage: Sabotage, verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let setup = Setup {
            keys: rng.usize(1..=10),
            between_requests: rng.choice([5, 50, 50, 2000]).unwrap(),
            query: rng.choice([3, 20, 20, 150]).unwrap(),
            bad_queries: rng.choice([0, 0, 2, 15]).unwrap(),
            between_writes: rng.choice([20, 200, 3000]).unwrap(),
            between_incidents: rng.choice([None, Some(100), Some(2000)]).unwrap(),
            small_tables: rng.u8(..10) == 0,
        };
        let mut server = Server::new(seed, rng.u8(..3) == 0);
        server.fault = sabotage.fault;
        for key in 0..setup.keys + JUNK_KEYS {
            let junk = if key < setup.keys { "" } else { "x" };
            server.key(key as i32 % 2, &format!("k:{junk}{}", key + 1));
        }
        if setup.small_tables {
            let settings = Settings {
                max_flights: rng.u64(1..20),
                max_tracking_bytes: rng.u64(1000..20_000),
                ..Settings::default()
            };
            server.configure("", settings);
        }
        let mut database = Database::new(setup.keys + JUNK_KEYS);
        (setup.keys..database.rows.len()).for_each(|key| database.commit(key, false));
        let mut world = Self {
            policy: Policy::random(&mut rng),
            oracle: Oracle::new(database.rows.len()),
            setup,
            sabotage,
            server,
            paused_until: 0,
            database,
            processes: Vec::new(),
            library: Library::default(),
            schedule: BTreeMap::new(),
            serial: 0,
            ending: false,
            verbose,
            tally: Tally::new(),
            rng,
        };
        world.log(format_args!("{:?}", world.setup));
        world.configure();
        (0..world.rng.u8(1..=4)).for_each(|_| world.start_process());
        for _ in 0..world.rng.choice([0, 0, 1, 4]).unwrap() {
            world.schedule_in(0, Scheduled::LibraryRead);
        }
        world.schedule_in(0, Scheduled::Write);
        world.schedule_in(0, Scheduled::Incident);
        world
    }

    fn step(&mut self) {
        self.try_step();
    }

    fn finish(mut self) -> Tally {
        self.ending = true;
        while !self.schedule.is_empty() || self.oracle.has_waits() || self.library.has_waits() {
            assert!(self.try_step(), "readers wait, and the timer is not set");
        }
        // The last leases lapse, and a scan finds that no unconfirmed value is left.
        self.server.flush(None);
        self.server.pass(5000);
        self.server.check_nothing_is_left();
        self.tally
    }
}

impl PlainWorld {
    fn now(&self) -> Ms {
        self.server.now.mono
    }

    fn is_paused(&self) -> bool {
        self.now() < self.paused_until
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn any_real_key(&mut self) -> KeyId {
        self.rng.usize(..self.setup.keys)
    }

    fn schedule_in(&mut self, longest_pause: Ms, what: Scheduled) {
        let at = self.now() + self.rng.u64(..=longest_pause);
        self.schedule_at(at, what);
    }

    fn schedule_at(&mut self, at: Ms, what: Scheduled) {
        let serial = self.next_serial();
        self.schedule.insert((at, serial), what);
    }

    fn note(&mut self, kind: &'static str) {
        *self.tally.entry(kind).or_default() += 1;
    }

    fn log(&self, what: std::fmt::Arguments) {
        if self.verbose {
            println!("{} {what}", self.now());
        }
    }

    /// Moves the clocks to whatever is due first, and runs it. False if nothing will be due.
    fn try_step(&mut self) -> bool {
        let scheduled = self.schedule.keys().next().map(|(at, _)| *at);
        let timer = self.server.timer_due();
        let Some(at) = scheduled.into_iter().chain(timer).min() else {
            return false;
        };
        let span = at.saturating_sub(self.now());
        self.server.skip(span);
        self.check_waits();
        let (now, is_due) = (self.now(), |time: Option<Ms>| {
            time <= Some(at) && time.is_some()
        });
        if is_due(timer) && (!is_due(scheduled) || self.rng.bool()) {
            let cost = self.rng.choice([1, SLICE_COST, SLICE_COST]).unwrap();
            self.server.run_slice(cost, self.is_paused());
        } else {
            self.run_scheduled();
        }
        if now / CRON_PERIOD > (now - span) / CRON_PERIOD {
            self.server.cron();
        }
        self.handle_events();
        true
    }

    fn run_scheduled(&mut self) {
        let (_, what) = self.schedule.pop_first().expect("something is due");
        match what {
            Scheduled::Request(_)
            | Scheduled::LibraryRead
            | Scheduled::Write
            | Scheduled::Incident
                if self.ending => {}
            Scheduled::LibraryRead
            | Scheduled::LibraryFill(_)
            | Scheduled::Write
            | Scheduled::Incident
                if self.is_paused() =>
            {
                self.schedule_at(self.paused_until, what)
            }
            Scheduled::Request(process) => self.begin_request(process),
            Scheduled::Send(process, command) => self.send(process, command),
            Scheduled::EndOfRequest(process) => self.end_request(process),
            Scheduled::LibraryRead => self.read_with_library(),
            Scheduled::LibraryFill(load) => self.end_library_load(load),
            Scheduled::Write => {
                self.write();
                self.schedule_in(self.setup.between_writes, Scheduled::Write);
            }
            Scheduled::Incident => {
                if let Some(pause) = self.setup.between_incidents {
                    self.cause_incident();
                    self.schedule_in(pause, Scheduled::Incident);
                }
            }
            Scheduled::Promotion => self.promote(),
            Scheduled::EndOfPause => (0..self.processes.len()).for_each(|id| self.run_queue(id)),
        }
    }

    /// All that one slice has woken are judged before any of their connections sends more.
    fn handle_events(&mut self) {
        let mut freed = Vec::new();
        for event in std::mem::take(&mut self.server.events) {
            match event {
                Event::PlainWoken {
                    waiter,
                    got,
                    leased,
                } => freed.push(self.end_wait(waiter, got, leased)),
                Event::Woken { waiter, answer, .. } => self.wake_library_reader(waiter, answer),
                _ => {}
            }
        }
        if !freed.is_empty() {
            self.check_nils_are_counted();
        }
        freed
            .into_iter()
            .for_each(|process| self.run_queue(process));
    }
}
