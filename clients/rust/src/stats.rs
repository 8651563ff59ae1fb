//! Counts of what a guard has done.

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
    /// Commands sent with `WAIT`.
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
