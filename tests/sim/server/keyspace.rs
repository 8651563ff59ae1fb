//! Keys and what they hold.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use cacheguard::engine::budget::{Account, Charge, Usage};
use cacheguard::engine::tags::TagSet;
use cacheguard::engine::time::Ms;
use cacheguard::engine::{Key, KeyState, Marker};

/// A key's position in the keyspace, whether or not it holds anything.
pub type KeyId = usize;

/// The version of the row that a value was made from.
pub type Version = u64;

pub fn version(bytes: &[u8]) -> Version {
    Version::from_be_bytes(bytes.try_into().expect("a value is a version"))
}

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

/// An entry does not say when its null was stored.
pub fn state_of(entry: &Option<Entry>) -> KeyState<'_> {
    let Some(Entry {
        content,
        expires_at,
    }) = entry
    else {
        return KeyState::Missing;
    };
    let expires_at = *expires_at;
    match content {
        Content::Value(bytes) => KeyState::Value { bytes, expires_at },
        Content::Null => KeyState::Null {
            expires_at,
            stored_at: 0,
        },
        Content::Loading(id) => KeyState::Loading {
            id: *id,
            expires_at,
        },
        Content::Hash => KeyState::Other { expires_at },
    }
}

pub struct Keyspace {
    ids: HashMap<Key, KeyId>,
    pub names: Vec<Key>,
    entries: Vec<Option<Entry>>,
    /// The monotonic clock, and what it showed as each key was written.
    pub now: Ms,
    stored_at: Vec<Ms>,
    /// What each key's marker takes from the budget.
    charges: Vec<Option<Charge>>,
    tags: Vec<Option<Rc<TagSet>>>,
    /// With lazy freeing: the tags of values that are gone, until the module drops them.
    pub freed: Option<Vec<Rc<TagSet>>>,
    usage: Arc<Usage>,
}

impl Keyspace {
    pub fn new(usage: Arc<Usage>, now: Ms) -> Self {
        Self {
            ids: HashMap::new(),
            names: Vec::new(),
            entries: Vec::new(),
            now,
            stored_at: Vec::new(),
            charges: Vec::new(),
            tags: Vec::new(),
            freed: None,
            usage,
        }
    }

    pub fn id(&mut self, key: Key) -> KeyId {
        *self.ids.entry(key).or_insert_with_key(|key| {
            self.names.push(key.clone());
            self.entries.push(None);
            self.stored_at.push(0);
            self.charges.push(None);
            self.tags.push(None);
            self.names.len() - 1
        })
    }

    /// Does not look at the expiry time.
    pub fn get(&self, key: KeyId) -> Option<Entry> {
        self.entries[key]
    }

    pub fn stored_at(&self, key: KeyId) -> Ms {
        self.stored_at[key]
    }

    pub fn null_markers(&self) -> u64 {
        self.usage.null_markers()
    }

    pub fn tags(&self, key: KeyId) -> Option<Rc<TagSet>> {
        self.tags[key].clone()
    }

    pub fn set_expiry(&mut self, key: KeyId, expires_at: Option<Ms>) {
        if let Some(entry) = &mut self.entries[key] {
            entry.expires_at = expires_at;
        }
    }

    /// A tagged null is charged to the budget through its tags.
    pub fn put_tagged(&mut self, key: KeyId, entry: Entry, tags: TagSet) {
        self.put(key, None, None);
        (self.entries[key], self.tags[key]) = (Some(entry), Some(Rc::new(tags)));
    }

    pub fn rename(&mut self, from: KeyId, to: KeyId) {
        self.put(to, None, None);
        self.entries.swap(from, to);
        self.stored_at.swap(from, to);
        self.charges.swap(from, to);
        self.tags.swap(from, to);
    }

    /// `account` is the one that the module names for a marker of its own.
    pub fn put(&mut self, key: KeyId, entry: Option<Entry>, account: Option<Account>) {
        let marker = |entry: Option<Entry>| match entry?.content {
            Content::Null => Some(Marker::Null),
            Content::Loading(id) => Some(Marker::Loading(id)),
            _ => None,
        };
        let new = marker(entry);
        (self.entries[key], self.stored_at[key]) = (entry, self.now);
        if let (Some(tags), Some(freed)) = (self.tags[key].take(), &mut self.freed) {
            freed.push(tags);
        }

        let name = &self.names[key].name;
        let account = account.unwrap_or_else(|| Account::of_key(name));
        let charge = new.map(|marker| Charge::of_marker(marker, account, name.len()));
        charge.inspect(|charge| self.usage.add(*charge));
        if let Some(old) = std::mem::replace(&mut self.charges[key], charge) {
            self.usage.remove(old);
        }
    }
}
