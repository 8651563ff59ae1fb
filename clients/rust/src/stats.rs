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

#[derive(Clone, Copy)]
pub(crate) enum Count {
    Hits,
    Stale,
    Nulls,
    Loads,
    Fallbacks,
    Rejected,
    Failed,
    Deadlines,
    Waits,
    Refreshes,
    LoadErrors,
    FillsRefused,
    DecodeErrors,
    LocalValues,
    LocalNulls,
}

impl Count {
    /// A local hit is counted by what it found, and a deadline once for its whole page.
    pub fn of(outcome: Outcome) -> Option<Self> {
        Some(match outcome {
            Outcome::Hit => Self::Hits,
            Outcome::Null => Self::Nulls,
            Outcome::Stale => Self::Stale,
            Outcome::Load => Self::Loads,
            Outcome::Fallback => Self::Fallbacks,
            Outcome::Rejected => Self::Rejected,
            Outcome::Failed => Self::Failed,
            Outcome::Local | Outcome::Deadline => return None,
        })
    }
}

/// Each thread counts for itself, so that hits on different cores share no cache line.
#[derive(Default)]
pub(crate) struct Counters(ThreadLocal<CachePadded<[AtomicU64; Count::LocalNulls as usize + 1]>>);

impl Counters {
    pub fn add(&self, count: Count) {
        self.0.get_or_default()[count as usize].fetch_add(1, Ordering::Relaxed);
    }

    pub fn stats(&self, local_bytes: u64) -> Stats {
        let sum = |count: Count| -> u64 {
            let threads = self.0.iter().map(|counts| &counts[count as usize]);
            threads.map(|count| count.load(Ordering::Relaxed)).sum()
        };
        let (local_values, local_nulls) = (sum(Count::LocalValues), sum(Count::LocalNulls));
        Stats {
            hits: sum(Count::Hits) + local_values,
            stale: sum(Count::Stale),
            nulls: sum(Count::Nulls) + local_nulls,
            loads: sum(Count::Loads),
            fallbacks: sum(Count::Fallbacks),
            rejected: sum(Count::Rejected),
            failed: sum(Count::Failed),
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
