//! Opening a flight, and granting, renewing and ending its lease.

use std::collections::BTreeSet;

use super::load::Load;
use super::{Deadline, Flight, FlightId, Flights, LoadId, TOKEN_GRACE, WaitEnd, WaiterId};
use crate::engine::budget::{Account, Kind, room_in_count};
use crate::engine::ceiling::CeilingIndex;
use crate::engine::fingerprint::{Compare, Content, Fingerprint};
use crate::engine::policy::PolicyId;
use crate::engine::time::{Ms, Now};
use crate::engine::token::CeilingIds;
use crate::engine::{Key, KeyRef, KeyState, Marker, OWN_MARKER_ID_MAX, ReadOptions, Token, Write};

/// How many idle flights may be dropped for one new one, which also needs room for its marker.
const DROPPED_AT_ONCE: usize = 4;
/// Every value turns unconfirmed at once, so even with no ceiling only this many are being loaded.
const MAX_RECONFIRMING: usize = 16;

/// The result of [`Flights::open`].
pub(in crate::engine) struct Opening {
    /// `None` if there was no room.
    pub flight: Option<FlightId>,
    /// There was no room at first, though dropping idle flights may have made some.
    pub overflowed: bool,
}

/// What a load's flight was like when its loader came back.
pub(in crate::engine) struct Ending {
    pub flight: FlightId,
    /// `None` if the key has changed since the flight opened.
    pub fingerprint: Option<Fingerprint>,
    pub held_lease: bool,
    /// Failed loads in a row before this one.
    pub failures: u32,
    pub audited: bool,
}

impl Flights {
    /// `wanted` is how many such flights there must be room for.
    pub fn open(
        &mut self,
        key: KeyRef,
        (policy, account): (PolicyId, Account),
        state: KeyState,
        wanted: u64,
    ) -> Opening {
        let name_len = key.name.len();
        let bytes = Kind::Flight.bytes(name_len) + Kind::LoadingMarker.bytes(name_len);
        let mut dropped = 0;
        loop {
            let own = self.budget.usage.count(account, Kind::Flight);
            let by_bytes = self.budget.room(account, Kind::Flight) / bytes;
            let room = room_in_count(self.max_flights, self.all.len() as u64, own).min(by_bytes);
            if room >= wanted {
                break;
            }
            // Nothing is dropped for a command that has only used up its own half.
            let may_drop = room == 0 && wanted == 1 && dropped < DROPPED_AT_ONCE;
            let idle = may_drop.then(|| {
                self.all
                    .idle_to_drop(&self.budget.usage, account, by_bytes > 0)
            });
            let Some(idle) = idle.flatten() else {
                return Opening {
                    flight: None,
                    overflowed: true,
                };
            };
            self.all.note_leftover_marker(idle);
            self.close(idle);
            dropped += 1;
        }
        let (id, key) = (FlightId(self.next_serial()), Key::from(key));
        let flight = Flight {
            key,
            policy,
            account,
            fingerprint: Some(Fingerprint::of(state)),
            holder: None,
            others: Vec::new(),
            passing: None,
            waiters: BTreeSet::new(),
            placed_waiters: BTreeSet::new(),
            queued: None,
            failures: 0,
            audited: false,
            _reservation: self.budget.reserve(account, Kind::Flight, name_len),
        };
        self.all.add(id, flight);
        Opening {
            flight: Some(id),
            overflowed: dropped > 0,
        }
    }

    /// With no room for a further token, the newest lapsed one gives way. The oldest always stays,
    /// so that a load slower than its lease is still stored.
    fn make_room_for_token(&mut self, id: FlightId) {
        let flight = &mut self.all[&id];
        let account = flight.account;
        if flight.others.len() > 1
            && self.budget.room(account, Kind::Token) < Kind::Token.bytes(0)
            && let Some(newest) = flight.others.pop()
        {
            self.detach(newest, account);
        }
    }

    /// The ceilings under which the load that a read is `WITHIN` has a place.
    #[inline]
    pub(super) fn inherited(&self, options: &ReadOptions) -> CeilingIds {
        let Some(outer) = &options.within else {
            return CeilingIds::default();
        };
        // A ceiling that was set after the token was granted is not named in it.
        let ours = (self.loads.get(&LoadId(outer.serial))).filter(|_| outer.nonce == self.nonce);
        let place = (ours.filter(|load| load.running)).map(|load| match self.is_counted(load) {
            true => load.place,
            false => self.by_policy[self.by_policy.of(&load.key)].ceiling,
        });
        (outer.ceilings).with(place.map_or(0, |place| self.ceilings.id(place)))
    }

