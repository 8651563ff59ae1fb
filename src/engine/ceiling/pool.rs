//! A pool in a cluster: its loans, and how its primaries agree on its size under `MAXLOADS auto`.
//!
//! If each primary searched for its own number, each would gain by taking from the others, and
//! together they would overload the database. So there is one number for the pool. Every message
//! carries the latest decision on it, and the other primaries follow that.

use std::collections::BTreeMap;

use super::Ceilings;
use super::loans::{Loans, Standing};
use super::message::{Body, Decision, MAGIC, Message};
use super::places::Ceiling;
use crate::engine::cluster::NodeId;
use crate::engine::time::{Micros, Now};

/// A tick to tell the others of a new limit, and one to get their places.
pub(super) const DELAY: Micros = 220_000;

#[derive(Default)]
pub(super) struct Pool {
    pub loans: Loans,
    /// The most loads that ran or queued at once since the last tick.
    pub demand: u64,
    decision: Decision,
    /// How many of this node's own decisions that one has taken in.
    published: u64,
}

impl<T> Ceiling<T> {
    fn standing(&self, now: Now) -> Standing {
        Standing {
            now: now.mono,
            share: self.share.of(self.limit()),
            taken: self.taken,
            longest_hold: self.rules.longest_hold,
        }
    }

    /// The latest decision, once this node's own and `heard` are taken in.
    fn decide(&mut self, now: Now, nonce: u64, heard: Decision) -> Decision {
        let (Some(pool), Some(auto)) = (&mut self.pool, &mut self.auto) else {
            return Decision::default();
        };
        if std::mem::replace(&mut pool.published, auto.decisions()) != auto.decisions() {
            pool.decision = Decision {
                version: pool.decision.version.saturating_add(1),
                author: nonce,
                limit: auto.limit(),
                found: auto.is_found(),
            };
        }
        if heard > pool.decision {
            pool.decision = heard;
            auto.follow(now.exact(), heard.limit, heard.found);
        }
        pool.decision
    }

    /// How many places the whole pool is taken to have in use, as far as this node can tell.
    pub(super) fn taken_everywhere(&self) -> u64 {
        let Some(pool) = self.pool.as_ref().filter(|_| self.share.primaries > 1) else {
            return self.taken;
        };
        let nodes = match pool.loans.is_borrowing() {
            true => 1,
            false => self.share.primaries,
        };
        match self.taken >= self.max_places && pool.loans.is_short() {
            true => self.limit(),
            false => (self.taken * nodes).min(self.limit() - 1),
        }
    }
}

impl<T: Ord + Copy> Ceilings<T> {
    /// Looks after the pools' loans, and gives the payloads to send. `lenders` are the other primaries
    /// that serve slots.
    pub fn ask_for_places(
        &mut self,
        now: Now,
        nonce: u64,
        lenders: &[NodeId],
    ) -> BTreeMap<NodeId, Vec<u8>> {
        let mut payloads = BTreeMap::new();
        if self.counting {
            return payloads;
        }
        let lenders = if self.share.rank.is_some() {
            lenders
        } else {
            &[]
        };
        for index in self.active.clone() {
            let ceiling = self.get_mut(index);
            let decision = ceiling.decide(now, nonce, Decision::default());
            let (standing, demand) = (ceiling.standing(now), ceiling.demand());
            let Some(pool) = &mut ceiling.pool else {
                continue;
            };
            let peak = std::mem::replace(&mut pool.demand, demand).max(demand);
            for (lender, body) in pool.loans.tick(standing, peak, lenders) {
                let message = Message {
                    pool: ceiling.rules.id,
                    origin: nonce,
                    asked_at: now.mono,
                    body,
                    decision,
                };
                message.append_to(payloads.entry(lender).or_insert_with(|| MAGIC.to_vec()));
            }
            self.work_out_places(index);
        }
        payloads
    }

    /// Takes a payload from the bus, and gives the one to send back. One that is damaged, or not
    /// about pools, is ignored.
    pub fn receive(&mut self, now: Now, nonce: u64, from: NodeId, bytes: &[u8]) -> Option<Vec<u8>> {
        let mut answer = MAGIC.to_vec();
        for message in Message::decode_all(bytes).filter(|_| !self.counting)? {
            let Some(&index) = self.pools.get(&message.pool) else {
                continue;
            };
            self.activate(index);
            let ceiling = self.get_mut(index);
            let decision = ceiling.decide(now, nonce, message.decision);
            let standing = ceiling.standing(now);
            let loans = &mut ceiling.pool.as_mut()?.loans;
            match message.body {
                Body::Ask { wanted, held } => {
                    let ask = (message.origin, message.asked_at);
                    if let Some(places) = loans.lend(standing, ask, (wanted, held)) {
                        let offer = Message {
                            body: Body::Offer { places },
                            decision,
                            ..message
                        };
                        offer.append_to(&mut answer);
                    }
                }
                Body::Offer { places } if message.origin == nonce => {
                    loans.borrow(now.mono, from, message.asked_at, places);
                }
                Body::Offer { .. } => {}
            }
            self.work_out_places(index);
        }
        (answer.len() > MAGIC.len()).then_some(answer)
    }
}
