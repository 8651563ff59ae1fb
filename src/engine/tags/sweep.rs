//! Finding the keys of invalidated values, a few at a time.
//!
//! Every node marks the values. Only a primary goes on to their keys, so a replica that is promoted
//! takes over where its primary stopped. A value that is not at its key has been renamed or moved,
//! and the host then scans the keyspace for it.

use super::index::{Index, Tables, TagSet};
use crate::engine::time::Ms;
use crate::engine::{Key, KeyRef};

/// How many values are marked before other tags have their turn.
const MARKED_AT_ONCE: usize = 64;
/// About as much work.
const UNLINKED_PER_STEP: usize = 16;
const REPORTED_AT_ONCE: usize = 128;
/// The pause before a scan. A value may only seem lost, because it is being freed in the background.
const FIRST_SCAN_DELAY: Ms = 200;
const SCAN_PAUSE: Ms = 1;
/// The pause doubles while scans find nothing, as when the value's slot is still arriving.
const LONGEST_SCAN_DELAY: Ms = 30_000;

/// The scan for lost values.
#[derive(Default)]
pub(super) struct Search {
    /// When it is to start or go on.
    due: Option<Ms>,
    delay: Ms,
}

pub(in crate::engine) enum SweepStep {
    /// Some values were marked, or taken out of their tags.
    Marked,
    /// The value with this number should be at this key.
    Remove(Key, u64),
    Scan,
}

impl Index {
    /// Whether there are values to mark or to take out of their tags, and whether there are keys to go to.
    #[inline]
    pub fn sweep_is_due(&self) -> (bool, bool) {
        (
            self.sweeping.get() || self.unlinking.get(),
            self.removing.get(),
        )
    }

    pub fn set_reporting(&self, clients_keep_copies: bool) {
        self.tables.borrow_mut().reporting = clients_keep_copies;
    }

    /// Some keys of values whose tags have just been invalidated.
    pub fn take_keys_to_report(&self) -> Vec<Key> {
        let keys = &mut self.tables.borrow_mut().to_report;
        if keys.len() <= REPORTED_AT_ONCE {
            return std::mem::take(keys).into();
        }
        keys.drain(..REPORTED_AT_ONCE).collect()
    }

    /// When the scan for lost values is due.
    pub fn scan_due(&self) -> Option<Ms> {
        self.tables.borrow().search.due
    }

    /// Keys come first, so that few marked values wait at a time. They need `writable`.
    pub fn sweep_step(&self, now: Ms, writable: bool) -> Option<SweepStep> {
        let tables = &mut *self.tables.borrow_mut();
        tables.unlinked = 0;
        if self.unlinking.get() {
            tables.unlink_dropped(UNLINKED_PER_STEP);
            if tables.dropped.is_empty() {
                tables.dropped.shrink_to_fit();
                self.unlinking.set(false);
            }
            return Some(SweepStep::Marked);
        }
        if writable && let Some((number, entry)) = tables.to_remove.pop_first() {
            // It counts as lost until it is seen.
            let key = entry.key.borrow().clone();
            tables.lost.insert(number, entry);
            return Some(SweepStep::Remove(key, number));
        }
        self.removing.set(!tables.to_remove.is_empty());
        if !tables.to_sweep.is_empty() {
            tables.mark_some();
            self.removing.set(!tables.to_remove.is_empty());
            self.sweeping.set(!tables.to_sweep.is_empty());
            return Some(SweepStep::Marked);
        }
        if tables.lost.is_empty() {
            tables.search = Search::default();
        }
        let scans = writable && tables.search.due.is_some_and(|due| due <= now);
        if scans {
            // A scan is long and not urgent, so it takes only a small part of the server's time.
            tables.search.due = Some(now + SCAN_PAUSE);
        }
        scans.then_some(SweepStep::Scan)
    }

    /// Says what was at the key of a [`SweepStep::Remove`]. True if it is the value that was meant.
    pub fn arrived_at(&self, now: Ms, number: u64, found: Option<&TagSet>) -> bool {
        let tables = &mut *self.tables.borrow_mut();
        let is_there = found.is_some_and(|found| found.entry.number == number);
        if is_there {
            tables.lost.remove(&number);
        } else if tables.lost.contains_key(&number) {
            let due = tables.search.due.unwrap_or(Ms::MAX);
            tables.search = Search {
                due: Some(due.min(now + FIRST_SCAN_DELAY)),
                delay: 0,
            };
        }
        is_there
    }

    /// The scan has been through the whole keyspace.
    pub fn scan_ended(&self, now: Ms) {
        let search = &mut self.tables.borrow_mut().search;
        search.delay = (2 * search.delay).clamp(FIRST_SCAN_DELAY, LONGEST_SCAN_DELAY);
        search.due = Some(now + search.delay);
    }
}

impl Tables {
    /// The newest tags and the oldest take turns, so that one tag need not wait for a whole burst
    /// before it, and none waits for ever.
    fn mark_some(&mut self) {
        self.took_newest = !self.took_newest;
        let mut left = MARKED_AT_ONCE;
        while left > 0
            && let Some(tag) = match self.took_newest {
                true => self.to_sweep.pop_back(),
                false => self.to_sweep.pop_front(),
            }
        {
            let (from, end) = (tag.swept_to.get(), tag.sweep_end());
            let mut members = self.members.range((tag.id, from)..(tag.id, end));
            let mut seen = 0;
            for ((_, number), entry) in members.by_ref().take(left) {
                seen += 1;
                if !entry.dropped.get() && entry.lower_to(tag.validity_of(*number)) {
                    self.to_remove.insert(*number, entry.clone());
                }
            }
            left -= seen.max(1);
            let next = members.next().map(|((_, number), _)| *number);
            tag.swept_to.set(next.unwrap_or(end));
            self.to_sweep.extend(next.map(|_| tag));
        }
        if self.to_sweep.is_empty() {
            self.to_sweep.shrink_to_fit();
        }
    }
}

impl TagSet {
    /// The scan has come across this value at `key`.
    pub fn found_at(&self, key: KeyRef) {
        if self.entry.key.borrow().as_ref() != key {
            self.entry.key.replace(key.into());
        }
        let tables = &mut *self.index.tables.borrow_mut();
        if let Some(entry) = tables.lost.remove(&self.entry.number) {
            tables.to_remove.insert(entry.number, entry);
            self.index.removing.set(true);
        }
    }
}
