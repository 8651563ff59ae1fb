//! TTLs, jitter and the writes that take no token.

use std::collections::HashSet;

use cacheguard_harness::{Server, wait_until};

use crate::support::*;

#[test]
fn what_a_call_leaves_out_comes_from_the_policy() {
    let server = Server::start();
    let mut client = server.client();
    expect_life(&mut client, "CG.SET k v", "k", 300_000, 330_000);
    expect_life(&mut client, "CG.SETNULL k", "k", 30_000, 33_000);
    client.ok("CG.POLICY SET p: TTL 1h JITTER 0 STALE 10m NULLTTL 2m");
    for (write, least, most) in [
        ("CG.SET p:1 v", 4_200_000, 4_200_000),
        ("CG.SET p:1 v EX 100", 700_000, 700_000),
        ("cg.set p:1 v jitter 5 ex 100", 700_000, 705_000),
        ("CG.SET p:1 v PX 100000 JITTER 5", 700_000, 700_005),
        ("CG.SET p:1 v JITTER 1%", 4_200_000, 4_236_000),
        ("CG.EXPIRE p:1 EX 200 JITTER 2s", 800_000, 802_000),
        ("CG.SETNULL p:1", 120_000, 120_000),
    ] {
        expect_life(&mut client, write, "p:1", least, most);
    }
    let (value, null) = (lease(&mut client, "p:2"), lease(&mut client, "p:3"));
    expect_life(
        &mut client,
        format!("CG.FILL p:2 {value} v PX 50000"),
        "p:2",
        650_000,
        650_000,
    );
    expect_life(
        &mut client,
        format!("CG.FILLNULL p:3 {null} EX 200"),
        "p:3",
        200_000,
        200_000,
    );
    client.ok("CG.POLICY SET p: TTL never");
    client.ok("CG.SET p:2 v");
    expect(&mut client, "TTL p:2", "-1");
    expect(&mut client, "CG.GET p:2", "[hit, v, nil]");
}

#[test]
fn keys_written_together_expire_apart() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline((0..1000).map(|n| format!("CG.SET k{n} v EX 1000 JITTER 100%")));
    let ttls = client.pipeline((0..1000).map(|n| format!("TTL k{n}")));
    let tenths: HashSet<i64> = ttls.iter().map(|ttl| ttl.int() / 100).collect();
    assert!((10..20).all(|tenth| tenths.contains(&tenth)), "{tenths:?}");
}

#[test]
fn null_markers_with_the_shortest_life_all_vanish() {
    let server = Server::start();
    let mut client = server.client();
    let replies = client.pipeline((0..1000).flat_map(|n| {
        [
            format!("CG.SETNULL k{n} PX 1 JITTER 100%"),
            format!("PTTL k{n}"),
        ]
    }));
    assert!(
        replies
            .chunks(2)
            .all(|pair| pair[0] == "OK" && pair[1] != -1)
    );
    wait_until("the markers are gone", || {
        client.call("DBSIZE") == 0 && client.info_int("cacheguard_null_markers") == 0
    });
}

#[test]
fn a_null_never_outlives_max_null_ttl() {
    let server = Server::start();
    let mut client = server.client();
    let token = lease(&mut client, "k");
    refuse(
        &mut client,
        format!("CG.FILLNULL k {token} EX 301"),
        "max-null-ttl",
    );
    refuse(&mut client, "CG.SETNULL k PX 300001", "max-null-ttl");
    expect_life(
        &mut client,
        format!("CG.FILLNULL k {token} EX 299 JITTER 1h"),
        "k",
        299_000,
        300_000,
    );
    client.ok("CONFIG SET cacheguard.max-null-ttl 20");
    expect_life(&mut client, "CG.SETNULL k", "k", 20_000, 20_000);
}

#[test]
fn a_null_that_cannot_be_kept_answers_its_waiters_and_removes_the_old_value() {
    for limit in [
        "CONFIG SET cacheguard.max-null-markers 2",
        "CG.POLICY SET k MARKERS no",
    ] {
        let server = Server::start();
        let mut client = server.client();
        for command in [
            limit,
            "CG.SETNULL a",
            "CG.SETNULL b",
            "CG.SETNULL b",
            "MSET k1 old k2 old",
        ] {
            client.ok(command);
        }
        let cold = lease(&mut client, "k0");
        let mut waiter = park(&server, "k0");
        expect(&mut client, format!("CG.FILLNULL k0 {cold}"), "0");
        assert_eq!(waiter.read().to_string(), "[null, nil, nil]");
        let warm = token(&client.call("CG.GET k1 REFRESH"), "refresh");
        expect(&mut client, format!("CG.FILLNULL k1 {warm}"), "0");
        client.ok("CG.SETNULL k2");
        expect(&mut client, "EXISTS k0 k1 k2", "0");
        expect(&mut client, "EXISTS a b", "2");
    }
}

#[test]
fn for_nx_and_xx_a_marker_is_no_value() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.SETNULL absent");
    lease(&mut client, "loading");
    for key in ["missing", "absent", "loading"] {
        expect(&mut client, format!("CG.SET {key} v1 XX"), "nil");
        client.ok(format!("CG.SET {key} v2 NX"));
        expect(&mut client, format!("CG.SET {key} v3 NX"), "nil");
        expect(&mut client, format!("GET {key}"), "v2");
        client.ok(format!("CG.SET {key} v4 XX"));
    }
}

#[test]
fn cg_expire_takes_any_type_but_a_marker_and_gt_only_lengthens() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET * STALE 1h JITTER 0");
    client.pipeline(["HSET hash f v", "CG.SETNULL absent", "SET forever v"].map(String::from));
    expect_life(
        &mut client,
        "CG.EXPIRE hash EX 1000",
        "hash",
        1_000_000,
        1_000_000,
    );
    for (command, reply) in [
        ("hash EX 10 GT", "0"),
        ("hash EX 2000 GT", "1"),
        ("forever EX 10 GT", "0"),
        ("absent EX 10", "0"),
        ("missing EX 10", "0"),
    ] {
        expect(&mut client, format!("CG.EXPIRE {command}"), reply);
    }
    assert!(client.call("TTL hash").int() > 1000);
}

#[test]
fn cg_del_says_whether_the_key_existed() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline(["SET value v", "HSET hash f v", "CG.SETNULL absent"].map(String::from));
    for key in ["value SOFT", "hash", "absent"] {
        expect(&mut client, format!("CG.DEL {key}"), "1");
        expect(&mut client, format!("CG.DEL {key}"), "0");
    }
}
