//! Clients that read, and the loads that they run.

use cacheguard::engine::time::Ms;
use cacheguard::engine::ttl::Lifetime;
use cacheguard::engine::{Answer, ReadOptions, Token};
use cacheguard::node::ClientId;

use super::World;
use crate::database::Row;
use crate::server::{KeyId, Outcome, Server};

pub(super) struct Client {
    connection: u64,
    pub parked: Option<(ClientId, KeyId)>,
}

impl Client {
    pub fn new(connection: u64) -> Self {
        Self {
            connection,
            parked: None,
        }
    }
}

/// Loads run in the background, so a client may have several.
pub(super) struct Load {
    key: KeyId,
    /// As it was when the token was granted, the earliest that a query can see. `None` if the
    /// query fails.
    row: Option<Row>,
}

impl World {
    pub(super) fn read(&mut self) {
        let (client, key) = (self.rng.usize(..self.clients.len()), self.any_key());
        let outer = self.any_load().map(|(_, token)| token);
        self.server.asks_for_meta = self.rng.bool();
        let rng = &mut self.rng;
        let mut options = ReadOptions {
            wait: rng.choice([0, 0, 1, 20, 300, 300, 8000, 90_000]).unwrap(),
            lease: (rng.u8(..4) == 0).then(|| rng.u64(1..200)),
            connection: (rng.u8(..3) == 0).then_some(self.clients[client].connection),
            refresh: rng.u8(..12) == 0,
            within: outer.filter(|_| rng.u32(..100) < self.nested),
            waited: rng.choice([0, 0, 0, 3, 100]).unwrap(),
            ..ReadOptions::default()
        };
        // A parked client sends nothing, so this is another reader, which does not wait.
        if self.clients[client].parked.is_some() {
            (options.wait, options.connection) = (0, None);
        }
        match self.server.get(key, options).outcome {
            Outcome::Parked(waiter) => self.clients[client].parked = Some((waiter, key)),
            Outcome::Answer(answer) => self.act_on(key, answer),
            Outcome::WrongType => {}
        }
    }

    /// `CG.READ`, and `CG.GET` if it says `ask`. Some send that anyway, to compare the answers.
    pub(super) fn read_then_get(&mut self) {
        let key = self.any_key();
        self.server.asks_for_meta = self.rng.bool();
        let asks = self.server.read_only(key).outcome == Outcome::Answer(Answer::Ask);
        if (asks || self.rng.bool())
            && let Outcome::Answer(answer) = self.server.get(key, ReadOptions::default()).outcome
        {
            self.act_on(key, answer);
        }
    }

    fn any_load(&mut self) -> Option<(Ms, Token)> {
        let index = self.rng.usize(..self.loads.len().max(1));
        self.loads.keys().nth(index).copied()
    }

    pub(super) fn cancel(&mut self) {
        self.hand_back(Server::release);
    }

    pub(super) fn pass(&mut self) {
        self.hand_back(Server::pass_load);
    }

    fn hand_back(&mut self, command: fn(&mut Server, KeyId, Token) -> bool) {
        if let Some(id @ (_, token)) = self.any_load() {
            let key = self.loads.remove(&id).expect("it was just found").key;
            command(&mut self.server, key, token);
            self.spent = Some((key, token));
        }
    }

    pub(super) fn wake(&mut self, waiter: ClientId, answer: Answer) {
        let mut clients = self.clients.iter_mut();
        let parked = clients.find_map(|client| client.parked.take_if(|(id, _)| *id == waiter));
        self.act_on(parked.expect("the waiter is a client").1, answer);
    }

    fn act_on(&mut self, key: KeyId, answer: Answer) {
        let (Answer::Load(token) | Answer::Refresh(token)) = answer else {
            return;
        };
        let rng = &mut self.rng;
        if rng.u32(..200) < self.bad_loaders {
            return;
        }
        let duration = match (rng.u32(..100) < self.bad_loaders, rng.u8(..8)) {
            (false, _) => rng.u64(..30),
            (true, 0) => rng.u64(59_900..60_500),
            (true, 1) => rng.u64(..80_000),
            (true, _) => rng.u64(..1000),
        };
        let fails = self.database.down || rng.u32(..100) < self.bad_loaders;
        let row = (!fails).then_some(self.database.rows[key]);
        let due = self.server.now.mono + duration;
        self.loads.insert((due, token), Load { key, row });
    }

    /// False if no load is due.
    pub(super) fn finish_a_load(&mut self) -> bool {
        let first = self.loads.first_entry();
        let Some(first) = first.filter(|first| first.key().0 <= self.server.now.mono) else {
            return false;
        };
        let ((_, token), Load { key, row }) = first.remove_entry();
        let lifetime = self.any_lifetime();
        match row {
            Some(row) => self.server.fill(key, token, row.found(), lifetime),
            None => self.server.fail(key, token),
        };
        self.spent = Some((key, token));
        true
    }

    pub(super) fn renew(&mut self) {
        if let Some(id @ (_, token)) = self.any_load() {
            let lease = self.rng.bool().then(|| self.rng.u64(1..300));
            self.server.renew(self.loads[&id].key, token, lease);
        }
    }

    /// A retry of a fill that has arrived, or a live token sent for the wrong key.
    pub(super) fn replay_token(&mut self) {
        let other = self.any_key();
        let live = self.loads.iter().find(|(_, load)| load.key != other);
        let misplaced = live.map(|((_, token), _)| (other, *token));
        let choices: [Option<(KeyId, Token)>; 2] = [self.spent, misplaced];
        if let Some((key, token)) = self.rng.choice(choices).flatten() {
            self.server.fill(key, token, Some(0), Lifetime::default());
        }
    }

    pub(super) fn disconnect(&mut self) {
        let client = self.rng.usize(..self.clients.len());
        self.reconnect(client);
    }

    /// Its loads go on, and come back on another connection.
    pub(super) fn reconnect(&mut self, client: usize) {
        let old = std::mem::replace(&mut self.clients[client], Client::new(self.connections));
        self.connections += 1;
        self.server.close_connection(old.connection);
        if let Some((waiter, _)) = old.parked {
            self.server.abandon(waiter);
        }
    }

    pub(super) fn unblock(&mut self) {
        let client = self.rng.usize(..self.clients.len());
        if let Some((waiter, _)) = self.clients[client].parked.take() {
            self.server.interrupt(waiter);
        }
    }
}
