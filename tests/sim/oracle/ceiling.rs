//! Promise 4: no more loads than `MAXLOADS`, where a load that is `WITHIN` another counts as that
//! one. Also when a reader may be shed, and when it must be.

use cacheguard::engine::ReadOptions;
use cacheguard::engine::time::Ms;

use super::{GRACE, Grant, Ledger, Oracle, Standing};
use crate::layout::Rules;
use crate::server::KeyId;

const LOADS_PER_KEY: usize = 2;

/// The ceilings under which a load has a place, as the bits of their ids. The two sets differ only
/// after a change of policy.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Places {
    certain: u8,
    possible: u8,
}

fn ceiling_id(rules: Rules) -> u8 {
    rules.ceiling.map_or(0, |ceiling| ceiling.id)
}

impl Places {
    pub fn must_cover(self, rules: Rules) -> bool {
        self.certain & ceiling_id(rules) != 0
    }

    pub fn may_cover(self, rules: Rules) -> bool {
        self.possible & ceiling_id(rules) != 0
    }

    pub fn with(self, rules: Rules) -> Self {
        Self {
            certain: self.certain | ceiling_id(rules),
            possible: self.possible | ceiling_id(rules),
        }
    }
}

impl Grant {
    /// Its query may still be running.
    pub(super) fn is_running(&self, now: Ms, rules: Rules) -> bool {
        let drained_at = self.renewed_until + rules.drain;
        !self.disconnected && now < rules.ceiling.map_or(self.lease_until, |_| drained_at)
    }

    fn must_have_own_place(&self, rules: Rules) -> bool {
        self.must_hold_place && rules.ceiling.is_some() && !self.inherited.may_cover(rules)
    }

    fn may_have_own_place(&self, rules: Rules) -> bool {
        self.may_hold_place && !self.inherited.must_cover(rules)
    }
}

impl Ledger {
    fn loads(&self, now: Ms, counts: fn(&Grant, Rules) -> bool) -> usize {
        let rules = self.rules;
        let running = |grant: &&Grant| grant.is_running(now, rules) && counts(grant, rules);
        self.grants.iter().filter(running).count()
    }

    /// New rules count the loads that had a place of their own, and the other good leases.
    pub(super) fn carry_places_over(&mut self, now: Ms) {
        for grant in &mut self.grants {
            grant.must_hold_place &= grant.is_running(now, self.rules)
                && (grant.must_have_own_place(self.rules)
                    || (grant.must_be_good(now) && grant.is_leased(now)));
        }
    }

    /// Drops the tokens that no longer matter, to keep the ledger short.
    pub(super) fn forget_spent(&mut self, now: Ms) {
        self.grants.retain(|grant| {
            grant.may_hold_place
                || (grant.standing != Standing::Void && now < grant.lease_until + GRACE)
        });
    }
}

impl Oracle {
    /// The places that a read has through `WITHIN`.
    pub(super) fn inherited(&self, options: ReadOptions) -> Places {
        options.within.map_or(Places::default(), |outer| {
            let (_, places) = self.tokens[&outer];
            places
        })
    }

    /// A load that is under way may get a place under a ceiling that is set later.
    pub(super) fn add_possible_places(&mut self) {
        for (key, places) in self.tokens.values_mut() {
            places.possible |= ceiling_id(self.keys[*key].rules);
        }
    }

    /// Whether the loads that `counts` picks, and `more`, are too many for the key or its ceiling.
    /// A key that `passes` has no limit of its own.
    fn exceeds(
        &self,
        key: KeyId,
        more: usize,
        passes: bool,
        counts: fn(&Grant, Rules) -> bool,
    ) -> bool {
        let Some(ceiling) = self.keys[key].rules.ceiling else {
            return false;
        };
        let loads = |ledger: &Ledger| ledger.loads(self.now.mono, counts);
        let sharing = (self.keys.iter()).filter(|ledger| ledger.rules.ceiling == Some(ceiling));
        (!passes && loads(&self.keys[key]) + more > LOADS_PER_KEY)
            || sharing.map(loads).sum::<usize>() + more > ceiling.max_loads as usize
    }

    pub(super) fn check_ceiling(&self, key: KeyId) {
        let passes = self.keys[key].passing.is_possible(self.now.mono);
        assert!(
            !self.exceeds(key, 0, passes, Grant::must_have_own_place),
            "promise 4: too many loads under {:?}",
            self.keys[key].rules
        );
    }

    pub(super) fn ceiling_may_be_reached(&self, key: KeyId) -> bool {
        let passes = self.keys[key].passing.is_certain(self.now.mono);
        self.exceeds(key, 1, passes, Grant::may_have_own_place)
    }

    /// The timer has caught up, so what has drained is gone for good.
    pub(super) fn release_drained(&mut self) {
        for ledger in &mut self.keys {
            for grant in &mut ledger.grants {
                grant.may_hold_place &= grant.is_running(self.now.mono, ledger.rules);
            }
        }
    }

    /// How long a reader may wait for a place: `MAXWAIT`, or `LEASE` if it is `WITHIN` a load.
    pub(super) fn longest_wait(&self, key: KeyId, options: ReadOptions) -> Option<Ms> {
        let rules = self.keys[key].rules;
        let max_wait = (rules.max_wait > 0).then(|| rules.max_wait.saturating_sub(options.waited));
        let limit = max_wait
            .into_iter()
            .chain(options.within.map(|_| rules.lease));
        let needs_place = rules.ceiling.is_some() && !self.inherited(options).must_cover(rules);
        limit.min().filter(|_| needs_place)
    }

    /// Whether a new reader may be shed. That of a key which is being loaded never is.
    pub(super) fn may_shed_at_once(&self, key: KeyId, options: ReadOptions) -> bool {
        self.keys[key].rules.max_wait > 0
            && self.longest_wait(key, options).is_some()
            && !self.has_lease(key, |grant| {
                grant.standing == Standing::Good && !grant.side_by_side
            })
            && (!self.settled || self.ceiling_may_be_reached(key))
    }

    pub(super) fn check_nobody_waits_too_long(&mut self) {
        for index in 0..self.parked.len() {
            let parked = &self.parked[index];
            let ledger = &self.keys[parked.key];
            let limit = self.longest_wait(parked.key, parked.options).filter(|_| {
                parked.changes == ledger.changes
                    && !self.inherited(parked.options).may_cover(ledger.rules)
                    && !self.has_lease(parked.key, |_| true)
            });
            let (now, parked) = (self.now.mono, &mut self.parked[index]);
            parked.shed_by = limit.map(|limit| parked.shed_by.unwrap_or(now + limit));
            assert!(
                parked.shed_by.is_none_or(|at| now <= at),
                "MAXWAIT: {parked:?} should have been shed"
            );
        }
    }
}
