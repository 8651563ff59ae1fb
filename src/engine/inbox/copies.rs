//! Which inboxes keep a local copy of which keys, and until when.
//!
//! It has only hashes of the keys, so a long name costs nothing more. A change brings its own name
//! along, and two keys with one hash only lose a copy early.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::num::NonZeroU64;

use foldhash::quality::FixedState;

use super::InboxId;
use crate::engine::KeyRef;
use crate::engine::budget::{Account, Budget, COPIES_PER_CHARGE, Kind, Reservation};
use crate::engine::time::Ms;

/// Each round of housekeeping looks at this share of the table, within these bounds.
const SWEPT_SHARE: usize = 16;
const SWEPT_AT_LEAST: usize = 1024;
const SWEPT_AT_MOST: usize = 8192;
const FIRST_INBOX: InboxId = InboxId(NonZeroU64::MIN);
const LAST_INBOX: InboxId = InboxId(NonZeroU64::MAX);

pub(in crate::engine) struct Copies {
    until: BTreeMap<(u64, InboxId), Ms>,
    hasher: FixedState,
    charges: Vec<Reservation>,
    /// Where housekeeping goes on.
    swept_to: (u64, InboxId),
}

impl Copies {
    pub fn new(seed: u64) -> Self {
        Self {
            until: BTreeMap::new(),
            hasher: FixedState::with_seed(seed),
            charges: Vec::new(),
            swept_to: (0, FIRST_INBOX),
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.until.is_empty()
    }

    pub fn len(&self) -> usize {
        self.until.len()
    }

    /// False if there is no room. No copy gives way to another, so every promise is kept.
    pub fn add(&mut self, budget: &Budget, key: KeyRef, inbox: InboxId, until: Ms) -> bool {
        let entry = (self.hasher.hash_one(key), inbox);
        if self.len() >= self.charges.len() * COPIES_PER_CHARGE && !self.until.contains_key(&entry)
        {
            let account = Account::default();
            if budget.room(account, Kind::Copies) < Kind::Copies.bytes(0) {
                return false;
            }
            self.charges.push(budget.reserve(account, Kind::Copies, 0));
        }
        let known = self.until.entry(entry).or_default();
        *known = until.max(*known);
        true
    }

    /// Gives the inboxes that kept the key.
    pub fn remove(&mut self, key: KeyRef) -> Vec<InboxId> {
        let hash = self.hasher.hash_one(key);
        let entries = self.until.range((hash, FIRST_INBOX)..=(hash, LAST_INBOX));
        let inboxes: Vec<InboxId> = entries.map(|((_, inbox), _)| *inbox).collect();
        for inbox in &inboxes {
            self.until.remove(&(hash, *inbox));
        }
        inboxes
    }

    pub fn remove_ended(&mut self, now: Ms) {
        let count = (self.len() / SWEPT_SHARE).clamp(SWEPT_AT_LEAST, SWEPT_AT_MOST);
        let mut entries = self.until.range(self.swept_to..);
        let ended = (entries.by_ref().take(count)).filter(|(_, until)| **until < now);
        let ended: Vec<_> = ended.map(|(entry, _)| *entry).collect();
        self.swept_to = entries.next().map_or((0, FIRST_INBOX), |(entry, _)| *entry);
        for entry in ended {
            self.until.remove(&entry);
        }
        (self.charges).truncate(self.until.len().div_ceil(COPIES_PER_CHARGE));
    }
}
