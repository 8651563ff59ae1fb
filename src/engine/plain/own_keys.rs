//! The names of the keys that hold a marker or a tagged value.
//!
//! The command filter cannot open a key, and does not know its database. This tells it which plain
//! `GET`s would otherwise fail with `WRONGTYPE`, so that it leaves all others alone.

use std::hash::BuildHasher;

use hashbrown::DefaultHashBuilder;

use crate::engine::sharded::{ShardKey, ShardedMap};
use crate::engine::{Databases, KeyRef};

/// With its count, a name takes eight bytes.
type Hash = [u8; 7];

impl ShardKey for Hash {}

/// Names are counted, since `RESTORE ... REPLACE` makes the new value before it drops the old one.
#[derive(Default)]
pub struct OwnKeys {
    hasher: DefaultHashBuilder,
    by_db: Vec<(i32, ShardedMap<Hash, u8>)>,
}

impl OwnKeys {
    #[inline(always)]
    fn hash(&self, name: &[u8]) -> Hash {
        let [hash @ .., _] = self.hasher.hash_one(name).to_le_bytes();
        hash
    }

    fn of_db(&mut self, db: i32) -> Option<&mut ShardedMap<Hash, u8>> {
        let found = self.by_db.iter_mut().find(|(own, _)| *own == db);
        found.map(|(_, names)| names)
    }

    /// Whether any database has such a key of this name.
    #[inline(always)]
    pub fn has(&self, name: &[u8]) -> bool {
        let has =
            |names: &ShardedMap<_, _>| !names.is_empty() && names.contains_key(&self.hash(name));
        self.by_db.iter().any(|(_, names)| has(names))
    }

    pub fn add(&mut self, key: KeyRef) {
        let hash = self.hash(key.name);
        let Some(names) = self.of_db(key.db) else {
            self.by_db.push((key.db, ShardedMap::default()));
            return self.add(key);
        };
        let count = names.get_or_default(&hash);
        *count = count.saturating_add(1);
    }

    pub fn remove(&mut self, key: KeyRef) {
        let hash = self.hash(key.name);
        if let Some(names) = self.of_db(key.db)
            && let Some(count @ 2..) = names.remove(&hash)
        {
            names.insert_new(hash, count - 1);
        }
    }

    pub fn flush(&mut self, databases: Databases) {
        (self.by_db)
            .retain(|(db, _)| databases != Databases::All && databases != Databases::One(*db));
    }

    pub fn swap(&mut self, one: i32, other: i32) {
        for (db, _) in self
            .by_db
            .iter_mut()
            .filter(|(db, _)| [one, other].contains(db))
        {
            *db = one + other - *db;
        }
    }

    pub fn shrink(&mut self) {
        self.by_db.retain(|(_, names)| !names.is_empty());
        self.by_db.iter_mut().for_each(|(_, names)| names.shrink());
    }
}
