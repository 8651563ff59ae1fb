//! No value that has been invalidated is a hit: not from an old transaction, not from a snapshot,
//! and not from a replica that has missed the invalidation. And that causes no avalanche.
//!
//! Each rule is checked both ways, so that a node which doubts or refuses everything fails too.

use cacheguard::engine::Answer;
use cacheguard::engine::time::Ms;

use super::clients::{Load, Read};
use super::{KEYS, LEASE, Recovery};
use crate::database::Row;
use crate::server::{KeyId, Outcome, Reply, Version};

/// With no ceiling.
const RELOADS_AT_ONCE: usize = 16;
/// How soon the end of a pause is noticed.
pub const PAUSE_POLL: Ms = 10;
const LONGER_THAN_A_PAUSE_BETWEEN_SCANS: Ms = 3_600_000;

/// Whether what a key holds is unconfirmed.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    #[default]
    None,
    Possible,
    Certain,
}

pub struct Ledger {
    /// Each version of the row, with the time of its commit.
    history: Vec<(Ms, Row)>,
    /// No older row may be fresh.
    pub oldest_version: Version,
    /// When a command last said that the key or its tag had changed.
    changed_at: Ms,
    pub doubt: Doubt,
}

impl Ledger {
    pub fn new(row: Row) -> Self {
        Self {
            history: vec![(0, row)],
            oldest_version: 0,
            changed_at: 0,
            doubt: Doubt::None,
        }
    }

    pub fn committed(&mut self, now: Ms, row: Row) {
        self.history.push((now, row));
    }

    /// What a transaction that began then sees. It misses a commit in the same millisecond.
    pub fn row_before(&self, began: Ms) -> Row {
        let seen = self.history.partition_point(|(at, _)| *at < began);
        self.history[seen - 1].1
    }
}

impl Recovery {
    /// The primary has been told of the key's latest commit.
    pub(super) fn invalidated(&mut self, key: KeyId) {
        self.ledgers[key].oldest_version = self.database.rows[key].version;
        self.ledgers[key].changed_at = self.now();
        self.disturb_loads(key);
    }

    pub(super) fn confirmed(&mut self, key: KeyId) {
        self.ledgers[key].doubt = Doubt::None;
    }

    pub(super) fn disturb_loads(&mut self, key: KeyId) {
        (self.loads.values_mut()).for_each(|load| load.is_good &= load.key != key);
    }

    pub(super) fn anything_changed(&mut self) {
        self.unknown_until = self.now();
        (self.loads.values_mut()).for_each(|load| load.is_good = false);
    }

    /// After a pause of writes, the timer waits a little before it replicates anything.
    pub(super) fn may_hold_back_news(&self) -> bool {
        self.now() < self.paused_at + PAUSE_POLL
    }

    fn is_unchanged_since(&self, key: KeyId, time: Ms) -> bool {
        self.ledgers[key].changed_at.max(self.unknown_until) < time
    }

    fn check_is_new(&self, key: KeyId, found: Option<Version>, oldest: Version, how: &str) {
        assert!(
            self.database.is_as_new_as(key, found, oldest),
            "an old value: {found:?} {how} at key {key} after {oldest} was announced"
        );
    }

    pub(super) fn check_row(&mut self, read: Read, answer: Answer, version: Option<Version>) {
        if matches!(answer, Answer::Hit | Answer::Null) {
            self.check_is_new(read.key, version, read.oldest_version, "is a hit");
            self.note("hits and nulls");
        } else if version.is_some_and(|version| version < read.oldest_version) {
            self.note("old values that are not served as fresh");
        }
    }

    pub(super) fn check_read_only(&mut self, key: KeyId, reply: Reply, at_replica: bool) {
        let (ledger, place) = (
            &self.ledgers[key],
            if at_replica { "replica" } else { "primary" },
        );
        if let Outcome::Answer(Answer::Hit | Answer::Null) = reply.outcome {
            assert!(
                ledger.doubt != Doubt::Certain,
                "the {place} trusts key {key}, which is unconfirmed"
            );
            self.check_is_new(key, reply.version, ledger.oldest_version, "is a hit");
            if at_replica {
                self.note("hits at the replica");
            }
        } else if at_replica && reply.version.is_some() {
            self.note("unconfirmed values at the replica");
        }
    }

