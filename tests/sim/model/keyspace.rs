//! Keys and what they hold.

use std::collections::HashMap;

use cacheguard::engine::time::Ms;
use cacheguard::engine::{Key, Seen};

/// A key's position in the keyspace, whether or not it holds anything.
pub type KeyId = usize;

/// The version of the row that a value was made from.
pub type Version = u64;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Content {
    Value([u8; 8]),
    Null,
    Loading(u64),
    Hash,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Entry {
    pub content: Content,
    pub expires_at: Option<Ms>,
}

impl Entry {
    pub fn value(version: Version, expires_at: Option<Ms>) -> Self {
        Self {
            content: Content::Value(version.to_be_bytes()),
            expires_at,
        }
    }

    pub fn version(&self) -> Option<Version> {
        match self.content {
            Content::Value(bytes) => Some(Version::from_be_bytes(bytes)),
            _ => None,
        }
    }
}

pub fn seen(entry: &Option<Entry>) -> Seen<'_> {
    let Some(Entry {
        content,
        expires_at,
    }) = entry
    else {
        return Seen::Missing;
    };
    let expires_at = *expires_at;
    match content {
        Content::Value(bytes) => Seen::Value { bytes, expires_at },
        Content::Null => Seen::Null,
        Content::Loading(id) => Seen::Loading {
            id: *id,
            expires_at,
        },
        Content::Hash => Seen::Other { expires_at },
    }
}

#[derive(Default)]
pub struct Keyspace {
    ids: HashMap<Key, KeyId>,
    pub names: Vec<Key>,
    entries: Vec<Option<Entry>>,
    pub null_markers: u64,
}

impl Keyspace {
    pub fn id(&mut self, key: Key) -> KeyId {
        *self.ids.entry(key).or_insert_with_key(|key| {
            self.names.push(key.clone());
            self.entries.push(None);
            self.names.len() - 1
        })
    }

    /// Does not look at the expiry time.
    pub fn get(&self, key: KeyId) -> Option<Entry> {
        self.entries[key]
    }

    pub fn put(&mut self, key: KeyId, entry: Option<Entry>) {
        let nulls = |entry: &Option<Entry>| u64::from(seen(entry) == Seen::Null);
        self.null_markers = self.null_markers + nulls(&entry) - nulls(&self.entries[key]);
        self.entries[key] = entry;
    }
}
