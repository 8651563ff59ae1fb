//! Which ceiling a load is under, and what ceilings are told of loads and of other nodes.

use std::collections::BTreeMap;

use super::rules::PolicyLoads;
use super::{Flights, LoadId};
use crate::engine::budget::Account;
use crate::engine::ceiling::{CeilingIndex, End, Ended, PoolShare};
use crate::engine::cluster::NodeId;
use crate::engine::policy::PolicyId;
use crate::engine::time::{Micros, Ms, Now};
use crate::engine::{KeyRef, ReadOptions};

impl ReadOptions {
    /// Only a library is sure to say which of its loads are nested, and those must never wait for a
    /// ceiling that nobody has asked for.
    #[inline]
    pub(super) fn takes_default_ceiling(&self) -> bool {
        self.request.is_some() && self.within.is_none()
    }
}

impl PolicyLoads {
    #[inline]
    pub(super) fn account(&self, key: KeyRef) -> Account {
        self.account.unwrap_or_else(|| Account::of_key(key.name))
    }

    pub(super) fn has_ceiling_for(&self, options: &ReadOptions) -> bool {
        self.ceiling != CeilingIndex::NONE
            || (self.has_default_ceiling && options.takes_default_ceiling())
    }

    #[inline]
    pub(super) fn ceiling_for(&self, key: KeyRef, takes_default: bool) -> CeilingIndex {
        match self.has_default_ceiling && takes_default {
            true => CeilingIndex::default_for(self.account(key)),
            false => self.ceiling,
        }
    }
}

impl Flights {
    /// The ceiling under which a reader's load would be.
    #[inline]
    pub fn ceiling_for(
        &self,
        key: KeyRef,
        policy: PolicyId,
        options: &ReadOptions,
    ) -> CeilingIndex {
        self.by_policy[policy].ceiling_for(key, options.takes_default_ceiling())
    }

    /// Tells the load's ceiling how long its query took, and how it ended.
    pub fn record_end(&mut self, now: Micros, id: LoadId, end: End) {
        self.recount(id);
        let load = &self.loads[&id];
        if load.has_place() {
            let started = load.granted_at * 1000 + Micros::from(load.granted_micros);
            let ended = Ended {
                started,
                prefix: self.by_policy[load.policy]
                    .account(load.key.as_ref())
                    .number(),
                end,
            };
            self.ceilings
                .load_ended(now.max(started), load.place, ended);
        }
    }

    /// How many places a policy's default ceilings have taken, and how many they have. `None` is every
    /// policy.
    pub fn default_places(&self, policy: Option<PolicyId>) -> (u64, u64) {
        (self.ceilings.defaults_in_use())
            .filter(|(_, its)| policy.is_none_or(|policy| policy == *its))
            .map(|(ceiling, _)| self.ceilings.places(ceiling))
            .fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1))
    }

    pub fn tick_ceilings(&mut self, now: Now, since: Ms) -> Vec<(CeilingIndex, PolicyId)> {
        self.ceilings.tick(now, since)
    }

    pub fn update_pools(
        &mut self,
        now: Now,
        share: PoolShare,
        others: &[NodeId],
    ) -> BTreeMap<NodeId, Vec<u8>> {
        self.ceilings.set_share(share);
        self.ceilings.ask_for_places(now, self.nonce, others)
    }

    pub fn receive_for_pools(&mut self, now: Now, from: NodeId, payload: &[u8]) -> Option<Vec<u8>> {
        self.ceilings.receive(now, self.nonce, from, payload)
    }
}
