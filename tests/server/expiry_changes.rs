//! Changing a key's TTL: during a load, and with `CG.EXPIRE ... FRESH`.

use cacheguard_harness::{Server, wait_until};

use crate::conversation::*;
use crate::support::*;

#[test]
fn twenty_readers_with_a_sliding_ttl_make_one_load_which_is_stored() {
    let server = with_policies("").start();
    let slides = [
        "EXPIRE @ 3600",
        "EXPIRE @ 30",
        "PEXPIRE @ 90000",
        "PERSIST @",
        "CG.EXPIRE @ EX 3600",
    ];
    for (n, slide) in slides.into_iter().enumerate() {
        let (key, mut client) = (format!("k{n}"), server.client());
        let reader = [
            format!("CG.GET {key} LEASE 20000"),
            slide.replace('@', &key),
        ];
        let replies = client.pipeline(reader.into_iter().cycle().take(40));
        let statuses: Vec<String> = replies.iter().step_by(2).map(status).collect();
        assert_eq!(statuses[1..], ["busy"; 19], "{slide}");
        let fill = format!("CG.FILL {key} {} v EX 100", token(&replies[0], "load"));
        expect_life(&mut client, fill, &key, 100_000, 100_000);
        expect(&mut client, format!("GET {key}"), "v");
    }
}

#[test]
fn a_sliding_ttl_does_not_void_a_refresh() {
    for slide in [
        "EXPIRE k 3000",
        "EXPIRE k 900",
        "PERSIST k",
        "CG.EXPIRE k EX 900",
    ] {
        check_in_every_way(
            "k STALE 1h",
            &format!(
                "SET k old EX 1000 -> OK
                CG.GET k -> [refresh, old, $t]
                {slide} -> 1
                CG.GET k REFRESH -> [_, old, nil]
                CG.FILL k $t new -> 1
                GET k -> new"
            ),
        );
    }
}

#[test]
fn an_expiry_brought_within_the_lease_still_fences() {
    check_in_every_way(
        "",
        "CG.GET cold -> [load, nil, $t]
        EXPIRE cold 300 -> 1
        CG.FILL cold $t v -> 0
        SET warm old EX 3600 -> OK
        CG.GET warm REFRESH -> [refresh, old, $t]
        EXPIRE warm 300 -> 1
        CG.FILL warm $t new -> 0
        SET other old EX 3600 -> OK
        CG.GET other REFRESH -> [refresh, old, $t]
        CG.EXPIRE other EX 300 -> 1
        CG.FILL other $t new -> 0",
    );
}

#[test]
fn a_write_or_a_soft_delete_still_fences_although_the_ttl_then_slides() {
    for write in ["CG.DEL k SOFT -> 1", "SET k old EX 7200 -> OK"] {
        check_in_every_way(
            "k STALE 1h",
            &format!(
                "SET k old EX 7200 -> OK
                CG.GET k REFRESH -> [refresh, old, $t]
                {write}
                EXPIRE k 7200 -> 1
                CG.FILL k $t loaded-too-early -> 0"
            ),
        );
    }
}

#[test]
fn fresh_extends_a_fresh_value_and_leaves_a_stale_one_alone() {
    check_in_every_way(
        "p: TTL 1h STALE 10m",
        "CG.SET p:1 v -> OK
        CG.EXPIRE p:1 EX 7200 GT FRESH -> 1
        TTL p:1 -> 7700..7800
        CG.EXPIRE p:1 EX 3600 fresh GT -> 0
        CG.EXPIRE p:1 EX 3600 FRESH -> 1
        CG.DEL p:1 SOFT -> 1
        CG.EXPIRE p:1 EX 7200 GT FRESH -> 0
        CG.EXPIRE p:1 EX 7200 FRESH -> 0
        TTL p:1 -> 500..600
        CG.GET p:1 -> [refresh, v, $t]
        CG.EXPIRE p:1 EX 7200 FRESH -> 0
        CG.FILL p:1 $t new -> 1",
    );
}

#[test]
fn fresh_leaves_alone_what_was_loaded_under_a_hold() {
    check_in_every_way(
        "p: TTL 1h STALE 10m; q: TTL 1h",
        "CG.DEL p:1 HOLD 300000 -> 0
        CG.GET p:1 -> [load, nil, $t]
        CG.FILL p:1 $t v -> 1
        CG.EXPIRE p:1 EX 7200 GT FRESH -> 0
        TTL p:1 -> 800..900
        CG.DEL q:1 HOLD 300000 -> 0
        CG.GET q:1 -> [load, nil, $t]
        CG.FILL q:1 $t v -> 1
        CG.EXPIRE q:1 EX 7200 FRESH -> 0
        TTL q:1 -> 200..300",
    );
}

#[test]
fn fresh_changes_nothing_else_about_cg_expire() {
    check_in_every_way(
        "p: STALE 10m",
        "CG.EXPIRE p:missing EX 100 FRESH -> 0
        CG.SETNULL p:null EX 300 -> OK
        CG.EXPIRE p:null EX 100 FRESH -> 0
        SET p:endless v -> OK
        CG.EXPIRE p:endless EX 100 FRESH FRESH -> error: FRESH
        CG.EXPIRE p:endless EX 100 GT FRESH -> 0
        CG.EXPIRE p:endless EX 100 FRESH -> 1
        HSET p:hash f v -> 1
        EXPIRE p:hash 100 -> 1
        CG.EXPIRE p:hash EX 1000 GT FRESH -> 1
        CG.SET p:soft v -> OK
        CG.DEL p:soft SOFT -> 1
        CG.EXPIRE p:soft EX 100 GT -> 1",
    );
}

#[test]
fn a_null_whose_ttl_is_extended_still_ends_at_max_null_ttl() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CONFIG SET cacheguard.max-null-ttl 2");
    client.ok("CG.SETNULL plain");
    client.ok("CG.SETNULL tagged TAGS t");
    expect(&mut client, "PERSIST tagged", "1");
    expect(&mut client, "EXPIRE plain 3600", "1");
    for key in ["plain", "tagged"] {
        wait_until("the null has ended", || {
            let reply = client.call(format!("CG.GET {key} META"));
            assert!((0..=2000).contains(&reply.items()[3].int()));
            status(&reply) == "load"
        });
    }
}
