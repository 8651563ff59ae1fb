//! The `SET`s that plain readers owe, and which of them may be kept.
//!
//! Each reader that gets nil will query and set the key, perhaps from another connection, so nothing
//! says which `SET` answers which read. If the key is deleted meanwhile, the `SET`s owed until then
//! are *void*, and any of the next ones may be among them. So none is kept until one of these holds:
//!
//! - No `SET` is owed, or the last void one is overdue.
//! - More `SET`s in a row have had the same value than there are void ones. One of them is new.
//! - The key is so busy that neither happens, and loads usually end far sooner.
//!
//! Some readers never set the key. What has been owed for too long is written off, or every later
//! delete would cost as many queries.
//!
//! Counting is not exact. An old value can be kept, as without the module, if a `SET` that nobody
//! owed pays a reader's debt, if a real reader is taken for one that asks again, or if a key's loads
//! overlap for so long without a break that live ones are written off.

use siphasher::sip::SipHasher13;

use crate::engine::KeyRef;
use crate::engine::budget::{Account, Budget, Kind};
use crate::engine::expiring::ExpiringMap;
use crate::engine::flushes::{Databases, Flushes};
use crate::engine::time::Ms;

/// A key is busy once it has lost this many `SET`s beyond the void ones.
const LOST_BY_A_BUSY_KEY: u32 = 16;
/// More void ones than this are from readers that never set the key, as while its row was absent.
const MOST_VOID_AWAITED: u32 = 64;

/// When the `SET` of a reader that gets nil now has very likely come, and when it is overdue.
#[derive(Clone, Copy)]
pub(super) struct Expected {
    pub likely_by: Ms,
    pub overdue_at: Ms,
}

/// Who a reader that gets nil is likely to be.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Asker {
    New,
    /// One that has just got nil, and will set the key once.
    Again,
    /// One that checks what it has just added, and will not set the key.
    Echo,
}

#[derive(Clone, Copy)]
struct Void {
    count: u32,
    expected: Expected,
    lost: u32,
    /// The hash of the last value, and how many in a row had it.
    run: (u64, u32),
}

#[derive(Clone, Copy)]
struct Owed {
    count: u32,
    /// For the last reader.
    expected: Expected,
    /// How many of them are from no [`Asker::New`].
    repeats: u32,
    /// The fewest that have been owed at once lately, and when so many are overdue.
    fewest: (u32, Ms),
    void: Option<Void>,
    /// How many `SET`s with no `NX` have been dropped since the delete, and the fence that dropped them.
    dropped: Option<(u32, Void)>,
    /// Says which flushes it has seen.
    serial: u64,
}

impl Owed {
    fn make_void(&mut self) {
        self.void = Some(Void {
            count: self.count,
            expected: self.expected,
            lost: 0,
            run: (0, 0),
        });
    }

    /// Readers of this key add, so the plain `SET`s were writers', and have paid nothing. Had they
    /// been kept, they would have stopped an old add.
    fn take_dropped_for_writers(&mut self) {
        if let Some((count, void)) = self.dropped.take() {
            self.count = self.count.saturating_add(count);
            self.void = self.void.or(Some(void));
        }
    }

    fn write_off(&mut self, now: Ms) {
        if now >= self.fewest.1 {
            self.count -= self.fewest.0;
            self.fewest = (self.count, self.expected.overdue_at);
        }
    }

    fn may_keep(&mut self, now: Ms, value: &[u8]) -> bool {
        let is_over = |void: &mut Void| {
            let is_busy = void.lost >= void.count.min(MOST_VOID_AWAITED) + LOST_BY_A_BUSY_KEY;
            now >= void.expected.overdue_at || (is_busy && now >= void.expected.likely_by)
        };
        self.void.take_if(is_over);
        let Some(void) = &mut self.void else {
            return true;
        };
        let hash = SipHasher13::new().hash(value);
        void.run = (
            hash,
            if void.run.0 == hash {
                void.run.1 + 1
            } else {
                1
            },
        );
        let is_new = void.run.1 > void.count;
        void.lost += u32::from(!is_new);
        is_new
    }
}

/// What becomes of a `SET` that was owed.
pub(super) struct Payment {
    pub keep: bool,
    /// If it is not kept, and a void load is still likely to end: how many `SET`s are owed.
    pub may_be_running: u32,
}

pub(super) struct OwedSets {
    by_key: ExpiringMap<Owed>,
    serial: u64,
    flushes: Flushes,
}

impl OwedSets {
    pub fn new() -> Self {
        Self {
            by_key: ExpiringMap::new(Kind::OwedSets),
            serial: 0,
            flushes: Flushes::default(),
        }
    }

    fn get(&mut self, now: Ms, key: KeyRef) -> Option<&mut Owed> {
        let owed = self.by_key.get_mut(now, key)?;
        owed.write_off(now);
        if self.flushes.covers(key.db, owed.serial) {
            self.serial += 1;
            owed.serial = self.serial;
            owed.make_void();
        }
        Some(owed)
    }

