//! `EXISTS`, which a program may send before `GET`. The `GET` must then give the value.

use super::Plain;
use crate::engine::time::{Ms, Now};
use crate::engine::{Engine, KeyRef, KeyState};

/// How long after `EXISTS` its `GET` may come.
const PROMISED_FOR: Ms = 1000;
const CELLS: usize = 1 << 12;

/// Until when values must not be withheld. Keys share cells, which only puts off a refresh.
#[derive(Default)]
pub(super) struct Promises {
    cells: Vec<Ms>,
    latest: Ms,
}

impl Promises {
    pub fn remove_ended(&mut self, now: Ms) {
        if now >= self.latest {
            self.cells = Vec::new();
        }
    }
}

impl Plain {
    pub(super) fn is_promised(&self, now: Ms, key: KeyRef) -> bool {
        (self.promises.cells.get(self.hash(key) as usize % CELLS)).is_some_and(|until| now < *until)
    }
}

impl Engine {
    /// `state` is what the key holds for its readers.
    pub fn plain_exists(&mut self, now: Now, key: KeyRef, state: KeyState) -> bool {
        let Some(id) = self.policies.plain_of(key.name) else {
            return state != KeyState::Missing;
        };
        let (policy, soon) = (
            &self.policies[id],
            Now {
                unix: now.unix + PROMISED_FOR,
                ..now
            },
        );
        if !policy.is_plainly_fresh(&soon, state.expires_at()) || self.doubts.cover(key) {
            let (cell, promises) = (
                self.plain.hash(key) as usize % CELLS,
                &mut self.plain.promises,
            );
            promises.cells.resize(CELLS, 0);
            promises.latest = now.mono + PROMISED_FOR;
            promises.cells[cell] = promises.latest;
        }
        match state {
            KeyState::Null { .. } => policy.policy.absent.is_some(),
            _ => !state.is_miss(),
        }
    }
}
