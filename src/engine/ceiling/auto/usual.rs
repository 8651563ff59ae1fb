//! How long loads take with little contention.
//!
//! That may never have been seen, or be out of date, so it sets no limit. It only says when to
//! search, which way first, and how much a further place must bring.

use std::f64::consts::LN_2;

use super::round::Round;
use super::{CHANGE, LEAST_LOADS, QUICK, SLOW};
use crate::engine::time::Micros;

/// How many loads that ran with places to spare are judged together.
const QUIET_LOADS: f64 = 48.0;
/// Those start a search once they cost this many times the usual.
const ALARM: f64 = 3.0;
/// Slow loads that take this many times the usual may share their database with other ceilings.
const CROWDED: f64 = 4.0;
/// The weight of a round that is not much quicker or slower than usual.
pub const DRIFT: f64 = 0.1;

#[derive(Debug, Clone, Default)]
pub struct Usual {
    times: Option<Round>,
    quiet: Round,
    /// The logarithm of the cost at which the last alarm was raised, or of a lower one since.
    alarmed_at: f64,
}

impl Usual {
    pub fn typical(&self) -> Option<Micros> {
        self.times.as_ref().map(Round::typical)
    }

    fn slowdown(&self, round: &Round) -> f64 {
        self.times.map_or(0.0, |usual| round.slowdown(&usual))
    }

    pub fn is_slowed(&self, round: &Round) -> bool {
        round.typical() > QUICK && self.slowdown(round) > LN_2
    }

    pub fn is_crowded(&self, round: &Round) -> bool {
        round.typical() > SLOW && self.slowdown(round) > CROWDED.ln()
    }

    /// Quicker loads are believed at once. Slower ones get `weight`, which says how sure it is that
    /// they are not slowed by each other.
    pub fn learn(&mut self, round: &Round, weight: f64) {
        if round.completed < LEAST_LOADS {
            return;
        }
        let weight = match self.slowdown(round) {
            slowdown if slowdown < -CHANGE => 1.0,
            ..0.0 => DRIFT,
            _ => weight,
        };
        let usual = self.times.get_or_insert(*round);
        let scale = usual.completed / round.completed;
        usual.combine(1.0 - weight, round, weight * scale);
    }

    /// Adds a load that ran with places to spare. Once there are enough of those, says whether they
    /// suffer so much that fewer places should be tried, which is no use if they are `few`.
    pub fn add_quiet(&mut self, class: usize, took: Option<Micros>, few: bool) -> Option<bool> {
        self.quiet.add(class, took);
        if self.quiet.completed + self.quiet.failed < QUIET_LOADS {
            return None;
        }
        let round = std::mem::take(&mut self.quiet);
        let cost = self.times.map_or(0.0, |usual| round.cost_over(&usual));
        let alarm = cost > ALARM.ln().max(self.alarmed_at + LN_2)
            && (round.typical() > QUICK || round.tries() > ALARM)
            && !few;
        if alarm {
            self.alarmed_at = cost;
        } else {
            self.alarmed_at = self.alarmed_at.min(cost);
            self.learn(&round, if few || cost < LN_2 { DRIFT } else { 0.0 });
        }
        Some(alarm)
    }
}
