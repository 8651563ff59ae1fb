//! When to ask whether the connections that wait have sent more. No event tells of that.

use std::collections::VecDeque;

use crate::engine::WaiterId;
use crate::engine::time::Ms;

const INTERVAL: Ms = 5;
/// Asking the server about so many connections takes a few tenths of a millisecond.
const CHECKED_AT_ONCE: usize = 128;

/// A connection whose plain `GET` is waiting.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Waiting {
    pub waiter: WaiterId,
    pub connection: u64,
    pub key_len: usize,
}

#[derive(Default)]
pub(super) struct Checks {
    unchecked: Vec<Waiting>,
    /// They take turns. Some may have stopped waiting.
    checked: VecDeque<Waiting>,
    next_at: Ms,
}

impl Checks {
    pub fn add(&mut self, waiting: Waiting) {
        self.unchecked.push(waiting);
    }

    #[inline]
    pub fn next_due(&self) -> Option<Ms> {
        match self.unchecked.is_empty() {
            true => (!self.checked.is_empty()).then_some(self.next_at),
            false => Some(0),
        }
    }

    /// The connections to look at now: new ones at once, and then all in turn.
    pub fn take_due(&mut self, now: Ms, waits: impl Fn(WaiterId) -> bool) -> Option<Vec<Waiting>> {
        self.next_due().filter(|due| *due <= now)?;
        let waits = |waiting: &Waiting| waits(waiting.waiter);
        let batch: Vec<Waiting> = if self.unchecked.is_empty() {
            self.next_at = now + INTERVAL;
            let in_turn = std::iter::from_fn(|| self.checked.pop_front());
            in_turn.filter(waits).take(CHECKED_AT_ONCE).collect()
        } else {
            let newest = std::iter::from_fn(|| self.unchecked.pop());
            newest.filter(waits).take(CHECKED_AT_ONCE).collect()
        };
        self.checked.extend(&batch);
        Some(batch)
    }

    pub fn shrink(&mut self) {
        if self.len() == 0 {
            self.checked.shrink_to_fit();
            self.unchecked.shrink_to_fit();
        }
    }

    pub fn len(&self) -> usize {
        self.unchecked.len() + self.checked.len()
    }
}
