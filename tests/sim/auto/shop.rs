//! Readers that load cold keys, one after another, through one server or a cluster.

use std::collections::HashMap;

use cacheguard::engine::inbox::{InboxId, LONGEST_POLL, Poll};
use cacheguard::engine::time::{Micros, Ms};
use cacheguard::engine::ttl::Lifetime;
use cacheguard::engine::{Answer, ReadOptions, Settings, Token};
use cacheguard::node::ClientId;
use cacheguard::node::inbox::Recipient;
use fastrand::Rng;

use super::bus::Bus;
use super::database::Database;
use crate::server::{Event, KeyId, Letter, Outcome, Server};

pub const MS: Micros = 1000;
pub const SECOND: Micros = 1000 * MS;
const CRON_PERIOD: Micros = 100 * MS;
const DAY: Ms = 86_400_000;

/// How the time that a query takes alone is spread around its mean.
#[derive(Debug, Clone, Copy)]
pub enum Spread {
    None,
    /// With this standard deviation of the logarithm.
    LogNormal(f64),
    /// Its variance is infinite.
    Pareto,
}

impl Spread {
    pub fn draw(self, rng: &mut Rng) -> f64 {
        let uniform = 1.0 - rng.f64();
        match self {
            Self::None => 1.0,
            Self::LogNormal(deviation) => {
                let angle = std::f64::consts::TAU * rng.f64();
                let normal = (-2.0 * uniform.ln()).sqrt() * angle.cos();
                (deviation * (normal - deviation / 2.0)).exp()
            }
            Self::Pareto => uniform.powf(-1.0 / 1.5) / 3.0,
        }
    }
}

/// Readers that are alike.
#[derive(Debug, Clone, Copy)]
pub struct Crowd {
    pub prefix: &'static str,
    pub node: usize,
    pub cost: Micros,
    pub spread: Spread,
    /// They use a library. Otherwise each blocks its connection.
    pub has_inbox: bool,
    /// Each load reads another cold key in place of a query, and does not say `WITHIN`.
    pub nests: bool,
    /// How many more keys they will load, all together.
    pub loads_left: u64,
    pub completed: u64,
}

impl Crowd {
    pub fn new(prefix: &'static str, cost: Micros, spread: Spread) -> Self {
        Self {
            prefix,
            node: 0,
            cost,
            spread,
            has_inbox: false,
            nests: false,
            loads_left: u64::MAX,
            completed: 0,
        }
    }
}

struct Reader {
    crowd: usize,
    key: KeyId,
    /// The key that its load reads.
    inner_key: Option<KeyId>,
    /// The token of the load that is reading that.
    outer: Option<Token>,
    is_idle: bool,
}

#[derive(PartialEq, Eq, Hash)]
enum Waiter {
    Blocked { node: usize, client: ClientId },
    Request(u64),
}

pub struct Shop {
    pub servers: Vec<Server>,
    pub database: Database<(usize, Token)>,
    pub bus: Bus,
    pub crowds: Vec<Crowd>,
    pub now: Micros,
    /// The most queries that have run at once.
    pub peak: usize,
    readers: Vec<Reader>,
    waiting: HashMap<Waiter, usize>,
    /// Whether the one inbox has been opened. It is on the first node.
    is_polling: bool,
    requests: u64,
    next_cron: Micros,
    rng: Rng,
}

impl Shop {
    pub fn new(
        seed: u64,
        nodes: usize,
        policies: &str,
        database: Database<(usize, Token)>,
    ) -> Self {
        let mut shop = Self {
            servers: Server::primaries(seed, nodes),
            database,
            bus: Bus::new(seed),
            crowds: Vec::new(),
            now: 0,
            peak: 0,
            readers: Vec::new(),
            waiting: HashMap::new(),
            is_polling: false,
            requests: 0,
            next_cron: CRON_PERIOD,
            rng: Rng::with_seed(seed),
        };
        shop.configure(policies);
        shop
    }

    pub fn configure(&mut self, policies: &str) {
        for server in &mut self.servers {
            server.configure(policies, Settings::default());
        }
    }

    /// Adds `count` readers, who begin at once.
    pub fn add(&mut self, count: usize, crowd: Crowd) {
        if crowd.has_inbox && !std::mem::replace(&mut self.is_polling, true) {
            self.poll();
        }
        for _ in 0..count {
            let name = format!("{}{}", crowd.prefix, self.readers.len());
            self.readers.push(Reader {
                crowd: self.crowds.len(),
                key: self.servers[crowd.node].key(0, &name),
                inner_key: (crowd.nests)
                    .then(|| self.servers[crowd.node].key(0, &format!("{name}:part"))),
                outer: None,
                is_idle: true,
            });
        }
        self.crowds.push(crowd);
        self.resume(self.crowds.len() - 1, crowd.loads_left);
    }

    /// Has a crowd load so many more keys.
    pub fn resume(&mut self, crowd: usize, loads: u64) {
        self.crowds[crowd].loads_left = loads;
        for id in 0..self.readers.len() {
            if self.readers[id].crowd == crowd && self.readers[id].is_idle {
                self.read(id);
            }
        }
    }

    pub fn completed(&self) -> u64 {
        self.crowds.iter().map(|crowd| crowd.completed).sum()
    }

