//! Flights, by id and by key.

use std::collections::{BTreeSet, VecDeque};
use std::ops::{Index, IndexMut};

use crate::engine::budget::{Account, Kind, Usage};
use crate::engine::fingerprint::Content;
use crate::engine::flight::{Flight, FlightId};
use crate::engine::sharded::ShardedMap;
use crate::engine::{Key, KeyRef};

#[derive(Default)]
pub(in crate::engine::flight) struct FlightTable {
    by_id: ShardedMap<FlightId, Flight>,
    /// Those that are not void.
    current: ShardedMap<Key, FlightId>,
    /// Those with no waiters, and no holder or an implied one: the first to go when there are too many.
    idle: BTreeSet<(Account, FlightId)>,
    /// Keys that may still hold the marker of a flight that has ended, with the marker's id.
    leftover_markers: VecDeque<(Key, u64)>,
}

impl FlightTable {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn get(&self, id: &FlightId) -> Option<&Flight> {
        self.by_id.get(id)
    }

    pub fn get_mut(&mut self, id: &FlightId) -> Option<&mut Flight> {
        self.by_id.get_mut(id)
    }

    pub fn contains_key(&self, id: &FlightId) -> bool {
        self.by_id.contains_key(id)
    }

    pub fn keys_in(&self, shard: usize) -> impl Iterator<Item = &FlightId> {
        self.by_id.keys_in(shard)
    }

    #[inline(always)]
    pub fn current(&self, key: KeyRef) -> Option<FlightId> {
        self.current.get(&key).copied()
    }

    #[inline]
    pub fn has_any_current(&self) -> bool {
        !self.current.is_empty()
    }

    /// The key must have no current flight.
    #[inline]
    pub fn add(&mut self, id: FlightId, flight: Flight) {
        self.current.insert_new(flight.key.clone(), id);
        self.by_id.insert_new(id, flight);
    }

    /// Makes the flight void, so that it is no longer its key's.
    pub fn void(&mut self, id: FlightId) -> &mut Flight {
        let flight = self.by_id.get_mut(&id).expect("the flight is open");
        if flight.fingerprint.take().is_some() {
            self.current.remove(&flight.key);
        }
        flight
    }

    /// It must not be idle.
    #[inline]
    pub fn remove(&mut self, id: FlightId) -> Flight {
        let flight = self.by_id.remove(&id).expect("the flight is open");
        if flight.fingerprint.is_some() {
            self.current.remove(&flight.key);
        }
        flight
    }

    #[inline]
    pub fn set_idle(&mut self, id: FlightId, idle: bool) -> &mut Flight {
        let flight = self.by_id.get_mut(&id).expect("the flight is open");
        match idle {
            true => self.idle.insert((flight.account, id)),
            false => self.idle.remove(&(flight.account, id)),
        };
        flight
    }

    /// The account's own oldest idle flight or, if it is within its share, that of an account with
    /// more flights.
    pub fn idle_to_drop(
        &self,
        usage: &Usage,
        account: Account,
        within_share: bool,
    ) -> Option<FlightId> {
        let first_from = |account| self.idle.range((account, FlightId(0))..).next();
        let own = first_from(account).filter(|(owner, _)| *owner == account);
        let flights = |account| usage.count(account, Kind::Flight);
        let next_account =
            |(owner, _): &&(Account, _)| self.idle.range((*owner, FlightId(u64::MAX))..).next();
        let mut others =
            std::iter::successors(self.idle.first().filter(|_| within_share), next_account);
        let found = own.or_else(|| others.find(|(owner, _)| flights(*owner) > flights(account)));
        found.map(|(_, id)| *id)
    }

    /// For a flight that ends with no command on its key. Its marker could stay for long, since
    /// readers may have extended the TTL, and it counts against the budget meanwhile.
    pub fn note_leftover_marker(&mut self, id: FlightId) {
        let flight = &self.by_id[&id];
        if let Some(Content::Loading { id }) = flight.fingerprint.map(|print| print.content) {
            self.leftover_markers.push_back((flight.key.clone(), id));
        }
    }

    pub fn has_leftover_markers(&self) -> bool {
        !self.leftover_markers.is_empty()
    }

    pub fn next_leftover_marker(&mut self) -> Option<(Key, u64)> {
        self.leftover_markers.pop_front()
    }

    pub fn shrink(&mut self) {
        self.by_id.shrink();
        self.current.shrink();
        if self.leftover_markers.is_empty() {
            self.leftover_markers.shrink_to_fit();
        }
    }

    pub fn records(&self) -> usize {
        self.by_id.len() + self.current.len() + self.idle.len() + self.leftover_markers.len()
    }
}

impl Index<&FlightId> for FlightTable {
    type Output = Flight;

    #[inline(always)]
    fn index(&self, id: &FlightId) -> &Flight {
        &self.by_id[id]
    }
}

impl IndexMut<&FlightId> for FlightTable {
    #[inline(always)]
    fn index_mut(&mut self, id: &FlightId) -> &mut Flight {
        self.get_mut(id)
            .expect("a flight outlives every reference to it")
    }
}
