//! One thread of the application, which serves one request at a time.
//!
//! It reads a batch of keys without waiting, and loads in one query those that it got a lease for,
//! after reading their parts. It ends the batch's first token last, and only then waits for the
//! keys that were busy.

use cacheguard::engine::time::Ms;
use cacheguard::engine::ttl::Lifetime;
use cacheguard::engine::{Answer, ReadOptions, Token};
use cacheguard::node::ClientId;

use super::{LEVELS, Requests};
use crate::server::{KeyId, Outcome};

/// For each key. Longer than all the workers' requests take one after the other.
const DEADLINE: Ms = 60_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Activity {
    ReadyAt(Ms),
    Parked { node: usize, waiter: ClientId },
    Answered(Answer),
    Querying { database: usize, until: Ms },
}

/// What a batch does next with the leases that it has.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    ReadParts,
    Query,
    Fill,
}

#[derive(Default)]
struct Batch {
    /// The load that needs these keys.
    within: Option<Token>,
    unread: Vec<KeyId>,
    busy: Vec<KeyId>,
    /// Of the last busy key, once the worker has begun to wait for it.
    deadline: Option<Ms>,
    leases: Vec<(KeyId, Token)>,
    stage: Stage,
}

pub(super) struct Worker {
    pub connection: u64,
    pub activity: Activity,
    /// From the outermost.
    batches: Vec<Batch>,
    renew_at: Ms,
    /// `CG.DROPLOADS` may have freed this request's place, so its queries are not counted.
    pub dropped: bool,
}

impl Worker {
    pub fn new(connection: u64) -> Self {
        Self {
            connection,
            activity: Activity::ReadyAt(0),
            batches: Vec::new(),
            renew_at: 0,
            dropped: false,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.batches.is_empty()
    }

    /// From the outermost.
    fn leases(&self) -> impl Iterator<Item = (KeyId, Token)> {
        (self.batches.iter()).flat_map(|batch| batch.leases.iter().copied())
    }

    /// Counts an answer that it has yet to look at, which may bring a lease.
    pub fn may_have_lease(&self, is_wanted: impl Fn(KeyId) -> bool) -> bool {
        matches!(self.activity, Activity::Answered(_))
            || self.leases().any(|(key, _)| is_wanted(key))
    }

    /// When it next has something to do, unless a server wakes it first.
    pub fn due(&self) -> Option<Ms> {
        let own = match self.activity {
            Activity::ReadyAt(at) | Activity::Querying { until: at, .. } => Some(at),
            Activity::Answered(_) => Some(0),
            Activity::Parked { .. } => None,
        };
        let renewal = self.leases().next().map(|_| self.renew_at);
        own.into_iter().chain(renewal).min()
    }

    fn batch(&mut self) -> &mut Batch {
        self.batches.last_mut().expect("it has a request")
    }
}

impl Requests {
    pub(super) fn run_worker(&mut self, id: usize) {
        let (now, worker) = (self.now(), &mut self.workers[id]);
        if worker.renew_at <= now {
            worker.renew_at = now + self.setup.lease / 2;
            for (key, token) in worker.leases().collect::<Vec<_>>() {
                if !self.server_of(key).renew(key, token, None) {
                    self.note("renewals of a void token");
                }
            }
            return;
        }
        let next = Activity::ReadyAt(now + u64::from(self.rng.u8(..8) == 0));
        match std::mem::replace(&mut worker.activity, next) {
            Activity::Answered(answer) => self.end_wait(id, answer),
            Activity::Querying { .. } if self.rng.u32(..100) < self.setup.failing => {
                for (key, token) in self.workers[id]
                    .batch()
                    .leases
                    .split_off(0)
                    .into_iter()
                    .rev()
                {
                    self.server_of(key).fail(key, token);
                }
                self.end_request(id, "requests whose query failed");
            }
            _ if worker.is_idle() => self.start_request(id),
            _ => self.go_on(id),
        }
    }

    fn start_request(&mut self, id: usize) {
        let count = self.setup.keys_per_level;
        let level = self.rng.usize(..=LEVELS.len()).min(LEVELS.len() - 1);
        let (keys, size) = (level * count..(level + 1) * count, self.rng.usize(1..=3));
        self.workers[id].dropped = false;
        self.workers[id].batches.push(Batch {
            unread: self.rng.choose_multiple(keys, size),
            ..Batch::default()
        });
    }

    fn go_on(&mut self, id: usize) {
        let batch = self.workers[id].batch();
        let first_token = batch.leases.first().map(|(_, token)| *token);
        if let Some(key) = batch.unread.pop() {
            let within = first_token.or(batch.within);
            self.read(id, key, within, 0);
        } else if first_token.is_some() {
            self.load(id);
        } else if let Some(&key) = batch.busy.last() {
            let (now, batch) = (self.now(), self.workers[id].batch());
            let (within, deadline) = (batch.within, *batch.deadline.get_or_insert(now + DEADLINE));
            assert!(
                now < deadline,
                "promise 3: a reader of key {key} has reached its deadline"
            );
            self.read(id, key, within, deadline - now);
        } else if self.workers[id].batches.len() > 1 {
            self.workers[id].batches.pop();
        } else {
            self.end_request(id, "requests served");
        }
    }

