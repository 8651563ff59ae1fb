//! Inboxes: one polling connection collects the answers of a whole process.
//!
//! A client makes *requests* in its inbox's name. [`super::flight`] holds them as waiters and loads,
//! whether or not the inbox is open. An open inbox has a connection, and so there are no more of
//! them than the server has clients. `mailbox` is what one has to tell its client, `table` says when
//! it is told, and `copies` knows which keys the clients keep.

mod copies;
mod mailbox;
mod table;

use std::num::NonZeroU64;

pub(super) use copies::Copies;
pub use mailbox::{Delivery, Mail};
pub(super) use table::Inboxes;

use super::flight::Waiter;
use super::time::{Ms, Now};
use super::{Answer, Engine, KeyRef, Task, WaiterId, Woken, Write};

pub const MAX_INBOX_NAME_BYTES: usize = 64;
pub const LONGEST_POLL: Ms = 10_000;
pub const DEFAULT_RENEWAL: Ms = 60_000;

/// A keyed hash of the ACL user and the name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct InboxId(NonZeroU64);

/// Names a stretch of time in which an inbox has lost no news. Zero is none.
pub type Epoch = u64;

/// A read that a client has numbered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId {
    pub inbox: InboxId,
    pub number: u64,
}

/// The arguments of `CG.POLL`.
#[derive(Debug, Clone, Copy)]
pub struct Poll<'a> {
    pub inbox: InboxId,
    pub connection: u64,
    /// Zero if the client must not be parked.
    pub wait: Ms,
    pub renew_for: Ms,
    pub cancel: &'a [u64],
}

#[must_use]
pub struct Polled {
    /// `Err` if the client is to be parked as this waiter.
    pub mail: Result<Mail, WaiterId>,
    /// The poll of the connection that had the inbox before.
    pub displaced: Option<WaiterId>,
}

/// A replica has no inboxes.
#[derive(Debug, PartialEq, Eq)]
pub struct NotPrimary;

impl Engine {
    pub fn inbox_id(&self, user: &[u8], name: &[u8]) -> InboxId {
        self.inboxes.id(user, name)
    }

    /// `None` if nobody polls the inbox.
    pub fn epoch(&self, inbox: InboxId) -> Option<Epoch> {
        self.inboxes.epoch(inbox).filter(|_| self.primary)
    }

    /// `CG.POLL`.
    pub fn poll_inbox(&mut self, now: Ms, poll: &Poll) -> Result<Polled, NotPrimary> {
        if !self.primary {
            return Err(NotPrimary);
        }
        let inbox = poll.inbox;
        for &number in poll.cancel {
            self.cancel(now, RequestId { inbox, number });
        }
        if self.inboxes.of_connection(poll.connection) != Some(inbox) {
            self.close_inbox(now, poll.connection);
        }
        let waiter = self.flights.new_waiter_id();
        let polled = self.inboxes.poll(now, poll, waiter);
        let seen_at = polled.mail.is_ok().then_some(now);
        self.flights.note_polling(inbox, seen_at, poll.renew_for);
        Ok(polled)
    }

    /// Ends a poll's wait, if it still waits.
    pub fn end_poll(&mut self, now: Ms, inbox: InboxId, waiter: WaiterId) -> Mail {
        let mail = self.inboxes.end_poll(now, inbox, waiter);
        mail.inspect(|_| self.flights.note_poll_ended(inbox, now))
            .unwrap_or_default()
    }

    /// The poll's client gets no reply, so whatever was waiting for it is lost.
    pub fn abandon_poll(&mut self, now: Ms, inbox: InboxId, waiter: WaiterId) {
        if self.end_poll(now, inbox, waiter).epoch != 0 {
            self.inboxes.change_epoch(inbox);
        }
    }

    /// `CG.CANCEL`. False if the request neither waits nor has a lease.
    pub fn cancel(&mut self, now: Ms, request: RequestId) -> bool {
        self.flights.cancel(now, request)
    }

    /// Whether the answer has a token that took a place of its own.
    pub fn took_place(&self, answer: Answer) -> bool {
        matches!(answer, Answer::Load(token) | Answer::Refresh(token) if self.flights.has_place_by_policy(token))
    }

    /// Promises to tell the inbox if the key changes within `span`. Gives for how long it will.
    pub fn keep_copy(&mut self, now: Ms, key: KeyRef, inbox: InboxId, span: Ms) -> Ms {
        let kept = span > 0
            && self.epoch(inbox).is_some()
            && self.copies.add(&self.budget, key, inbox, now + span);
        self.tags.index.set_reporting(self.has_copies());
        if kept { span } else { 0 }
    }

    /// `META`'s `fresh` for what a fill has just written.
    pub fn fresh_after(&self, now: Now, key: KeyRef, write: Option<Write>) -> Ms {
        let policy = &self.policies[self.policies.of(key.name)];
        self.lifetimes.fresh_after(now, policy, key, write)
    }

    #[inline(always)]
    pub fn has_copies(&self) -> bool {
        !self.copies.is_empty()
    }

    /// Tells the inboxes that keep a copy of the key to drop it.
    #[inline]
    pub fn drop_copies(&mut self, key: KeyRef) {
        if self.has_copies() {
            let holders = self.copies.remove(key);
            self.inboxes.report_change(key.name, &holders);
        }
    }

    /// Puts a waiter's answer in its inbox.
    pub(super) fn deliver(&mut self, now: Ms, request: RequestId, waiter: &Waiter, woken: Woken) {
        let leased = woken.answer.has_token();
        let delivery = Delivery {
            requests: vec![request.number],
            placed: self.took_place(woken.answer),
            wants_copy: waiter.options.wants_copy,
            woken,
        };
        let (charge, room) = (waiter.reservation.clone(), self.budget.limit);
        if !(self.inboxes).deliver(request.inbox, delivery, charge, room) && leased {
            self.flights.cancel(now, request);
        }
    }

    /// Ends the connection's inbox, if it has one, with its requests and leases.
    pub(super) fn close_inbox(&mut self, now: Ms, connection: u64) {
        if let Some(inbox) = self.inboxes.close(connection) {
            self.flights.inbox_closed(now, inbox);
        }
    }

    pub(super) fn next_mail(&mut self, now: Ms) -> Option<Task> {
        let more_soon = self.flights.has_answered();
        let (inbox, waiter) = self.inboxes.next_to_wake(now, more_soon)?;
        Some(Task::Mail(waiter, self.end_poll(now, inbox, waiter)))
    }

    pub(super) fn tick_inboxes(&mut self, now: Ms) {
        self.copies.remove_ended(now);
        self.tags.index.set_reporting(self.has_copies());
        for (inbox, lost) in self.inboxes.stall_silent(now) {
            self.flights.inbox_stalled(now, inbox);
            for number in lost {
                self.flights.cancel(now, RequestId { inbox, number });
            }
        }
        let flights = &self.flights;
        (self.inboxes).remind(now, |first| flights.old_leases(now, first));
    }
}
