//! Which stored values have which tags, and which of them are still valid.
//!
//! Values are numbered as they are stored. Invalidating a tag only notes the next number in it, so
//! it takes constant time: every value with a lower number is then invalid. The sweep later copies
//! that into each value.
//!
//! A value owns its [`TagSet`], and dropping that takes it out of the index. So the index holds only
//! what exists, however a key goes. The tables are B-trees, which grow and shrink without a pause.
//! When many values go at once, as in a flush, most leave their tags later, in slices.

use std::borrow::Borrow;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use super::sweep::Search;
use crate::engine::budget::Reservation;
use crate::engine::time::Ms;
use crate::engine::{Key, KeyRef};

/// How many tags of dropped values may be taken out at once, before the timer has had a turn.
const UNLINKED_AT_ONCE: usize = 1024;
/// Most tags name one row, and have no more values than this. The sweep reports the others.
const REPORTED_PER_TAG: usize = 4;

/// From the best to the worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Validity {
    Valid,
    /// Since this Unix time, by a `SOFT` invalidation.
    StaleSince(Ms),
    Invalid,
}

impl Validity {
    /// The worse of the two. A later invalidation never lengthens a stale window.
    fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Invalid, _) | (_, Self::Invalid) => Self::Invalid,
            (Self::StaleSince(one), Self::StaleSince(two)) => Self::StaleSince(one.min(two)),
            (Self::Valid, worse) | (worse, Self::Valid) => worse,
        }
    }
}

pub(super) struct Tag {
    name: Box<[u8]>,
    pub id: u64,
    /// Values with a lower number are invalid.
    invalid_before: Cell<u64>,
    /// Values with a lower number are stale, since the time beside it.
    stale_before: Cell<(u64, Ms)>,
    /// Values with a lower number already show that themselves.
    pub swept_to: Cell<u64>,
}

impl Tag {
    /// The number at which its sweep is done.
    pub fn sweep_end(&self) -> u64 {
        self.invalid_before.get().max(self.stale_before.get().0)
    }

    /// What this tag says of a value that the sweep has not reached.
    pub fn validity_of(&self, number: u64) -> Validity {
        match self.stale_before.get() {
            _ if number < self.swept_to.get() => Validity::Valid,
            _ if number < self.invalid_before.get() => Validity::Invalid,
            (before, since) if number < before => Validity::StaleSince(since),
            _ => Validity::Valid,
        }
    }
}

struct ByName(Rc<Tag>);

impl Borrow<[u8]> for ByName {
    fn borrow(&self) -> &[u8] {
        &self.0.name
    }
}

impl PartialEq for ByName {
    fn eq(&self, other: &Self) -> bool {
        self.0.name == other.0.name
    }
}

impl Eq for ByName {}

impl PartialOrd for ByName {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for ByName {
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        self.0.name.cmp(&other.0.name)
    }
}

/// One stored value.
pub(super) struct Entry {
    pub number: u64,
    /// Where it was last seen. The server does not tell of a `RENAME` or a `MOVE`.
    pub key: RefCell<Key>,
    pub tags: Box<[Rc<Tag>]>,
    validity: Cell<Validity>,
    /// The value is gone, and this is still among its tags' members.
    pub dropped: Cell<bool>,
}

impl Entry {
    /// True if that made it worse.
    pub fn lower_to(&self, validity: Validity) -> bool {
        let was = self.validity.replace(self.validity.get().and(validity));
        was != self.validity.get()
    }
}

#[derive(Default)]
pub(super) struct Tables {
    /// Numbers values and tags alike.
    next_number: u64,
    values: u64,
    tags: BTreeSet<ByName>,
    /// By tag id and value number.
    pub members: BTreeMap<(u64, u64), Rc<Entry>>,
    /// Tags with values that the sweep has not reached.
    pub to_sweep: VecDeque<Rc<Tag>>,
    /// Invalidated values whose keys are still to be deleted or cut short.
    pub to_remove: BTreeMap<u64, Rc<Entry>>,
    /// Those of them that were not at their key.
    pub lost: BTreeMap<u64, Rc<Entry>>,
    pub search: Search,
    /// Whether the sweep last took the newest of `to_sweep`.
    pub took_newest: bool,
    /// Whether clients keep copies, and the keys of which they are to be told ahead of the sweep.
    pub reporting: bool,
    pub to_report: VecDeque<Key>,
    /// Values that are gone, and still among their tags' members.
    pub dropped: VecDeque<Rc<Entry>>,
    /// How many tags have been taken out as their values were dropped, less what has made up for it.
    pub unlinked: usize,
}

#[derive(Default)]
pub(in crate::engine) struct Index {
    pub(super) tables: RefCell<Tables>,
    /// Whether `to_sweep`, `to_remove` and `dropped` have any. A hit reads these, and no table.
    pub(super) sweeping: Cell<bool>,
    pub(super) removing: Cell<bool>,
    pub(super) unlinking: Cell<bool>,
}

