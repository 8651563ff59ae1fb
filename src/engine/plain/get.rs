//! What a plain `GET` is told.

use std::rc::Rc;

use super::Waiting;
use super::owed::{Asker, Expected};
use crate::engine::flight::{FlightId, Release, Waiter};
use crate::engine::gate::Reader;
use crate::engine::overflow::Table;
use crate::engine::policy::{PolicyId, PolicyState};
use crate::engine::time::{Ms, Now};
use crate::engine::watch::Event;
use crate::engine::{Answer, Engine, KeyRef, KeyState, Outcome, ReadOptions, Row, Woken};

/// A load that has taken this many times the 99th percentile is unlikely to end in a `SET`.
const OVERDUE_LOADS: Ms = 2;
/// Even a very quick load may be held up this long.
const USUAL_DELAY: Ms = 20;
/// The fence waits twice as long again, and at least this long.
const LEAST_FENCE: Ms = 1000;
/// How long a short place lasts until a load has been timed.
const FIRST_SHORT_PLACE: Ms = 10;

/// What the server knows of the client that sent a plain `GET`.
#[derive(Debug, Clone, Copy, Default)]
pub struct PlainCaller {
    pub connection: u64,
    /// It is in `MULTI` or a script, or writes are paused. So it takes no lease, and waits for none.
    pub cannot_load: bool,
    /// It may use `CLIENT TRACKING`. The `SET` that ended its wait would use up its one invalidation, and
    /// it would keep the value for good. It would keep a rejection too.
    pub caches_replies: bool,
}

impl PolicyState {
    fn overdue_after(&self) -> Ms {
        OVERDUE_LOADS * self.meter.load_percentile(99).unwrap_or(0)
    }

    /// How long to wait for a place or, given its age, for an implied lease. `None` if that lease is
    /// unlikely to end in a `SET` in time. Where keys are often left unset, only a usual load is awaited.
    fn wait_for_lease(&self, age: Option<Ms>, often_unset: bool) -> Option<Ms> {
        let longest = self.policy.plain_wait;
        let Some(age) = age.filter(|_| longest > 0) else {
            return Some(longest);
        };
        let typical = self.meter.typical_load();
        if typical.is_some_and(|typical| typical > age + longest) {
            return None;
        }
        if often_unset {
            let usual = typical.map(|_| self.overdue_after() + USUAL_DELAY)?;
            return usual.checked_sub(age).map(|left| left.clamp(1, longest));
        }
        (age <= longest || age <= self.overdue_after()).then_some(longest)
    }

    /// Long enough for most loads.
    fn short_place(&self) -> Ms {
        let typical = self.meter.typical_load().map(|ms| 2 * ms);
        (self.meter.load_percentile(90).max(typical)).map_or(FIRST_SHORT_PLACE, |ms| ms + 1)
    }
}

