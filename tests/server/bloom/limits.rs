//! `max-filter-bytes`, `maxmemory` and the size of a blob.

use super::*;
use crate::support::refuse;

#[test]
fn a_size_past_a_limit_is_refused_before_it_is_allocated() {
    let (_server, mut client) = start();
    client.ok("CG.BF.RESERVE source 0.01 50000000");
    let header = client.call("CG.BF.SCANDUMP source 0").items()[1]
        .bytes()
        .to_vec();
    client.call("DEL source");

    for (config, cause) in [
        ("maxmemory 20mb", "maxmemory"),
        ("maxmemory-policy allkeys-lru", "maxmemory"),
        (
            "maxmemory 0 cacheguard.max-filter-bytes 20mb",
            "max-filter-bytes",
        ),
    ] {
        client.ok(format!("CONFIG SET {config}"));
        for reply in [
            client.call("CG.BF.RESERVE f 0.01 50000000"),
            client.call("CG.BF.INSERT f CAPACITY 50000000 ITEMS a"),
            client.call("CG.BF.BEGIN f 0.01 50000000"),
            client.call("CG.BF.REPLAY f RESERVE 0.01 50000000 2 sixteen-byte-key"),
            client.call("CG.BF.REPLAY f BEGIN 1 0.01 50000000 2 sixteen-byte-key"),
            loadchunk(&mut client, "f", &(1, header.clone())),
        ] {
            assert!(reply.error().contains(cause), "{reply}");
        }
        assert_eq!(client.call("DBSIZE"), 0);
    }
    assert!(
        client
            .call("CG.BF.RESERVE f 1e-300 1073741824")
            .error()
            .contains("max-filter-bytes")
    );
}

#[test]
fn a_filter_of_more_than_2_to_the_32_bits_works() {
    let server = Server::builder()
        .config("cacheguard.max-filter-bytes 1gb")
        .start();
    let mut client = server.client();
    check(
        &mut client,
        "
        CG.BF.RESERVE f 0.01 350000000 -> OK
        CG.BF.MADD f a b c -> [1, 1, 1]
        CG.BF.MEXISTS f a b c d -> [1, 1, 1, 0]
        DEL f -> 1
        CG.BF.RESERVE f 0.01 600000000 -> OK",
    );
    assert!(client.call("CG.BF.INFO f").field("Size").int() * 8 > 1 << 32);
    assert_eq!(add(&mut client, "f", 0..1000), 1000);
    assert!(has_all(&mut client, "f", 0..1000) && !has_all(&mut client, "f", 1000..1001));
    assert!(
        client.info_int("used_memory_rss") < 200 << 20,
        "untouched pages take no memory"
    );
}

#[test]
fn with_memory_full_an_add_that_fits_is_taken_and_one_that_does_not_opens_the_gate() {
    let (_server, mut client) = start();
    build(&mut client, "ids", BLOOM, 0..50);
    client.ok("CONFIG SET maxmemory 1");
    assert_eq!(add(&mut client, "ids", 50..100), 50);
    assert!(rejects(&mut client, "ids"));
    assert!(client.call("CG.BF.ADD ids 100").error().starts_with("OOM"));
    assert!(client.call("CG.BF.ADD other 1").error().starts_with("OOM"));
    assert!(!rejects(&mut client, "ids"));
}

#[test]
fn a_cache_that_evicts_makes_room_for_a_list() {
    let server = Server::builder()
        .config("maxmemory 8mb\nmaxmemory-policy volatile-lru")
        .start();
    let mut client = server.client();
    let value = "v".repeat(1000);
    client.pipeline((0..10_000).map(|n| format!("SET k{n} {value} EX 1000")));
    assert!(client.info_int("evicted_keys") > 0);
    // Eviction may lag a command or two behind on a busy machine.
    cacheguard_harness::wait_until("there is room", || {
        client.call("CG.BF.RESERVE f 0.01 1000000") == "OK"
    });
}

