//! `MAXLOADS`: the places that loads take, and the queues for them.

use std::collections::{BTreeMap, BTreeSet};

use siphasher::sip::SipHasher24;

use super::sharded::ShardedMap;
use super::time::Ms;
use super::{Key, KeyRef};

/// One load that is void or overdue, and one to replace it. More would let many invalidations of
/// one key take every place.
const PLACES_PER_KEY: u32 = 2;
/// How far into a queue an entry's rank is counted. Further back it is taken to be the last.
const COUNTED_RANKS: usize = 256;
/// The weight of the newest load in the typical time for which a place is held.
const SMOOTHING: f64 = 1.0 / 4.0;

/// A ceiling's position in the current table. It changes when the policies do.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CeilingIndex(u32);

impl CeilingIndex {
    /// For loads that need no place. It always has room, and its queue only hands on leases.
    pub const NONE: Self = Self(0);

    pub fn new(position: usize) -> Self {
        Self(position as u32)
    }

    pub fn position(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct CeilingRules {
    /// The same on every node, and never 0. Tokens carry it.
    id: u32,
    max_loads: u64,
    pub is_pool: bool,
    /// Whether a policy under it has `MAXWAIT`.
    pub estimates_waits: bool,
}

impl CeilingRules {
    pub fn of_prefix(prefix: &[u8], max_loads: u64) -> Self {
        Self::new(false, prefix, max_loads)
    }

    pub fn of_pool(name: &[u8], max_loads: u64) -> Self {
        Self::new(true, name, max_loads)
    }

    fn new(is_pool: bool, name: &[u8], max_loads: u64) -> Self {
        let hash = SipHasher24::new_with_keys(is_pool.into(), 0).hash(name);
        Self {
            id: (hash as u32).max(1),
            max_loads,
            is_pool,
            estimates_waits: false,
        }
    }
}

/// This node's part of each pool. Every node works out its own, so they need no messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PoolShare {
    /// How many primaries serve slots.
    pub primaries: u64,
    /// This node's rank among them, if it is one.
    pub rank: Option<u64>,
}

impl PoolShare {
    pub const WHOLE: Self = Self {
        primaries: 1,
        rank: Some(0),
    };
    /// For a node that serves no slots, but may be asked for keys of one that is moving to it.
    pub const LEAST: Self = Self {
        primaries: 0,
        rank: None,
    };

    fn of(self, max_loads: u64) -> u64 {
        let part = |rank| max_loads / self.primaries + u64::from(rank < max_loads % self.primaries);
        self.rank.map_or(1, part).max(1)
    }
}

/// When a load took its place, and its serial number.
pub(super) type Holder = (Ms, u64);

struct Ceiling<T> {
    rules: CeilingRules,
    max_places: u64,
    taken: u64,
    queue: BTreeSet<T>,
    /// Kept only to estimate waits.
    holders: BTreeSet<Holder>,
    typical_hold: Option<f64>,
}

/// `T` is what queues, in its own order.
pub(super) struct Ceilings<T> {
    all: Vec<Ceiling<T>>,
    share: PoolShare,
    taken_by_key: ShardedMap<Key, u32>,
    /// Loads are still being counted under new policies, so any place may turn out to be taken.
    counting: bool,
    /// Those that may have a place for the head of their queue.
    to_serve: BTreeSet<CeilingIndex>,
}

impl<T: Ord + Copy> Ceilings<T> {
    pub fn new(share: PoolShare) -> Self {
        Self {
            all: Vec::new(),
            share,
            taken_by_key: ShardedMap::default(),
            counting: false,
            to_serve: BTreeSet::new(),
        }
    }

    /// Empties every place and queue. A ceiling that remains keeps its load time, and each key its
    /// count of places.
    pub fn reset(&mut self, rules: &[CeilingRules]) {
        let old = self.all.drain(..);
        let times: BTreeMap<_, _> = old.map(|old| (old.rules.id, old.typical_hold)).collect();
        self.all.extend(rules.iter().map(|rules| Ceiling {
            rules: *rules,
            max_places: 0,
            taken: 0,
            queue: BTreeSet::new(),
            holders: BTreeSet::new(),
            typical_hold: times.get(&rules.id).copied().flatten(),
        }));
        self.to_serve.clear();
        self.work_out_places();
    }

