//! Implied loads: those of plain readers, which have no token and may never be ended.

use super::{FlightId, Flights, LoadId, WaitEnd, WaiterId};
use crate::engine::KeyRef;
use crate::engine::ceiling::{CeilingIndex, End};
use crate::engine::policy::PolicyId;
use crate::engine::time::{Ms, Now};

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
    pub took: Ms,
    pub hold_end: Option<Ms>,
    pub audited: bool,
}

impl Flights {
    /// When the flight's lease was granted and to which connection, if it is an implied one.
    pub fn implied_lease(&self, id: FlightId) -> Option<(Ms, u64)> {
        let load = Some(&self.loads[&self.all[&id].holder?]).filter(|load| load.implied)?;
        Some((load.granted_at, load.connection?))
    }

    pub fn has_implied_load(&self, id: FlightId) -> bool {
        let mut loads = self.loads.implied_of(self.all[&id].key.as_ref());
        loads.any(|load| self.loads[&load].flight == Some(id))
    }

    /// Ends the key's oldest implied load, if it has more than `spared`. A `SET` on the connection that
    /// got the newest one ends that.
    pub fn end_implied_load(
        &mut self,
        now: Now,
        key: KeyRef,
        spared: u32,
        connection: Option<u64>,
    ) -> Option<EndedLoad> {
        let (exactly_now, now) = (now.exact(), now.mono);
        self.catch_up(now, key);
        let newest = self.loads.implied_of(key).next_back()?;
        let id = if self.loads[&newest].connection == connection {
            newest
        } else {
            self.loads.implied_of(key).nth(spared as usize)?;
            self.loads.implied_of(key).next()?
        };
        self.record_end(exactly_now, id, End::Completed);
        let load = &self.loads[&id];
        let flight = load.flight;
        let ended = EndedLoad {
            took: now - load.timed_from,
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
                    let waiter = &mut self.waiters[waiter];
                    waiter.outlasted = load.connection;
                }
            }
            self.pass_until(now, flight, now + null_ttl);
        }
        let (ceiling_id, (_, places)) = (self.ceilings.id(ceiling), self.ceilings.places(ceiling));
        if timed_out
            && ceiling != CeilingIndex::NONE
            && self.short_places.note_lapse(now, ceiling_id, lease, places)
        {
            self.shorten_places(now, policy);
        }
    }

    /// Whether a reader that may not have a lease is held back by the ceiling, and not by a load.
    pub fn lacks_place(&self, policy: PolicyId, flight: Option<FlightId>) -> bool {
        let flight = flight.and_then(|id| self.all.get(&id));
        self.by_policy[policy].ceiling != CeilingIndex::NONE
            && flight.is_none_or(|flight| flight.holder.is_none())
    }

    pub fn release_at_once(&mut self, id: WaiterId) {
        if self.has_waiter(id) {
            self.end_wait(id, WaitEnd::Busy);
        }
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
                let is_loaders = |id| self.waiters[id].options.connection == Some(loader);
                if let Some(holder) =
                    holder.filter(|_| self.all[&flight].waiters.iter().any(is_loaders))
                {
                    self.loads[&holder].timed_from = now;
                }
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
