//! `MAXLOADS`: the places that tickets take, and the queue of flights that want one.
//!
//! A flight whose lease is free queues here for its oldest waiter even with no `MAXLOADS`; the
//! ceiling then always has room.

use std::collections::BTreeSet;

use super::{FlightId, WaiterId};
use crate::engine::policy::PolicyId;
use crate::engine::{Engine, Key, KeyRef};

/// One load that is void or overdue, and one to replace it. More would let a storm of
/// invalidations on one key take every place.
const PLACES_PER_KEY: u32 = 2;

#[derive(Default)]
pub(in crate::engine) struct Ceiling {
    taken: u64,
    /// By each flight's oldest waiter.
    queue: BTreeSet<(WaiterId, FlightId)>,
}

impl Ceiling {
    pub fn records(&self) -> usize {
        self.taken as usize + self.queue.len()
    }
}

impl Engine {
    fn ceiling_of(&self, policy: PolicyId) -> PolicyId {
        self.scopes[policy].policy.max_loads_owner
    }

    /// Whether a place is left for a new reader once the queue has been served.
    pub(in crate::engine) fn has_place(&self, key: KeyRef, policy: PolicyId) -> bool {
        let rules = &self.scopes[policy].policy;
        let ceiling = &self.scopes[rules.max_loads_owner].ceiling;
        !rules.is_capped()
            || (ceiling.taken + (ceiling.queue.len() as u64) < rules.max_loads
                && self.key_has_place(key))
    }

    fn key_has_place(&self, key: KeyRef) -> bool {
        self.flights
            .places
            .get(&key)
            .is_none_or(|taken| *taken < PLACES_PER_KEY)
    }

    pub(super) fn take_place(&mut self, key: &Key, policy: PolicyId) {
        self.scopes[policy].loads += 1;
        if self.scopes[policy].policy.is_capped() {
            let owner = self.ceiling_of(policy);
            self.scopes[owner].ceiling.taken += 1;
            *self.flights.places.entry(key.clone()).or_default() += 1;
        }
    }

    pub(super) fn free_place(&mut self, key: &Key, policy: PolicyId) {
        self.scopes[policy].loads -= 1;
        if !self.scopes[policy].policy.is_capped() {
            return;
        }
        let owner = self.ceiling_of(policy);
        let ceiling = &mut self.scopes[owner].ceiling;
        ceiling.taken -= 1;
        if !ceiling.queue.is_empty() {
            self.flights.vacancies.insert(owner);
        }
        match self.flights.places.get_mut(key) {
            Some(taken @ 2..) => *taken -= 1,
            _ => drop(self.flights.places.remove(key)),
        }
        if let Some(flight) = self.flights.current.get(key) {
            self.join_queue(*flight);
        }
    }

    /// Queues a flight that wants a lease for a waiter. One whose key has no place left stays out,
    /// so as not to hold up the others, and joins when the key has one again.
    pub(super) fn join_queue(&mut self, id: FlightId) {
        let flight = &self.flights.all[&id];
        let Some(&oldest) = flight.waiters.first() else {
            return;
        };
        if flight.holder.is_none()
            && flight.turn.is_none()
            && self.key_has_place(flight.key.as_ref())
        {
            let owner = self.ceiling_of(flight.policy);
            self.flights.get(id).turn = Some(oldest);
            self.scopes[owner].ceiling.queue.insert((oldest, id));
            self.flights.vacancies.insert(owner);
        }
    }

    pub(super) fn leave_queue(&mut self, id: FlightId) {
        let flight = self.flights.get(id);
        if let (Some(turn), policy) = (flight.turn.take(), flight.policy) {
            let owner = self.ceiling_of(policy);
            self.scopes[owner].ceiling.queue.remove(&(turn, id));
        }
    }

    /// The waiter whose turn it is, if there is a place for it.
    pub(super) fn next_turn(&mut self) -> Option<WaiterId> {
        loop {
            let scope = &self.scopes[*self.flights.vacancies.first()?];
            let room = !scope.policy.is_capped() || scope.ceiling.taken < scope.policy.max_loads;
            match scope.ceiling.queue.first() {
                Some((waiter, _)) if room => return Some(*waiter),
                _ => self.flights.vacancies.pop_first(),
            };
        }
    }

    /// Counts everything afresh under new policies, so that a new ceiling covers loads under way.
    pub(in crate::engine) fn reassign_policies(&mut self) {
        for scope in self.scopes.iter_mut() {
            (scope.loads, scope.waiters, scope.ceiling) = (0, 0, Ceiling::default());
        }
        self.flights.places.clear();
        self.flights.vacancies.clear();
        let mut tickets = std::mem::take(&mut self.flights.tickets);
        for ticket in tickets.values_mut() {
            ticket.policy = self.scopes.of(&ticket.key.name);
            if ticket.holds_place {
                self.take_place(&ticket.key, ticket.policy);
            }
        }
        self.flights.tickets = tickets;
        self.flights.recall_draining();
        for waiter in self.flights.waiters.values_mut() {
            waiter.policy = self.scopes.of(&waiter.key.name);
            self.scopes[waiter.policy].waiters += 1;
        }
        let mut awaited = Vec::new();
        for (id, flight) in &mut self.flights.all {
            (flight.policy, flight.turn) = (self.scopes.of(&flight.key.name), None);
            awaited.extend(flight.waiters.first().map(|_| *id));
        }
        awaited.into_iter().for_each(|id| self.join_queue(id));
    }
}
