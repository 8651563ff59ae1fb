//! The places that one pool's primaries lend each other.
//!
//! A primary that needs more than its share *asks* the others ten times a second, and each answers
//! with an *offer*. The lender stops using the places before it offers them. The borrower takes only
//! the answer to its latest ask, so each ask can say how many places it still holds, and the lender
//! takes back only the rest. A message that is lost, late or repeated can therefore leave places
//! unused, but never have them used twice.
//!
//! A borrower stops starting loads in places whose offer is not renewed. A lender that hears nothing
//! takes them back once those loads must have ended.

use std::collections::BTreeMap;

use super::message::Body;
use super::rules::MOST_LOADS;
use crate::engine::cluster::NodeId;
use crate::engine::time::Ms;

/// How long after an ask its offer may be used.
const TERM: Ms = 1000;
/// How long an ask waits for its answer before the next one makes it void.
const PATIENCE: Ms = 250;

/// What a node knows of the pool just now.
#[derive(Clone, Copy)]
pub(super) struct Standing {
    pub now: Ms,
    pub share: u64,
    pub taken: u64,
    /// How long a load can hold a place without being renewed.
    pub longest_hold: Ms,
}

impl Standing {
    /// When a loan that is made now is over, whatever is lost. Its end is seen at a tick, which on a
    /// server with a low `hz` can be a term late.
    fn loan_over_at(self) -> Ms {
        self.now + 2 * TERM + self.longest_hold
    }
}

#[derive(Default)]
struct Borrowed {
    /// How many places may be filled, and until when.
    usable: u64,
    until: Ms,
    /// Those, and the ones from earlier offers in which loads may still be running.
    held: u64,
    /// When the ask that has not been answered was made. That time also names it.
    asking: Option<Ms>,
    /// What the last ask wanted, and whether it also held nothing.
    wanted: u64,
    is_farewell: bool,
    /// When the lender will have forgotten the loan.
    over_at: Ms,
}

#[derive(Default)]
struct Lent {
    places: u64,
    /// Of the last ask.
    wanted: u64,
    asked_at: Ms,
    heard_at: Ms,
    over_at: Ms,
}

#[derive(Default)]
pub(super) struct Loans {
    borrowed: BTreeMap<NodeId, Borrowed>,
    /// By the borrower's nonce, since its loads outlive a restart and its clock does not.
    lent: BTreeMap<u64, Lent>,
    /// The sums of `usable` and of `places`.
    usable: u64,
    lent_out: u64,
    /// How many places this node would like. It falls by halves.
    need: u64,
    /// The last asks brought fewer places than they wanted.
    is_short: bool,
}

impl Loans {
    /// How many places this node has. It never lends its last one.
    pub fn places(&self, share: u64) -> u64 {
        self.kept(share) + self.usable
    }

    fn kept(&self, share: u64) -> u64 {
        share.saturating_sub(self.lent_out).max(1)
    }

    pub fn is_borrowing(&self) -> bool {
        self.usable > 0
    }

    pub fn is_short(&self) -> bool {
        self.is_short
    }

    pub fn is_empty(&self) -> bool {
        self.borrowed.is_empty() && self.lent.is_empty()
    }

    fn add_up(&mut self) {
        self.usable = self.borrowed.values().map(|loan| loan.usable).sum();
        self.lent_out = self.lent.values().map(|loan| loan.places).sum();
    }

    /// Ends the loans whose time is up, and gives the asks to send.
    /// `demand` is the most loads that ran or queued at once since the last call.
    pub fn tick(&mut self, at: Standing, demand: u64, lenders: &[NodeId]) -> Vec<(NodeId, Body)> {
        let was_wanted = self.need.saturating_sub(at.share);
        self.is_short = self.usable < was_wanted;
        // Readers that poll or are shed are in no queue, so a full node's demand is not known.
        let is_full = demand >= self.places(at.share);
        let need = if is_full { 2 * demand } else { demand + 1 };
        self.need = need.max(self.need / 2).min(MOST_LOADS);
        self.lent.retain(|_, loan| at.now < loan.over_at);
        self.borrowed.retain(|lender, loan| {
            if at.now >= loan.until {
                loan.usable = 0;
            }
            lenders.contains(lender) && (loan.held > 0 || at.now < loan.over_at)
        });
        self.add_up();
        self.let_go_of_idle_places(at);
        self.ask(at, lenders)
    }

