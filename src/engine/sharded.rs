//! A hash map made of many small tables, so that growing or shrinking it is never one long pause.

use std::hash::{BuildHasher, Hash};
use std::ops::Index;

use hashbrown::{DefaultHashBuilder, Equivalent, HashTable};

/// With a million entries, one table grows in under a millisecond.
pub(super) const SHARDS: usize = 128;
/// How many tables one round of housekeeping looks at.
const SHRUNK_AT_ONCE: usize = 32;
/// The round ends early once the tables that it has shrunk had this many bytes.
const SHRUNK_BYTES: usize = 512 << 10;

/// A key, or a borrowed form of one. Both must pick the same table.
pub(super) trait ShardKey: Hash {
    /// Any number. A table itself uses the lowest and the highest bits of the hash.
    #[inline(always)]
    fn shard(&self, hash: u64) -> usize {
        (hash >> 32) as usize
    }
}

impl ShardKey for super::Key {}
impl ShardKey for super::KeyRef<'_> {}
impl ShardKey for u64 {}

pub(super) struct ShardedMap<K, V> {
    hasher: DefaultHashBuilder,
    shards: Box<[HashTable<(K, V)>; SHARDS]>,
    len: usize,
    next_to_shrink: usize,
}

impl<K, V> Default for ShardedMap<K, V> {
    fn default() -> Self {
        Self {
            hasher: DefaultHashBuilder::default(),
            shards: Box::new([const { HashTable::new() }; SHARDS]),
            len: 0,
            next_to_shrink: 0,
        }
    }
}

impl<K: ShardKey + Eq, V> ShardedMap<K, V> {
    #[inline(always)]
    fn locate(&self, key: &impl ShardKey) -> (usize, u64) {
        let hash = self.hasher.hash_one(key);
        (key.shard(hash) % SHARDS, hash)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn get(&self, key: &(impl ShardKey + Equivalent<K>)) -> Option<&V> {
        if self.is_empty() {
            return None;
        }
        let (shard, hash) = self.locate(key);
        let found = self.shards[shard].find(hash, |(own, _)| key.equivalent(own));
        found.map(|(_, value)| value)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: &(impl ShardKey + Equivalent<K>)) -> Option<&mut V> {
        let (shard, hash) = self.locate(key);
        let found = self.shards[shard].find_mut(hash, |(own, _)| key.equivalent(own));
        found.map(|(_, value)| value)
    }

    #[inline(always)]
    pub fn contains_key(&self, key: &(impl ShardKey + Equivalent<K>)) -> bool {
        self.get(key).is_some()
    }

    /// The key must not be in the map.
    #[inline]
    pub fn insert_new(&mut self, key: K, value: V) -> &mut V {
        debug_assert!(!self.contains_key(&key));
        let (shard, hash) = self.locate(&key);
        self.len += 1;
        let rehash = |(key, _): &(K, V)| self.hasher.hash_one(key);
        let entry = self.shards[shard].insert_unique(hash, (key, value), rehash);
        &mut entry.into_mut().1
    }

    pub fn get_or_default(&mut self, key: &K) -> &mut V
    where
        K: Clone,
        V: Default,
    {
        let (shard, hash) = self.locate(key);
        let rehash = |(key, _): &(K, V)| self.hasher.hash_one(key);
        let entry = self.shards[shard].entry(hash, |(own, _)| own == key, rehash);
        let entry = entry.or_insert_with(|| {
            self.len += 1;
            (key.clone(), V::default())
        });
        &mut entry.into_mut().1
    }

    #[inline]
    pub fn remove(&mut self, key: &(impl ShardKey + Equivalent<K>)) -> Option<V> {
        let (shard, hash) = self.locate(key);
        let entry = self.shards[shard].find_entry(hash, |(own, _)| key.equivalent(own));
        let ((_, value), _) = entry.ok()?.remove();
        self.len -= 1;
        Some(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(K, V)> {
        self.shards.iter().flatten()
    }

    /// The keys in one of the [`SHARDS`] tables. A key never moves to another.
    pub fn keys_in(&self, shard: usize) -> impl Iterator<Item = &K> {
        self.shards[shard].iter().map(|(key, _)| key)
    }

    /// Housekeeping: gives back the memory of some tables that a burst has left nearly empty.
    pub fn shrink(&mut self) {
        let rehash = |(key, _): &(K, V)| self.hasher.hash_one(key);
        shrink_tables(&mut self.shards, &mut self.next_to_shrink, rehash);
    }

    #[cfg(test)]
    pub fn allocation_size(&self) -> usize {
        self.shards.iter().map(HashTable::allocation_size).sum()
    }
}

/// Shrinks some of the tables, from the `next` one on.
pub(super) fn shrink_tables<T>(
    tables: &mut [HashTable<T>; SHARDS],
    next: &mut usize,
    rehash: impl Fn(&T) -> u64,
) {
    let mut bytes = 0;
    for _ in 0..SHRUNK_AT_ONCE {
        let table = &mut tables[*next];
        *next = (*next + 1) % SHARDS;
        // Removals use up `capacity`, so it says little about the allocation.
        if table.allocation_size() / size_of::<T>() > 8 * table.len() {
            bytes += table.allocation_size();
            table.shrink_to(2 * table.len(), &rehash);
        }
        if bytes >= SHRUNK_BYTES {
            break;
        }
    }
}

impl<K: ShardKey + Eq, V> Index<&K> for ShardedMap<K, V> {
    type Output = V;

    #[inline(always)]
    fn index(&self, key: &K) -> &V {
        self.get(key).expect("the key is in the map")
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_map_and_gives_its_memory_back() {
        let (mut map, mut plain) = (ShardedMap::<u64, u32>::default(), BTreeMap::new());
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..50_000 {
            let key = rng.u64(..10_000);
            match rng.u8(..8) {
                0 => map.shrink(),
                1 | 2 => assert_eq!(map.remove(&key), plain.remove(&key)),
                _ => {
                    *map.get_or_default(&key) += 1;
                    *plain.entry(key).or_default() += 1;
                }
            }
            assert_eq!((map.get(&key), map.len()), (plain.get(&key), plain.len()));
        }
        let largest = (0..SHARDS).map(|shard| map.keys_in(shard).count()).max();
        assert!(largest < Some(3 * map.len() / SHARDS));
        for (key, value) in plain {
            assert_eq!(map.remove(&key), Some(value));
        }
        (0..SHARDS / SHRUNK_AT_ONCE).for_each(|_| map.shrink());
        assert_eq!(map.allocation_size(), 0);
    }
}
