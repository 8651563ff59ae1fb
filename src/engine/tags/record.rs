//! The record of recent invalidations, which fences fills and the values that arrive from elsewhere.
//!
//! A tag is kept by its keyed hash, for as long as a token from before it is out, and at least two
//! minutes. When the record is full, its oldest entry goes to the [`Spill`].

use std::collections::BTreeSet;

use siphasher::sip::SipHasher13;

use super::spill::Spill;
use crate::engine::sharded::ShardedMap;
use crate::engine::time::{Micros, Ms, Now};

/// Longer than a `DUMP` and its `RESTORE`, or a slot's move, usually lie apart.
const KEPT_FOR: Ms = 120_000;
/// How far the clock of a payload's node may be ahead of ours.
const CLOCK_MARGIN: Ms = 1000;
const ENTRY_BYTES: u64 = 100;
/// The fewest and the most, whatever the budget.
const ENTRIES: (u64, u64) = (1000, 100_000);
/// Keeps one round of housekeeping to a few milliseconds.
const REMOVED_AT_ONCE: usize = 5000;

/// What the invalidations of a tag, or of several, come to.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::engine) struct Latest {
    /// Tokens up to this serial number were granted before it.
    pub fence: u64,
    pub unix: Ms,
    pub exact: Micros,
    /// When its `HOLD` ends. With none, when it happened.
    pub hold_until: Ms,
}

impl Latest {
    /// Whether it may have happened after this time on another node's clock.
    pub fn is_after(self, unix: Ms) -> bool {
        self.unix > 0 && unix <= self.unix + CLOCK_MARGIN
    }

    pub(super) fn and(self, other: Self) -> Self {
        Self {
            fence: self.fence.max(other.fence),
            unix: self.unix.max(other.unix),
            exact: self.exact.max(other.exact),
            hold_until: self.hold_until.max(other.hold_until),
        }
    }
}

pub(in crate::engine) struct Record {
    hasher: SipHasher13,
    capacity: usize,
    exact: ShardedMap<u64, Latest>,
    by_age: BTreeSet<(Ms, u64)>,
    pub(super) spill: Spill,
    /// A payload made before this Unix time may have missed an invalidation that is not here.
    reaches_back_to: Ms,
    /// On the monotonic clock: the latest invalidation that is no longer here.
    forgotten_at: Micros,
    next_removal: Ms,
}

impl Record {
    pub fn new(seed: u64) -> Self {
        Self {
            hasher: SipHasher13::new_with_keys(seed, !seed),
            capacity: 0,
            exact: ShardedMap::default(),
            by_age: BTreeSet::new(),
            spill: Spill::default(),
            reaches_back_to: 0,
            forgotten_at: 0,
            next_removal: 0,
        }
    }

    /// It may take a quarter as much as the budget, beside it.
    pub fn set_budget(&mut self, bytes: u64) {
        self.capacity = (bytes / 8 / ENTRY_BYTES).clamp(ENTRIES.0, ENTRIES.1) as usize;
        self.spill.set_room(bytes / 8);
    }

    /// The node may have missed invalidations until now: it has just started, or loaded its data.
    pub fn start_at(&mut self, unix: Ms) {
        self.reaches_back_to = self.reaches_back_to.max(unix);
    }

    /// The node's data is being replaced, by values that were judged where they come from.
    pub fn clear(&mut self) {
        (self.exact, self.by_age) = Default::default();
        self.spill.clear();
    }

    pub fn hash(&self, tag: &[u8]) -> u64 {
        self.hasher.hash(tag)
    }

    pub fn note(&mut self, hash: u64, latest: Latest) {
        let entry = self.exact.get_or_default(&hash);
        self.by_age.remove(&(entry.hold_until, hash));
        *entry = entry.and(latest);
        self.by_age.insert((entry.hold_until, hash));
        if self.exact.len() > self.capacity {
            let (hash, oldest) = self.remove_oldest();
            self.spill.add(hash, oldest);
        }
    }

    fn remove_oldest(&mut self) -> (u64, Latest) {
        let (_, hash) = self.by_age.pop_first().expect("the record has an entry");
        (hash, self.exact.remove(&hash).expect("both tables have it"))
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.exact.is_empty() && self.spill.is_empty()
    }

    /// What is known of these tags for certain.
    pub fn look_up(&self, hashes: &[u64]) -> Latest {
        let known = hashes.iter().filter_map(|hash| self.exact.get(hash));
        known.copied().fold(Latest::default(), Latest::and)
    }