    /// For the answer to a `CG.GET` that did not wait.
    pub(super) fn check_doubt(&mut self, key: KeyId, answer: Answer) {
        let doubt = self.ledgers[key].doubt;
        match answer {
            Answer::Hit | Answer::Null => assert!(
                doubt != Doubt::Certain,
                "the primary trusts key {key}, which is unconfirmed"
            ),
            Answer::Stale | Answer::Refresh(_) => {
                assert!(doubt != Doubt::None, "key {key} is doubted for no cause");
                self.note(answer.name());
            }
            _ => {}
        }
        if answer == Answer::Stale && self.setup.max_loads == 0 && self.now() > self.strays_until {
            let reloads = self.loads.values().filter(|load| load.reconfirms).count();
            let is_loading = self.loads.values().any(|load| load.key == key);
            assert!(
                is_loading || reloads >= RELOADS_AT_ONCE,
                "nobody loads key {key} again, with {reloads} reloads under way"
            );
            if !is_loading {
                self.note("reloads that are held back");
            }
        }
    }

    pub(super) fn check_reloads(&self) {
        let (limit, all) = match self.setup.max_loads {
            0 => (RELOADS_AT_ONCE, false),
            max_loads => (max_loads as usize, true),
        };
        let counts = |load: &&Load| {
            load.is_good && (all || load.reconfirms) && self.now() < load.granted_at + LEASE
        };
        let running = self.loads.values().filter(counts).count();
        assert!(running <= limit, "an avalanche: {running} loads at once");
    }

    pub(super) fn check_fill(&mut self, load: &Load, stored: bool) {
        let (key, began) = (load.key, load.granted_at - load.age);
        let is_recent = load.age == 0 || self.is_unchanged_since(key, began);
        if stored {
            let oldest = self.ledgers[key].oldest_version;
            self.check_is_new(key, load.row.found(), oldest, "was stored");
            self.confirmed(key);
            self.disturb_loads(key);
        } else {
            assert!(
                !(load.is_good && is_recent),
                "{load:?} was refused for no cause"
            );
        }
        match (stored, load.age) {
            (true, 1..) => self.note("fills with AGE"),
            (false, 1..) if load.is_good => self.note("fills that are too old"),
            _ => {}
        }
    }

    /// For a `CG.SET` from a transaction that began then.
    pub(super) fn check_set(&mut self, key: KeyId, version: Version, began: Ms) {
        if self.primary.open(key).is_some() {
            let oldest = self.ledgers[key].oldest_version;
            self.check_is_new(key, Some(version), oldest, "was stored");
            self.confirmed(key);
            self.note("sets with AGE");
        } else {
            let is_recent = self.is_unchanged_since(key, began);
            assert!(!is_recent, "a set of key {key} was refused for no cause");
            self.note("sets that are too old");
        }
        self.ledgers[key].changed_at = self.now();
        self.disturb_loads(key);
    }

    /// Once each key has been written or has gone, no node has unconfirmed values.
    pub(super) fn check_doubts_go_away(&mut self) {
        if self.primary.unconfirmed() > 0 {
            self.note("doubts that last until the end");
        }
        for key in 0..KEYS {
            match self.rng.bool() {
                true => self.primary.change_silently(key, None),
                false => self.primary.set_tagged(key, 0, Default::default(), 0),
            }
        }
        // The scan that is under way may have seen the keys that have gone, so it takes two.
        for pause in [0, LONGER_THAN_A_PAUSE_BETWEEN_SCANS] {
            self.pass(pause);
            (0..KEYS).for_each(|_| self.pass(1));
        }
        self.pass(super::CRON_PERIOD);
        let left = [self.primary.unconfirmed(), self.replica.unconfirmed()];
        assert_eq!(left, [0, 0], "the doubts do not go away");
    }
}
