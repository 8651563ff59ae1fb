//! Values that may have missed an invalidation: after a restart, a failover or `CG.RECONFIRM`.

use cacheguard_harness::{Builder, Client, Cluster, Server, wait_until};

use crate::support::*;
use crate::topology::rewrite_aof;

const AOF: &[u8] = include_bytes!("../fixtures/unconfirmed-v1.aof");

fn store_each_kind(client: &mut Client) {
    client.ok("SET value old EX 1000");
    client.ok("CG.SET tagged old TAGS t");
    client.ok("CG.SETNULL null");
    client.ok("CG.SETNULL tagged-null TAGS t");
}

#[track_caller]
fn assert_unconfirmed_until_reloaded(client: &mut Client) {
    let expiry = client.call("PEXPIRETIME value");
    expect(client, "GET value", "old");
    for key in ["value", "tagged"] {
        expect(client, format!("CG.PEEK {key}"), "old");
        expect(client, format!("CG.READ {key}"), "[ask, old, nil]");
    }
    let tokens = ["value", "tagged"]
        .map(|key| (key, token(&client.call(format!("CG.GET {key}")), "refresh")));
    expect(client, "CG.EXPIRE value EX 5000 FRESH", "0");
    assert_eq!(client.call("PEXPIRETIME value"), expiry);
    for (key, token) in tokens {
        expect(client, format!("CG.GET {key}"), "[stale, old, nil]");
        expect(client, format!("CG.FILL {key} {token} new TAGS {key}"), "1");
        expect(client, format!("CG.READ {key}"), "new");
    }
    for key in ["null", "tagged-null"] {
        let token = lease(client, key);
        expect(client, format!("CG.FILLNULL {key} {token}"), "1");
        expect(client, format!("CG.READ {key}"), "[null, nil, nil]");
    }
    wait_until("the state has gone", || stat(client, "unconfirmed") == 0);
}

fn restarted_from_a_snapshot(builder: Builder) -> Server {
    let mut server = builder.start();
    let mut client = server.client();
    store_each_kind(&mut client);
    client.ok("SAVE");
    server.restart();
    server
}

#[test]
fn a_snapshot_brings_back_no_hit_unless_it_is_trusted() {
    let server = restarted_from_a_snapshot(Server::builder());
    assert_unconfirmed_until_reloaded(&mut server.client());
    wait_until("the log says why", || {
        server.log().contains("loaded from a snapshot")
    });
    for line in ["cacheguard.trust-snapshots yes", "appendonly yes"] {
        let server = restarted_from_a_snapshot(Server::builder().config(line));
        expect(&mut server.client(), "CG.READ value", "old");
    }
}

#[test]
fn a_promotion_starts_it_only_if_the_link_was_down() {
    for (kills, trusts) in [(true, false), (true, true), (false, false)] {
        let mut primary = Server::start();
        let replica = primary.replica(Server::builder());
        let mut client = replica.client();
        store_each_kind(&mut primary.client());
        primary.wait_for_replica(&replica);
        if trusts {
            client.ok("CONFIG SET cacheguard.trust-failovers yes");
        }
        if kills {
            primary.kill();
            wait_until("the link is down", || {
                client.info("master_link_status").unwrap() == "down"
            });
        } else {
            // The link must not have been silent for long, however slow the machine.
            primary.client().ok("SET value old EX 1000");
        }
        client.ok("REPLICAOF NO ONE");
        match kills && !trusts {
            true => assert_unconfirmed_until_reloaded(&mut client),
            false => expect(&mut client, "CG.READ value", "old"),
        }
    }
}

#[test]
fn a_busy_link_that_has_fallen_silent_counts_as_down() {
    let primary = Server::builder()
        .config("repl-ping-replica-period 50")
        .start();
    let replica = primary.replica(Server::builder());
    store_each_kind(&mut primary.client());
    let (mut writer, began) = (primary.client(), std::time::Instant::now());
    wait_until("the link has been busy for some seconds", || {
        writer.ok("SET counter 1");
        began.elapsed().as_secs() >= 4
    });
    writer.call("DEL counter");
    primary.wait_for_replica(&replica);
    let mut client = replica.client();
    wait_until("the link is silent", || {
        client.info_int("master_last_io_seconds_ago") >= 3
    });
    client.ok("REPLICAOF NO ONE");
    assert_unconfirmed_until_reloaded(&mut client);
}

#[test]
fn a_planned_failover_in_a_cluster_keeps_the_hits() {
    let cluster = Cluster::with_replicas(Server::builder());
    assert_eq!(cluster.call("CG.SET k v"), "OK");
    let owner = cluster.owner("k");
    cluster.fail_over(owner, owner + 3);
    assert_eq!(cluster.call("CG.READ k"), "v");
}

#[test]
fn sixteen_are_reloaded_at_once_unless_a_ceiling_says_otherwise() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET capped: MAXLOADS 20");
    for (prefix, leases) in [("free", 16), ("capped", 20)] {
        client.pipeline((0..50).map(|n| format!("SET {prefix}:{n} old")));
        client.ok(format!("CG.RECONFIRM {prefix}:"));
        let replies = client.pipeline((0..50).map(|n| format!("CG.GET {prefix}:{n} LEASE 600000")));
        assert!(
            replies[leases..]
                .iter()
                .all(|reply| status(reply) == "stale")
        );
        let last = token(&replies[leases - 1], "refresh");
        expect(
            &mut client,
            format!("CG.FILL {prefix}:{} {last} new", leases - 1),
            "1",
        );
        assert_eq!(
            status(&client.call(format!("CG.GET {prefix}:49 LEASE 600000"))),
            "refresh"
        );
    }
}

