//! Suspects and bans.

use cacheguard_harness::{Server, wait_until};

use super::{expect_no_growth, ranking};
use crate::support::{expect, lease, park, refuse, status};

#[test]
fn suspects_are_the_callers_with_the_most_nulls_and_rejects() {
    let server = Server::start();
    let client = &mut server.client();
    client.ok("CG.POLICY SET p: IDRULE int");
    client.ok("SET p:1 v");
    client.ok("CG.SETNULL p:2 EX 300");
    for (read, times) in [
        ("p:2 CALLER eve", 3),
        ("p:x CALLER eve", 4),
        ("p:2 CALLER bob", 2),
        ("p:1 CALLER ann", 20),
        ("p:3 CALLER ann", 20),
        ("p:x", 20),
    ] {
        client.pipeline(vec![format!("CG.GET {read}"); times]);
    }
    expect(client, "CG.SUSPECTS", "[[eve, 7], [bob, 2]]");
    expect(client, "CG.SUSPECTS 1", "[[eve, 7]]");
}

#[test]
fn a_parked_caller_that_gets_a_null_is_a_suspect() {
    let server = Server::start();
    let client = &mut server.client();
    let token = lease(client, "k");
    let mut reader = park(&server, "k CALLER eve");
    expect(client, format!("CG.FILLNULL k {token}"), "1");
    assert_eq!(status(&reader.read()), "null");
    expect(client, "CG.SUSPECTS", "[[eve, 1]]");
}

#[test]
fn a_ban_comes_before_every_other_check_and_holds_in_a_dry_run() {
    let server = Server::start();
    let client = &mut server.client();
    client.ok("CG.POLICY SET id: IDRULE int");
    client.ok("CG.POLICY SET dry: ENFORCE no");
    client.ok("SET k v");
    client.ok("CG.BAN eve 1h");
    for key in ["k", "cold", "id:x", "dry:1"] {
        let read = format!("CG.GET {key} CALLER eve");
        expect(client, read, "[reject, nil, banned]");
    }
    expect(client, "DBSIZE", "1");
    expect(client, "CG.GET k CALLER Eve", "[hit, v, nil]");
    expect(client, "CG.GET k", "[hit, v, nil]");

    let bans = ranking(&client.call("CG.BANS"));
    assert!(matches!(&bans[..], [(name, 3_500_000..=3_600_000)] if name == b"eve"));
    expect(client, "CG.UNBAN eve", "1");
    expect(client, "CG.UNBAN eve", "0");
    expect(client, "CG.GET k CALLER eve", "[hit, v, nil]");
}

#[test]
fn a_new_ban_replaces_the_old_and_ends_by_itself() {
    let server = Server::start();
    let client = &mut server.client();
    client.ok("SET k v");
    client.ok("CG.BAN eve 1d");
    client.ok("CG.BAN eve 50ms");
    wait_until("the ban ends", || {
        status(&client.call("CG.GET k CALLER eve")) == "hit"
    });
    expect(client, "CG.BANS", "[]");
}

#[test]
fn a_ban_belongs_to_one_node_and_a_replica_keeps_its_own_through_promotion() {
    let primary = Server::start();
    let replica = primary.replica(Server::builder());
    primary.client().ok("CG.BAN bob 1h");
    primary.client().ok("SET k v");
    let client = &mut replica.client();
    client.ok("CG.BAN eve 1h");
    primary.wait_for_replica(&replica);
    client.ok("REPLICAOF NO ONE");
    expect(client, "CG.GET k CALLER eve", "[reject, nil, banned]");
    expect(client, "CG.GET k CALLER bob", "[hit, v, nil]");
}

#[test]
fn a_caller_may_be_any_bytes_up_to_512() {
    let server = Server::start();
    let client = &mut server.client();
    let every_byte: Vec<u8> = (0..=255).chain(0..=255).collect();
    let callers = [&b""[..], &every_byte, b"%s%n\r\n+OK", "用户".as_bytes()];
    for caller in callers {
        assert_eq!(client.call_args(&[b"CG.BAN", caller, b"1h"]), "OK");
        let reply = client.call_args(&[b"CG.GET", &b"k"[..], b"CALLER", caller]);
        assert_eq!(status(&reply), "reject");
    }
    for command in ["CG.BANS", "CG.SUSPECTS"] {
        let (names, _): (Vec<_>, Vec<_>) = ranking(&client.call(command)).into_iter().unzip();
        assert_eq!(names, callers, "{command}");
    }
    let overlong = "x".repeat(513);
    refuse(client, format!("CG.GET k CALLER {overlong}"), "512");
    refuse(client, format!("CG.BAN {overlong} 1h"), "512");
}

#[test]
fn a_flood_of_callers_takes_no_memory_and_does_not_hide_a_scraper() {
    let server = Server::start();
    server.client().ok("CG.POLICY SET p: IDRULE int");
    expect_no_growth(&server, |client, round| {
        client.pipeline((0..2000).map(|n| match n % 20 {
            0 => "CG.GET p:x CALLER scraper".into(),
            _ => format!("CG.GET p:x CALLER {round}-{n:0500}"),
        }));
    });
    let suspects = ranking(&server.client().call("CG.SUSPECTS 1000000"));
    assert_eq!((&suspects[0].0[..], suspects.len()), (&b"scraper"[..], 256));
}

#[test]
fn bans_are_bounded_and_give_their_memory_back() {
    let server = Server::start();
    let client = &mut server.client();
    let all = |verb: &'static str, rest: &'static str| {
        (0..10_000).map(move |n| format!("CG.{verb} {n:0512} {rest}"))
    };
    expect_no_growth(&server, |client, round| {
        if round == 1 {
            assert!(client.pipeline(all("BAN", "1h")).iter().all(|r| *r == "OK"));
            refuse(client, "CG.BAN eve 1h", "10000");
        }
        if round <= 1 {
            client.pipeline(all("BAN", "1ms"));
        }
    });
    client.ok("CG.BAN eve 1h");
}
