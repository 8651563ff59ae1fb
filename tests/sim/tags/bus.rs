//! The cluster bus, which delays, drops and repeats. It can also rewrite messages, to leave a part
//! of the protocol out.

use std::collections::HashMap;

use cacheguard::engine::time::Ms;
use fastrand::Rng;

use super::{Scheduled, TaggedCluster};
use crate::server::{Fault, node_id};

/// The format is described in `engine/tags/message.rs`.
const MAGIC: &[u8] = b"cgd1";
const CLOSE: u8 = 1;
const CLOSED: u8 = 2;
const REOPEN: u8 = 3;
const REOPENED: u8 = 4;
/// A message's kind and its call.
const HEAD_BYTES: usize = 17;

#[derive(Debug)]
pub struct Bus {
    longest_delay: Ms,
    /// Of a hundred payloads, how many are dropped, how many come twice, and how many take seconds.
    drops: u32,
    repeats: u32,
    stalls: u32,
    /// When the last payload on each link arrives, if links keep their order as TCP does.
    last_arrival: Option<HashMap<(usize, usize), Ms>>,
    /// The first round's message of each call, kept only to send it again as a sabotage.
    closes: HashMap<Vec<u8>, Vec<u8>>,
}

impl Bus {
    pub fn random(rng: &mut Rng, pace: Ms) -> Self {
        Self {
            longest_delay: pace * rng.choice([2, 20, 60, 60]).unwrap(),
            drops: rng.choice([0, 0, 3, 20]).unwrap(),
            repeats: rng.choice([0, 0, 10]).unwrap(),
            stalls: rng.choice([0, 0, 0, 2]).unwrap(),
            last_arrival: (rng.u8(..3) > 0).then(HashMap::new),
            closes: HashMap::new(),
        }
    }

    /// Whether two round trips are sure to take less than the time within which a call replies.
    pub fn is_reliable(&self) -> bool {
        self.drops + self.stalls == 0 && self.longest_delay < 400
    }
}

fn messages(payload: &[u8]) -> Vec<&[u8]> {
    let mut rest = payload.strip_prefix(MAGIC).expect("it is the module's");
    let mut messages = Vec::new();
    while let Some(&kind) = rest.first() {
        let number_at = |at: usize| usize::from(u16::from_le_bytes([rest[at], rest[at + 1]]));
        let len = match kind {
            CLOSE => {
                (0..number_at(HEAD_BYTES + 9)).fold(HEAD_BYTES + 11, |at, _| at + 2 + number_at(at))
            }
            REOPEN => HEAD_BYTES,
            _ => HEAD_BYTES + 8,
        };
        messages.push(rest.split_off(..len).expect("the message is whole"));
    }
    messages
}

fn reopen_for(message: &[u8]) -> Vec<u8> {
    [&[REOPEN], &message[1..HEAD_BYTES]].concat()
}

impl TaggedCluster {
    pub(super) fn send(&mut self, from: usize, to: usize, payload: Vec<u8>) {
        let messages = messages(&payload);
        // A failover that loses an invalidation after its last confirmation is a stated limit of
        // the promise. So the replica catches up here, and only a first round can be lost.
        if messages.iter().any(|message| message[0] == REOPENED) {
            self.replicate(from / 2, usize::MAX);
        }
        if matches!(
            self.fault,
            Some(Fault::LeavesOutTheSecondRound | Fault::LeavesOutTheClosing)
        ) {
            // The sender has closed the tags too.
            for close in messages.iter().filter(|message| message[0] == CLOSE) {
                let payload = [MAGIC, &reopen_for(close)].concat();
                self.nodes[from].server.receive(node_id(from), &payload);
            }
        }
        if self.fault == Some(Fault::LeavesOutTheClosing) {
            // Its second round does not go over the bus, so it is made to invalidate here.
            for reopen in messages.iter().filter(|message| message[0] == REOPEN) {
                self.deliver(from, from, &[MAGIC, reopen].concat());
            }
        }
        if self.rng.u32(..100) < self.bus.drops {
            return self.note("payloads dropped");
        }
        if self.rng.u32(..100) < self.bus.repeats {
            self.note("payloads repeated");
            self.schedule_delivery(from, to, payload.clone());
        }
        self.schedule_delivery(from, to, payload);
    }

    fn schedule_delivery(&mut self, from: usize, to: usize, payload: Vec<u8>) {
        // The races lie between a node that has had a round and one that has not, so half of the
        // payloads arrive at once.
        let longest = match self.rng.u32(..100) {
            draw if draw < self.bus.stalls => 5000,
            0..50 => self.bus.longest_delay,
            _ => 0,
        };
        let mut at = self.now + self.rng.u64(..=longest);
        if let Some(links) = &mut self.bus.last_arrival {
            let last = links.entry((from, to)).or_default();
            at = at.max(*last);
            *last = at;
        }
        self.schedule_at(at, Scheduled::Deliver { from, to, payload });
    }

    pub(super) fn deliver(&mut self, from: usize, to: usize, payload: &[u8]) {
        let mut rewritten = MAGIC.to_vec();
        for message in messages(payload) {
            if message[0] == CLOSE {
                self.nodes[to].last_close = self.steps;
            }
            rewritten.extend(self.rewrite(message));
        }
        if self.nodes[to].is_up {
            self.nodes[to].server.receive(node_id(from), &rewritten);
        }
    }

    fn rewrite(&mut self, message: &[u8]) -> Vec<u8> {
        let call = &message[1..HEAD_BYTES];
        match (self.fault, message[0]) {
            // The tags reopen at once, so the real second round finds nothing to do.
            (Some(Fault::LeavesOutTheSecondRound | Fault::LeavesOutTheClosing), CLOSE) => {
                self.bus.closes.insert(call.to_vec(), message.to_vec());
                [message, &reopen_for(message)].concat()
            }
            // The second round invalidates and fences again, as a second plain round would.
            (Some(Fault::LeavesOutTheClosing), REOPEN) => {
                let close = self.bus.closes.get(call).map_or(&[][..], |close| close);
                [close, message].concat()
            }
            // The caller cannot tell that a node has restarted between the rounds.
            (Some(Fault::HidesRestarts), CLOSED | REOPENED) => {
                [&message[..HEAD_BYTES], &[0; 8]].concat()
            }
            _ => message.to_vec(),
        }
    }
}
