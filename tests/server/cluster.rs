//! Redis Cluster: three primaries with a replica each, moving slots and failing over.

use cacheguard_harness::{Cluster, Reply, Server, wait_until};

use crate::sharding::*;
use crate::support::*;
use crate::topology::*;
use crate::traffic::Traffic;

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
    lease(&mut cluster.nodes[0].client(), "{b}k");
    let mut waiter = park(&cluster.nodes[0], "{b}k");
    cluster.fail_over(0, 3);
    match waiter.read() {
        Reply::Error(error) => assert!(error.starts_with("UNBLOCKED"), "{error}"),
        reply => assert_eq!(status(&reply), "busy"),
    }

    let traffic = Traffic::start(&cluster.nodes, tagged_keys());
    cluster.fail_over(3, 0);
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
fn a_primary_that_joins_takes_over_slots_with_their_values_and_markers() {
    let mut cluster = steady(Server::builder());
    write_every_effect(&cluster.nodes[0], "{b}");
    let content = cluster.nodes[0].content();
    let new = cluster.add_primary();
    cluster.move_slots(3250..=3349, 0, new);
    assert_eq!(cluster.owner("{b}"), new);
    assert_eq!(cluster.nodes[new].content().1.len(), content.1.len());
    assert_eq!(
        cluster.call("CG.GET {b}:absent").to_string(),
        "[null, nil, nil]"
    );
    assert_slot_is_empty(&cluster, 0, cluster.slot("{b}"));
}
