//! The clients that are parked, and how they are let go.

use hashbrown::HashMap;

use super::{ClientId, Host, Response};
use crate::engine::{Answer, WaiterId, Woken};

struct ParkedClient<C> {
    id: ClientId,
    client: C,
    meta: bool,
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
    pub fn add(&mut self, waiter: WaiterId, id: ClientId, client: C, meta: bool) {
        self.waiters.insert(id, waiter);
        self.clients
            .insert(waiter, ParkedClient { id, client, meta });
    }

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

pub(super) fn answer(host: &impl Host, waiter: WaiterId, woken: Woken) {
    let parked = host.node().parked.take(waiter);
    if let Some(parked) = parked {
        host.wake(parked.client, woken, parked.meta);
    }
}

/// Tells every parked client to ask again.
pub(super) fn answer_all(host: &impl Host) {
    let waiters: Vec<WaiterId> = host.node().parked.clients.keys().copied().collect();
    for waiter in waiters {
        answer(host, waiter, Answer::Busy(1).into());
    }
}

/// `CLIENT UNBLOCK` has ended a client's wait. This replies to it.
pub fn interrupted(host: &impl Host, client: ClientId) {
    let parked = host.node().parked.take_by_client(client);
    let (answer, meta) = parked.map_or((Answer::Busy(1), false), |(waiter, parked)| {
        (host.engine().interrupt(host.mono(), waiter), parked.meta)
    });
    host.reply(Response::of_waiter(host.mono(), &answer.into(), meta));
}

/// The client has gone, or the server has sent it an error.
pub fn abandoned(host: &impl Host, client: ClientId) {
    let parked = host.node().parked.take_by_client(client);
    if let Some((waiter, _)) = parked {
        host.engine().abandon(waiter);
    }
}