    /// Whether a reader has its place already, or needs none, through `WITHIN`.
    #[inline]
    pub(super) fn is_placed(&self, policy: PolicyId, options: &ReadOptions) -> bool {
        let rules = &self.by_policy[policy];
        options.within.is_some()
            && ((rules.has_default_ceiling && options.request.is_some())
                || (self.inherited(options)).contains(self.ceilings.id(rules.ceiling)))
    }

    /// Whether a new reader may have the lease of the key's flight, or of a new one. Waiters come
    /// first, unless they need a place and the reader does not.
    pub fn may_lease(
        &self,
        key: KeyRef,
        policy: PolicyId,
        flight: Option<FlightId>,
        options: &ReadOptions,
    ) -> bool {
        let placed = self.is_placed(policy, options);
        let (flight, ceiling) = (
            flight.map(|id| &self.all[&id]),
            self.ceiling_for(key, policy, options),
        );
        if flight.is_some_and(|flight| flight.passing.is_some()) {
            return placed || self.ceilings.has_any_place(ceiling);
        }
        let is_free = |flight: &Flight| {
            flight.holder.is_none()
                && (flight.waiters.is_empty() || (placed && flight.placed_waiters.is_empty()))
        };
        flight.is_none_or(is_free) && (placed || self.ceilings.has_place(ceiling, key))
    }

    /// Whether one more unconfirmed value may be loaded again. A ceiling sets its own limit.
    pub fn may_reconfirm(&mut self, now: Ms, policy: PolicyId) -> bool {
        self.loads.reconfirming(now) < MAX_RECONFIRMING
            || self.by_policy[policy].ceiling != CeilingIndex::NONE
    }

    pub fn count_as_reconfirming(&mut self, token: Token) {
        let id = LoadId(token.serial);
        if self.by_policy[self.loads[&id].policy].ceiling == CeilingIndex::NONE {
            self.loads.note_reconfirming(id);
        }
    }

    /// Whether the key is, to the byte, as the flight last saw it. If not, that voids the flight.
    pub fn confirm_bytes(&mut self, now: Now, id: FlightId, state: KeyState) -> bool {
        self.confirm(now, id, state, Compare::Bytes)
    }

    pub fn set_audited(&mut self, id: FlightId) {
        self.all[&id].audited = true;
    }

    /// Gives the flight's free lease to a reader that [may have it](Self::may_lease). `failures` is
    /// the run of failed loads that it follows, and `fresh_until` the end of the key's `HOLD`.
    pub fn grant(
        &mut self,
        now: Now,
        flight_id: FlightId,
        options: &ReadOptions,
        failures: u32,
        fresh_until: Option<Ms>,
    ) -> (Token, Option<Write>) {
        self.make_room_for_token(flight_id);
        let (id, inherited) = (LoadId(self.next_serial()), self.inherited(options));
        // The flight's own charge covers one of its tokens. A passing flight may have thousands, too
        // many to search for each reader, so there every new one is charged.
        let flight = &self.all[&flight_id];
        let is_covered = |id| self.loads[id].reservation.is_none();
        let is_further = match flight.passing {
            Some(_) => !flight.others.is_empty(),
            None => flight.others.iter().any(is_covered),
        };
        let flight = self.unlist(flight_id);
        flight.holder = Some(id);
        flight.failures += failures;
        let (key, policy, passing) = (flight.key.clone(), flight.policy, flight.passing);
        let further = is_further.then_some(flight.account);
        let lease = options.lease.unwrap_or(self.by_policy[policy].lease);
        let lease_until = now.mono + lease;
        let mut load = Load {
            key,
            policy,
            policy_changes: self.by_policy.changes,
            flight: Some(flight_id),
            granted_at: now.mono,
            granted_micros: now.micros,
            timed_from: now.mono,
            lease,
            lease_until,
            renewed_until: lease_until,
            leased: true,
            used: false,
            implied: options.plain,
            short_place: 0,
            running: true,
            place: CeilingIndex::NONE,
            takes_default_ceiling: options.takes_default_ceiling(),
            inherited,
            own_ceiling: 0,
            fresh_until,
            connection: options.connection,
            request: options.request,
            due: lease_until,
            reservation: further.map(|account| self.budget.reserve(account, Kind::Token, 0)),
        };
        load.start(id, &mut self.by_policy, &mut self.ceilings);
        if load.has_place() {
            self.ceilings.load_started(now, load.place);
        }
        load.own_ceiling = self.ceilings.id(load.place);
        let token = load.token(self.nonce, id);
        self.loads.add(id, load);
        if let Some(request) = options.request {
            self.requests.leases.insert(request, id);
        }
        self.deadlines.insert((lease_until, Deadline::Load(id)));
        if passing.is_some() {
            self.step_aside(flight_id, id);
        } else if options.plain {
            self.settle(flight_id);
        }
        let write = (!options.plain).then(|| self.mark(flight_id, now.unix + lease + TOKEN_GRACE));
        (token, write.flatten())
    }

