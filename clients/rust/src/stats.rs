//! Counts of what a guard has done.

use std::sync::atomic::{AtomicU64, Ordering};

use crossbeam_utils::CachePadded;
use thread_local::ThreadLocal;

use crate::Outcome;

/// Counts since the guard was built, from [`CacheGuard::stats`](crate::CacheGuard::stats).
///
/// A key that is read counts in at most one of the fields up to `failed`. The rest count events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// Answered with a fresh value, at once or after a wait.
    pub hits: u64,
    /// Answered with a value that was stale, or due for a refresh.
    pub stale: u64,
    /// Known to have no row.
    pub nulls: u64,
    /// Loaded by this reader, with a token.
    pub loads: u64,
    /// Answered by a load with no token, because Redis was down or refused writes.
    pub fallbacks: u64,
    /// Gave [`Error::Rejected`](crate::Error::Rejected), or was absent from a page for that reason.
    pub rejected: u64,
    /// Gave [`Error::LoadFailed`](crate::Error::LoadFailed).
    pub failed: u64,
    /// Reads that reached their deadline.
    pub deadlines: u64,
    /// Times that a reader was queued in the server.
    pub waits: u64,
    /// Refreshes started. One that gives its reader the new value also counts in `loads`.
    pub refreshes: u64,
    /// Calls of a loader that failed.
    pub load_errors: u64,
    /// Fills that stored nothing.
    pub fills_refused: u64,
    /// Cached values that were deleted because the codec could not decode them.
    pub decode_errors: u64,
    /// Answered from the local level. Each also counts in `hits` or `nulls`.
    pub local_hits: u64,
    /// What the local level holds now. This is no count: it also falls.
    pub local_bytes: u64,
}

/// What is counted beside the outcomes, whose counters come first.
#[derive(Clone, Copy)]
pub(crate) enum Count {
    /// Once for a whole page, unlike the outcome.
    Deadlines = Outcome::Deadline as isize + 1,
    Waits,
    Refreshes,
    LoadErrors,
    FillsRefused,
    DecodeErrors,
    LocalValues,
    LocalNulls,
}

/// Each thread counts for itself, so that hits on different cores share no cache line.
#[derive(Default)]
pub(crate) struct Counters(ThreadLocal<CachePadded<[AtomicU64; Count::LocalNulls as usize + 1]>>);

impl Counters {
    /// Takes the number of an [`Outcome`] or a [`Count`].
    pub fn add(&self, index: usize) {
        self.0.get_or_default()[index].fetch_add(1, Ordering::Relaxed);
    }

    pub fn stats(&self, local_bytes: u64) -> Stats {
        let total =
            |i: usize| -> u64 { self.0.iter().map(|it| it[i].load(Ordering::Relaxed)).sum() };
        let sum = |count: Count| total(count as usize);
        let ended = |outcome: Outcome| total(outcome as usize);
        let (local_values, local_nulls) = (sum(Count::LocalValues), sum(Count::LocalNulls));
        Stats {
            hits: ended(Outcome::Hit) + local_values,
            stale: ended(Outcome::Stale),
            nulls: ended(Outcome::Null) + local_nulls,
            loads: ended(Outcome::Load),
            fallbacks: ended(Outcome::Fallback),
            rejected: ended(Outcome::Rejected),
            failed: ended(Outcome::Failed),
            deadlines: sum(Count::Deadlines),
            waits: sum(Count::Waits),
            refreshes: sum(Count::Refreshes),
            load_errors: sum(Count::LoadErrors),
            fills_refused: sum(Count::FillsRefused),
            decode_errors: sum(Count::DecodeErrors),
            local_hits: local_values + local_nulls,
            local_bytes,
        }
    }
}