    pub fn forget_keys(&mut self) {
        self.taken_by_key = ShardedMap::default();
    }

    pub fn set_counting(&mut self, counting: bool) {
        self.counting = counting;
        self.work_out_places();
    }

    pub fn set_share(&mut self, share: PoolShare) {
        if std::mem::replace(&mut self.share, share) != share {
            self.work_out_places();
        }
    }

    fn work_out_places(&mut self) {
        for (position, ceiling) in self.all.iter_mut().enumerate() {
            ceiling.max_places = match ceiling.rules {
                rules if rules.is_pool => self.share.of(rules.max_loads),
                rules => rules.max_loads,
            };
            if !ceiling.queue.is_empty() {
                self.to_serve.insert(CeilingIndex::new(position));
            }
        }
    }

    /// Zero for [`CeilingIndex::NONE`].
    #[inline]
    pub fn id(&self, index: CeilingIndex) -> u32 {
        self.all[index.position()].rules.id
    }

    /// How many places are taken, and how many there are.
    pub fn places(&self, index: CeilingIndex) -> (u64, u64) {
        let ceiling = &self.all[index.position()];
        (ceiling.taken, ceiling.max_places)
    }

    /// Whether a place is left for a new reader once the queue has been served.
    #[inline]
    pub fn has_place(&self, index: CeilingIndex, key: KeyRef) -> bool {
        index == CeilingIndex::NONE || (self.has_any_place(index) && self.key_has_place(key))
    }

    /// As [`Self::has_place`], however many places the key has.
    #[inline]
    pub fn has_any_place(&self, index: CeilingIndex) -> bool {
        index == CeilingIndex::NONE || {
            let ceiling = &self.all[index.position()];
            !self.counting && ceiling.taken + (ceiling.queue.len() as u64) < ceiling.max_places
        }
    }

    pub fn key_has_place(&self, key: KeyRef) -> bool {
        (self.taken_by_key.get(&key)).is_none_or(|taken| *taken < PLACES_PER_KEY)
    }

    pub fn take_place(&mut self, index: CeilingIndex, key: &Key, holder: Holder) {
        let ceiling = &mut self.all[index.position()];
        ceiling.taken += 1;
        if ceiling.rules.estimates_waits {
            ceiling.holders.insert(holder);
        }
        *self.taken_by_key.get_or_default(key) += 1;
    }

    pub fn free_place(&mut self, index: CeilingIndex, key: &Key, holder: Holder) {
        let ceiling = &mut self.all[index.position()];
        ceiling.taken -= 1;
        ceiling.holders.remove(&holder);
        if !ceiling.queue.is_empty() {
            self.to_serve.insert(index);
        }
        self.free_key_place(key);
    }

    pub fn free_key_place(&mut self, key: &Key) {
        match self.taken_by_key.get_mut(key) {
            Some(taken @ 2..) => *taken -= 1,
            _ => drop(self.taken_by_key.remove(key)),
        }
    }

    /// A loader has come back after holding a place for `ms`.
    pub fn record_hold(&mut self, index: CeilingIndex, ms: Ms) {
        let typical = (self.all[index.position()].typical_hold).get_or_insert(ms as f64);
        *typical += (ms as f64 - *typical) * SMOOTHING;
    }

    pub fn enqueue(&mut self, index: CeilingIndex, entry: T) {
        self.all[index.position()].queue.insert(entry);
        self.to_serve.insert(index);
    }

    pub fn dequeue(&mut self, index: CeilingIndex, entry: T) {
        self.all[index.position()].queue.remove(&entry);
    }

