//! Promise 3, and the truth of each answer: nobody waits or is turned away without a cause.

use cacheguard::engine::time::Ms;
use cacheguard::engine::watch::Event as Counter;
use cacheguard::engine::{Answer, KeyState, ReadOptions};
use cacheguard::node::ClientId;

use super::gate::Passage;
use super::{Grant, Oracle, Parked, Standing};
use crate::server::{KeyId, Outcome, Reply, Version, state_of};

/// The longest backoff, and the longest pause for a reader that is shed.
const LONGEST_RETRY: Ms = 5000;

impl Oracle {
    pub(super) fn read(&mut self, key: KeyId, options: ReadOptions, reply: Reply) {
        let passage = self.check_gate(key, reply, false);
        let audited = passage == Passage::Audited;
        let answer = match reply.outcome {
            Outcome::Answer(answer) => answer,
            Outcome::Parked(id) => return self.park(id, key, options, audited),
            Outcome::WrongType => return self.check_wrong_type(key),
        };
        self.counts.add_read(answer.name());
        if passage == Passage::Rejected {
            return;
        }
        let ledger = &self.keys[key];
        let (state, stale) = (state_of(&ledger.entry), ledger.is_stale(self.now));
        let truthful = match answer {
            Answer::Hit => state.value().is_some() && !stale,
            Answer::Stale => stale,
            Answer::Refresh(_) => {
                // The same read may have given the value `HOTTTL`, which hides that it was due.
                let was_due = self.refresh_may_be_due(key) || ledger.rules.has_hot_ttl;
                state.value().is_some() && (options.refresh || was_due)
            }
            Answer::Null => matches!(state, KeyState::Null { .. }),
            Answer::Load(_) => state.is_miss(),
            Answer::Busy(ms) => {
                state.is_miss()
                    && (1..=100).contains(&ms)
                    && (options.wait == 0 || self.small_tables)
            }
            Answer::Failed(ms) => {
                state.is_miss()
                    && (1..=LONGEST_RETRY).contains(&ms)
                    && (self.may_back_off(key, ms) || self.may_shed_at_once(key, options))
            }
            Answer::Reject(_) | Answer::Ask | Answer::Unleased | Answer::Queued => false,
        };
        assert!(truthful, "promise 3: {answer:?} for {state:?}");
        self.check_value_and_fresh(key, answer, reply);
        let placed = self.inherited(options).must_cover(ledger.rules);
        match answer {
            Answer::Load(token) | Answer::Refresh(token) => {
                self.check_nobody_is_passed_over(key, options, self.parked.len());
                self.granted(key, token, options, audited);
            }
            Answer::Busy(_) => {
                self.check_cold_refusal(key, placed);
                self.counts.add(Counter::Overflow, options.wait > 0);
            }
            Answer::Failed(ms) => self.counts.add(Counter::Shed, !self.may_back_off(key, ms)),
            Answer::Stale | Answer::Hit if stale || options.refresh => {
                self.check_no_refresh(key, placed);
            }
            _ => {}
        }
    }

    fn park(&mut self, id: ClientId, key: KeyId, options: ReadOptions, audited: bool) {
        let ledger = &self.keys[key];
        assert!(options.wait > 0 && state_of(&ledger.entry).is_miss());
        self.check_cold_refusal(key, self.inherited(options).must_cover(ledger.rules));
        self.parked.push(Parked {
            id,
            key,
            options,
            audited,
            since: self.now.mono,
            oldest_version: ledger.oldest_version,
            changes: ledger.changes,
            may_be_sent_away: self.lacks_proof_of_slot(key),
            may_be_shed_after: self.longest_wait(key, options),
            shed_by: None,
            fresh_until: 0,
        });
    }

    /// Gives the waiter and how many are older.
    pub(super) fn unpark(&mut self, id: ClientId) -> (Parked, usize) {
        let rank = self.parked.iter().position(|parked| parked.id == id);
        let rank = rank.expect("promise 3: a reader is answered once");
        (self.parked.remove(rank), rank)
    }

