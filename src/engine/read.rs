//! What `CG.GET` answers, given what the key holds.

use super::budget::Reservation;
use super::ceiling::CeilingIndex;
use super::flight::{FlightId, Opening};
use super::gate::Reader;
use super::inbox::RequestId;
use super::overflow::Table;
use super::policy::{PolicyId, PolicyState};
use super::time::{Clock, Ms, Now, earlier};
use super::watch::{Event, Status};
use super::{Answer, Engine, KeyRef, KeyState, Token, WaiterId, Write};

/// Deadlines met on the way into a command, so that it sees the leases that have lapsed even inside
/// a script. The timer meets the rest.
const DEADLINES_PER_COMMAND: usize = 16;
/// The pause for `busy` while nothing is known about load times.
const DEFAULT_PAUSE: Ms = 10;
/// Leaves room for a quarter of jitter within the longest pause, 100 ms.
const LONGEST_MEAN_PAUSE: Ms = 80;
/// With its jitter, as long as the longest backoff.
const LONGEST_MEAN_RETRY: Ms = 4000;
/// A `HOLD` ends by one clock and the value loaded under it by another. So that nothing extends the
/// value between the two, one that is fresh for only this long is not extended.
pub(super) const CLOCK_GAP: Ms = 10;

/// The options of a read that bear on its lease.
#[derive(Debug, Clone, Copy, Default)]
pub struct ReadOptions {
    /// Zero if the reader must not be parked.
    pub wait: Ms,
    /// How long it has already queued in its own process. This counts toward `MAXWAIT`.
    pub waited: Ms,
    pub lease: Option<Ms>,
    /// The connection that a `BOUND` lease ends with.
    pub connection: Option<u64>,
    pub refresh: bool,
    /// It is a plain `GET`. Its lease is implied, and nothing is written for it.
    pub plain: bool,
    pub within: Option<Token>,
    /// It comes from a library, which has numbered it. It waits in its inbox, if that is polled.
    pub request: Option<RequestId>,
    /// It has `KEEP`.
    pub wants_copy: bool,
    /// How many leases the same command has got for other keys. It must leave room for as many.
    pub leases_taken: u64,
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

/// Where a value stands in its life.
pub(super) struct Age {
    /// What to answer if the reader is not to refresh it: `hit` or `stale`.
    pub answer: Answer,
    pub refresh_due: bool,
    pub unconfirmed: bool,
}

impl PolicyState {
    /// Whether a value is neither stale nor within `AHEAD` of it.
    #[inline(always)]
    pub(super) fn is_plainly_fresh(&self, clock: &impl Clock, expires_at: Option<Ms>) -> bool {
        let margin = self.policy.stale + self.ahead;
        margin == 0 || expires_at.is_none_or(|at| at > clock.unix() + margin)
    }
}

impl Engine {
    /// The short way for a value that is plainly fresh. If true, the answer is `hit` and has been
    /// counted; otherwise go on to [`Self::read`] or, if `READ_ONLY`, to [`Self::read_only`].
    #[inline(always)]
    pub fn quick_hit<const READ_ONLY: bool>(
        &mut self,
        clock: &impl Clock,
        reader: &mut Reader,
        (bytes, expires_at): (&[u8], Option<Ms>),
    ) -> bool {
        let policy = &mut self.policies[reader.policy];
        if !policy.is_plainly_fresh(clock, expires_at)
            || policy.policy.placeholder() == Some(bytes)
            || self.doubts.cover(reader.key)
        {
            return false;
        }
        if (!READ_ONLY && self.traffic.take_extension(reader.key))
            || self.traffic.add_heat(clock, policy, reader.key)
        {
            reader.turned_hot = true;
            return false;
        }
        policy.meter.count(Status::Hit);
        true
    }

