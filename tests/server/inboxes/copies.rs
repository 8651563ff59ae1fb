//! `KEEP`: the server reports changes to the keys that a client keeps.

use cacheguard_harness::{Server, wait_until};

use super::*;
use crate::support::*;

/// Gives `fresh`.
fn keep(client: &mut Client, key: &str) -> i64 {
    client
        .call(format!("CG.READ {key} INBOX app KEEP 600000"))
        .items()[3]
        .int()
}

#[test]
fn every_kind_of_change_is_reported_once() {
    let server = Server::start();
    let (mut client, mut poller) = (server.client(), polling(&server));
    client.ok("CG.POLICY SET * STALE 1m");
    for write in [
        "CG.SET k v EX 900",
        "CG.SET k v EX 900 TAGS t",
        "CG.SETNULL k TAGS t",
    ] {
        for change in [
            "SET k other",
            "MSET k other",
            "DEL k",
            "UNLINK k",
            "RENAME k elsewhere",
            "PEXPIRE k 1",
            "CG.DEL k",
            "CG.DEL k SOFT",
            "CG.SET k other TAGS u",
            "CG.SETNULL k",
            "CG.ADMIT k",
            "CG.INVALIDATE TAGS t",
            "CG.INVALIDATE SOFT TAGS t",
        ] {
            if change.contains("INVALIDATE") && !write.contains("TAGS") {
                continue;
            }
            client.ok(write);
            assert!(keep(&mut client, "k") > 0, "{write}");
            assert!(!matches!(client.call(change), Reply::Error(_)), "{change}");
            assert_eq!(poller.next(CHANGED).to_string(), "[k]", "{write}, {change}");
            assert_eq!(stat(&mut client, "local_copies"), 0, "{write}, {change}");
        }
    }
}

#[test]
fn a_fill_can_be_kept_unless_it_is_refused() {
    let server = Server::start();
    let (mut client, mut poller) = (server.client(), polling(&server));
    let (epoch, kept) = (poller.epoch, "INBOX app KEEP 9000");
    let [value, null, fenced] = ["value", "null", "fenced"].map(|key| lease(&mut client, key));
    client.call("DEL fenced");
    let stored = format!("[1, 9000, {epoch}]");
    expect(
        &mut client,
        format!("CG.FILL value {value} v {kept}"),
        &stored,
    );
    expect(
        &mut client,
        format!("CG.FILLNULL null {null} {kept}"),
        &stored,
    );
    expect(
        &mut client,
        format!("CG.FILL fenced {fenced} v {kept}"),
        &format!("[0, 0, {epoch}]"),
    );
    client.call("DEL fenced null value");
    assert_eq!(poller.next(CHANGED).to_string(), "[null, value]");
}

#[test]
fn an_answer_that_comes_through_the_inbox_cannot_be_kept() {
    let server = Server::start();
    let (mut client, mut poller) = (server.client(), polling(&server));
    let token = lease(&mut client, "k");
    queue(&mut client, 1, "k KEEP 9000");
    client.call(format!("CG.FILL k {token} v"));
    assert_eq!(
        poller.next(ANSWERS).items()[0].items()[1].items()[3].int(),
        0
    );
}

#[test]
fn misses_and_junk_leave_nothing_and_a_copy_is_forgotten_when_its_time_is_over() {
    let server = Server::start();
    let mut client = server.client();
    let _poller = polling(&server);
    client.ok("CG.POLICY SET product: IDRULE int");
    assert_eq!(
        ["product:junk", "product:1"].map(|key| keep(&mut client, key)),
        [0, 0]
    );
    assert_eq!(stat(&mut client, "local_copies"), 0);
    client.ok("SET k v");
    assert_eq!(
        client.call("CG.READ k INBOX app KEEP 20").items()[3].int(),
        20
    );
    wait_until("it is forgotten", || stat(&mut client, "local_copies") == 0);
}

#[test]
fn changes_to_many_keys_at_once_end_the_epoch() {
    let server = Server::start();
    let (mut client, mut poller) = (server.client(), polling(&server));
    for change in ["FLUSHALL", "FLUSHDB", "SWAPDB 0 1", "CG.RECONFIRM"] {
        client.ok(change);
        poller.next_epoch();
    }
    let names = || (0..40).map(|n| format!("{n:030000}"));
    client.ok("CG.TRUST");
    client.pipeline(names().map(|name| format!("SET {name} v")));
    assert!(names().all(|name| keep(&mut client, &name) > 0));
    client.call(format!("DEL {}", Vec::from_iter(names()).join(" ")));
    poller.next_epoch();
}

#[test]
fn with_no_room_no_copy_is_promised_and_the_earlier_promises_hold() {
    let server = Server::builder()
        .config("cacheguard.max-tracking-bytes 1mb")
        .start();
    let (mut client, mut poller) = (server.client(), polling(&server));
    client.pipeline((0..10_000).map(|n| format!("SET k{n} v")));
    let replies =
        client.pipeline((0..10_000).map(|n| format!("CG.READ k{n} INBOX app KEEP 600000")));
    let fresh = [0, 9999].map(|n| replies[n].items()[3].int());
    assert_eq!(fresh, [600_000, 0]);
    client.call("DEL k0");
    assert_eq!(poller.next(CHANGED).to_string(), "[k0]");
    lease(&mut client, "loads-go-on");
}

#[test]
fn an_eviction_is_reported_and_move_and_copy_leave_their_caller_where_it_was() {
    let server = Server::start();
    let (mut client, mut poller) = (server.client(), polling(&server));
    client.ok("MSET moved v copied v k v");
    assert!(keep(&mut client, "moved") > 0 && keep(&mut client, "k") > 0);
    for command in ["MOVE moved 1", "COPY copied copied DB 2"] {
        expect(&mut client, command, "1");
        expect(&mut client, "EXISTS k", "1");
    }
    assert_eq!(poller.next(CHANGED).to_string(), "[moved]");
    client.ok("CONFIG SET maxmemory-policy allkeys-random maxmemory 1");
    assert_eq!(poller.next(CHANGED).to_string(), "[k]");
}
