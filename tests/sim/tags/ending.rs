//! What must hold once the world has come to rest.

use cacheguard::engine::tags::Validity;
use cacheguard::engine::{Answer, ReadOptions};

use super::clients::row_of;
use super::{KEYS, TaggedCluster};
use crate::server::{Outcome, Tags};

/// Far more than the calls that are open can take.
const MOST_STEPS: u64 = 1_000_000;

impl TaggedCluster {
    pub(super) fn end(&mut self) {
        self.ending = true;
        self.come_to_rest();
        self.check_the_sweep_is_done();
        self.check_every_key_can_be_cached();
        for node in &mut self.nodes {
            node.server.check_nothing_is_left();
        }
    }

    fn come_to_rest(&mut self) {
        // A node finds the values that were freed on another thread at its next cron.
        for _ in 0..2 {
            while self.try_step() {
                assert!(
                    self.steps < MOST_STEPS,
                    "promise 3: the cluster never comes to rest"
                );
            }
            self.advance_to(self.now + 5000);
        }
        let is_parked = |node| {
            self.clients
                .iter()
                .any(|client| client.is_parked(node, None))
        };
        let is_waited_for = (0..self.nodes.len()).any(is_parked) || self.oracle.has_calls();
        assert!(!is_waited_for, "promise 3: a client is left");
    }

    /// No invalid value is left on a primary, and each replica has the same as its primary.
    fn check_the_sweep_is_done(&mut self) {
        for key in 0..KEYS {
            let shard = self.shard_of(key);
            let primary = self.shards[shard].primary;
            self.nodes[primary].server.open(key);
            self.replicate(shard, usize::MAX);
            let [ours, theirs] =
                [primary, primary ^ 1].map(|node| self.nodes[node].server.digest(key));
            assert_eq!(
                ours, theirs,
                "the replica of node {primary} differs at key {key}"
            );
            assert!(
                !matches!(ours, Some((_, Some((_, Validity::Invalid))))),
                "the sweep has left key {key} on node {primary}"
            );
        }
    }

    /// Nothing is still closed or fenced, so an engine that refuses every fill fails here.
    fn check_every_key_can_be_cached(&mut self) {
        for key in 0..KEYS {
            let node = self.node_of(key).expect("the cluster is whole");
            let server = &mut self.nodes[node].server;
            server.change_silently(key, None);
            let Outcome::Answer(Answer::Load(token)) =
                server.get(key, ReadOptions::default()).outcome
            else {
                panic!("promise 3: key {key} cannot be loaded");
            };
            let tags = Tags::of_rows(1 << row_of(key));
            let stored = server.fill_tagged(key, token, Some(0), tags, 0);
            assert!(stored, "promise 3: key {key} cannot be stored");
            assert_eq!(server.read_only(key).tags, tags);
        }
    }
}
