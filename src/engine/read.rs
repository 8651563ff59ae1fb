//! What a reader gets, given what the key holds.

use super::flight::FlightId;
use super::gate::Pass;
use super::key::Witness;
use super::policy::PolicyId;
use super::time::{Clock, Ms, Now};
use super::ttl::Lifetime;
use super::watch::Status;
use super::{Answer, Engine, Seen, WaiterId, Write};

/// The pause for `busy` while nothing is known about load times.
const UNINFORMED_PAUSE: Ms = 10;
/// Leaves room for a quarter of jitter within the longest pause, 100 ms.
const LONGEST_MEAN_PAUSE: Ms = 80;
/// A `HOLD` ends by one clock and the value loaded under it by another. So that heat cannot slip
/// in between the two, it extends no value that is fresh for only this long.
const LAST_MOMENTS: Ms = 10;

/// The options of a read that bear on its lease.
#[derive(Debug, Clone, Copy, Default)]
pub struct Terms {
    /// Zero if the reader must not be parked.
    pub wait: Ms,
    pub lease: Option<Ms>,
    /// The connection that a `BOUND` lease ends with.
    pub connection: Option<u64>,
    pub refresh: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Answer(Answer),
    Parked(WaiterId),
}

#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct Decision {
    pub outcome: Outcome,
    pub write: Option<Write>,
}

impl From<Answer> for Decision {
    fn from(answer: Answer) -> Self {
        Self {
            outcome: Outcome::Answer(answer),
            write: None,
        }
    }
}

impl Engine {
    /// The short way for a value that is plainly fresh. If true, the answer is `hit` and has been
    /// counted; otherwise go on to [`Self::read`].
    #[inline]
    pub fn quick_hit(
        &mut self,
        clock: &impl Clock,
        pass: &Pass,
        expires_at: Option<Ms>,
        terms: &Terms,
    ) -> bool {
        let scope = &mut self.scopes[pass.policy];
        let margin = scope.policy.stale + scope.ahead;
        let fresh = margin == 0 || expires_at.is_none_or(|at| at > clock.unix() + margin);
        let hit = fresh && !terms.refresh && !pass.turned_hot;
        if hit {
            scope.meter.count(Status::Hit);
        }
        hit
    }

    pub fn read(&mut self, now: Now, pass: &Pass, seen: Seen, terms: &Terms) -> Decision {
        self.catch_up(now.mono);
        let decision = self.decide(now, pass, seen, terms, None);
        if let Outcome::Answer(answer) = decision.outcome {
            self.count(&now, pass.policy, pass.caller, answer);
        }
        decision
    }

    pub(super) fn decide(
        &mut self,
        now: Now,
        pass: &Pass,
        seen: Seen,
        terms: &Terms,
        returning: Option<WaiterId>,
    ) -> Decision {
        match seen {
            Seen::Value { expires_at, .. } => self.read_value(now, pass, seen, expires_at, terms),
            Seen::Missing | Seen::Loading { .. } => {
                self.read_cold(now, pass, seen, terms, returning)
            }
            Seen::Null => Answer::Null.into(),
            // Only a waiter that starts over meets this. Its retry gets the type error.
            Seen::Other { .. } => self.busy(now.mono, pass.policy, None).into(),
        }
    }

    fn read_value(
        &mut self,
        now: Now,
        pass: &Pass,
        seen: Seen,
        expires_at: Option<Ms>,
        terms: &Terms,
    ) -> Decision {
        let scope = &self.scopes[pass.policy];
        let left = expires_at.map_or(Ms::MAX, |at| at.saturating_sub(now.unix));
        let stale = scope.policy.stale > 0 && left <= scope.policy.stale;
        let ageing = scope.ahead > 0 && left <= scope.policy.stale + scope.ahead;
        let extensible = pass.turned_hot && left > scope.policy.stale + LAST_MOMENTS;
        let wanted =
            stale || terms.refresh || (ageing && self.lulls.get(now.mono, pass.key).is_none());
        let mut answer = if stale { Answer::Stale } else { Answer::Hit };
        if wanted && self.backoffs.left(now, pass.key, seen).is_none() {
            let flight = self.current_flight(pass.key, seen);
            if let Some(flight) = self.claim(pass, seen, flight) {
                answer = Answer::Refresh(self.grant(now, flight, terms).0);
            }
        }
        // A stale value may have been invalidated, so heat must not bring it back.
        let write = expires_at
            .filter(|_| extensible)
            .and_then(|at| self.extend_hot(now, pass, seen, at));
        Decision {
            outcome: Outcome::Answer(answer),
            write,
        }
    }

