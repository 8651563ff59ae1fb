//! Implied loads: those of plain readers, which have no token and may never be ended.
//!
//! Many applications set nothing for an absent row. A flood of such ids would hold every place until
//! its leases lapsed. A ceiling that sees this has *short places* for a while: an implied load keeps
//! its lease, but gives up its place after the time that most loads take.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::{FlightId, Flights, LoadId, WaitEnd, WaiterId};
use crate::engine::ceiling::CeilingIndex;
use crate::engine::plain::LESSON;
use crate::engine::policy::PolicyId;
use crate::engine::time::Ms;
use crate::engine::{KeyRef, Token};

/// Why a plain reader stops waiting without a value.
#[derive(Debug, Clone, Copy)]
pub(in crate::engine) enum Release {
    /// The plain reader on this connection has had the lease all the time, and has not set the key.
    NoSet {
        loader: u64,
    },
    /// Another kind of load has not ended in time.
    SlowLoad,
    NoPlace,
    SentMore {
        lacks_place: bool,
    },
}

/// An implied load that a `SET` has ended.
pub(in crate::engine) struct EndedLoad {
    pub granted_at: Ms,
    pub hold_end: Option<Ms>,
    pub audited: bool,
}

/// What one ceiling has seen of implied loads that were never ended.
#[derive(Default)]
struct Unanswered {
    /// How many have lapsed, and until when more are added to those.
    lapsed: (u64, Ms),
    short_places_until: Ms,
}

pub(super) struct Implied {
    hasher: FixedState,
    /// By their keys' hashes, oldest first.
    loads: BTreeSet<(u64, LoadId)>,
    /// By the ceiling's id.
    unanswered: BTreeMap<u32, Unanswered>,
}

impl Implied {
    pub fn new(seed: u64) -> Self {
        Self {
            hasher: FixedState::with_seed(seed),
            loads: BTreeSet::new(),
            unanswered: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, key: KeyRef, id: LoadId) {
        self.loads.insert((self.hasher.hash_one(key), id));
    }

    pub fn remove(&mut self, key: KeyRef, id: LoadId) {
        self.loads.remove(&(self.hasher.hash_one(key), id));
    }

    fn of_key(&self, key: KeyRef) -> impl Iterator<Item = LoadId> + Clone {
        let hash = self.hasher.hash_one(key);
        (self
            .loads
            .range((hash, LoadId(0))..=(hash, LoadId(u64::MAX))))
        .map(|(_, id)| *id)
    }

    fn has_short_places(&self, now: Ms, ceiling: u32) -> bool {
        (self.unanswered.get(&ceiling)).is_some_and(|seen| now < seen.short_places_until)
    }

    /// An implied lease has lapsed. True if so many have lately that they would take half the places.
    fn note_lapse(&mut self, now: Ms, ceiling: u32, lease: Ms, places: u64) -> bool {
        let (count, until) = &mut self.unanswered.entry(ceiling).or_default().lapsed;
        if now >= *until {
            (*count, *until) = (0, now + lease);
        }
        *count += 1;
        2 * *count >= places
    }

    pub fn remove_ended(&mut self, now: Ms) {
        (self.unanswered).retain(|_, seen| now < seen.lapsed.1.max(seen.short_places_until));
    }

    pub fn records(&self) -> usize {
        self.loads.len() + self.unanswered.len()
    }
}

impl Flights {
    /// When the flight's lease was granted and to which connection, if it is an implied one.
    pub fn implied_lease(&self, id: FlightId) -> Option<(Ms, u64)> {
        let load = Some(&self.loads[&self.all[&id].holder?]).filter(|load| load.implied)?;
        Some((load.granted_at, load.connection?))
    }

    pub fn has_implied_load(&self, id: FlightId) -> bool {
        let mut loads = self.implied.of_key(self.all[&id].key.as_ref());
        loads.any(|load| self.loads[&load].flight == Some(id))
    }

    /// Ends the key's oldest implied load, if it has more than `spared`.
    pub fn end_implied_load(&mut self, now: Ms, key: KeyRef, spared: u32) -> Option<EndedLoad> {
        self.catch_up(now, key);
        self.implied.of_key(key).nth(spared as usize)?;
        let id = self.implied.of_key(key).next()?;
        self.recount(id);
        self.record_time(now, id);
        let load = &self.loads[&id];
        let flight = load.flight;
        let ended = EndedLoad {
            granted_at: load.granted_at,
            hold_end: load.fresh_until,
            audited: flight.is_some_and(|flight| self.all[&flight].audited),
        };
        self.leave_flight(now, id);
        self.destroy(id);
        flight.inspect(|flight| self.settle(*flight));
        Some(ended)
    }

