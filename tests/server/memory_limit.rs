//! `maxmemory`, and the server's other ways of managing a marker's memory.

use cacheguard_harness::{Client, Server, wait_until};

use crate::support::*;
use crate::topology::*;
use crate::traffic::Traffic;

/// Writes `count` values of a kilobyte.
fn stuff(client: &mut Client, prefix: &str, count: usize) {
    let value = "x".repeat(1000);
    client.pipeline(numbered(prefix, count).map(|key| format!("CG.SET {key} {value}")));
}

fn write_nulls(client: &mut Client, count: usize) {
    client.pipeline(numbered("absent", count).map(|key| format!("CG.SETNULL {key} EX 300")));
}

fn count_markers(client: &mut Client) -> i64 {
    let found = client.call("SCAN 0 COUNT 1000000 MATCH absent*");
    found.items()[1].items().len() as i64
}

#[test]
fn when_memory_is_full_reads_and_leases_work_and_fills_only_answer() {
    let primary = Server::start();
    let replica = primary.replica(Server::builder());
    let mut client = primary.client();
    client.ok("CG.SET warm v");
    client.ok("CONFIG SET maxmemory-policy noeviction maxmemory 1");
    refuse(&mut client, "SET plain v", "OOM");
    refuse(&mut client, "CG.SET plain v", "OOM");
    expect(&mut client, "CG.GET warm", "[hit, v, nil]");
    for (fill, value, answer) in [
        ("CG.FILL", "v", "[hit, v, nil]"),
        ("CG.FILLNULL", "", "[null, nil, nil]"),
    ] {
        let token = lease(&mut client, "k");
        let mut waiter = park(&primary, "k");
        expect(&mut client, format!("{fill} k {token} {value}"), "0");
        assert_eq!(waiter.read().to_string(), answer);
        expect(&mut client, "EXISTS k", "0");
    }
    client.ok("CG.SETNULL warm");
    expect(&mut client, "DBSIZE", "0");

    client.ok("CONFIG SET maxmemory 0");
    let token = lease(&mut client, "k");
    expect(&mut client, format!("CG.FILL k {token} v"), "1");
    assert_nobody_waits(&primary);
    primary.assert_mirrored_by(&replica);
}

#[test]
fn fills_cannot_push_memory_far_past_the_limit_when_nothing_can_be_evicted() {
    for policy in ["noeviction", "volatile-lru"] {
        let server = Server::start();
        let mut client = server.client();
        let limit = client.info_int("used_memory") + 1_000_000;
        client.ok("CG.POLICY SET * TTL never MARKERS no");
        client.ok(format!(
            "CONFIG SET maxmemory {limit} maxmemory-policy {policy}"
        ));
        let value = "x".repeat(10_000);
        for key in numbered("k", 400) {
            let token = lease(&mut client, &key);
            client.call(format!("CG.FILL {key} {token} {value}")).int();
        }
        assert!(stat(&mut client, "fills") > 10, "{policy}");
        assert!(client.info_int("used_memory") < limit * 11 / 10, "{policy}");
    }
}

fn eviction_under_load_does_no_harm(policy: &str) {
    let primary = Server::builder()
        .config(format!("maxmemory-policy {policy}"))
        .config("repl-backlog-size 16kb")
        .start();
    let replica = primary.replica(Server::builder());
    let mut client = primary.client();
    let limit = client.info_int("used_memory") + 3_000_000;
    client.ok(format!("CONFIG SET maxmemory {limit}"));
    write_nulls(&mut client, 500);
    let traffic = Traffic::start([&primary], numbered("k", 50));
    for round in 0..30 {
        stuff(&mut client, &format!("filler{round}:"), 200);
        traffic.run_for(10);
    }
    assert!(client.info_int("evicted_keys") > 1000);

    // A server that is full but can evict still stores fills.
    let fills = stat(&mut client, "fills");
    wait_until("fills are stored", || {
        stat(&mut client, "fills") > fills + 20
    });
    client.ok("CONFIG SET maxmemory 0");
    traffic.finish(|line| client.call(line));
    client.pipeline(numbered("k", 50).map(|key| format!("DEL {key}")));
    let nulls = count_markers(&mut client).to_string();
    primary.assert_mirrored_by(&replica);
    for server in [&primary, &replica] {
        wait_for_info(server, "cacheguard_null_markers", &nulls);
        assert_nobody_waits(server);
    }
}