    /// The one write that a hit can make: `HOTTTL` for a value that has just turned hot.
    fn extend_hot(&mut self, now: Now, pass: &Pass, seen: Seen, was: Ms) -> Option<Write> {
        let rules = &self.scopes[pass.policy].policy;
        let (ttl, stale) = (rules.hot_ttl?, rules.stale);
        if self.holds.get(now.mono, pass.key).is_some() {
            return None;
        }
        let fresh = ttl
            .ms()
            .map(|ttl| self.spread(pass.policy, ttl, Lifetime::default()));
        let expires_at = fresh.map(|fresh| now.unix + fresh + stale);
        if expires_at.is_some_and(|at| at <= was) {
            return None;
        }
        if let Some(flight) = self.current_flight(pass.key, seen)
            && let Some(Witness::Value {
                expires_at: witnessed,
                ..
            }) = &mut self.flights.get(flight).witness
        {
            *witnessed = expires_at;
        }
        Some(Write::Expiry { expires_at })
    }

    fn read_cold(
        &mut self,
        now: Now,
        pass: &Pass,
        seen: Seen,
        terms: &Terms,
        returning: Option<WaiterId>,
    ) -> Decision {
        let flight = self.current_flight(pass.key, seen);
        if let Some(left) = self.backoffs.left(now, pass.key, seen) {
            return Answer::Failed(left).into();
        }
        if let Some(flight) = self.claim(pass, seen, flight) {
            self.flights.get(flight).audited |= pass.audited;
            let (token, write) = self.grant(now, flight, terms);
            return Decision {
                outcome: Outcome::Answer(Answer::Load(token)),
                write,
            };
        }
        if terms.wait > 0
            && let Some(flight) = flight.or_else(|| self.open_flight(pass.key, pass.policy, seen))
        {
            self.flights.get(flight).audited |= pass.audited;
            return self.park(now, flight, pass, terms, returning);
        }
        self.busy(now.mono, pass.policy, flight).into()
    }

    /// The flight whose lease this reader may take, opened if need be.
    fn claim(&mut self, pass: &Pass, seen: Seen, current: Option<FlightId>) -> Option<FlightId> {
        if current.is_some_and(|flight| !self.is_vacant(flight))
            || !self.has_place(pass.key, pass.policy)
        {
            return None;
        }
        current
            .filter(|flight| self.confirm(*flight, seen))
            .or_else(|| self.open_flight(pass.key, pass.policy, seen))
    }

    /// `busy`, with what is likely to be left of the load.
    pub(super) fn busy(&mut self, now: Ms, policy: PolicyId, flight: Option<FlightId>) -> Answer {
        let holder = flight.and_then(|flight| self.flights.get(flight).holder);
        let elapsed = holder.map_or(0, |holder| now - self.flights.ticket(holder).granted_at);
        let typical = self.scopes[policy]
            .meter
            .typical_load()
            .unwrap_or(UNINFORMED_PAUSE);
        // A load that is overdue is likely to stay so, and is polled less and less often.
        let mean = typical
            .saturating_sub(elapsed)
            .max(elapsed.saturating_sub(typical) / 2);
        let mean = mean.clamp(1, LONGEST_MEAN_PAUSE);
        Answer::Busy(self.rng.u64(mean - mean / 4..=mean + mean.div_ceil(4)))
    }
}
