//! Flights: who is loading which key, and who waits for them.
//!
//! A *flight* is one attempt to load a key. It grants *loads*, one for each token, at most one of
//! which holds the lease, and it parks *waiters*. It is the key's *current* flight until the key
//! changes; then it is void, and stays only to answer its waiters. While a flight is *passing*, after
//! `CG.PASS`, none of its loads holds the lease: each reader gets one beside the others.
//!
//! `tables` holds the three kinds, and the other files have the transitions between them.
//!
//! Every method that the engine can call leaves the tables consistent. Inside, whatever changes a
//! flight ends with `settle`, the one place that decides what becomes of a free lease.

mod backlog;
mod ceilings;
mod implied;
mod inspect;
mod lease;
mod load;
mod passing;
mod queue;
mod requests;
mod rules;
mod short_places;
mod tables;
mod waiter;

use std::collections::BTreeSet;

pub(super) use implied::Release;
pub use inspect::LoadInfo;
pub(super) use lease::Opening;
pub use load::TOKEN_GRACE;
pub use waiter::{Row, WaiterId};
pub(super) use waiter::{WaitEnd, Waiter};

use super::budget::{Account, Budget, Reservation};
use super::ceiling::{CeilingIndex, Ceilings, PoolShare};
use super::fingerprint::{Compare, Fingerprint};
use super::policy::{PolicyId, PolicyTable};
use super::sharded::ShardKey;
use super::time::{Ms, Now};
use super::{Key, KeyRef, KeyState};
use backlog::Backlog;
use requests::Requests;
use rules::ByPolicy;
use short_places::ShortPlaces;
use tables::{FlightTable, LoadTable, WaiterTable};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct FlightId(u64);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct LoadId(u64);

impl LoadId {
    pub fn serial(self) -> u64 {
        self.0
    }
}

/// Ids that are made close together share a table, which then stays in the CPU's cache. A miss takes
/// two, for its flight and its load, and 1,792 entries just fill a table of 2,048 buckets.
const IDS_PER_SHARD: u64 = 2 * 1792;

impl ShardKey for FlightId {
    #[inline(always)]
    fn shard(&self, _: u64) -> usize {
        (self.0 / IDS_PER_SHARD) as usize
    }
}

impl ShardKey for LoadId {
    #[inline(always)]
    fn shard(&self, _: u64) -> usize {
        (self.0 / IDS_PER_SHARD) as usize
    }
}

struct Flight {
    key: Key,
    /// After the policies change, one without waiters has the old id until it is brought up to date.
    policy: PolicyId,
    account: Account,
    /// `None` once the flight is void.
    fingerprint: Option<Fingerprint>,
    /// The load that holds the lease.
    holder: Option<LoadId>,
    /// Its other loads whose fill would still be stored, oldest first: earlier holders, and those
    /// that it granted while passing.
    others: Vec<LoadId>,
    /// Until when it is passing. A command that finds that time over sets it to `None`.
    passing: Option<Ms>,
    waiters: BTreeSet<WaiterId>,
    /// Those of the waiters that have a place already, through `WITHIN`.
    placed_waiters: BTreeSet<WaiterId>,
    /// The queue that it is in, and the waiter that is to get its lease.
    queued: Option<(CeilingIndex, WaiterId)>,
    /// Failed loads in a row before this lease.
    failures: u32,
    /// The allow-list denies the key's id, and the flight is to find out whether it is right.
    audited: bool,
    _reservation: Reservation,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Deadline {
    Load(LoadId),
    Wait(WaiterId),
    Shed(WaiterId),
}

pub(super) struct Flights {
    /// Sets these tokens and markers apart from those of every other run and node.
    nonce: u64,
    cluster: bool,
    budget: Budget,
    max_flights: u64,
    /// Numbers flights, loads and waiters alike, so that ids sort by age and never come again.
    serial: u64,
    by_policy: ByPolicy,
    ceilings: Ceilings<(WaiterId, FlightId)>,

    all: FlightTable,
    loads: LoadTable,
    waiters: WaiterTable,
    deadlines: BTreeSet<(Ms, Deadline)>,
    short_places: ShortPlaces,
    requests: Requests,

