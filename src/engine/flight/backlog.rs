//! Changes that reach many flights at once: a flush, `CG.RECONFIRM`, `CG.DROPLOADS`, new policies,
//! and the end of a connection or an inbox.
//!
//! Each is noted here, and a pass over the tables carries it out in batches. A command does not wait
//! for the pass: it first brings its own key's flight up to date. So the change holds from the
//! moment it is made. The first batches run at once, which is all that a small table needs.

use std::collections::VecDeque;

use super::{FlightId, Flights, LoadId, sorted};
use crate::engine::flushes::{Databases, Flushes};
use crate::engine::sharded::SHARDS;
use crate::engine::time::Ms;
use crate::engine::{Key, KeyRef};

/// How many flights or loads make a batch. It takes about a fifth of a millisecond.
pub const BATCH: usize = 128;
const BATCHES_AT_ONCE: usize = 8;
/// Every load is compared with every dropped prefix, so past this many the pass is not sliced.
const MAX_DROPS: usize = 16;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Item {
    Load(LoadId),
    Flight(FlightId),
}

#[derive(Default)]
pub(super) struct Backlog {
    pending: bool,
    flushes: Flushes,
    /// A prefix, and the last load that was granted before it was dropped.
    drops: Vec<(Box<[u8]>, LoadId)>,
    /// A prefix, and the last flight that was opened before its keys changed.
    voids: Vec<(Box<[u8]>, FlightId)>,
    /// Connections that have closed, and may still have `BOUND` leases.
    connections: VecDeque<u64>,
    next_shard: usize,
    shards_left: usize,
    /// What is left of the last shard.
    items: std::vec::IntoIter<Item>,
}

impl Backlog {
    #[inline(always)]
    pub fn is_pending(&self) -> bool {
        self.pending
    }

    fn has_voided(&self, id: FlightId, key: &Key) -> bool {
        self.flushes.covers(key.db, id.0)
            || (self.voids.iter()).any(|(prefix, last)| id <= *last && key.name.starts_with(prefix))
    }

    pub fn has_dropped(&self, id: LoadId, key: &Key) -> bool {
        (self.drops.iter()).any(|(prefix, last)| id <= *last && key.name.starts_with(prefix))
    }
}

impl Flights {
    /// Voids the flights in these databases.
    pub fn databases_changed(&mut self, now: Ms, databases: Databases) {
        self.backlog.flushes.note(databases, self.serial);
        self.start_pass(now);
    }

    /// Voids the flights of the keys under `prefix` or, with too many such changes at once, all.
    pub fn prefix_changed(&mut self, now: Ms, prefix: &[u8]) {
        if self.backlog.voids.len() >= MAX_DROPS {
            return self.databases_changed(now, Databases::All);
        }
        (self.backlog.voids).push((prefix.into(), FlightId(self.serial)));
        self.start_pass(now);
    }

    /// Voids the flights that are loading keys under `prefix`, and frees their places. Gives how
    /// many loads were running.
    pub fn drop_loads(&mut self, now: Ms, prefix: &[u8]) -> u64 {
        while self.backlog.drops.len() >= MAX_DROPS {
            self.run_batch(now);
        }
        let running = self.running_loads(prefix).count() as u64;
        (self.backlog.drops).push((prefix.into(), LoadId(self.serial)));
        self.start_pass(now);
        running
    }

    /// Ends the `BOUND` leases of a connection, and frees their places. The tokens stay good.
    pub fn connection_closed(&mut self, now: Ms, connection: u64) {
        if self.loads.first_bound_to(connection).is_some() {
            self.backlog.connections.push_front(connection);
            self.start_batches(now);
        }
    }

    /// Only one batch runs at once, since many connections may close together.
    pub(super) fn start_batches(&mut self, now: Ms) {
        self.backlog.pending = true;
        self.run_batch(now);
    }

    /// A pass that is under way goes on from where it is, and once round from there.
    pub(super) fn start_pass(&mut self, now: Ms) {
        (self.backlog.pending, self.backlog.shards_left) = (true, SHARDS);
        for _ in 0..BATCHES_AT_ONCE {
            self.run_batch(now);
        }
    }

    /// False if there was nothing to do.
    pub fn run_batch(&mut self, now: Ms) -> bool {
        if !self.backlog.pending {
            return false;
        }
        for _ in 0..self.batch {
            if let Some(&connection) = self.backlog.connections.front() {
                match self.loads.first_bound_to(connection) {
                    Some(id) => self.unbind(now, connection, id),
                    None => drop(self.backlog.connections.pop_front()),
                }
                continue;
            }
            if self.end_next_request(now) {
                continue;
            }
            match self.next_item() {
                Some(Item::Load(id)) => self.update_load(now, id),
                Some(Item::Flight(id)) => self.update_flight(id),
                None => {
                    self.backlog = Backlog::default();
                    break;
                }
            }
        }
        true
    }

    fn next_item(&mut self) -> Option<Item> {
        let backlog = &mut self.backlog;
        loop {
            if let Some(item) = backlog.items.next() {
                return Some(item);
            }
            backlog.shards_left = backlog.shards_left.checked_sub(1)?;
            let shard = backlog.next_shard;
            backlog.next_shard = (shard + 1) % SHARDS;
            let loads = self.loads.keys_in(shard).map(|id| Item::Load(*id));
            let flights = self.all.keys_in(shard).map(|id| Item::Flight(*id));
            backlog.items = sorted(loads.chain(flights)).into_iter();
        }
    }

    /// Does for this key's flight what the pass has yet to do.
    #[inline(always)]
    pub(super) fn catch_up(&mut self, now: Ms, key: KeyRef) {
        if self.backlog.pending {
            self.update_key(now, key);
        }
    }

    #[cold]
    fn update_key(&mut self, now: Ms, key: KeyRef) {
        let Some(id) = self.all.current(key) else {
            return;
        };
        let flight = &self.all[&id];
        let loads: Vec<LoadId> = flight.others.iter().copied().chain(flight.holder).collect();
        for load in loads {
            self.update_load(now, load);
        }
        self.update_flight(id);
    }

    pub(super) fn update_flight(&mut self, id: FlightId) {
        let Some(flight) = self.all.get_mut(&id) else {
            return;
        };
        flight.policy = self.by_policy.of(&flight.key);
        if flight.fingerprint.is_some() && self.backlog.has_voided(id, &flight.key) {
            self.void(id);
        }
    }

    pub(super) fn update_load(&mut self, now: Ms, id: LoadId) {
        let Some(load) = self.loads.get(&id) else {
            return;
        };
        if !self.backlog.has_dropped(id, &load.key) {
            return self.recount(id);
        }
        let flight = load.flight;
        self.leave_flight(now, id);
        self.destroy(id);
        if let Some(flight) = flight {
            self.all.note_leftover_marker(flight);
            self.void(flight);
        }
    }
}
