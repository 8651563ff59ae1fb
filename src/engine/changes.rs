//! When keys were last reported as changed, for the writes that give an `AGE`.
//!
//! A key is kept by its hash, in a bucket of a few entries. A full bucket forgets its oldest entry
//! and keeps only that time, which then stands for all its keys. So the record errs toward saying
//! that a key has changed.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::KeyRef;
use super::cluster::Slots;
use super::time::{Micros, Ms};

const WAYS: usize = 7;
const FIRST_BUCKETS: usize = 64;
/// From 64 to 512 KiB, whatever the budget. The least holds about 3,000 changes almost exactly.
const MOST_BUCKETS: (u64, u64) = (1 << 10, 1 << 13);
/// The table grows rather than forget a change that is younger than this.
const WANTED_FOR: Micros = 10_000_000;
/// After this long with no change the table is freed.
const KEPT_FOR: Micros = 600_000_000;
/// An entry is a time in its high bits, which last for 70 years, and a piece of the hash in these.
const HASH_BITS: u32 = 13;

#[derive(Clone, Copy, Default)]
struct Bucket {
    entries: [u64; WAYS],
    forgotten: Micros,
}

pub(super) struct Changes {
    hasher: FixedState,
    /// Empty, or a power of two of them.
    buckets: Vec<Bucket>,
    most_buckets: usize,
    latest: Micros,
    /// Any key may have changed up to this time.
    unknown_until: Micros,
    /// In a cluster: this node's slots when it last looked. Other slots' changes went elsewhere.
    slots: Option<Slots>,
}

impl Changes {
    pub fn new(seed: u64) -> Self {
        Self {
            hasher: FixedState::with_seed(seed),
            buckets: Vec::new(),
            most_buckets: 0,
            latest: 0,
            unknown_until: 0,
            slots: None,
        }
    }

    /// It may take a sixteenth as much as the budget.
    pub fn set_budget(&mut self, bytes: u64) {
        let fitting = bytes / 16 / size_of::<Bucket>() as u64;
        self.most_buckets = 1 << fitting.clamp(MOST_BUCKETS.0, MOST_BUCKETS.1).ilog2();
    }

    /// The key's bucket, and the piece of its hash that an entry holds.
    fn locate(&self, key: KeyRef) -> (usize, u64) {
        let hash = self.hasher.hash_one(key);
        let bucket = (hash >> HASH_BITS) as usize & (self.buckets.len() - 1);
        (bucket, hash % (1 << HASH_BITS))
    }

    pub fn note(&mut self, now: Micros, key: KeyRef) {
        if self.buckets.is_empty() {
            self.buckets = vec![Bucket::default(); FIRST_BUCKETS];
        }
        self.latest = now;
        let (position, piece) = self.locate(key);
        let Bucket { entries, forgotten } = &mut self.buckets[position];
        let entry = now << HASH_BITS | piece;
        if let Some(own) = (entries.iter_mut()).find(|own| **own % (1 << HASH_BITS) == piece) {
            *own = entry;
            return;
        }
        let oldest = entries.iter_mut().min().expect("a bucket has entries");
        let lost = std::mem::replace(oldest, entry) >> HASH_BITS;
        *forgotten = lost.max(*forgotten);
        if lost > 0 && now < lost + WANTED_FOR && self.buckets.len() < self.most_buckets {
            // Each bucket becomes two, and an entry does no harm in the one that is not its own.
            self.buckets.extend_from_within(..);
        }
    }

    pub fn note_unknown(&mut self, now: Ms) {
        (self.unknown_until, self.buckets) = (now * 1000 + 999, Vec::new());
    }

    pub fn set_slots(&mut self, now: Ms, slots: Slots) {
        if !(self.slots.as_ref()).is_some_and(|earlier| earlier.covers(&slots)) {
            self.note_unknown(now);
        }
        self.slots = Some(slots);
    }

    /// Whether the node served a slot that is not among these.
    pub fn has_lost_slots(&self, slots: &Slots) -> bool {
        (self.slots.as_ref()).is_some_and(|earlier| !slots.covers(earlier))
    }

    /// Whether the key may have changed at that time or later.
    pub fn since(&self, time: Micros, key: KeyRef) -> bool {
        let is_foreign = (self.slots.as_ref()).is_some_and(|slots| !slots.has_key(key.name));
        if time <= self.unknown_until || is_foreign {
            return true;
        }
        !self.buckets.is_empty() && {
            let (position, piece) = self.locate(key);
            let bucket = &self.buckets[position];
            let is_since = |own: &u64| own % (1 << HASH_BITS) == piece && own >> HASH_BITS >= time;
            time <= bucket.forgotten || bucket.entries.iter().any(is_since)
        }
    }

    pub fn remove_old(&mut self, now: Micros) {
        if now > self.latest + KEPT_FOR {
            self.buckets = Vec::new();
            self.unknown_until = self.unknown_until.max(self.latest);
        }
    }

    pub fn records(&self) -> usize {
        self.buckets.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(name: &[u8]) -> KeyRef<'_> {
        KeyRef { db: 0, name }
    }

    /// Ten changes each millisecond, for three seconds.
    fn busy(budget: u64) -> Changes {
        let mut changes = Changes::new(1);
        changes.set_budget(budget);
        (0..30_000u64).for_each(|n| changes.note(1_000_000 + n * 100, key(&n.to_be_bytes())));
        changes
    }

    #[test]
    fn no_change_is_ever_forgotten() {
        let mut changes = busy(0);
        for _ in 0..2 {
            assert!(
                (0..30_000u64).all(|n| changes.since(1_000_000 + n * 100, key(&n.to_be_bytes())))
            );
            changes.remove_old(4_000_000 + KEPT_FOR);
        }
        assert_eq!(changes.records(), 0);
        assert!(!changes.since(4_000_000, key(b"any")));
    }

    #[test]
    fn at_10_000_changes_a_second_few_other_keys_seem_changed() {
        for (budget, span) in [(1 << 20, 200), (512 << 20, 2000)] {
            let changes = busy(budget);
            let others = 1_000_000..1_010_000u64;
            let wrong =
                others.filter(|n| changes.since((4000 - span) * 1000, key(&n.to_be_bytes())));
            assert!(wrong.count() < 100, "with a budget of {budget}");
        }
    }
}
