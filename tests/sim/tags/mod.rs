//! A random world of tags: up to three shards, each a primary and its replica, joined by a bus that
//! delays, drops and repeats.
//!
//! Clients load values that are nested three deep across shards. Rows change and their tags are
//! invalidated, in calls that overlap. Slots move, and nodes pause, restart and fail over. After
//! every step the oracle checks promise 7 on every node. A step is one command, one message, one
//! slice of a timer, or one move of the clock.

mod bus;
mod clients;
mod ending;
mod oracle;
mod topology;

use std::collections::BTreeMap;

use cacheguard::engine::Settings;
use cacheguard::engine::time::Ms;
use cacheguard::node::timer::SLICE_COST;
use fastrand::Rng;

use crate::seeds::{Sabotage, Simulation, Tally};
use crate::server::{Event, Fault, KeyId, Member, Payload, Server, node_id};
use bus::Bus;
use clients::{Activity, Client};
use oracle::Oracle;
use topology::{Shard, Slot};

const ROWS: usize = 6;
const LEVELS: usize = 3;
const KEYS_PER_LEVEL: usize = 4;
const KEYS: usize = LEVELS * KEYS_PER_LEVEL;
/// The key `k` is in the slot `k % SLOTS`.
const SLOTS: usize = 6;
const CRON_PERIOD: Ms = 100;

/// What a seed decides. Each pause is the longest that is drawn.
#[derive(Debug)]
struct Setup {
    policies: String,
    between_requests: Ms,
    between_calls: Ms,
    /// `None` if the cluster never changes.
    between_incidents: Option<Ms>,
    /// Of a hundred steps, in how many a replica gets a command.
    replication_speed: u32,
    /// Of a hundred calls, how many are `SOFT`.
    soft: u32,
    frees_lazily: bool,
}

struct Node {
    server: Server,
    is_up: bool,
    /// Until when writes are paused.
    paused_until: Ms,
    /// When it last took a call or got a first round, as a step number.
    last_close: u64,
}

/// What is to happen at a later time.
#[derive(Debug)]
enum Scheduled {
    Call,
    Incident,
    Deliver {
        from: usize,
        to: usize,
        payload: Vec<u8>,
    },
    /// The node hears of all changes to the cluster.
    Learn(usize),
    MarkFailed {
        shard: usize,
    },
    Promote {
        shard: usize,
    },
    Rejoin {
        shard: usize,
    },
    Arrive {
        slot: usize,
        payloads: Vec<(KeyId, Option<Payload>)>,
        number: u64,
    },
}

pub struct TaggedCluster {
    rng: Rng,
    seed: u64,
    setup: Setup,
    fault: Option<Fault>,
    now: Ms,
    steps: u64,
    /// The nodes `2 * s` and `2 * s + 1` are shard `s`.
    nodes: Vec<Node>,
    shards: Vec<Shard>,
    slots: [Slot; SLOTS],
    /// The cluster as it is. Each node's own view lags behind.
    members: Vec<Member>,
    bus: Bus,
    clients: Vec<Client>,
    oracle: Oracle,
    /// By time and then in the order of scheduling.
    schedule: BTreeMap<(Ms, u64), Scheduled>,
    /// Numbers what is scheduled, and the servers that are started.
    serial: u64,
    /// No new requests, calls or incidents start.
    ending: bool,
    verbose: bool,
    tally: Tally,
}

impl Simulation for TaggedCluster {
    const TEST: &str = "tags";
    const KINDS: usize = 19;

    fn new(seed: u64, sabotage: Sabotage, verbose: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let shards = rng.choice([1, 2, 3, 3, 3, 3]).unwrap();
        let pace = rng.choice([1, 1, 4, 30]).unwrap();
        let setup = Setup {
            policies: format!(
                "* TTL {} STALE {} NULLTTL 5s LEASE {} MAXLOADS {} DRAIN 0",
                rng.choice(["300ms", "5s", "never"]).unwrap(),
                rng.choice(["0", "200ms", "1m"]).unwrap(),
                rng.choice(["30ms", "5s"]).unwrap(),
                rng.choice([0, 0, 0, 2]).unwrap(),
            ),
            between_requests: pace * rng.choice([3, 20]).unwrap(),
            between_calls: pace * rng.choice([30, 150, 400, 400]).unwrap(),
            between_incidents: rng
                .choice([None, Some(pace * 100), Some(pace * 600)])
                .unwrap(),
            replication_speed: rng.choice([5, 50, 100]).unwrap(),
            soft: rng.choice([0, 0, 30]).unwrap(),
            frees_lazily: rng.bool(),
        };
        let bus = Bus::random(&mut rng, pace);
        if verbose {
            println!("{shards} shards with {setup:?} and {bus:?}");
        }
        let member = |number| match number % 2 {
            0 => Member::primary(number),
            _ => Member::replica(number),
        };
        let mut world = Self {
            seed,
            setup,
            fault: sabotage.fault,
            now: 1000,
            steps: 0,
            nodes: Vec::new(),
            shards: (0..shards).map(Shard::new).collect(),
            slots: std::array::from_fn(|slot| Slot::new(slot % shards)),
            members: (0..2 * shards).map(member).collect(),
            bus,
            clients: (0..rng.usize(2..=6)).map(|_| Client::default()).collect(),
            oracle: Oracle::default(),
            schedule: BTreeMap::new(),
            serial: 0,
            ending: false,
            verbose,
            tally: Tally::new(),
            rng,
        };
        world.nodes = (0..2 * shards).map(|node| world.start_node(node)).collect();
        (0..shards).for_each(|shard| world.synchronise(shard));
        world.schedule_in(0, Scheduled::Call);
        world.schedule_in(0, Scheduled::Incident);
        world
    }

