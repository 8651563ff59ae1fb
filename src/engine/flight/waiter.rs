//! Parked readers, and the ways in which their wait ends.
//!
//! A waiter is in exactly one place: a flight, a crowd that is being answered, or the restarts.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::{Deadline, FlightId, TOKEN_GRACE};
use crate::engine::gate::Pass;
use crate::engine::policy::PolicyId;
use crate::engine::time::{Ms, Now};
use crate::engine::{Answer, Decision, Engine, Key, KeyRef, Outcome, Seen, Terms};

/// A crowd that queues for one key rewrites its marker only this often.
const QUEUE_MARKER_STEP: Ms = 1000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WaiterId(u64);

pub(super) struct Waiter {
    pub key: Key,
    pub policy: PolicyId,
    /// The flight that it last joined, which may have let it go since.
    flight: FlightId,
    until: Ms,
    terms: Terms,
    caller: Option<Rc<[u8]>>,
    audited: bool,
}

/// How a wait ends for all of a flight's waiters alike.
#[derive(Clone)]
pub(in crate::engine) enum Verdict {
    Value(Rc<[u8]>),
    Null,
    Failed(Ms),
    Busy,
}

pub(super) struct Crowd {
    verdict: Verdict,
    waiters: BTreeSet<WaiterId>,
}

/// A waiter's final answer.
#[derive(Debug)]
pub struct Woken {
    pub waiter: WaiterId,
    pub answer: Answer,
    pub value: Option<Rc<[u8]>>,
}

impl Engine {
    /// Parks a reader on a flight. `returning` is a waiter that starts over, and keeps its rank.
    pub(in crate::engine) fn park(
        &mut self,
        now: Now,
        flight: FlightId,
        pass: &Pass,
        terms: &Terms,
        returning: Option<WaiterId>,
    ) -> Decision {
        let id = returning.unwrap_or_else(|| WaiterId(self.flights.next_serial()));
        let joined = self.flights.get(flight);
        joined.waiters.insert(id);
        let (key, untouched) = (
            joined.key.clone(),
            joined.holder.is_none() && joined.lapsed.is_empty(),
        );
        if let Some(waiter) = self.flights.waiters.get_mut(&id) {
            waiter.flight = flight;
        } else {
            // The clock counts whole milliseconds, and a wait must not end early.
            let until = now.mono + terms.wait + 1;
            let (policy, caller, audited) = (pass.policy, pass.caller.map(Rc::from), pass.audited);
            self.flights.waiters.insert(
                id,
                Waiter {
                    key,
                    policy,
                    flight,
                    until,
                    terms: *terms,
                    caller,
                    audited,
                },
            );
            self.flights.deadlines.insert((until, Deadline::Waiter(id)));
            self.scopes[policy].waiters += 1;
        }
        self.review(flight);
        // A flight that only queues needs a marker too: when its turn comes, the marker is the
        // proof that the key's slot is still here. Nobody removes it if the wait ends first, so it
        // lasts little longer, or readers of junk ids would fill the memory with them.
        let until = (now.unix + terms.wait.min(TOKEN_GRACE)).next_multiple_of(QUEUE_MARKER_STEP);
        let write = untouched.then(|| self.mark(flight, until)).flatten();
        Decision {
            outcome: Outcome::Parked(id),
            write,
        }
    }

    /// Ends the wait of all of a flight's waiters. `verdict` is called only if there are any.
    pub(in crate::engine) fn answer_waiters(
        &mut self,
        flight: FlightId,
        verdict: impl FnOnce() -> Verdict,
    ) {
        let waiters = &mut self.flights.get(flight).waiters;
        if !waiters.is_empty() {
            let waiters = std::mem::take(waiters);
            self.flights.crowds.push_back(Crowd {
                verdict: verdict(),
                waiters,
            });
        }
    }

    pub(super) fn restart_waiters(&mut self, flight: FlightId) {
        if self.cluster {
            // The slot may have moved, and only a new command is redirected.
            return self.answer_waiters(flight, || Verdict::Busy);
        }
        let waiters = std::mem::take(&mut self.flights.get(flight).waiters);
        self.flights.restarts.extend(waiters);
    }

    pub(super) fn time_out(&mut self, id: WaiterId) {
        self.flights
            .deadlines
            .remove(&(self.flights.waiters[&id].until, Deadline::Waiter(id)));
        // One whose answer is already known gets that answer.
        if self.stop_waiting(id) {
            self.flights.crowds.push_back(Crowd {
                verdict: Verdict::Busy,
                waiters: [id].into(),
            });
        }
    }