impl Engine {
    /// `None` unless the key's policy has `PLAIN yes`.
    #[inline(always)]
    pub fn plain_reader<'a>(&self, key: KeyRef<'a>) -> Option<Reader<'a>> {
        let policy = self.policies.plain_of(key.name)?;
        Some(Reader::new(key, policy, None))
    }

    /// For a miss: whether the policy's id rule lets the reader go on. If not, that is counted.
    pub fn plain_id_passes(&mut self, now: Ms, reader: &mut Reader, caller: PlainCaller) -> bool {
        let policy = &mut self.policies[reader.policy];
        reader.can_be_refused = policy.policy.absent.is_some() && !caller.caches_replies;
        let checked = reader.check_id(policy).inspect_err(|why| {
            (self.traffic).count(now, &mut policy.meter, None, Answer::Reject(*why));
        });
        checked.is_ok()
    }

    /// The reply is the value for `hit` and `stale`, the placeholder or nil for `null`, an error for
    /// `failed`, and otherwise nil. It never writes.
    pub fn plain_read(
        &mut self,
        now: Now,
        reader: &mut Reader,
        state: KeyState,
        caller: PlainCaller,
    ) -> Outcome {
        let (key, connection) = (reader.key, caller.connection);
        // An id that the gate would reject must not use up flights and places.
        let is_junk = reader.would_reject && self.policies[reader.policy].policy.enforce;
        let hash = self.plain.hash(key);
        let is_echo = self.plain.patience.take_echo(now.mono, connection, hash);
        let may_load = self.primary && !caller.cannot_load && !is_junk && !is_echo;
        let (outcome, asker) = if may_load && self.may_be_gone(now, reader, state) {
            (
                Outcome::Answer(self.read_without_lease(now, reader, KeyState::Missing)),
                Asker::New,
            )
        } else if may_load && !self.must_show_value(now.mono, reader, state) {
            let (options, asker) = self.plain_options(now, reader, state, caller);
            (self.read(now, reader, state, &options).outcome, asker)
        } else {
            (
                Outcome::Answer(self.read_without_lease(now, reader, state)),
                if is_echo { Asker::Echo } else { Asker::New },
            )
        };
        match outcome {
            Outcome::Answer(answer) => {
                self.plain_answered(now.mono, (key, reader.policy), answer, asker);
            }
            Outcome::Parked(waiter) => self.plain.checks.add(Waiting {
                waiter,
                connection,
                key_len: key.name.len(),
            }),
        }
        outcome
    }

    /// Whether an unconfirmed value was withheld from a reader that has set nothing. Its row may have
    /// been deleted, and nothing else would ever replace the value.
    fn may_be_gone(&mut self, now: Now, reader: &Reader, state: KeyState) -> bool {
        let key = reader.key;
        state.value().is_some()
            && self.doubts.cover(key)
            && !self.plain.is_promised(now.mono, key)
            && self.plain.owed.is_owed(now.mono, key)
            && {
                self.meet_some_deadlines(now.mono);
                self.flights.current(now, key, state).is_none()
            }
    }

    fn must_show_value(&self, now: Ms, reader: &Reader, state: KeyState) -> bool {
        let (key, policy) = (reader.key, &self.policies[reader.policy]);
        let was_just_set =
            || self.lifetimes.delays_refresh(now, policy, key) && !self.doubts.cover(key);
        state.value().is_some() && (self.plain.is_promised(now, key) || was_just_set())
    }

    fn read_without_lease(&mut self, now: Now, reader: &Reader, state: KeyState) -> Answer {
        let answer = match state {
            KeyState::Value { expires_at, .. } => self.age_of(now, reader, expires_at).answer,
            KeyState::Null { .. } => Answer::Null,
            _ => Answer::Unleased,
        };
        if !reader.turned_hot {
            self.traffic.add_heat_quietly(now.mono, reader.key);
        }
        let meter = &mut self.policies[reader.policy].meter;
        self.traffic.count(now.mono, meter, None, answer);
        answer
    }

    fn plain_options(
        &mut self,
        now: Now,
        reader: &Reader,
        state: KeyState,
        caller: PlainCaller,
    ) -> (ReadOptions, Asker) {
        let mut options = ReadOptions {
            connection: Some(caller.connection),
            plain: true,
            ..ReadOptions::default()
        };
        if !state.is_miss() {
            return (options, Asker::New);
        }
        self.meet_some_deadlines(now.mono);
        let flight = self.flights.current(now, reader.key, state);
        let lease = flight.and_then(|flight| self.flights.implied_lease(flight));
        let (policy, patience) = (&self.policies[reader.policy], &self.plain.patience);
        let account = policy.account(reader.key.name);
        let is_repeat = lease.is_some_and(|(_, holder)| holder == caller.connection)
            && patience.asks_twice(now.mono, caller.connection, account);
        let mut is_overdue = false;
        if !caller.caches_replies && !is_repeat && patience.may_wait(now.mono, caller.connection) {
            let age = lease.map(|(granted_at, _)| now.mono - granted_at);
            let wait = policy.wait_for_lease(age, patience.leaves_keys_unset(now.mono, account));
            (options.wait, is_overdue) = (wait.unwrap_or(0), wait.is_none());
        }
        // A key that is read again and again, and never set, goes on passing.
        if is_overdue || self.passes.get(now.mono, reader.key).is_some() {
            let until = self.start_passing(now.mono, reader.key, reader.policy);
            flight.inspect(|flight| self.flights.pass_and_settle(now.mono, *flight, until));
        }
        if is_overdue {
            options.wait = self.policies[reader.policy].policy.plain_wait;
        }
        (options, if is_repeat { Asker::Again } else { Asker::New })
    }

    /// For a cold plain reader that can have no lease, and waits no longer.
    pub(in crate::engine) fn plain_without_lease(
        &mut self,
        now: Ms,
        policy: PolicyId,
        flight: Option<FlightId>,
        lacks_place: bool,
    ) -> Answer {
        if lacks_place {
            if self.policies[policy].policy.max_wait > 0 {
                return self.shed(now, (policy, self.policies[policy].policy.ceiling), flight);
            }
            self.policies[policy].meter.note(Event::OverCeiling);
        }
        Answer::Unleased
    }

    /// Learns from a plain wait that has ended with no value, and gives its answer.
    pub(in crate::engine) fn plain_released(
        &mut self,
        now: Ms,
        waiter: &Waiter,
        why: Release,
    ) -> Answer {
        let (policy, connection) = (waiter.policy, waiter.options.connection.unwrap_or_default());
        match why {
            Release::NoSet { loader } => self.learn_from_missing_set(now, waiter, loader),
            Release::SlowLoad | Release::SentMore { .. } => {
                self.plain.patience.waited_in_vain(now, connection, None);
            }
            // With `MAXWAIT` the ceiling is to hold even when the database has turned slow.
            Release::NoPlace if self.policies[policy].policy.max_wait == 0 => {
                self.flights.shorten_places(now, policy);
            }
            Release::NoPlace => {}
        }
        let lacks_place = matches!(
            why,
            Release::NoPlace | Release::SentMore { lacks_place: true }
        );
        self.plain_without_lease(now, policy, None, lacks_place)
    }

    /// `loader` is the connection whose `SET` the waiter has not seen.
    fn learn_from_missing_set(&mut self, now: Ms, waiter: &Waiter, loader: u64) {
        let (key, policy) = (waiter.key.as_ref(), waiter.policy);
        let connection = waiter.options.connection.unwrap_or_default();
        let account = self.policies[policy].account(key.name);
        let (for_itself, hash) = (
            (loader == connection).then_some(account),
            self.plain.hash(key),
        );
        self.plain.patience.key_was_not_set(now, account, hash);
        // A wait that was cut short says nothing of the connection.
        if for_itself.is_some() || waiter.options.wait >= self.policies[policy].policy.plain_wait {
            (self.plain.patience).waited_in_vain(now, connection, for_itself);
        }
    }

    /// A connection of a [`crate::engine::Task::CheckConnections`] has sent more commands.
    pub fn connection_sent_more(&mut self, waiting: Waiting) {
        self.flights.release_sender(waiting.waiter);
    }

    /// Writes are paused, so no `SET` can come. At a failover the wait would end in an error.
    pub fn stop_plain_wait(&mut self, waiting: Waiting) {
        self.flights.release_at_once(waiting.waiter);
    }

    /// Makes a waiter's answer one that [`Self::plain_read`] could have given.
    pub(in crate::engine) fn plain_woken(&mut self, now: Ms, waiter: &Waiter, woken: &mut Woken) {
        // Under a `LEASE` that is shorter than `PLAINWAIT`, this is how a wait comes to nothing.
        if let (Some(loader), Answer::Load(_)) = (waiter.outlasted, woken.answer) {
            self.learn_from_missing_set(now, waiter, loader);
        }
        match woken.answer {
            Answer::Busy(_) => woken.answer = Answer::Unleased,
            Answer::Null => {
                woken.row = Some(Rc::new(Row {
                    value: self.policies[waiter.policy]
                        .policy
                        .placeholder()
                        .map(Box::from),
                    fresh_until: 0,
                    tags: Box::default(),
                }));
            }
            _ => {}
        }
        let key = waiter.key.as_ref();
        let connection = waiter.options.connection.unwrap_or_default();
        // It has just been found to wait for itself, since it would not have waited otherwise.
        let asker = match self.plain.patience.has_waited_for_itself(now, connection) {
            true => Asker::Again,
            false => Asker::New,
        };
        self.plain_answered(now, (key, waiter.policy), woken.answer, asker);
    }

    /// Notes that a `SET` is to come, if the reader has got nil.
    fn plain_answered(
        &mut self,
        now: Ms,
        (key, id): (KeyRef, PolicyId),
        answer: Answer,
        asker: Asker,
    ) {
        let policy = &mut self.policies[id];
        match answer {
            Answer::Load(token) | Answer::Refresh(token) => {
                self.flights.set_short_place(token, policy.short_place());
            }
            Answer::Unleased => policy.meter.note(Event::Unleased),
            Answer::Null if policy.policy.absent.is_none() => {}
            _ => return,
        }
        let longest = policy.policy.lease + policy.policy.drain;
        let expected = Expected {
            likely_by: now + LEAST_FENCE.max(2 * policy.overdue_after()),
            overdue_at: match asker {
                // It is counted for one usual load, in case it is a real reader after all.
                Asker::Echo => now + longest.min(policy.overdue_after() + USUAL_DELAY),
                _ => now + longest,
            },
        };
        let owner = (&self.budget, policy.account(key.name));
        if self.primary && !self.plain.owed.add(now, owner, key, (expected, asker)) {
            self.overflows.record(now, policy, Table::OwedSets);
        }
    }
}
