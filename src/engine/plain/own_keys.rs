//! The names of the keys that hold a marker or a tagged value.
//!
//! The command filter cannot open a key, and does not know its database. This tells it which plain
//! `GET`s would otherwise fail with `WRONGTYPE`, so that it leaves all others alone. Every `GET` pays
//! for one look-up here, so a name is hashed only once.

use std::hash::{BuildHasher, Hasher};

use hashbrown::{DefaultHashBuilder, HashTable};

use crate::engine::sharded::{SHARDS, shrink_tables};
use crate::engine::{Databases, KeyRef};

/// An entry is a name's hash, with its database in the bits that a table does not use.
const DB_SHIFT: u32 = 32;
const DB_BITS: u64 = 0xffff << DB_SHIFT;
const SHARD_SHIFT: u32 = 48;

fn db_bits(db: i32) -> u64 {
    (db as u64) << DB_SHIFT & DB_BITS
}

fn hash_of(entry: &u64) -> u64 {
    entry & !DB_BITS
}

/// A key may be here twice, since `RESTORE ... REPLACE` makes the new value before it drops the old.
pub struct OwnKeys {
    hasher: DefaultHashBuilder,
    /// Many small tables, so that growing is never one long pause.
    shards: Box<[HashTable<u64>; SHARDS]>,
    len: usize,
    next_to_shrink: usize,
}

impl Default for OwnKeys {
    fn default() -> Self {
        Self {
            hasher: DefaultHashBuilder::default(),
            shards: Box::new([const { HashTable::new() }; SHARDS]),
            len: 0,
            next_to_shrink: 0,
        }
    }
}

impl OwnKeys {
    /// The name's table and its hash.
    #[inline(always)]
    fn locate(&self, name: &[u8]) -> (usize, u64) {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(name);
        let hash = hash_of(&hasher.finish());
        ((hash >> SHARD_SHIFT) as usize % SHARDS, hash)
    }

    /// Whether any database has such a key of this name.
    #[inline(always)]
    pub fn has(&self, name: &[u8]) -> bool {
        let (shard, hash) = self.locate(name);
        let table = &self.shards[shard];
        !table.is_empty() && table.find(hash, |entry| hash_of(entry) == hash).is_some()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn add(&mut self, key: KeyRef) {
        let (shard, hash) = self.locate(key.name);
        self.shards[shard].insert_unique(hash, hash | db_bits(key.db), hash_of);
        self.len += 1;
    }

    #[inline]
    pub fn remove(&mut self, key: KeyRef) {
        let (shard, hash) = self.locate(key.name);
        let wanted = hash | db_bits(key.db);
        if let Ok(entry) = self.shards[shard].find_entry(hash, |entry| *entry == wanted) {
            entry.remove();
            self.len -= 1;
        }
    }

    pub fn flush(&mut self, databases: Databases) {
        let Databases::One(db) = databases else {
            return *self = Self::default();
        };
        for table in self.shards.iter_mut() {
            table.retain(|entry| *entry & DB_BITS != db_bits(db));
        }
        self.len = self.shards.iter().map(HashTable::len).sum();
    }

    pub fn swap(&mut self, one: i32, other: i32) {
        let (one, other) = (db_bits(one), db_bits(other));
        let entries = self.shards.iter_mut().flatten();
        for entry in entries.filter(|entry| [one, other].contains(&(**entry & DB_BITS))) {
            *entry ^= one ^ other;
        }
    }

    /// Housekeeping.
    pub fn shrink(&mut self) {
        shrink_tables(&mut self.shards, &mut self.next_to_shrink, hash_of);
    }
}