    /// The write that makes a first load's marker last until `expires_at`, if it needs one.
    pub(super) fn mark(&mut self, id: FlightId, expires_at: Ms) -> Option<Write> {
        let marker = (self.nonce ^ id.0) & OWN_MARKER_ID_MAX;
        let flight = &mut self.all[&id];
        let before = flight.fingerprint.as_mut()?;
        let content = Content::Loading { id: marker };
        let lasts = before.content == content && before.expires_at >= Some(expires_at);
        if before.is_value() || lasts || !self.by_policy[flight.policy].markers {
            return None;
        }
        *before = Fingerprint {
            content,
            expires_at: Some(expires_at),
        };
        Some(Write::Marker {
            marker: Marker::Loading(marker),
            account: flight.account,
            expires_at: Some(expires_at),
        })
    }

    /// Makes the lease last at least `lease` from now, or the policy's. `None` if it has lapsed or is
    /// void; the load then keeps its place all the same, since its query is still running.
    pub fn renew(
        &mut self,
        now: Now,
        id: LoadId,
        state: KeyState,
        lease: Option<Ms>,
    ) -> Option<Option<Write>> {
        let load = &mut self.loads[&id];
        let lease = lease.unwrap_or(self.by_policy[load.policy].lease);
        let until = now.mono + lease;
        load.renewed_until = load.renewed_until.max(until);
        let (flight, leased, extends) = (load.flight?, load.leased, until > load.lease_until);
        if !(self.confirm_bytes(now, flight, state) && leased) {
            return None;
        }
        if extends {
            self.loads[&id].lease_until = until;
            self.reschedule(id, until);
        }
        Some(self.mark(flight, now.unix + lease + TOKEN_GRACE))
    }

    /// Looks at the flight of a loader that has come back. `None` if its token is void. One of
    /// [`Self::finish`], [`Self::refuse`] and [`Self::give_up`] must follow.
    pub fn ending(&mut self, now: Now, id: LoadId, state: KeyState) -> Option<Ending> {
        let flight_id = self.loads[&id].flight?;
        let unchanged = self.is_unchanged(now, flight_id, state, Compare::Bytes);
        if !unchanged {
            self.all.void(flight_id);
        }
        let flight = &self.all[&flight_id];
        Some(Ending {
            flight: flight_id,
            fingerprint: flight.fingerprint,
            held_lease: self.loads[&id].leased,
            failures: flight.failures,
            audited: flight.audited,
        })
    }

    /// Ends a load and its flight. `end` is called only if there are waiters.
    pub fn finish(&mut self, id: LoadId, end: impl FnOnce() -> WaitEnd) {
        let Some(flight_id) = self.loads[&id].flight.take() else {
            return self.destroy(id);
        };
        self.answer_waiters(flight_id, end);
        let flight = &mut self.all[&flight_id];
        flight.holder.take_if(|holder| *holder == id);
        flight.others.retain(|other| *other != id);
        self.close(flight_id);
        self.destroy(id);
    }

    /// Ends a load whose fill is too old for one of its tags. Only the waiters from before its token
    /// may have it. The flight and its marker stay, and the lease passes on.
    pub fn refuse(&mut self, now: Ms, id: LoadId, end: impl FnOnce() -> WaitEnd) {
        let Some(flight) = self.loads[&id].flight else {
            return self.destroy(id);
        };
        self.answer_waiters_before(flight, WaiterId(id.0), end);
        if self.loads[&id].leased {
            self.end_lease(now, id);
        }
        self.stop(id);
        let load = &mut self.loads[&id];
        load.used = true;
        let marks = |print: Fingerprint| matches!(print.content, Content::Loading { .. });
        if !self.all[&flight].fingerprint.is_some_and(marks) {
            self.leave_flight(now, id);
            self.destroy(id);
        }
        self.settle(flight);
    }

    /// Ends a load that has stored nothing. With a `pause` it has failed, and its waiters are told
    /// so; otherwise the lease passes on. Gives the deletion of the marker, if the flight ends too.
    pub fn give_up(&mut self, now: Ms, id: LoadId, pause: Option<Ms>) -> Option<Write> {
        let flight_id = self.loads[&id].flight;
        if let (Some(flight), Some(pause)) = (flight_id, pause) {
            self.all[&flight].failures = 0;
            self.answer_waiters(flight, || WaitEnd::Failed(pause));
        }
        self.leave_flight(now, id);
        self.destroy(id);
        let flight = &self.all[&flight_id?];
        let unused = flight.holder.is_none() && flight.others.is_empty();
        match flight.fingerprint.map(|print| print.content) {
            Some(Content::Loading { .. }) if unused && flight.waiters.is_empty() => {
                self.close(flight_id?);
                Some(Write::Delete)
            }
            _ => {
                self.settle(flight_id?);
                None
            }
        }
    }
}
