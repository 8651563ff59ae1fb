//! A time for each key, such as the end of its `HOLD`, that is never lost.
//!
//! A time that does not fit in the budget goes to a cell that the key's hash picks. It then also
//! applies to the few keys of the same account that share the cell, and to no other account.

use std::hash::{BuildHasher, BuildHasherDefault};

use siphasher::sip::SipHasher13;

use super::KeyRef;
use super::budget::{ACCOUNTS, Budget, Kind};
use super::expiring::ExpiringMap;
use super::policy::PolicyState;
use super::time::Ms;

const CELLS: usize = 1 << 14;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct EndTime {
    pub at: Ms,
    /// False if it may be another key's.
    pub exact: bool,
}

/// The latest of the times that did not fit: for each cell, for each account, and of all.
struct Overflow {
    cells: Box<[Ms]>,
    accounts: Box<[Ms]>,
    latest: Ms,
}

pub(super) struct EndTimes {
    exact: ExpiringMap<()>,
    overflow: Option<Overflow>,
}

fn cell(key: KeyRef) -> usize {
    BuildHasherDefault::<SipHasher13>::default().hash_one(key) as usize % CELLS
}

impl EndTimes {
    pub fn new(kind: Kind) -> Self {
        Self {
            exact: ExpiringMap::new(kind),
            overflow: None,
        }
    }

    /// False if some time that is still to come did not fit.
    pub fn set(
        &mut self,
        now: Ms,
        budget: &Budget,
        policy: &PolicyState,
        key: KeyRef,
        until: Ms,
    ) -> bool {
        let (account, mut fitted) = (policy.account(key.name), true);
        let keep_inexactly = |key: KeyRef, until: Ms| {
            if until <= now {
                return;
            }
            fitted = false;
            let overflow = self.overflow.get_or_insert_with(|| Overflow {
                cells: vec![0; CELLS].into(),
                accounts: vec![0; ACCOUNTS].into(),
                latest: 0,
            });
            for time in [
                &mut overflow.cells[cell(key)],
                &mut overflow.accounts[account.number()],
                &mut overflow.latest,
            ] {
                *time = until.max(*time);
            }
        };
        self.exact
            .insert(budget, account, key, (until, ()), keep_inexactly);
        fitted
    }

    /// The key's time, if it is still to come.
    #[inline]
    pub fn get(&self, now: Ms, policy: &PolicyState, key: KeyRef) -> Option<EndTime> {
        let exact = self.get_exact(now, key).unwrap_or(0);
        let inexact = self.overflow.as_ref().map_or(0, |overflow| {
            overflow.cells[cell(key)].min(overflow.accounts[policy.account(key.name).number()])
        });
        let at = exact.max(inexact);
        (now < at).then_some(EndTime {
            at,
            exact: at == exact,
        })
    }

    #[inline]
    pub fn get_exact(&self, now: Ms, key: KeyRef) -> Option<Ms> {
        self.exact.get(now, key).map(|(until, ())| until)
    }

    pub fn clear(&mut self, key: KeyRef) {
        self.exact.remove(key);
    }

    pub fn len(&self) -> usize {
        self.exact.len()
    }

    /// New policies may put any key in another account.
    pub fn accounts_changed(&mut self) {
        if let Some(overflow) = &mut self.overflow {
            overflow.accounts.fill(overflow.latest);
        }
    }

    pub fn remove_ended(&mut self, now: Ms) {
        self.exact.remove_ended(now);
        self.overflow.take_if(|overflow| overflow.latest <= now);
    }
}
