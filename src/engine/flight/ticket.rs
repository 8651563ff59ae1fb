//! The life of a token: leased, then lapsed but still good for a fill, then gone.
//!
//! A ticket exists while its token is good or it holds a place. The two end separately: a token
//! that another's fill has beaten still stands for a query that is running.

use super::{Deadline, FlightId, Flights, TicketId};
use crate::engine::policy::PolicyId;
use crate::engine::time::{Ms, Now};
use crate::engine::watch::Event;
use crate::engine::{Engine, Key, KeyRef, Terms, Token, Write};

/// How long a token outlives its lease, so that a load slower than the lease still lands.
pub const TOKEN_GRACE: Ms = 60_000;
/// Bounds a flight whose short leases keep lapsing. The oldest are kept, being the nearest to done.
const MAX_LAPSED: usize = 64;

pub(in crate::engine) struct Ticket {
    pub(super) key: Key,
    pub policy: PolicyId,
    /// `None` once the token is good for nothing.
    pub flight: Option<FlightId>,
    pub granted_at: Ms,
    pub lease_until: Ms,
    leased: bool,
    pub(super) holds_place: bool,
    /// The end of the `HOLD` that it was granted under.
    pub fresh_until: Option<Ms>,
    connection: Option<u64>,
    /// Its entry in the deadlines.
    due: Ms,
}

impl Flights {
    pub fn ticket(&mut self, id: TicketId) -> &mut Ticket {
        self.tickets
            .get_mut(&id)
            .expect("a ticket outlives every reference to it")
    }

    /// Makes every draining ticket due, to be aged by a `DRAIN` that may have changed.
    pub(super) fn recall_draining(&mut self) {
        let draining = self
            .tickets
            .iter()
            .filter(|(_, ticket)| ticket.holds_place && !ticket.leased);
        let draining: Vec<_> = draining
            .map(|(id, ticket)| (*id, ticket.lease_until))
            .collect();
        for (id, lapsed_at) in draining {
            self.reschedule(id, lapsed_at);
        }
    }

    fn reschedule(&mut self, id: TicketId, due: Ms) {
        let was = std::mem::replace(&mut self.ticket(id).due, due);
        self.deadlines.remove(&(was, Deadline::Ticket(id)));
        self.deadlines.insert((due, Deadline::Ticket(id)));
    }
}

impl Engine {
    /// Gives the flight's free lease to a reader. The caller has checked that there is a place.
    pub(in crate::engine) fn grant(
        &mut self,
        now: Now,
        flight_id: FlightId,
        terms: &Terms,
    ) -> (Token, Option<Write>) {
        let id = TicketId(self.flights.next_serial());
        let flight = self.flights.get(flight_id);
        let (key, policy) = (flight.key.clone(), flight.policy);
        flight.holder = Some(id);
        flight.failures += self.backoffs.end(key.as_ref());
        let lease = terms.lease.unwrap_or(self.scopes[policy].policy.lease);
        let lease_until = now.mono + lease;
        self.take_place(&key, policy);
        let ticket = Ticket {
            fresh_until: self.holds.get(now.mono, key.as_ref()),
            key,
            policy,
            flight: Some(flight_id),
            granted_at: now.mono,
            lease_until,
            leased: true,
            holds_place: true,
            connection: terms.connection,
            due: lease_until,
        };
        self.flights.tickets.insert(id, ticket);
        self.flights
            .deadlines
            .insert((lease_until, Deadline::Ticket(id)));
        if let Some(connection) = terms.connection {
            self.flights.bound.insert((connection, id));
        }
        self.review(flight_id);
        let marker = self.mark(flight_id, now.unix + lease + TOKEN_GRACE);
        (
            Token {
                nonce: self.nonce,
                serial: id.0,
            },
            marker,
        )
    }

    /// The ticket of a token that this engine granted for this key, as it stands now.
    pub(in crate::engine) fn find_ticket(
        &mut self,
        now: Ms,
        key: KeyRef,
        token: &[u8],
    ) -> Option<TicketId> {
        let id = TicketId(
            Token::parse(token)
                .filter(|token| token.nonce == self.nonce)?
                .serial,
        );
        let ticket = self
            .flights
            .tickets
            .get(&id)
            .filter(|ticket| ticket.key.as_ref() == key)?;
        if ticket.due > now {
            return Some(id);
        }
        self.age(now, id);
        self.flights.tickets.contains_key(&id).then_some(id)
    }