    /// Takes a waiter out of its flight or the restarts. False if it was in neither.
    fn stop_waiting(&mut self, id: WaiterId) -> bool {
        let flight = self.flights.waiters[&id].flight;
        if self
            .flights
            .all
            .get_mut(&flight)
            .is_some_and(|flight| flight.waiters.remove(&id))
        {
            self.review(flight);
            return true;
        }
        self.flights.restarts.remove(&id)
    }

    fn forget_waiter(&mut self, id: WaiterId) -> Option<Waiter> {
        let waiter = self.flights.waiters.remove(&id)?;
        self.flights
            .deadlines
            .remove(&(waiter.until, Deadline::Waiter(id)));
        self.scopes[waiter.policy].waiters -= 1;
        Some(waiter)
    }

    /// Counts a waiter's final answer, and forgets it.
    fn dismiss(&mut self, now: Now, id: WaiterId, answer: Answer) {
        if let Some(waiter) = self.forget_waiter(id) {
            self.count(&now, waiter.policy, waiter.caller.as_deref(), answer);
        }
    }

    /// The waiter's connection has gone, so it gets no answer.
    pub fn abandon(&mut self, id: WaiterId) {
        if self.flights.waiters.contains_key(&id) {
            self.stop_waiting(id);
            self.forget_waiter(id);
        }
    }

    /// Ends a wait early with `busy`.
    pub fn interrupt(&mut self, now: Now, id: WaiterId) -> Answer {
        let Some(policy) = self.flights.waiters.get(&id).map(|waiter| waiter.policy) else {
            return self.busy(now.mono, PolicyId::default(), None);
        };
        self.stop_waiting(id);
        let answer = self.busy(now.mono, policy, None);
        self.dismiss(now, id, answer);
        answer
    }

    /// The next waiter whose answer is known. Crowds take turns, so a large one delays no other.
    pub fn next_answer(&mut self, now: Now) -> Option<Woken> {
        loop {
            let mut crowd = self.flights.crowds.pop_front()?;
            let (id, verdict) = (crowd.waiters.pop_first()?, crowd.verdict.clone());
            if !crowd.waiters.is_empty() {
                self.flights.crowds.push_back(crowd);
            }
            let Some(waiter) = self.flights.waiters.get(&id) else {
                continue;
            };
            let (answer, value) = match verdict {
                Verdict::Value(value) => (Answer::Hit, Some(value)),
                Verdict::Null => (Answer::Null, None),
                Verdict::Failed(ms) => (Answer::Failed(ms), None),
                Verdict::Busy => (self.busy(now.mono, waiter.policy, None), None),
            };
            self.dismiss(now, id, answer);
            return Some(Woken {
                waiter: id,
                answer,
                value,
            });
        }
    }

    /// A waiter whose key must be looked at again. It stays the next until it is resumed or
    /// interrupted. Those that start over come first, to regain their rank in the queue.
    pub fn next_to_resume(&mut self) -> Option<(WaiterId, Key)> {
        let id = self
            .flights
            .restarts
            .first()
            .copied()
            .or_else(|| self.next_turn())?;
        Some((id, self.flights.waiters[&id].key.clone()))
    }

    /// Goes on with the waiter that [`Self::next_to_resume`] has just named.
    pub fn resume(&mut self, now: Now, id: WaiterId, seen: Seen) -> Decision {
        let Waiter {
            ref key,
            policy,
            terms,
            ref caller,
            audited,
            ..
        } = self.flights.waiters[&id];
        let (key, caller) = (key.clone(), caller.clone());
        let key = key.as_ref();
        let decision = if self.flights.restarts.remove(&id) {
            let pass = Pass {
                key,
                policy,
                caller: caller.as_deref(),
                turned_hot: false,
                audited,
                excused: false,
            };
            self.decide(now, &pass, seen, &terms, Some(id))
        } else if let Some(flight) = self.flight_to_resume(key, policy, seen) {
            self.flights.get(flight).waiters.remove(&id);
            let (token, write) = self.grant(now, flight, &terms);
            Decision {
                outcome: Outcome::Answer(Answer::Load(token)),
                write,
            }
        } else {
            // The flight has just turned out to be void, which has sent its waiters on.
            Decision {
                outcome: Outcome::Parked(id),
                write: None,
            }
        };
        if let Outcome::Answer(answer) = decision.outcome {
            self.dismiss(now, id, answer);
        }
        decision
    }

    /// The key's flight, if its lease may be granted outside a command. In a cluster only an
    /// existing marker proves that the slot is still here, and a flight that began under
    /// `MARKERS no` has none, so it must not write its first one now.
    fn flight_to_resume(&mut self, key: KeyRef, policy: PolicyId, seen: Seen) -> Option<FlightId> {
        let flight = self.current_flight(key, seen)?;
        if self.cluster && seen == Seen::Missing && self.scopes[policy].policy.markers {
            self.void(flight);
            return None;
        }
        Some(flight)
    }
}
