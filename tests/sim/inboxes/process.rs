//! One process: its readers, its poll loop and its copies, with the oracle's checks.

use std::collections::BTreeMap;

use cacheguard::engine::inbox::{DEFAULT_RENEWAL, Epoch, InboxId, Poll};
use cacheguard::engine::time::Ms;
use cacheguard::engine::{Answer, Token};
use cacheguard::node::ClientId;
use cacheguard::node::inbox::Recipient;

use super::{Inboxes, KEYS, PROCESSES};
use crate::database::Row;
use crate::server::{Answered, KeyId, Letter, Version};

const POLL: Ms = 500;
const WAIT: Ms = 3000;
const KEEP: Ms = 2000;
/// How late the timer, the network and the process may be together.
const SLACK: Ms = 400;
const MAX_READERS: usize = 20;

pub enum Polling {
    Idle,
    Parked {
        client: ClientId,
        since: Ms,
    },
    /// With the rows as they were when it was sent.
    Replied {
        letter: Letter,
        arrives_at: Ms,
        rows: Vec<Row>,
    },
}

#[derive(Clone, Copy)]
pub enum Stage {
    AsksAt(Ms),
    /// Since then.
    Queued(Ms),
    Loading {
        token: Token,
        found: Option<Version>,
        until: Ms,
    },
}

pub struct Request {
    pub key: KeyId,
    pub stage: Stage,
    /// The row's version when the reader began.
    floor: Version,
    /// Nothing has happened that could cost it its place.
    placed: bool,
    /// Nor has its key changed.
    pub alone: bool,
}

pub struct Process {
    pub inbox: InboxId,
    pub connection: u64,
    pub polling: Polling,
    pub frozen_until: Ms,
    pub requests: BTreeMap<u64, Request>,
    epoch: Epoch,
    /// What each key held, and until when.
    copies: BTreeMap<KeyId, (Option<Version>, Ms)>,
}

impl Process {
    /// Its leases may end while their loads run.
    pub fn distrust(&mut self) {
        self.requests
            .values_mut()
            .for_each(|request| request.placed = false);
    }

    fn recipient(&self) -> Recipient {
        Recipient {
            inbox: self.inbox,
            keep: Some(KEEP),
        }
    }

    fn keep(&mut self, key: KeyId, found: Option<Version>, (until, epoch): (Ms, Option<Epoch>)) {
        if epoch == Some(self.epoch) {
            self.copies.insert(key, (found, until));
        }
    }
}

impl Inboxes {
    pub(super) fn start_process(&mut self) -> Process {
        let serial = self.next_serial();
        Process {
            inbox: self
                .server
                .engine()
                .inbox_id(b"user", &serial.to_be_bytes()),
            connection: serial,
            polling: Polling::Idle,
            frozen_until: 0,
            requests: BTreeMap::new(),
            epoch: 0,
            copies: BTreeMap::new(),
        }
    }

    pub(super) fn read(&mut self) {
        let (process, key) = (self.rng.usize(..PROCESSES), self.rng.usize(..KEYS));
        let (number, now) = (self.next_serial(), self.now());
        let process = &mut self.processes[process];
        if process.requests.len() < MAX_READERS {
            let request = Request {
                key,
                stage: Stage::AsksAt(now),
                floor: self.database.rows[key].version,
                placed: true,
                alone: true,
            };
            process.requests.insert(number, request);
        }
    }

    pub(super) fn run_processes(&mut self) {
        self.server.events.clear();
        for (to, letter) in std::mem::take(&mut self.server.letters) {
            let waits = |it: &Process| matches!(it.polling, Polling::Parked { client, .. } if Some(client) == to);
            if let Some(process) = self.processes.iter().position(waits) {
                self.send_letter(process, letter);
            }
        }
        for process in 0..PROCESSES {
            if self.processes[process].frozen_until <= self.now() {
                self.run_poll_loop(process);
                self.run_readers(process);
            } else {
                self.processes[process].distrust();
            }
        }
    }

    fn send_letter(&mut self, process: usize, letter: Letter) {
        self.processes[process].polling = Polling::Replied {
            letter,
            arrives_at: self.now() + self.rng.u64(..10),
            rows: self.database.rows.clone(),
        };
    }

    pub(super) fn poll(&mut self, process: usize, cancel: &[u64]) {
        let Process {
            inbox, connection, ..
        } = self.processes[process];
        let poll = Poll {
            inbox,
            connection,
            wait: POLL,
            renew_for: DEFAULT_RENEWAL,
            cancel,
        };
        let since = self.now();
        match self.server.poll(poll) {
            Ok(letter) => self.send_letter(process, letter),
            Err(client) => self.processes[process].polling = Polling::Parked { client, since },
        }
    }

    fn run_poll_loop(&mut self, process: usize) {
        let now = self.now();
        match std::mem::replace(&mut self.processes[process].polling, Polling::Idle) {
            Polling::Idle => self.poll(process, &[]),
            Polling::Replied {
                letter,
                arrives_at,
                rows,
            } if arrives_at <= now => {
                let cancel = self.open_letter(process, letter, &rows);
                self.poll(process, &cancel);
            }
            Polling::Parked { since, .. } if now > since + POLL + SLACK => {
                panic!("a poll is never answered")
            }
            polling => self.processes[process].polling = polling,
        }
    }

