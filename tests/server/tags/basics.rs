//! What a tagged value is, and what invalidating does to it.

use cacheguard_harness::{Server, wait_until};

use super::*;
use crate::support::*;
use crate::topology::numbered;

#[test]
fn a_tagged_value_is_a_value_to_our_commands_and_to_plain_get() {
    let server = Server::start();
    for client in [&mut server.client(), &mut server.resp3_client()] {
        client.ok("CG.POLICY SET * TTL never");
        client.ok("CG.SET k v TAGS b a b EX");
        expect(client, "TYPE k", "cg-tagged");
        expect(client, "GET k", "v");
        expect(client, "CG.PEEK k", "v");
        expect(client, "CG.READ k", "v");
        expect(client, "CG.MGET k", "[[hit, v, nil]]");
        expect(client, "CG.GET k META", "[hit, v, nil, -1, [b, a, EX]]");
        expect(client, "CG.SET k other NX", "nil");
        expect(client, "CG.EXPIRE k EX 100", "1");
        client.ok("CG.SET k plain");
        expect(client, "GET k", "plain");

        client.ok("CG.SETNULL k TAGS a");
        expect(client, "CG.READ k", "[null, nil, nil]");
        assert_eq!(client.info_int("cacheguard_null_markers"), 1);
        refuse(client, "CG.SETNULL k EX 301 TAGS a", "max-null-ttl");
        expect(client, "CG.DEL k", "1");
        assert_eq!(stat(client, "tagged_values"), 0);
        assert_eq!(client.info_int("cacheguard_tracking_bytes"), 0);
    }
}

#[test]
fn an_invalidated_value_is_missing_at_once_and_its_key_goes_soon_after() {
    let server = Server::start();
    let (client, other_db) = (&mut server.client(), &mut server.client());
    other_db.ok("SELECT 3");
    other_db.ok("CG.SET k v TAGS b");
    for write in ["SET k v TAGS a b", "SETNULL n TAGS a", "SET kept v TAGS c"] {
        client.ok(format!("CG.{write}"));
    }
    let commands = [
        "CG.INVALIDATE TAGS a b unused",
        "EXISTS k n",
        "CG.PEEK k",
        "CG.READ n",
        "CG.READ k META",
        "CG.EXPIRE k EX 100",
        "CG.SET k v XX",
        "CG.DEL n",
        "CG.SET later v TAGS a",
    ];
    assert_eq!(
        together(client, &commands),
        format!("[OK, 2, nil, {ASK}, [ask, nil, nil, 0, []], 0, nil, 0, OK]")
    );
    wait_for_tagged_values(client, 2);
    expect(
        client,
        "CG.MGET kept later",
        "[[hit, v, nil], [hit, v, nil]]",
    );
    expect(other_db, "DBSIZE", "0");
    assert_eq!(stat(client, "invalidations"), 1);
}

#[test]
fn a_script_can_tag_and_invalidate_with_any_bytes() {
    let server = Server::start();
    let script = "redis.call('CG.SET', 'k', 'v', 'TAGS', '', ARGV[1])
        local tags = redis.call('CG.READ', 'k', 'META')[5]
        redis.call('CG.INVALIDATE', 'TAGS', ARGV[1])
        return {tags[2] == ARGV[1], redis.call('CG.READ', 'k')[1]}";
    let args: [&[u8]; 5] = [b"EVAL", script.as_bytes(), b"1", b"k", b"\0\xff\r\n"];
    assert_eq!(server.client().call_args(&args).to_string(), "[1, ask]");
}

#[test]
fn soft_makes_values_stale_and_never_revives_or_lengthens() {
    let server = Server::start();
    let client = &mut server.client();
    client.ok("CG.POLICY SET s: STALE 1h TTL 1d");
    for write in ["SET s:1 v", "SET s:2 v", "SET plain v", "SETNULL s:null"] {
        client.ok(format!("CG.{write} TAGS a"));
    }
    client.ok("CG.SET s:gone v TAGS a hard");
    expect(client, "EXPIRE s:2 100", "1");
    let commands = [
        "CG.INVALIDATE TAGS hard",
        "CG.INVALIDATE SOFT TAGS a",
        "CG.READ s:1 META",
        "CG.READ s:gone",
        "CG.READ plain",
        "CG.READ s:null",
    ];
    assert_eq!(
        together(client, &commands),
        format!("[OK, OK, [ask, v, nil, 0, [a]], {ASK}, {ASK}, {ASK}]")
    );
    wait_for_tagged_values(client, 2);
    wait_until("the TTL is cut", || client.call("TTL s:1").int() <= 3600);
    assert!(client.call("TTL s:2").int() <= 100);

    let end = client.call("PEXPIRETIME s:1").int();
    wait_until("time has passed", || server_time(client) > end - 3_599_990);
    client.ok("CG.INVALIDATE SOFT TAGS a");
    expect(client, "CG.EXPIRE s:1 EX 86400 FRESH", "0");
    assert_eq!(client.call("PEXPIRETIME s:1"), end);
    expect(client, "PERSIST s:1", "1");
    let token = token(&client.call("CG.GET s:1 LEASE 600000"), "refresh");
    expect(client, "CG.READ s:1", "[stale, v, nil]");
    expect(client, format!("CG.FILL s:1 {token} new TAGS a"), "1");
    expect(client, "CG.READ s:1", "new");
}

