//! The clients that are parked, and how they are let go.

use hashbrown::HashMap;

use super::tags::Unconfirmed;
use super::{ClientId, Host, PlainReply, Response};
use crate::engine::inbox::{InboxId, Mail};
use crate::engine::{Answer, WaiterId, Woken};

/// What a client waits for.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    Read { meta: bool },
    Plain,
    Invalidation,
    Poll(InboxId),
}

struct ParkedClient<C> {
    id: ClientId,
    client: C,
    wait: Wait,
}

pub(super) struct ParkedClients<C> {
    clients: HashMap<WaiterId, ParkedClient<C>>,
    waiters: HashMap<ClientId, WaiterId>,
}

impl<C> Default for ParkedClients<C> {
    fn default() -> Self {
        Self {
            clients: HashMap::new(),
            waiters: HashMap::new(),
        }
    }
}

impl<C> ParkedClients<C> {
    fn take(&mut self, waiter: WaiterId) -> Option<ParkedClient<C>> {
        let parked = self.clients.remove(&waiter)?;
        self.waiters.remove(&parked.id);
        Some(parked)
    }

    fn take_by_client(&mut self, id: ClientId) -> Option<(WaiterId, ParkedClient<C>)> {
        let waiter = *self.waiters.get(&id)?;
        Some((waiter, self.take(waiter)?))
    }

    pub fn shrink(&mut self) {
        if self.clients.is_empty() {
            self.clients.shrink_to_fit();
            self.waiters.shrink_to_fit();
        }
    }
}

/// Blocks the calling client in place of a reply.
pub(super) fn park(host: &impl Host, waiter: WaiterId, wait: Wait) {
    let (id, client) = host.park();
    let parked = &mut host.node().parked;
    parked.waiters.insert(id, waiter);
    (parked.clients).insert(waiter, ParkedClient { id, client, wait });
}

/// Lets a client go with `woken` if it is a reader, and with `confirmed` if it has invalidated.
fn wake(host: &impl Host, waiter: WaiterId, woken: Woken, confirmed: Result<(), Unconfirmed>) {
    let parked = host.node().parked.take(waiter);
    match parked.map(|parked| (parked.client, parked.wait)) {
        Some((client, Wait::Read { meta })) => host.wake(client, woken, meta),
        Some((client, Wait::Plain)) => host.wake_plain(client, woken),
        Some((client, Wait::Invalidation)) => host.wake_invalidated(client, confirmed),
        Some((client, Wait::Poll(_))) => host.wake_poll(client, Mail::default()),
        None => {}
    }
}

pub(super) fn send_mail(host: &impl Host, waiter: WaiterId, mail: Mail) {
    let parked = host.node().parked.take(waiter);
    if let Some(parked) = parked {
        host.wake_poll(parked.client, mail);
    }
}

pub(super) fn answer(host: &impl Host, waiter: WaiterId, woken: Woken) {
    wake(host, waiter, woken, Err(Unconfirmed::Interrupted));
}

pub(super) fn confirm(host: &impl Host, waiter: WaiterId, result: Result<(), Unconfirmed>) {
    wake(host, waiter, Answer::Busy(1).into(), result);
}

/// Tells every parked client to try again.
pub(super) fn answer_all(host: &impl Host) {
    let waiters: Vec<WaiterId> = host.node().parked.clients.keys().copied().collect();
    for waiter in waiters {
        answer(host, waiter, Answer::Busy(1).into());
    }
}

/// `CLIENT UNBLOCK` has ended a client's wait. This replies to it.
pub fn interrupted(host: &impl Host, client: ClientId) {
    let parked = host.node().parked.take_by_client(client);
    let (answer, meta) = match parked.map(|(waiter, parked)| (waiter, parked.wait)) {
        Some((waiter, Wait::Read { meta })) => (host.engine().interrupt(host.mono(), waiter), meta),
        Some((waiter, Wait::Plain)) => {
            let answer = host.engine().interrupt(host.mono(), waiter);
            return host.reply_plain(PlainReply::new(answer, None));
        }
        Some((_, Wait::Invalidation)) => {
            return host.reply_invalidated(Err(Unconfirmed::Interrupted));
        }
        Some((waiter, Wait::Poll(inbox))) => {
            let mail = host.engine().end_poll(host.mono(), inbox, waiter);
            return host.reply_mail(&mail);
        }
        None => (Answer::Busy(1), false),
    };
    host.reply(Response::of_waiter(host.mono(), &answer.into(), meta));
}

/// The client has gone, or the server has sent it an error.
pub fn abandoned(host: &impl Host, client: ClientId) {
    let parked = host.node().parked.take_by_client(client);
    match parked.map(|(waiter, parked)| (waiter, parked.wait)) {
        Some((waiter, Wait::Poll(inbox))) => host.engine().abandon_poll(host.mono(), inbox, waiter),
        Some((waiter, _)) => host.engine().abandon(waiter),
        None => {}
    }
}
