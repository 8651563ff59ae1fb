//! Shards and slots, and what changes them: moves, pauses, restarts and failovers.

use std::collections::VecDeque;

use cacheguard::engine::time::Ms;

use super::clients::{Activity, row_of};
use super::{KEYS, SLOTS, Scheduled, TaggedCluster};
use crate::server::{KeyId, Member, Payload, Tags};

/// A cluster takes at least this long to agree that a node has failed.
const FAILS_AFTER: Ms = 500;

pub struct Shard {
    pub primary: usize,
    /// Keys have arrived, and the replica may not have the primary's verdict on them yet: it may learn
    /// that one is invalid only from the deletion that follows. A failover until then is a stated
    /// limit of the promise, so none starts.
    has_new_arrivals: bool,
}

impl Shard {
    pub fn new(number: usize) -> Self {
        Self {
            primary: 2 * number,
            has_new_arrivals: false,
        }
    }

    pub fn replica(&self) -> usize {
        self.primary ^ 1
    }
}

#[derive(Clone, Copy)]
pub struct Slot {
    shard: usize,
    /// The shard that it is moving to, and the move's number. Its keys take no commands meanwhile.
    moving: Option<(usize, u64)>,
}

impl Slot {
    pub fn new(shard: usize) -> Self {
        Self {
            shard,
            moving: None,
        }
    }
}

impl TaggedCluster {
    pub(super) fn shard_of(&self, key: KeyId) -> usize {
        self.slots[key % SLOTS].shard
    }

    pub(super) fn writable_primary(&self, shard: usize) -> Option<usize> {
        let number = self.shards[shard].primary;
        let node = &self.nodes[number];
        (node.is_up && node.paused_until <= self.now).then_some(number)
    }

    /// The node that takes writes for this key just now.
    pub(super) fn node_of(&self, key: KeyId) -> Option<usize> {
        let is_moving = self.slots[key % SLOTS].moving.is_some();
        self.writable_primary(self.shard_of(key))
            .filter(|_| !is_moving)
    }

    /// A replica keeps the promise once it has all that its primary has sent.
    pub(super) fn must_keep_promise(&self, node: usize) -> bool {
        let shard = &self.shards[node / 2];
        let stream = &self.nodes[shard.primary].server.stream;
        let has_caught_up =
            stream.as_ref().is_some_and(VecDeque::is_empty) && !shard.has_new_arrivals;
        self.nodes[node].is_up && (node == shard.primary || has_caught_up)
    }

    /// Gives the shard's replica up to `count` commands.
    pub(super) fn replicate(&mut self, shard: usize, count: usize) {
        let (primary, replica) = (self.shards[shard].primary, self.shards[shard].replica());
        let [ours, theirs] = [primary, replica].map(|node| &self.nodes[node].server);
        if self.shards[shard].has_new_arrivals
            && ours.stream.as_ref().is_some_and(VecDeque::is_empty)
            && (0..KEYS).all(|key| ours.digest(key) == theirs.digest(key))
        {
            self.shards[shard].has_new_arrivals = false;
        }
        for _ in 0..count {
            let stream = self.nodes[primary].server.stream.as_mut();
            let Some(command) = stream.and_then(VecDeque::pop_front) else {
                break;
            };
            self.log(format_args!("node {replica} gets {command:?}"));
            self.nodes[replica].server.obey(command);
        }
    }

    /// A full synchronisation.
    pub(super) fn synchronise(&mut self, shard: usize) {
        let primary = &mut self.nodes[self.shards[shard].primary].server;
        primary.stream = Some(VecDeque::new());
        let snapshot = primary.snapshot();
        let replica = &mut self.nodes[self.shards[shard].replica()].server;
        (replica.stream, replica.has_primary) = (None, true);
        if replica.primary {
            replica.change_role(false);
        }
        replica.load_snapshot(snapshot);
    }

    pub(super) fn cause_incident(&mut self) {
        let key = self.rng.usize(..KEYS);
        let shard = self.shard_of(key);
        let Some(node) = self.node_of(key) else {
            return;
        };
        let has_replica = self.nodes[node ^ 1].is_up;
        let may_fail_over = has_replica && !self.shards[shard].has_new_arrivals;
        let kind = self.rng.u8(..20);
        self.log(format_args!(
            "incident {kind} on node {node} with key {key}"
        ));
        match kind {
            0..5 => self.start_move(key % SLOTS),
            5..8 if may_fail_over => self.swap_roles(shard),
            8 | 9 if may_fail_over => self.crash(shard),
            10 | 11 if has_replica => self.restart(shard),
            12 => {
                let longest = self.rng.choice([50, 4000]).unwrap();
                self.nodes[node].paused_until = self.now + self.rng.u64(..longest);
                self.note("pauses");
            }
            13 if has_replica => self.synchronise(shard),
            14..17 => {
                self.nodes[node].server.rename(key, (key + SLOTS) % KEYS);
                self.note("renames");
            }
            17 => self.nodes[node].server.change_silently(key, None),
            _ => {
                let value = self.oracle.add_value(self.oracle.query(row_of(key)));
                let tags = Tags::of_rows(1 << row_of(key));
                self.nodes[node].server.set_tagged(key, value, tags, 0);
            }
        }
    }

