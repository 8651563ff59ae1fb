//! A database whose running queries share its capacity, and which wastes some of it when there are
//! too many.

use std::collections::{BTreeMap, VecDeque};

use cacheguard::engine::time::Micros;

/// How the work done in a second depends on the number of queries.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Shape {
    /// It rises evenly to the best number. Each further multiple of that wastes this share.
    Peak { waste: f64 },
    /// Contention bends it from the start: Gunther's universal scalability law.
    Curve,
    /// As a peak with no waste, but a query beyond the best number is refused after a millisecond.
    Refusing,
}

pub struct Database<Q> {
    shape: Shape,
    /// The number of queries at which it does the most work.
    pub best: f64,
    /// Every query fails.
    pub down: bool,
    /// A query fails once it has run for this long.
    timeout: Micros,
    now: Micros,
    /// How much work a query would have got if it had run from the start, in nanoseconds.
    work: u64,
    serial: u64,
    /// By the `work` at which they end.
    running: BTreeMap<(u64, u64), Q>,
    deadlines: VecDeque<(Micros, (u64, u64))>,
    refused: VecDeque<(Micros, Q)>,
}

impl<Q> Database<Q> {
    pub fn new(shape: Shape, best: f64, timeout: Micros) -> Self {
        Self {
            shape,
            best,
            down: false,
            timeout,
            now: 0,
            work: 0,
            serial: 0,
            running: BTreeMap::new(),
            deadlines: VecDeque::new(),
            refused: VecDeque::new(),
        }
    }

    pub fn queries(&self) -> usize {
        self.running.len() + self.refused.len()
    }

    /// How fast each query runs, as a share of its speed when alone.
    fn speed(&self) -> f64 {
        let (queries, best) = (self.running.len().max(1) as f64, self.best);
        let excess = (queries / best).max(1.0);
        1.0 / match self.shape {
            Shape::Peak { waste } => excess * (1.0 + waste * (excess - 1.0)),
            Shape::Curve => 1.0 + (queries - 1.0) / best * (0.5 + queries / best),
            Shape::Refusing => excess,
        }
    }

    /// Starts a query that would take `cost` if it ran alone.
    pub fn start(&mut self, query: Q, cost: Micros) {
        if self.shape == Shape::Refusing && self.running.len() as f64 >= self.best {
            return self.refused.push_back((self.now + 1000, query));
        }
        self.serial += 1;
        let id = (self.work + cost * 1000, self.serial);
        self.running.insert(id, query);
        self.deadlines.push_back((self.now + self.timeout, id));
    }

    /// Runs until a query ends, or else `until`. Gives the time, and that query and whether it
    /// succeeded.
    pub fn run(&mut self, until: Micros) -> (Micros, Option<(Q, bool)>) {
        while (self.deadlines.front()).is_some_and(|(_, id)| !self.running.contains_key(id)) {
            self.deadlines.pop_front();
        }
        let (speed, first) = (1000.0 * self.speed(), self.running.keys().next().copied());
        let done_at = first.map(|(work, _)| {
            self.now + (work.saturating_sub(self.work) as f64 / speed).ceil() as Micros
        });
        let deadline = self.deadlines.front().copied();
        let refused_at = self.refused.front().map(|(at, _)| *at);
        let times = [done_at, deadline.map(|(at, _)| at), refused_at];
        let next = times.into_iter().flatten().fold(until, Micros::min);
        self.work += ((next - self.now) as f64 * speed) as u64;
        self.now = next;
        let ended = match (first, deadline) {
            (Some(id), _) if done_at == Some(next) => {
                self.running.remove(&id).zip(Some(!self.down))
            }
            (_, Some((at, id))) if at == next => self.running.remove(&id).zip(Some(false)),
            _ if refused_at == Some(next) => self.refused.pop_front().map(|(_, it)| (it, false)),
            _ => None,
        };
        (next, ended)
    }
}
