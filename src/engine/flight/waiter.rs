//! Parked readers, and the ways in which their wait ends.
//!
//! A waiter is in exactly one of: a flight, a group that is being answered, and the restarts.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::requests::forget;
use super::{Deadline, FlightId, Flights, Release, TOKEN_GRACE, sorted};
use crate::engine::budget::Reservation;
use crate::engine::gate::Reader;
use crate::engine::policy::PolicyId;
use crate::engine::time::{Ms, Now};
use crate::engine::{Key, ReadOptions, Write};

/// Readers that queue for one key rewrite its marker only this often.
const QUEUE_MARKER_STEP: Ms = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WaiterId(pub(super) u64);

#[derive(Clone)]
pub(in crate::engine) struct Waiter {
    pub key: Key,
    pub policy: PolicyId,
    pub options: ReadOptions,
    pub caller: Option<Rc<[u8]>>,
    pub audited: bool,
    /// The charge of a request in an inbox. Other waiters each have a connection, which bounds them.
    pub reservation: Option<Reservation>,
    /// It has waited for an implied lease that lapsed, which this connection held.
    pub outlasted: Option<u64>,
    /// The flight that it last joined, which may have let it go since.
    pub(super) flight: FlightId,
    until: Ms,
    /// When it will have waited too long for a place.
    pub(super) shed_at: Option<Ms>,
}

/// What a load found, shared by all the waiters that it answers.
#[derive(Debug)]
pub struct Row {
    /// `None` if the row does not exist.
    pub value: Option<Box<[u8]>>,
    /// On the monotonic clock: until when it may be used without asking again.
    pub fresh_until: Ms,
    pub tags: Box<[Box<[u8]>]>,
}

/// Why a wait has ended.
#[derive(Clone)]
pub(in crate::engine) enum WaitEnd {
    Filled(Rc<Row>),
    Failed(Ms),
    Shed,
    Busy,
    Released(Release),
}

impl Flights {
    /// Parks a reader on a flight. `returning` is a waiter that starts over, and keeps its rank.
    pub fn park(
        &mut self,
        now: Now,
        flight_id: FlightId,
        reader: &Reader,
        (options, reservation): (&ReadOptions, Option<Reservation>),
        returning: Option<WaiterId>,
    ) -> (WaiterId, Option<Write>) {
        let id = returning.unwrap_or_else(|| WaiterId(self.next_serial()));
        let flight = &mut self.all[&flight_id];
        flight.waiters.insert(id);
        let key = flight.key.clone();
        let only_queues = flight.holder.is_none() && flight.others.is_empty();
        if let Some(waiter) = self.waiters.get_mut(&id) {
            waiter.flight = flight_id;
        } else {
            // The clock counts whole milliseconds, and a wait must not end early.
            let until = now.mono + options.wait + 1;
            let waiter = Waiter {
                key,
                policy: reader.policy,
                options: *options,
                caller: reader.caller.map(Rc::from),
                audited: reader.audited,
                reservation,
                outlasted: None,
                flight: flight_id,
                until,
                shed_at: None,
            };
            self.waiters.insert(id, waiter);
            if let Some(request) = options.request {
                self.requests.queued.insert(request, id);
            }
            self.deadlines.insert((until, Deadline::Wait(id)));
            self.by_policy[reader.policy].waiters += 1;
        }
        self.classify_waiter(now.mono, flight_id, id);
        self.settle(flight_id);
        // A flight that only queues needs a marker too: when its turn comes, the marker is the
        // proof that the key's slot is still here.
        let until = (now.unix + options.wait.min(TOKEN_GRACE)).next_multiple_of(QUEUE_MARKER_STEP);
        let write = (only_queues && !options.plain).then(|| self.mark(flight_id, until));
        (id, write.flatten())
    }

    /// Ends the wait of all of a flight's waiters. `end` is called only if there are any.
    pub(super) fn answer_waiters(&mut self, id: FlightId, end: impl FnOnce() -> WaitEnd) {
        let flight = &mut self.all[&id];
        if !flight.waiters.is_empty() {
            let waiters = std::mem::take(&mut flight.waiters);
            flight.placed_waiters.clear();
            self.unlist(id);
            self.waiters.answer(waiters, end);
        }
    }

    /// As [`Self::answer_waiters`], for those that were first parked before `first_kept`.
    pub(super) fn answer_waiters_before(
        &mut self,
        id: FlightId,
        first_kept: WaiterId,
        end: impl FnOnce() -> WaitEnd,
    ) {
        let flight = self.unlist(id);
        let kept = flight.waiters.split_off(&first_kept);
        let waiters = std::mem::replace(&mut flight.waiters, kept);
        flight.placed_waiters = flight.placed_waiters.split_off(&first_kept);
        self.waiters.answer(waiters, end);
    }

