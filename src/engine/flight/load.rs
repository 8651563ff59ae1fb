//! The life of a load: leased, then lapsed but still good for a fill, then gone.
//!
//! A load's record exists while its token is good or it counts as running. The two end separately:
//! when another's fill has made its token void, its query may still be running.

use super::requests::forget;
use super::rules::ByPolicy;
use super::{Deadline, FlightId, Flights, LoadId, WaiterId};
use crate::engine::budget::{Account, Kind, Reservation};
use crate::engine::ceiling::{CeilingIndex, Ceilings, End};
use crate::engine::inbox::RequestId;
use crate::engine::policy::PolicyId;
use crate::engine::time::Ms;
use crate::engine::token::CeilingIds;
use crate::engine::{Key, KeyRef, Token};

/// How long a token outlives its lease, so that a load slower than the lease is still stored.
pub const TOKEN_GRACE: Ms = 60_000;
/// Bounds a flight whose short leases keep lapsing. The oldest are kept, being the nearest to done.
const MAX_LAPSED: usize = 64;

pub(in crate::engine) struct Load {
    pub(super) key: Key,
    pub policy: PolicyId,
    /// Says to which set of policies `policy` and `place` refer. See [`Flights::recount`].
    pub(super) policy_changes: u32,
    /// `None` once the token is void.
    pub(super) flight: Option<FlightId>,
    pub granted_at: Ms,
    /// How far into that millisecond.
    pub granted_micros: u16,
    /// How long each renewal lasts.
    pub(super) lease: Ms,
    pub(super) lease_until: Ms,
    /// The end of the lease, or of a later renewal that could only keep the place.
    pub(super) renewed_until: Ms,
    pub(super) leased: bool,
    /// Its token has been used, and it stays only to keep its flight and the marker.
    pub(super) used: bool,
    /// It is a plain reader's, and ends with its lease.
    pub(super) implied: bool,
    /// For an implied one: how long it keeps its place if places are short.
    pub(super) short_place: Ms,
    /// For an implied one: when its query began, which is later if its loader may have waited for it.
    pub(super) timed_from: Ms,
    /// Whether its query is taken to be running.
    pub(super) running: bool,
    /// The ceiling at which it takes a place of its own while it runs.
    pub(super) place: CeilingIndex,
    pub(super) takes_default_ceiling: bool,
    /// The ceilings under which it has a place through `WITHIN`.
    pub(super) inherited: CeilingIds,
    /// The id of the ceiling that its token names beside those.
    pub(super) own_ceiling: u32,
    /// The end of the `HOLD` that it was granted under.
    pub fresh_until: Option<Ms>,
    pub(super) connection: Option<u64>,
    /// The request that it belongs to, while it runs.
    pub(super) request: Option<RequestId>,
    /// Its entry in the deadlines.
    pub(super) due: Ms,
    /// `None` while its flight's charge covers it.
    pub(super) reservation: Option<Reservation>,
}

impl Load {
    /// Counts it as running, in a place of its own if it needs one.
    #[inline]
    pub(super) fn start(
        &mut self,
        id: LoadId,
        by_policy: &mut ByPolicy,
        ceilings: &mut Ceilings<(WaiterId, FlightId)>,
    ) {
        let policy = &mut by_policy[self.policy];
        policy.running += 1;
        self.place = CeilingIndex::NONE;
        let ceiling = policy.ceiling_for(self.key.as_ref(), self.takes_default_ceiling);
        if ceiling != CeilingIndex::NONE && !self.inherited.contains(ceilings.id(ceiling)) {
            self.place = ceiling;
            ceilings.take_place(ceiling, &self.key, self.policy, (self.granted_at, id.0));
        }
    }

    pub(super) fn has_place(&self) -> bool {
        self.running && self.place != CeilingIndex::NONE
    }

    pub(super) fn token(&self, nonce: u64, id: LoadId) -> Token {
        Token {
            nonce,
            serial: id.0,
            ceilings: self.inherited.with(self.own_ceiling),
        }
    }
}

impl Flights {
    pub fn load(&self, id: LoadId) -> &Load {
        &self.loads[&id]
    }

    /// The load of a token that was granted here for this key, as it stands now.
    pub fn find_load(&mut self, now: Ms, key: KeyRef, token: &[u8]) -> Option<LoadId> {
        let token = Token::parse(token).filter(|token| token.nonce == self.nonce)?;
        let id = LoadId(token.serial);
        if self.backlog.is_pending() {
            self.catch_up(now, key);
            self.update_load(now, id);
        }
        let load = self.loads.get(&id).filter(|load| {
            !(load.used || load.implied)
                && load.key.as_ref() == key
                && load.token(self.nonce, id) == token
        })?;
        if load.due > now {
            return Some(id);
        }
        self.age(now, id);
        self.loads.contains_key(&id).then_some(id)
    }

    pub(super) fn reschedule(&mut self, id: LoadId, due: Ms) {
        let was = std::mem::replace(&mut self.loads[&id].due, due);
        self.deadlines.remove(&(was, Deadline::Load(id)));
        self.deadlines.insert((due, Deadline::Load(id)));
    }