    /// What a null is to its readers. It counts as missing if it is unconfirmed, or older than
    /// `max-null-ttl`, as when readers have extended its TTL.
    pub fn null_state(
        &self,
        now: Now,
        key: KeyRef,
        (stored_at, expires_at): (Ms, Option<Ms>),
    ) -> KeyState<'static> {
        let end = stored_at + self.config.settings.max_null_ttl();
        match end.checked_sub(now.mono) {
            Some(left) if !self.doubts.cover(key) => KeyState::Null {
                expires_at: earlier(expires_at, Some(now.unix + left)),
                stored_at,
            },
            _ => KeyState::Missing,
        }
    }

    pub fn read(
        &mut self,
        now: Now,
        reader: &mut Reader,
        state: KeyState,
        options: &ReadOptions,
    ) -> Decision {
        self.meet_some_deadlines(now.mono);
        let has_value = state.value().is_some();
        if has_value && !reader.turned_hot {
            reader.turned_hot = self.traffic.take_extension(reader.key)
                || (self.traffic).add_heat(&now, &self.policies[reader.policy], reader.key);
        }
        let request = options.request;
        if let Some(outcome) =
            request.and_then(|id| self.flights.repeat(now, id, reader.key, state))
        {
            let write = None;
            return Decision { outcome, write };
        }
        let decision = self.decide(now, reader, state, options, None);
        if let Outcome::Answer(answer) = decision.outcome {
            let policy = &mut self.policies[reader.policy];
            // A reader that polls is one read, however often it is told `busy`.
            if !has_value && !matches!(answer, Answer::Busy(_)) {
                self.traffic.add_heat(&now, policy, reader.key);
            }
            (self.traffic).count(now.mono, &mut policy.meter, reader.caller, answer);
        }
        decision
    }

    /// For `LOAD`: the token that a request is within, as one of the requests from `first` on.
    pub fn token_of_same_load(&self, request: RequestId, first: u64) -> Option<Token> {
        self.flights.token_of_same_load(request, first)
    }

    pub(super) fn meet_some_deadlines(&mut self, now: Ms) {
        for _ in 0..DEADLINES_PER_COMMAND {
            if !self.flights.meet_deadline(now) {
                break;
            }
        }
    }

    /// `returning` is the waiter that this reader was before its flight turned void.
    pub(super) fn decide(
        &mut self,
        now: Now,
        reader: &Reader,
        state: KeyState,
        options: &ReadOptions,
        returning: Option<WaiterId>,
    ) -> Decision {
        match state {
            KeyState::Value { .. } => self.read_value(now, reader, state, options),
            KeyState::Missing | KeyState::Loading { .. } => {
                self.read_cold(now, reader, state, options, returning)
            }
            KeyState::Null { .. } => Answer::Null.into(),
            // Only a waiter that starts over meets this. Its retry gets the type error.
            KeyState::Other { .. } => self.busy(now.mono, reader.policy, None).into(),
        }
    }

    pub(super) fn age_of(&self, now: Now, reader: &Reader, expires_at: Option<Ms>) -> Age {
        let policy = &self.policies[reader.policy];
        let left = expires_at.map_or(Ms::MAX, |at| at.saturating_sub(now.unix));
        let unconfirmed = self.doubts.cover(reader.key);
        let stale = unconfirmed || (policy.policy.stale > 0 && left <= policy.policy.stale);
        let ahead = policy.ahead > 0 && left <= policy.policy.stale + policy.ahead;
        Age {
            answer: if stale { Answer::Stale } else { Answer::Hit },
            refresh_due: stale
                || (ahead && !self.lifetimes.delays_refresh(now.mono, policy, reader.key)),
            unconfirmed,
        }
    }

    fn read_value(
        &mut self,
        now: Now,
        reader: &Reader,
        state: KeyState,
        options: &ReadOptions,
    ) -> Decision {
        let age = self.age_of(now, reader, state.expires_at());
        let mut answer = age.answer;
        if (age.refresh_due || options.refresh)
            && self.backoffs.left(now, reader.key, state).is_none()
        {
            let flight = self.flights.current(now, reader.key, state);
            if self.may_refresh(now.mono, reader, &age, flight, options)
                && let Some(flight) = self.flight_to_lease(now, reader, state, flight, options)
            {
                let (token, _) = self.grant(now, reader, flight, options);
                if age.unconfirmed {
                    self.flights.count_as_reconfirming(token);
                }
                answer = Answer::Refresh(token);
            }
        }
        Decision {
            outcome: Outcome::Answer(answer),
            write: (self.hot_extension(now, reader, state.expires_at())).filter(|_| !options.plain),
        }
    }

