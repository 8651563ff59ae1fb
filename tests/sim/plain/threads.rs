//! What a thread does: `GET`, on nil a query, and then perhaps `SET`.

use cacheguard::engine::plain::PlainTtl;
use cacheguard::engine::time::Ms;
use fastrand::Rng;

use super::connections::{Command, Get};
use super::{JUNK_KEYS, PlainWorld, Scheduled};
use crate::server::{Got, KeyId, PLACEHOLDER, Version};

/// How a process uses its cache.
#[derive(Debug, Clone, Copy)]
pub struct Habits {
    asks_twice: bool,
    /// It sends `EXISTS` just before `GET`.
    pub checks_first: bool,
    /// It asks for ids that have no rows.
    floods: bool,
    sets_placeholders: bool,
    /// It sends `SET ... NX`.
    sets_if_absent: bool,
    /// It uses `CLIENT TRACKING`.
    pub tracks: bool,
    /// Of a hundred reads, how many are in `MULTI`.
    pub in_multi: u32,
}

impl Habits {
    pub fn random(rng: &mut Rng) -> Self {
        Self {
            asks_twice: rng.u8(..6) == 0,
            checks_first: rng.u8(..6) == 0,
            floods: rng.u8(..8) == 0,
            sets_placeholders: rng.u8(..4) > 0,
            sets_if_absent: rng.u8(..6) == 0,
            tracks: rng.u8(..15) == 0,
            in_multi: rng.choice([0, 0, 0, 10]).unwrap(),
        }
    }
}

#[derive(Debug)]
pub struct Query {
    pub key: KeyId,
    /// As the row was at the nil, the earliest that the query can see it.
    pub found: Option<Version>,
    /// Names the nil in the oracle.
    pub number: u64,
}

impl PlainWorld {
    pub(super) fn begin_request(&mut self, id: usize) {
        let habits = self.processes[id].habits;
        let key = match habits.floods {
            true => self.setup.keys + self.rng.usize(..JUNK_KEYS),
            false => self.any_real_key(),
        };
        self.send(id, Command::Get(Get { key, repeats: None }));
    }

    pub(super) fn take_reply(&mut self, id: usize, connection: u64, get: Get, got: Got) {
        let key = get.key;
        if got != Got::Nil {
            return self.end_request(id);
        }
        let query = Query {
            key,
            found: self.database.rows[key].found(),
            number: self.begin_query(connection, get),
        };
        let habits = self.processes[id].habits;
        let sets_absent = habits.sets_placeholders && !habits.floods && self.policy.absent;
        let fails = self.rng.u32(..100) < self.setup.bad_queries;
        let done_at = self.now() + self.any_query_time();
        if habits.asks_twice && get.repeats.is_none() {
            let get = Get {
                key,
                repeats: Some(query.number),
            };
            self.schedule_in(0, Scheduled::Send(id, Command::Get(get)));
        } else if fails || (query.found.is_none() && !sets_absent) {
            self.schedule_at(done_at, Scheduled::EndOfRequest(id));
        } else {
            self.schedule_at(done_at, Scheduled::Send(id, Command::Set(query)));
        }
    }

    pub(super) fn any_query_time(&mut self) -> Ms {
        let longest = match self.rng.u32(..100) < self.setup.bad_queries {
            true => self.rng.choice([200, 2000, 20_000]).unwrap(),
            false => self.setup.query,
        };
        self.rng.u64(..=longest)
    }

    /// A replica refuses it.
    pub(super) fn run_set(&mut self, id: usize, connection: u64, query: Query) {
        if self.server.primary {
            let ttl = match self.rng.u8(..20) {
                0 => PlainTtl::None,
                1 => PlainTtl::Until(self.server.now.unix + self.rng.u64(1..500)),
                _ => PlainTtl::For(self.rng.choice([20, 200, 2000]).unwrap()),
            };
            let value = query.found.unwrap_or(PLACEHOLDER);
            let if_absent = self.processes[id].habits.sets_if_absent;
            let stored = self
                .server
                .plain_set(connection, query.key, value, ttl, if_absent);
            self.log(format_args!("SET {query:?} {ttl:?} stored: {stored}"));
            self.check_set(&query, stored, if_absent);
            if if_absent && !stored {
                self.expect_echo(connection, query.key);
            }
        }
        self.end_request(id);
    }
}