    /// Gives the requests to cancel.
    fn open_letter(&mut self, process: usize, letter: Letter, rows: &[Row]) -> Vec<u64> {
        self.log(format_args!("process {process} gets {letter:?}"));
        let now = self.now();
        if letter.epoch != self.processes[process].epoch {
            self.note("new epochs");
            self.change_epoch(process, letter.epoch);
        }
        for key in letter.changed {
            self.processes[process].copies.remove(&key);
            self.note("copies dropped");
        }
        for (key, (found, until)) in &self.processes[process].copies {
            let is_new = self.database.is_as_new_as(*key, *found, rows[*key].version);
            assert!(is_new || *until <= now, "an old copy of key {key}");
        }
        let mut cancel = letter.running;
        cancel.retain(|number| !self.processes[process].requests.contains_key(number));
        (0..cancel.len()).for_each(|_| self.note("lost leases"));
        for (number, answered) in letter.answers {
            match self.processes[process]
                .requests
                .get(&number)
                .map(|it| it.stage)
            {
                Some(Stage::Queued(_) | Stage::AsksAt(_)) => {
                    self.note("answers");
                    self.take_answer(process, number, answered);
                }
                None if answered.answer.has_token() => cancel.push(number),
                _ => {}
            }
        }
        cancel
    }

    pub(super) fn change_epoch(&mut self, process: usize, epoch: Epoch) {
        let process = &mut self.processes[process];
        process.epoch = epoch;
        process.copies.clear();
        for request in process.requests.values_mut() {
            if let Stage::Queued(_) = request.stage {
                request.stage = Stage::AsksAt(0);
            }
        }
    }

    fn run_readers(&mut self, process: usize) {
        let now = self.now();
        for number in Vec::from_iter(self.processes[process].requests.keys().copied()) {
            let request = &self.processes[process].requests[&number];
            match request.stage {
                Stage::AsksAt(at) if at <= now => self.ask(process, number),
                Stage::Queued(since) => {
                    let since = since.max(self.processes[process].frozen_until);
                    assert!(
                        now <= since + WAIT + SLACK,
                        "request {number} is never answered"
                    );
                }
                Stage::Loading {
                    token,
                    found,
                    until,
                } if until <= now => {
                    let (key, it) = (request.key, &mut self.processes[process]);
                    let kept = self
                        .server
                        .fill_and_keep((key, token), found, it.recipient());
                    it.requests.remove(&number);
                    it.keep(key, found, (now + kept.fresh, kept.epoch));
                    self.log(format_args!("request {number} fills: {kept:?}"));
                    self.note(if kept.fresh > 0 {
                        "fills kept"
                    } else {
                        "fills not kept"
                    });
                }
                _ => {}
            }
        }
    }

    pub(super) fn ask(&mut self, process: usize, number: u64) {
        let it = &self.processes[process];
        let key = it.requests[&number].key;
        let answered = self.server.request(key, it.recipient(), number, WAIT);
        self.log(format_args!(
            "process {process}, request {number}, key {key}: {answered:?}"
        ));
        if answered.epoch.is_none() {
            self.processes[process].distrust();
        }
        self.take_answer(process, number, answered);
    }

    fn take_answer(&mut self, process: usize, number: u64, answered: Answered) {
        let (now, epoch) = (self.now(), self.processes[process].epoch);
        let Request { key, floor, .. } = self.processes[process].requests[&number];
        let stage = match answered.answer {
            Answer::Hit | Answer::Null => {
                let is_new = self.database.is_as_new_as(key, answered.version, floor);
                assert!(is_new, "request {number} has got an old value");
                let it = &mut self.processes[process];
                it.requests.remove(&number);
                it.keep(
                    key,
                    answered.version,
                    (now + answered.fresh, answered.epoch),
                );
                return self.note("hits");
            }
            Answer::Queued if answered.epoch == Some(epoch) => Stage::Queued(now),
            Answer::Queued => Stage::AsksAt(now + 5),
            Answer::Busy(pause) => {
                self.note("busy");
                Stage::AsksAt(now + pause)
            }
            Answer::Load(token) => {
                self.check_loads(process, number);
                let until = now + self.rng.u64(..self.setup.longest_load);
                if until > now + super::LEASE {
                    self.note("slow loads");
                }
                let found = self.database.rows[key].found();
                Stage::Loading {
                    token,
                    found,
                    until,
                }
            }
            other => panic!("no policy here gives {other:?}"),
        };
        let requests = &mut self.processes[process].requests;
        requests.get_mut(&number).expect("it is waiting").stage = stage;
    }

    /// This request is about to load.
    fn check_loads(&mut self, process: usize, number: u64) {
        let new = &self.processes[process].requests[&number];
        let all = self.processes.iter().flat_map(|it| it.requests.values());
        let loads = all.filter(|it| matches!(it.stage, Stage::Loading { .. }) && it.placed);
        if new.placed {
            let is_same = |it: &Request| it.key == new.key && it.alone && new.alone;
            assert!(
                !loads.clone().any(is_same),
                "request {number} is a second loader"
            );
            let limit = self.setup.max_loads;
            assert!(
                limit == 0 || loads.count() < limit,
                "request {number} is over the ceiling"
            );
            self.note("loads judged");
        }
    }
}
