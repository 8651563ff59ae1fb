//! Promises 1 and 2: one live lease, and no fill from before a change.

use cacheguard::engine::time::Ms;
use cacheguard::engine::watch::Event as Counter;
use cacheguard::engine::{KeyState, ReadOptions, Token};

use super::{GRACE, Grant, Ledger, Oracle, Standing};
use crate::server::{Entry, KeyId, TokenUse, Version, state_of};

/// A key keeps 64 lapsed tokens. The margin is for those that a late timer has yet to drop.
const SURELY_KEPT: usize = 48;

impl Grant {
    pub(super) fn is_leased(&self, now: Ms) -> bool {
        now < self.lease_until
    }

    pub(super) fn may_be_good(&self, now: Ms) -> bool {
        matches!(self.standing, Standing::Good | Standing::Uncertain)
            && now < self.lease_until + GRACE
    }

    pub(super) fn must_be_good(&self, now: Ms) -> bool {
        self.standing == Standing::Good
            && self.may_be_good(now)
            && ((self.is_leased(now) && !self.side_by_side) || !self.droppable)
    }
}

impl Ledger {
    /// The module's own write, which is no change to the key.
    pub(super) fn follow(&mut self, entry: Option<Entry>) {
        self.entry = entry;
        for grant in &mut self.grants {
            if grant.standing != Standing::Overtaken {
                grant.expected = entry;
            }
        }
    }

    pub(super) fn demote(&mut self, from: Standing, to: Standing) {
        for grant in &mut self.grants {
            if grant.standing == from {
                grant.standing = to;
            }
        }
    }

    fn void_all(&mut self) {
        for grant in &mut self.grants {
            grant.standing = Standing::Void;
        }
    }

    /// `None` for a token that is unknown, used or forgotten.
    fn take(&mut self, token: Token) -> Option<Grant> {
        let index = self.grants.iter().position(|grant| grant.token == token)?;
        Some(self.grants.remove(index))
    }

    /// Without a marker that outlasts the token, a plain `DEL` would have nothing to delete.
    fn check_marker(&self, token_ends_at: Ms) {
        match state_of(&self.entry) {
            KeyState::Value { .. } => {}
            _ if !self.rules.markers => {}
            KeyState::Loading {
                expires_at: Some(at),
                ..
            } if at >= token_ends_at => {}
            state => panic!("promise 2: a first load until {token_ends_at} is marked by {state:?}"),
        }
    }
}

impl Oracle {
    pub(super) fn changed(&mut self, key: KeyId, entry: Option<Entry>, announced: bool) {
        let ledger = &mut self.keys[key];
        ledger.entry = entry;
        ledger.changes += 1;
        ledger.passing.may_have_ended();
        if announced {
            ledger.passing.end();
            return ledger.void_all();
        }
        let content = |entry: Option<Entry>| entry.map(|entry| entry.content);
        let expiry = |entry: Option<Entry>| Some(entry?.expires_at.unwrap_or(Ms::MAX));
        for grant in &mut ledger.grants {
            grant.standing = match grant.standing {
                Standing::Void => Standing::Void,
                _ if content(grant.expected) != content(entry) => Standing::Overtaken,
                // A sliding TTL says nothing about the row.
                Standing::Good if expiry(entry) > expiry(grant.expected) => {
                    grant.expected = entry;
                    Standing::Good
                }
                Standing::Overtaken => {
                    ledger.oldest_version = 0;
                    let waiters = self.parked.iter_mut().filter(|parked| parked.key == key);
                    waiters.for_each(|parked| parked.oldest_version = 0);
                    Standing::Uncertain
                }
                _ => Standing::Uncertain,
            };
        }
    }

    pub(super) fn granted(
        &mut self,
        key: KeyId,
        token: Token,
        options: ReadOptions,
        audited: bool,
    ) {
        let newest = self.tokens.last_key_value().map(|(token, _)| *token);
        assert!(Some(token) > newest, "{token:?} is not new");
        let (inherited, rules) = (self.inherited(options), self.keys[key].rules);
        self.tokens.insert(token, (key, inherited.with(rules)));
        let waiters = self.parked.iter_mut().filter(|parked| parked.key == key);
        waiters.for_each(|parked| parked.shed_by = None);
        let (now, ledger) = (self.now, &mut self.keys[key]);
        ledger.forget_spent(now.mono);
        ledger.demote(Standing::Overtaken, Standing::Void);
        let mut rivals = 0;
        for grant in &ledger.grants {
            assert!(
                grant.standing != Standing::Good
                    || !grant.is_leased(now.mono)
                    || grant.side_by_side,
                "promise 1: {token:?} was granted during the lease of {grant:?}"
            );
            rivals += usize::from(grant.standing != Standing::Void);
        }
        let lease = options.lease.unwrap_or(ledger.rules.lease);
        ledger.check_marker(now.unix + lease + GRACE);
        ledger.grants.push(Grant {
            token,
            standing: Standing::Good,
            audited,
            inherited,
            expected: ledger.entry,
            lease_until: now.mono + lease,
            renewed_until: now.mono + lease,
            hold_until: Some(ledger.hold_until).filter(|until| now.mono < *until),
            connection: options.connection,
            disconnected: false,
            must_hold_place: true,
            may_hold_place: true,
            droppable: self.small_tables || rivals >= SURELY_KEPT,
            side_by_side: ledger.passing.is_possible(now.mono),
        });
        if !inherited.may_cover(rules) {
            self.check_ceiling(key);
        }
    }

