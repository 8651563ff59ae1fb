//! The engine's view of the keyspace: what a key holds, and what to write to it.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use super::budget::Account;
use super::time::Ms;

/// Marker ids leave the top bits free, so that a stored marker fits in a signed integer.
pub const MARKER_ID_MAX: u64 = (1 << 62) - 1;
/// The ids that the engine makes are shorter, so that the host can pack a charge beside one. An id
/// need only differ from those that the same key had lately.
pub const OWN_MARKER_ID_MAX: u64 = (1 << 37) - 1;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Key {
    pub db: i32,
    pub name: Rc<[u8]>,
}

/// Hashes as [`Key`] does, to look one up without copying its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KeyRef<'a> {
    pub db: i32,
    pub name: &'a [u8],
}

impl Key {
    pub fn as_ref(&self) -> KeyRef<'_> {
        KeyRef {
            db: self.db,
            name: &self.name,
        }
    }
}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.as_ref().hash(hasher);
    }
}

impl Hash for KeyRef<'_> {
    /// The name comes last, so it needs no length before it.
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_i32(self.db);
        hasher.write(self.name);
    }
}

impl From<KeyRef<'_>> for Key {
    fn from(key: KeyRef) -> Self {
        Self {
            db: key.db,
            name: key.name.into(),
        }
    }
}

impl hashbrown::Equivalent<Key> for KeyRef<'_> {
    fn equivalent(&self, key: &Key) -> bool {
        *self == key.as_ref()
    }
}

/// What a key holds. Expiry times are in Unix milliseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KeyState<'a> {
    Missing,
    Value {
        bytes: &'a [u8],
        expires_at: Option<Ms>,
    },
    Null {
        expires_at: Option<Ms>,
        /// On the monotonic clock: when it was written or loaded here.
        stored_at: Ms,
    },
    Loading {
        id: u64,
        expires_at: Option<Ms>,
    },
    /// A list, a hash, a filter and so on.
    Other {
        expires_at: Option<Ms>,
    },
}

impl<'a> KeyState<'a> {
    pub fn value(&self) -> Option<&'a [u8]> {
        if let Self::Value { bytes, .. } = self {
            Some(bytes)
        } else {
            None
        }
    }

    pub fn is_miss(&self) -> bool {
        matches!(self, Self::Missing | Self::Loading { .. })
    }

    /// A miss borrows nothing from its key.
    pub fn as_miss(&self) -> Option<KeyState<'static>> {
        match *self {
            Self::Missing => Some(KeyState::Missing),
            Self::Loading { id, expires_at } => Some(KeyState::Loading { id, expires_at }),
            _ => None,
        }
    }

    pub fn expires_at(&self) -> Option<Ms> {
        match *self {
            Self::Missing => None,
            Self::Value { expires_at, .. }
            | Self::Null { expires_at, .. }
            | Self::Loading { expires_at, .. }
            | Self::Other { expires_at } => expires_at,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Marker {
    Null,
    /// The id tells one flight's marker from another's. At most [`MARKER_ID_MAX`].
    Loading(u64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Write {
    /// Store the value that came with the call.
    Value {
        expires_at: Option<Ms>,
    },
    /// The marker is charged to `account` for as long as it exists.
    Marker {
        marker: Marker,
        account: Account,
        expires_at: Option<Ms>,
    },
    /// Change the expiry time alone.
    Expiry {
        expires_at: Option<Ms>,
    },
    Delete,
}
