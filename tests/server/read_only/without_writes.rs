//! `CG.READ` where `CG.GET` is refused or held up, and under client-side caching.

use std::fs;

use cacheguard_harness::{Client, Server, wait_until};

use crate::conversation::*;
use crate::support::*;
use crate::topology::*;

const POLICIES: &str = "p: TTL 1h STALE 1h; n: IDRULE int ALLOW ids";

fn populated() -> Server {
    let server = with_policies(POLICIES).start();
    Conversation::over(server.client()).check(
        "CG.SET p:fresh v -> OK
        SET p:stale old EX 1000 -> OK
        CG.SETNULL p:null EX 300 -> OK
        CG.GET p:loading -> [load, nil, _]
        CG.BF.BEGIN ids BITMAP -> $build
        CG.BF.ADD ids 1 -> 1
        CG.BF.COMMIT ids $build -> OK",
    );
    server
}

/// Directly, in a read-only script, and in a transaction.
#[track_caller]
fn assert_reads(server: &Server) {
    let mut talk = Conversation::over(server.client());
    for (args, reply) in [
        ("p:fresh", "v"),
        ("p:fresh META", "[hit, v, nil, 3400000..3600000, []]"),
        ("p:stale", "[ask, old, nil]"),
        ("p:null", "[null, nil, nil]"),
        ("p:loading", "[ask, nil, nil]"),
        ("n:1", "[ask, nil, nil]"),
        ("n:2", "[reject, nil, filter]"),
        ("n:x", "[reject, nil, id]"),
    ] {
        talk.check(&format!(
            "CG.READ {args} -> {reply}
            EVAL_RO return(redis.call('CG.READ',unpack(ARGV))) 0 {args} -> {reply}
            MULTI -> OK
            CG.READ {args} -> QUEUED
            EXEC -> [{reply}]"
        ));
    }
}

#[test]
fn it_works_on_a_replica_and_counts_there() {
    let primary = populated();
    let replica = primary.replica(with_policies(POLICIES));
    refuse(&mut replica.client(), "CG.GET p:fresh", "READONLY");
    assert_reads(&replica);
    assert_eq!(stat(&mut replica.client(), "hit"), 6);
    assert_eq!(stat(&mut primary.client(), "hit"), 0);
}

#[test]
fn a_replica_says_ask_for_a_stale_value_even_while_it_is_being_refreshed() {
    let primary = populated();
    let replica = primary.replica(with_policies(POLICIES));
    let token = token(&primary.client().call("CG.GET p:stale"), "refresh");
    expect(
        &mut primary.client(),
        "CG.READ p:stale",
        "[stale, old, nil]",
    );
    primary.wait_for_replica(&replica);
    expect(&mut replica.client(), "CG.READ p:stale", "[ask, old, nil]");
    expect(
        &mut primary.client(),
        format!("CG.FILL p:stale {token} new"),
        "1",
    );
    primary.wait_for_replica(&replica);
    expect(&mut replica.client(), "CG.READ p:stale", "new");
}

#[test]
fn a_replica_keeps_its_heat_to_itself_and_extends_nothing() {
    let builder = with_policies("p: HOT 1 HOTTTL never");
    let primary = builder.clone().start();
    primary.client().ok("SET p:1 v EX 600");
    let replica = primary.replica(builder);
    let mut client = replica.client();
    for _ in 0..20 {
        expect(&mut client, "CG.READ p:1", "v");
    }
    Conversation::over(client).check("CG.HOT -> [[p:1, _]]\nTTL p:1 -> 500..600");
    expect(&mut primary.client(), "CG.HOT", "[]");
    primary.assert_mirrored_by(&replica);
}

#[test]
fn a_replica_times_no_loads_so_ahead_auto_is_nothing_there() {
    let builder = with_policies("p: AHEAD auto");
    let primary = builder.clone().start();
    let replica = primary.replica(builder);
    let mut client = primary.client();
    let token = lease(&mut client, "p:1");
    assert_eq!(status(&client.call("CG.GET p:1 WAIT 50")), "busy");
    expect(&mut client, format!("CG.FILL p:1 {token} v EX 3600"), "1");
    primary.wait_for_replica(&replica);
    // At least the time from the refresh to the expiry, since the TTL is read first.
    let ahead = |client: &mut Client| {
        let replies = client.pipeline(["PTTL p:1", "CG.READ p:1 META"].map(String::from));
        replies[0].int() - replies[1].items()[3].int()
    };
    wait_until("the primary refreshes ahead", || {
        (0..5).all(|_| ahead(&mut client) >= 20)
    });
    let mut client = replica.client();
    wait_until("the replica does not", || ahead(&mut client) <= 1);
}

