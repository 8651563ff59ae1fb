//! Processes, and how their threads' commands share their connections.

use std::collections::VecDeque;

use cacheguard::engine::plain::PlainCaller;
use cacheguard::node::ClientId;

use super::threads::{Habits, Query};
use super::{PlainWorld, Scheduled};
use crate::server::{Got, KeyId, PlainOutcome};

#[derive(Debug, Clone, Copy)]
pub struct Get {
    pub key: KeyId,
    /// The nil that its thread has just got, if it asks once more before it queries.
    pub repeats: Option<u64>,
}

#[derive(Debug)]
pub enum Command {
    Get(Get),
    Set(Query),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// It reuses its newest connection, and a thread waits if none is free.
    Pool(usize),
    /// Every thread sends on the one connection, without waiting for the others' replies.
    Shared,
    /// One thread, which opens a connection for each request.
    Script,
}

pub struct Process {
    kind: Kind,
    pub habits: Habits,
    /// The newest is last.
    free: Vec<u64>,
    /// Its connections whose `GET` waits.
    pub waiting: Vec<(u64, ClientId, Get)>,
    queue: VecDeque<Command>,
}

impl PlainWorld {
    pub(super) fn start_process(&mut self) {
        let threads = self.rng.choice([1, 3, 8]).unwrap();
        let kinds = [
            Kind::Pool(threads),
            Kind::Pool(threads),
            Kind::Pool(2),
            Kind::Shared,
            Kind::Script,
        ];
        let kind = self.rng.choice(kinds).unwrap();
        let (threads, connections) = match kind {
            Kind::Pool(size) => (threads, size),
            Kind::Shared => (threads, 1),
            Kind::Script => (1, 1),
        };
        let process = Process {
            kind,
            habits: Habits::random(&mut self.rng),
            free: (0..connections).map(|_| self.next_serial()).collect(),
            waiting: Vec::new(),
            queue: VecDeque::new(),
        };
        self.log(format_args!(
            "{threads} threads on {kind:?} {:?} {:?}",
            process.free, process.habits
        ));
        (0..threads).for_each(|_| self.schedule_in(0, Scheduled::Request(self.processes.len())));
        self.processes.push(process);
    }

    pub(super) fn send(&mut self, process: usize, command: Command) {
        self.processes[process].queue.push_back(command);
        self.run_queue(process);
    }

    /// Runs commands for as long as a connection is free. A pause holds back a `SET`.
    pub(super) fn run_queue(&mut self, id: usize) {
        let is_paused = self.is_paused();
        let may_run = |command: &Command| !(is_paused && matches!(command, Command::Set(_)));
        while let Some(&connection) = self.processes[id].free.last()
            && self.processes[id].queue.front().is_some_and(may_run)
        {
            match self.processes[id]
                .queue
                .pop_front()
                .expect("it was just seen")
            {
                Command::Get(get) => self.run_get(id, connection, get),
                Command::Set(query) => self.run_set(id, connection, query),
            }
        }
        let process = &self.processes[id];
        if let (Kind::Shared, [(connection, waiter, _)]) = (process.kind, &process.waiting[..])
            && !process.queue.is_empty()
        {
            self.server.senders.insert(*connection);
            self.oracle.sent_more(self.server.now.mono, *waiter);
        }
    }

    fn run_get(&mut self, id: usize, connection: u64, get: Get) {
        let habits = self.processes[id].habits;
        let in_multi = self.rng.u32(..100) < habits.in_multi;
        let caller = PlainCaller {
            connection,
            cannot_load: in_multi || self.is_paused(),
            caches_replies: habits.tracks,
        };
        let exists = habits.checks_first && self.server.plain_exists(get.key);
        let outcome = self.server.plain_get(get.key, caller);
        self.log(format_args!(
            "{connection} GET {} {outcome:?} {caller:?}",
            get.key
        ));
        match outcome {
            PlainOutcome::Got(got) => {
                self.check_reply(get.key, caller, got);
                if exists {
                    self.check_reply_after_exists(get.key, got);
                }
                self.take_reply(id, connection, get, got);
            }
            PlainOutcome::Parked(waiter) => {
                self.begin_wait(waiter, get.key, caller);
                let process = &mut self.processes[id];
                process.free.pop();
                process.waiting.push((connection, waiter, get));
            }
        }
    }

    /// Gives the process, which has a connection free again.
    pub(super) fn end_wait(&mut self, waiter: ClientId, got: Got, leased: bool) -> usize {
        let (id, connection, get) = self.take_waiting(waiter);
        self.log(format_args!(
            "{connection} GET {} wakes: {got:?} leased: {leased}",
            get.key
        ));
        self.check_end_of_wait(waiter, got, leased);
        self.take_reply(id, connection, get, got);
        id
    }

    fn take_waiting(&mut self, waiter: ClientId) -> (usize, u64, Get) {
        for (id, process) in self.processes.iter_mut().enumerate() {
            if let Some(index) = process.waiting.iter().position(|own| own.1 == waiter) {
                let (connection, _, get) = process.waiting.remove(index);
                process.free.push(connection);
                self.server.senders.remove(&connection);
                return (id, connection, get);
            }
        }
        panic!("a GET is answered once");
    }

    /// The connection that waits longest breaks, or else the newest free one.
    pub(super) fn reconnect(&mut self, id: usize) {
        if let Some(&(_, waiter, _)) = self.processes[id].waiting.first() {
            self.take_waiting(waiter);
            self.server.abandon(waiter);
            self.oracle.abandon(waiter);
            self.schedule_in(0, Scheduled::Request(id));
        }
        let new = self.next_serial();
        let newest = self.processes[id].free.last_mut().expect("one is free");
        let old = std::mem::replace(newest, new);
        self.log(format_args!("{old} closes"));
        self.server.close_connection(old);
        self.connection_closed(old);
    }

    pub(super) fn end_request(&mut self, id: usize) {
        if self.processes[id].kind == Kind::Script {
            self.reconnect(id);
        }
        self.schedule_in(self.setup.between_requests, Scheduled::Request(id));
    }
}