    fn read(&mut self, id: usize, key: KeyId, within: Option<Token>, wait: Ms) {
        let options = ReadOptions {
            wait,
            within,
            connection: self.setup.bound.then_some(self.workers[id].connection),
            ..ReadOptions::default()
        };
        match self.server_of(key).get(key, options).outcome {
            Outcome::Answer(answer) if wait > 0 => self.end_wait(id, answer),
            Outcome::Answer(Answer::Busy(_)) => self.workers[id].batch().busy.push(key),
            Outcome::Answer(answer) => self.take_answer(id, key, answer),
            Outcome::Parked(waiter) => {
                let node = key % self.servers.len();
                self.workers[id].activity = Activity::Parked { node, waiter };
                self.note(within.map_or("waits", |_| "waits within a load"));
            }
            Outcome::WrongType => panic!("no key has another type"),
        }
    }

    /// After `busy` the worker waits again, for what is left of its deadline.
    fn end_wait(&mut self, id: usize, answer: Answer) {
        if !matches!(answer, Answer::Busy(_)) {
            let batch = self.workers[id].batch();
            batch.deadline = None;
            let key = batch.busy.pop().expect("it waits for a busy key");
            self.take_answer(id, key, answer);
        }
    }

    fn take_answer(&mut self, id: usize, key: KeyId, answer: Answer) {
        match answer {
            Answer::Load(token) | Answer::Refresh(token) => {
                let batch = self.workers[id].batch();
                batch.leases.push((key, token));
                batch.stage = Stage::ReadParts;
            }
            Answer::Failed(_) => {
                let crosses_ceilings = self.setup.two_databases && self.level(key) == 0;
                assert!(
                    self.setup.failing > 0 || self.setup.max_wait > 0 || crosses_ceilings,
                    "promise 3: a reader of key {key} was shed, and could have been served"
                );
                self.end_request(id, "requests turned away");
            }
            _ => {}
        }
    }

    fn load(&mut self, id: usize) {
        let (count, batch) = (self.setup.keys_per_level, self.workers[id].batch());
        let (key, first_token) = batch.leases[0];
        match batch.stage {
            Stage::ReadParts => {
                batch.stage = Stage::Query;
                // A key is built from two keys of the level below.
                let parts_of = |(key, _): &(KeyId, _)| {
                    let below = (key / count).checked_sub(1);
                    [0, 1].map(|part| Some(below? * count + (2 * key + part) % count))
                };
                let mut unread: Vec<_> = batch.leases.iter().flat_map(parts_of).flatten().collect();
                unread.sort_unstable();
                unread.dedup();
                self.workers[id].batches.push(Batch {
                    within: Some(first_token),
                    unread,
                    ..Batch::default()
                });
            }
            Stage::Query => {
                batch.stage = Stage::Fill;
                let keys = batch.leases.len();
                self.start_query(id, key, keys);
            }
            Stage::Fill => {
                let (key, token) = batch.leases.pop().expect("it has a lease");
                (self.server_of(key)).fill(key, token, Some(1), Lifetime::default());
            }
        }
    }

    fn start_query(&mut self, id: usize, key: KeyId, keys: usize) {
        let database = usize::from(self.setup.two_databases && self.level(key) == 0);
        let is_slow = self.rng.u32(..100) < self.setup.slow;
        let until = self.now() + self.rng.u64(1..if is_slow { 200 } else { 20 });
        self.workers[id].activity = Activity::Querying { database, until };
        self.check_queries(database);
        self.note(if keys > 1 {
            "queries for several keys"
        } else {
            "queries for one key"
        });
        if self.workers[id].batches.len() == LEVELS.len() {
            self.note("queries three deep");
        }
    }

    /// Ends its wait or its query, and releases its tokens from the innermost.
    pub(super) fn end_request(&mut self, id: usize, why: &'static str) {
        self.stop_waiting(id);
        let leases: Vec<_> = self.workers[id].leases().collect();
        for (key, token) in leases.into_iter().rev() {
            self.server_of(key).release(key, token);
        }
        self.workers[id].batches.clear();
        self.workers[id].activity = Activity::ReadyAt(self.now() + self.rng.u64(..30));
        self.note(why);
    }

    /// A lease that has just come is kept, so that it can be released.
    pub(super) fn stop_waiting(&mut self, id: usize) {
        match self.workers[id].activity {
            Activity::Parked { node, waiter } => self.servers[node].abandon(waiter),
            Activity::Answered(answer @ (Answer::Load(_) | Answer::Refresh(_))) => {
                self.end_wait(id, answer);
            }
            _ => {}
        }
    }
}