    /// `max_places` on each node.
    pub fn places(&self) -> Vec<u64> {
        let places = |server: &Server| server.engine().total_report().max_places;
        self.servers.iter().map(places).collect()
    }

    pub fn run(&mut self, span: Micros) {
        let end = self.now + span;
        while self.now < end {
            self.step(end);
        }
    }

    /// Runs until nobody loads or waits, and gives how long that took.
    pub fn run_out(&mut self) -> Micros {
        let start = self.now;
        while self.database.queries() + self.waiting.len() > 0 {
            self.step(Micros::MAX);
        }
        self.now - start
    }

    /// Goes on to the next thing that happens, or to `end`.
    pub fn step(&mut self, end: Micros) {
        let until = (end.min(self.next_cron)).min(self.bus.next_arrival());
        let (now, ended) = self.database.run(until);
        for server in &mut self.servers {
            server.skip(now / MS - self.now / MS);
            server.now.micros = (now % MS) as u16;
        }
        self.now = now;
        if let Some(((reader, token), succeeded)) = ended {
            self.end_load(reader, token, succeeded);
        } else if now == self.next_cron {
            self.next_cron += CRON_PERIOD;
            self.servers.iter_mut().for_each(Server::cron);
        }
        self.bus.carry(now, &mut self.servers);
        (0..self.servers.len()).for_each(|node| self.wake(node));
        while let Some((_, letter)) = self.servers[0].letters.pop() {
            self.open(letter);
            self.poll();
            self.wake(0);
        }
    }

    fn read(&mut self, id: usize) {
        let reader = &mut self.readers[id];
        let crowd = &mut self.crowds[reader.crowd];
        reader.is_idle = crowd.loads_left == 0;
        if reader.is_idle {
            return;
        }
        crowd.loads_left -= 1;
        let key = reader.key;
        self.ask(id, key);
    }

    fn ask(&mut self, id: usize, key: KeyId) {
        let Crowd {
            node, has_inbox, ..
        } = self.crowds[self.readers[id].crowd];
        let outcome = if has_inbox {
            self.requests += 1;
            let (inbox, keep) = (self.inbox(), None);
            let asked = self.servers[0].request(key, Recipient { inbox, keep }, self.requests, DAY);
            Outcome::Answer(asked.answer)
        } else {
            let options = ReadOptions {
                wait: DAY,
                ..ReadOptions::default()
            };
            self.servers[node].get(key, options).outcome
        };
        let waiter = match outcome {
            Outcome::Answer(Answer::Queued) => Waiter::Request(self.requests),
            Outcome::Parked(client) => Waiter::Blocked { node, client },
            Outcome::Answer(answer) => return self.start_load(id, answer),
            Outcome::WrongType => panic!("the key is cold"),
        };
        self.waiting.insert(waiter, id);
    }

    fn start_load(&mut self, id: usize, answer: Answer) {
        let Answer::Load(token) = answer else {
            panic!("a cold reader got {answer:?}");
        };
        let reader = &mut self.readers[id];
        if let (Some(key), None) = (reader.inner_key, reader.outer) {
            reader.outer = Some(token);
            return self.ask(id, key);
        }
        let crowd = &self.crowds[reader.crowd];
        let cost = crowd.cost as f64 * crowd.spread.draw(&mut self.rng);
        self.database.start((id, token), (cost as Micros).max(1));
        self.peak = self.peak.max(self.database.queries());
    }

    fn end_load(&mut self, id: usize, token: Token, succeeded: bool) {
        let reader = &mut self.readers[id];
        let crowd = &mut self.crowds[reader.crowd];
        let server = &mut self.servers[crowd.node];
        let keys = reader.inner_key.into_iter().chain([reader.key]);
        for (key, token) in keys.zip([token].into_iter().chain(reader.outer.take())) {
            if succeeded {
                assert!(server.fill(key, token, Some(1), Lifetime::default()));
                server.change_silently(key, None);
            } else {
                server.fail(key, token);
            }
        }
        crowd.completed += u64::from(succeeded);
        self.read(id);
    }

    fn end_wait(&mut self, waiter: Waiter, answer: Answer) {
        let id = self.waiting.remove(&waiter).expect("it waits");
        self.start_load(id, answer);
    }

    fn wake(&mut self, node: usize) {
        self.servers[node].settle();
        for event in std::mem::take(&mut self.servers[node].events) {
            if let Event::Woken { waiter, answer, .. } = event {
                let client = waiter;
                self.end_wait(Waiter::Blocked { node, client }, answer);
            }
        }
    }

    fn inbox(&self) -> InboxId {
        self.servers[0].engine().inbox_id(b"default", b"app")
    }

    /// Polls until a poll is parked.
    fn poll(&mut self) {
        let poll = Poll {
            inbox: self.inbox(),
            connection: 1,
            wait: LONGEST_POLL,
            renew_for: DAY,
            cancel: &[],
        };
        while let Ok(letter) = self.servers[0].poll(poll) {
            self.open(letter);
        }
    }

    fn open(&mut self, letter: Letter) {
        for (number, answered) in letter.answers {
            self.end_wait(Waiter::Request(number), answered.answer);
        }
    }
}
