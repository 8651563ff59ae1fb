//! A `GET` that does not wait gets what the key holds, and nil for a value only to reload it.

use cacheguard::engine::plain::PlainCaller;

use super::{FirstLease, PlainWorld};
use crate::server::{Content, Entry, Got, KeyId, PLACEHOLDER};

impl PlainWorld {
    pub(in crate::plain) fn check_reply(&mut self, key: KeyId, caller: PlainCaller, got: Got) {
        let (entry, policy) = (self.server.open(key), &self.policy);
        let stored = entry.and_then(|entry| entry.version());
        if !policy.plain {
            return assert_eq!(got, stored.map_or(Got::Nil, Got::Value), "a wrong reply");
        }
        let is_marker = entry.is_some_and(|entry| entry.content == Content::Null);
        let is_null = is_marker || (policy.absent && stored == Some(PLACEHOLDER));
        let value = stored.filter(|_| !is_null);
        let is_junk = policy.checks_ids && key >= self.setup.keys;
        let may_load = !caller.cannot_load && self.server.primary;
        let is_possible = match got {
            Got::Value(version) if Some(version) == stored => true,
            Got::Value(version) => {
                let is_rejected = is_junk && value.is_none() && !caller.caches_replies;
                version == PLACEHOLDER && policy.absent && (is_null || is_rejected)
            }
            Got::Nil if value.is_some() => may_load && self.refresh_may_be_due(entry),
            Got::Nil => !(is_null && policy.absent) || self.oracle.may_be_unconfirmed,
            Got::Overloaded => {
                value.is_none() && may_load && policy.max_wait > 0 && policy.max_loads > 0
            }
        };
        assert!(
            is_possible,
            "a wrong reply: {got:?} for {entry:?} to {caller:?}"
        );
        match got {
            Got::Value(PLACEHOLDER) => return self.note("placeholders"),
            Got::Value(_) => return self.note("values"),
            Got::Overloaded => return self.note("OVERLOADED"),
            Got::Nil => self.check_nobody_else_loads(key, caller),
        }
        // A null that has no placeholder can only be told as nil.
        let may_be_null = is_marker && !self.policy.absent;
        let leased = !self.take_counted_nil() && !may_be_null;
        // An unconfirmed value that an earlier reader did not replace may be that of a deleted row.
        let ledger = &self.oracle.keys[key];
        let may_be_gone = self.oracle.may_be_unconfirmed && !ledger.askers.is_empty();
        assert!(
            leased || value.is_none() || may_be_gone,
            "a wrong reply: a value is withheld with no lease"
        );
        assert!(may_load || !leased, "a wrong reply: {caller:?} has a lease");
        if leased {
            self.note(value.map_or("implied leases", |_| "implied leases to refresh"));
            self.take_implied_place(key, caller.connection);
        }
        let ledger = &mut self.oracle.keys[key];
        if !std::mem::replace(&mut ledger.has_history, true) && leased && entry.is_none() {
            ledger.first_lease = Some(FirstLease {
                granted_at: self.server.now.mono,
                connection: caller.connection,
            });
        } else if leased {
            ledger.first_lease = None;
        }
    }

    pub(in crate::plain) fn check_reply_after_exists(&mut self, key: KeyId, got: Got) {
        let stored = self.server.open(key).and_then(|entry| entry.version());
        if let Some(version) = stored.filter(|version| *version != PLACEHOLDER) {
            assert_eq!(got, Got::Value(version), "a wrong reply after EXISTS");
        }
    }

    fn refresh_may_be_due(&self, entry: Option<Entry>) -> bool {
        let due_by = self.server.now.unix + self.policy.stale + self.policy.ahead;
        let expires_at = entry.and_then(|entry| entry.expires_at);
        self.oracle.may_be_unconfirmed || expires_at.is_some_and(|at| at <= due_by)
    }

    /// A cold reader waits for the first one's `SET`, unless there is a reason to spare it that.
    fn check_nobody_else_loads(&self, key: KeyId, caller: PlainCaller) {
        let (now, oracle) = (self.now(), &self.oracle);
        let is_young = |lease: &FirstLease| {
            now < lease.granted_at + self.policy.lease.min(self.policy.wait / 2)
        };
        let Some(lease) = oracle.keys[key].first_lease.filter(is_young) else {
            return;
        };
        let (guesses, connection) = (&oracle.guesses, caller.connection);
        let is_too_slow =
            || self.server.engine().total_report().meter.typical_load() > Some(self.policy.wait);
        let is_spared = caller.cannot_load
            || caller.caches_replies
            || guesses.may_be_spared(now, connection)
            || guesses.may_be_echo(now, connection, key)
            || guesses.may_cut_waits(now)
            || (lease.connection == connection && guesses.may_ask_twice(now, connection))
            || is_too_slow();
        assert!(
            is_spared || self.setup.small_tables,
            "a stampede: {caller:?} got nil during {lease:?}"
        );
    }
}
