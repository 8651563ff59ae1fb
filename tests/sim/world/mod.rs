//! A random world with one node, in which clients do anything at any time.
//!
//! A step is one command, one commit, or one move of the clock.

mod operators;
mod readers;
mod replica;
mod writers;

use std::collections::BTreeMap;

use cacheguard::engine::time::Ms;
use cacheguard::engine::ttl::Lifetime;
use cacheguard::engine::watch::Event as Counter;
use cacheguard::engine::{Answer, Settings, Token};
use fastrand::Rng;

use crate::actions::{Action, Actions};
use crate::database::Database;
use crate::layout::{Layout, Rules};
use crate::oracle::Oracle;
use crate::seeds::{Sabotage, Simulation, Tally};
use crate::server::{Event, KeyId, Outcome, Server};
use readers::{Client, Load};

/// Each with its greatest weight.
const ACTIONS: [(Action<World>, u32); 19] = [
    (World::read, 600),
    (World::advance, 400),
    (World::read_then_get, 200),
    (World::renew, 30),
    (World::cancel, 30),
    (World::pass, 20),
    (World::commit, 60),
    (World::invalidate, 120),
    (World::evict, 20),
    (World::touch_key, 20),
    (World::disconnect, 20),
    (World::unblock, 5),
    (World::replay_token, 10),
    (World::flush, 5),
    (World::drop_loads, 3),
    (World::change_list, 8),
    (World::demote, 2),
    (World::change_policy, 3),
    (World::change_conditions, 8),
];
const NEVER_LEFT_OUT: usize = 2;

pub struct World {
    rng: Rng,
    server: Server,
    oracle: Oracle,
    database: Database,
    layout: Layout,
    names: Vec<String>,
    clients: Vec<Client>,
    connections: u64,
    /// By when the loader comes back.
    loads: BTreeMap<(Ms, Token), Load>,
    /// A token that has been used already.
    spent: Option<(KeyId, Token)>,
    actions: Actions<Self>,
    /// Of a hundred loaders, how many are slow, and as many fail, and half as many die.
    bad_loaders: u32,
    /// Of a hundred reads, how many are `WITHIN` a load.
    nested: u32,
    /// Of a hundred steps, how many the timer falls behind in.
    lag: u32,
    next_cron: Ms,
    sabotage: Sabotage,
    verbose: bool,
    tally: Tally,
}

impl Simulation for World {
    const TEST: &str = "one_node";
    const KINDS: usize = 34;

    fn new(seed: u64, sabotage: Sabotage, verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (cluster, few_flights) = (rng.u8(..4) == 0, rng.u8(..8) == 0);
        let small_budget = rng.u8(..6) == 0;
        let mut server = Server::new(seed, cluster);
        server.fault = sabotage.fault;
        let names: Vec<String> = (0..rng.usize(1..=10))
            .map(|number| Layout::key_name(&mut rng, number / 2))
            .collect();
        for (key, name) in names.iter().enumerate() {
            assert_eq!(server.key(key as i32 % 2, name), key);
        }
        // No null lives so long. A story shows how one ends.
        let mut settings = Settings {
            max_null_ttl_seconds: 86_400,
            ..Settings::default()
        };
        if few_flights {
            settings.max_flights = rng.u64(1..5);
        }
        if small_budget {
            settings.max_tracking_bytes = rng.u64(1000..12_000);
        }
        if rng.u8(..8) == 0 {
            settings.max_null_markers = 1;
        }
        server.configure("", settings);

        let (layout, database) = (Layout::random(&mut rng), Database::new(names.len()));
        let small_tables = few_flights || small_budget;
        let mut oracle = Oracle::new(server.now, rules(&layout, &names), cluster, small_tables);
        for (key, row) in database.rows.iter().enumerate() {
            oracle.committed(key, *row);
        }
        let actions = Actions::random(&mut rng, &ACTIONS, NEVER_LEFT_OUT);
        let connections = rng.u64(2..=16);
        let mut world = Self {
            server,
            oracle,
            database,
            layout,
            names,
            clients: (0..connections).map(Client::new).collect(),
            connections,
            loads: BTreeMap::new(),
            spent: None,
            actions,
            nested: rng.choice([0, 10, 50]).unwrap(),
            bad_loaders: rng.choice([0, 3, 10, 30]).unwrap(),
            lag: rng.choice([0, 10, 70]).unwrap(),
            next_cron: 0,
            sabotage,
            verbose,
            tally: Tally::new(),
            rng,
        };
        world.configure();
        world.change_list();
        world
    }