    /// An implied lease has ended with no `SET`. Its waiters would fare no better one by one.
    pub(super) fn implied_lease_lapsed(&mut self, now: Ms, id: LoadId) {
        let load = &self.loads[&id];
        let (policy, flight, timed_out) = (load.policy, load.flight, now >= load.renewed_until);
        let rules = &self.by_policy[policy];
        let (ceiling, lease, null_ttl) = (rules.ceiling, rules.lease, rules.null_ttl);
        if let Some(flight) = flight.filter(|flight| !self.all[flight].waiters.is_empty()) {
            if timed_out && self.all[&flight].holder == Some(id) {
                for waiter in &self.all[&flight].waiters {
                    let waiter = self.waiters.get_mut(waiter).expect("the waiter exists");
                    waiter.outlasted = load.connection;
                }
            }
            self.pass_until(now, flight, now + null_ttl);
        }
        let (ceiling_id, (_, places)) = (self.ceilings.id(ceiling), self.ceilings.places(ceiling));
        if timed_out
            && ceiling != CeilingIndex::NONE
            && self.implied.note_lapse(now, ceiling_id, lease, places)
        {
            self.shorten_places(now, policy);
        }
    }

    /// Gives the policy's ceiling short places.
    pub fn shorten_places(&mut self, now: Ms, policy: PolicyId) {
        let ceiling = self.ceilings.id(self.by_policy[policy].ceiling);
        let had_them = self.implied.has_short_places(now, ceiling);
        self.implied
            .unanswered
            .entry(ceiling)
            .or_default()
            .short_places_until = now + LESSON;
        if !had_them {
            let holds_place = |id: &LoadId| {
                let load = &self.loads[id];
                load.own_ceiling == ceiling && load.has_place()
            };
            let holders: Vec<LoadId> = (self
                .implied
                .loads
                .iter()
                .map(|(_, id)| *id)
                .filter(holds_place))
            .collect();
            holders.into_iter().for_each(|id| self.cut_place(id));
        }
    }

    /// Says how long a short place would be for an implied load that has just been granted.
    pub fn set_short_place(&mut self, token: Token, span: impl FnOnce() -> Ms) {
        let id = LoadId(token.serial);
        let Some(load) = self.loads.get_mut(&id).filter(|load| load.has_place()) else {
            return;
        };
        load.short_place = span();
        if self
            .implied
            .has_short_places(load.granted_at, load.own_ceiling)
        {
            self.cut_place(id);
        }
    }

    fn cut_place(&mut self, id: LoadId) {
        let load = &self.loads[&id];
        self.reschedule(id, load.due.min(load.granted_at + load.short_place));
    }

    /// Whether a reader that may not have a lease is held back by the ceiling, and not by a load.
    pub fn lacks_place(&self, policy: PolicyId, flight: Option<FlightId>) -> bool {
        let flight = flight.and_then(|id| self.all.get(&id));
        self.by_policy[policy].ceiling != CeilingIndex::NONE
            && flight.is_none_or(|flight| flight.holder.is_none())
    }

    pub fn release_sender(&mut self, id: WaiterId) {
        if let Some(waiter) = self.waiters.get(&id) {
            let lacks_place = self.all.contains_key(&waiter.flight)
                && self.lacks_place(waiter.policy, Some(waiter.flight));
            self.end_wait(id, WaitEnd::Released(Release::SentMore { lacks_place }));
        }
    }

    /// A plain reader has waited for `PLAINWAIT`.
    pub(super) fn time_out_plain(&mut self, now: Ms, id: WaiterId) {
        let waiter = &self.waiters[&id];
        let (flight, policy, wait) = (waiter.flight, waiter.policy, waiter.options.wait);
        let Some(holder) = (self
            .all
            .get(&flight)
            .filter(|own| own.waiters.contains(&id)))
        .map(|own| own.holder) else {
            return self.end_wait(id, WaitEnd::Busy);
        };
        let end = match (holder, self.implied_lease(flight)) {
            (_, Some((granted_at, loader))) if now >= granted_at + wait / 2 => {
                let end = WaitEnd::Released(Release::NoSet { loader });
                self.answer_plain_waiters(flight, end);
                return self.pass_and_settle(now, flight, now + self.by_policy[policy].null_ttl);
            }
            (Some(_), _) => WaitEnd::Released(Release::SlowLoad),
            _ if self.lacks_place(policy, None) => WaitEnd::Released(Release::NoPlace),
            _ => WaitEnd::Busy,
        };
        self.end_wait(id, end);
    }
}
