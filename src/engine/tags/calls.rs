//! The invalidations that this node has taken, on their way through a cluster.
//!
//! One round is not enough, because values are built from values on other nodes: a node that has
//! invalidated could store a new value built from an old one that another node still serves. So each
//! primary first invalidates the tags and closes them. When all have, each reopens them and fences
//! the tokens granted so far. If there is any doubt that all were closed at one moment, the call
//! starts over.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use super::closures::CLOSURE_LIFE;
use super::{Bus, CallId, Invalidation, Message};
use crate::engine::WaiterId;
use crate::engine::cluster::{ClusterNode, NodeId};
use crate::engine::time::Ms;

const REPLY_WITHIN: Ms = 2000;
/// Longer than a failover takes at the default `cluster-node-timeout`.
const GIVE_UP_AFTER: Ms = 60_000;
/// The first round must end while every closure is surely still in force.
const FIRST_ROUND_WITHIN: Ms = CLOSURE_LIFE - 500;
/// The pause before sending again doubles from the first of these to the second.
const RESEND_AFTER: (Ms, Ms) = (100, 800);
/// Past it, the oldest calls that no client waits for are given up.
const MAX_BYTES: usize = 8 << 20;
const ADVANCED_AT_ONCE: usize = 64;

#[derive(Debug, Clone, Copy)]
pub struct Primary {
    pub id: NodeId,
    /// If not, nothing is sent to it again, since that would only fill its link's buffer.
    pub reachable: bool,
    /// It serves no slots and has no replicas. It may be a primary that has just been replaced.
    pub is_spare: bool,
}

/// The nodes that must confirm an invalidation.
#[derive(Debug, Clone)]
pub struct Primaries(pub Vec<Primary>);

impl Primaries {
    /// Every primary but the failed ones that serve no slots. `owners` are in order.
    pub fn of(nodes: &[ClusterNode], owners: &[NodeId]) -> Self {
        // After a failover, the old primary's word that it now follows a replica can come before
        // that replica's word that it is the primary. Their slots must not be left out meanwhile.
        let live = nodes.iter().filter(|node| !node.suspected && !node.failed);
        let followed: BTreeSet<NodeId> = live.filter_map(|node| node.follows).collect();
        let counts = |node: &&ClusterNode| {
            (node.primary || followed.contains(&node.id))
                && (!node.failed || owners.binary_search(&node.id).is_ok())
        };
        let listed = nodes.iter().filter(counts).map(|node| Primary {
            id: node.id,
            reachable: !node.suspected && !node.failed,
            is_spare: owners.binary_search(&node.id).is_err() && !followed.contains(&node.id),
        });
        // A node that has lost its address is not listed, but may still serve its slots.
        let unlisted = (owners.iter())
            .filter(|id| nodes.iter().all(|node| node.id != **id))
            .map(|id| Primary {
                id: *id,
                reachable: false,
                is_spare: false,
            });
        Self(listed.chain(unlisted).collect())
    }
}

struct Call {
    invalidation: Rc<Invalidation>,
    client: Option<WaiterId>,
    taken_at: Ms,
    attempt: Attempt,
    /// Its entry in the deadlines.
    due: Ms,
}

#[derive(Default)]
struct Attempt {
    started_at: Ms,
    /// The nodes that have closed the tags, each with its run.
    closed: BTreeMap<NodeId, u64>,
    /// In the second round, those that have reopened them.
    reopened: Option<BTreeSet<NodeId>>,
    /// The nodes that have said that they are replicas. On Redis 7.0 the cluster itself can take
    /// seconds to tell that of a primary that has been replaced.
    replicas: BTreeSet<NodeId>,
    /// A node has lost its closure.
    spoilt: bool,
    /// When to send this round's message, and the pause after that. Zeros at first.
    resend: (Ms, Ms),
}

pub(in crate::engine) struct Calls {
    origin: u64,
    last_attempt: u64,
    /// By the number of their current attempt.
    open: BTreeMap<u64, Call>,
    bytes: usize,
    deadlines: BTreeSet<(Ms, u64)>,
    /// For clients: `Err` is the node that has not confirmed in time.
    replies: VecDeque<(WaiterId, Result<(), NodeId>)>,
    /// How many calls were given up since this was last taken.
    pub given_up: u64,
}

