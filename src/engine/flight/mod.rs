//! Flights: who is loading which key, and who waits for them.
//!
//! A *flight* is one attempt to load a key. It grants *loads*, one for each token, at most one of
//! which holds the lease, and it parks *waiters*. It is the key's *current* flight until the key
//! changes; then it is void, and stays only to answer its waiters. While a flight is *passing*, after
//! `CG.PASS`, none of its loads holds the lease: each reader gets one beside the others.
//!
//! Every method that the engine can call leaves the tables consistent. Inside, whatever changes a
//! flight ends with `settle`, the one place that decides what becomes of a free lease.

mod backlog;
mod implied;
mod inspect;
mod lease;
mod load;
mod passing;
mod queue;
mod rules;
mod waiter;

use std::collections::{BTreeSet, VecDeque};

use hashbrown::HashMap;

pub(super) use implied::Release;
pub use inspect::LoadInfo;
pub(super) use lease::Opening;
pub use load::TOKEN_GRACE;
pub use waiter::{Row, WaiterId};
pub(super) use waiter::{WaitEnd, Waiter};

use super::budget::{Account, Budget, Reservation};
use super::ceiling::{CeilingIndex, Ceilings, PoolShare};
use super::expiring::shrink;
use super::fingerprint::{Compare, Content, Fingerprint};
use super::policy::{PolicyId, PolicyTable};
use super::sharded::{ShardKey, ShardedMap};
use super::time::{Ms, Now};
use super::{Key, KeyRef, KeyState};
use backlog::Backlog;
use implied::Implied;
use load::Load;
use rules::ByPolicy;
use waiter::Answered;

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

    all: ShardedMap<FlightId, Flight>,
    current: ShardedMap<Key, FlightId>,
    loads: ShardedMap<LoadId, Load>,
    waiters: HashMap<WaiterId, Waiter>,
    deadlines: BTreeSet<(Ms, Deadline)>,
    /// Flights with no holder and no waiters: the first to go when there are too many.
    idle: BTreeSet<(Account, FlightId)>,
    /// Leases that end with a connection.
    bound: BTreeSet<(u64, LoadId)>,
    /// Loads of unconfirmed values under no ceiling. Some may have ended.
    reconfirming: Vec<LoadId>,
    implied: Implied,

    /// Waiters whose answer is known, still to be told.
    answered: VecDeque<Answered>,
    /// Waiters of void flights that nobody will fill.
    restarts: BTreeSet<WaiterId>,
    /// Keys that may still hold the marker of a flight that has ended, with the marker's id.
    leftover_markers: VecDeque<(Key, u64)>,

    backlog: Backlog,
    /// How many flights or loads a batch of the backlog has.
    pub batch: usize,
    /// How often the policies have changed.
    policy_changes: u32,
    /// How many loads have yet to be counted under the present policies.
    uncounted: usize,
}