    fn step(&mut self) {
        self.try_step();
    }

    fn finish(mut self) -> Tally {
        self.end();
        self.tally
    }
}

/// What can run in a step.
#[derive(Clone, Copy)]
enum Actor {
    Schedule,
    Client(usize),
    Timer(usize),
}

impl TaggedCluster {
    /// An empty server, whose wall clock is up to 400 ms off.
    fn start_node(&mut self, number: usize) -> Node {
        self.serial += 1;
        let seed = (self.seed << 24) + self.serial;
        let mut server = Server::new(seed, self.shards.len() > 1);
        server.skip(self.now - server.now.mono);
        server.now.unix += self.rng.u64(..800);
        (server.id, server.members) = (node_id(number), self.members.clone());
        (server.fault, server.asks_for_meta) = (self.fault, true);
        server.set_lazy_free(self.setup.frees_lazily);
        server.configure(&self.setup.policies, Settings::default());
        (0..KEYS).for_each(|key| _ = server.key(0, &format!("k{key}")));
        Node {
            server,
            is_up: true,
            paused_until: 0,
            last_close: 0,
        }
    }

    fn schedule_in(&mut self, longest_pause: Ms, what: Scheduled) {
        let at = self.now + self.rng.u64(..=longest_pause);
        self.schedule_at(at, what);
    }

    fn schedule_at(&mut self, at: Ms, what: Scheduled) {
        self.serial += 1;
        self.schedule.insert((at, self.serial), what);
    }

    fn note(&mut self, kind: &'static str) {
        *self.tally.entry(kind).or_default() += 1;
    }

    fn log(&self, what: std::fmt::Arguments) {
        if self.verbose {
            println!("{} {what}", self.now);
        }
    }

    /// Runs one of the actors that are due, or else moves the clocks. False if none will be due.
    fn try_step(&mut self) -> bool {
        self.steps += 1;
        let scheduled = self
            .schedule
            .keys()
            .next()
            .map(|(at, _)| (*at, Actor::Schedule));
        let clients = self.clients.iter().enumerate();
        let clients =
            clients.filter_map(|(id, it)| Some((it.due(self.ending)?, Actor::Client(id))));
        let timers = self.nodes.iter().enumerate().filter(|(_, node)| node.is_up);
        let timers = timers.filter_map(|(id, it)| Some((it.server.timer_due()?, Actor::Timer(id))));
        let actors = scheduled.into_iter().chain(clients).chain(timers);
        let first = actors.min_by_key(|(at, _)| (self.now.max(*at), self.rng.u8(..)));
        match first {
            None => return false,
            Some((at, _)) if at > self.now => self.advance_to(at),
            Some((_, Actor::Schedule)) => self.run_scheduled(),
            Some((_, Actor::Client(id))) => self.run_client(id),
            Some((_, Actor::Timer(id))) => {
                let cost = self
                    .rng
                    .choice([1, 40_000, SLICE_COST, SLICE_COST])
                    .unwrap();
                let node = &mut self.nodes[id];
                node.server.run_slice(cost, self.now < node.paused_until);
            }
        }
        self.handle_output();
        for shard in 0..self.shards.len() {
            if self.rng.u32(..100) < self.setup.replication_speed {
                self.replicate(shard, 1);
            }
        }
        self.check_nodes();
        true
    }

    fn advance_to(&mut self, at: Ms) {
        for node in &mut self.nodes {
            node.server.skip(at - self.now);
            if node.is_up && at / CRON_PERIOD > self.now / CRON_PERIOD {
                node.server.cron();
            }
        }
        self.now = at;
    }

    fn run_scheduled(&mut self) {
        let (_, what) = self.schedule.pop_first().expect("something is due");
        self.log(format_args!("{what:?}"));
        match what {
            Scheduled::Call | Scheduled::Incident if self.ending => {}
            Scheduled::Call => {
                self.call();
                self.schedule_in(self.setup.between_calls, Scheduled::Call);
            }
            Scheduled::Incident => {
                if let Some(pause) = self.setup.between_incidents {
                    self.cause_incident();
                    self.schedule_in(pause, Scheduled::Incident);
                }
            }
            Scheduled::Deliver { from, to, payload } => self.deliver(from, to, &payload),
            Scheduled::Learn(node) => self.nodes[node].server.members = self.members.clone(),
            Scheduled::MarkFailed { shard } => self.mark_failed(shard),
            Scheduled::Promote { shard } => self.promote(shard),
            Scheduled::Rejoin { shard } => self.rejoin(shard),
            Scheduled::Arrive {
                slot,
                payloads,
                number,
            } => self.end_move(slot, payloads, number),
        }
    }

    /// Takes the replies and the messages that the nodes have sent.
    fn handle_output(&mut self) {
        for node in 0..self.nodes.len() {
            for event in std::mem::take(&mut self.nodes[node].server.events) {
                if !matches!(
                    event,
                    Event::Changed { .. } | Event::Settled | Event::Paused
                ) {
                    self.log(format_args!("node {node} {event:?}"));
                }
                match event {
                    Event::Woken {
                        waiter,
                        answer,
                        version,
                        tags,
                        ..
                    } => {
                        let parked = |it: &&mut Client| it.is_parked(node, Some(waiter));
                        let client = self.clients.iter_mut().find(parked);
                        client.expect("a client waits").activity =
                            Activity::Answered(answer, version, tags);
                    }
                    Event::Invalidated { client, confirmed } => {
                        self.end_call(node, Some(client), confirmed)
                    }
                    _ => {}
                }
            }
            for (to, payload) in std::mem::take(&mut self.nodes[node].server.sent) {
                let to = (0..self.nodes.len()).find(|number| node_id(*number) == to);
                self.send(node, to.expect("it is a member"), payload);
            }
        }
    }
}