    pub(in crate::engine) fn extend_lease(&mut self, id: TicketId, until: Ms) {
        let ticket = self.flights.ticket(id);
        if until > ticket.lease_until {
            ticket.lease_until = until;
            self.flights.reschedule(id, until);
        }
    }

    /// Moves a ticket through every stage that has ended by `now`.
    pub(super) fn age(&mut self, now: Ms, id: TicketId) {
        let ticket = self.flights.ticket(id);
        let (flight, lease_until, scope) = (
            ticket.flight,
            ticket.lease_until,
            &mut self.scopes[ticket.policy],
        );
        let drained_at = lease_until
            + if scope.policy.is_capped() {
                scope.policy.drain
            } else {
                0
            };
        let void_at = lease_until + TOKEN_GRACE;
        if ticket.leased {
            scope.meter.note(Event::LeaseLapsed);
            self.end_lease(id);
        }
        if now >= void_at {
            self.withdraw(id);
        }
        let ticket = self.flights.ticket(id);
        let place = (ticket.holds_place && now < drained_at).then_some(drained_at);
        match place
            .into_iter()
            .chain(ticket.flight.map(|_| void_at))
            .min()
        {
            Some(due) => {
                self.flights.reschedule(id, due);
                if place.is_none() {
                    self.give_back_place(id);
                }
            }
            None => self.destroy(id),
        }
        if let Some(flight) = flight {
            self.review(flight);
        }
    }

    fn end_lease(&mut self, id: TicketId) {
        let ticket = self.flights.ticket(id);
        ticket.leased = false;
        let Some(flight) = ticket.flight else { return };
        let flight = self.flights.get(flight);
        flight.holder = None;
        let surplus = if flight.lapsed.len() < MAX_LAPSED {
            None
        } else {
            flight.lapsed.pop()
        };
        flight.lapsed.push(id);
        if let Some(surplus) = surplus {
            self.disown(surplus);
        }
    }

    /// Takes a ticket out of its flight, which is then due for review.
    fn withdraw(&mut self, id: TicketId) {
        let Some(flight) = self.flights.ticket(id).flight.take() else {
            return;
        };
        let flight = self.flights.get(flight);
        flight.holder.take_if(|holder| *holder == id);
        flight.lapsed.retain(|lapsed| *lapsed != id);
    }

    /// The ticket's flight has let go of it. It stays only to count toward a ceiling.
    pub(super) fn disown(&mut self, id: TicketId) {
        let ticket = self.flights.ticket(id);
        ticket.flight = None;
        if !(ticket.holds_place && self.scopes[ticket.policy].policy.is_capped()) {
            self.destroy(id);
        }
    }

    /// The loader has come back with this ticket. Its flight, if any, is due for review.
    pub(in crate::engine) fn redeem(&mut self, id: TicketId) {
        self.withdraw(id);
        self.destroy(id);
    }

    fn destroy(&mut self, id: TicketId) {
        let Some(ticket) = self.flights.tickets.remove(&id) else {
            return;
        };
        self.flights
            .deadlines
            .remove(&(ticket.due, Deadline::Ticket(id)));
        if let Some(connection) = ticket.connection {
            self.flights.bound.remove(&(connection, id));
        }
        if ticket.holds_place {
            self.free_place(&ticket.key, ticket.policy);
        }
    }

    fn give_back_place(&mut self, id: TicketId) {
        let ticket = self.flights.ticket(id);
        if std::mem::take(&mut ticket.holds_place) {
            let (key, policy) = (ticket.key.clone(), ticket.policy);
            self.free_place(&key, policy);
        }
    }

    /// Ends the `BOUND` leases of a connection, and frees their places. The tokens stay good.
    pub fn connection_closed(&mut self, now: Ms, connection: u64) {
        let range = (connection, TicketId(0))..=(connection, TicketId(u64::MAX));
        while let Some(&(_, id)) = self.flights.bound.range(range.clone()).next() {
            self.flights.bound.remove(&(connection, id));
            self.give_back_place(id);
            let ticket = self.flights.ticket(id);
            ticket.lease_until = ticket.lease_until.min(now);
            self.age(now, id);
        }
    }
}
