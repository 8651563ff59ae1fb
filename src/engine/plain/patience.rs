//! Which waits pay.
//!
//! The thread that is to set a key may need the very connection that waits for it, or the key may
//! never be set. That shows only when the connection sends more, or when its wait comes to nothing.
//! What is learned then holds for a while.

use std::collections::BTreeMap;

use crate::engine::budget::Account;
use crate::engine::time::Ms;

/// A client that always waits in vain loses 3% of its time under the default `PLAINWAIT`.
pub(in crate::engine) const LESSON: Ms = 30_000;
/// A reader that checks what it has set does so at once.
const ECHO: Ms = 100;

/// What has been learned of a connection. It is not made to wait.
struct Lesson {
    until: Ms,
    /// It waited for a lease that it held itself, on a key of this account.
    waited_for_itself: Option<Account>,
}

/// What has been learned of the keys under one prefix. Each is the time until which it holds.
#[derive(Default)]
struct Habits {
    /// Readers ask twice, and each has a new connection, which a lesson would not outlast.
    ask_twice: Ms,
    /// The key, by its hash, that was last awaited and never set.
    last_unset: (u64, Ms),
    /// That has happened to several keys.
    leave_keys_unset: Ms,
}

#[derive(Default)]
pub(super) struct Patience {
    by_connection: BTreeMap<u64, Lesson>,
    by_account: BTreeMap<Account, Habits>,
    /// For each connection: the hash of a key whose `SET ... NX` was not kept.
    discarded: BTreeMap<u64, (u64, Ms)>,
}

impl Patience {
    pub fn may_wait(&self, now: Ms, connection: u64) -> bool {
        (self.by_connection.get(&connection)).is_none_or(|lesson| lesson.until <= now)
    }

    pub fn has_waited_for_itself(&self, now: Ms, connection: u64) -> bool {
        let lesson = self.by_connection.get(&connection);
        lesson.is_some_and(|lesson| now < lesson.until && lesson.waited_for_itself.is_some())
    }

    /// Whether a read on the connection that has the key's lease is likely to be its loader's.
    pub fn asks_twice(&self, now: Ms, connection: u64, account: Account) -> bool {
        self.has_waited_for_itself(now, connection)
            || (self.by_account.get(&account)).is_some_and(|habits| now < habits.ask_twice)
    }

    pub fn leaves_keys_unset(&self, now: Ms, account: Account) -> bool {
        (self.by_account.get(&account)).is_some_and(|habits| now < habits.leave_keys_unset)
    }

    pub fn waited_in_vain(&mut self, now: Ms, connection: u64, for_itself: Option<Account>) {
        let lesson = Lesson {
            until: now + LESSON,
            waited_for_itself: for_itself,
        };
        self.by_connection.insert(connection, lesson);
    }

    pub fn key_was_not_set(&mut self, now: Ms, account: Account, key: u64) {
        let habits = self.by_account.entry(account).or_default();
        let (last, until) = std::mem::replace(&mut habits.last_unset, (key, now + LESSON));
        if last != key && now < until {
            habits.leave_keys_unset = now + LESSON;
        }
    }

    pub fn add_was_discarded(&mut self, now: Ms, connection: u64, key: u64) {
        self.discarded.insert(connection, (key, now + ECHO));
    }

    /// Whether a read only checks what its connection has just added, as Django's `get_or_set` does.
    /// No `SET` would end its lease.
    pub fn take_echo(&mut self, now: Ms, connection: u64, key: u64) -> bool {
        (self.discarded.remove(&connection)).is_some_and(|(own, until)| own == key && now < until)
    }

    pub fn connection_closed(&mut self, connection: u64) {
        if let Some(lesson) = self.by_connection.remove(&connection)
            && let Some(account) = lesson.waited_for_itself
        {
            let until = &mut self.by_account.entry(account).or_default().ask_twice;
            *until = lesson.until.max(*until);
        }
    }

    pub fn remove_ended(&mut self, now: Ms) {
        self.by_connection.retain(|_, lesson| now < lesson.until);
        (self.by_account).retain(|_, habits| now < habits.ask_twice.max(habits.last_unset.1));
        self.discarded.retain(|_, (_, until)| now < *until);
    }

    pub fn records(&self) -> usize {
        self.by_connection.len() + self.by_account.len() + self.discarded.len()
    }
}
