//! A table of short-lived facts about keys, within the budget.

use std::collections::BTreeMap;

use hashbrown::HashMap;

use super::budget::{ACCOUNTS, Account, Budget, Kind, Reservation};
use super::flushes::{Databases, Flushes};
use super::sharded::ShardedMap;
use super::time::Ms;
use super::{Key, KeyRef};

/// However large the budget.
const MAX_PER_ACCOUNT: u64 = 100_000;
/// So that one long name does not push out many short ones.
const DROPPED_AT_ONCE: usize = 4;
/// Keeps one round of housekeeping to a few milliseconds.
const REMOVED_AT_ONCE: usize = 5000;

/// An entry's account, its end, and a serial number to tell it from others that end then.
type Position = (Account, Ms, u64);

struct Entry<T> {
    position: Position,
    value: T,
    _reservation: Reservation,
}

pub(super) struct ExpiringMap<T> {
    kind: Kind,
    by_key: ShardedMap<Key, Entry<T>>,
    by_end: BTreeMap<Position, Key>,
    serial: u64,
    /// The entries that it covers count as absent, and stay until they end.
    flushes: Flushes,
}

impl<T> ExpiringMap<T> {
    pub fn new(kind: Kind) -> Self {
        Self {
            kind,
            by_key: ShardedMap::default(),
            by_end: BTreeMap::new(),
            serial: 0,
            flushes: Flushes::default(),
        }
    }

    /// An account with no room drops its own entries that end first, or else the new one. `dropped`
    /// is told of each, with its end.
    pub fn insert(
        &mut self,
        budget: &Budget,
        account: Account,
        key: KeyRef,
        (until, value): (Ms, T),
        mut dropped: impl FnMut(KeyRef, Ms),
    ) {
        self.remove(key);
        let kind = self.kind;
        let fits = || {
            budget.usage.count(account, kind) < MAX_PER_ACCOUNT
                && budget.room(account, kind) >= kind.bytes(key.name.len())
        };
        for _ in 0..DROPPED_AT_ONCE {
            let first = self.first_from(account).filter(|first| first.0 == account);
            let Some(first) = first.filter(|_| !fits()) else {
                break;
            };
            dropped(self.remove_at(first).as_ref(), first.1);
        }
        if !fits() {
            return dropped(key, until);
        }
        self.serial += 1;
        let entry = Entry {
            position: (account, until, self.serial),
            value,
            _reservation: budget.reserve(account, kind, key.name.len()),
        };
        let key = Key::from(key);
        self.by_end.insert(entry.position, key.clone());
        self.by_key.insert_new(key, entry);
    }

    /// As [`Self::insert`]. False if an entry that had not ended was dropped.
    pub fn insert_or_drop_oldest(
        &mut self,
        now: Ms,
        budget: &Budget,
        account: Account,
        key: KeyRef,
        entry: (Ms, T),
    ) -> bool {
        let mut fitted = true;
        self.insert(budget, account, key, entry, |_, end| fitted &= end <= now);
        fitted
    }

    #[inline]
    pub fn get_mut(&mut self, now: Ms, key: KeyRef) -> Option<&mut T> {
        self.get(now, key)?;
        self.by_key.get_mut(&key).map(|entry| &mut entry.value)
    }

    /// The entry's end and its value, unless it has ended.
    #[inline]
    pub fn get(&self, now: Ms, key: KeyRef) -> Option<(Ms, &T)> {
        let entry = self.by_key.get(&key)?;
        let (_, end, serial) = entry.position;
        (now < end && !self.flushes.covers(key.db, serial)).then_some((end, &entry.value))
    }

    pub fn len(&self) -> usize {
        self.by_key.len().max(self.by_end.len())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    #[inline(always)]
    pub fn remove(&mut self, key: KeyRef) -> Option<T> {
        (!self.is_empty()).then(|| self.remove_entry(key))?
    }

    fn remove_entry(&mut self, key: KeyRef) -> Option<T> {
        let entry = self.by_key.remove(&key)?;
        self.by_end.remove(&entry.position);
        (!self.flushes.covers(key.db, entry.position.2)).then_some(entry.value)
    }

    pub fn flush(&mut self, databases: Databases) {
        self.flushes.note(databases, self.serial);
    }

    pub fn remove_ended(&mut self, now: Ms) {
        let mut from = Account::default();
        for _ in 0..REMOVED_AT_ONCE + ACCOUNTS {
            match self.first_from(from) {
                Some(first) if first.1 <= now => drop(self.remove_at(first)),
                Some((account, ..)) if account.number() + 1 < ACCOUNTS => {
                    from = Account::new(account.number() + 1);
                }
                _ => break,
            }
        }
        self.by_key.shrink();
    }

    /// The entry that ends first in this account, or else in the next one that has any.
    fn first_from(&self, account: Account) -> Option<Position> {
        Some(*self.by_end.range((account, 0, 0)..).next()?.0)
    }

    fn remove_at(&mut self, position: Position) -> Key {
        let key = self.by_end.remove(&position).expect("it was just found");
        self.by_key.remove(&key);
        key
    }
}

/// Gives back the memory of a table that a burst has left nearly empty.
pub(super) fn shrink<K: Eq + std::hash::Hash, V>(table: &mut HashMap<K, V>) {
    // Below this a table is not worth reallocating whenever it empties.
    const KEPT: usize = 64;
    // Removals use up `capacity`, so it says little about the allocation.
    let room = table.allocation_size() / size_of::<(K, V)>();
    if room > 8 * table.len().max(KEPT) {
        table.shrink_to(2 * table.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_account_drops_only_its_own_and_memory_comes_back() {
        let (mut budget, mut map) = (
            Budget::new(Default::default()),
            ExpiringMap::new(Kind::Hold),
        );
        budget.set_limit(4 << 20, 0);
        let key = |db| KeyRef { db, name: b"k" };
        let mut dropped = Vec::new();
        for db in 0..20_000 {
            let account = Account::new(if db == 0 { ACCOUNTS - 1 } else { 1 });
            let entry = (100 + db as Ms, ());
            map.insert(&budget, account, key(db), entry, |key, _| {
                dropped.push(key.db)
            });
        }
        assert_eq!(dropped, Vec::from_iter(1..=20_000 - map.len() as i32));
        assert_eq!(map.get(99, key(0)), Some((100, &())));
        assert_eq!(map.get(100, key(0)), None);
        (0..8).for_each(|_| map.remove_ended(30_000));
        assert_eq!((map.len(), budget.usage.bytes()), (0, 0));
        assert!(map.by_key.allocation_size() < 50_000);
    }
}
