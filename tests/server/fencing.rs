//! No stale fill: a value loaded before a write is never stored after it.

use cacheguard_harness::{Client, Server, wait_until};

use crate::support::*;

/// Each changes `k`, whether it holds a marker or a value. `other`, `set` and `list` exist. The
/// new expiry times are within the lease.
const CHANGES: &[&str] = &[
    "SET k new",
    "SET k old KEEPTTL",
    "SETEX k 1000 new",
    "MSET k new x y",
    "DEL k",
    "UNLINK k",
    "EXPIRE k 500",
    "PEXPIREAT k 1",
    "RENAME k away",
    "RENAME other k",
    "MOVE k 1",
    "COPY other k REPLACE",
    "SUNIONSTORE k set",
    "SINTERSTORE k set missing",
    "ZUNIONSTORE k 1 set",
    "SORT list STORE k",
    "BITOP NOT k other",
    "EVAL return(redis.call('DEL',KEYS[1])) 1 k",
    "FLUSHDB",
    "FLUSHALL ASYNC",
    "SWAPDB 0 1",
    "DEBUG RELOAD",
    "CG.SET k new",
    "CG.SETNULL k",
    "CG.DEL k",
    "CG.DEL k SOFT",
];

/// These work on a value alone.
const VALUE_CHANGES: &[&str] = &[
    "GETDEL k",
    "GETEX k EX 500",
    "GETSET k old",
    "APPEND k x",
    "SETRANGE k 0 o",
    "SETBIT k 0 1",
    "CG.EXPIRE k EX 500",
    "CG.SET k new NX",
];

fn reset(client: &mut Client) {
    client.ok("FLUSHALL");
    client.pipeline(["SET other v", "SADD set 1", "RPUSH list 1"].map(String::from));
}

fn refresh_lease(client: &mut Client) -> String {
    client.ok("SET k old EX 1000");
    token(&client.call("CG.GET k REFRESH LEASE 600000"), "refresh")
}

#[track_caller]
fn assert_fenced(client: &mut Client, token: &str, change: &str) {
    assert!(
        !client.call(change).to_string().starts_with("(error)"),
        "{change}"
    );
    let digest = client.call("DEBUG DIGEST");
    assert_eq!(client.call(format!("CG.RENEW k {token}")), 0, "{change}");
    assert_eq!(
        client.call(format!("CG.FILL k {token} stale")),
        0,
        "{change}"
    );
    assert_eq!(client.call("DEBUG DIGEST"), digest, "{change}");
}

#[test]
fn every_change_to_a_key_fences_its_first_load() {
    let server = Server::start();
    let mut client = server.client();
    for change in CHANGES.iter().chain(&["CG.SET k new XX"]) {
        reset(&mut client);
        let token = lease(&mut client, "k");
        assert_fenced(&mut client, &token, change);
    }
}

#[test]
fn every_change_to_a_value_fences_its_refresh() {
    let server = Server::start();
    let mut client = server.client();
    for change in CHANGES.iter().chain(VALUE_CHANGES) {
        reset(&mut client);
        let token = refresh_lease(&mut client);
        assert_fenced(&mut client, &token, change);
    }
}

#[test]
fn a_silent_swap_for_a_value_of_the_same_length_and_expiry_fences_too() {
    let server = Server::start();
    let mut client = server.client();
    let token = refresh_lease(&mut client);
    let at = client.call("PEXPIRETIME k");
    client.ok(format!("SET other new PXAT {at}"));
    assert_fenced(&mut client, &token, "RENAME other k");
}

#[test]
fn a_restored_copy_of_an_earlier_marker_fences() {
    let server = Server::start();
    let mut client = server.client();
    lease(&mut client, "k");
    let dump = client.call("DUMP k");
    client.call("DEL k");
    let token = lease(&mut client, "k");
    let at = client.call("PEXPIRETIME k").to_string();
    assert_eq!(
        client.call_args(&[
            b"RESTORE",
            &b"k"[..],
            at.as_bytes(),
            dump.bytes(),
            b"REPLACE",
            b"ABSTTL"
        ]),
        "OK"
    );
    expect(&mut client, format!("CG.FILL k {token} stale"), "0");
    lease(&mut client, "k");
}

#[test]
fn a_value_that_expires_voids_its_refresh() {
    let server = Server::start();
    let mut client = server.client();
    let script = "redis.call('SET', 'k', 'old', 'PX', 20); return redis.call('CG.GET', 'k', 'REFRESH', 'LEASE', 600000)";
    let token = token(&client.call_args(&["EVAL", script, "1", "k"]), "refresh");
    wait_until("the value expires", || client.call("EXISTS k") == 0);
    lease(&mut client, "k");
    expect(&mut client, format!("CG.FILL k {token} late"), "0");
}

#[test]
fn what_leaves_the_key_alone_fences_nothing() {
    let server = Server::start();
    let mut client = server.client();
    let token = lease(&mut client, "k");
    for command in [
        "SET other v",
        "SETNX k v",
        "GET k",
        "INCR k",
        "TOUCH k",
        "COPY k copy",
        "SWAPDB 1 2",
    ] {
        client.call(command);
    }
    client.pipeline(["SELECT 1", "SET k v", "FLUSHDB", "SELECT 0"].map(String::from));
    expect(&mut client, format!("CG.FILL k {token} v1"), "1");
}

#[test]
fn after_a_delete_the_next_reader_loads_at_once_and_only_its_fill_is_stored() {
    let server = Server::start();
    let mut client = server.client();
    let first = lease(&mut client, "k");
    let mut early = park(&server, "k");
    expect(&mut client, "DEL k", "1");
    let second = lease(&mut client, "k");
    let mut late = park(&server, "k");
    expect(&mut client, format!("CG.FILL k {first} v1"), "0");
    assert_eq!(early.read().to_string(), "[hit, v1, nil]");
    expect(&mut client, format!("CG.FILL k {second} v2"), "1");
    assert_eq!(late.read().to_string(), "[hit, v2, nil]");
    expect(&mut client, "GET k", "v2");
}

#[test]
fn the_waiters_of_a_void_flight_start_over_when_its_lease_ends() {
    let server = Server::start();
    let mut client = server.client();
    for (change, outcome) in [
        ("DEL k", "[load, nil, "),
        ("SET k new", "[hit, new, nil]"),
        ("CG.SETNULL k", "[null"),
        ("FLUSHALL", "[load"),
    ] {
        client.ok("FLUSHALL");
        let mut holder = server.client();
        token(&holder.call("CG.GET k BOUND LEASE 600000"), "load");
        let mut waiter = park(&server, "k");
        client.call(change);
        drop(holder);
        let reply = waiter.read().to_string();
        assert!(reply.starts_with(outcome), "{change}: {reply}");
    }
}

#[test]
fn without_markers_cg_del_and_writes_still_fence_a_first_load() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET * MARKERS no");
    for change in ["CG.DEL k", "SET k new", "RENAME other k", "FLUSHALL"] {
        reset(&mut client);
        let token = lease(&mut client, "k");
        expect(&mut client, "GET k", "nil");
        assert_eq!(status(&client.call("CG.GET k")), "busy");
        assert_fenced(&mut client, &token, change);
    }
}

#[test]
fn move_and_copy_leave_their_caller_on_its_own_database() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline(["MSET a 1 b 2", "MOVE a 1", "COPY b c DB 2"].map(String::from));
    expect(&mut client, "KEYS *", "[b]");
}
