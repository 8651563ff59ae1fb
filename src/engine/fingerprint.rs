//! What a key held when a load of it began.
//!
//! Only string writes are reported to the engine. Every other change (`DEL`, `RENAME`, expiry,
//! eviction, a lost slot) is found by comparing the key with its fingerprint.

use siphasher::sip::SipHasher13;

use super::KeyState;
use super::time::Ms;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    Missing,
    Loading { id: u64 },
    Value { hash: u64, len: usize },
}

impl Content {
    /// `state` is a value or a miss: no flight opens on anything else.
    fn of(state: KeyState) -> Self {
        match state {
            KeyState::Value { bytes, .. } => Self::Value {
                hash: SipHasher13::new().hash(bytes),
                len: bytes.len(),
            },
            KeyState::Loading { id, .. } => Self::Loading { id },
            _ => Self::Missing,
        }
    }
}

/// How closely to compare a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Compare {
    /// Enough for a read, which then need not hash the value.
    Length,
    Bytes,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Fingerprint {
    pub content: Content,
    pub expires_at: Option<Ms>,
}

impl Fingerprint {
    pub fn of(state: KeyState) -> Self {
        Self {
            content: Content::of(state),
            expires_at: state.expires_at(),
        }
    }

    pub fn is_value(&self) -> bool {
        matches!(self.content, Content::Value { .. })
    }

    /// Leaves the expiry time aside.
    pub fn has_content(&self, state: KeyState, compare: Compare) -> bool {
        match (self.content, state) {
            (Content::Value { len, .. }, KeyState::Value { bytes, .. }) => {
                len == bytes.len()
                    && (compare == Compare::Length || self.content == Content::of(state))
            }
            _ => state.is_miss() && self.content == Content::of(state),
        }
    }

    /// Takes over the key's expiry time, unless that amounts to an invalidation.
    ///
    /// Readers that slide a TTL change the expiry time after every read, and say nothing about the
    /// row. But an expiry that is brought forward to within the lease, or that turns a fresh value
    /// stale, is a way to delete it.
    pub fn follow_expiry(
        &mut self,
        unix: Ms,
        expires_at: Option<Ms>,
        lease_left: Ms,
        stale: Ms,
    ) -> bool {
        let (was, at) = (
            self.expires_at.unwrap_or(Ms::MAX),
            expires_at.unwrap_or(Ms::MAX),
        );
        let turned_stale = self.is_value() && at <= unix + stale && was > unix + stale;
        self.expires_at = expires_at;
        at >= was || (at > unix + lease_left && !turned_stale)
    }
}