    fn let_go_of_idle_places(&mut self, at: Standing) {
        let held: u64 = self.borrowed.values().map(|loan| loan.held).sum();
        let mut idle = (self.kept(at.share) + held).saturating_sub(at.taken);
        for loan in self.borrowed.values_mut() {
            let returned = idle.min(loan.held - loan.usable);
            loan.held -= returned;
            idle -= returned;
        }
    }

    /// Each lender is asked for what it gives already, as far as that is needed, and for all that is
    /// lacking.
    fn ask(&mut self, at: Standing, lenders: &[NodeId]) -> Vec<(NodeId, Body)> {
        let mut unassigned = self.need.saturating_sub(at.share);
        let lacking = unassigned.saturating_sub(self.usable);
        let mut asks = Vec::new();
        for lender in lenders {
            if lacking == 0 && !self.borrowed.contains_key(lender) {
                continue;
            }
            let loan = self.borrowed.entry(*lender).or_default();
            let renewed = loan.usable.min(unassigned);
            unassigned -= renewed;
            if loan.asking.is_some_and(|asked| at.now < asked + PATIENCE) {
                continue;
            }
            let (wanted, held) = (renewed + lacking, loan.held);
            (loan.asking, loan.wanted) = (Some(at.now), wanted);
            loan.is_farewell = wanted + held == 0;
            if !loan.is_farewell {
                loan.over_at = at.loan_over_at();
            }
            asks.push((*lender, Body::Ask { wanted, held }));
        }
        asks
    }

    /// Answers an ask with the places to offer. `None` if a later ask has been answered.
    pub fn lend(
        &mut self,
        at: Standing,
        (origin, asked_at): (u64, Ms),
        (wanted, held): (u64, u64),
    ) -> Option<u64> {
        let loan = self.lent.entry(origin).or_default();
        if asked_at <= loan.asked_at {
            return None;
        }
        let to_others = self.lent_out - loan.places;
        let free = at.share.saturating_sub(to_others + at.taken.max(1));
        // What this node does not need is divided evenly, as far as the others want it.
        let spare = at.share.saturating_sub(self.need.max(1));
        let rivals = || {
            let lent = self.lent.iter();
            lent.filter(|(id, loan)| **id != origin && at.now < loan.heard_at + TERM)
                .map(|(_, loan)| loan.wanted)
                .filter(|wanted| *wanted > 0)
        };
        let even = spare / (rivals().count() as u64 + 1);
        let fair = spare - rivals().map(|wanted| wanted.min(even)).sum::<u64>();
        let offer = wanted.min(fair).min(free);
        let loan = Lent {
            places: offer.max(held),
            wanted,
            asked_at,
            heard_at: at.now,
            over_at: at.loan_over_at(),
        };
        self.lent.insert(origin, loan);
        self.add_up();
        Some(offer)
    }

    /// Takes an offer, if it answers the latest ask.
    pub fn borrow(&mut self, now: Ms, lender: NodeId, asked_at: Ms, places: u64) {
        let Some(loan) = self.borrowed.get_mut(&lender) else {
            return;
        };
        if loan.asking.take_if(|latest| *latest == asked_at).is_none() {
            return;
        }
        loan.until = asked_at + TERM;
        loan.usable = if now < loan.until {
            places.min(loan.wanted)
        } else {
            0
        };
        loan.held = loan.held.max(loan.usable);
        if loan.is_farewell {
            self.borrowed.remove(&lender);
        }
        self.add_up();
    }
}