#[test]
fn a_deleted_value_that_was_past_its_stale_window_does_not_come_back() {
    let server = Server::start();
    let client = &mut server.client();
    client.ok("CG.POLICY SET * STALE 1h TTL 1d");
    client.ok("CG.SET k old TAGS a");
    client.ok("CG.INVALIDATE SOFT TAGS a");
    wait_until("the TTL is cut", || client.call("TTL k").int() <= 3600);
    client.ok("CG.POLICY SET * STALE 0");
    expect(client, "CG.DEL k", "0");
    client.ok("CG.POLICY SET * STALE 1h");
    expect(client, "CG.READ k", ASK);
}

#[test]
fn a_value_that_was_renamed_moved_or_copied_is_invalidated_and_swept_too() {
    let server = Server::start();
    let client = &mut server.client();
    for key in ["renamed", "moved", "copied", "swapped"] {
        client.ok(format!("CG.SET {key} v TAGS a"));
    }
    for command in [
        "MOVE swapped 2",
        "SWAPDB 2 15",
        "MOVE moved 1",
        "COPY copied copy",
    ] {
        client.call(command);
    }
    client.ok("RENAME renamed away");
    client.ok("SET renamed innocent");
    let commands = [
        "CG.INVALIDATE TAGS a",
        "COPY away late",
        "CG.PEEK away",
        "CG.PEEK copy",
        "CG.PEEK late",
    ];
    assert_eq!(together(client, &commands), "[OK, 1, nil, nil, nil]");
    wait_for_tagged_values(client, 0);
    expect(client, "KEYS *", "[renamed]");
}

#[test]
fn the_sweep_tells_client_side_caches_and_waits_out_a_pause() {
    let server = Server::start();
    let replica = server.replica(Server::builder());
    let (client, tracker) = (&mut server.client(), &mut server.resp3_client());
    client.ok("CG.SET k v TAGS a");
    tracker.ok("CLIENT TRACKING ON");
    expect(tracker, "CG.READ k", "v");
    together(
        client,
        &["CG.INVALIDATE TAGS a", "CLIENT PAUSE 600000 WRITE"],
    );
    let start = server_time(client);
    wait_until("the timer has fired", || server_time(client) > start + 50);
    expect(client, "EXISTS k", "1");
    expect(client, "CG.READ k", ASK);
    client.ok("CLIENT UNPAUSE");
    assert_eq!(tracker.read().to_string(), "[invalidate, [k]]");
    server.assert_mirrored_by(&replica);
}

#[test]
fn a_write_whose_tags_cannot_be_kept_stores_nothing_and_removes_the_old_value() {
    let server = Server::start();
    let client = &mut server.client();
    client.ok("CG.POLICY SET old: MARKERS no");
    let tags = |count| numbered(" t", count).collect::<String>();
    client.ok(format!("CG.SET k v TAGS{} t1", tags(4096)));
    expect(client, "CG.READ k", "v");
    for (key, tags) in [("k", tags(4097)), ("old:1", tags(1))] {
        client.ok(format!("SET {key} old"));
        client.ok(format!("CG.SET {key} v TAGS{tags}"));
        expect(client, format!("EXISTS {key}"), "0");

        let token = lease(client, key);
        let mut waiter = park(&server, key);
        expect(client, format!("CG.FILL {key} {token} v TAGS{tags}"), "0");
        assert_eq!(waiter.read().to_string(), "[hit, v, nil]");
        expect(client, format!("EXISTS {key}"), "0");
    }
}

#[test]
fn bad_tags_get_an_error_that_names_the_cause_and_change_nothing() {
    let server = Server::start();
    let client = &mut server.client();
    client.ok("CG.SET k old TAGS a");
    let token = token(&client.call("CG.GET k REFRESH LEASE 600000"), "refresh");
    let (long, many) = ("x".repeat(513), " a".repeat(10_001));
    for command in [
        "SET k v",
        "SETNULL k",
        &format!("FILL k {token} v"),
        "INVALIDATE",
    ] {
        refuse(client, format!("CG.{command} TAGS"), "TAGS needs from 1");
        refuse(client, format!("CG.{command} TAGS{many}"), "to 10000 tags");
        refuse(client, format!("CG.{command} TAGS a {long}"), "512 bytes");
    }
    refuse(client, "CG.INVALIDATE a", "unknown option 'a'");
    refuse(client, "CG.INVALIDATE SOFT", "needs TAGS");
    refuse(client, "CG.INVALIDATE HOLD -1 TAGS a", "invalid HOLD");
    refuse(client, "CG.EXPIRE k EX 1 TAGS a", "unknown option 'TAGS'");
    expect(client, "CG.READ k", "old");
    expect(
        client,
        format!("CG.FILL k {token} v TAGS {}", &long[1..]),
        "1",
    );
}