#[test]
fn a_value_that_has_expired_is_not_served_although_it_cannot_be_removed_yet() {
    let primary = Server::start();
    let replica = primary.replica(Server::builder());
    let mut admin = primary.client();
    let lines = [
        "MULTI",
        "SET k v PX 50",
        "CLIENT PAUSE 600000 WRITE",
        "EXEC",
    ];
    admin.pipeline(lines.map(String::from));
    primary.wait_for_replica(&replica);
    for server in [&primary, &replica] {
        let mut client = server.client();
        wait_until("the value expires", || client.call("PTTL k") == -2);
        expect(&mut client, "CG.READ k", "[ask, nil, nil]");
    }
}

#[test]
fn it_works_in_a_write_pause() {
    let primary = populated();
    let replica = primary.replica(Server::builder());
    let mut admin = primary.client();
    admin.ok("CLIENT PAUSE 600000 WRITE");
    let offset = admin.info_int("master_repl_offset");
    assert_reads(&primary);
    assert_eq!(admin.info_int("master_repl_offset"), offset);
    admin.ok("CLIENT UNPAUSE");
    primary.assert_mirrored_by(&replica);
}

#[test]
fn it_works_with_too_few_replicas_and_with_full_memory() {
    let server = populated();
    let mut client = server.client();
    client.ok("CONFIG SET min-replicas-to-write 1");
    refuse(&mut client, "CG.GET p:fresh", "NOREPLICAS");
    assert_reads(&server);
    client.ok("CONFIG SET min-replicas-to-write 0 maxmemory 1");
    refuse(&mut client, "SET k v", "OOM");
    expect(&mut client, "CG.READ p:fresh", "v");
}

#[test]
fn it_works_after_a_failed_save() {
    let server = populated();
    let mut client = server.client();
    fs::create_dir(server.dir().join("dump.rdb")).unwrap();
    assert_eq!(
        client.call_args(&["CONFIG", "SET", "save", "3600 1000"]),
        "OK"
    );
    client.call("BGSAVE").text();
    wait_for_info(&server, "rdb_last_bgsave_status", "err");
    refuse(&mut client, "CG.GET p:fresh", "MISCONF");
    assert_reads(&server);
}

fn caching_client(server: &Server) -> Client {
    let mut client = server.resp3_client();
    client.ok("CLIENT TRACKING on");
    client
}

#[test]
fn every_change_invalidates_what_a_client_has_cached_on_a_primary_or_a_replica() {
    let primary = with_policies(POLICIES).start();
    let replica = primary.replica(with_policies(POLICIES));
    let mut cachers = [&primary, &replica].map(caching_client);
    let mut talk = Conversation::over(primary.client());
    for change in [
        "CG.GET p:1 -> [load, nil, $t]",
        "CG.FILL p:1 $t v -> 1",
        "CG.EXPIRE p:1 EX 5000 -> 1",
        "CG.DEL p:1 SOFT -> 1",
        "CG.SET p:1 w -> OK",
        "CG.DEL p:1 -> 1",
        "CG.SETNULL p:1 EX 300 -> OK",
        "CG.ADMIT p:1 -> 0",
    ] {
        for cacher in &mut cachers {
            assert_eq!(cacher.call("CG.READ p:1 META").items().len(), 5, "{change}");
        }
        talk.check(change);
        primary.wait_for_replica(&replica);
        for cacher in &mut cachers {
            talk.hears(cacher, "[invalidate, [p:1]]");
        }
    }
}

#[test]
fn reads_invalidate_nothing_that_a_client_has_cached() {
    let server = populated();
    let mut cacher = caching_client(&server);
    for key in ["p:fresh", "p:stale", "p:null", "p:loading"] {
        cacher.call(format!("CG.READ {key}"));
        server.client().call(format!("CG.READ {key}"));
        server.client().call(format!("CG.GET {key}"));
        expect(&mut cacher, "PING", "PONG");
    }
}
