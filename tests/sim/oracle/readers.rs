//! Promise 3, and the truth of each answer: nobody waits or is turned away without a cause.

use cacheguard::engine::time::Ms;
use cacheguard::engine::{Answer, KeyState, ReadOptions};
use cacheguard::node::ClientId;

use super::{Grant, Oracle, Parked, Standing};
use crate::server::{KeyId, Outcome, Version, state_of};

const LONGEST_BACKOFF: Ms = 5000;

impl Oracle {
    pub(super) fn read(&mut self, key: KeyId, options: ReadOptions, outcome: Outcome) {
        let answer = match outcome {
            Outcome::Answer(answer) => answer,
            Outcome::Parked(id) => return self.park(id, key, options),
        };
        let ledger = &self.keys[key];
        let state = state_of(&ledger.entry);
        let stale = matches!(state, KeyState::Value { expires_at: Some(at), .. }
            if ledger.rules.stale > 0 && at <= self.now.unix + ledger.rules.stale);
        let truthful = match answer {
            Answer::Hit => state.value().is_some() && !stale,
            Answer::Stale => stale,
            Answer::Refresh(_) => state.value().is_some(),
            Answer::Null => matches!(state, KeyState::Null { .. }),
            Answer::Load(_) => state.is_miss(),
            Answer::Busy(ms) => {
                state.is_miss()
                    && (1..=100).contains(&ms)
                    && (options.wait == 0 || self.few_flights)
            }
            Answer::Failed(ms) => state.is_miss() && ms > 0 && self.may_back_off(key, ms),
            Answer::Reject(_) | Answer::Ask => false,
        };
        assert!(truthful, "promise 3: {answer:?} for {state:?}");
        match answer {
            Answer::Load(token) | Answer::Refresh(token) => {
                self.check_no_line_is_jumped(key, self.parked.len());
                self.granted(key, token, options);
            }
            Answer::Busy(_) => self.check_cold_refusal(key),
            Answer::Stale | Answer::Hit if stale || options.refresh => self.check_no_refresh(key),
            _ => {}
        }
    }

    fn park(&mut self, id: ClientId, key: KeyId, options: ReadOptions) {
        let ledger = &self.keys[key];
        assert!(options.wait > 0 && state_of(&ledger.entry).is_miss());
        self.check_cold_refusal(key);
        self.parked.push(Parked {
            id,
            key,
            options,
            until: self.now.mono + options.wait,
            floor: ledger.floor,
            era: ledger.era,
            adrift: self.lacks_proof_of_slot(key),
        });
    }

    /// Gives the waiter and how many are older.
    pub(super) fn unpark(&mut self, id: ClientId) -> (Parked, usize) {
        let rank = self.parked.iter().position(|parked| parked.id == id);
        let rank = rank.expect("promise 3: a reader is answered once");
        (self.parked.remove(rank), rank)
    }

    pub(super) fn woken(&mut self, id: ClientId, answer: Answer, version: Option<Version>) {
        let (parked, rank) = self.unpark(id);
        let ledger = &self.keys[parked.key];
        let version = match answer {
            Answer::Hit | Answer::Stale | Answer::Refresh(_) => Some(version),
            Answer::Null => Some(ledger.last_absent),
            _ => None,
        };
        assert!(
            version.is_none_or(|version| version >= Some(parked.floor)),
            "promise 2: {answer:?} of {version:?} predates {parked:?}"
        );
        match answer {
            Answer::Load(token) | Answer::Refresh(token) => {
                if parked.era == ledger.era {
                    self.check_no_line_is_jumped(parked.key, rank);
                }
                self.granted(parked.key, token, parked.options);
            }
            Answer::Busy(_) => assert!(
                self.now.mono > parked.until
                    || self.few_flights
                    || parked.adrift
                    || (self.cluster && ledger.era != parked.era)
                    || matches!(state_of(&ledger.entry), KeyState::Other { .. }),
                "promise 3: {parked:?} was sent away early"
            ),
            Answer::Failed(_) => assert!(
                ledger.last_failure.is_some(),
                "promise 3: no load has failed {parked:?}"
            ),
            _ => {}
        }
    }

    pub(super) fn check_nobody_is_stranded(&self) {
        for parked in &self.parked {
            assert!(
                self.now.mono <= parked.until,
                "promise 3: {parked:?} is overdue"
            );
            // A void lease still answers those that joined it.
            let in_the_way = |grant: &Grant| {
                grant.standing != Standing::Void || parked.era != self.keys[parked.key].era
            };
            assert!(
                self.has_lease(parked.key, in_the_way) || self.ceiling_may_be_reached(parked.key),
                "promise 3: {parked:?} waits for nothing"
            );
        }
    }

    fn check_no_line_is_jumped(&self, key: KeyId, older: usize) {
        let jumped = self.parked[..older].iter().find(|parked| {
            (parked.key, parked.era) == (key, self.keys[key].era)
                && self.now.mono <= parked.until
                && !parked.adrift
        });
        assert!(jumped.is_none(), "promise 3: {jumped:?} was passed over");
    }

    /// After a change the next reader loads at once: it never waits for a void lease.
    fn check_cold_refusal(&self, key: KeyId) {
        assert!(
            self.may_refuse_lease(key, |grant| grant.may_be_good(self.now.mono)),
            "promise 3: a cold reader got no lease, and nobody else has it"
        );
    }

    /// A read does not compare a value's bytes, so it may take an overtaken lease for a good one.
    fn check_no_refresh(&self, key: KeyId) {
        assert!(
            self.may_back_off(key, 0)
                || self.may_refuse_lease(key, |grant| grant.standing != Standing::Void),
            "promise 3: nobody refreshes the value"
        );
    }

    /// While the timer is behind, the engine may be keeping the lease for a waiter.
    fn may_refuse_lease(&self, key: KeyId, in_the_way: impl Fn(&Grant) -> bool) -> bool {
        !self.settled
            || self.few_flights
            || self.has_lease(key, in_the_way)
            || self.ceiling_may_be_reached(key)
    }

    fn has_lease(&self, key: KeyId, counts: impl Fn(&Grant) -> bool) -> bool {
        let mut grants = self.keys[key].grants.iter();
        grants.any(|grant| grant.is_leased(self.now.mono) && counts(grant))
    }

    fn may_back_off(&self, key: KeyId, for_another: Ms) -> bool {
        let failed_at = self.keys[key].last_failure;
        failed_at.is_some_and(|at| self.now.mono + for_another <= at + LONGEST_BACKOFF)
    }
}
