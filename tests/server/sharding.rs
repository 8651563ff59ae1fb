//! Steps that the stories about moving slots and failing over share.

use cacheguard_harness::{Builder, Cluster, Reply, Server, wait_until};

use crate::support::*;
use crate::topology::*;

/// Hash tags whose slots all start on node 0.
pub const TAGS: [&str; 3] = ["{b}", "{f}", "{j}"];

pub const AS_FORMED: [(usize, usize); 3] = [(0, 3), (1, 4), (2, 5)];

/// A cluster that fails over only when it is told to, however slow the machine.
pub fn steady(builder: Builder) -> Cluster {
    let cluster = Cluster::with_replicas(builder);
    set_node_timeout(&cluster.nodes, 600_000);
    assert_eq!(TAGS.map(|tag| cluster.owner(tag)), [0; 3]);
    cluster
}

pub fn set_node_timeout(nodes: &[Server], ms: u64) {
    for node in nodes {
        node.client()
            .ok(format!("CONFIG SET cluster-node-timeout {ms}"));
    }
}

pub fn tagged_keys() -> impl Iterator<Item = String> {
    TAGS.iter().flat_map(|tag| numbered(tag, 6))
}

/// Nobody waits, each key is on the node that owns its slot and can be found there, and each
/// replica equals its primary. `shards` are the indices of primaries and their replicas.
#[track_caller]
pub fn assert_sound(cluster: &Cluster, shards: [(usize, usize); 3]) {
    cluster.nodes.iter().for_each(assert_nobody_waits);
    for (primary, replica) in shards {
        let (primary, replica) = (&cluster.nodes[primary], &cluster.nodes[replica]);
        primary.assert_mirrored_by(replica);
        for (key, expiry) in primary.content().1 {
            let found = matches!(expiry, Reply::Int(at) if at != -2);
            assert!(found, "{}: {expiry}", key.escape_ascii());
        }
    }
}

/// Some servers hide such keys from `KEYS`.
#[track_caller]
pub fn assert_slot_is_empty(cluster: &Cluster, node: usize, slot: u16) {
    for node in [node, node + 3] {
        let mut client = cluster.nodes[node].client();
        wait_until("the old owner has no key of the slot", || {
            client.call(format!("CLUSTER COUNTKEYSINSLOT {slot}")) == 0
        });
    }
}

/// `move_slot` moves the slot of `{b}` from node 0 to node 1.
pub fn readers_parked_on_a_moving_slot_are_sent_on(cluster: &Cluster, move_slot: impl Fn()) {
    let source = &cluster.nodes[0];
    write_every_effect(source, "{b}");
    let mut client = source.client();
    let orphan = lease(&mut client, "{b}orphan");
    let (holder, first) = park_behind_bound_lease(source, "{b}bound");
    // This one has no marker, and its policy will call for one when its turn comes.
    client.ok("CG.POLICY SET {b}bare MARKERS no");
    let (bare_holder, bare) = park_behind_bound_lease(source, "{b}bare");
    client.call("CG.POLICY DEL {b}bare");
    // This one waits only for a place under the ceiling.
    client.ok("CG.POLICY SET * MAXLOADS 1");
    let second = park(source, "{b}queued");
    let keys = source.content().1.len() as i64;

    move_slot();
    drop((holder, bare_holder));
    client.call("CG.POLICY DEL *");
    for mut waiter in [first, bare, second] {
        assert_eq!(status(&waiter.read()), "busy");
    }
    refuse(
        &mut client,
        format!("CG.FILL {{b}}orphan {orphan} v"),
        "MOVED",
    );
    assert_slot_is_empty(cluster, 0, cluster.slot("{b}"));

    let mut target = cluster.nodes[1].client();
    assert_eq!(target.call("DBSIZE"), keys);
    expect(&mut target, "CG.GET {b}:absent", "[null, nil, nil]");
    expect(&mut target, format!("CG.FILL {{b}}orphan {orphan} v"), "0");
    lease(&mut target, "{b}bound");
    for (node, nulls) in [(0, "0"), (1, "2")] {
        wait_for_info(&cluster.nodes[node], "cacheguard_null_markers", nulls);
    }
    assert_sound(cluster, AS_FORMED);
}
