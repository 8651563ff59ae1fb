//! `CG.HEARTBEAT`: the lists of a follower that is behind reject nothing.

use cacheguard_harness::{Client, Server, wait_until};

use crate::support::*;

const POLICIES: &str = "cacheguard.policies \"a: ALLOW followed AUDIT 0; b: ALLOW other AUDIT 0\"";
const BEAT: &str = "CG.HEARTBEAT shop LAG 0 CHANGES 7 GAPS 1 LISTS followed";

fn with_lists(builder: cacheguard_harness::Builder) -> Server {
    let server = builder.config(POLICIES).start();
    let mut client = server.client();
    for list in ["followed", "other"] {
        let build = client.call(format!("CG.BF.BEGIN {list} BITMAP")).text();
        client.call(format!("CG.BF.ADD {list} 1"));
        client.ok(format!("CG.BF.COMMIT {list} {build}"));
    }
    server
}

fn rejects(client: &mut Client) -> [bool; 2] {
    ["a:404", "b:404"].map(|key| status(&client.call(format!("CG.READ {key}"))) == "reject")
}

#[test]
fn ten_seconds_behind_its_lists_reject_nothing_and_an_alert_fires() {
    let server = with_lists(Server::builder());
    let (mut client, mut listener) = (server.client(), server.client());
    listener.call("SUBSCRIBE cacheguard:alerts");
    client.ok(BEAT);
    assert_eq!(rejects(&mut client), [true, true]);
    let figures = [
        "followers",
        "followers_behind",
        "follow_changes",
        "follow_gaps",
    ];
    assert_eq!(figures.map(|name| stat(&mut client, name)), [1, 0, 7, 1]);
    assert_eq!(
        client.call("CG.STATS").field("slowest_follower").text(),
        "shop"
    );

    client.ok("CG.HEARTBEAT shop LAG 9900 LISTS followed");
    let alert = listener.read().items()[2].text();
    assert!(
        alert.contains(r#""level":"investigate","previous":"normal","follower":"shop""#),
        "{alert}"
    );
    assert_eq!(rejects(&mut client), [false, true]);
    assert!(client.info_int("cacheguard_follow_lag_ms") > 10_000);

    client.ok(BEAT);
    assert_eq!(rejects(&mut client), [true, true]);
    assert!(
        listener.read().items()[2]
            .text()
            .contains(r#""level":"normal""#)
    );
    expect(&mut client, "CG.HEARTBEAT shop STOP", "1");
    expect(&mut client, "CG.HEARTBEAT shop STOP", "0");
}

#[test]
fn a_new_replica_learns_of_a_follower_that_has_stopped_and_a_promoted_one_waits_to_hear_it() {
    let server = with_lists(Server::builder());
    server
        .client()
        .ok("CG.HEARTBEAT shop LAG 60000 LISTS followed");
    let replica = server.replica(Server::builder().config(POLICIES));
    let mut client = replica.client();
    wait_until("the replica knows", || {
        rejects(&mut client) == [false, true]
    });
    server.client().ok(BEAT);
    wait_until("it has caught up", || rejects(&mut client) == [true, true]);
    client.ok("REPLICAOF NO ONE");
    assert!(!rejects(&mut client)[0]);
}

#[test]
fn after_a_start_from_a_rewritten_aof_a_follower_is_behind_until_it_is_heard() {
    let mut server = with_lists(
        Server::builder()
            .config("appendonly yes")
            .config("appendfsync always"),
    );
    let mut client = server.client();
    client.ok(BEAT);
    client.call("BGREWRITEAOF");
    wait_until("the AOF is rewritten", || {
        client.info_int("aof_rewrites") == 1 && client.info_int("aof_rewrite_in_progress") == 0
    });
    server.restart();
    let mut client = server.client();
    assert_eq!(rejects(&mut client), [false, true]);
    client.ok(BEAT);
    assert_eq!(rejects(&mut client), [true, true]);
}

#[test]
fn bad_heartbeats_are_refused() {
    let server = Server::start();
    let mut client = server.client();
    for (words, cause) in [
        ("shop GAPS 1".into(), "needs LAG"),
        ("shop LAG -1".into(), "LAG"),
        ("shop LAG 0 LISTS".into(), "LISTS takes"),
        (
            format!("shop LAG 0 LISTS{}", " a".repeat(257)),
            "LISTS takes",
        ),
        (format!("{} LAG 0", "n".repeat(129)), "follower name"),
    ] {
        refuse(&mut client, format!("CG.HEARTBEAT {words}"), cause);
    }
    refuse(&mut client, "CG.MARKFOLLOWER shop LAG 0", "for replication");
    assert_eq!(stat(&mut client, "followers"), 0);
    (0..64).for_each(|n| client.ok(format!("CG.HEARTBEAT {n} LAG 0")));
    refuse(&mut client, "CG.HEARTBEAT more LAG 0", "at most 64");
}

#[test]
fn heartbeats_of_format_1_load_from_an_aof() {
    let aof = include_bytes!("../fixtures/heartbeat-v1.aof");
    let builder = Server::builder().config("appendonly yes");
    let server = builder.file("appendonly.aof", aof).start();
    let mut client = server.client();
    let figures = ["followers", "followers_behind", "follow_changes"];
    assert_eq!(figures.map(|name| stat(&mut client, name)), [1, 1, 7]);
}
