//! The open inboxes, their epochs, and when their polls end.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hasher;
use std::num::NonZeroU64;
use std::rc::Rc;

use siphasher::sip::SipHasher13;

use super::mailbox::Mailbox;
use super::{Delivery, Epoch, InboxId, Mail, Poll, Polled, RequestId};
use crate::engine::WaiterId;
use crate::engine::budget::Reservation;
use crate::engine::time::Ms;

/// A client that has not polled for this long may be frozen, and must not be given leases.
const STALLED_AFTER: Ms = 2000;
/// Just under two crons at the default `hz`.
const REMINDER_INTERVAL: Ms = 190;
/// While answers are being handed out, mail waits this long for more of them.
const GATHERING: Ms = 2;
/// Every client can hold such an integer exactly, even as a double.
const LAST_EPOCH: Epoch = (1 << 53) - 1;

struct Inbox {
    connection: u64,
    epoch: Epoch,
    /// The epoch that its client knows.
    told_epoch: Epoch,
    state: State,
    mailbox: Mailbox,
    /// The request from which the next reminder goes on.
    reminded_to: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// Its poll is parked, and ends at `due`. That is zero once there is news.
    Waiting { waiter: WaiterId, due: Ms },
    /// Its last poll ended then.
    Between(Ms),
    /// It takes no requests and keeps no copies until it polls again.
    Stalled,
}

pub(in crate::engine) struct Inboxes {
    open: BTreeMap<InboxId, Inbox>,
    by_connection: BTreeMap<u64, InboxId>,
    due: BTreeSet<(Ms, InboxId)>,
    gathering_since: Option<Ms>,
    next_reminder: Ms,
    hasher: SipHasher13,
    rng: fastrand::Rng,
}

impl Inboxes {
    pub fn new(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self {
            open: BTreeMap::new(),
            by_connection: BTreeMap::new(),
            due: BTreeSet::new(),
            gathering_since: None,
            next_reminder: 0,
            hasher: SipHasher13::new_with_keys(rng.u64(..), rng.u64(..)),
            rng,
        }
    }

    pub fn id(&self, user: &[u8], name: &[u8]) -> InboxId {
        let mut hasher = self.hasher;
        hasher.write_usize(user.len());
        hasher.write(user);
        hasher.write(name);
        InboxId(NonZeroU64::new(hasher.finish()).unwrap_or(NonZeroU64::MIN))
    }

    pub fn len(&self) -> usize {
        self.open.len()
    }

    pub fn epoch(&self, id: InboxId) -> Option<Epoch> {
        let inbox = self.open.get(&id)?;
        (inbox.state != State::Stalled).then_some(inbox.epoch)
    }

    pub fn of_connection(&self, connection: u64) -> Option<InboxId> {
        self.by_connection.get(&connection).copied()
    }

    /// The connection must have no other inbox. If it is parked, it is as `waiter`.
    pub fn poll(&mut self, now: Ms, poll: &Poll, waiter: WaiterId) -> Polled {
        let id = poll.inbox;
        let displaced = self.stop_waiting(now, id);
        let inbox = self.open.entry(id).or_insert_with(|| Inbox {
            connection: poll.connection,
            epoch: 0,
            told_epoch: 0,
            state: State::Stalled,
            mailbox: Mailbox::default(),
            reminded_to: 0,
        });
        if inbox.state == State::Stalled || inbox.connection != poll.connection {
            self.by_connection.remove(&inbox.connection);
            self.by_connection.insert(poll.connection, id);
            inbox.connection = poll.connection;
            inbox.epoch = self.rng.u64(1..=LAST_EPOCH);
            inbox.mailbox.forget_changes();
        }
        let has_news = inbox.epoch != inbox.told_epoch || !inbox.mailbox.is_empty();
        let mail = if has_news || poll.wait == 0 {
            inbox.state = State::Between(now);
            Ok(inbox.take_mail())
        } else {
            let due = now + poll.wait;
            inbox.state = State::Waiting { waiter, due };
            self.due.insert((due, id));
            Err(waiter)
        };
        Polled { mail, displaced }
    }

    fn stop_waiting(&mut self, now: Ms, id: InboxId) -> Option<WaiterId> {
        let inbox = self.open.get_mut(&id)?;
        let State::Waiting { waiter, due } = inbox.state else {
            return None;
        };
        self.due.remove(&(due, id));
        inbox.state = State::Between(now);
        Some(waiter)
    }

    /// `None` if that poll is not the one that waits.
    pub fn end_poll(&mut self, now: Ms, id: InboxId, poll: WaiterId) -> Option<Mail> {
        matches!(self.open.get(&id)?.state, State::Waiting { waiter, .. } if waiter == poll)
            .then(|| self.stop_waiting(now, id))?;
        self.open.get_mut(&id).map(Inbox::take_mail)
    }