    /// The old owner's timer goes on while the payloads are on their way, and they miss what it does.
    fn start_move(&mut self, slot: usize) {
        let (from, to) = (self.slots[slot].shard, self.rng.usize(..self.shards.len()));
        let staying = |slot: &&Slot| slot.shard == from && slot.moving.is_none();
        if to == from || self.slots.iter().filter(staying).count() == 1 {
            return;
        }
        let server = &self.nodes[self.shards[from].primary].server;
        let payloads = (slot..KEYS)
            .step_by(SLOTS)
            .map(|key| (key, server.dump(key)))
            .collect();
        let number = self.steps;
        self.slots[slot].moving = Some((to, number));
        let longest = self
            .rng
            .choice([0, 10, 10, 3 * self.setup.between_calls])
            .unwrap();
        self.schedule_in(
            longest,
            Scheduled::Arrive {
                slot,
                payloads,
                number,
            },
        );
    }

    pub(super) fn end_move(
        &mut self,
        slot: usize,
        payloads: Vec<(KeyId, Option<Payload>)>,
        number: u64,
    ) {
        let Some((to, _)) = self.slots[slot].moving.take_if(|(_, its)| *its == number) else {
            return;
        };
        let primaries = [self.slots[slot].shard, to].map(|shard| self.writable_primary(shard));
        let [Some(source), Some(target)] = primaries else {
            return;
        };
        for (key, payload) in payloads {
            self.nodes[target].server.restore(key, payload);
            self.nodes[source].server.change_silently(key, None);
        }
        self.slots[slot].shard = to;
        self.shards[to].has_new_arrivals = true;
        self.note("slots moved");
    }

    /// Ends the moves from and to a shard whose primary is about to go.
    fn cancel_moves(&mut self, shard: usize) {
        for slot in &mut self.slots {
            slot.moving
                .take_if(|(to, _)| *to == shard || slot.shard == shard);
        }
    }

    /// The shard's own nodes know at once, and the others later.
    fn announce(&mut self, shard: usize) {
        for node in 0..self.nodes.len() {
            if node / 2 == shard {
                self.nodes[node].server.members = self.members.clone();
            } else {
                let longest = self.rng.choice([0, 20, 20, 1000]).unwrap();
                self.schedule_in(longest, Scheduled::Learn(node));
            }
        }
    }

    fn take_over(&mut self, shard: usize) {
        let node = self.shards[shard].replica();
        self.shards[shard].primary = node;
        self.members[node] = Member::primary(node);
        self.nodes[node].server.has_primary = false;
        self.nodes[node].server.change_role(true);
        self.announce(shard);
    }

    /// A manual failover, which loses nothing. The old primary keeps its keys.
    fn swap_roles(&mut self, shard: usize) {
        self.cancel_moves(shard);
        self.replicate(shard, usize::MAX);
        let old = self.shards[shard].primary;
        let server = &mut self.nodes[old].server;
        (server.stream, server.has_primary) = (None, true);
        server.change_role(false);
        self.members[old] = Member::replica(old);
        self.take_over(shard);
        self.nodes[old ^ 1].server.stream = Some(VecDeque::new());
        self.note("manual failovers");
    }

    /// Its clients lose their connections, and its replica gets nothing more.
    fn stop(&mut self, shard: usize) {
        self.cancel_moves(shard);
        let node = self.shards[shard].primary;
        self.nodes[node].is_up = false;
        self.nodes[node].server.stream = None;
        self.oracle.forget_calls(node);
        for client in self
            .clients
            .iter_mut()
            .filter(|it| it.is_parked(node, None))
        {
            client.activity = Activity::ReadyAt(self.now);
        }
    }

    /// The primary starts again from an AOF that has every write.
    fn restart(&mut self, shard: usize) {
        self.stop(shard);
        let node = self.shards[shard].primary;
        let snapshot = self.nodes[node].server.snapshot();
        self.nodes[node] = self.start_node(node);
        self.nodes[node].server.load_snapshot(snapshot);
        self.synchronise(shard);
        self.note("restarts");
    }

    fn crash(&mut self, shard: usize) {
        self.stop(shard);
        self.members[self.shards[shard].primary].node.suspected = true;
        self.announce(shard);
        self.schedule_at(self.now + FAILS_AFTER, Scheduled::MarkFailed { shard });
        self.note("crashes");
    }

    pub(super) fn mark_failed(&mut self, shard: usize) {
        self.members[self.shards[shard].primary].node.failed = true;
        self.announce(shard);
        let longest = self.rng.choice([200, 200, 3000]).unwrap();
        self.schedule_in(longest, Scheduled::Promote { shard });
    }

    pub(super) fn promote(&mut self, shard: usize) {
        self.members[self.shards[shard].primary].serves_slots = false;
        self.take_over(shard);
        self.schedule_in(1000, Scheduled::Rejoin { shard });
    }

    /// The node that crashed comes back as a replica.
    pub(super) fn rejoin(&mut self, shard: usize) {
        let node = self.shards[shard].replica();
        self.members[node] = Member::replica(node);
        self.nodes[node] = self.start_node(node);
        self.synchronise(shard);
        self.announce(shard);
    }
}
