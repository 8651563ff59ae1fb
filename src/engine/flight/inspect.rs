//! What flights show of themselves.

use super::load::Load;
use super::{FlightId, Flights, LoadId};
use crate::engine::Key;
use crate::engine::ceiling::CeilingIndex;
use crate::engine::policy::PolicyId;
use crate::engine::time::Ms;

/// A row of `CG.LOADS`.
pub struct LoadInfo {
    pub key: Key,
    pub age: Ms,
    pub lease_left: Ms,
    pub waiters: u64,
}

/// One policy's counts.
pub(in crate::engine) struct Counts {
    pub loads: u64,
    pub waiters: u64,
    /// Since the policies last changed.
    pub leases_lapsed: u64,
}

impl Flights {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn counts(&self, policy: PolicyId) -> Counts {
        let policy = &self.by_policy[policy];
        Counts {
            loads: policy.running,
            waiters: policy.waiters,
            leases_lapsed: policy.leases_lapsed,
        }
    }

    /// How many of a ceiling's places are taken, and how many there are on this node.
    pub fn places(&self, ceiling: CeilingIndex) -> (u64, u64) {
        self.ceilings.places(ceiling)
    }

    /// When the flight's lease was granted, if it is out.
    pub fn leased_at(&self, id: FlightId) -> Option<Ms> {
        Some(self.loads[&self.all[&id].holder?].granted_at)
    }

    /// When the oldest token that is not void was granted.
    pub fn oldest_token(&self) -> Option<Ms> {
        let good = self.loads.iter().filter(|(_, load)| load.flight.is_some());
        good.map(|(_, load)| load.granted_at).min()
    }

    pub(super) fn running_loads(&self, prefix: &[u8]) -> impl Iterator<Item = (LoadId, &Load)> {
        let runs = move |(id, load): &&(LoadId, Load)| {
            load.running
                && (prefix.is_empty() || load.key.name.starts_with(prefix))
                && !self.backlog.has_dropped(*id, &load.key)
        };
        self.loads.iter().filter(runs).map(|(id, load)| (*id, load))
    }

    /// The `count` oldest running loads of keys under `prefix`.
    pub fn oldest_loads(&self, now: Ms, prefix: &[u8], count: usize) -> Vec<LoadInfo> {
        let mut loads: Vec<_> = self.running_loads(prefix).collect();
        if loads.len() > count {
            loads.select_nth_unstable_by_key(count, |(id, _)| *id);
            loads.truncate(count);
        }
        loads.sort_unstable_by_key(|(id, _)| *id);
        let rows = loads.into_iter().map(|(_, load)| LoadInfo {
            key: load.key.clone(),
            age: now - load.granted_at,
            lease_left: load.lease_until.saturating_sub(now),
            waiters: (load.flight).map_or(0, |id| self.all[&id].waiters.len() as u64),
        });
        rows.collect()
    }

    /// How many entries all the tables hold.
    pub fn records(&self) -> usize {
        let tables = self.all.records() + self.loads.records() + self.waiters.records();
        let tables = tables + self.requests.records();
        tables + self.deadlines.len() + self.ceilings.records() + self.short_places.records()
    }
}
