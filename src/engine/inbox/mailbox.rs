//! What one inbox has yet to tell its client.

use std::collections::VecDeque;
use std::rc::Rc;

use super::Epoch;
use crate::engine::budget::Reservation;
use crate::engine::{Answer, Woken};

/// Each reply to a poll takes the server about a millisecond at most, besides its values.
const ANSWERS_PER_MAIL: usize = 512;
const REQUESTS_PER_ANSWER: usize = 4096;
const MAX_CHANGED_BYTES: usize = 1 << 20;
/// What a changed key takes beside its name.
const CHANGED_KEY_BYTES: usize = 32;
/// The values that wait in one inbox take at most this, and this share of the budget.
const MAX_VALUE_BYTES: u64 = 16 << 20;
const VALUES_SHARE: u64 = 16;

/// The reply to a poll.
#[derive(Debug, Default)]
pub struct Mail {
    pub epoch: Epoch,
    pub answers: Vec<Delivery>,
    pub changed: Vec<Rc<[u8]>>,
    pub running: Vec<u64>,
}

/// One answer, for all the requests that get it.
#[derive(Debug)]
pub struct Delivery {
    pub requests: Vec<u64>,
    pub woken: Woken,
    /// It has a token that took a place of its own.
    pub placed: bool,
    /// They were sent with `KEEP`.
    pub wants_copy: bool,
}

impl Delivery {
    pub fn value_bytes(&self) -> u64 {
        let value = self.woken.row.as_ref().and_then(|row| row.value.as_ref());
        value.map_or(0, |value| value.len() as u64)
    }

    fn can_take(&self, other: &Self) -> bool {
        let rows = self.woken.row.as_ref().zip(other.woken.row.as_ref());
        rows.is_some_and(|(ours, theirs)| Rc::ptr_eq(ours, theirs))
            && self.wants_copy == other.wants_copy
            && self.requests.len() < REQUESTS_PER_ANSWER
    }
}

#[derive(Default)]
pub(super) struct Mailbox {
    /// A request counts in the budget until its answer has left.
    answers: VecDeque<(Delivery, Vec<Reservation>)>,
    value_bytes: u64,
    changed: Vec<Rc<[u8]>>,
    changed_bytes: usize,
    pub running: Vec<u64>,
}

impl Mailbox {
    pub fn is_empty(&self) -> bool {
        self.answers.is_empty() && self.changed.is_empty() && self.running.is_empty()
    }

    /// A value for which there is no room turns into `busy`: its reader asks again, and finds it.
    pub fn add_answer(&mut self, mut delivery: Delivery, charge: Option<Reservation>, budget: u64) {
        // Waiters of different keys are answered in turns, so the same row may be some way back.
        let mut recent = self.answers.iter_mut().rev().take(16);
        if let Some((same, charges)) = recent.find(|(earlier, _)| earlier.can_take(&delivery)) {
            same.requests.append(&mut delivery.requests);
            return charges.extend(charge);
        }
        let room = MAX_VALUE_BYTES.min(budget / VALUES_SHARE);
        let bytes = delivery.value_bytes();
        let fits = bytes == 0 || self.value_bytes == 0 || self.value_bytes + bytes <= room;
        if !(fits || delivery.woken.answer.has_token()) {
            delivery.woken = Answer::Busy(1).into();
        }
        self.value_bytes += delivery.value_bytes();
        self.answers.push_back((delivery, Vec::from_iter(charge)));
    }

    /// False if too many have changed.
    pub fn add_change(&mut self, name: &Rc<[u8]>) -> bool {
        self.changed_bytes += CHANGED_KEY_BYTES + name.len();
        self.changed.push(name.clone());
        self.changed_bytes <= MAX_CHANGED_BYTES
    }

    pub fn forget_changes(&mut self) {
        (self.changed, self.changed_bytes) = Default::default();
    }

    /// Always with all the changes, so that a reply shows that the other copies are still good.
    pub fn take(&mut self, epoch: Epoch) -> Mail {
        let (mut answers, mut weight) = (Vec::new(), 0);
        while weight < ANSWERS_PER_MAIL
            && let Some((delivery, _)) = self.answers.pop_front()
        {
            self.value_bytes -= delivery.value_bytes();
            weight += 1 + delivery.requests.len() / 16 + (delivery.value_bytes() >> 12) as usize;
            answers.push(delivery);
        }
        if self.answers.is_empty() {
            self.answers = VecDeque::new();
        }
        self.changed_bytes = 0;
        Mail {
            epoch,
            answers,
            changed: std::mem::take(&mut self.changed),
            running: std::mem::take(&mut self.running),
        }
    }

    /// Empties it. Gives the requests whose tokens were in it.
    pub fn discard(&mut self) -> Vec<u64> {
        let answers = std::mem::take(self).answers.into_iter();
        let leased = answers.filter(|(delivery, _)| delivery.woken.answer.has_token());
        leased.flat_map(|(delivery, _)| delivery.requests).collect()
    }
}
