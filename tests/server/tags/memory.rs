//! Tags take memory only while their values exist.

use cacheguard_harness::{Client, Server, wait_until};

use super::*;
use crate::support::*;

const VALUES: usize = 20_000;

fn each(client: &mut Client, command: &str) {
    client.pipeline((0..VALUES).map(|n| command.replace('#', &n.to_string())));
}

#[test]
fn memory_returns_however_the_values_go() {
    let server = Server::builder().config("hz 100").start();
    let client = &mut server.client();
    let ways: [fn(&mut Client); 6] = [
        |client| each(client, "PEXPIRE k# 1"),
        |client| each(client, "UNLINK k#"),
        |client| client.ok("FLUSHALL"),
        |client| client.ok("FLUSHALL ASYNC"),
        |client| client.ok("CG.INVALIDATE TAGS all"),
        |client| each(client, "SET k# plain PX 1"),
    ];
    let before = client.info_int("used_memory");
    for way in ways {
        each(client, "CG.SET k# v TAGS all own#");
        let full = client.info_int("used_memory");
        each(client, "CG.SET k# v TAGS all new#");
        assert!(client.info_int("used_memory") < full + (full - before) / 4);
        way(client);
        wait_for_tagged_values(client, 0);
        wait_until("the memory is back", || {
            client.info_int("used_memory") < before + (full - before) / 8
        });
    }
}

#[test]
fn eviction_takes_only_what_it_needs_with_lazy_frees_or_without() {
    for lazy in ["no", "yes"] {
        let server = Server::builder()
            .config("maxmemory 8mb\nmaxmemory-policy allkeys-lru")
            .config(format!("lazyfree-lazy-eviction {lazy}"))
            .start();
        let client = &mut server.client();
        each(
            client,
            &format!("CG.SET k# {} TAGS all own#", "v".repeat(500)),
        );
        let kept = client.call("DBSIZE").int();
        assert!((3000..VALUES as i64).contains(&kept), "{kept}");
        client.ok("CG.INVALIDATE TAGS all");
        wait_for_tagged_values(client, 0);
    }
}

#[test]
fn with_full_memory_a_tagged_fill_stores_nothing_and_invalidating_still_works() {
    let server = Server::start();
    let client = &mut server.client();
    client.ok("CG.SET old v TAGS a");
    client.ok("CONFIG SET maxmemory 1");
    refuse(client, "CG.SET k v TAGS a", "OOM");
    let token = lease(client, "k");
    expect(client, format!("CG.FILL k {token} v TAGS a"), "0");
    client.ok("CG.INVALIDATE TAGS a");
    wait_for_tagged_values(client, 0);
    expect(client, "DBSIZE", "0");
}

#[test]
fn tagged_nulls_stay_within_the_budget_with_their_tags() {
    let server = Server::builder()
        .config("cacheguard.max-tracking-bytes 2mb")
        .start();
    let client = &mut server.client();
    let before = client.info_int("used_memory");
    each(
        client,
        &format!("CG.SETNULL junk:# EX 300 TAGS #{}", "t".repeat(400)),
    );
    assert!(stat(client, "overflows") > 0 && stat(client, "tagged_values") > 100);
    assert!(client.info_int("used_memory") < before + (2 << 20));
}

/// Valkey lends the stored string to the reply, while another thread frees the value.
#[test]
fn a_large_value_is_sent_whole_though_it_is_flushed_meanwhile() {
    let server = Server::start();
    let (client, reader) = (&mut server.client(), &mut server.client());
    let value = "v".repeat(4 << 20);
    client.ok(format!("CG.SET k {value} TAGS a"));
    (0..8).for_each(|_| reader.send("CG.READ k"));
    wait_until("the reads have run", || stat(client, "hit") == 8);
    client.ok("FLUSHALL ASYNC");
    wait_for_tagged_values(client, 0);
    assert!((0..8).all(|_| reader.read().bytes() == value.as_bytes()));
}
