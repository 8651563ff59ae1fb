//! `CG.MARK` obeys the node's limits, unless it comes from a primary or the AOF.

use cacheguard_harness::Server;

use crate::conversation::*;
use crate::support::*;
use crate::topology::numbered;

#[test]
fn an_ordinary_client_cannot_make_a_marker_that_outlives_the_limits() {
    in_every_way("bare: MARKERS no", |server, talk| {
        let now = server_time(&mut server.client());
        let [soon, in_ten_minutes, in_an_hour] =
            [200, 600, 3600].map(|seconds| now + seconds * 1000);
        talk.check(&format!(
            "SET k v -> OK
            CG.MARK k NULL -> error: max-null-ttl
            CG.MARK k NULL {in_ten_minutes} -> error: max-null-ttl
            CG.MARK k NULL 9223372036854775807 -> error: ERR
            CG.MARK k 7 -> error: LEASE
            CG.MARK k 7 {in_an_hour} -> error: LEASE
            CG.MARK bare:k NULL {soon} -> error: MARKERS
            CG.MARK bare:k 7 {soon} -> error: MARKERS
            KEYS * -> [k]
            GET k -> v
            CG.MARK k NULL {soon} -> OK
            CG.GET k -> [null, nil, nil]
            CG.MARK k 7 {in_ten_minutes} -> OK
            PEXPIRETIME k -> {in_ten_minutes}"
        ));
    });
}

#[test]
fn an_ordinary_client_cannot_make_more_markers_than_there_is_room_for() {
    for (bound, marker, most) in [
        ("max-null-markers 100", "NULL", 110),
        ("max-tracking-bytes 1mb", "NULL", 1000),
        ("max-tracking-bytes 1mb", "7", 1000),
    ] {
        let server = with_policies("")
            .config(format!("cacheguard.{bound}"))
            .start();
        let mut client = server.client();
        let (soon, padding) = (server_time(&mut client) + 200_000, "x".repeat(1000));
        let marks =
            numbered("p:", 2000).map(|key| format!("CG.MARK {key}{padding} {marker} {soon}"));
        let replies = client.pipeline(marks);
        let made = replies.iter().filter(|reply| **reply == "OK").count();
        assert!((50..=most).contains(&made), "{bound}, {marker}: {made}");
        assert_eq!(client.call("DBSIZE"), made as i64);
        assert!(replies[1999].error().contains("max-"), "{}", replies[1999]);
    }
}

#[test]
fn a_replica_and_the_aof_take_markers_past_their_own_limits() {
    let strict = with_policies("bare: MARKERS no")
        .config("cacheguard.max-null-ttl 30")
        .config("cacheguard.max-null-markers 1")
        .config("appendonly yes")
        .config("appendfsync always");
    let primary = Server::start();
    let replica = primary.replica(strict.clone());
    let mut alone = strict.start();
    let relax = "CONFIG SET cacheguard.max-null-ttl 300 cacheguard.max-null-markers 100";
    alone.client().ok(relax);
    expect(&mut alone.client(), "CG.POLICY DEL bare:", "1");
    for server in [&primary, &alone] {
        Conversation::over(server.client()).check(
            "CG.SETNULL a EX 300 -> OK
            CG.SETNULL b EX 300 -> OK
            CG.SETNULL bare:null EX 300 -> OK
            CG.GET bare:loading LEASE 3600000 -> [load, nil, _]
            DBSIZE -> 4",
        );
    }
    primary.assert_mirrored_by(&replica);
    let content = alone.content();
    alone.restart();
    assert_eq!(alone.content(), content);
}
