//! After a delete, no `SET` of an older row is kept, within the limits of `engine::plain::owed`.

use cacheguard::engine::time::Ms;

use super::PlainWorld;
use crate::plain::connections::Get;
use crate::plain::library::Load;
use crate::plain::threads::Query;
use crate::server::{KeyId, PLACEHOLDER};

/// A key is busy once it has lost this many `SET`s: a void one and sixteen more.
const LOST_BY_A_BUSY_KEY: u32 = 17;
/// How long even a busy key awaits a void `SET`.
const LEAST_FENCE: Ms = 1000;

/// A reader that has got nil.
#[derive(Debug)]
pub(super) struct Owed {
    number: u64,
    since: Ms,
    /// Nothing says whose `SET` has come, so it takes over the time of any earlier reader that sets the key.
    overdue_at: Ms,
    /// How many `SET`s the key has lost since.
    lost: u32,
    /// The module has not counted this reader, or has taken a `SET` that it did not expect for this one.
    is_miscounted: bool,
}

impl Owed {
    fn is_expected(&self, now: Ms) -> bool {
        !self.is_miscounted && now < self.overdue_at
    }
}

impl PlainWorld {
    /// Gives the query's number.
    pub(in crate::plain) fn begin_query(
        &mut self,
        connection: u64,
        Get { key, repeats }: Get,
    ) -> u64 {
        let now = self.now();
        let owed = Owed {
            number: self.next_serial(),
            since: now,
            overdue_at: now + self.policy.overdue_after(),
            lost: 0,
            is_miscounted: !self.policy.plain
                || !self.server.primary
                || self.oracle.guesses.may_be_echo(now, connection, key),
        };
        let ledger = &mut self.oracle.keys[key];
        let guesses = &self.oracle.guesses;
        let has_asked = !ledger.askers.insert(connection);
        let is_first = |owed: &Owed| Some(owed.number) == repeats && owed.is_expected(now);
        let is_repeat = || ledger.owed.iter().rev().any(is_first);
        let may_seem_repeat = guesses.may_be_echo(now, connection, key)
            || (guesses.may_ask_twice(now, connection) && has_asked);
        if (may_seem_repeat && !is_repeat()) || now < ledger.false_repeats_until {
            ledger.false_repeats_until = now + self.oracle.longest_fence;
        }
        ledger.owed.push(owed);
        self.serial
    }

    /// A writer has deleted the key after its latest commit.
    pub(in crate::plain) fn deleted(&mut self, key: KeyId) {
        self.end_history(key);
        let ledger = &mut self.oracle.keys[key];
        ledger.oldest_version = self.database.rows[key].version;
        ledger.fenced_until = self.server.now.mono + self.oracle.longest_fence;
    }

    pub(super) fn carry_fences_over(&mut self) {
        let (span, oracle) = (self.policy.overdue_after(), &mut self.oracle);
        oracle.longest_fence = oracle.longest_fence.max(span);
        for owed in oracle.keys.iter_mut().flat_map(|ledger| &mut ledger.owed) {
            owed.overdue_at = owed.overdue_at.min(self.server.now.mono + span);
            owed.is_miscounted |= !self.policy.plain;
        }
    }

    pub(in crate::plain) fn check_set(&mut self, query: &Query, stored: bool, if_absent: bool) {
        let (now, key) = (self.now(), query.key);
        let ledger = &mut self.oracle.keys[key];
        let index = ledger
            .owed
            .binary_search_by_key(&query.number, |owed| owed.number);
        let own = ledger.owed.remove(index.expect("its reader got nil"));
        let is_unexpected = !own.is_expected(now);
        for other in &mut ledger.owed {
            other.is_miscounted |=
                is_unexpected || ((stored || if_absent) && now < ledger.false_repeats_until);
            other.overdue_at = other.overdue_at.min(own.overdue_at);
            other.lost += u32::from(!stored);
        }
        let is_old = !self
            .database
            .is_as_new_as(key, query.found, ledger.oldest_version);
        let is_busy = own.lost >= LOST_BY_A_BUSY_KEY && now >= own.since + LEAST_FENCE;
        assert!(
            !(stored && is_old) || is_unexpected || is_busy || self.setup.small_tables,
            "an old value: {query:?} was kept for {own:?}"
        );
        assert!(
            stored || if_absent || now < ledger.fenced_until,
            "{query:?} was dropped for no cause"
        );
        self.note(match (stored, is_old) {
            (true, true) => "old values that get past a limit of the fence",
            (true, false) => "SETs that are kept",
            (false, true) => "old SETs that are dropped",
            (false, false) => "new SETs that are dropped",
        });
        self.oracle.places.free_oldest_implied(key);
        if stored {
            self.oracle
                .offer(key, query.found.unwrap_or(PLACEHOLDER), |_| true);
            self.end_history(key);
        } else {
            self.disturb(key);
        }
    }

    pub(in crate::plain) fn check_fill(&mut self, load: &Load, stored: bool) {
        let is_as_new_as = |oldest| self.database.is_as_new_as(load.key, load.found, oldest);
        let is_new = is_as_new_as(self.oracle.keys[load.key].oldest_version);
        assert!(is_new || !stored, "an old value: {load:?} was stored");
        (self.oracle).offer(load.key, load.found.unwrap_or(PLACEHOLDER), is_as_new_as);
    }
}
