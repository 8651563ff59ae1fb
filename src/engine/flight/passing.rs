//! Flights whose results are not cached, so that readers gain nothing by waiting for each other.

use super::{FlightId, Flights, LoadId};
use crate::engine::KeyRef;
use crate::engine::time::Ms;

/// Past this many loads side by side, each new token makes the one before it void.
const MAX_SIDE_BY_SIDE: usize = 4096;

impl Flights {
    /// Makes a current flight pass. The caller must then grant its lease, park a reader on it or
    /// settle it.
    pub fn pass_until(&mut self, now: Ms, id: FlightId, until: Ms) {
        let flight = &mut self.all[&id];
        flight.passing = Some(until);
        if let Some(holder) = flight.holder.take() {
            flight.others.push(holder);
            self.start_waits_for_place(now, id);
        }
    }

    pub fn pass_and_settle(&mut self, now: Ms, id: FlightId, until: Ms) {
        self.pass_until(now, id, until);
        self.settle(id);
    }

    pub fn is_passing(&self, key: KeyRef) -> bool {
        (self.all.current(key)).is_some_and(|id| self.all[&id].passing.is_some())
    }

    pub(super) fn end_passing_if_over(&mut self, now: Ms, id: FlightId) {
        if (self.all[&id].passing.take_if(|until| *until <= now)).is_some() {
            self.settle(id);
        }
    }

    /// Moves a load that has just been granted beside the others, so that the lease is free again.
    pub(super) fn step_aside(&mut self, flight_id: FlightId, id: LoadId) {
        let flight = &mut self.all[&flight_id];
        flight.holder = None;
        let too_many = flight.others.len() >= MAX_SIDE_BY_SIDE;
        let (surplus, account) = (flight.others.pop_if(|_| too_many), flight.account);
        flight.others.push(id);
        if let Some(surplus) = surplus {
            self.detach(surplus, account);
        }
        self.settle(flight_id);
    }
}
