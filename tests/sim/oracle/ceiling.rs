//! Promise 4: no more loads than `MAXLOADS`.

use cacheguard::engine::time::Ms;

use super::{GRACE, Grant, Ledger, Oracle, Standing};
use crate::layout::Rules;
use crate::server::KeyId;

const LOADS_PER_KEY: usize = 2;

impl Grant {
    /// Its query may still be running.
    pub(super) fn is_running(&self, now: Ms, rules: Rules) -> bool {
        let drained_at = self.renewed_until + rules.drain;
        !self.released && now < rules.ceiling.map_or(self.lease_until, |_| drained_at)
    }
}

impl Ledger {
    fn loads(&self, now: Ms, counts: fn(&Grant) -> bool) -> usize {
        let running = |grant: &&Grant| grant.is_running(now, self.rules) && counts(grant);
        self.grants.iter().filter(running).count()
    }

    /// New rules count what the old ones did. With no ceiling, that is only the good leases.
    pub(super) fn carry_places_over(&mut self, now: Ms) {
        for grant in &mut self.grants {
            grant.must_hold_place &= grant.is_running(now, self.rules)
                && (self.rules.ceiling.is_some() || grant.standing == Standing::Good);
        }
    }

    /// Keeps the ledger short.
    pub(super) fn forget_spent(&mut self, now: Ms) {
        self.grants.retain(|grant| {
            grant.may_hold_place
                || (grant.standing != Standing::Void && now < grant.lease_until + GRACE)
        });
    }
}

impl Oracle {
    /// Whether the loads that `counts` picks, and `more`, are too many for the key or its prefix.
    fn exceeds(&self, key: KeyId, more: usize, counts: fn(&Grant) -> bool) -> bool {
        let Some(ceiling @ (_, max)) = self.keys[key].rules.ceiling else {
            return false;
        };
        let loads = |ledger: &Ledger| ledger.loads(self.now.mono, counts);
        let sharing = (self.keys.iter()).filter(|ledger| ledger.rules.ceiling == Some(ceiling));
        loads(&self.keys[key]) + more > LOADS_PER_KEY
            || sharing.map(loads).sum::<usize>() + more > max as usize
    }

    pub(super) fn check_ceiling(&self, key: KeyId) {
        assert!(
            !self.exceeds(key, 0, |grant| grant.must_hold_place),
            "promise 4: too many loads under {:?}",
            self.keys[key].rules
        );
    }

    pub(super) fn ceiling_may_be_reached(&self, key: KeyId) -> bool {
        self.exceeds(key, 1, |grant| grant.may_hold_place)
    }

    /// The timer has caught up, so what has drained is gone for good.
    pub(super) fn release_drained(&mut self) {
        for ledger in &mut self.keys {
            for grant in &mut ledger.grants {
                grant.may_hold_place &= grant.is_running(self.now.mono, ledger.rules);
            }
        }
    }
}
