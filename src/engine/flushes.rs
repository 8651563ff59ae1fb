//! Which numbered entries are older than a flush of their database.
//!
//! A table notes a flush here in constant time, and drops the entries later or as it meets them.

use std::collections::BTreeMap;

/// The databases whose keys may all have changed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Databases {
    All,
    One(i32),
}

/// Each number is that of the last entry made before the flush.
#[derive(Default)]
pub(super) struct Flushes {
    all: u64,
    by_db: BTreeMap<i32, u64>,
}

impl Flushes {
    pub fn note(&mut self, databases: Databases, last_serial: u64) {
        match databases {
            Databases::All => self.all = last_serial,
            Databases::One(db) => drop(self.by_db.insert(db, last_serial)),
        }
    }

    pub fn covers(&self, db: i32, serial: u64) -> bool {
        serial <= self.all || self.by_db.get(&db).is_some_and(|last| serial <= *last)
    }
}
