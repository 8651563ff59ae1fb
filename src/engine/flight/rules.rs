//! What flights need of the configuration, and how they follow a change to it.

use std::ops::{Index, IndexMut};

use super::{Flights, sorted};
use crate::engine::budget::Budget;
use crate::engine::ceiling::{CeilingIndex, Ceilings, PoolShare};
use crate::engine::policy::{PolicyId, PolicyTable};
use crate::engine::time::Ms;

/// One policy's rules for loads, and its counts.
pub(super) struct PolicyLoads {
    pub lease: Ms,
    pub drain: Ms,
    pub stale: Ms,
    pub max_wait: Ms,
    pub markers: bool,
    pub ceiling: CeilingIndex,
    pub running: u64,
    pub waiters: u64,
    /// Since the policies last changed.
    pub leases_lapsed: u64,
}

pub(super) struct ByPolicy(Vec<PolicyLoads>);

impl ByPolicy {
    pub fn new(policies: &PolicyTable) -> Self {
        let each = policies.iter().map(|(_, state)| PolicyLoads {
            lease: state.policy.lease,
            drain: state.policy.drain,
            stale: state.policy.stale,
            max_wait: state.policy.max_wait,
            markers: state.policy.markers,
            ceiling: state.policy.ceiling,
            running: 0,
            waiters: 0,
            leases_lapsed: 0,
        });
        Self(each.collect())
    }
}

impl Index<PolicyId> for ByPolicy {
    type Output = PolicyLoads;

    #[inline]
    fn index(&self, id: PolicyId) -> &PolicyLoads {
        &self.0[id.0 as usize]
    }
}

impl IndexMut<PolicyId> for ByPolicy {
    #[inline]
    fn index_mut(&mut self, id: PolicyId) -> &mut PolicyLoads {
        &mut self.0[id.0 as usize]
    }
}

impl Flights {
    pub fn set_limits(&mut self, budget: Budget, max_flights: u64) {
        (self.budget, self.max_flights) = (budget, max_flights);
    }

    pub fn set_pool_share(&mut self, share: PoolShare) {
        self.ceilings.set_share(share);
    }

    pub fn take_leases_lapsed(&mut self, policy: PolicyId) -> u64 {
        std::mem::take(&mut self.by_policy[policy].leases_lapsed)
    }

    /// Counts everything afresh under new policies, so that a new ceiling covers loads under way.
    pub fn set_policies(&mut self, now: Ms, policies: &PolicyTable) {
        self.by_policy = ByPolicy::new(policies);
        self.ceilings.reset(policies.ceilings());
        let mut draining = Vec::new();
        for (id, load) in &mut self.loads {
            load.policy = policies.of(&load.key.name);
            if load.running {
                load.start(*id, &mut self.by_policy, &mut self.ceilings);
                draining.extend((!load.leased).then_some((*id, load.lease_until)));
            }
        }
        // They become due, to be aged by a `DRAIN` that may have changed.
        for (id, lapsed_at) in draining {
            self.reschedule(id, lapsed_at);
        }
        for waiter in self.waiters.values_mut() {
            waiter.policy = policies.of(&waiter.key.name);
            self.by_policy[waiter.policy].waiters += 1;
        }
        let mut awaited = Vec::new();
        for (id, flight) in &mut self.all {
            (flight.policy, flight.queued) = (policies.of(&flight.key.name), None);
            awaited.extend(flight.waiters.first().map(|_| *id));
        }
        for id in sorted(awaited.into_iter()) {
            self.flight(id).placed_waiters.clear();
            for waiter in self.all[&id].waiters.clone() {
                self.classify_waiter(now, id, waiter);
            }
            self.join_queue(id);
        }
    }

    /// Forgets every flight and waiter, after a fault that may have left them inconsistent.
    pub fn clear(&mut self, policies: &PolicyTable) {
        let mut ceilings = std::mem::replace(&mut self.ceilings, Ceilings::new(PoolShare::LEAST));
        ceilings.reset(policies.ceilings());
        *self = Self {
            serial: self.serial,
            max_flights: self.max_flights,
            ceilings,
            ..Self::new(self.nonce, self.cluster, self.budget.clone(), policies)
        };
    }
}
