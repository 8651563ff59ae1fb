//! Messages on their way in and out. The cluster bus neither confirms nor retries, and a message
//! costs the same however short it is, so those for one node are sent together.

use std::collections::{BTreeMap, VecDeque};

use super::Message;
use super::message::MAGIC;
use crate::engine::cluster::NodeId;
use crate::engine::time::Ms;

/// What may wait to be applied, as during a pause of writes. The rest is dropped, and sent again.
const MAX_WAITING_BYTES: usize = 32 << 20;
/// A payload is not held back for more messages once it is this large, or this old.
const FULL_PAYLOAD_BYTES: usize = 64 << 10;
const LONGEST_DELAY: Ms = 2;

#[derive(Default)]
pub(in crate::engine) struct Bus {
    /// Requests to close and to reopen, with their senders.
    requests: VecDeque<(NodeId, Message)>,
    request_bytes: usize,
    /// For each node, a payload and when it was begun.
    outgoing: BTreeMap<NodeId, (Vec<u8>, Ms)>,
}

fn bytes(message: &Message) -> usize {
    match message {
        Message::Close(_, invalidation) => invalidation.bytes(),
        _ => size_of::<(NodeId, Message)>(),
    }
}

impl Bus {
    pub fn queue_request(&mut self, from: NodeId, message: Message) {
        if self.request_bytes + bytes(&message) <= MAX_WAITING_BYTES {
            self.request_bytes += bytes(&message);
            self.requests.push_back((from, message));
        }
    }

    pub fn next_request(&mut self) -> Option<(NodeId, Message)> {
        let request = self.requests.pop_front()?;
        self.request_bytes -= bytes(&request.1);
        Some(request)
    }

    /// A node's messages to itself go this way too.
    pub fn send(&mut self, now: Ms, to: NodeId, message: &Message) {
        let (payload, _) = (self.outgoing.entry(to)).or_insert_with(|| (MAGIC.to_vec(), now));
        message.append_to(payload);
    }

    /// The next payload to send. While `more_to_come`, only one that is full or has waited.
    pub fn next_payload(&mut self, now: Ms, more_to_come: bool) -> Option<(NodeId, Vec<u8>)> {
        let is_due = |(payload, since): &(Vec<u8>, Ms)| {
            !more_to_come || payload.len() >= FULL_PAYLOAD_BYTES || now >= since + LONGEST_DELAY
        };
        let to = *self.outgoing.iter().find(|(_, out)| is_due(out))?.0;
        self.outgoing.remove(&to).map(|(payload, _)| (to, payload))
    }

    pub fn has_requests(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn has_payloads(&self) -> bool {
        !self.outgoing.is_empty()
    }

    pub fn shrink(&mut self) {
        if self.requests.is_empty() {
            self.requests.shrink_to_fit();
        }
    }

    pub fn records(&self) -> usize {
        self.requests.len() + self.outgoing.len()
    }
}