    /// Whether `is_recent` may hold for an invalidation of one of these tags.
    fn may_have(&self, hashes: &[u64], is_recent: impl Fn(Latest) -> bool) -> bool {
        is_recent(self.look_up(hashes).and(self.spill.floor()))
            || is_recent(self.spill.look_up(hashes, &is_recent))
    }

    /// Whether a payload with these tags, made then, may have missed an invalidation.
    pub fn may_have_missed(&self, hashes: &[u64], made_at: Ms) -> bool {
        made_at < self.reaches_back_to || self.may_have(hashes, |latest| latest.is_after(made_at))
    }

    /// Whether one of these tags may have been invalidated at this time or later.
    pub fn changed_since(&self, hashes: &[u64], time: Micros) -> bool {
        time <= self.forgotten_at || self.may_have(hashes, |latest| time <= latest.exact)
    }

    /// Housekeeping. `oldest_token` gives when the oldest good token was granted. It is slow, so it
    /// is called at most once a second, unless much is left to remove.
    pub fn remove_old(&mut self, now: Now, oldest_token: impl FnOnce() -> Option<Ms>) {
        self.exact.shrink();
        let first = self.by_age.first().map(|(at, _)| *at);
        let spilt = self.spill.first_end();
        let before = now.mono.saturating_sub(KEPT_FOR);
        if now.mono < self.next_removal || !first.into_iter().chain(spilt).any(|at| at < before) {
            return;
        }
        let before = before.min(oldest_token().unwrap_or(Ms::MAX));
        let mut forgotten = self.spill.remove_before(before);
        for _ in 0..REMOVED_AT_ONCE {
            if self.by_age.first().is_none_or(|(at, _)| *at >= before) {
                self.next_removal = now.mono + 1000;
                break;
            }
            forgotten = Some(self.remove_oldest().1.and(forgotten.unwrap_or_default()));
        }
        if let Some(latest) = forgotten {
            self.start_at(latest.unix + CLOCK_MARGIN + 1);
            self.forgotten_at = self.forgotten_at.max(latest.exact);
        }
    }

    pub fn len(&self) -> usize {
        self.exact.len().max(self.by_age.len()) + self.spill.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(ms: Ms) -> Latest {
        Latest {
            fence: ms,
            unix: 1_000_000 + ms,
            exact: 1000 * ms,
            hold_until: ms,
        }
    }

    fn now(mono: Ms) -> Now {
        let unix = 1_000_000 + mono;
        Now {
            mono,
            unix,
            micros: 0,
        }
    }

    #[test]
    fn a_burst_forgets_no_fence_and_spares_other_tags_until_the_spill_is_full_too() {
        let mut record = Record::new(1);
        record.set_budget(10 << 20);
        let hashes: Vec<u64> = (0..500_000u32)
            .map(|n| record.hash(&n.to_be_bytes()))
            .collect();
        let (others, noted) = hashes.split_at(10_000);
        let refused = |record: &Record| {
            let is_refused = |hash: &&u64| record.changed_since(&[**hash], 1);
            others.iter().filter(is_refused).count()
        };
        for (hash, ms) in noted.iter().zip(1..) {
            record.note(*hash, at(ms));
            if ms == 300_000 {
                assert!(refused(&record) < 10);
            }
        }
        assert_eq!(refused(&record), others.len());
        let mut sample = noted.iter().zip(1..).step_by(97);
        assert!(sample.all(|(hash, ms)| record.changed_since(&[*hash], 1000 * ms)));
        while !record.is_empty() {
            record.remove_old(now(10_000_000), || None);
        }
        assert!(record.is_empty() && record.changed_since(&[1], 490_000_000));
    }

    #[test]
    fn an_entry_stays_while_an_older_token_is_out_and_then_bounds_what_may_arrive() {
        let mut record = Record::new(1);
        record.set_budget(0);
        record.note(7, at(5000));
        assert!(record.may_have_missed(&[7], 1_006_000));
        assert!(!record.may_have_missed(&[7], 1_006_001) && !record.may_have_missed(&[8], 1));
        record.remove_old(now(600_000), || Some(5000));
        assert_eq!(record.len(), 1);
        record.remove_old(now(601_000), || None);
        assert_eq!(record.len(), 0);
        assert!(record.may_have_missed(&[8], 1_006_000));
        assert!(!record.may_have_missed(&[8], 1_006_001));
    }
}
