//! Loads, by id, by connection and, for implied ones, by key.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

use foldhash::quality::FixedState;

use crate::engine::KeyRef;
use crate::engine::flight::LoadId;
use crate::engine::flight::load::Load;
use crate::engine::sharded::ShardedMap;
use crate::engine::time::Ms;

/// After a restart little is known of load times.
const LEAST_RECONFIRMING: Ms = 1000;

pub(in crate::engine::flight) struct LoadTable {
    by_id: ShardedMap<LoadId, Load>,
    /// Those whose leases end with a connection.
    bound: BTreeSet<(u64, LoadId)>,
    /// By their keys' hashes.
    implied: BTreeSet<(u64, LoadId)>,
    hasher: FixedState,
    /// Loads of unconfirmed values under no ceiling. Some may have ended.
    reconfirming: Vec<LoadId>,
}

/// The loads that an index has under one number, oldest first.
fn under(index: &BTreeSet<(u64, LoadId)>, number: u64) -> impl DoubleEndedIterator<Item = LoadId> {
    (index.range((number, LoadId(0))..=(number, LoadId(u64::MAX)))).map(|(_, id)| *id)
}

impl LoadTable {
    pub fn new(seed: u64) -> Self {
        Self {
            by_id: ShardedMap::default(),
            bound: BTreeSet::new(),
            implied: BTreeSet::new(),
            hasher: FixedState::with_seed(seed),
            reconfirming: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    #[inline]
    pub fn get(&self, id: &LoadId) -> Option<&Load> {
        self.by_id.get(id)
    }

    pub fn contains_key(&self, id: &LoadId) -> bool {
        self.by_id.contains_key(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = &(LoadId, Load)> {
        self.by_id.iter()
    }

    pub fn keys_in(&self, shard: usize) -> impl Iterator<Item = &LoadId> {
        self.by_id.keys_in(shard)
    }

    #[inline]
    pub fn add(&mut self, id: LoadId, load: Load) {
        self.bound
            .extend(load.connection.map(|connection| (connection, id)));
        if load.implied {
            self.implied
                .insert((self.hasher.hash_one(load.key.as_ref()), id));
        }
        self.by_id.insert_new(id, load);
    }

    #[inline]
    pub fn remove(&mut self, id: LoadId) -> Load {
        let load = self.by_id.remove(&id).expect("the load exists");
        if let Some(connection) = load.connection {
            self.unbind(connection, id);
        }
        if load.implied {
            self.implied
                .remove(&(self.hasher.hash_one(load.key.as_ref()), id));
        }
        load
    }

    pub fn first_bound_to(&self, connection: u64) -> Option<LoadId> {
        under(&self.bound, connection).next()
    }

    pub fn unbind(&mut self, connection: u64, id: LoadId) {
        self.bound.remove(&(connection, id));
    }

    /// Oldest first.
    pub fn implied_of(&self, key: KeyRef) -> impl DoubleEndedIterator<Item = LoadId> {
        under(&self.implied, self.hasher.hash_one(key))
    }

    pub fn all_implied(&self) -> impl Iterator<Item = LoadId> {
        self.implied.iter().map(|(_, id)| *id)
    }

    pub fn note_reconfirming(&mut self, id: LoadId) {
        self.reconfirming.push(id);
    }

    /// How many of those are still running. A plain reader sets nothing if the row has gone, so its
    /// load counts only for as long as most loads take.
    pub fn reconfirming(&mut self, now: Ms) -> usize {
        let runs = |load: &Load| {
            load.running
                && (!load.implied
                    || now < load.granted_at + load.short_place.max(LEAST_RECONFIRMING))
        };
        (self.reconfirming).retain(|id| self.by_id.get(id).is_some_and(runs));
        self.reconfirming.len()
    }

    pub fn shrink(&mut self) {
        self.by_id.shrink();
    }

    pub fn records(&self) -> usize {
        self.by_id.len() + self.bound.len() + self.implied.len()
    }
}

impl Index<&LoadId> for LoadTable {
    type Output = Load;

    #[inline(always)]
    fn index(&self, id: &LoadId) -> &Load {
        &self.by_id[id]
    }
}

impl IndexMut<&LoadId> for LoadTable {
    #[inline(always)]
    fn index_mut(&mut self, id: &LoadId) -> &mut Load {
        self.by_id
            .get_mut(id)
            .expect("a load outlives every reference to it")
    }
}
