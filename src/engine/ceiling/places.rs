//! One ceiling: its places, its queue, and the estimate of a wait.

use std::collections::BTreeSet;
use std::ops::Bound;

use super::auto::AutoLimit;
use super::pool::{self, Pool};
use super::{CeilingRules, MaxLoads, PoolShare};
use crate::engine::policy::PolicyId;
use crate::engine::time::{Micros, Ms};

/// How far into a queue an entry's rank is counted. Further back it is taken to be the last.
const COUNTED_RANKS: usize = 256;
/// The weight of the newest load in the typical time for which a place is held.
const SMOOTHING: f64 = 1.0 / 4.0;

/// When a load took its place, and its serial number.
pub(in crate::engine) type Holder = (Ms, u64);

pub(super) struct Ceiling<T> {
    pub rules: CeilingRules,
    /// `WHOLE` unless it is a pool.
    pub share: PoolShare,
    pub max_places: u64,
    pub taken: u64,
    pub queue: BTreeSet<T>,
    /// The end of the queue when a place was last taken, before any stall.
    tail_at_grant: Option<T>,
    /// Kept only to estimate waits.
    pub holders: BTreeSet<Holder>,
    typical_hold: Option<f64>,
    pub auto: Option<Box<AutoLimit>>,
    pub pool: Option<Box<Pool>>,
    /// The policy of the load that last took a place, and when that was.
    pub last_use: (PolicyId, Ms),
    pub is_active: bool,
}

impl<T> Ceiling<T> {
    pub fn new(rules: CeilingRules) -> Self {
        let MaxLoads { least, most } = rules.max_loads;
        let auto = (least < most).then(|| Box::new(AutoLimit::new(least, most, rules.id == 0)));
        Self {
            rules,
            share: PoolShare::WHOLE,
            max_places: auto.as_ref().map_or(most, |auto| auto.limit()),
            taken: 0,
            queue: BTreeSet::new(),
            tail_at_grant: None,
            holders: BTreeSet::new(),
            typical_hold: None,
            auto,
            pool: rules.is_pool.then(Box::default),
            last_use: Default::default(),
            is_active: false,
        }
    }

    /// Takes over what the same ceiling has learned and lent under the earlier policies.
    pub fn inherit(&mut self, now: Micros, old: Self) {
        (self.typical_hold, self.pool) = (old.typical_hold, old.pool);
        if let (Some(auto), Some(mut learned)) = (&mut self.auto, old.auto) {
            learned.set_bounds(now, self.rules.max_loads.least, self.rules.max_loads.most);
            *auto = learned;
        }
    }

    /// For a pool, that of the whole cluster.
    pub fn limit(&self) -> u64 {
        (self.auto.as_ref()).map_or(self.rules.max_loads.most, |auto| auto.limit())
    }

    pub fn set_share(&mut self, share: PoolShare) {
        if self.rules.is_pool {
            self.share = share;
            if let Some(auto) = &mut self.auto {
                auto.set_delay(if share.primaries > 1 { pool::DELAY } else { 0 });
            }
        }
    }

    pub fn work_out_places(&mut self) {
        self.max_places = match &self.pool {
            Some(pool) => pool.loans.places(self.share.of(self.limit())),
            None => self.limit(),
        };
    }

    /// How many loads run or queue.
    #[inline]
    pub fn demand(&self) -> u64 {
        self.taken + self.queue.len() as u64
    }

    pub fn note_demand(&mut self) {
        let demand = self.demand();
        if let Some(pool) = &mut self.pool {
            pool.demand = pool.demand.max(demand);
        }
    }

    /// A loader has come back after holding a place for `ms`.
    pub fn record_hold(&mut self, ms: Ms) {
        let typical = self.typical_hold.get_or_insert(ms as f64);
        *typical += (ms as f64 - *typical) * SMOOTHING;
    }

    fn is_stalled(&self) -> bool {
        self.auto.as_ref().is_some_and(|auto| auto.is_stalled())
    }
}

impl<T: Ord + Copy> Ceiling<T> {
    pub fn take_place(&mut self, holder: Holder) {
        self.taken += 1;
        self.note_demand();
        if self.rules.estimates_waits {
            self.holders.insert(holder);
        }
        if self.auto.is_some() && !self.is_stalled() {
            self.tail_at_grant = self.queue.last().copied();
        }
    }

    /// The entry whose turn it is. The places that a stall adds are for the readers that the running
    /// loads may be waiting for. Those came after the loads began: last of all in a burst, and soon
    /// after that while new readers keep coming. So these two kinds take turns.
    pub fn next(&self) -> Option<T> {
        if !self.is_stalled() {
            return self.queue.first().copied();
        }
        let after = self.tail_at_grant.map_or(Bound::Unbounded, Bound::Excluded);
        let soon_after = self.queue.range((after, Bound::Unbounded)).next();
        (soon_after.filter(|_| self.taken.is_multiple_of(2)))
            .or(self.queue.last())
            .copied()
    }

    /// How long until there is a place for an entry of the queue, or for a new one.
    pub fn estimate_wait(&self, now: Ms, entry: Option<T>) -> Ms {
        let ahead = entry
            .map(|entry| self.queue.range(..entry).take(COUNTED_RANKS).count())
            .filter(|ahead| *ahead < COUNTED_RANKS)
            .unwrap_or(self.queue.len());
        // How many other loads must end before the one whose place it gets.
        let before = (self.taken + ahead as u64).checked_sub(self.max_places);
        let (Some(before), Some(oldest), Some(youngest)) =
            (before, self.holders.first(), self.holders.last())
        else {
            return 0;
        };
        let (oldest, youngest) = (now - oldest.0, now - youngest.0);
        let typical = self.typical_hold.unwrap_or(0.0) as Ms;
        let (rounds, rank) = (before / self.max_places, before % self.max_places);
        if youngest > typical {
            // Every load is overdue, so the database has turned slow and `typical` is out of date.
            return (youngest - typical).saturating_add(rounds.saturating_mul(youngest));
        }
        let age = oldest - (oldest - youngest).saturating_mul(rank) / (self.max_places - 1).max(1);
        // Nothing says when an overdue load will end, so it is taken to end at the usual pace.
        let left = (typical.checked_sub(age))
            .unwrap_or_else(|| typical.saturating_mul(rank + 1) / self.max_places);
        left.saturating_add(rounds.saturating_mul(typical))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_judged_from_the_queue_and_from_the_loads_under_way() {
        let mut ceiling = Ceiling::new(CeilingRules {
            estimates_waits: true,
            ..CeilingRules::of_pool(b"db", MaxLoads { least: 2, most: 2 })
        });
        ceiling.record_hold(100);
        ceiling.take_place((0, 1));
        assert_eq!(ceiling.estimate_wait(0, None), 0);
        ceiling.take_place((30, 2));
        let waits = [1, 2, 3].map(|entry| {
            ceiling.queue.insert(entry);
            ceiling.estimate_wait(40, Some(entry))
        });
        assert_eq!(waits, [60, 90, 160]);
        assert_eq!(ceiling.estimate_wait(40, None), 190);
        assert_eq!(ceiling.estimate_wait(120, Some(1)), 50);
        assert_eq!(ceiling.estimate_wait(1030, Some(1)), 900);
    }
}