    pub(super) fn filled(&mut self, used: TokenUse, version: Option<Version>, room: bool) {
        let TokenUse {
            key,
            token,
            accepted,
            wrote,
        } = used;
        self.counts.add(Counter::Fill, accepted);
        self.counts.add(Counter::FillRefused, !accepted);
        let (now, ledger) = (self.now, &mut self.keys[key]);
        ledger.changes += 1;
        let grant = ledger.take(token);
        let Some(grant) = grant.as_ref().filter(|grant| grant.may_be_good(now.mono)) else {
            return assert!(
                !accepted && !wrote,
                "promise 2: the fill of {token:?} changed the key: {grant:?}"
            );
        };
        let hold_left = (grant.hold_until).map(|until| until.saturating_sub(now.mono));
        let storable = room
            && match version {
                Some(_) => hold_left != Some(0) || ledger.rules.stale > 0,
                None => hold_left != Some(0) && ledger.rules.markers,
            };
        // With a full budget a null is not stored, and a hold may end early.
        let may_overflow = self.small_tables && (version.is_none() || hold_left.is_some());
        if grant.must_be_good(now.mono) && (accepted || !may_overflow) {
            assert_eq!(accepted, storable, "promise 3: the fill of {grant:?}");
        }
        if accepted {
            assert!(
                version.or(ledger.last_absent) >= Some(ledger.oldest_version),
                "promise 2: version {version:?} was stored after {} was announced",
                ledger.oldest_version
            );
            let stored = ledger.entry.expect("an accepted fill stores something");
            assert!(wrote && stored.version() == version);
            let fresh_until = now.mono.saturating_add(ledger.time_left(now));
            for parked in self.parked.iter_mut().filter(|parked| parked.key == key) {
                parked.fresh_until = parked.fresh_until.max(fresh_until);
            }
            if let Some(left) = hold_left {
                let limit = now.unix + left + version.map_or(0, |_| ledger.rules.stale);
                assert!(
                    stored.expires_at.is_some_and(|at| at <= limit),
                    "promise 2: {stored:?} is fresh after its HOLD"
                );
            }
        }
        if accepted || grant.must_be_good(now.mono) {
            ledger.passing.end();
            ledger.void_all();
        } else {
            ledger.passing.may_have_ended();
            ledger.demote(Standing::Good, Standing::Uncertain);
        }
    }

    pub(super) fn failed(&mut self, used: TokenUse) {
        let ledger = &mut self.keys[used.key];
        ledger.changes += 1;
        ledger.last_failure = Some(self.now.mono);
        self.counts.add(Counter::LoadFailed, used.accepted);
        self.handed_back(used);
    }

    /// `CG.FAIL`, `CG.RELEASE` or `CG.PASS`.
    pub(super) fn handed_back(&mut self, used: TokenUse) {
        let TokenUse {
            key,
            token,
            accepted,
            wrote,
        } = used;
        let (now, ledger) = (self.now.mono, &mut self.keys[key]);
        let grant = ledger.take(token);
        if accepted || wrote {
            let allowed = grant.as_ref().is_some_and(|grant| grant.may_be_good(now));
            assert!(allowed, "promise 2: {token:?} was taken back: {grant:?}");
        } else {
            let due = grant.as_ref().is_some_and(|grant| grant.must_be_good(now));
            assert!(!due, "promise 3: {grant:?} was not taken back");
        }
    }

    pub(super) fn renewed(&mut self, used: TokenUse, lease: Option<Ms>) {
        let TokenUse {
            key,
            token,
            accepted,
            ..
        } = used;
        let (now, ledger) = (self.now, &mut self.keys[key]);
        let lease = lease.unwrap_or(ledger.rules.lease);
        if let Some(grant) = ledger.grants.iter_mut().find(|grant| grant.token == token) {
            // A place that has drained is not taken again.
            grant.must_hold_place &= grant.is_running(now.mono, ledger.rules);
            grant.renewed_until = grant.renewed_until.max(now.mono + lease);
        }
        let mut leases = (ledger.grants.iter_mut()).filter(|grant| grant.is_leased(now.mono));
        match leases.find(|grant| grant.token == token) {
            Some(grant) if accepted && grant.may_be_good(now.mono) => {
                grant.lease_until = grant.lease_until.max(now.mono + lease);
                ledger.check_marker(now.unix + lease + GRACE);
            }
            grant if accepted => panic!("promise 1: RENEW took {token:?}: {grant:?}"),
            Some(grant) if grant.must_be_good(now.mono) => {
                panic!("promise 3: RENEW refused {grant:?}")
            }
            _ => {}
        }
    }

    pub(super) fn loads_dropped(&mut self, key: KeyId) {
        self.keys[key].changes += 1;
        self.keys[key].grants.clear();
    }

    pub(super) fn closed(&mut self, connection: u64) {
        for grant in self.keys.iter_mut().flat_map(|ledger| &mut ledger.grants) {
            if grant.connection == Some(connection) {
                grant.lease_until = grant.lease_until.min(self.now.mono);
                grant.disconnected = true;
            }
        }
    }
}