    /// A reader has got nil. False if an older key was forgotten for want of room.
    pub fn add(
        &mut self,
        now: Ms,
        (budget, account): (&Budget, Account),
        key: KeyRef,
        (mut expected, asker): (Expected, Asker),
    ) -> bool {
        let earlier = self.get(now, key).copied();
        let dropped = earlier.and_then(|owed| owed.dropped);
        let earlier = earlier.filter(|owed| owed.count > 0);
        if let Some(earlier) = earlier.filter(|_| asker == Asker::Echo) {
            expected.overdue_at = expected.overdue_at.max(earlier.expected.overdue_at);
        }
        let is_repeat = asker == Asker::Echo || (asker == Asker::Again && earlier.is_some());
        self.serial += 1;
        let owed = Owed {
            count: earlier.map_or(1, |owed| owed.count.saturating_add(1)),
            expected,
            repeats: (earlier.map_or(0, |owed| owed.repeats)).saturating_add(is_repeat.into()),
            fewest: earlier.map_or((1, expected.overdue_at), |owed| owed.fewest),
            void: earlier.and_then(|owed| owed.void),
            dropped,
            serial: self.serial,
        };
        (self.by_key).insert_or_drop_oldest(now, budget, account, key, (expected.overdue_at, owed))
    }

    pub fn key_deleted(&mut self, now: Ms, key: KeyRef) {
        if let Some(owed) = self.get(now, key).filter(|owed| owed.count > 0) {
            owed.make_void();
        }
    }

    pub fn databases_changed(&mut self, databases: Databases) {
        self.flushes.note(databases, self.serial);
    }

    pub fn is_owed(&mut self, now: Ms, key: KeyRef) -> bool {
        self.get(now, key).is_some_and(|owed| owed.count > 0)
    }

    /// A `SET` has come, with `NX` if `is_add`. `None` if none was owed.
    pub fn pay(&mut self, now: Ms, key: KeyRef, value: &[u8], is_add: bool) -> Option<Payment> {
        let owed = self.get(now, key)?;
        if is_add {
            owed.take_dropped_for_writers();
        }
        owed.count = owed.count.checked_sub(1)?;
        let keep = owed.may_keep(now, value);
        let dropped = owed.dropped.take().map_or(1, |(count, _)| count + 1);
        owed.dropped = (owed.void.filter(|_| !keep && !is_add)).map(|void| (dropped, void));
        if keep && owed.count <= owed.repeats {
            owed.count = 0;
        }
        owed.fewest.0 = owed.fewest.0.min(owed.count);
        let void_may_end = owed.void.is_some_and(|void| now < void.expected.likely_by);
        let may_be_running = if !keep && void_may_end { owed.count } else { 0 };
        if owed.count == 0 {
            owed.void = None;
            if owed.dropped.is_none() {
                self.by_key.remove(key);
            }
        }
        Some(Payment {
            keep,
            may_be_running,
        })
    }

    pub fn remove_ended(&mut self, now: Ms) {
        self.by_key.remove_ended(now);
    }

    pub fn len(&self) -> usize {
        self.by_key.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: KeyRef = KeyRef { db: 0, name: b"k" };

    fn read(owed: &mut OwedSets, now: Ms) {
        let expected = Expected {
            likely_by: now + 1000,
            overdue_at: now + 15_000,
        };
        let budget = Budget::new(Default::default());
        assert!(owed.add(
            now,
            (&budget, Account::default()),
            KEY,
            (expected, Asker::New)
        ));
    }

    fn keeps(owed: &mut OwedSets, now: Ms, value: u64) -> bool {
        (owed.pay(now, KEY, &value.to_be_bytes(), false)).is_none_or(|payment| payment.keep)
    }

    fn after_a_delete_during(loads: usize) -> OwedSets {
        let mut owed = OwedSets::new();
        (0..loads).for_each(|_| read(&mut owed, 0));
        owed.key_deleted(0, KEY);
        owed
    }

    #[test]
    fn an_old_value_is_not_kept_in_whichever_order_the_sets_come() {
        for values in [[1, 1, 2], [1, 2, 1], [2, 1, 1]] {
            let mut owed = after_a_delete_during(2);
            read(&mut owed, 1);
            assert!(values.iter().all(|value| !keeps(&mut owed, 5000, *value)));
            read(&mut owed, 5000);
            assert!(keeps(&mut owed, 5000, 3));
        }
    }

    #[test]
    fn a_value_that_came_more_often_than_there_are_void_sets_is_kept() {
        let mut owed = after_a_delete_during(1);
        (0..3).for_each(|_| read(&mut owed, 1));
        assert_eq!(
            [2, 2, 2, 1].map(|value| keeps(&mut owed, 2, value)),
            [false, true, true, false]
        );
    }

    #[test]
    fn sets_that_never_come_are_written_off_however_often_the_key_is_deleted() {
        let mut owed = after_a_delete_during(5);
        let mut loads_to_cache = |now| {
            owed.key_deleted(now, KEY);
            (1..).find(|_| {
                read(&mut owed, now);
                keeps(&mut owed, now, now)
            })
        };
        let loads: Vec<_> = (1..40)
            .filter_map(|second| loads_to_cache(second * 1000))
            .collect();
        assert_eq!((loads[0], loads[38]), (6, 1));
    }

    #[test]
    fn a_busy_key_whose_values_all_differ_is_cached_again_after_the_likely_time() {
        let mut owed = after_a_delete_during(1);
        let first_kept = (1..).find(|now| {
            read(&mut owed, *now);
            keeps(&mut owed, *now, *now)
        });
        assert_eq!(first_kept, Some(1000));
    }
}
