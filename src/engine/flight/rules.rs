//! What flights need of the configuration, and how they follow a change to it.

use std::ops::{Index, IndexMut};
use std::rc::Rc;

use super::load::Load;
use super::{Flights, LoadId};
use crate::engine::Key;
use crate::engine::budget::{Account, Budget};
use crate::engine::ceiling::{CeilingIndex, Ceilings, PoolShare};
use crate::engine::policy::{PolicyId, PolicyTable, Trie};
use crate::engine::time::Ms;

/// One policy's rules for loads, and its counts.
pub(super) struct PolicyLoads {
    pub lease: Ms,
    pub drain: Ms,
    pub stale: Ms,
    pub null_ttl: Ms,
    pub max_wait: Ms,
    pub markers: bool,
    pub ceiling: CeilingIndex,
    pub has_default_ceiling: bool,
    /// `None` if that depends on the key.
    pub account: Option<Account>,
    pub running: u64,
    pub waiters: u64,
    /// Since the policies last changed.
    pub leases_lapsed: u64,
}

pub(super) struct ByPolicy {
    each: Vec<PolicyLoads>,
    trie: Rc<Trie>,
    /// How often the policies have changed.
    pub changes: u32,
    /// How many loads have yet to be counted under these.
    uncounted: usize,
}

impl ByPolicy {
    pub fn new(policies: &PolicyTable) -> Self {
        let each = policies.iter().map(|(_, state)| PolicyLoads {
            lease: state.policy.lease,
            drain: state.policy.drain,
            stale: state.policy.stale,
            null_ttl: state.policy.null_ttl,
            max_wait: state.policy.max_wait,
            markers: state.policy.markers,
            ceiling: state.policy.ceiling,
            has_default_ceiling: state.policy.has_default_ceiling,
            account: state.account,
            running: 0,
            waiters: 0,
            leases_lapsed: 0,
        });
        Self {
            each: each.collect(),
            trie: policies.trie(),
            changes: 0,
            uncounted: 0,
        }
    }

    pub fn of(&self, key: &Key) -> PolicyId {
        self.trie.longest(&key.name)
    }
}

impl Index<PolicyId> for ByPolicy {
    type Output = PolicyLoads;

    #[inline]
    fn index(&self, id: PolicyId) -> &PolicyLoads {
        &self.each[id.0 as usize]
    }
}

impl IndexMut<PolicyId> for ByPolicy {
    #[inline]
    fn index_mut(&mut self, id: PolicyId) -> &mut PolicyLoads {
        &mut self.each[id.0 as usize]
    }
}

impl Flights {
    pub fn set_limits(&mut self, budget: Budget, max_flights: u64) {
        (self.budget, self.max_flights) = (budget, max_flights);
    }

    pub fn take_leases_lapsed(&mut self, policy: PolicyId) -> u64 {
        std::mem::take(&mut self.by_policy[policy].leases_lapsed)
    }

    /// Counts everything afresh under new policies, so that a new ceiling covers loads under way.
    /// Waiters and their flights are done here, and the rest by the backlog.
    pub fn set_policies(&mut self, now: Ms, policies: &PolicyTable) {
        self.by_policy = ByPolicy {
            changes: self.by_policy.changes.wrapping_add(1),
            uncounted: self.loads.len(),
            ..ByPolicy::new(policies)
        };
        self.ceilings.reset(now * 1000, policies.ceilings());
        self.ceilings.set_counting(self.by_policy.uncounted > 0);
        for waiter in self.waiters.values_mut() {
            waiter.policy = self.by_policy.of(&waiter.key);
            self.by_policy[waiter.policy].waiters += 1;
        }
        let awaited = self.awaited_flights();
        for id in &awaited {
            let flight = &mut self.all[id];
            (flight.policy, flight.queued) = (self.by_policy.of(&flight.key), None);
            flight.placed_waiters.clear();
        }
        for id in awaited {
            for waiter in self.all[&id].waiters.clone() {
                self.classify_waiter(now, id, waiter);
            }
            self.join_queue(id);
        }
        self.start_pass(now);
    }

    pub(super) fn is_counted(&self, load: &Load) -> bool {
        load.policy_changes == self.by_policy.changes
    }

    /// Counts a load under the present policies, unless that is done. It must come before any use
    /// of the load's policy or place.
    #[inline(always)]
    pub(super) fn recount(&mut self, id: LoadId) {
        if self.by_policy.uncounted > 0 && !self.is_counted(&self.loads[&id]) {
            self.count_afresh(id);
        }
    }

    #[cold]
    fn count_afresh(&mut self, id: LoadId) {
        let load = &mut self.loads[&id];
        let (had_place, old_place) = (load.has_place(), load.place);
        (load.policy, load.policy_changes) = (self.by_policy.of(&load.key), self.by_policy.changes);
        if had_place {
            self.ceilings.free_key_place(old_place, &load.key);
        }
        if load.running {
            load.start(id, &mut self.by_policy, &mut self.ceilings);
        }
        let keeps_key_place = load.has_place() && !load.place.is_default();
        let freed = (had_place && !keeps_key_place).then(|| self.all.current(load.key.as_ref()));
        if load.running && !load.leased {
            // It becomes due, to be aged by a `DRAIN` that may have changed.
            let lapsed_at = load.lease_until;
            self.reschedule(id, lapsed_at);
        }
        if let Some(flight) = freed.flatten() {
            self.join_queue(flight);
        }
        self.by_policy.uncounted -= 1;
        if self.by_policy.uncounted == 0 {
            self.ceilings.set_counting(false);
        }
    }

    /// Forgets every flight and waiter, after a fault that may have left them inconsistent.
    pub fn clear(&mut self, policies: &PolicyTable) {
        let mut ceilings = std::mem::replace(&mut self.ceilings, Ceilings::new(PoolShare::LEAST));
        ceilings.reset(0, policies.ceilings());
        ceilings.forget_keys();
        ceilings.set_counting(false);
        *self = Self {
            serial: self.serial,
            max_flights: self.max_flights,
            batch: self.batch,
            ceilings,
            ..Self::new(self.nonce, self.cluster, self.budget.clone(), policies)
        };
    }
}
