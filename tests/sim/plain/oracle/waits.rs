//! Waiting must pay.

use cacheguard::engine::plain::PlainCaller;
use cacheguard::engine::time::Ms;
use cacheguard::node::ClientId;

use super::{FirstLease, LESSON, Oracle, PlainWorld};
use crate::server::{Content, Got, KeyId, PLACEHOLDER, Version};

/// How soon a connection that has sent more is let go.
const RELEASED_WITHIN: Ms = 20;
/// How soon the end of a pause is noticed.
const PAUSE_POLL: Ms = 10;

#[derive(Debug)]
pub(super) struct Wait {
    key: KeyId,
    connection: u64,
    since: Ms,
    /// The clock counts whole milliseconds, so this is one more than `PLAINWAIT` from then.
    ends_by: Ms,
    sent_more_at: Option<Ms>,
    behind: Option<FirstLease>,
    may_be_cut_short: bool,
    oldest_version: Version,
    /// What the key has held meanwhile, and what libraries have loaded for it.
    offered: Vec<Version>,
    pub has_other_policy: bool,
}

impl Oracle {
    pub fn has_waits(&self) -> bool {
        !self.waits.is_empty()
    }

    pub(super) fn waits_for(&self, key: KeyId) -> bool {
        self.waits.values().any(|wait| wait.key == key)
    }

    pub fn sent_more(&mut self, now: Ms, waiter: ClientId) {
        let wait = self.waits.get_mut(&waiter).expect("it waits");
        wait.sent_more_at.get_or_insert(now);
    }

    pub fn abandon(&mut self, waiter: ClientId) {
        self.waits.remove(&waiter);
    }

    /// A library's fill answers the key's waiters, whether or not it is stored.
    pub(super) fn offer(
        &mut self,
        key: KeyId,
        version: Version,
        is_new_enough: impl Fn(Version) -> bool,
    ) {
        for wait in self.waits.values_mut() {
            if wait.key == key && is_new_enough(wait.oldest_version) {
                wait.offered.push(version);
            }
        }
    }
}

impl PlainWorld {
    pub(in crate::plain) fn begin_wait(
        &mut self,
        waiter: ClientId,
        key: KeyId,
        caller: PlainCaller,
    ) {
        let (now, connection) = (self.now(), caller.connection);
        let may_wait = self.policy.plain && self.policy.wait > 0 && self.server.primary;
        assert!(
            may_wait && !caller.cannot_load && !caller.caches_replies,
            "a wrong reply: {caller:?} is made to wait"
        );
        let stored = self.server.open(key).and_then(|entry| entry.version());
        assert!(
            stored.is_none_or(|version| version == PLACEHOLDER),
            "a wrong reply: a reader waits for a key that has a value"
        );
        let lesson = self.oracle.lessons.get(&connection);
        assert!(
            lesson.is_none_or(|until| *until <= now),
            "no lesson: {connection} waits again before {lesson:?}"
        );
        let ledger = &mut self.oracle.keys[key];
        ledger.has_history = true;
        let wait = Wait {
            key,
            connection,
            since: now,
            ends_by: now + self.policy.wait + 1,
            sent_more_at: None,
            behind: ledger.first_lease,
            may_be_cut_short: self.oracle.guesses.may_cut_waits(now),
            oldest_version: ledger.oldest_version,
            offered: Vec::new(),
            has_other_policy: false,
        };
        self.oracle.waits.insert(waiter, wait);
    }

    pub(in crate::plain) fn check_waits(&self) {
        for wait in self.oracle.waits.values() {
            assert!(self.now() <= wait.ends_by, "PLAINWAIT: {wait:?} is overdue");
            assert!(
                (wait.sent_more_at).is_none_or(|at| self.now() <= at + RELEASED_WITHIN),
                "a shared connection is held up: {wait:?}"
            );
        }
    }

    pub(in crate::plain) fn check_end_of_wait(&mut self, waiter: ClientId, got: Got, leased: bool) {
        let wait = self.oracle.waits.remove(&waiter).expect("it waits");
        let (now, entry) = (self.now(), self.server.open(wait.key));
        let is_null = entry.is_some_and(|entry| entry.content == Content::Null);
        match got {
            Got::Value(version) => {
                let stored = entry
                    .and_then(|entry| entry.version())
                    .or(is_null.then_some(PLACEHOLDER));
                assert!(
                    stored == Some(version) || wait.offered.contains(&version),
                    "a wrong reply: {got:?} for {entry:?} after {wait:?}"
                );
                return self.note("waits that end with a value");
            }
            Got::Overloaded => {
                let may_shed = self.policy.max_wait > 0 && self.policy.max_loads > 0;
                assert!(
                    may_shed || wait.has_other_policy,
                    "a wrong reply: {wait:?} is shed"
                );
                self.note("OVERLOADED");
            }
            Got::Nil if leased => {
                self.note("waits that end with a lease");
                self.take_implied_place(wait.key, wait.connection);
            }
            Got::Nil => {
                self.note("waits that end with nothing");
                self.oracle.unleased += u64::from(!is_null && !wait.offered.contains(&PLACEHOLDER));
            }
        }
        if let Some(kind) = self.was_in_vain(&wait, leased).filter(|_| got == Got::Nil) {
            self.note(kind);
            self.oracle.lessons.insert(wait.connection, now + LESSON);
        }
        self.oracle
            .guesses
            .wait_has_failed(now, wait.connection, wait.key);
        let ledger = &mut self.oracle.keys[wait.key];
        if leased || now >= wait.ends_by {
            ledger.first_lease = None;
        }
    }

    /// Whether the module must have learned from a wait that has ended with nil, and why.
    fn was_in_vain(&self, wait: &Wait, leased: bool) -> Option<&'static str> {
        let (now, ledger) = (self.now(), &self.oracle.keys[wait.key]);
        // Any of these may have ended the wait, or held up its end, through no fault of the client.
        if ledger.disturbed_at == now
            || (now == wait.ends_by && ledger.lease_ends.contains(&now))
            || wait.since < self.paused_until + PAUSE_POLL
            || wait.has_other_policy
            || (wait.may_be_cut_short && now < wait.ends_by)
            || self.setup.small_tables
        {
            return None;
        }
        let has_lapsed = |lease: FirstLease| {
            let end = lease.granted_at + self.policy.lease;
            ledger.disturbed_at < wait.since && wait.since < end && end == now
        };
        if wait.behind.is_some_and(has_lapsed) && self.policy.max_loads == 0 {
            return Some("lessons from waiting in vain");
        }
        match (leased, now == wait.ends_by) {
            (false, false) if wait.sent_more_at.is_some() => Some("lessons from sending more"),
            // A wait for a place is not in vain: it has kept a query from the database.
            (false, true) if self.policy.max_loads == 0 => Some("lessons from waiting in vain"),
            _ => None,
        }
    }
}
