//! Redis Cluster: three primaries with a replica each, moving slots and failing over.

use cacheguard_harness::{Builder, Cluster, Reply, Server, wait_for, wait_until};

use crate::support::*;
use crate::topology::*;
use crate::traffic::Traffic;

/// Hash tags whose slots all start on node 0.
const TAGS: [&str; 3] = ["{b}", "{f}", "{j}"];

/// A cluster that fails over only when it is told to, however slow the machine.
fn steady(builder: Builder) -> Cluster {
    let cluster = Cluster::with_replicas(builder);
    set_node_timeout(&cluster.nodes, 600_000);
    assert_eq!(TAGS.map(|tag| cluster.owner(tag)), [0; 3]);
    cluster
}

fn set_node_timeout(nodes: &[Server], ms: u64) {
    for node in nodes {
        node.client()
            .ok(format!("CONFIG SET cluster-node-timeout {ms}"));
    }
}

fn tagged_keys() -> impl Iterator<Item = String> {
    TAGS.iter().flat_map(|tag| numbered(tag, 6))
}

/// Nobody waits, each key is on the node that owns its slot and can be found there, and each
/// replica equals its primary. `shards` are the indices of primaries and their replicas.
#[track_caller]
fn assert_sound(cluster: &Cluster, shards: [(usize, usize); 3]) {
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

const AS_FORMED: [(usize, usize); 3] = [(0, 3), (1, 4), (2, 5)];

/// Some servers hide such keys from `KEYS`.
#[track_caller]
fn assert_slot_is_empty(cluster: &Cluster, node: usize, slot: u16) {
    for node in [node, node + 3] {
        let mut client = cluster.nodes[node].client();
        wait_until("the old owner has no key of the slot", || {
            client.call(format!("CLUSTER COUNTKEYSINSLOT {slot}")) == 0
        });
    }
}

fn lacks_atomic_migration() -> bool {
    let server = Server::builder().config("cluster-enabled yes").start();
    let help = server.client().call("CLUSTER HELP").to_string();
    let lacks = !help.contains("MIGRATESLOTS") && !help.contains("MIGRATION");
    if lacks {
        not_run("this server has no atomic slot migration");
    }
    lacks
}

/// Valkey has the source push the slot, and Redis has the target pull it.
fn move_slot_atomically(
    cluster: &Cluster,
    (tag, from, to): (&str, usize, usize),
    meanwhile: impl FnOnce(),
) {
    let (mut source, mut target) = (cluster.nodes[from].client(), cluster.nodes[to].client());
    let (help, slot) = (source.call("CLUSTER HELP").to_string(), cluster.slot(tag));
    if help.contains("MIGRATESLOTS") {
        let target = cluster.id(to);
        source.ok(format!(
            "CLUSTER MIGRATESLOTS SLOTSRANGE {slot} {slot} NODE {target}"
        ));
    } else {
        // It is refused while an earlier migration is being tidied away.
        wait_until("the migration begins", || {
            let task = target.call(format!("CLUSTER MIGRATION IMPORT {slot} {slot}"));
            matches!(task, Reply::Bulk(_))
        });
    }
    meanwhile();
    wait_until("the slot has moved", || {
        let moved = matches!(source.call(format!("EXISTS {tag}")), Reply::Error(_));
        moved && target.call(format!("EXISTS {tag}")) == 0
    });
}

#[test]
fn commands_are_routed_by_their_keys_and_every_shard_is_mirrored() {
    let cluster = steady(Server::builder());
    for tag in ["{b}", "{c}", "{d}"] {
        write_every_effect(&cluster.nodes[cluster.owner(tag)], tag);
    }
    let mut stranger = cluster.nodes[1].client();
    for command in [
        "CG.GET {b}",
        "CG.MGET {b}1 {b}2",
        "CG.PEEK {b}",
        "CG.FILL {b} token v",
        "CG.FILLNULL {b} token",
        "CG.FAIL {b} token",
        "CG.RENEW {b} token",
        "CG.SET {b} v",
        "CG.SETNULL {b}",
        "CG.EXPIRE {b} EX 1",
        "CG.DEL {b}",
        "CG.MARK {b} NULL",
    ] {
        refuse(&mut stranger, command, "MOVED");
    }
    refuse(&mut cluster.nodes[0].client(), "CG.MGET b f", "CROSSSLOT");
    assert_sound(&cluster, AS_FORMED);

    let mut replica = cluster.nodes[3].client();
    replica.ok("READONLY");
    expect(&mut replica, "CG.PEEK {b}:filled", "v");
    refuse(&mut replica, "CG.GET {b}:filled", "MOVED");
}

#[test]
fn a_fill_that_frees_a_place_for_other_slots_leaves_each_marker_in_its_own() {
    let builder = Server::builder()
        .config("appendonly yes")
        .config("appendfsync no");
    let mut cluster = steady(builder);
    let node = &cluster.nodes[0];
    let mut client = node.client();
    client.ok("CG.POLICY SET * MAXLOADS 1");
    let held = lease(&mut client, "{b}first");
    let mut waiters = ["{f}1", "{j}1", "{b}1", "{f}2"]
        .map(|key| (key, park(node, &format!("{key} LEASE 600000"))));
    expect(&mut client, format!("CG.FILL {{b}}first {held} v"), "1");
    token(&waiters[0].1.read(), "load");
    // The other three get their leases at once, and their markers replicate as one transaction.
    client.ok("CG.POLICY SET * MAXLOADS 10");
    for (key, waiter) in &mut waiters[1..] {
        token(&waiter.read(), "load");
        assert!(client.call(format!("PTTL {key}")).int() > 500_000);
    }
    assert_sound(&cluster, AS_FORMED);

    let content = node.content();
    assert_eq!(content.1.len(), 5);
    cluster.nodes[0].restart();
    wait_until("the node is back with the same keys", || {
        cluster.nodes[0].content() == content
    });
}

/// `move_slot` moves the slot of `{b}` from node 0 to node 1.
fn readers_parked_on_a_moving_slot_are_sent_on(cluster: &Cluster, move_slot: impl Fn()) {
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

#[test]
fn readers_parked_on_a_slot_that_moves_key_by_key_are_sent_on() {
    let cluster = steady(Server::builder());
    let slot = cluster.slot("{b}");
    readers_parked_on_a_moving_slot_are_sent_on(&cluster, || cluster.move_slot(slot, 0, 1));
}

#[test]
fn a_reshard_under_load_strands_nobody_and_leaves_nothing_stale() {
    let cluster = steady(Server::builder());
    let traffic = Traffic::start(&cluster.nodes[..3], tagged_keys());
    for (from, to) in [(0, 1), (1, 2), (2, 0)] {
        for tag in TAGS {
            cluster.move_slot(cluster.slot(tag), from, to);
            traffic.run_for(50);
        }
    }
    traffic.finish(|line| cluster.call(line));
    for tag in TAGS {
        assert_slot_is_empty(&cluster, 1, cluster.slot(tag));
        assert_slot_is_empty(&cluster, 2, cluster.slot(tag));
    }
    assert_sound(&cluster, AS_FORMED);
}

#[test]
fn atomic_slot_migration_carries_markers_and_is_safe_under_load() {
    if lacks_atomic_migration() {
        return;
    }
    let cluster = steady(Server::builder());
    readers_parked_on_a_moving_slot_are_sent_on(&cluster, || {
        move_slot_atomically(&cluster, ("{b}", 0, 1), || {});
    });

    let traffic = Traffic::start(&cluster.nodes[..3], tagged_keys());
    let moves = [("{f}", 0, 2), ("{b}", 1, 0), ("{j}", 0, 1), ("{f}", 2, 0)];
    for (tag, from, to) in moves {
        move_slot_atomically(&cluster, (tag, from, to), || {});
        traffic.run_for(100);
        assert_slot_is_empty(&cluster, from, cluster.slot(tag));
    }
    traffic.finish(|line| cluster.call(line));
    assert_sound(&cluster, AS_FORMED);
}

#[test]
fn leases_that_pass_on_in_several_slots_at_once_do_not_upset_an_atomic_migration() {
    if lacks_atomic_migration() {
        return;
    }
    let cluster = steady(Server::builder());
    let source = &cluster.nodes[0];
    let (mut client, mut holder) = (source.client(), source.client());
    let mut waiters = ["{f}k", "{b}k", "{j}k"].map(|key| {
        let lease = holder.call(format!("CG.GET {key} BOUND LEASE 600000"));
        token(&lease, "load");
        park(source, &format!("{key} LEASE 900000"))
    });
    // A slow snapshot, so that the new markers follow it as one transaction over three slots.
    client.ok("CONFIG SET rdb-key-save-delay 1000000");
    let forks = client.info_int("total_forks");
    let mut answers = Vec::new();
    move_slot_atomically(&cluster, ("{b}", 0, 1), || {
        wait_until("the snapshot begins", || {
            client.info_int("total_forks") > forks
        });
        drop(holder);
        answers.extend(waiters.iter_mut().map(|waiter| status(&waiter.read())));
    });
    assert_eq!(client.info_int("total_forks"), forks + 1, "it was retried");
    // On a very slow machine the slot has gone first, and its reader is told to retry.
    let renewed = cluster.call("PTTL {b}k").int() > 700_000;
    assert_eq!(
        answers,
        ["load", if renewed { "load" } else { "busy" }, "load"]
    );
    assert_slot_is_empty(&cluster, 0, cluster.slot("{b}"));
    assert_eq!(cluster.nodes[1].client().call("DBSIZE"), 1);
    assert_sound(&cluster, AS_FORMED);
}

#[test]
fn a_slot_that_is_lost_and_regained_takes_no_old_fill() {
    let cluster = Cluster::start(Server::builder());
    set_node_timeout(&cluster.nodes, 600_000);
    let mut client = cluster.nodes[0].client();
    let (slot, old) = (cluster.slot("b"), lease(&mut client, "b"));
    // A node that claims a slot with a newer epoch makes its owner drop the keys, on Redis 7.0
    // without any event.
    for node in [1, 0] {
        let mut claimant = cluster.nodes[node].client();
        claimant.call("CLUSTER BUMPEPOCH");
        claimant.ok(format!("CLUSTER SETSLOT {slot} NODE {}", cluster.id(node)));
        let mut loser = cluster.nodes[1 - node].client();
        wait_until("the slot changes hands", || {
            matches!(loser.call("EXISTS b"), Reply::Error(_))
        });
    }
    expect(&mut client, format!("CG.FILL b {old} v"), "0");
    expect(&mut client, "EXISTS b", "0");
}

#[test]
fn a_primary_killed_with_readers_parked_is_replaced_by_its_replica() {
    let mut cluster = steady(Server::builder());
    write_every_effect(&cluster.nodes[0], "{b}");
    let orphan = lease(&mut cluster.nodes[0].client(), "{b}k");
    let mut waiters = [(); 3].map(|()| park(&cluster.nodes[0], "{b}k"));
    cluster.nodes[0].assert_mirrored_by(&cluster.nodes[3]);
    let content = cluster.nodes[0].content();

    cluster.nodes[0].kill();
    assert!(waiters.iter_mut().all(|waiter| waiter.try_read().is_err()));
    set_node_timeout(&cluster.nodes[1..], 2000);
    wait_for_info(&cluster.nodes[3], "role", "master");
    set_node_timeout(&cluster.nodes[1..], 600_000);
    wait_until("the new primary serves the same keys", || {
        cluster.nodes[3].content() == content
    });
    let mut client = cluster.nodes[3].client();
    let token = lease(&mut client, "{b}k");
    expect(&mut client, format!("CG.FILL {{b}}k {orphan} old"), "0");
    expect(&mut client, format!("CG.FILL {{b}}k {token} new"), "1");

    cluster.nodes[0].restart();
    assert_sound(&cluster, [(3, 0), (1, 4), (2, 5)]);
}

#[test]
fn a_manual_failover_ends_every_wait_at_once_and_is_safe_under_load() {
    let cluster = steady(Server::builder());
    let fail_over = |from: usize, to: usize| {
        cluster.nodes[from].wait_for_replica(&cluster.nodes[to]);
        let mut heir = cluster.nodes[to].client();
        // An attempt gives up after five seconds, which is about a thousand polls.
        let mut attempts = 0..;
        wait_for("the replica takes over", || {
            if attempts.next()? % 1000 == 0 {
                heir.call("CLUSTER FAILOVER");
            }
            (heir.call("ROLE").items()[0] == "master").then_some(())
        });
        wait_for_info(&cluster.nodes[from], "role", "slave");
    };
    lease(&mut cluster.nodes[0].client(), "{b}k");
    let mut waiter = park(&cluster.nodes[0], "{b}k");
    fail_over(0, 3);
    match waiter.read() {
        Reply::Error(error) => assert!(error.starts_with("UNBLOCKED"), "{error}"),
        reply => assert_eq!(status(&reply), "busy"),
    }

    let traffic = Traffic::start(&cluster.nodes, tagged_keys());
    fail_over(3, 0);
    traffic.finish(|line| cluster.call(line));
    assert_sound(&cluster, AS_FORMED);
}

#[test]
fn a_cluster_that_goes_down_and_recovers_strands_nobody() {
    let node = Server::builder().config("cluster-enabled yes").start();
    let mut client = node.client();
    let mut change = |command, state| {
        client.ok(command);
        wait_until("the cluster's state changes", || {
            client.call("CLUSTER INFO").text().contains(state)
        });
    };
    change("CLUSTER ADDSLOTSRANGE 0 16383", "state:ok");
    let mut loader = node.client();
    let token = lease(&mut loader, "k");
    let mut waiter = park(&node, "k");
    change("CLUSTER DELSLOTS 0", "state:fail");
    // Redis ends the wait, and Valkey lets it go on.
    let waits_on = loader.info("valkey_version").is_some();
    if !waits_on {
        assert!(waiter.read().error().starts_with("CLUSTERDOWN"));
        assert_nobody_waits(&node);
    }
    change("CLUSTER ADDSLOTS 0", "state:ok");
    expect(&mut loader, format!("CG.FILL k {token} v"), "1");
    if waits_on {
        assert_eq!(waiter.read().to_string(), "[hit, v, nil]");
    }
}

#[test]
fn a_list_moves_atomically_to_a_node_with_a_smaller_limit() {
    if lacks_atomic_migration() {
        return;
    }
    let cluster = Cluster::start(Server::builder());
    let (mut source, mut target) = (cluster.nodes[0].client(), cluster.nodes[1].client());
    target.ok("CONFIG SET cacheguard.max-filter-bytes 1kb");
    let token = source.call("CG.BF.BEGIN ids:{b} 0.01 10000").text();
    source.call("CG.BF.ADD ids:{b} 7").int();
    source.ok(format!("CG.BF.COMMIT ids:{{b}} {token}"));
    let digest = source.call("DEBUG DIGEST-VALUE ids:{b}");
    move_slot_atomically(&cluster, ("{b}", 0, 1), || {});
    assert_eq!(target.call("DEBUG DIGEST-VALUE ids:{b}"), digest);
}
