//! The things that are counted, under the names that replies and statistics give them.

/// How a read was answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Status {
    Hit,
    Stale,
    Refresh,
    Load,
    Null,
    Busy,
    Failed,
    Reject,
}

impl Status {
    pub const ALL: [Self; 8] = [
        Self::Hit,
        Self::Stale,
        Self::Refresh,
        Self::Load,
        Self::Null,
        Self::Busy,
        Self::Failed,
        Self::Reject,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Hit => "hit",
            Self::Stale => "stale",
            Self::Refresh => "refresh",
            Self::Load => "load",
            Self::Null => "null",
            Self::Busy => "busy",
            Self::Failed => "failed",
            Self::Reject => "reject",
        }
    }
}

/// Something worth counting that is not the answer to a read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Event {
    Fill,
    FillRefused,
    LeaseLapsed,
    /// A miss was let through for want of a usable allow-list.
    GateOpen,
    /// An audited read found a row that the allow-list lacked.
    FalseReject,
    /// A dry run let through a read that it would have rejected.
    WouldReject,
    /// `CG.FAIL` with a known token.
    LoadFailed,
    /// A reader was told `failed` so that it would not wait too long for a place.
    Shed,
    /// Something was refused, dropped or kept inexactly because its table was full.
    Overflow,
    /// `CG.PASS` with a known token.
    Pass,
    /// A plain `GET` got nil without a lease, so its query is neither shared nor counted.
    Unleased,
    /// One of those found no place free under its ceiling.
    OverCeiling,
    /// A millisecond in which an automatic ceiling was full, and more places would not have helped.
    AtLimitMs,
}

impl Event {
    pub const ALL: [Self; 13] = [
        Self::Fill,
        Self::FillRefused,
        Self::LeaseLapsed,
        Self::GateOpen,
        Self::FalseReject,
        Self::WouldReject,
        Self::LoadFailed,
        Self::Shed,
        Self::Overflow,
        Self::Pass,
        Self::Unleased,
        Self::OverCeiling,
        Self::AtLimitMs,
    ];

    /// The field of `CG.STATS`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Fill => "fills",
            Self::FillRefused => "fills_refused",
            Self::LeaseLapsed => "leases_lapsed",
            Self::GateOpen => "gate_open",
            Self::FalseReject => "false_rejects",
            Self::WouldReject => "would_reject",
            Self::LoadFailed => "loads_failed",
            Self::Shed => "shed",
            Self::Overflow => "overflows",
            Self::Pass => "passes",
            Self::Unleased => "unleased",
            Self::OverCeiling => "over_ceiling",
            Self::AtLimitMs => "at_limit_ms",
        }
    }
}
