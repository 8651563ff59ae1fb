//! The pause after a failed load.

use super::budget::{Account, Budget, Kind};
use super::expiring::ExpiringMap;
use super::fingerprint::{Compare, Fingerprint};
use super::flushes::Databases;
use super::time::{Ms, Now};
use super::{KeyRef, KeyState};

const LONGEST_PAUSE: Ms = 5000;
/// A key that nobody tries again this long after its pause starts afresh.
const REMEMBERED: Ms = 10_000;

pub(super) struct Backoff {
    /// In a row.
    pub failures: u32,
    pub retry_at: Ms,
    pub fingerprint: Fingerprint,
}

/// The pause that follows `failures` in a row, if the first is followed by `first`.
pub(super) fn pause_after(failures: u32, first: Ms) -> Ms {
    let doubled = first << failures.saturating_sub(1).min(LONGEST_PAUSE.ilog2() + 1);
    doubled.min(LONGEST_PAUSE.max(first))
}

pub(super) struct Backoffs(ExpiringMap<Backoff>);

impl Backoffs {
    pub fn new() -> Self {
        Self(ExpiringMap::new(Kind::Backoff))
    }

    /// False if a pause that is not over was dropped for want of room.
    pub fn start(
        &mut self,
        now: Ms,
        budget: &Budget,
        account: Account,
        key: KeyRef,
        backoff: Backoff,
    ) -> bool {
        let (entry, mut fitted) = ((backoff.retry_at + REMEMBERED, backoff), true);
        self.0.insert(budget, account, key, entry, |_, until| {
            fitted &= until - REMEMBERED <= now;
        });
        fitted
    }

    /// What is left of the key's pause. A key that has been written since has none.
    pub fn left(&mut self, now: Now, key: KeyRef, state: KeyState) -> Option<Ms> {
        let (_, backoff) = self.0.get(now.mono, key)?;
        let before = backoff.fingerprint;
        let unwritten = match (before.is_value(), state.is_miss()) {
            (true, true) => before.expires_at.is_some_and(|at| at <= now.unix),
            (true, false) => before.has_content(state, Compare::Length),
            (false, missing) => missing,
        };
        if unwritten {
            return backoff
                .retry_at
                .checked_sub(now.mono)
                .filter(|left| *left > 0);
        }
        self.end(key);
        None
    }

    /// Forgets the key's run of failures, and gives its length.
    #[inline]
    pub fn end(&mut self, key: KeyRef) -> u32 {
        self.0.remove(key).map_or(0, |backoff| backoff.failures)
    }

    pub fn end_in(&mut self, databases: Databases) {
        self.0.flush(databases);
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn remove_ended(&mut self, now: Ms) {
        self.0.remove_ended(now);
    }
}
