//! Slots that move whole, as they can from Redis 8.4 and Valkey 9.

use cacheguard_harness::{Cluster, Server, wait_until};
use libtest_mimic::Trial;

use crate::needs::{ATOMIC_MIGRATION, needing};
use crate::sharding::*;
use crate::support::*;
use crate::tag_traffic::{invalidate, with_tag_traffic};
use crate::traffic::Traffic;

pub fn tests() -> Vec<Trial> {
    needing!(
        ATOMIC_MIGRATION,
        atomic_slot_migration_carries_markers_and_is_safe_under_load,
        leases_that_pass_on_in_several_slots_at_once_do_not_upset_an_atomic_migration,
        a_followers_heartbeats_do_not_upset_an_atomic_migration,
        a_list_moves_atomically_to_a_node_with_a_smaller_limit,
        no_old_tagged_value_is_served_while_slots_move_atomically,
        a_tag_that_is_invalidated_during_the_snapshot_does_not_come_back_with_the_slot,
    )
}

fn atomic_slot_migration_carries_markers_and_is_safe_under_load() {
    let cluster = steady(Server::builder());
    readers_parked_on_a_moving_slot_are_sent_on(&cluster, || {
        cluster.move_slot_atomically(cluster.slot("{b}"), 0, 1, || {});
    });

    let traffic = Traffic::start(&cluster.nodes[..3], tagged_keys());
    let moves = [("{f}", 0, 2), ("{b}", 1, 0), ("{j}", 0, 1), ("{f}", 2, 0)];
    for (tag, from, to) in moves {
        cluster.move_slot_atomically(cluster.slot(tag), from, to, || {});
        traffic.run_for(100);
        assert_slot_is_empty(&cluster, from, cluster.slot(tag));
    }
    traffic.finish(|line| cluster.call(line));
    assert_sound(&cluster, AS_FORMED);
}

fn a_followers_heartbeats_do_not_upset_an_atomic_migration() {
    let cluster = steady(Server::builder());
    let mut client = cluster.nodes[0].client();
    client.ok("SET {b}k v");
    client.ok("CONFIG SET rdb-key-save-delay 1000000");
    let forks = client.info_int("total_forks");
    cluster.move_slot_atomically(cluster.slot("{b}"), 0, 1, || {
        wait_until("the snapshot begins", || {
            client.info_int("total_forks") > forks
        });
        // One of the names hashes to the slot that moves.
        for name in ["shop", "b"] {
            client.ok(format!("CG.HEARTBEAT {name} LAG 0 LISTS ids:{{}}"));
        }
    });
    assert_eq!(client.info_int("total_forks"), forks + 1, "it was retried");
    assert_eq!(cluster.call("GET {b}k"), "v");
}

fn leases_that_pass_on_in_several_slots_at_once_do_not_upset_an_atomic_migration() {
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
    cluster.move_slot_atomically(cluster.slot("{b}"), 0, 1, || {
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

fn a_list_moves_atomically_to_a_node_with_a_smaller_limit() {
    let cluster = Cluster::start(Server::builder());
    let (mut source, mut target) = (cluster.nodes[0].client(), cluster.nodes[1].client());
    target.ok("CONFIG SET cacheguard.max-filter-bytes 1kb");
    let token = source.call("CG.BF.BEGIN ids:{b} 0.01 10000").text();
    source.call("CG.BF.ADD ids:{b} 7").int();
    source.ok(format!("CG.BF.COMMIT ids:{{b}} {token}"));
    let digest = source.call("DEBUG DIGEST-VALUE ids:{b}");
    cluster.move_slot_atomically(cluster.slot("{b}"), 0, 1, || {});
    assert_eq!(target.call("DEBUG DIGEST-VALUE ids:{b}"), digest);
}

fn no_old_tagged_value_is_served_while_slots_move_atomically() {
    let cluster = steady(Server::builder());
    with_tag_traffic(&cluster, |run_for| {
        for (tag, from, to) in [("{f}", 0, 2), ("{b}", 0, 1), ("{f}", 2, 1)] {
            cluster.move_slot_atomically(cluster.slot(tag), from, to, || {});
            run_for(5);
        }
    });
    assert_sound(&cluster, AS_FORMED);
}

fn a_tag_that_is_invalidated_during_the_snapshot_does_not_come_back_with_the_slot() {
    let cluster = steady(Server::builder());
    let (source, target) = (
        &mut cluster.nodes[0].client(),
        &mut cluster.nodes[1].client(),
    );
    for n in 0..3 {
        source.ok(format!("CG.SET {{b}}{n} old TAGS gone"));
    }
    source.ok("CG.SET {b}kept v TAGS kept");
    // So slow a snapshot that it writes some values long after the call.
    source.ok("CONFIG SET rdb-key-save-delay 700000");
    let forks = source.info_int("total_forks");
    cluster.move_slot_atomically(cluster.slot("{b}"), 0, 1, || {
        wait_until("the snapshot begins", || {
            source.info_int("total_forks") > forks
        });
        invalidate(source, "TAGS gone");
        // These reach the source over the bus, so it replicates them from its timer.
        (0..20).for_each(|n| invalidate(target, &format!("TAGS other:{n}")));
    });
    assert_eq!(source.info_int("total_forks"), forks + 1, "it was retried");
    for n in 0..3 {
        expect(target, format!("CG.PEEK {{b}}{n}"), "nil");
    }
    expect(target, "CG.READ {b}kept", "v");
    wait_until("the sweep is done", || stat(target, "tagged_values") == 1);
    assert_sound(&cluster, AS_FORMED);
}