    /// The flights that have waiters.
    pub(super) fn awaited_flights(&self) -> Vec<FlightId> {
        let waits = |(id, waiter): &(&WaiterId, &Waiter)| {
            (self.all.get(&waiter.flight)).is_some_and(|flight| flight.waiters.first() == Some(id))
        };
        sorted((self.waiters.iter().filter(waits)).map(|(_, waiter)| waiter.flight))
    }

    /// Tells every waiter `busy`. All databases must have changed.
    pub fn send_waiters_away(&mut self) {
        for id in self.awaited_flights() {
            self.update_flight(id);
            if self.all.contains_key(&id) {
                self.answer_waiters(id, || WaitEnd::Busy);
            }
        }
    }

    pub(super) fn restart_waiters(&mut self, id: FlightId) {
        if self.cluster {
            // The slot may have moved, and only a new command is redirected. A plain reader cannot be
            // told to ask again, but nothing is written for it either.
            let plain = self.take_plain_waiters(id);
            self.waiters.restart(plain);
            return self.answer_waiters(id, || WaitEnd::Busy);
        }
        let waiters = std::mem::take(&mut self.all[&id].waiters);
        self.waiters.restart(waiters);
    }

    fn take_plain_waiters(&mut self, id: FlightId) -> BTreeSet<WaiterId> {
        let flight = &mut self.all[&id];
        let waiters = std::mem::take(&mut flight.waiters).into_iter();
        let plain;
        (plain, flight.waiters) = waiters.partition(|id| self.waiters[id].options.plain);
        plain
    }

    /// The flight must then be settled.
    pub(super) fn answer_plain_waiters(&mut self, id: FlightId, end: WaitEnd) {
        let waiters = self.take_plain_waiters(id);
        self.waiters.answer(waiters, || end);
    }

    pub fn has_waiter(&self, id: WaiterId) -> bool {
        self.waiters.get(&id).is_some()
    }

    pub(super) fn time_out(&mut self, now: Ms, id: WaiterId) {
        let waiter = &self.waiters[&id];
        self.deadlines.remove(&(waiter.until, Deadline::Wait(id)));
        if waiter.options.plain {
            return self.time_out_plain(now, id);
        }
        self.end_wait(id, WaitEnd::Busy);
    }

    /// A waiter whose answer is already known gets that answer instead.
    pub(super) fn end_wait(&mut self, id: WaiterId, end: WaitEnd) {
        if self.stop_waiting(id) {
            self.waiters.answer([id].into(), || end);
        }
    }

    /// Takes a waiter out of its flight or the restarts. False if it was in neither.
    fn stop_waiting(&mut self, id: WaiterId) -> bool {
        let flight = self.waiters[&id].flight;
        if self.leave_waiters(flight, id) {
            self.settle(flight);
            return true;
        }
        self.waiters.take_restart(id)
    }

    /// False if it was not among the flight's waiters. The flight must then be settled or leased.
    pub fn leave_waiters(&mut self, flight: FlightId, id: WaiterId) -> bool {
        self.all.get_mut(&flight).is_some_and(|flight| {
            flight.placed_waiters.remove(&id);
            flight.waiters.remove(&id)
        })
    }

    /// Forgets a waiter, wherever it is.
    pub fn remove_waiter(&mut self, id: WaiterId) -> Option<Waiter> {
        self.waiters.get(&id)?;
        self.stop_waiting(id);
        self.set_shed_time(id, None);
        let waiter = self.waiters.remove(&id)?;
        forget(&mut self.requests.queued, waiter.options.request, id);
        self.deadlines.remove(&(waiter.until, Deadline::Wait(id)));
        self.by_policy[waiter.policy].waiters -= 1;
        Some(waiter)
    }

    /// Removes the next waiter whose answer is known.
    pub fn next_answered(&mut self) -> Option<(WaiterId, Waiter, WaitEnd)> {
        loop {
            let (id, end) = self.waiters.next_answered()?;
            if let Some(waiter) = self.remove_waiter(id) {
                return Some((id, waiter, end));
            }
        }
    }

    /// A waiter whose key must be looked at again. It stays the next until it is resumed or
    /// removed. Those that start over come first, to regain their rank in the queue.
    pub fn next_to_resume(&mut self) -> Option<(WaiterId, Key)> {
        let restart = self.waiters.first_restart();
        let id = restart.or_else(|| Some(self.ceilings.next_to_serve()?.0))?;
        Some((id, self.waiters[&id].key.clone()))
    }

    /// The waiter that [`Self::next_to_resume`] has just named, and whether it starts over. If not,
    /// it is its turn for the lease. `None` if looking at its key has changed that.
    pub fn begin_resume(&mut self, id: WaiterId) -> Option<(Waiter, bool)> {
        let restarts = self.waiters.take_restart(id);
        (restarts || self.is_turn_of(id)).then(|| (self.waiters[&id].clone(), restarts))
    }

    pub fn is_turn_of(&mut self, id: WaiterId) -> bool {
        (self.ceilings.next_to_serve()).is_some_and(|(head, _)| head == id)
    }
}