    pub fn close(&mut self, connection: u64) -> Option<InboxId> {
        let id = self.by_connection.remove(&connection)?;
        self.stop_waiting(0, id);
        self.open.remove(&id);
        Some(id)
    }

    pub fn close_all(&mut self) {
        (self.open, self.by_connection, self.due) = Default::default();
    }

    /// Has the inbox's poll end as soon as it can.
    fn note_news(&mut self, id: InboxId) {
        if let Some(Inbox {
            state: State::Waiting { due, .. },
            ..
        }) = self.open.get_mut(&id)
            && *due != 0
        {
            self.due.remove(&(std::mem::take(due), id));
            self.due.insert((0, id));
        }
    }

    pub fn change_epoch(&mut self, id: InboxId) {
        if let Some(inbox) = self.open.get_mut(&id) {
            inbox.epoch = self.rng.u64(1..=LAST_EPOCH);
            inbox.mailbox.forget_changes();
            self.note_news(id);
        }
    }

    /// Any key may have changed.
    pub fn change_all_epochs(&mut self) {
        for id in Vec::from_iter(self.open.keys().copied()) {
            self.change_epoch(id);
        }
    }

    fn mailbox(&mut self, id: InboxId) -> Option<&mut Mailbox> {
        let inbox = self.open.get_mut(&id)?;
        (inbox.state != State::Stalled).then_some(&mut inbox.mailbox)
    }

    /// False if nobody polls the inbox.
    pub fn deliver(
        &mut self,
        id: InboxId,
        delivery: Delivery,
        charge: Option<Reservation>,
        budget: u64,
    ) -> bool {
        let mailbox = self.mailbox(id);
        let delivered = mailbox.map(|mailbox| mailbox.add_answer(delivery, charge, budget));
        self.note_news(id);
        delivered.is_some()
    }

    pub fn report_change(&mut self, name: &[u8], to: &[InboxId]) {
        let mut shared: Option<Rc<[u8]>> = None;
        for &id in to {
            let name = shared.get_or_insert_with(|| name.into());
            match self.mailbox(id).map(|mailbox| mailbox.add_change(name)) {
                Some(true) => self.note_news(id),
                Some(false) => self.change_epoch(id),
                None => {}
            }
        }
    }

    #[inline]
    pub fn next_due(&self) -> Option<Ms> {
        self.due.first().map(|(due, _)| *due)
    }

    /// A poll that is to end now. `more_soon` says that further answers are about to be delivered.
    pub fn next_to_wake(&mut self, now: Ms, more_soon: bool) -> Option<(InboxId, WaiterId)> {
        let Some(&(_, id)) = self.due.first().filter(|(due, _)| *due <= now) else {
            self.gathering_since = None;
            return None;
        };
        if more_soon && now < *self.gathering_since.get_or_insert(now) + GATHERING {
            return None;
        }
        match self.open[&id].state {
            State::Waiting { waiter, .. } => Some((id, waiter)),
            _ => unreachable!("only a waiting inbox is due"),
        }
    }

    /// Gives the inboxes that have just stalled, each with the requests whose tokens it never got.
    pub fn stall_silent(&mut self, now: Ms) -> Vec<(InboxId, Vec<u64>)> {
        let silent = self.open.iter_mut().filter(
            |(_, inbox)| matches!(inbox.state, State::Between(at) if now > at + STALLED_AFTER),
        );
        let stalled = silent.map(|(id, inbox)| {
            inbox.state = State::Stalled;
            (*id, inbox.mailbox.discard())
        });
        stalled.collect()
    }

    /// Lists the old leases of each inbox, if it is time. `old_leases` gives some from a request on,
    /// and the number from which to go on.
    pub fn remind(&mut self, now: Ms, old_leases: impl Fn(RequestId) -> (Vec<u64>, u64)) {
        if now < self.next_reminder {
            return;
        }
        self.next_reminder = now + REMINDER_INTERVAL;
        let mut reminded = Vec::new();
        for (id, inbox) in &mut self.open {
            if inbox.state != State::Stalled && inbox.mailbox.running.is_empty() {
                (inbox.mailbox.running, inbox.reminded_to) = old_leases(RequestId {
                    inbox: *id,
                    number: inbox.reminded_to,
                });
                reminded.extend((!inbox.mailbox.running.is_empty()).then_some(*id));
            }
        }
        reminded.into_iter().for_each(|id| self.note_news(id));
    }
}

impl Inbox {
    fn take_mail(&mut self) -> Mail {
        self.told_epoch = self.epoch;
        self.mailbox.take(self.epoch)
    }
}
