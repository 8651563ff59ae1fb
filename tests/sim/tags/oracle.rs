//! Promise 7: once `CG.INVALIDATE` has replied OK, nothing that was built from an older version of
//! its rows is served, however deep inside a value that version lies.
//!
//! A row changes at the moment of its call, and a load reads its row as soon as it has its token. So
//! a load has an older version exactly if it began before the call. The oracle follows versions, and
//! never looks at tags.

use cacheguard::engine::Answer;
use cacheguard::engine::time::Ms;
use cacheguard::node::ClientId;

use super::{KEYS, ROWS, TaggedCluster};
use crate::server::{Outcome, Version};

/// When a call replies at the latest.
const REPLY_WITHIN: Ms = 2000;

/// A version of each row, once for plain calls and once for `SOFT` ones.
#[derive(Debug, Clone, Copy, Default)]
pub struct Versions {
    hard: [u32; ROWS],
    soft: [u32; ROWS],
}

impl Versions {
    /// Takes over the older versions of a part. A stale part is known to be old, so `SOFT`
    /// promises nothing about what is built from it.
    pub fn add_part(&mut self, part: Self, stale: bool) {
        for row in 0..ROWS {
            self.hard[row] = self.hard[row].min(part.hard[row]);
            if !stale {
                self.soft[row] = self.soft[row].min(part.soft[row]);
            }
        }
    }

    /// Whether it may be served, as stale or as fresh, if `oldest` are the oldest that are allowed.
    pub fn may_be_served(&self, oldest: &Self, stale: bool) -> bool {
        (0..ROWS).all(|row| {
            self.hard[row] >= oldest.hard[row] && (stale || self.soft[row] >= oldest.soft[row])
        })
    }
}

#[derive(Debug)]
struct Call {
    node: usize,
    client: Option<ClientId>,
    since: Ms,
    /// What its OK makes the oldest allowed.
    versions: Versions,
}

#[derive(Default)]
pub struct Oracle {
    rows: [u32; ROWS],
    pub oldest_allowed: Versions,
    /// What each value or null was built from. Its position here is what is stored.
    values: Vec<Versions>,
    calls: Vec<Call>,
}

impl Oracle {
    pub fn query(&self, row: usize) -> Versions {
        let mut versions = [u32::MAX; ROWS];
        versions[row] = self.rows[row];
        Versions {
            hard: versions,
            soft: versions,
        }
    }

    pub fn add_value(&mut self, versions: Versions) -> Version {
        self.values.push(versions);
        self.values.len() as Version - 1
    }

    pub fn built_from(&self, value: Version) -> Versions {
        self.values[value as usize]
    }

    /// The node's clients have lost their connections.
    pub fn forget_calls(&mut self, node: usize) {
        self.calls.retain(|call| call.node != node);
    }

    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }
}

impl TaggedCluster {
    /// Changes one or two rows, and invalidates their tags.
    pub(super) fn call(&mut self) {
        let shard = self.rng.usize(..self.shards.len());
        let Some(node) = self.writable_primary(shard) else {
            return;
        };
        let soft = self.rng.u32(..100) < self.setup.soft;
        let (mut rows, mut versions) = (0, Versions::default());
        for _ in 0..self.rng.choice([1, 1, 1, 2]).unwrap() {
            let row = self.rng.usize(..ROWS);
            rows |= 1 << row;
            self.oracle.rows[row] += 1;
            let kind = if soft {
                &mut versions.soft
            } else {
                &mut versions.hard
            };
            kind[row] = self.oracle.rows[row];
        }
        let hold = self.rng.choice([0, 0, 0, 0, 50]).unwrap();
        let client = self.nodes[node].server.invalidate_tags(rows, soft, hold);
        self.nodes[node].last_close = self.steps;
        self.log(format_args!(
            "node {node} client {client:?} invalidates {versions:?}"
        ));
        if self.oracle.has_calls() {
            self.note("calls that overlap");
        }
        self.oracle.calls.push(Call {
            node,
            client,
            since: self.now,
            versions,
        });
        if client.is_none() {
            self.end_call(node, None, true);
        }
    }

    pub(super) fn end_call(&mut self, node: usize, client: Option<ClientId>, confirmed: bool) {
        let is_meant = |call: &Call| (call.node, call.client) == (node, client);
        let index = self.oracle.calls.iter().position(is_meant);
        let call = self
            .oracle
            .calls
            .remove(index.expect("a call is answered once"));
        if !confirmed {
            let has_cause = self.setup.between_incidents.is_some() || !self.bus.is_reliable();
            assert!(
                has_cause && self.now == call.since + REPLY_WITHIN,
                "promise 3: {call:?} got TRYAGAIN without a cause"
            );
            return self.note("calls that get TRYAGAIN");
        }
        self.replicate(node / 2, usize::MAX);
        let oldest = &mut self.oracle.oldest_allowed;
        for row in 0..ROWS {
            oldest.hard[row] = oldest.hard[row].max(call.versions.hard[row]);
            oldest.soft[row] = oldest.soft[row].max(call.versions.soft[row]);
        }
        self.note("calls that get OK");
    }

    /// Asks each node for each key of its slots that holds something old.
    pub(super) fn check_nodes(&mut self) {
        let overdue = self
            .oracle
            .calls
            .iter()
            .find(|call| self.now > call.since + REPLY_WITHIN);
        assert!(overdue.is_none(), "promise 3: {overdue:?} has no reply");
        for key in 0..KEYS {
            let shard = self.shard_of(key);
            for node in [2 * shard, 2 * shard + 1] {
                let server = &self.nodes[node].server;
                let Some(value) = server.stored_version(key) else {
                    continue;
                };
                let (versions, oldest) =
                    (self.oracle.built_from(value), self.oracle.oldest_allowed);
                if versions.may_be_served(&oldest, false) || !self.must_keep_promise(node) {
                    continue;
                }
                let reply = self.nodes[node].server.read_only(key);
                self.nodes[node].server.events.pop();
                let is_fresh = matches!(reply.outcome, Outcome::Answer(Answer::Hit | Answer::Null));
                assert!(
                    !is_fresh && (reply.version.is_none() || versions.may_be_served(&oldest, true)),
                    "promise 7: node {node} serves {versions:?} at key {key} after {oldest:?}: {reply:?}"
                );
                self.note("old values that are stored and not served as fresh");
            }
        }
    }
}
