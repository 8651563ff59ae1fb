//! The loads that ended under one ceiling in a stretch of time, and how two stretches compare.
//!
//! Times are kept as logarithms, so that a few very slow loads do not drown the rest, and apart for
//! each prefix, so that a change in the mix of cheap and costly loads is not taken for a change in
//! the database.

use crate::engine::time::Micros;

/// How many prefixes are kept apart.
const CLASSES: usize = 6;

/// The first few prefixes each get a class of their own, and the rest share the last.
#[derive(Debug, Clone, Default)]
pub struct Classes(Vec<usize>);

impl Classes {
    pub fn of(&mut self, prefix: usize) -> usize {
        let known = self.0.iter().position(|known| *known == prefix);
        known.unwrap_or_else(|| {
            if self.0.len() < CLASSES {
                self.0.push(prefix);
            }
            self.0.len() - 1
        })
    }
}

/// Of the logarithms of one class's load times.
#[derive(Debug, Clone, Copy, Default)]
struct Sums {
    count: f64,
    sum: f64,
    squares: f64,
    /// Of the times themselves.
    total: f64,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Round {
    classes: [Sums; CLASSES],
    pub completed: f64,
    pub failed: f64,
}

impl Round {
    /// `took` is `None` for a load that failed.
    pub fn add(&mut self, class: usize, took: Option<Micros>) {
        let Some(took) = took else {
            self.failed += 1.0;
            return;
        };
        let (sums, log) = (&mut self.classes[class], (took.max(1) as f64).ln());
        sums.count += 1.0;
        sums.sum += log;
        sums.squares += log * log;
        sums.total += took.max(1) as f64;
        self.completed += 1.0;
    }

    /// Adds a newer round's loads with `weight`, after giving this one's the weight `kept`.
    pub fn combine(&mut self, kept: f64, newer: &Self, weight: f64) {
        for (ours, theirs) in self.classes.iter_mut().zip(&newer.classes) {
            ours.count = ours.count * kept + theirs.count * weight;
            ours.sum = ours.sum * kept + theirs.sum * weight;
            ours.squares = ours.squares * kept + theirs.squares * weight;
            ours.total = ours.total * kept + theirs.total * weight;
        }
        self.completed = self.completed * kept + newer.completed * weight;
        self.failed = self.failed * kept + newer.failed * weight;
    }

    /// The geometric mean of the load times.
    pub fn typical(&self) -> Micros {
        let sum: f64 = self.classes.iter().map(|class| class.sum).sum();
        (sum / self.completed.max(1.0)).exp() as Micros
    }

    /// The logarithm of how many times as long these loads took as those of `other`.
    pub fn slowdown(&self, other: &Self) -> f64 {
        self.compare(other, |class| class.sum / class.count)
    }

    fn compare(&self, other: &Self, log_time: impl Fn(&Sums) -> f64) -> f64 {
        let (mut total, mut weights) = (0.0, 0.0);
        for (ours, theirs) in self.classes.iter().zip(&other.classes) {
            if ours.count > 0.0 && theirs.count > 0.0 {
                let weight = ours.count * theirs.count / (ours.count + theirs.count);
                total += weight * (log_time(ours) - log_time(theirs));
                weights += weight;
            }
        }
        if weights > 0.0 { total / weights } else { 0.0 }
    }

    /// As [`Self::slowdown`], for each load that was completed: failures add to it.
    pub fn cost_over(&self, other: &Self) -> f64 {
        self.slowdown(other) + (self.tries() / other.tries()).ln()
    }

    /// As [`Self::cost_over`], by the plain mean. It is noisier, but counts rare long pauses in full.
    pub fn mean_cost_over(&self, other: &Self) -> f64 {
        let slowdown = self.compare(other, |class| (class.total / class.count).ln());
        slowdown + (self.tries() / other.tries()).ln()
    }

    /// How many loads it took to complete one.
    pub fn tries(&self) -> f64 {
        1.0 + self.failed / self.completed.max(1.0)
    }

    /// The variance of one load's part in [`Self::cost_over`].
    pub fn variance(&self) -> f64 {
        let scatter = |class: &Sums| class.squares - class.sum * class.sum / class.count;
        let used = self.classes.iter().filter(|class| class.count > 0.0);
        let times = used.map(scatter).sum::<f64>().max(0.0) / self.completed.max(1.0);
        times + 1.0 - 1.0 / self.tries()
    }

    /// The standard error of [`Self::cost_over`].
    pub fn error(&self, other: &Self) -> f64 {
        let part = |round: &Self| round.variance() / round.completed.max(1.0);
        (part(self) + part(other)).sqrt()
    }
}