impl Calls {
    pub fn new(origin: u64) -> Self {
        Self {
            origin,
            last_attempt: 0,
            open: BTreeMap::new(),
            bytes: 0,
            deadlines: BTreeSet::new(),
            replies: VecDeque::new(),
            given_up: 0,
        }
    }

    pub fn start(
        &mut self,
        now: Ms,
        invalidation: Rc<Invalidation>,
        client: Option<WaiterId>,
    ) -> CallId {
        self.bytes += invalidation.bytes();
        // One that was only just taken, as in a script, has not had its chance yet.
        while self.bytes > MAX_BYTES
            && let Some((&oldest, call)) = self.open.first_key_value()
            && call.client.is_none()
            && now >= call.taken_at + REPLY_WITHIN
        {
            self.bytes -= self.take(oldest).invalidation.bytes();
            self.given_up += 1;
        }
        let call = Call {
            invalidation,
            client,
            taken_at: now,
            attempt: Attempt::default(),
            due: 0,
        };
        self.begin_attempt(now, call)
    }

    fn begin_attempt(&mut self, now: Ms, mut call: Call) -> CallId {
        self.last_attempt += 1;
        call.attempt = Attempt {
            started_at: now,
            ..Attempt::default()
        };
        self.put(self.last_attempt, call, 0);
        self.id(self.last_attempt)
    }

    fn id(&self, attempt: u64) -> CallId {
        let origin = self.origin;
        CallId { origin, attempt }
    }

    fn put(&mut self, attempt: u64, call: Call, due: Ms) {
        self.deadlines.insert((due, attempt));
        self.open.insert(attempt, Call { due, ..call });
    }

    fn take(&mut self, attempt: u64) -> Call {
        let call = self.open.remove(&attempt).expect("the call is open");
        self.deadlines.remove(&(call.due, attempt));
        call
    }

    /// A node says that it has closed the tags or, if `reopened`, that it has reopened them. A
    /// replica says the second without the first.
    pub fn confirmed(&mut self, from: NodeId, id: CallId, run: u64, reopened: bool) {
        if id.origin != self.origin || !self.open.contains_key(&id.attempt) {
            return;
        }
        let mut call = self.take(id.attempt);
        let attempt = &mut call.attempt;
        match &mut attempt.reopened {
            None if !reopened => drop(attempt.closed.insert(from, run)),
            _ if reopened && !attempt.closed.contains_key(&from) => {
                attempt.replicas.insert(from);
            }
            Some(nodes) if reopened => {
                attempt.spoilt |= attempt.closed.get(&from) != Some(&run);
                nodes.insert(from);
            }
            _ => {}
        }
        self.put(id.attempt, call, 0);
    }

    pub fn next_due(&self) -> Option<Ms> {
        if !self.replies.is_empty() {
            return Some(0);
        }
        self.deadlines.first().map(|(at, _)| *at)
    }

    pub fn next_reply(&mut self) -> Option<(WaiterId, Result<(), NodeId>)> {
        self.replies.pop_front()
    }

    /// Moves on some of the calls that are due.
    pub fn advance(&mut self, now: Ms, primaries: &Primaries, bus: &mut Bus) {
        let mut bytes = 0;
        for _ in 0..ADVANCED_AT_ONCE {
            match self.deadlines.first() {
                Some(&(due, attempt)) if due <= now && bytes < 1 << 16 => {
                    bytes += self.open[&attempt].invalidation.bytes();
                    self.advance_one(now, attempt, primaries, bus);
                }
                _ => break,
            }
        }
    }

