//! Readers that use a library, and share their flights with the plain ones.

use std::collections::BTreeMap;

use cacheguard::engine::ttl::Lifetime;
use cacheguard::engine::{Answer, ReadOptions, Token};
use cacheguard::node::ClientId;

use super::{PlainWorld, Scheduled};
use crate::server::{KeyId, Outcome, Version};

#[derive(Default)]
pub struct Library {
    parked: BTreeMap<ClientId, KeyId>,
}

impl Library {
    pub fn has_waits(&self) -> bool {
        !self.parked.is_empty()
    }

    pub fn waits_for(&self, key: KeyId) -> bool {
        self.parked.values().any(|own| *own == key)
    }
}

#[derive(Debug)]
pub struct Load {
    pub key: KeyId,
    pub token: Token,
    pub found: Option<Version>,
}

impl PlainWorld {
    pub(super) fn read_with_library(&mut self) {
        if !self.server.primary {
            return self.schedule_in(100, Scheduled::LibraryRead);
        }
        let key = self.any_real_key();
        let options = ReadOptions {
            wait: self.rng.choice([0, 50, 3000]).unwrap(),
            ..ReadOptions::default()
        };
        match self.server.get(key, options).outcome {
            Outcome::Answer(answer) => self.take_library_answer(key, answer),
            Outcome::Parked(waiter) => {
                self.log(format_args!("CG.GET {key} waits"));
                self.library.parked.insert(waiter, key);
                self.disturb(key);
            }
            Outcome::WrongType => panic!("every key holds a value or a marker"),
        }
    }

    pub(super) fn wake_library_reader(&mut self, waiter: ClientId, answer: Answer) {
        let key = self.library.parked.remove(&waiter).expect("it waits");
        if answer == Answer::Hit {
            self.note("library readers that wait for a value");
        }
        self.take_library_answer(key, answer);
    }

    fn take_library_answer(&mut self, key: KeyId, answer: Answer) {
        self.log(format_args!("CG.GET {key} {answer:?}"));
        let (Answer::Load(token) | Answer::Refresh(token)) = answer else {
            return self.schedule_in(self.setup.between_requests, Scheduled::LibraryRead);
        };
        self.disturb(key);
        self.take_library_place(key, token);
        let (found, done_at) = (
            self.database.rows[key].found(),
            self.now() + self.any_query_time(),
        );
        self.schedule_at(done_at, Scheduled::LibraryFill(Load { key, token, found }));
    }

    pub(super) fn end_library_load(&mut self, load: Load) {
        let (Load { key, token, found }, server) = (&load, &mut self.server);
        let draw = self.rng.u8(..40);
        self.oracle.free_library_place(*token);
        if server.primary {
            match draw {
                0 => _ = server.fail(*key, *token),
                1 => _ = server.release(*key, *token),
                2 => _ = server.pass_load(*key, *token),
                _ => {
                    let stored = server.fill(*key, *token, *found, Lifetime::default());
                    self.check_fill(&load, stored);
                }
            }
            self.log(format_args!("ends {load:?} by {draw}"));
            self.disturb(load.key);
        }
        self.schedule_in(self.setup.between_requests, Scheduled::LibraryRead);
    }
}