impl Index {
    /// Enters a value that is about to be stored. A null brings its charge against the budget.
    pub fn add<'a>(
        self: &Rc<Self>,
        key: KeyRef,
        names: impl Iterator<Item = &'a [u8]>,
        validity: Validity,
        charge: Option<Reservation>,
    ) -> TagSet {
        let tables = &mut *self.tables.borrow_mut();
        // Each write makes up for twice its own work, so dropping keeps pace with any rate of
        // writes, and goes on while the server loads its data and runs no timer.
        let work = 2 * (1 + names.size_hint().1.unwrap_or(0));
        tables.unlinked = tables.unlinked.saturating_sub(work);
        tables.unlink_dropped(work);
        let tags = names.map(|name| tables.tag(name)).collect();
        let entry = Rc::new(Entry {
            number: tables.take_number(),
            key: RefCell::new(key.into()),
            tags,
            validity: Cell::new(validity),
            dropped: Cell::new(false),
        });
        tables.values += 1;
        for tag in &entry.tags {
            tables.members.insert((tag.id, entry.number), entry.clone());
        }
        if validity != Validity::Valid {
            tables.to_remove.insert(entry.number, entry.clone());
            self.removing.set(true);
        }
        TagSet {
            entry,
            index: self.clone(),
            charge: charge.map(Box::new),
        }
    }

    /// Makes every value with this tag invalid or, with `stale_since`, stale.
    pub fn invalidate(&self, name: &[u8], stale_since: Option<Ms>) {
        let tables = &mut *self.tables.borrow_mut();
        let Some(ByName(tag)) = tables.tags.get(name) else {
            return;
        };
        let (swept_to, next) = (tag.swept_to.get(), tables.next_number);
        let was_sweeping = swept_to < tag.sweep_end();
        match (stale_since, tag.stale_before.get()) {
            // The values of an earlier call that are still to be swept must keep its time.
            (Some(_), (before, since)) if swept_to < before => tag.stale_before.set((next, since)),
            (Some(since), _) => tag.stale_before.set((next, since)),
            // Those that were swept as stale must be swept again.
            (None, _) => (tag.swept_to).set(swept_to.min(tag.invalid_before.replace(next))),
        }
        if !was_sweeping && tag.swept_to.get() < tag.sweep_end() {
            if tables.reporting {
                let values = tables
                    .members
                    .range((tag.id, tag.swept_to.get())..(tag.id, next));
                let keys = values.map(|(_, entry)| entry.key.borrow().clone());
                tables.to_report.extend(keys.take(REPORTED_PER_TAG));
            }
            tables.to_sweep.push_back(tag.clone());
            self.sweeping.set(true);
        }
    }

    pub fn values(&self) -> u64 {
        self.tables.borrow().values
    }

    pub fn records(&self) -> usize {
        let t = self.tables.borrow();
        let queued = t.to_sweep.len() + t.to_remove.len() + t.lost.len() + t.dropped.len();
        t.tags.len() + t.members.len() + queued + t.to_report.len()
    }
}

impl Tables {
    fn take_number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number - 1
    }

    /// Takes a value out of its tags, and forgets the tags that have no other.
    fn unlink(&mut self, entry: &Entry) {
        for tag in &entry.tags {
            self.members.remove(&(tag.id, entry.number));
            let mut others = self.members.range((tag.id, 0)..(tag.id + 1, 0));
            if others.next().is_none() {
                self.tags.remove(&*tag.name);
            }
        }
    }

    /// Takes dropped values out of about this many tags.
    pub fn unlink_dropped(&mut self, mut work: usize) {
        while work > 0
            && let Some(entry) = self.dropped.pop_front()
        {
            self.unlink(&entry);
            work = work.saturating_sub(1 + entry.tags.len());
        }
    }

    fn tag(&mut self, name: &[u8]) -> Rc<Tag> {
        if let Some(ByName(tag)) = self.tags.get(name) {
            return tag.clone();
        }
        let tag = Rc::new(Tag {
            name: name.into(),
            id: self.take_number(),
            invalid_before: Cell::new(0),
            stale_before: Cell::new((0, 0)),
            swept_to: Cell::new(0),
        });
        self.tags.insert(ByName(tag.clone()));
        tag
    }
}

/// The tags of one stored value. The host keeps it with the value, and drops it with the value.
pub struct TagSet {
    pub(super) entry: Rc<Entry>,
    pub(super) index: Rc<Index>,
    charge: Option<Box<Reservation>>,
}

impl TagSet {
    #[inline]
    pub fn validity(&self) -> Validity {
        let own = self.entry.validity.get();
        if !self.index.sweeping.get() {
            return own;
        }
        let of_tags = (self.entry.tags.iter()).map(|tag| tag.validity_of(self.entry.number));
        of_tags.fold(own, Validity::and)
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &[u8]> + Clone {
        self.entry.tags.iter().map(|tag| &*tag.name)
    }

    /// For a copy of the value under another key.
    pub(in crate::engine) fn copy_to(&self, key: KeyRef) -> Self {
        let charge = self.charge.as_deref().cloned();
        self.index.add(key, self.names(), self.validity(), charge)
    }

    /// About what it takes in memory, apart from the tags' own records, which values share.
    pub fn bytes(&self) -> usize {
        bytes_for(self.entry.key.borrow().name.len(), self.entry.tags.len())
    }
}

/// See [`TagSet::bytes`].
pub(in crate::engine) fn bytes_for(name_len: usize, tags: usize) -> usize {
    120 + name_len + 56 * tags
}

impl Drop for TagSet {
    fn drop(&mut self) {
        let (tables, entry) = (&mut *self.index.tables.borrow_mut(), &self.entry);
        tables.values -= 1;
        tables.to_remove.remove(&entry.number);
        tables.lost.remove(&entry.number);
        if tables.unlinked < UNLINKED_AT_ONCE {
            tables.unlinked += entry.tags.len();
            tables.unlink(entry);
        } else {
            entry.dropped.set(true);
            tables.dropped.push_back(entry.clone());
            self.index.unlinking.set(true);
        }
    }
}

#[cfg(test)]
mod tests;