    fn step(&mut self) {
        if !self.server.primary {
            self.step_as_replica();
        } else if !self.finish_a_load() {
            self.actions.draw(&mut self.rng)(self);
        }
        if self.rng.u32(..100) >= self.lag {
            self.server.settle();
        } else if self.rng.bool() {
            self.server
                .run_slice(self.rng.usize(1..20_000), self.rng.bool());
        }
        self.handle_events();
        self.oracle.end_read();
    }

    fn finish(mut self) -> Tally {
        if !self.server.primary {
            self.server.change_role(true);
        }
        loop {
            self.server.settle();
            self.handle_events();
            if !self.finish_a_load() {
                let Some(next) = self.next_deadline() else {
                    break;
                };
                self.server.skip(next.saturating_sub(self.server.now.mono));
            }
        }
        assert_eq!(self.oracle.waiters(), 0, "promise 3: readers are left");
        let meter = self.server.engine().total_report().meter;
        self.oracle.counts.check(&meter);
        for counter in Counter::ALL {
            self.tally.insert(counter.name(), meter.event(counter));
        }
        self.server.check_nothing_is_left();
        self.tally
    }
}

impl World {
    fn next_deadline(&self) -> Option<Ms> {
        let load = self.loads.first_key_value().map(|((due, _), _)| *due);
        load.into_iter().chain(self.server.timer_due()).min()
    }

    /// Often to just before, at or just after a deadline, where an off-by-one would show.
    fn advance(&mut self) {
        let now = self.server.now.mono;
        let span = match (self.rng.u32(..1000), self.next_deadline()) {
            (0, _) => self.rng.u64(..70_000),
            (1..100, Some(due)) => (due + self.rng.u64(..3)).saturating_sub(now + 1),
            (100..200, _) => self.rng.u64(..100),
            _ => self.rng.u64(..8),
        };
        self.server.skip(span);
        if now >= self.next_cron {
            self.next_cron = now + 100;
            self.server.cron();
        }
    }

    /// Shows the server's events to the oracle, and to the clients that they concern.
    fn handle_events(&mut self) {
        let mut events = std::mem::take(&mut self.server.events);
        for event in events.drain(..) {
            if self.verbose {
                println!("{} {event:?}", self.server.now.mono);
            }
            self.oracle.observe(self.server.now, event);
            if let Event::Woken { waiter, answer, .. } = event {
                self.wake(waiter, answer);
            }
            if let Some(kind) = kind(event) {
                *self.tally.entry(kind).or_default() += 1;
            }
        }
        self.server.events = events;
    }

    fn any_key(&mut self) -> KeyId {
        self.rng.usize(..self.names.len())
    }

    fn any_lifetime(&mut self) -> Lifetime {
        Lifetime {
            ttl: (self.rng.u8(..8) == 0).then(|| self.rng.u64(1..500)),
            jitter: None,
        }
    }
}

fn rules(layout: &Layout, names: &[String]) -> Vec<Rules> {
    names.iter().map(|name| layout.rules(name)).collect()
}

fn kind(event: Event) -> Option<&'static str> {
    Some(match event {
        Event::Read { reply, options, .. } => match reply.outcome {
            Outcome::Answer(Answer::Load(_)) if options.within.is_some() => "load within",
            Outcome::Answer(answer) => answer.name(),
            Outcome::Parked(_) => "parked",
            Outcome::WrongType => "wrong type",
        },
        Event::ReadOnly { reply, .. } => match reply.outcome {
            Outcome::Answer(Answer::Ask) if reply.version.is_some() => "CG.READ ask with a value",
            Outcome::Answer(Answer::Ask) => "CG.READ ask",
            Outcome::Answer(Answer::Stale) => "CG.READ stale",
            _ => "CG.READ other",
        },
        Event::Woken { answer, .. } => match answer {
            Answer::Load(_) | Answer::Refresh(_) => "woken to load",
            Answer::Busy(_) => "woken busy",
            Answer::Failed(_) => "woken by a failure",
            _ => "woken with a row",
        },
        Event::Released(used) if used.accepted => "releases",
        Event::LoadsDropped(_) => "drops",
        Event::RoleChanged { .. } => "changes of role",
        Event::Renewed { used, .. } if used.accepted => "renewals",
        Event::Renewed { .. } => "renewals refused",
        _ => return None,
    })
}