    pub(super) fn may_refresh(
        &mut self,
        now: Ms,
        reader: &Reader,
        age: &Age,
        flight: Option<FlightId>,
        options: &ReadOptions,
    ) -> bool {
        (self.flights).may_lease(reader.key, reader.policy, flight, options)
            && (!age.unconfirmed || self.flights.may_reconfirm(now, reader.policy))
    }

    /// The one write that a hit can make: `HOTTTL` for a value that has just turned hot. A stale,
    /// unconfirmed or held value may have been invalidated, so it is left alone.
    pub(super) fn hot_extension(
        &mut self,
        now: Now,
        reader: &Reader,
        expires_at: Option<Ms>,
    ) -> Option<Write> {
        let policy = &self.policies[reader.policy];
        let (ttl, stale) = (policy.policy.hot_ttl?, policy.policy.stale);
        let was =
            expires_at.filter(|at| reader.turned_hot && *at > now.unix + stale + CLOCK_GAP)?;
        if self.lifetimes.is_held(now.mono, policy, reader.key) || self.doubts.cover(reader.key) {
            return None;
        }
        let fresh = (ttl.ms()).map(|ttl| self.lifetimes.spread(policy, ttl, None, Ms::MAX));
        let expires_at = fresh.map(|fresh| now.unix + fresh + stale);
        (expires_at.is_none_or(|at| at > was)).then_some(Write::Expiry { expires_at })
    }

    fn read_cold(
        &mut self,
        now: Now,
        reader: &Reader,
        state: KeyState,
        options: &ReadOptions,
        returning: Option<WaiterId>,
    ) -> Decision {
        let (key, policy) = (reader.key, reader.policy);
        let current = self.flights.current(now, key, state);
        if let Some(left) = self.backoffs.left(now, key, state) {
            return match options.plain {
                true => Answer::Unleased.into(),
                false => Answer::Failed(left).into(),
            };
        }
        let may_lease = self.flights.may_lease(key, policy, current, options);
        if !may_lease
            && (self.flights).would_wait_too_long(now.mono, (key, policy), current, options)
        {
            let ceiling = self.flights.ceiling_for(key, policy, options);
            return self.shed(now.mono, (policy, ceiling), current).into();
        }
        let mut may_wait = options.wait > 0;
        let mut charge = None;
        if let Some(request) = options
            .request
            .filter(|_| may_wait && !may_lease && returning.is_none())
        {
            charge = self.reserve_request(now.mono, reader, request);
            may_wait = charge.is_some();
        }
        let flight = (may_lease || may_wait)
            .then(|| current.or_else(|| self.open_flight(now.mono, reader, state, options)));
        let Some(flight) = flight.flatten() else {
            if options.plain {
                let lacks_place = !may_lease && self.flights.lacks_place(policy, current);
                return (self.plain_without_lease(now.mono, policy, current, lacks_place)).into();
            }
            return self.busy(now.mono, policy, current).into();
        };
        if reader.audited {
            self.flights.set_audited(flight);
        }
        let (outcome, write) = if may_lease {
            let (token, write) = self.grant(now, reader, flight, options);
            (Outcome::Answer(Answer::Load(token)), write)
        } else {
            let (waiter, write) =
                self.flights
                    .park(now, flight, reader, (options, charge), returning);
            (Outcome::Parked(waiter), write)
        };
        Decision { outcome, write }
    }