    backlog: Backlog,
    /// How many flights or loads a batch of the backlog has.
    pub batch: usize,
}

impl Flights {
    pub fn new(nonce: u64, cluster: bool, budget: Budget, policies: &PolicyTable) -> Self {
        let mut ceilings = Ceilings::new(if cluster {
            PoolShare::LEAST
        } else {
            PoolShare::WHOLE
        });
        ceilings.reset(0, policies.ceilings());
        Self {
            nonce,
            cluster,
            budget,
            max_flights: 0,
            serial: 0,
            by_policy: ByPolicy::new(policies),
            ceilings,
            all: FlightTable::default(),
            loads: LoadTable::new(nonce),
            waiters: WaiterTable::default(),
            deadlines: BTreeSet::new(),
            short_places: ShortPlaces::default(),
            requests: Requests::default(),
            backlog: Backlog::default(),
            batch: backlog::BATCH,
        }
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Every token granted so far has this serial number or a lower one.
    pub fn last_serial(&self) -> u64 {
        self.serial
    }

    /// For a client that waits for something other than a flight.
    pub fn new_waiter_id(&mut self) -> WaiterId {
        WaiterId(self.next_serial())
    }

    /// The key's flight, unless the key has changed under it, which voids it.
    pub fn current(&mut self, now: Now, key: KeyRef, state: KeyState) -> Option<FlightId> {
        self.catch_up(now.mono, key);
        let id = self.all.current(key)?;
        self.confirm(now, id, state, Compare::Length)
            .then_some(())?;
        self.end_passing_if_over(now.mono, id);
        Some(id)
    }

    /// Whether the key is as the flight last saw it. If not, that voids the flight.
    fn confirm(&mut self, now: Now, id: FlightId, state: KeyState, compare: Compare) -> bool {
        let unchanged = self.is_unchanged(now, id, state, compare);
        if !unchanged {
            self.void(id);
        }
        unchanged
    }

    fn is_unchanged(&mut self, now: Now, id: FlightId, state: KeyState, compare: Compare) -> bool {
        let flight = &mut self.all[&id];
        let Some(fingerprint) = &mut flight.fingerprint else {
            return false;
        };
        fingerprint.has_content(state, compare)
            && (fingerprint.expires_at == state.expires_at() || {
                let lease_until = flight.holder.map_or(0, |id| self.loads[&id].lease_until);
                fingerprint.follow_expiry(
                    now.unix,
                    state.expires_at(),
                    lease_until.saturating_sub(now.mono),
                    self.by_policy[flight.policy].stale,
                )
            })
    }

    fn void(&mut self, id: FlightId) {
        let flight = self.all.void(id);
        // No fill will answer the waiters of an implied load, so they start again at once.
        if let Some(holder) = flight.holder.take_if(|holder| self.loads[holder].implied) {
            let account = flight.account;
            self.detach(holder, account);
        }
        self.settle(id);
    }

    /// Decides what becomes of a flight after any change to it.
    fn settle(&mut self, id: FlightId) {
        let flight = self.unlist(id);
        if let Some(holder) = flight.holder {
            // Most implied leases that nobody awaits in a full table are those of a flood of junk ids.
            if flight.waiters.is_empty() && self.loads[&holder].implied {
                self.all.set_idle(id, true);
            }
            return;
        }
        if flight.fingerprint.is_none() {
            self.restart_waiters(id);
            self.close(id);
        } else if !flight.waiters.is_empty() {
            self.join_queue(id);
        } else if flight.others.is_empty() {
            self.all.note_leftover_marker(id);
            self.close(id);
        } else {
            self.all.set_idle(id, true);
        }
    }

    /// Takes a flight out of its queue and out of the idle ones.
    fn unlist(&mut self, id: FlightId) -> &mut Flight {
        let flight = self.all.set_idle(id, false);
        if let Some((ceiling, waiter)) = flight.queued.take() {
            self.ceilings.dequeue(ceiling, (waiter, id));
        }
        flight
    }

    /// Ends a flight that has no waiters left. Its tokens are void from here on.
    fn close(&mut self, id: FlightId) {
        self.unlist(id);
        let flight = self.all.remove(id);
        for load in flight.others.iter().chain(&flight.holder) {
            self.detach(*load, flight.account);
        }
    }

    pub fn next_leftover_marker(&mut self) -> Option<(Key, u64)> {
        self.all.next_leftover_marker()
    }

    #[inline(always)]
    pub fn has_current(&self, key: KeyRef) -> bool {
        self.all.current(key).is_some()
    }

    #[inline]
    pub fn has_any_current(&self) -> bool {
        self.all.has_any_current()
    }

    #[inline]
    pub fn key_changed(&mut self, key: KeyRef) {
        if let Some(id) = self.all.current(key) {
            self.void(id);
        }
    }

    /// Meets the first deadline. False if none has passed.
    pub fn meet_deadline(&mut self, now: Ms) -> bool {
        match self.deadlines.first() {
            Some(&(at, Deadline::Load(id))) if at <= now => self.age(now, id),
            Some(&(at, Deadline::Wait(id))) if at <= now => self.time_out(now, id),
            Some(&(at, Deadline::Shed(id))) if at <= now => self.shed(id),
            _ => return false,
        }
        true
    }

    /// When there will next be work that needs no write. Zero is at once.
    #[inline]
    pub fn next_due(&self) -> Option<Ms> {
        if self.waiters.has_answered() || self.backlog.is_pending() {
            return Some(0);
        }
        self.deadlines.first().map(|(at, _)| *at)
    }

    /// Whether some waiters' answers are known, and have yet to be handed out.
    pub fn has_answered(&self) -> bool {
        self.waiters.has_answered()
    }

    /// Whether there is work that may write to a key.
    #[inline]
    pub fn has_writes(&self) -> bool {
        self.waiters.first_restart().is_some()
            || self.ceilings.may_serve()
            || self.all.has_leftover_markers()
            || self.requests.has_markers()
    }

    /// Housekeeping.
    pub fn tick(&mut self, now: Ms) {
        self.short_places.remove_ended(now);
        self.all.shrink();
        self.loads.shrink();
        self.waiters.shrink();
    }
}

/// A hash table's order differs from run to run, and a simulation must not.
fn sorted<T: Ord>(ids: impl Iterator<Item = T>) -> Vec<T> {
    let mut ids: Vec<T> = ids.collect();
    ids.sort_unstable();
    ids
}