    fn advance_one(&mut self, now: Ms, number: u64, primaries: &Primaries, bus: &mut Bus) {
        let (mut call, id) = (self.take(number), self.id(number));
        let attempt = &mut call.attempt;
        let counts = |node: &&Primary| !(node.is_spare && attempt.replicas.contains(&node.id));
        let primaries: Vec<&Primary> = primaries.0.iter().filter(counts).collect();
        let all_closed = primaries
            .iter()
            .all(|node| attempt.closed.contains_key(&node.id));
        let starts_over = match attempt.reopened {
            None => all_closed && now > attempt.started_at + FIRST_ROUND_WITHIN,
            // A primary that is new in the second round never closed the tags.
            Some(_) => attempt.spoilt || !all_closed,
        };
        if starts_over && now < call.taken_at + GIVE_UP_AFTER {
            (attempt.closed.keys()).for_each(|node| bus.send(now, *node, &Message::Reopen(id)));
            self.begin_attempt(now, call);
            return;
        }
        if all_closed && attempt.reopened.is_none() {
            (attempt.reopened, attempt.resend) = (Some(BTreeSet::new()), (0, 0));
        }

        let has_confirmed = |node: &NodeId| match &attempt.reopened {
            Some(reopened) => reopened.contains(node),
            None => attempt.closed.contains_key(node),
        };
        let missing: Vec<&Primary> = (primaries.iter().copied())
            .filter(|node| !has_confirmed(&node.id))
            .collect();
        let done = missing.is_empty() && !starts_over;
        if done || now >= call.taken_at + REPLY_WITHIN {
            let late = missing.first().or(primaries.first());
            let reply = late.filter(|_| !done).map_or(Ok(()), |node| Err(node.id));
            self.replies
                .extend(call.client.take().map(|client| (client, reply)));
        }
        if done || now >= call.taken_at + GIVE_UP_AFTER {
            self.bytes -= call.invalidation.bytes();
            self.given_up += u64::from(!done);
            return;
        }

        let (send_at, pause) = attempt.resend;
        if now >= send_at {
            let message = match attempt.reopened {
                Some(_) => Message::Reopen(id),
                None => Message::Close(id, call.invalidation.clone()),
            };
            let nodes = missing.iter().filter(|node| node.reachable || pause == 0);
            nodes.for_each(|node| bus.send(now, node.id, &message));
            let pause = (2 * pause).clamp(RESEND_AFTER.0, RESEND_AFTER.1);
            // A large call takes longer to cross, and must not be sent again meanwhile.
            let crossing = (call.invalidation.bytes() >> 13) as Ms;
            attempt.resend = (now + pause + crossing, pause);
        }
        let reply_at = call
            .client
            .map_or(Ms::MAX, |_| call.taken_at + REPLY_WITHIN);
        let due = attempt.resend.0.min(reply_at);
        self.put(number, call, due);
    }

    /// Forgets every call, after a fault that may have left them inconsistent.
    pub fn clear(&mut self) {
        *self = Self {
            last_attempt: self.last_attempt,
            ..Self::new(self.origin)
        };
    }

    pub fn records(&self) -> usize {
        self.open.len() + self.deadlines.len() + self.replies.len() + self.bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(id: u8, follows: Option<u8>, failed: bool) -> ClusterNode {
        ClusterNode {
            id: [id; 40],
            primary: follows.is_none(),
            follows: follows.map(|id| [id; 40]),
            suspected: false,
            failed,
        }
    }

    fn required(nodes: &[ClusterNode], owners: &[u8]) -> Vec<u8> {
        let owners: Vec<NodeId> = owners.iter().map(|id| [*id; 40]).collect();
        let primaries = Primaries::of(nodes, &owners).0;
        primaries.iter().map(|node| node.id[0]).collect()
    }

    #[test]
    fn every_node_that_may_serve_slots_must_confirm() {
        let failed = [
            node(1, None, true),
            node(2, None, true),
            node(3, None, false),
        ];
        assert_eq!(required(&failed, &[1, 4]), [1, 3, 4]);
        let half_told = [node(1, Some(2), false), node(2, Some(1), false)];
        assert_eq!(required(&half_told, &[]), [1, 2]);
        let dead_follower = [
            node(1, Some(2), false),
            node(2, None, false),
            node(3, Some(1), true),
        ];
        assert_eq!(required(&dead_follower, &[2]), [2]);
    }
}
