//! What the module may have concluded from waits that came to nothing. It cannot see which thread is
//! behind a connection, so any of this may be false.

use std::collections::BTreeMap;

use cacheguard::engine::time::Ms;

use super::{LESSON, PlainWorld};
use crate::server::KeyId;

/// How soon after its `SET ... NX` a reader checks what it has set.
const ECHO: Ms = 100;

/// Each time is the one until which the conclusion may hold.
#[derive(Default)]
pub(super) struct Guesses {
    /// The connections that it does not pay to keep waiting.
    spared: BTreeMap<u64, Ms>,
    /// Readers ask twice, as one did whose connection has closed.
    ask_twice: Ms,
    /// The key that was last awaited in vain.
    unset: (KeyId, Ms),
    /// Keys are often left unset, so only a usual load is awaited.
    cut_waits: Ms,
    /// For each connection: a key whose `SET ... NX` was not kept.
    echoes: BTreeMap<(u64, KeyId), Ms>,
}

impl Guesses {
    pub fn wait_has_failed(&mut self, now: Ms, connection: u64, key: KeyId) {
        self.spared.insert(connection, now + LESSON);
        let (other, until) = std::mem::replace(&mut self.unset, (key, now + LESSON));
        if (other != key && now < until) || self.may_cut_waits(now) {
            self.cut_waits = now + LESSON;
        }
    }

    pub fn connection_closed(&mut self, connection: u64) {
        self.ask_twice = self
            .ask_twice
            .max(self.spared.remove(&connection).unwrap_or(0));
    }

    pub fn may_be_spared(&self, now: Ms, connection: u64) -> bool {
        self.spared
            .get(&connection)
            .is_some_and(|until| now < *until)
    }

    pub fn may_ask_twice(&self, now: Ms, connection: u64) -> bool {
        self.may_be_spared(now, connection) || now < self.ask_twice
    }

    pub fn may_cut_waits(&self, now: Ms) -> bool {
        now < self.cut_waits
    }

    pub fn may_be_echo(&self, now: Ms, connection: u64, key: KeyId) -> bool {
        self.echoes
            .get(&(connection, key))
            .is_some_and(|until| now < *until)
    }
}

impl PlainWorld {
    pub(in crate::plain) fn expect_echo(&mut self, connection: u64, key: KeyId) {
        let until = self.now() + ECHO;
        self.oracle.guesses.echoes.insert((connection, key), until);
    }
}