#[test]
fn reconfirming_a_prefix_voids_its_loads_and_leaves_other_keys_alone() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("MSET a:value old b:value old");
    let [inside, outside] = ["a:1", "b:1"].map(|key| lease(&mut client, key));
    client.ok("CG.RECONFIRM a:*");
    expect(&mut client, format!("CG.FILL a:1 {inside} old"), "0");
    expect(&mut client, format!("CG.FILL b:1 {outside} v"), "1");
    expect(&mut client, "CG.READ b:value", "old");
    client.call("CG.SET a:value new NX");
    expect(&mut client, "CG.READ a:value", "[ask, old, nil]");
    client.ok("CG.TRUST");
    expect(&mut client, "CG.READ a:value", "old");
    refuse(&mut client, "CG.RECONFIRM a*b", "*");
    refuse(
        &mut client,
        "CG.MARKUNCONFIRMED BEGIN 1 a:",
        "for replication",
    );
}

#[test]
fn a_write_confirms_only_its_own_database_and_a_swap_confirms_nothing() {
    let server = Server::start();
    let (mut client, mut other) = (server.client(), server.client());
    other.ok("SELECT 1");
    client.ok("SET k old");
    client.ok("CG.RECONFIRM");
    other.ok("SET k new");
    expect(&mut other, "CG.READ k", "new");
    expect(&mut client, "CG.READ k", "[ask, old, nil]");
    client.ok("SWAPDB 0 1");
    expect(&mut other, "CG.READ k", "[ask, old, nil]");
}

#[test]
fn the_state_takes_under_eight_bytes_a_key_and_goes_with_the_keys() {
    const KEYS: i64 = 150_000;
    let server = Server::start();
    let mut client = server.client();
    client.ok(format!("DEBUG POPULATE {KEYS}"));
    client.ok("DEBUG RELOAD");
    let before = client.info_int("used_memory");
    client.ok("CG.RECONFIRM");
    wait_until("every key is counted", || {
        stat(&mut client, "unconfirmed") == KEYS
    });
    let bytes = client.info_int("used_memory") - before;
    assert!(bytes <= 8 * KEYS, "{bytes} bytes");
    client.pipeline((1..KEYS).map(|n| format!("DEL key:{n}")));
    wait_until("one is left", || stat(&mut client, "unconfirmed") == 1);
    expect(&mut client, "CG.READ key:0", "[ask, value:0, nil]");
    client.call("PEXPIRE key:0 1");
    wait_until("the state has gone", || {
        stat(&mut client, "unconfirmed") == 0
    });
}

#[test]
fn the_state_reaches_old_and_new_replicas_and_outlasts_a_planned_failover() {
    let primary = Server::start();
    let early = primary.replica(Server::builder());
    let mut client = primary.client();
    store_each_kind(&mut client);
    client.ok("CG.RECONFIRM");
    client.ok("SET written new");
    let late = primary.replica(Server::builder());
    for replica in [&early, &late] {
        wait_until("the replica doubts the value", || {
            replica.client().call("CG.READ value") != "old"
        });
    }
    primary.wait_for_replica(&early);
    expect(&mut early.client(), "CG.READ written", "new");
    early.client().ok("REPLICAOF NO ONE");
    assert_unconfirmed_until_reloaded(&mut early.client());
    assert_unconfirmed_until_reloaded(&mut client);
    wait_until("the late replica's state has gone too", || {
        stat(&mut late.client(), "unconfirmed") == 0
    });
}

#[test]
fn a_replica_that_restarts_and_catches_up_doubts_nothing() {
    let primary = Server::start();
    let mut replica = primary.replica(Server::builder());
    store_each_kind(&mut primary.client());
    primary.wait_for_replica(&replica);
    replica.client().ok("SAVE");
    replica.restart();
    primary.wait_for_replica(&replica);
    expect(&mut replica.client(), "CG.READ value", "old");
}

#[test]
fn the_state_is_kept_in_the_aof_through_a_rewrite() {
    for rewrites in [false, true] {
        let builder = Server::builder().config("appendonly yes\nappendfsync always");
        let mut server = builder.start();
        let mut client = server.client();
        store_each_kind(&mut client);
        client.ok("CG.RECONFIRM");
        if rewrites {
            rewrite_aof(&server);
        }
        server.restart();
        assert_unconfirmed_until_reloaded(&mut server.client());
    }
}

#[test]
fn an_aof_of_format_1_loads() {
    let builder = Server::builder().config("appendonly yes");
    let server = builder.file("appendonly.aof", AOF).start();
    let mut client = server.client();
    expect(&mut client, "CG.READ a:1", "[ask, old, nil]");
    expect(&mut client, "CG.READ a:2", "new");
    expect(&mut client, "CG.READ b:1", "old");
}
