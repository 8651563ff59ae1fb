//! What a sabotage test can make the server do wrong.

/// Ways for the server to fail in what it owes the node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    WithholdsStringEvents,
    WithholdsFlushEvents,
    /// A fill is shown the key as it was at its last read.
    HidesChangesFromFills,
    WithholdsDisconnects,
    LosesWakeUps,
    /// The timer is not looked at after a fill.
    ForgetsTheTimerAfterFills,
    IgnoresWithin,
    /// Every read is taken to be `WITHIN` the last load that was granted at once.
    GrantsWithinToAnyone,
    /// `CG.RENEW` of a void token does nothing.
    IgnoresVoidRenewals,
    /// The node is not told that it has become a replica.
    WithholdsDemotions,
    /// A replica ignores `CG.MARKTAGS`.
    IgnoresReplicatedTags,
    /// `RESTORE` takes every payload to be newer than any invalidation.
    TakesPayloadsForNew,
    /// An invalidation is one plain round.
    LeavesOutTheSecondRound,
    /// An invalidation is two plain rounds.
    LeavesOutTheClosing,
    /// Tokens that were granted while a tag was closed are not fenced when it reopens.
    LeavesOutTheSecondFence,
    LeavesOutBothFences,
    /// Confirmations do not say in which run of a node they were made.
    HidesRestarts,
    TakesPassForRelease,
    TakesReleaseForPass,
    IgnoresAge,
    /// `AGE` is taken to be a millisecond less.
    ShortensAge,
    /// `AGE` is taken to be a millisecond more.
    LengthensAge,
    /// The node is not told that its data came from a snapshot.
    WithholdsSnapshotEvents,
    /// The node is told that its link was up at every promotion.
    HidesBrokenLinks,
    /// The node is not told that a replica has connected.
    WithholdsNewReplicas,
    /// A replica ignores `CG.MARKUNCONFIRMED BEGIN`.
    IgnoresBeginningsOfDoubts,
    /// A replica ignores `CG.MARKUNCONFIRMED END`.
    IgnoresEndsOfDoubts,
    SkipsKeysInScans,
    NeverEndsScans,
    /// The node is not told which waiting connections have sent more.
    HidesSenders,
    /// The node is not told of a plain `DEL`.
    WithholdsPlainDeletes,
    /// The node is not told of an `EXISTS`.
    WithholdsExists,
    /// Every plain `GET` seems to come from a new connection.
    ForgetsConnections,
    /// The node is not told that a plain `GET` is in `MULTI` or a pause.
    HidesTransactions,
    /// A plain `SET` is also taken for a `DEL` that came just before it.
    DeletesBeforeSets,
    /// The node is not told of a `DEL` of a key that a client keeps.
    WithholdsDeletions,
    IgnoresCancelsInPolls,
    /// Every poll is taken to have `RENEW 0`.
    RenewsNothing,
}