impl Flights {
    pub fn new(nonce: u64, cluster: bool, budget: Budget, policies: &PolicyTable) -> Self {
        let mut ceilings = Ceilings::new(if cluster {
            PoolShare::LEAST
        } else {
            PoolShare::WHOLE
        });
        ceilings.reset(policies.ceilings());
        Self {
            nonce,
            cluster,
            budget,
            max_flights: 0,
            serial: 0,
            by_policy: ByPolicy::new(policies),
            ceilings,
            all: ShardedMap::default(),
            current: ShardedMap::default(),
            loads: ShardedMap::default(),
            waiters: HashMap::new(),
            deadlines: BTreeSet::new(),
            idle: BTreeSet::new(),
            bound: BTreeSet::new(),
            reconfirming: Vec::new(),
            implied: Implied::new(nonce),
            answered: VecDeque::new(),
            restarts: BTreeSet::new(),
            leftover_markers: VecDeque::new(),
            backlog: Backlog::default(),
            batch: backlog::BATCH,
            policy_changes: 0,
            uncounted: 0,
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

    fn flight(&mut self, id: FlightId) -> &mut Flight {
        self.all
            .get_mut(&id)
            .expect("a flight outlives every reference to it")
    }

    /// The key's flight, unless the key has changed under it, which voids it.
    pub fn current(&mut self, now: Now, key: KeyRef, state: KeyState) -> Option<FlightId> {
        self.catch_up(now.mono, key);
        let id = *self.current.get(&key)?;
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
        let flight = self.all.get_mut(&id).expect("the flight is open");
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
        let flight = self.all.get_mut(&id).expect("the flight is open");
        if flight.fingerprint.take().is_some() {
            self.current.remove(&flight.key);
        }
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
        if flight.holder.is_some() {
            return;
        }
        if flight.fingerprint.is_none() {
            self.restart_waiters(id);
            self.close(id);
        } else if !flight.waiters.is_empty() {
            self.join_queue(id);
        } else if flight.others.is_empty() {
            self.note_leftover_marker(id);
            self.close(id);
        } else {
            let account = flight.account;
            self.idle.insert((account, id));
        }
    }

    /// Takes a flight out of its queue and out of the idle ones.
    fn unlist(&mut self, id: FlightId) -> &mut Flight {
        let flight = self.all.get_mut(&id).expect("the flight is open");
        if let Some((ceiling, waiter)) = flight.queued.take() {
            self.ceilings.dequeue(ceiling, (waiter, id));
        }
        self.idle.remove(&(flight.account, id));
        flight
    }

    /// Ends a flight that has no waiters left. Its tokens are void from here on.
    fn close(&mut self, id: FlightId) {
        self.unlist(id);
        let flight = self.all.remove(&id).expect("the flight is open");
        if flight.fingerprint.is_some() {
            self.current.remove(&flight.key);
        }
        for load in flight.others.iter().chain(&flight.holder) {
            self.detach(*load, flight.account);
        }
    }

    /// For a flight that ends with no command on its key. Its marker could stay for long, since
    /// readers may have extended the TTL, and it counts against the budget meanwhile.
    fn note_leftover_marker(&mut self, id: FlightId) {
        let flight = &self.all[&id];
        if let Some(Content::Loading { id }) = flight.fingerprint.map(|print| print.content) {
            self.leftover_markers.push_back((flight.key.clone(), id));
        }
    }

    pub fn next_leftover_marker(&mut self) -> Option<(Key, u64)> {
        self.leftover_markers.pop_front()
    }

    #[inline(always)]
    pub fn has_current(&self, key: KeyRef) -> bool {
        self.current.contains_key(&key)
    }

    #[inline]
    pub fn has_any_current(&self) -> bool {
        !self.current.is_empty()
    }

    #[inline]
    pub fn key_changed(&mut self, key: KeyRef) {
        if let Some(id) = self.current.get(&key) {
            self.void(*id);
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
        if !self.answered.is_empty() || self.backlog.is_pending() {
            return Some(0);
        }
        self.deadlines.first().map(|(at, _)| *at)
    }

    /// Whether there is work that may write to a key.
    #[inline]
    pub fn has_writes(&self) -> bool {
        !self.restarts.is_empty() || self.ceilings.may_serve() || !self.leftover_markers.is_empty()
    }

    /// Housekeeping.
    pub fn tick(&mut self, now: Ms) {
        self.implied.remove_ended(now);
        self.all.shrink();
        self.current.shrink();
        self.loads.shrink();
        shrink(&mut self.waiters);
        self.ceilings.shrink();
        if self.answered.is_empty() && self.leftover_markers.is_empty() {
            self.answered.shrink_to_fit();
            self.leftover_markers.shrink_to_fit();
        }
    }
}

/// A hash table's order differs from run to run, and a simulation must not.
fn sorted<T: Ord>(ids: impl Iterator<Item = T>) -> Vec<T> {
    let mut ids: Vec<T> = ids.collect();
    ids.sort_unstable();
    ids
}
