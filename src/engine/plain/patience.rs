//! Which connections it pays to keep waiting.
//!
//! The thread that is to set a key may need the very connection that waits for it. That shows only
//! when the connection sends more, or when its wait comes to nothing. It is then not made to wait
//! for a while.

use std::collections::{BTreeMap, VecDeque};

use crate::engine::WaiterId;
use crate::engine::budget::Account;
use crate::engine::time::Ms;

/// A client that always waits in vain loses 3% of its time under the default `PLAINWAIT`.
pub(in crate::engine) const LESSON: Ms = 30_000;
const CHECK_INTERVAL: Ms = 5;
/// Asking the server about so many connections takes a few tenths of a millisecond.
const CHECKED_AT_ONCE: usize = 128;

struct Lesson {
    until: Ms,
    /// It waited for a lease that it held itself, on a key of this account.
    waited_for_itself: Option<Account>,
}

/// A connection whose plain `GET` is waiting.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Waiting {
    pub waiter: WaiterId,
    pub connection: u64,
    pub key_len: usize,
}

#[derive(Default)]
pub(super) struct Patience {
    by_connection: BTreeMap<u64, Lesson>,
    /// Where each request has a new connection, the lesson must outlast it.
    by_account: BTreeMap<Account, Ms>,
    unchecked: Vec<Waiting>,
    /// They take turns. Some may have stopped waiting.
    checked: VecDeque<Waiting>,
    next_check: Ms,
}

impl Patience {
    /// `holds_lease` says that the key's lease was given to this same connection.
    pub fn may_wait(&self, now: Ms, connection: u64, account: Account, holds_lease: bool) -> bool {
        let own = self
            .by_connection
            .get(&connection)
            .map(|lesson| lesson.until);
        let shared = self
            .by_account
            .get(&account)
            .copied()
            .filter(|_| holds_lease);
        own.max(shared).is_none_or(|until| until <= now)
    }

    pub fn waited_in_vain(&mut self, now: Ms, connection: u64, for_itself: Option<Account>) {
        let lesson = Lesson {
            until: now + LESSON,
            waited_for_itself: for_itself,
        };
        self.by_connection.insert(connection, lesson);
    }

    pub fn connection_closed(&mut self, connection: u64) {
        if let Some(lesson) = self.by_connection.remove(&connection)
            && let Some(account) = lesson.waited_for_itself
        {
            let until = self.by_account.entry(account).or_default();
            *until = lesson.until.max(*until);
        }
    }

    pub fn watch(&mut self, waiting: Waiting) {
        self.unchecked.push(waiting);
    }

    #[inline]
    pub fn next_check(&self) -> Option<Ms> {
        match self.unchecked.is_empty() {
            true => (!self.checked.is_empty()).then_some(self.next_check),
            false => Some(0),
        }
    }

    /// The connections to look at now: new ones at once, and then all in turn.
    pub fn to_check(&mut self, now: Ms, waits: impl Fn(WaiterId) -> bool) -> Option<Vec<Waiting>> {
        self.next_check().filter(|due| *due <= now)?;
        let mut batch: Vec<Waiting> = if self.unchecked.is_empty() {
            self.next_check = now + CHECK_INTERVAL;
            self.checked
                .drain(..CHECKED_AT_ONCE.min(self.checked.len()))
                .collect()
        } else {
            (self.unchecked).split_off(self.unchecked.len().saturating_sub(CHECKED_AT_ONCE))
        };
        batch.retain(|waiting| waits(waiting.waiter));
        self.checked.extend(&batch);
        Some(batch)
    }

    pub fn remove_ended(&mut self, now: Ms, waits: impl Fn(WaiterId) -> bool) {
        self.by_connection.retain(|_, lesson| now < lesson.until);
        self.by_account.retain(|_, until| now < *until);
        self.checked.retain(|waiting| waits(waiting.waiter));
        self.checked.shrink_to_fit();
        self.unchecked.shrink_to_fit();
    }

    pub fn records(&self) -> usize {
        self.by_connection.len() + self.by_account.len() + self.unchecked.len() + self.checked.len()
    }
}