    /// The head of a queue that has a place for it. It stays there until it is dequeued.
    pub fn next_to_serve(&mut self) -> Option<T> {
        loop {
            let index = *self.to_serve.first()?;
            let ceiling = &self.all[index.position()];
            let room = index == CeilingIndex::NONE
                || (!self.counting && ceiling.taken < ceiling.max_places);
            match ceiling.queue.first() {
                Some(head) if room => return Some(*head),
                _ => self.to_serve.pop_first(),
            };
        }
    }

    #[inline]
    pub fn may_serve(&self) -> bool {
        !self.to_serve.is_empty()
    }

    /// How long until there is a place for an entry of the queue, or for a new one.
    pub fn estimate_wait(&self, now: Ms, index: CeilingIndex, entry: Option<T>) -> Ms {
        let ceiling = &self.all[index.position()];
        let ahead = entry
            .map(|entry| ceiling.queue.range(..entry).take(COUNTED_RANKS).count())
            .filter(|ahead| *ahead < COUNTED_RANKS)
            .unwrap_or(ceiling.queue.len());
        // How many other loads must end before the one whose place it gets.
        let before = (ceiling.taken + ahead as u64).checked_sub(ceiling.max_places);
        let (Some(before), Some(oldest), Some(youngest)) =
            (before, ceiling.holders.first(), ceiling.holders.last())
        else {
            return 0;
        };
        let (oldest, youngest) = (now - oldest.0, now - youngest.0);
        let typical = ceiling.typical_hold.unwrap_or(0.0) as Ms;
        let (rounds, rank) = (before / ceiling.max_places, before % ceiling.max_places);
        if youngest > typical {
            // Every load is overdue, so the database has turned slow and `typical` is out of date.
            return (youngest - typical).saturating_add(rounds.saturating_mul(youngest));
        }
        let age =
            oldest - (oldest - youngest).saturating_mul(rank) / (ceiling.max_places - 1).max(1);
        // Nothing says when an overdue load will end, so it is taken to end at the usual pace.
        let left = (typical.checked_sub(age))
            .unwrap_or_else(|| typical.saturating_mul(rank + 1) / ceiling.max_places);
        left.saturating_add(rounds.saturating_mul(typical))
    }

    pub fn records(&self) -> usize {
        let each = |c: &Ceiling<T>| c.taken as usize + c.queue.len() + c.holders.len();
        self.all.iter().map(each).sum::<usize>() + self.taken_by_key.len() + self.to_serve.len()
    }

    pub fn shrink(&mut self) {
        self.taken_by_key.shrink();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_add_up_to_the_pool_or_to_the_number_of_primaries() {
        for (primaries, max_loads) in (1..12).flat_map(|n| (1..40).map(move |max| (n, max))) {
            let share = |rank| PoolShare {
                primaries,
                rank: Some(rank),
            };
            let total: u64 = (0..primaries).map(|rank| share(rank).of(max_loads)).sum();
            assert_eq!(total, max_loads.max(primaries));
        }
        assert_eq!(PoolShare::LEAST.of(20), 1);
    }

    #[test]
    fn a_wait_is_judged_from_the_queue_and_from_the_loads_under_way() {
        let (mut ceilings, index) = (Ceilings::new(PoolShare::WHOLE), CeilingIndex(1));
        let rules = CeilingRules {
            estimates_waits: true,
            ..CeilingRules::of_pool(b"db", 2)
        };
        ceilings.reset(&[CeilingRules::default(), rules]);
        ceilings.record_hold(index, 100);
        let key = Key::from(KeyRef { db: 0, name: b"k" });
        ceilings.take_place(index, &key, (0, 1));
        assert_eq!(ceilings.estimate_wait(0, index, None), 0);
        ceilings.take_place(index, &key, (30, 2));
        let waits = [1, 2, 3].map(|entry| {
            ceilings.enqueue(index, entry);
            ceilings.estimate_wait(40, index, Some(entry))
        });
        assert_eq!(waits, [60, 90, 160]);
        assert_eq!(ceilings.estimate_wait(40, index, None), 190);
        assert_eq!(ceilings.estimate_wait(120, index, Some(1)), 50);
        assert_eq!(ceilings.estimate_wait(1030, index, Some(1)), 900);
    }
}
