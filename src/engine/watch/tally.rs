//! Recent counts for the most frequent names of a stream, in a table of fixed size.
//!
//! A name's keyed hash picks a set of eight slots, and a new name takes the slot with the least
//! count. It inherits nothing, so no name is charged with another's count, and a flood of names
//! seen once displaces only its own kind. Counts are kept by slices of time, and dropped with them.

use std::hash::{BuildHasher, Hasher};

use foldhash::quality::FixedState;

pub const SLICES: usize = 16;
/// Slots in a set: enough that frequent names seldom crowd one, and few enough to scan.
const WAYS: usize = 8;
/// Ends a name that was cut.
const CUT: &[u8] = b"...";

/// One name's counts by slice of time, newest first.
#[derive(Clone, Copy, Default)]
pub struct History {
    pub counts: [u32; SLICES],
    /// The variance that sampling leaves in each count: 0 where every occurrence was counted.
    pub variances: [u32; SLICES],
    /// For the table's owner; false in a new name.
    pub flagged: bool,
}

impl History {
    pub fn total(&self) -> u64 {
        self.counts.iter().copied().map(u64::from).sum()
    }

    /// Moves on by one slice, and gives the count that this drops.
    #[inline]
    fn age(&mut self) -> u32 {
        let dropped = self.counts[SLICES - 1];
        for series in [&mut self.counts, &mut self.variances] {
            series.copy_within(..SLICES - 1, 1);
            series[0] = 0;
        }
        dropped
    }

    fn aged(mut self, slices: u64) -> Self {
        for _ in 0..slices.min(SLICES as u64) {
            self.age();
        }
        self
    }
}

/// The part of an entry that a look-up scans. It is free when its total is 0.
#[derive(Clone, Copy, Default)]
struct Slot {
    hash: u64,
    total: u32,
    /// Of equal totals, the one counted longest ago gives way.
    counted_at: u32,
}

pub struct Tally {
    hasher: FixedState,
    slots: Vec<Slot>,
    histories: Vec<History>,
    names: Vec<Vec<u8>>,
    name_bytes: usize,
    slice_ms: u64,
    slice: u64,
    additions: u32,
}

impl Tally {
    /// Allocates all that the table will ever use. `slots` is a power of two, 8 or more.
    pub fn new(seed: u64, slots: usize, name_bytes: usize, slice_ms: u64) -> Self {
        debug_assert!(slots.is_power_of_two() && slots >= WAYS);
        let name = |_| Vec::with_capacity(name_bytes);
        Self {
            hasher: FixedState::with_seed(seed),
            slots: vec![Slot::default(); slots],
            histories: vec![History::default(); slots],
            names: (0..slots).map(name).collect(),
            name_bytes,
            slice_ms,
            slice: 0,
            additions: 0,
        }
    }

    /// Moves on to the slice that holds `now`, and says by how many slices.
    #[inline]
    pub fn advance(&mut self, now: u64) -> u64 {
        if now / self.slice_ms <= self.slice {
            return 0;
        }
        let slices = self.lag(now);
        self.slice += slices;
        for _ in 0..slices.min(SLICES as u64) {
            let entries = self.slots.iter_mut().zip(&mut self.histories);
            for (slot, history) in entries.filter(|(slot, _)| slot.total > 0) {
                slot.total = slot.total.saturating_sub(history.age());
            }
        }
        slices
    }

    /// Counts, in the current slice, one occurrence that stands for `weight` of them. Equal names
    /// in different `space`s are counted apart.
    pub fn add(&mut self, space: i32, name: &[u8], weight: u32) -> &mut History {
        let hash = self.hash(space, name);
        let index = self.find(hash).unwrap_or_else(|| self.admit(hash, name));
        self.additions = self.additions.wrapping_add(1);
        let (slot, history) = (&mut self.slots[index], &mut self.histories[index]);
        slot.total = slot.total.saturating_add(weight);
        slot.counted_at = self.additions;
        history.counts[0] = history.counts[0].saturating_add(weight);
        history.variances[0] = history.variances[0].saturating_add(weight * (weight - 1));
        history
    }

    pub fn get(&self, now: u64, space: i32, name: &[u8]) -> Option<History> {
        let index = self.find(self.hash(space, name))?;
        Some(self.histories[index].aged(self.lag(now)))
    }

    /// The `n` names with the highest `score` above 0, highest first.
    pub fn top(&self, now: u64, n: usize, score: impl Fn(&History) -> u64) -> Vec<(Vec<u8>, u64)> {
        let lag = self.lag(now);
        let entries = self.names.iter().zip(&self.histories);
        let mut scored: Vec<(&Vec<u8>, u64)> = entries
            .map(|(name, history)| (name, score(&history.aged(lag))))
            .filter(|(_, score)| *score > 0)
            .collect();
        scored.sort_unstable_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(b.0)));
        let best = scored.into_iter().take(n);
        best.map(|(name, score)| (name.clone(), score)).collect()
    }

    fn lag(&self, now: u64) -> u64 {
        (now / self.slice_ms).saturating_sub(self.slice)
    }

    fn hash(&self, space: i32, name: &[u8]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write_i64(space.into());
        hasher.write(name);
        hasher.finish()
    }

    /// The index of the first slot in a hash's set, and the set.
    fn set(&self, hash: u64) -> (usize, &[Slot]) {
        let first = hash as usize & (self.slots.len() - WAYS);
        (first, &self.slots[first..first + WAYS])
    }

    fn find(&self, hash: u64) -> Option<usize> {
        let (first, set) = self.set(hash);
        let way = set.iter().position(|p| p.hash == hash && p.total > 0)?;
        Some(first + way)
    }

    fn admit(&mut self, hash: u64, name: &[u8]) -> usize {
        let (first, set) = self.set(hash);
        let rank = |way: &usize| u64::from(set[*way].total) << 32 | u64::from(set[*way].counted_at);
        let index = first + (0..WAYS).min_by_key(rank).unwrap_or(0);
        self.slots[index] = Slot {
            hash,
            ..Slot::default()
        };
        self.histories[index] = History::default();
        let kept = &mut self.names[index];
        kept.clear();
        if name.len() <= self.name_bytes {
            kept.extend_from_slice(name);
        } else {
            kept.extend_from_slice(&name[..self.name_bytes - CUT.len()]);
            kept.extend_from_slice(CUT);
        }
        index
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_makes_the_table_grow() {
        let mut tally = Tally::new(1, 64, 16, 1000);
        for n in 0..10_000 {
            tally.add(0, n.to_string().repeat(n % 50).as_bytes(), 1);
        }
        assert_eq!(tally.top(0, usize::MAX, History::total).len(), 64);
        assert!(tally.names.iter().all(|name| name.capacity() == 16));
    }

    #[test]
    fn names_that_are_cut_alike_are_still_counted_apart() {
        let mut tally = Tally::new(1, 64, 8, 1000);
        tally.add(0, b"product:1", 2);
        tally.add(0, b"product:2", 1);
        let cut = b"produ...".to_vec();
        assert_eq!(
            tally.top(0, 9, History::total),
            [(cut.clone(), 2), (cut, 1)]
        );
    }
}