#[test]
fn filters_are_not_given_room_that_only_evicting_filters_could_make() {
    let server = Server::builder()
        .config("maxmemory 40mb\nmaxmemory-policy volatile-lru")
        .start();
    let mut client = server.client();
    // Each is a little under half of the memory.
    const LARGE: &str = "0.01 13000000";
    build(&mut client, "ids", LARGE, 0..10);
    for key in ["ids", "other"] {
        let reply = client.call(format!("CG.BF.BEGIN {key} {LARGE}"));
        assert!(reply.error().contains("would not fit"), "{reply}");
    }
    client.ok("CG.SET k v");

    client.call("DEL ids");
    let value = "v".repeat(100_000);
    client.pipeline((0..400).map(|n| format!("SET k{n} {value} EX 1000")));
    cacheguard_harness::wait_until("a deleted filter's share is free again", || {
        client.call(format!("CG.BF.RESERVE other {LARGE}")) == "OK"
    });
}

#[test]
fn a_blob_past_the_limit_is_refused_and_changes_nothing() {
    let (_server, mut client) = start();
    let blob = "\n".repeat((1 << 22) + 1);
    for command in ["CG.BF.BULKADD", "CG.BF.BULKEXISTS"] {
        assert!(
            client
                .call_args(&[command, "f", &blob])
                .error()
                .contains("4194304 items")
        );
    }
    assert_eq!(client.call("DBSIZE"), 0);
}

#[test]
fn the_memory_of_a_replaced_generation_comes_back() {
    let (_server, mut client) = start();
    let before = client.info_int("used_memory");
    for _ in 0..3 {
        build(&mut client, "ids", "0.01 20000000", 0..100);
    }
    build(&mut client, "ids", BLOOM, 0..100);
    cacheguard_harness::wait_until("it is freed", || {
        client.info_int("used_memory") < before + (5 << 20)
    });
}

#[test]
fn with_memory_full_a_clients_replay_or_loadchunk_creates_nothing() {
    let (_server, mut client) = start();
    build(&mut client, "empty", "BITMAP", 0..0);
    let header = scandump(&mut client, "empty").remove(0);
    client.ok("CONFIG SET maxmemory 1");
    for write in [
        "BEGIN 1",
        "BEGIN 1 BITMAP",
        "RESERVE 0.01 1 2 sixteen-byte-key",
    ] {
        refuse(&mut client, format!("CG.BF.REPLAY f {write}"), "OOM");
    }
    assert!(
        loadchunk(&mut client, "f", &header)
            .error()
            .starts_with("OOM")
    );
    assert_eq!(client.call("EXISTS f"), 0);
}

#[test]
fn a_clients_replay_of_an_add_cannot_grow_a_filter_past_a_limit() {
    let (_server, mut client) = start();
    begin(&mut client, "ids", "BITMAP");
    for (config, cause) in [
        ("cacheguard.max-filter-bytes 1kb", "max-filter-bytes"),
        ("cacheguard.max-filter-bytes 1gb maxmemory 1", "maxmemory"),
    ] {
        client.ok(format!("CONFIG SET {config}"));
        for add in ["ADD", "BULKADD"] {
            refuse(
                &mut client,
                format!("CG.BF.REPLAY ids {add} 999999999 4000000000"),
                cause,
            );
        }
    }
    assert!(client.call("CG.BF.INFO ids").field("Size").int() < 1000);
}

#[test]
fn copy_obeys_maxmemory_except_on_a_replica_and_in_the_aof() {
    let mut primary = Server::builder()
        .config("appendonly yes\nappendfsync always")
        .start();
    let replica = primary.replica(Server::builder().config("maxmemory 20mb"));
    let mut client = primary.client();
    check(
        &mut client,
        "CG.BF.RESERVE f 0.01 10000000 -> OK\nSET kept value -> OK",
    );
    for policy in ["noeviction", "volatile-lru"] {
        client.ok(format!(
            "CONFIG SET maxmemory 28mb maxmemory-policy {policy}"
        ));
        refuse(&mut client, "COPY f kept REPLACE", "failed to copy");
        assert_eq!(client.call("GET kept"), "value");
    }
    assert!(
        primary
            .log()
            .contains("cannot copy a filter: filter would not fit")
    );
    check(
        &mut client,
        "
        CONFIG SET maxmemory 100mb -> OK
        COPY f g -> 1
        CONFIG SET maxmemory 20mb -> OK
        CONFIG REWRITE -> OK",
    );
    primary.wait_for_replica(&replica);
    assert_eq!(replica.client().call("EXISTS f g"), 2);
    primary.restart();
    assert_eq!(primary.client().call("EXISTS f g"), 2);
}
