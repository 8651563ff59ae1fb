//! The engine's view of the keyspace: what a key holds, and what to write to it.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use siphasher::sip::SipHasher13;

use super::time::Ms;

/// Marker ids leave the top bits free, so that a marker fits in a pointer and a signed integer.
pub const MARKER_ID_MAX: u64 = (1 << 62) - 1;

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
pub enum Seen<'a> {
    Missing,
    Value {
        bytes: &'a [u8],
        expires_at: Option<Ms>,
    },
    Null,
    Loading {
        id: u64,
        expires_at: Option<Ms>,
    },
    /// A list, a hash, a filter and so on.
    Other {
        expires_at: Option<Ms>,
    },
}

impl<'a> Seen<'a> {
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
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Write {
    /// Store the value that came with the call.
    Value {
        expires_at: Option<Ms>,
    },
    Null {
        expires_at: Ms,
    },
    Loading {
        id: u64,
        expires_at: Ms,
    },
    /// Change the expiry time alone.
    Expiry {
        expires_at: Option<Ms>,
    },
    Delete,
}

/// What a key held when its flight last looked.
///
/// Only string writes are reported to the engine. Every other change (`DEL`, `RENAME`, expiry,
/// eviction, a lost slot) is caught by comparing the key with its witness before trusting a flight.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Witness {
    Missing,
    Loading {
        id: u64,
        expires_at: Option<Ms>,
    },
    Value {
        hash: u64,
        len: usize,
        expires_at: Option<Ms>,
    },
}

impl Witness {
    /// `seen` is a value or a miss: no flight opens on anything else.
    pub fn of(seen: Seen) -> Self {
        match seen {
            Seen::Value { bytes, expires_at } => Self::Value {
                hash: SipHasher13::new().hash(bytes),
                len: bytes.len(),
                expires_at,
            },
            Seen::Loading { id, expires_at } => Self::Loading { id, expires_at },
            _ => Self::Missing,
        }
    }

    /// Compares all but a value's bytes, so that a stale read need not hash them.
    pub fn resembles(&self, seen: Seen) -> bool {
        match (*self, seen) {
            (
                Self::Value {
                    len,
                    expires_at: was,
                    ..
                },
                Seen::Value { bytes, expires_at },
            ) => len == bytes.len() && was == expires_at,
            _ => seen.is_miss() && *self == Self::of(seen),
        }
    }

    pub fn matches(&self, seen: Seen) -> bool {
        self.resembles(seen) && *self == Self::of(seen)
    }
}