    pub(super) fn woken(
        &mut self,
        id: ClientId,
        answer: Answer,
        version: Option<Version>,
        fresh: Option<Ms>,
    ) {
        let (parked, rank) = self.unpark(id);
        self.counts.add_read(answer.name());
        let (now, ledger) = (self.now.mono, &self.keys[parked.key]);
        let row = match answer {
            Answer::Hit | Answer::Stale | Answer::Refresh(_) => Some(version),
            Answer::Null => Some(ledger.last_absent),
            _ => None,
        };
        assert!(
            row.is_none_or(|version| version >= Some(parked.oldest_version)),
            "promise 2: {answer:?} of {version:?} predates {parked:?}"
        );
        let longest_fresh = match answer {
            Answer::Hit | Answer::Null => {
                let is_stored = ledger.entry.is_some_and(|entry| entry.version() == version);
                let stored = if is_stored {
                    ledger.time_left(self.now)
                } else {
                    0
                };
                stored.max(parked.fresh_until.saturating_sub(now))
            }
            _ => 0,
        };
        assert!(
            fresh.is_none_or(|fresh| fresh.min(Ms::MAX - now) <= longest_fresh),
            "META: {answer:?} for {parked:?} is fresh for {fresh:?}"
        );
        let (waited, changed) = (now - parked.since, parked.changes != ledger.changes);
        match answer {
            Answer::Load(token) | Answer::Refresh(token) => {
                if !changed {
                    self.check_nobody_is_passed_over(parked.key, parked.options, rank);
                }
                let audited = parked.audited && matches!(answer, Answer::Load(_));
                self.granted(parked.key, token, parked.options, audited);
            }
            Answer::Busy(_) => assert!(
                waited > parked.options.wait
                    || self.small_tables
                    || parked.may_be_sent_away
                    || (self.cluster && changed)
                    || matches!(state_of(&ledger.entry), KeyState::Other { .. }),
                "promise 3: {parked:?} was sent away early"
            ),
            Answer::Failed(_) => assert!(
                ledger.last_failure >= Some(parked.since)
                    || (changed && self.may_back_off(parked.key, 0))
                    // One that starts over is judged as a new reader.
                    || (parked.may_be_shed_after).is_some_and(|limit| waited > limit || changed),
                "promise 3: {parked:?} has neither seen a load fail nor waited too long"
            ),
            _ => {}
        }
    }

    pub(super) fn check_nobody_is_stranded(&self) {
        for parked in &self.parked {
            assert!(
                self.primary && self.now.mono <= parked.since + parked.options.wait,
                "promise 3: {parked:?} is overdue"
            );
            let ledger = &self.keys[parked.key];
            // A void lease still answers those that joined it.
            let in_the_way = |grant: &Grant| {
                grant.standing != Standing::Void || parked.changes != ledger.changes
            };
            let placed = self.inherited(parked.options).must_cover(ledger.rules);
            assert!(
                self.has_lease(parked.key, in_the_way)
                    || (!placed && self.ceiling_may_be_reached(parked.key)),
                "promise 3: {parked:?} waits for nothing"
            );
        }
    }

    /// A lease goes to the oldest waiter, except that those with a place come first.
    fn check_nobody_is_passed_over(&self, key: KeyId, options: ReadOptions, older: usize) {
        let ledger = &self.keys[key];
        let placed = self.inherited(options).may_cover(ledger.rules);
        let passed_over = self.parked[..older].iter().find(|parked| {
            let waited = self.now.mono - parked.since;
            (parked.key, parked.changes) == (key, ledger.changes)
                && waited <= parked.options.wait
                && parked.may_be_shed_after.is_none_or(|limit| waited <= limit)
                && !parked.may_be_sent_away
                && (!placed || self.inherited(parked.options).must_cover(ledger.rules))
        });
        assert!(
            passed_over.is_none() || ledger.passing.is_possible(self.now.mono),
            "promise 3: {passed_over:?} was passed over"
        );
    }

    /// After a change the next reader loads at once: it never waits for a void lease.
    fn check_cold_refusal(&self, key: KeyId, placed: bool) {
        assert!(
            self.may_refuse_lease(key, placed, |grant| grant.may_be_good(self.now.mono)),
            "promise 3: a cold reader got no lease, and nobody else has it"
        );
    }

    /// A read does not compare a value's bytes, so it may take an overtaken lease for a good one.
    pub(super) fn check_no_refresh(&self, key: KeyId, placed: bool) {
        assert!(
            self.may_back_off(key, 0)
                || self.may_refuse_lease(key, placed, |grant| grant.standing != Standing::Void),
            "promise 3: nobody refreshes the value"
        );
    }

    /// While the timer is behind, the engine may be keeping the lease for a waiter.
    fn may_refuse_lease(
        &self,
        key: KeyId,
        placed: bool,
        in_the_way: impl Fn(&Grant) -> bool,
    ) -> bool {
        !self.settled
            || self.small_tables
            || (self.has_lease(key, in_the_way)
                && !self.keys[key].passing.is_certain(self.now.mono))
            || (!placed && self.ceiling_may_be_reached(key))
    }

    pub(super) fn has_lease(&self, key: KeyId, counts: impl Fn(&Grant) -> bool) -> bool {
        let mut grants = self.keys[key].grants.iter();
        grants.any(|grant| grant.is_leased(self.now.mono) && counts(grant))
    }

    fn may_back_off(&self, key: KeyId, for_another: Ms) -> bool {
        let failed_at = self.keys[key].last_failure;
        failed_at.is_some_and(|at| self.now.mono + for_another <= at + LONGEST_RETRY)
    }
}