#[test]
fn lru_eviction_under_load_does_no_harm() {
    eviction_under_load_does_no_harm("allkeys-lru");
}

#[test]
fn lfu_eviction_under_load_does_no_harm() {
    eviction_under_load_does_no_harm("allkeys-lfu");
}

#[test]
fn an_evicted_marker_voids_its_flight_and_the_waiters_are_still_answered() {
    let server = Server::start();
    let mut client = server.client();
    let token = lease(&mut client, "k");
    let mut waiter = park(&server, "k");
    client.ok("CONFIG SET maxmemory-policy allkeys-lru maxmemory 1");
    wait_until("the marker is evicted", || client.call("DBSIZE") == 0);
    client.ok("CONFIG SET maxmemory 0");
    expect(&mut client, format!("CG.FILL k {token} v"), "0");
    assert_eq!(waiter.read().to_string(), "[hit, v, nil]");
}

#[test]
fn a_refill_keeps_the_lfu_standing_of_its_key() {
    let server = Server::builder()
        .config("maxmemory-policy allkeys-lfu")
        .config("lfu-log-factor 0")
        .config("lfu-decay-time 0")
        .start();
    let mut client = server.client();
    client.ok("CG.SET k old");
    client.pipeline((0..50).map(|_| "CG.GET k".into()));
    let standing = client.call("OBJECT FREQ k").int();
    assert!(standing >= 50);
    let token = token(&client.call("CG.GET k REFRESH LEASE 600000"), "refresh");
    expect(&mut client, format!("CG.FILL k {token} new"), "1");
    assert!(client.call("OBJECT FREQ k").int() >= standing);
}

#[test]
fn a_marker_can_be_measured_and_copied_and_the_copy_has_no_flight() {
    let primary = Server::start();
    let replica = primary.replica(Server::builder());
    let mut client = primary.client();
    let token = lease(&mut client, "loading");
    client.ok("CG.SETNULL absent EX 300");
    for key in ["loading", "absent"] {
        let bytes = client.call(format!("MEMORY USAGE {key}")).int();
        assert!((16..200).contains(&bytes), "{key}: {bytes}");
        expect(&mut client, format!("COPY {key} {key}2"), "1");
        let digests = client.call(format!("DEBUG DIGEST-VALUE {key} {key}2"));
        assert_eq!(digests.items()[0], digests.items()[1]);
    }
    let digests = client.call("DEBUG DIGEST-VALUE loading absent");
    assert_ne!(digests.items()[0], digests.items()[1]);
    assert_eq!(client.info_int("cacheguard_null_markers"), 2);
    expect(&mut client, "CG.GET absent2", "[null, nil, nil]");
    expect(&mut client, format!("CG.FILL loading2 {token} v"), "0");
    lease(&mut client, "loading2");
    expect(&mut client, format!("CG.FILL loading {token} v"), "1");
    primary.assert_mirrored_by(&replica);
}

#[test]
fn markers_freed_in_the_background_are_counted_and_give_their_memory_back() {
    let server = Server::start();
    let mut client = server.client();
    let empty = client.info_int("used_memory");
    for _ in 0..3 {
        write_nulls(&mut client, 20_000);
        client.ok("FLUSHALL ASYNC");
    }
    write_nulls(&mut client, 100);
    expect(&mut client, "UNLINK absent0", "1");
    wait_for_info(&server, "cacheguard_null_markers", "99");
    wait_until("the memory is back", || {
        client.info_int("used_memory") < empty + 400_000
    });
}
