//! The engine's side of ceilings: pools in a cluster, and noting when a database is at its limit.

use std::collections::{BTreeMap, BTreeSet};

use super::cluster::NodeId;
use super::time::Now;
use super::{Engine, PoolShare};

/// A longer gap between ticks is a pause of the server, and says nothing about the database.
const LONGEST_TICK: u64 = 1000;

impl Engine {
    /// Whether it is in a cluster and has pools, and so needs [`Self::update_pools`].
    pub fn shares_pools(&self) -> bool {
        self.cluster && self.policies.has_pools()
    }

    /// About ten times a second. `others` are the other primaries that serve slots. Gives a payload
    /// for each one that must be asked for places.
    pub fn update_pools(
        &mut self,
        now: Now,
        share: PoolShare,
        others: &[NodeId],
    ) -> BTreeMap<NodeId, Vec<u8>> {
        self.flights.update_pools(now, share, others)
    }

    /// A payload from the cluster bus. Gives the one to send back.
    pub fn receive_for_pools(&mut self, now: Now, from: NodeId, payload: &[u8]) -> Option<Vec<u8>> {
        self.flights.receive_for_pools(now, from, payload)
    }

    /// Housekeeping for ceilings. The time since the last call counts as `at_limit_ms` for the
    /// policies whose loads are held back because the database can do no more.
    pub(super) fn tick_ceilings(&mut self, now: Now) {
        let last = std::mem::replace(&mut self.ceilings_ticked_at, now.mono);
        let span = (now.mono - last).min(LONGEST_TICK);
        let at_limit = self.flights.tick_ceilings(now, now.mono - span);
        if at_limit.is_empty() {
            return;
        }
        let (ceilings, last_users): (BTreeSet<_>, BTreeSet<_>) = at_limit.into_iter().unzip();
        for (id, state) in self.policies.iter_mut() {
            let shares_one =
                || ceilings.contains(&state.policy.ceiling) && self.flights.counts(id).loads > 0;
            if last_users.contains(&id) || shares_one() {
                state.meter.note_at_limit(span);
            }
        }
    }
}
