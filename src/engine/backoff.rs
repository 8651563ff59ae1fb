//! The pause after a failed load.

use super::key::Witness;
use super::notes::Notes;
use super::time::{Ms, Now};
use super::{Key, KeyRef, Seen};

const LONGEST_PAUSE: Ms = 5000;
/// A key that nobody tries again this long after its pause starts afresh.
const REMEMBERED: Ms = 10_000;

struct Backoff {
    failures: u32,
    retry_at: Ms,
    witness: Witness,
}

#[derive(Default)]
pub(super) struct Backoffs(Notes<Backoff>);

impl Backoffs {
    /// Starts the pause that follows `failures` in a row, and gives its length.
    pub fn start(
        &mut self,
        now: Ms,
        key: KeyRef,
        witness: Witness,
        first: Ms,
        failures: u32,
    ) -> Ms {
        let doubled = first << failures.saturating_sub(1).min(LONGEST_PAUSE.ilog2() + 1);
        let pause = doubled.min(LONGEST_PAUSE.max(first));
        let backoff = Backoff {
            failures,
            retry_at: now + pause,
            witness,
        };
        self.0.put(key, now + pause + REMEMBERED, backoff);
        pause
    }

    /// What is left of the key's pause. A key that has been written since has none.
    pub fn left(&mut self, now: Now, key: KeyRef, seen: Seen) -> Option<Ms> {
        let backoff = self.0.get(now.mono, key)?;
        let unwritten = match backoff.witness {
            Witness::Value { expires_at, .. } if seen.is_miss() => {
                expires_at.is_some_and(|at| at <= now.unix)
            }
            value @ Witness::Value { .. } => value.resembles(seen),
            _ => seen.is_miss(),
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
        self.0.take(key).map_or(0, |backoff| backoff.failures)
    }

    pub fn end_where(&mut self, affected: impl Fn(&Key) -> bool) {
        self.0.retain(|key| !affected(key));
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn forget(&mut self, now: Ms) {
        self.0.forget(now);
    }
}
