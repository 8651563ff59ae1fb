//! Clients that read keys, and build the missing ones from a row and from two keys of the level
//! below. A value gets its row's tag and the tags that came with its parts.

use cacheguard::engine::time::Ms;
use cacheguard::engine::{Answer, ReadOptions, Token};
use cacheguard::node::ClientId;

use super::oracle::Versions;
use super::{KEYS, KEYS_PER_LEVEL, LEVELS, ROWS, TaggedCluster};
use crate::server::{Fault, KeyId, Outcome, Tags, Version};

#[derive(Clone, Copy)]
pub enum Activity {
    ReadyAt(Ms),
    Parked { node: usize, waiter: ClientId },
    Answered(Answer, Option<Version>, Tags),
}

struct Load {
    key: KeyId,
    token: Token,
    /// The step in which it got its token.
    granted_in: u64,
    unread_parts: Vec<KeyId>,
    versions: Versions,
    tags: u8,
}

pub struct Client {
    pub activity: Activity,
    /// From the outermost.
    loads: Vec<Load>,
    /// The key that it has last asked for, and the oldest versions that were allowed then.
    asked: (KeyId, Versions),
}

impl Default for Client {
    fn default() -> Self {
        Self {
            activity: Activity::ReadyAt(0),
            loads: Vec::new(),
            asked: Default::default(),
        }
    }
}

impl Client {
    pub fn due(&self, ending: bool) -> Option<Ms> {
        match self.activity {
            Activity::ReadyAt(at) => Some(at).filter(|_| !(ending && self.loads.is_empty())),
            Activity::Answered(..) => Some(0),
            Activity::Parked { .. } => None,
        }
    }

    /// With no `id`, as any waiter.
    pub fn is_parked(&self, at: usize, id: Option<ClientId>) -> bool {
        matches!(self.activity, Activity::Parked { node, waiter }
            if node == at && id.is_none_or(|id| id == waiter))
    }
}

pub fn row_of(key: KeyId) -> usize {
    key % ROWS
}

impl TaggedCluster {
    pub(super) fn run_client(&mut self, id: usize) {
        let client = &mut self.clients[id];
        let activity = std::mem::replace(&mut client.activity, Activity::ReadyAt(self.now));
        if let Activity::Answered(answer, version, tags) = activity {
            self.note("waits");
            return self.take_answer(id, answer, version, tags);
        }
        match client.loads.last().map(|load| load.unread_parts.last()) {
            Some(Some(&part)) => self.read(id, part),
            Some(None) => self.fill(id),
            None => {
                // The larger of two draws, since the top level reads the others.
                let key = self.rng.usize(..KEYS).max(self.rng.usize(..KEYS));
                self.read(id, key);
            }
        }
    }

    fn pause(&mut self, id: usize, longest: Ms) {
        self.clients[id].activity = Activity::ReadyAt(self.now + self.rng.u64(..=longest));
    }

    fn read(&mut self, id: usize, key: KeyId) {
        let Some(node) = self.node_of(key) else {
            return self.pause(id, 200);
        };
        let client = &mut self.clients[id];
        let options = ReadOptions {
            wait: self.rng.choice([20, 1000, 1000]).unwrap(),
            within: client.loads.last().map(|load| load.token),
            refresh: self.rng.u8(..10) == 0,
            ..ReadOptions::default()
        };
        client.asked = (key, self.oracle.oldest_allowed);
        let reply = self.nodes[node].server.get(key, options);
        match reply.outcome {
            Outcome::Answer(answer) => self.take_answer(id, answer, reply.version, reply.tags),
            Outcome::Parked(waiter) => client.activity = Activity::Parked { node, waiter },
            Outcome::WrongType => panic!("a tagged value is of no other type"),
        }
    }

    fn take_answer(&mut self, id: usize, answer: Answer, version: Option<Version>, tags: Tags) {
        let (key, oldest) = self.clients[id].asked;
        let value = version
            .or(tags.null)
            .map(|value| self.oracle.built_from(value));
        let stale = !matches!(answer, Answer::Hit | Answer::Null);
        assert!(
            value.is_none_or(|value| value.may_be_served(&oldest, stale)),
            "promise 7: {answer:?} of {value:?} at key {key} for a read that came after {oldest:?}"
        );
        match answer {
            Answer::Load(token) | Answer::Refresh(token) => {
                let below = (key / KEYS_PER_LEVEL).checked_sub(1);
                let part = |n| Some(below? * KEYS_PER_LEVEL + (key + n) % KEYS_PER_LEVEL);
                self.clients[id].loads.push(Load {
                    key,
                    token,
                    granted_in: self.steps,
                    unread_parts: [0, 1].into_iter().filter_map(part).collect(),
                    versions: self.oracle.query(row_of(key)),
                    tags: 1 << row_of(key),
                });
                self.pause(id, self.setup.between_requests / 2);
            }
            Answer::Hit | Answer::Null | Answer::Stale => {
                self.note(answer.name());
                let value = value.expect("a value or a null comes with its version");
                self.use_value(id, value, tags.rows, stale);
            }
            _ => self.pause(id, 20),
        }
    }

    /// The key that was asked for has been read or loaded.
    fn use_value(&mut self, id: usize, value: Versions, tags: u8, stale: bool) {
        let Some(outer) = self.clients[id].loads.last_mut() else {
            return self.pause(id, self.setup.between_requests);
        };
        outer.unread_parts.pop();
        outer.versions.add_part(value, stale);
        outer.tags |= tags;
        let is_slow = self.rng.u8(..8) == 0;
        self.pause(
            id,
            if is_slow {
                4 * self.setup.between_requests
            } else {
                1
            },
        );
    }

    fn fill(&mut self, id: usize) {
        let key = self.clients[id].loads.last().expect("it has a load").key;
        let Some(node) = self.node_of(key) else {
            return self.pause(id, 200);
        };
        let is_deepest = self.clients[id].loads.len() == LEVELS;
        let load = self.clients[id].loads.pop().expect("it has a load");
        let (value, is_null) = (self.oracle.add_value(load.versions), self.rng.u8(..6) == 0);
        let tags = Tags {
            rows: load.tags,
            null: is_null.then_some(value),
        };
        let token = self.token_to_use(node, &load);
        let server = &mut self.nodes[node].server;
        let stored = server.fill_tagged(key, token, (!is_null).then_some(value), tags, 0);
        self.log(format_args!(
            "node {node} key {key} {token:?} value {value} {:?} stored: {stored}",
            load.versions
        ));
        self.note(match (stored, is_deepest) {
            (true, true) => "fills three deep",
            (true, false) => "other fills",
            (false, _) => "fills refused",
        });
        self.use_value(id, load.versions, load.tags, false);
    }

    /// To leave out a fence, this swaps a token that is still good for a new one.
    fn token_to_use(&mut self, node: usize, load: &Load) -> Token {
        let node = &mut self.nodes[node];
        let swaps = match self.fault {
            Some(Fault::LeavesOutBothFences) => true,
            Some(Fault::LeavesOutTheSecondFence) => load.granted_in > node.last_close,
            _ => false,
        };
        if swaps
            && node.server.release(load.key, load.token)
            && let Outcome::Answer(Answer::Load(token)) =
                node.server.get(load.key, ReadOptions::default()).outcome
        {
            return token;
        }
        load.token
    }
}
