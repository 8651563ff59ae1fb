//! What a reader is told.

use super::Token;
use super::time::Ms;
use super::watch::Status;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Hit,
    Stale,
    Refresh(Token),
    Load(Token),
    Null,
    /// How long to pause before asking again.
    Busy(Ms),
    /// How long until a load is allowed again.
    Failed(Ms),
    Reject(Rejection),
    /// For `CG.READ`: only `CG.GET` can answer.
    Ask,
    /// For a plain `GET`: it must load, though it has no lease.
    Unleased,
    /// For a request with an inbox: the answer will come there.
    Queued,
}

impl Answer {
    /// The first element of the reply.
    #[inline]
    pub fn name(&self) -> &'static str {
        let uncounted = || if *self == Self::Ask { "ask" } else { "queued" };
        self.status().map_or_else(uncounted, Status::name)
    }

    pub fn has_token(&self) -> bool {
        matches!(self, Self::Load(_) | Self::Refresh(_))
    }

    /// What it is counted as. `ask` and `queued` are not counted, since another answer follows.
    #[inline]
    pub(super) fn status(&self) -> Option<Status> {
        Some(match self {
            Self::Hit => Status::Hit,
            Self::Stale => Status::Stale,
            Self::Refresh(_) => Status::Refresh,
            Self::Load(_) | Self::Unleased => Status::Load,
            Self::Null => Status::Null,
            Self::Busy(_) => Status::Busy,
            Self::Failed(_) => Status::Failed,
            Self::Reject(_) => Status::Reject,
            Self::Ask | Self::Queued => return None,
        })
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rejection {
    Banned,
    Signature,
    Id,
    Filter,
}

impl Rejection {
    pub fn name(self) -> &'static str {
        match self {
            Self::Banned => "banned",
            Self::Signature => "signature",
            Self::Id => "id",
            Self::Filter => "filter",
        }
    }
}
