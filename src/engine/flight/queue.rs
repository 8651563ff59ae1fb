//! Waiting for a place under a ceiling, and being shed after too long a wait.
//!
//! It is flights that queue, each for the waiter that is to get its free lease.

use super::{Deadline, FlightId, Flights, WaitEnd, WaiterId};
use crate::engine::ceiling::CeilingIndex;
use crate::engine::policy::PolicyId;
use crate::engine::time::Ms;
use crate::engine::{KeyRef, ReadOptions};

impl Flights {
    /// Queues a flight that wants a lease for a waiter. One whose key has no place left stays out,
    /// so as not to hold up the others, and joins when the key has one again.
    pub(super) fn join_queue(&mut self, id: FlightId) {
        let flight = &self.all[&id];
        if flight.holder.is_some() || flight.queued.is_some() {
            return;
        }
        let (key, policy) = (flight.key.as_ref(), flight.policy);
        let (ceiling, waiter) = match (flight.placed_waiters.first(), flight.waiters.first()) {
            (Some(placed), _) => (CeilingIndex::NONE, *placed),
            (_, Some(oldest)) => {
                let ceiling = self.ceiling_for(key, policy, &self.waiters[oldest].options);
                if flight.passing.is_none() && !self.ceilings.key_has_place(ceiling, key) {
                    return;
                }
                (ceiling, *oldest)
            }
            _ => return,
        };
        self.all[&id].queued = Some((ceiling, waiter));
        self.ceilings.enqueue(ceiling, policy, (waiter, id));
    }

    /// Works out whether a flight's waiter needs a place, and until when it may wait for one.
    pub(super) fn classify_waiter(&mut self, now: Ms, flight: FlightId, id: WaiterId) {
        let waiter = &self.waiters[&id];
        let placed = self.is_placed(waiter.policy, &waiter.options);
        let limit = self.longest_wait(waiter.policy, &waiter.options);
        // As for the wait itself, the extra millisecond keeps it from ending early.
        let shed_at = limit
            .filter(|_| !placed && self.all[&flight].holder.is_none())
            .map(|limit| (now + limit + 1).min(waiter.shed_at.unwrap_or(Ms::MAX)));
        self.set_shed_time(id, shed_at);
        if placed {
            self.all[&flight].placed_waiters.insert(id);
        }
    }

    /// The flight's lease has ended, so its waiters now wait for a place and no longer for a fill.
    pub(super) fn start_waits_for_place(&mut self, now: Ms, flight_id: FlightId) {
        let flight = &self.all[&flight_id];
        let rules = &self.by_policy[flight.policy];
        let may_shed = rules.ceiling != CeilingIndex::NONE
            || (rules.has_default_ceiling && rules.max_wait > 0);
        if flight.waiters.is_empty() || !may_shed {
            return;
        }
        for id in flight.waiters.clone() {
            self.set_shed_time(id, None);
            self.classify_waiter(now, flight_id, id);
        }
    }

    /// How long a reader may wait for a place. One that is `WITHIN` another load may be waiting for
    /// a load that waits for it, so it always has a limit.
    fn longest_wait(&self, policy: PolicyId, options: &ReadOptions) -> Option<Ms> {
        let rules = &self.by_policy[policy];
        let nested = options.within.map(|_| rules.lease);
        let max_wait = (rules.max_wait > 0).then(|| rules.max_wait.saturating_sub(options.waited));
        let limit = nested.into_iter().chain(max_wait).min();
        limit.filter(|_| rules.has_ceiling_for(options))
    }

    pub(super) fn set_shed_time(&mut self, id: WaiterId, at: Option<Ms>) {
        let waiter = &mut self.waiters[&id];
        if let Some(was) = std::mem::replace(&mut waiter.shed_at, at) {
            self.deadlines.remove(&(was, Deadline::Shed(id)));
        }
        if let Some(at) = at {
            self.deadlines.insert((at, Deadline::Shed(id)));
        }
    }

    /// The waiter's time for a place is up. It stays if its key is being loaded by now.
    pub(super) fn shed(&mut self, id: WaiterId) {
        self.set_shed_time(id, None);
        let flight = self.all.get(&self.waiters[&id].flight);
        if flight.is_some_and(|flight| flight.holder.is_none()) {
            self.end_wait(id, WaitEnd::Shed);
        }
    }

    /// Whether a cold reader that cannot have a lease would wait longer than `MAXWAIT` for a place.
    pub fn would_wait_too_long(
        &self,
        now: Ms,
        (key, policy): (KeyRef, PolicyId),
        flight: Option<FlightId>,
        options: &ReadOptions,
    ) -> bool {
        let max_wait = self.by_policy[policy].max_wait;
        // Its key is being loaded, or is about to be.
        let needs_none = |id| {
            let flight = &self.all[&id];
            flight.holder.is_some() || !flight.placed_waiters.is_empty()
        };
        max_wait > 0
            && self.by_policy[policy].has_ceiling_for(options)
            && !flight.is_some_and(needs_none)
            && !self.is_placed(policy, options)
            && self
                .estimate_wait(now, self.ceiling_for(key, policy, options), flight)
                .saturating_add(options.waited)
                > max_wait
    }

    /// How long until there is a place for this flight, or for a new one.
    pub fn estimate_wait(&self, now: Ms, ceiling: CeilingIndex, flight: Option<FlightId>) -> Ms {
        let entry = flight.and_then(|id| Some((self.all[&id].queued?.1, id)));
        self.ceilings.estimate_wait(now, ceiling, entry)
    }
}
