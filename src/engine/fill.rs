//! What happens when a loader comes back with its token.

use super::flight::{FlightId, TicketId, Verdict};
use super::key::Witness;
use super::time::{Ms, Now};
use super::ttl::Lifetime;
use super::watch::Event;
use super::{Engine, Error, KeyRef, Seen, TOKEN_GRACE, Write};

#[derive(Debug, Clone, Copy)]
pub enum Loaded<'a> {
    Value(&'a [u8]),
    /// The row does not exist. `null_markers` is how many the server holds.
    Null {
        null_markers: u64,
    },
}

#[derive(Debug, Clone, Copy)]
pub struct Fill<'a> {
    pub token: &'a [u8],
    pub loaded: Loaded<'a>,
    pub lifetime: Lifetime,
    pub memory_full: bool,
}

/// The result of a command that carries a token.
#[derive(Debug, Clone, Copy, Default)]
#[must_use]
pub struct Receipt {
    /// The command's reply.
    pub accepted: bool,
    pub write: Option<Write>,
    /// An audit has found a row, so the key's id belongs in its allow-list.
    pub heal: bool,
}

impl Engine {
    /// `CG.FILL` and `CG.FILLNULL`.
    pub fn fill(
        &mut self,
        now: Now,
        key: KeyRef,
        seen: Seen,
        fill: &Fill,
    ) -> Result<Receipt, Error> {
        if let Loaded::Null { .. } = fill.loaded {
            self.check_null_lifetime(fill.lifetime)?;
        }
        let ticket = self.find_ticket(now.mono, key, fill.token);
        let (policy, receipt) = match ticket {
            Some(ticket) => (
                self.flights.ticket(ticket).policy,
                self.land(now, key, seen, fill, ticket),
            ),
            None => (self.scopes.of(key.name), Receipt::default()),
        };
        self.scopes[policy].meter.note(if receipt.accepted {
            Event::Fill
        } else {
            Event::FillRefused
        });
        Ok(receipt)
    }

    fn land(&mut self, now: Now, key: KeyRef, seen: Seen, fill: &Fill, id: TicketId) -> Receipt {
        let ticket = self.flights.ticket(id);
        let (flight_id, policy, fresh_until) = (ticket.flight, ticket.policy, ticket.fresh_until);
        self.scopes[policy].record_load(now.mono, now.mono - ticket.granted_at);
        self.redeem(id);
        let Some(flight_id) = flight_id else {
            return Receipt::default();
        };

        let flight = self.flights.get(flight_id);
        let unchanged = flight.witness.is_some_and(|witness| witness.matches(seen));
        let heal = flight.audited && matches!(fill.loaded, Loaded::Value(_));
        self.answer_waiters(flight_id, || match fill.loaded {
            Loaded::Value(bytes) => Verdict::Value(bytes.into()),
            Loaded::Null { .. } => Verdict::Null,
        });
        self.close(flight_id);
        if !unchanged {
            return Receipt {
                heal,
                ..Receipt::default()
            };
        }

        self.backoffs.end(key);
        let hold_left = fresh_until.map(|until| until.saturating_sub(now.mono));
        let stored = match fill.loaded {
            _ if fill.memory_full => None,
            Loaded::Value(_) => self.value_write(now, key, policy, fill.lifetime, hold_left),
            Loaded::Null { null_markers } => {
                self.null_write(now, policy, fill.lifetime, hold_left, null_markers)
            }
        };
        // Even with nothing to store, a loading marker goes, and so does a value whose row is gone.
        let obsolete = matches!(
            (seen, fill.loaded),
            (Seen::Loading { .. }, _) | (Seen::Value { .. }, Loaded::Null { .. })
        );
        let write = stored.or(obsolete.then_some(Write::Delete));
        Receipt {
            accepted: stored.is_some(),
            write,
            heal,
        }
    }

    /// `CG.FAIL`.
    pub fn fail(&mut self, now: Now, key: KeyRef, seen: Seen, token: &[u8]) -> Receipt {
        let Some(id) = self.find_ticket(now.mono, key, token) else {
            return Receipt::default();
        };
        let flight_id = self.flights.ticket(id).flight;
        let held_lease =
            flight_id.is_some_and(|flight| self.flights.get(flight).holder == Some(id));
        self.redeem(id);
        let Some(flight_id) = flight_id else {
            return Receipt::default();
        };

        let flight = self.flights.get(flight_id);
        let witness = flight.witness.filter(|witness| witness.matches(seen));
        if held_lease {
            let (first, failures) = (
                self.scopes[flight.policy].policy.backoff,
                std::mem::take(&mut flight.failures),
            );
            let pause = witness.map_or(0, |witness| {
                self.backoffs
                    .start(now.mono, key, witness, first, failures.saturating_add(1))
            });
            self.answer_waiters(flight_id, || Verdict::Failed(pause));
        }
        let Some(witness) = witness else {
            self.void(flight_id);
            return Receipt::default();
        };
        self.review(flight_id);
        let last = !self.flights.contains(flight_id) && matches!(witness, Witness::Loading { .. });
        Receipt {
            accepted: true,
            write: last.then_some(Write::Delete),
            heal: false,
        }
    }

    /// `CG.RENEW`: the lease lasts at least `lease` from now, or the policy's `LEASE`.
    pub fn renew(
        &mut self,
        now: Now,
        key: KeyRef,
        seen: Seen,
        token: &[u8],
        lease: Option<Ms>,
    ) -> Receipt {
        let Some((id, flight)) = self.live_lease(now.mono, key, seen, token) else {
            return Receipt::default();
        };
        let lease = lease.unwrap_or(self.scopes[self.flights.get(flight).policy].policy.lease);
        self.extend_lease(id, now.mono + lease);
        Receipt {
            accepted: true,
            write: self.mark(flight, now.unix + lease + TOKEN_GRACE),
            heal: false,
        }
    }

    fn live_lease(
        &mut self,
        now: Ms,
        key: KeyRef,
        seen: Seen,
        token: &[u8],
    ) -> Option<(TicketId, FlightId)> {
        let id = self.find_ticket(now, key, token)?;
        let flight_id = self.flights.ticket(id).flight?;
        (self.confirm(flight_id, seen) && self.flights.get(flight_id).holder == Some(id))
            .then_some((id, flight_id))
    }
}