    /// `None` if the request cannot be queued.
    fn reserve_request(
        &mut self,
        now: Ms,
        reader: &Reader,
        request: RequestId,
    ) -> Option<Reservation> {
        self.epoch(request.inbox)?;
        let policy = &mut self.policies[reader.policy];
        let bytes = reader.key.name.len() + reader.caller.map_or(0, <[u8]>::len);
        let charge = (self.flights).reserve_request(policy.account(reader.key.name), bytes);
        if charge.is_none() {
            self.overflows.record(now, policy, Table::Requests);
        }
        charge
    }

    /// The current flight if the value is still the same to the byte, or else a new one.
    fn flight_to_lease(
        &mut self,
        now: Now,
        reader: &Reader,
        state: KeyState,
        current: Option<FlightId>,
        options: &ReadOptions,
    ) -> Option<FlightId> {
        current
            .filter(|flight| self.flights.confirm_bytes(now, *flight, state))
            .or_else(|| self.open_flight(now.mono, reader, state, options))
    }

    fn open_flight(
        &mut self,
        now: Ms,
        reader: &Reader,
        state: KeyState,
        options: &ReadOptions,
    ) -> Option<FlightId> {
        let policy = &mut self.policies[reader.policy];
        let owner = (reader.policy, policy.account(reader.key.name));
        let Opening { flight, overflowed } =
            (self.flights).open(reader.key, owner, state, options.leases_taken + 1);
        if overflowed {
            self.overflows.record(now, policy, Table::Flights);
        }
        if let (Some(flight), Some((until, ()))) = (flight, self.passes.get(now, reader.key)) {
            self.flights.pass_until(now, flight, until);
        }
        flight
    }

    pub(super) fn grant(
        &mut self,
        now: Now,
        reader: &Reader,
        flight: FlightId,
        options: &ReadOptions,
    ) -> (Token, Option<Write>) {
        let failures = self.backoffs.end(reader.key);
        let policy = &self.policies[reader.policy];
        let hold_end = self.lifetimes.hold_end(now.mono, policy, reader.key);
        self.flights.grant(now, flight, options, failures, hold_end)
    }

    /// `busy`, with what is likely to be left of the load.
    pub(super) fn busy(&mut self, now: Ms, policy: PolicyId, flight: Option<FlightId>) -> Answer {
        let leased_at = flight.and_then(|flight| self.flights.leased_at(flight));
        let elapsed = leased_at.map_or(0, |at| now - at);
        let typical = (self.policies[policy].meter.typical_load()).unwrap_or(DEFAULT_PAUSE);
        // A load that is overdue is likely to stay so, and is polled less and less often.
        let mean = typical
            .saturating_sub(elapsed)
            .max(elapsed.saturating_sub(typical) / 2);
        Answer::Busy(self.jitter(mean.clamp(1, LONGEST_MEAN_PAUSE)))
    }

    /// `failed`, with about the time after which a place may be free.
    pub(super) fn shed(
        &mut self,
        now: Ms,
        (policy, ceiling): (PolicyId, CeilingIndex),
        flight: Option<FlightId>,
    ) -> Answer {
        let wait = self.flights.estimate_wait(now, ceiling, flight);
        let policy = &mut self.policies[policy];
        policy.meter.note(Event::Shed);
        let mean = wait.max(policy.policy.max_wait);
        Answer::Failed(self.jitter(mean.clamp(DEFAULT_PAUSE, LONGEST_MEAN_RETRY)))
    }

    fn jitter(&mut self, mean: Ms) -> Ms {
        self.rng.u64(mean - mean / 4..=mean + mean.div_ceil(4))
    }

    /// `META`'s `fresh` for an answer about a key that expires then. [`Ms::MAX`] is no end.
    pub fn fresh_for(
        &self,
        now: Now,
        reader: &Reader,
        answer: Answer,
        expires_at: Option<Ms>,
    ) -> Ms {
        let policy = &self.policies[reader.policy];
        match answer {
            Answer::Hit => (self.lifetimes).until_refresh(now, policy, reader.key, expires_at),
            Answer::Null => expires_at.map_or(Ms::MAX, |at| at.saturating_sub(now.unix)),
            _ => 0,
        }
    }
}
