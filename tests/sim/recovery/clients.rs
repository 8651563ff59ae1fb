//! Readers and writers, some of them in transactions that began a while ago.

use cacheguard::engine::time::Ms;
use cacheguard::engine::{Answer, ReadOptions};

use super::{KEYS, Recovery};
use crate::database::Row;
use crate::server::{Entry, KeyId, Outcome, Tags, Version};

/// The keys of a group share a tag.
const GROUPS: usize = 8;

#[derive(Debug, Clone, Copy)]
pub struct Read {
    pub key: KeyId,
    /// When its transaction began.
    began: Option<Ms>,
    /// The oldest version that it may get as fresh.
    pub oldest_version: Version,
}

#[derive(Debug)]
pub struct Load {
    pub key: KeyId,
    pub row: Row,
    pub granted_at: Ms,
    pub age: Ms,
    /// It loads an unconfirmed value again.
    pub reconfirms: bool,
    /// What the key held once the token was granted.
    pub entry: Option<Entry>,
    /// Nothing has happened that could make its token void.
    pub is_good: bool,
}

impl Recovery {
    fn tags_of(&self, key: KeyId) -> Tags {
        Tags::of_rows(u8::from(self.setup.tagged) << (key % GROUPS))
    }

    fn any_beginning(&mut self) -> Ms {
        let longest = self.rng.choice([3, 30, 500]).unwrap();
        self.now() - self.rng.u64(1..=longest)
    }

    pub(super) fn read(&mut self) {
        let key = self.any_key();
        self.read_key(key);
    }

    pub(super) fn read_key(&mut self, key: KeyId) {
        let in_transaction = self.rng.u32(..100) < self.setup.transactions;
        let read = Read {
            key,
            began: in_transaction.then(|| self.any_beginning()),
            oldest_version: self.ledgers[key].oldest_version,
        };
        if self.rng.bool() {
            let reply = self.primary.read_only(key);
            self.check_read_only(key, reply, false);
        }
        let options = ReadOptions {
            wait: self.rng.choice([0, 1000]).unwrap(),
            ..ReadOptions::default()
        };
        let reply = self.primary.get(key, options);
        match reply.outcome {
            Outcome::Answer(answer) => {
                self.check_doubt(key, answer);
                self.take_answer(read, answer, reply.version);
            }
            Outcome::Parked(waiter) => drop(self.parked.insert(waiter, read)),
            Outcome::WrongType => panic!("every key holds a value or a marker"),
        }
    }

    /// Only a replica that has caught up promises anything.
    pub(super) fn read_at_replica(&mut self) {
        let key = self.any_key();
        let reply = self.replica.read_only(key);
        let is_idle = (self.primary.timer_due()).is_none_or(|due| due > self.now());
        if is_idle && self.stream().is_empty() && !self.may_hold_back_news() {
            self.check_read_only(key, reply, true);
        }
    }

    pub(super) fn take_answer(&mut self, read: Read, answer: Answer, version: Option<Version>) {
        self.log(format_args!("{read:?} {answer:?} {version:?}"));
        self.check_row(read, answer, version);
        let (Answer::Load(token) | Answer::Refresh(token)) = answer else {
            return;
        };
        let (key, now) = (read.key, self.now());
        let load = Load {
            key,
            row: self.ledgers[key].row_before(read.began.unwrap_or(Ms::MAX)),
            granted_at: now,
            age: read.began.map_or(0, |began| now - began),
            reconfirms: matches!(answer, Answer::Refresh(_)),
            entry: self.primary.open(key),
            is_good: true,
        };
        let due = now + self.rng.u64(..=self.setup.longest_load);
        self.loads.insert((due, token), load);
        self.check_reloads();
    }

    /// False if no load is due.
    pub(super) fn finish_a_load(&mut self) -> bool {
        let (now, first) = (self.now(), self.loads.first_entry());
        let Some(first) = first.filter(|first| first.key().0 <= now) else {
            return false;
        };
        let ((_, token), mut load) = first.remove_entry();
        if self.rng.u8(..40) == 0 {
            self.log(format_args!("passes {load:?}"));
            self.primary.pass_load(load.key, token);
            return true;
        }
        load.is_good &= self.primary.open(load.key) == load.entry;
        let (found, tags) = (load.row.found(), self.tags_of(load.key));
        let stored = (self.primary).fill_tagged(load.key, token, found, tags, load.age);
        self.log(format_args!("{load:?} stored: {stored}"));
        self.check_fill(&load, stored);
        true
    }

    /// Changes a row, and tells the primary.
    pub(super) fn write(&mut self) {
        let key = self.any_key();
        self.commit(key);
        self.log(format_args!("key {key} has {:?}", self.database.rows[key]));
        let (row, tags) = (self.database.rows[key], self.tags_of(key));
        match self.rng.u8(..4) {
            0 if self.setup.tagged => {
                self.primary.invalidate_tags(tags.rows, false, 0);
                let group = (key % GROUPS..KEYS).step_by(GROUPS);
                return group.for_each(|key| self.invalidated(key));
            }
            1 if row.exists => {
                self.primary.set_tagged(key, row.version, tags, 0);
                self.confirmed(key);
            }
            _ => self.primary.invalidate(key, false, 0),
        }
        self.invalidated(key);
    }

    pub(super) fn commit(&mut self, key: KeyId) {
        self.database.commit(key, self.rng.u8(..5) > 0);
        let now = self.now();
        self.ledgers[key].committed(now, self.database.rows[key]);
    }

    /// `CG.SET ... AGE`, of a row that a transaction has read.
    pub(super) fn set_from_transaction(&mut self) {
        let (key, began) = (self.any_key(), self.any_beginning());
        if let Some(version) = self.ledgers[key].row_before(began).found() {
            let (tags, age) = (self.tags_of(key), self.now() - began);
            self.primary.set_tagged(key, version, tags, age);
            self.log(format_args!("sets key {key} to {version} with AGE {age}"));
            self.check_set(key, version, began);
        }
    }

    pub(super) fn evict(&mut self) {
        let key = self.any_key();
        self.primary.change_silently(key, None);
        self.disturb_loads(key);
    }
}