    /// Moves a load through every stage that has ended by `now`.
    pub(super) fn age(&mut self, now: Ms, id: LoadId) {
        self.recount(id);
        if self.loads[&id].implied {
            return self.age_implied(now, id);
        }
        if self.renew_for_inbox(now, id) {
            return;
        }
        let load = &self.loads[&id];
        let (flight, void_at) = (load.flight, load.lease_until + TOKEN_GRACE);
        let drained_at = load.renewed_until + self.by_policy[load.policy].drain;
        let draining = load.has_place() && now < drained_at;
        if load.leased {
            self.by_policy[load.policy].leases_lapsed += 1;
            self.end_lease(now, id);
        }
        if now >= void_at {
            self.leave_flight(now, id);
        }
        if !draining {
            self.record_end(now * 1000, id, End::Abandoned);
            self.stop(id);
        }
        let good_until = self.loads[&id].flight.map(|_| void_at);
        match good_until
            .into_iter()
            .chain(draining.then_some(drained_at))
            .min()
        {
            Some(due) => self.reschedule(id, due),
            None => self.destroy(id),
        }
        if let Some(flight) = flight {
            self.settle(flight);
        }
    }

    fn age_implied(&mut self, now: Ms, id: LoadId) {
        self.stop(id);
        let load = &self.loads[&id];
        if now < load.lease_until {
            return self.reschedule(id, load.lease_until);
        }
        let flight = load.flight;
        self.by_policy[load.policy].leases_lapsed += 1;
        self.implied_lease_lapsed(now, id);
        self.leave_flight(now, id);
        self.destroy(id);
        flight.inspect(|flight| self.settle(*flight));
    }

    pub(super) fn end_lease(&mut self, now: Ms, id: LoadId) {
        let load = &mut self.loads[&id];
        load.leased = false;
        let Some(flight_id) = load.flight else { return };
        let flight = &mut self.all[&flight_id];
        if flight.holder.take_if(|holder| *holder == id).is_none() {
            return;
        }
        let too_many = flight.others.len() >= MAX_LAPSED;
        let (surplus, account) = (flight.others.pop_if(|_| too_many), flight.account);
        flight.others.push(id);
        if let Some(surplus) = surplus {
            self.detach(surplus, account);
        }
        self.start_waits_for_place(now, flight_id);
    }

    /// Takes a load out of its flight, which must then be settled.
    pub(super) fn leave_flight(&mut self, now: Ms, id: LoadId) {
        let Some(flight_id) = self.loads[&id].flight.take() else {
            return;
        };
        let flight = &mut self.all[&flight_id];
        flight.others.retain(|other| *other != id);
        if flight.holder.take_if(|holder| *holder == id).is_some() && !flight.waiters.is_empty() {
            self.start_waits_for_place(now, flight_id);
        }
    }

    /// The load's flight has let go of it. It stays only if it has a place.
    pub(super) fn detach(&mut self, id: LoadId, account: Account) {
        self.recount(id);
        let load = &mut self.loads[&id];
        load.flight = None;
        if !load.has_place() {
            return self.destroy(id);
        }
        load.reservation = Some(
            self.budget
                .reserve(account, Kind::Token, load.key.name.len()),
        );
    }

    /// The load must have left its flight, or the flight must be ending.
    pub(super) fn destroy(&mut self, id: LoadId) {
        self.recount(id);
        let mut load = self.loads.remove(id);
        self.deadlines.remove(&(load.due, Deadline::Load(id)));
        forget(&mut self.requests.leases, load.request, id);
        if std::mem::take(&mut load.running) {
            self.count_stopped(id, &load.key, load.policy, load.place, load.granted_at);
        }
    }

    /// Takes the load's query to have ended, and frees its place.
    pub(super) fn stop(&mut self, id: LoadId) {
        self.recount(id);
        let load = &mut self.loads[&id];
        forget(&mut self.requests.leases, load.request.take(), id);
        if std::mem::take(&mut load.running) {
            let (key, policy, place, since) =
                (load.key.clone(), load.policy, load.place, load.granted_at);
            self.count_stopped(id, &key, policy, place, since);
        }
    }

    fn count_stopped(
        &mut self,
        id: LoadId,
        key: &Key,
        policy: PolicyId,
        place: CeilingIndex,
        since: Ms,
    ) {
        self.by_policy[policy].running -= 1;
        if place != CeilingIndex::NONE {
            self.ceilings.free_place(place, key, (since, id.0));
            if let Some(flight) = self.all.current(key.as_ref()) {
                self.join_queue(flight);
            }
        }
    }

    /// Ends a `BOUND` lease whose connection has closed, unless an inbox has taken it over.
    pub(super) fn unbind(&mut self, now: Ms, connection: u64, id: LoadId) {
        self.loads.unbind(connection, id);
        if !self.has_open_inbox(id) {
            self.end_early(now, id);
        }
    }

    /// Ends a lease and frees its place. The token stays good.
    pub(super) fn end_early(&mut self, now: Ms, id: LoadId) {
        self.record_end(now * 1000, id, End::Abandoned);
        self.stop(id);
        let load = &mut self.loads[&id];
        load.lease_until = load.lease_until.min(now);
        self.age(now, id);
    }
}
