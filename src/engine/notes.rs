//! Bounded tables of short-lived facts about keys.

use std::collections::BTreeMap;

use hashbrown::HashMap;

use super::time::Ms;
use super::{Key, KeyRef};

/// About 20 MB for a table with short key names.
const MAX_NOTES: usize = 100_000;
/// Keeps one round of housekeeping to a few milliseconds.
const FORGOTTEN_AT_ONCE: usize = 5000;

/// When a note ends, and a serial number to tell it from others that end then.
type Ending = (Ms, u64);

pub(super) struct Notes<T> {
    by_key: HashMap<Key, (Ending, T)>,
    by_ending: BTreeMap<Ending, Key>,
    serial: u64,
}

impl<T> Default for Notes<T> {
    fn default() -> Self {
        Self {
            by_key: HashMap::new(),
            by_ending: BTreeMap::new(),
            serial: 0,
        }
    }
}

impl<T> Notes<T> {
    /// A full table drops the note that ends first, and gives its end.
    pub fn put(&mut self, key: KeyRef, until: Ms, note: T) -> Option<Ms> {
        self.take(key);
        self.serial += 1;
        let (key, ending) = (Key::from(key), (until, self.serial));
        self.by_ending.insert(ending, key.clone());
        self.by_key.insert(key, (ending, note));
        if self.by_key.len() <= MAX_NOTES {
            return None;
        }
        let ((until, _), key) = self.by_ending.pop_first()?;
        self.by_key.remove(&key);
        Some(until)
    }

    pub fn get(&self, now: Ms, key: KeyRef) -> Option<&T> {
        let ((until, _), note) = self.by_key.get(&key)?;
        (now < *until).then_some(note)
    }

    pub fn len(&self) -> usize {
        self.by_key.len().max(self.by_ending.len())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    #[inline]
    pub fn take(&mut self, key: KeyRef) -> Option<T> {
        if self.is_empty() {
            return None;
        }
        let (ending, note) = self.by_key.remove(&key)?;
        self.by_ending.remove(&ending);
        Some(note)
    }

    pub fn retain(&mut self, keep: impl Fn(&Key) -> bool) {
        self.by_key.retain(|key, _| keep(key));
        self.by_ending.retain(|_, key| keep(key));
    }

    pub fn forget(&mut self, now: Ms) {
        for _ in 0..FORGOTTEN_AT_ONCE {
            match self.by_ending.first_entry() {
                Some(first) if first.key().0 <= now => self.by_key.remove(&first.remove()),
                _ => break,
            };
        }
        shrink(&mut self.by_key);
    }
}

/// Gives back the memory of a table that a burst has left nearly empty.
pub(super) fn shrink<K: Eq + std::hash::Hash, V>(table: &mut HashMap<K, V>) {
    // Below this a table is not worth reallocating at every lull.
    const KEPT: usize = 64;
    // Removals use up `capacity`, so it says little about the allocation.
    let room = table.allocation_size() / size_of::<(K, V)>();
    if room > 8 * table.len().max(KEPT) {
        table.shrink_to(2 * table.len());
    }
}

/// A moment per key. When they do not all fit, the earliest applies to every key, which errs on
/// the safe side.
#[derive(Default)]
pub(super) struct Horizons {
    notes: Notes<Ms>,
    for_all: Ms,
}

impl Horizons {
    pub fn set(&mut self, key: KeyRef, until: Ms) {
        if let Some(dropped) = self.notes.put(key, until, until) {
            self.for_all = self.for_all.max(dropped);
        }
    }

    pub fn len(&self) -> usize {
        self.notes.len()
    }

    pub fn clear(&mut self, key: KeyRef) {
        self.notes.take(key);
    }

    /// The key's moment, if it is still to come.
    pub fn get(&self, now: Ms, key: KeyRef) -> Option<Ms> {
        let until = self
            .for_all
            .max(self.notes.get(now, key).copied().unwrap_or(0));
        (now < until).then_some(until)
    }

    pub fn forget(&mut self, now: Ms) {
        self.notes.forget(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_horizon_that_does_not_fit_covers_every_key_and_memory_comes_back() {
        let mut horizons = Horizons::default();
        let key = |db| KeyRef { db, name: b"k" };
        (0..MAX_NOTES).for_each(|db| horizons.set(key(db as i32), 100));
        assert_eq!(horizons.get(0, key(-1)), None);
        horizons.set(key(-2), 50);
        assert_eq!(
            [0, -1, -2].map(|db| horizons.get(0, key(db))),
            [Some(100), Some(50), Some(50)]
        );
        assert_eq!(horizons.get(100, key(0)), None);
        (0..MAX_NOTES / FORGOTTEN_AT_ONCE).for_each(|_| horizons.forget(100));
        assert!(horizons.notes.by_key.allocation_size() < 50_000);
    }
}
