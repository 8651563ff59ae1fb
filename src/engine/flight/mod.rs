//! Flights: who is loading which key, and who waits for them.
//!
//! A *flight* is one attempt to load a key. It grants *tickets* (a token's record), at most one of
//! which holds the lease, and parks *waiters*. It is the key's *current* flight until the key
//! changes; then it is void, and lingers only to answer its waiters.
//!
//! Whatever changes a flight ends by calling [`Engine::review`], the one place that decides what
//! becomes of a flight whose lease is free.

mod ceiling;
mod ticket;
mod waiter;

use std::collections::{BTreeSet, VecDeque};

use hashbrown::HashMap;

pub(super) use ceiling::Ceiling;
pub use ticket::TOKEN_GRACE;
pub(super) use waiter::Verdict;
pub use waiter::{WaiterId, Woken};

use super::key::Witness;
use super::notes::shrink;
use super::policy::PolicyId;
use super::time::Ms;
use super::{Engine, Key, KeyRef, MARKER_ID_MAX, Seen, Write};
use ticket::Ticket;
use waiter::{Crowd, Waiter};

/// Deadlines met on the way into a command. The timer does the bulk, in slices of its own.
const DEADLINES_PER_COMMAND: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct FlightId(u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct TicketId(u64);

pub(super) struct Flight {
    key: Key,
    pub policy: PolicyId,
    /// `None` once the flight is void.
    pub witness: Option<Witness>,
    /// The ticket that holds the lease.
    pub holder: Option<TicketId>,
    /// Earlier holders, whose fill would still land, oldest first.
    lapsed: Vec<TicketId>,
    waiters: BTreeSet<WaiterId>,
    /// Its rank in the queue for a place under the ceiling, if it is in it.
    turn: Option<WaiterId>,
    /// Failed loads in a row before this lease.
    pub failures: u32,
    pub audited: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Deadline {
    Ticket(TicketId),
    Waiter(WaiterId),
}

#[derive(Default)]
pub(super) struct Flights {
    /// Numbers flights, tickets and waiters alike, so that ids sort by age and never come again.
    serial: u64,
    all: HashMap<FlightId, Flight>,
    current: HashMap<Key, FlightId>,
    tickets: HashMap<TicketId, Ticket>,
    waiters: HashMap<WaiterId, Waiter>,
    deadlines: BTreeSet<(Ms, Deadline)>,
    /// Flights with only lapsed tickets and no waiters: the first to go when there are too many.
    idle: BTreeSet<FlightId>,
    /// Leases that end with a connection.
    bound: BTreeSet<(u64, TicketId)>,
    /// Places under a ceiling that each key has taken.
    places: HashMap<Key, u32>,
    /// Ceilings that may have a place for the head of their queue.
    vacancies: BTreeSet<PolicyId>,
    /// Waiters whose answer is known, still to be told.
    crowds: VecDeque<Crowd>,
    /// Waiters of void flights that nobody will fill.
    restarts: BTreeSet<WaiterId>,
}

impl Flights {
    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn contains(&self, id: FlightId) -> bool {
        self.all.contains_key(&id)
    }

    pub fn get(&mut self, id: FlightId) -> &mut Flight {
        self.all
            .get_mut(&id)
            .expect("a flight outlives every reference to it")
    }

    pub fn records(&self) -> usize {
        let sizes = [
            self.all.len(),
            self.current.len(),
            self.tickets.len(),
            self.waiters.len(),
            self.deadlines.len(),
            self.idle.len(),
            self.bound.len(),
            self.places.len(),
            self.vacancies.len(),
            self.crowds.len(),
            self.restarts.len(),
        ];
        sizes.iter().sum()
    }

    pub fn shrink(&mut self) {
        shrink(&mut self.all);
        shrink(&mut self.current);
        shrink(&mut self.tickets);
        shrink(&mut self.waiters);
        shrink(&mut self.places);
        if self.crowds.is_empty() {
            self.crowds.shrink_to_fit();
        }
    }
}

impl Engine {
    /// The key's flight, unless the key has changed under it, which voids it.
    pub(super) fn current_flight(&mut self, key: KeyRef, seen: Seen) -> Option<FlightId> {
        let id = *self.flights.current.get(&key)?;
        if self
            .flights
            .get(id)
            .witness
            .is_some_and(|witness| witness.resembles(seen))
        {
            return Some(id);
        }
        self.void(id);
        None
    }

    /// Whether the key is as the flight last saw it, to the byte. If not, that voids the flight.
    pub(super) fn confirm(&mut self, id: FlightId, seen: Seen) -> bool {
        let witness = self.flights.get(id).witness;
        let unchanged = witness.is_some_and(|witness| witness.matches(seen));
        if !unchanged {
            self.void(id);
        }
        unchanged
    }

    /// `None` if there are too many flights.
    pub(super) fn open_flight(
        &mut self,
        key: KeyRef,
        policy: PolicyId,
        seen: Seen,
    ) -> Option<FlightId> {
        if self.flights.len() as u64 >= self.config.settings.max_flights {
            let oldest = *self.flights.idle.first()?;
            self.close(oldest);
        }
        let (id, key) = (FlightId(self.flights.next_serial()), Key::from(key));
        self.flights.current.insert(key.clone(), id);
        let flight = Flight {
            key,
            policy,
            witness: Some(Witness::of(seen)),
            holder: None,
            lapsed: Vec::new(),
            waiters: BTreeSet::new(),
            turn: None,
            failures: 0,
            audited: false,
        };
        self.flights.all.insert(id, flight);
        Some(id)
    }

    /// The write that makes a first load's marker last until `expires_at`, if it needs one.
    pub(super) fn mark(&mut self, id: FlightId, expires_at: Ms) -> Option<Write> {
        let marker = (self.nonce ^ id.0) & MARKER_ID_MAX;
        let flight = self.flights.get(id);
        let needed = match flight.witness? {
            Witness::Value { .. } => false,
            Witness::Loading {
                id,
                expires_at: Some(until),
            } if id == marker => until < expires_at,
            _ => true,
        };
        (needed && self.scopes[flight.policy].policy.markers).then(|| {
            flight.witness = Some(Witness::Loading {
                id: marker,
                expires_at: Some(expires_at),
            });
            Write::Loading {
                id: marker,
                expires_at,
            }
        })
    }

    /// Whether a new reader may take this flight's lease. Its waiters come first.
    pub(super) fn is_vacant(&self, id: FlightId) -> bool {
        let flight = &self.flights.all[&id];
        flight.holder.is_none() && flight.waiters.is_empty()
    }

    pub(super) fn void(&mut self, id: FlightId) {
        let flight = self.flights.get(id);
        if flight.witness.take().is_some() {
            let key = flight.key.clone();
            self.flights.current.remove(&key);
        }
        self.review(id);
    }

    /// Decides what becomes of a flight after any change to it.
    pub(super) fn review(&mut self, id: FlightId) {
        self.leave_queue(id);
        self.flights.idle.remove(&id);
        let flight = self.flights.get(id);
        if flight.holder.is_some() {
            return;
        }
        if flight.witness.is_none() {
            self.restart_waiters(id);
            self.close(id);
        } else if !flight.waiters.is_empty() {
            self.join_queue(id);
        } else if flight.lapsed.is_empty() {
            self.close(id);
        } else {
            self.flights.idle.insert(id);
        }
    }

    /// Ends a flight that has no waiters left. Its tokens are good for nothing from here on.
    pub(super) fn close(&mut self, id: FlightId) {
        self.leave_queue(id);
        self.flights.idle.remove(&id);
        let Some(flight) = self.flights.all.remove(&id) else {
            return;
        };
        if flight.witness.is_some() {
            self.flights.current.remove(&flight.key);
        }
        for ticket in flight.lapsed.into_iter().chain(flight.holder) {
            self.disown(ticket);
        }
    }

    /// A string command has written the key.
    #[inline]
    pub fn key_changed(&mut self, key: KeyRef) {
        self.backoffs.end(key);
        if let Some(id) = self.flights.current.get(&key) {
            self.void(*id);
        }
    }

    /// False when [`Self::key_changed`] would do nothing, whatever the key.
    #[inline]
    pub fn minds_writes(&self) -> bool {
        !self.flights.current.is_empty() || !self.backoffs.is_empty()
    }

    /// False when [`Self::key_changed`] would do nothing for this key.
    #[inline]
    pub fn minds(&self, key: KeyRef) -> bool {
        self.flights.current.contains_key(&key) || !self.backoffs.is_empty()
    }

    /// Every key of these databases may have changed.
    pub fn databases_changed(&mut self, affected: impl Fn(i32) -> bool) {
        self.backoffs.end_where(|key| affected(key.db));
        let flights = self
            .flights
            .current
            .iter()
            .filter(|(key, _)| affected(key.db));
        let mut flights: Vec<FlightId> = flights.map(|(_, id)| *id).collect();
        // The table's order differs from run to run, and a simulation must not.
        flights.sort_unstable();
        flights.into_iter().for_each(|id| self.void(id));
    }

    /// The server has become a replica or a primary. Every key may have changed, and a replica
    /// gets no fills, so nobody is left waiting for one.
    pub fn role_changed(&mut self) {
        self.databases_changed(|_| true);
        let mut flights: Vec<FlightId> = self.flights.all.keys().copied().collect();
        flights.sort_unstable();
        for id in flights {
            self.answer_waiters(id, || Verdict::Busy);
        }
    }

    /// Meets at most `limit` of the deadlines that have passed.
    pub fn expire(&mut self, now: Ms, limit: usize) {
        for _ in 0..limit {
            match self.flights.deadlines.first() {
                Some(&(at, Deadline::Ticket(id))) if at <= now => self.age(now, id),
                Some(&(at, Deadline::Waiter(id))) if at <= now => self.time_out(id),
                _ => break,
            }
        }
    }

    /// Lets a command see lapsed leases that the timer has not reached, as inside a script.
    pub(super) fn catch_up(&mut self, now: Ms) {
        self.expire(now, DEADLINES_PER_COMMAND);
    }

    /// When there will next be something to expire, answer or resume. Zero is at once.
    pub fn next_wake(&self) -> Option<Ms> {
        let flights = &self.flights;
        if flights.crowds.is_empty() && flights.restarts.is_empty() && flights.vacancies.is_empty()
        {
            return flights.deadlines.first().map(|(at, _)| *at);
        }
        Some(0)
    }

    /// Forgets every flight and waiter, after a fault that may have left them inconsistent.
    pub fn forget_flights(&mut self) {
        self.flights = Flights {
            serial: self.flights.serial,
            ..Flights::default()
        };
        self.reassign_policies();
    }
}
