//! A list that was loaded from a snapshot may lack newer ids, and must reject none of them.

use cacheguard_harness::{Builder, Cluster, wait_until};

use super::*;
use crate::support::stat;
use crate::topology::{rewrite_aof, wait_for_info};

const REASON: &str = "the list was loaded from a snapshot";

/// A server that has restarted from a snapshot of `ids` with 0 to 9, after 10 was added.
fn restarted(builder: Builder, kind: &str) -> (Server, Client) {
    let mut server = builder.start();
    let mut client = server.client();
    build(&mut client, "ids", kind, 0..10);
    check(&mut client, "SAVE -> OK\nCG.BF.ADD ids 10 -> 1");
    server.restart();
    let client = server.client();
    (server, client)
}

fn promote(replica: &Server) -> Client {
    let mut client = replica.client();
    client.ok("REPLICAOF NO ONE");
    client
}

fn is_marked(client: &mut Client, list: &str) -> bool {
    let lines = client.call(format!("CG.BF.DEBUG {list}"));
    lines.items()[0].text().contains(REASON)
}

/// The child of a full synchronisation may outlast it, and the server refuses `SAVE` meanwhile.
fn save(server: &Server) {
    wait_for_info(server, "rdb_bgsave_in_progress", "0");
    server.client().ok("SAVE");
}

/// A replica has nothing to continue from until its primary has sent it a command.
fn save_in_step(primary: &Server, replica: &Server) {
    primary.client().ok("SET sent 1");
    primary.wait_for_replica(replica);
    save(replica);
}

#[test]
fn after_a_restart_reads_pass_and_are_counted_and_logged_until_a_rebuild() {
    for kind in KINDS {
        let (server, mut client) = restarted(Server::builder(), kind);
        assert!(server.log().contains("1 of them will reject nothing"));
        client.ok("CG.POLICY SET p: ALLOW ids");
        assert_eq!([10, 11].map(|id| read(&mut client, id)), ["load", "load"]);
        assert_eq!(stat(&mut client, "gate_open"), 2);
        assert_eq!(server.log().matches(REASON).count(), 1);
        check(
            &mut client,
            "
            CG.BF.MEXISTS ids 0 9 10 -> [1, 1, 0]
            CG.BF.CARD ids -> 10
            CG.BF.ADD ids 10 -> 1",
        );
        begin(&mut client, "ids", kind);
        client.call("CG.BF.ABORT ids");
        assert!(!rejects(&mut client, "ids"));
        build(&mut client, "ids", kind, 0..11);
        assert!(rejects(&mut client, "ids"));
    }
}

#[test]
fn trust_snapshots_keeps_a_list_in_force() {
    let trusting = Server::builder().config("cacheguard.trust-snapshots yes");
    let (server, mut client) = restarted(trusting, BLOOM);
    assert!(rejects(&mut client, "ids") && !server.log().contains("from a snapshot"));
}

#[test]
fn a_build_that_was_under_way_in_the_snapshot_rejects_nothing_once_committed() {
    let (mut server, mut client) = start();
    build(&mut client, "rebuilt", BLOOM, 0..10);
    let builds = ["first", "rebuilt"].map(|list| (list, begin(&mut client, list, "BITMAP")));
    client.ok("CG.BF.RESERVE plain 0.01 10");
    client.ok("SAVE");
    server.restart();
    let mut client = server.client();
    for (list, token) in builds {
        client.ok(format!("CG.BF.COMMIT {list} {token}"));
        assert!(is_marked(&mut client, list) && !rejects(&mut client, list));
    }
    build(&mut client, "plain", BLOOM, 0..10);
    assert!(rejects(&mut client, "plain"));
}

#[test]
fn the_mark_stays_through_every_way_of_saving_or_copying_a_list() {
    let (server, mut client) = restarted(Server::builder(), BLOOM);
    let payload = client.call("DUMP ids");
    assert_eq!(restore(&mut client, "restored", payload.bytes()), "OK");
    let pieces = scandump(&mut client, "ids");
    load(&mut client, "loaded", &pieces);
    check(&mut client, "COPY ids copied -> 1\nSAVE -> OK");
    let all_marked = |client: &mut Client| {
        for list in ["ids", "restored", "loaded", "copied"] {
            assert!(
                is_marked(client, list) && has_all(client, list, 0..10),
                "{list}"
            );
        }
    };
    all_marked(&mut client);

    let snapshot = std::fs::read(server.dir().join("dump.rdb")).unwrap();
    let mut trusting = Server::builder()
        .config("cacheguard.trust-snapshots yes")
        .file("dump.rdb", snapshot)
        .start();
    all_marked(&mut trusting.client());
    trusting.client().ok("CONFIG SET appendonly yes");
    wait_for_info(&trusting, "aof_rewrite_in_progress", "0");
    for preamble in ["yes", "no"] {
        let mut client = trusting.client();
        client.ok(format!("CONFIG SET aof-use-rdb-preamble {preamble}"));
        client.ok("CONFIG REWRITE");
        rewrite_aof(&trusting);
        trusting.restart();
        all_marked(&mut trusting.client());
    }

    let target = Server::start();
    client.ok(format!("MIGRATE 127.0.0.1 {} ids 0 60000", target.port()));
    assert!(!rejects(&mut target.client(), "ids") && is_marked(&mut target.client(), "ids"));
}

#[test]
fn an_aof_that_starts_with_a_snapshot_keeps_a_list_in_force() {
    let mut server = Server::builder()
        .config("appendonly yes\nappendfsync always\naof-use-rdb-preamble yes")
        .start();
    build(&mut server.client(), "ids", BLOOM, 0..10);
    rewrite_aof(&server);
    add(&mut server.client(), "ids", 10..11);
    server.restart();
    assert!(rejects(&mut server.client(), "ids") && has_all(&mut server.client(), "ids", 0..11));
}

#[test]
fn a_reload_marks_lists_only_if_it_loses_writes() {
    let (_server, mut client) = start();
    build(&mut client, "ids", BLOOM, 0..10);
    client.ok("DEBUG RELOAD");
    assert!(rejects(&mut client, "ids"));
    check(
        &mut client,
        "CG.BF.ADD ids 10 -> 1\nDEBUG RELOAD NOSAVE -> OK",
    );
    assert!(!rejects(&mut client, "ids"));
}

#[test]
fn a_full_synchronisation_copies_marks_and_adds_none() {
    let (primary, mut client) = restarted(Server::builder(), BLOOM);
    build(&mut client, "fresh", BLOOM, 0..10);
    for load in ["disabled", "swapdb"] {
        let replica =
            primary.replica(Server::builder().config(format!("repl-diskless-load {load}")));
        let mut client = promote(&replica);
        assert!(!rejects(&mut client, "ids") && rejects(&mut client, "fresh"));
    }
}

#[test]
fn a_replica_that_restarts_and_is_promoted_before_it_catches_up_rejects_nothing() {
    let mut primary = Server::start();
    let mut replica = primary.replica(Server::builder());
    build(&mut primary.client(), "ids", BLOOM, 0..10);
    save_in_step(&primary, &replica);
    add(&mut primary.client(), "ids", 10..11);
    primary.kill();
    replica.restart();
    assert!(!rejects(&mut promote(&replica), "ids"));

    // Nor after it has followed a replica of its own, which continues its stream.
    let second = replica.replica(Server::builder());
    save_in_step(&replica, &second);
    replica.client().ok("FAILOVER");
    wait_for_info(&second, "role", "master");
    second.wait_for_replica(&replica);
    assert_eq!(second.client().info_int("sync_partial_ok"), 1);
    assert!(!rejects(&mut promote(&replica), "ids"));
}

#[test]
fn a_failover_that_may_have_lost_adds_marks_the_lists_everywhere_until_a_rebuild() {
    let mut primary = Server::start();
    let mut heir = primary.replica(Server::builder().config("appendonly yes"));
    let follower = heir.replica(Server::builder());
    let lists = ["rebuilt", "read", "saved"];
    for list in lists {
        build(&mut primary.client(), list, BLOOM, 0..10);
    }
    primary.wait_for_replica(&heir);
    heir.wait_for_replica(&follower);
    primary.kill();
    wait_for_info(&heir, "master_link_status", "down");
    let mut client = promote(&heir);
    assert!(!rejects(&mut client, "read"));
    wait_for_info(&follower, "master_link_status", "up");
    wait_until("the follower has heard", || {
        is_marked(&mut follower.client(), "read")
    });
    build(&mut client, "rebuilt", BLOOM, 0..10);
    build(&mut client, "new", BLOOM, 0..10);
    assert!(rejects(&mut client, "rebuilt"));

    let marks = |server: &Server| {
        ["rebuilt", "new", "read", "saved"].map(|list| is_marked(&mut server.client(), list))
    };
    let late = heir.replica(Server::builder());
    for replica in [&follower, &late] {
        heir.wait_for_replica(replica);
        assert_eq!(marks(replica), [false, false, true, true]);
    }
    wait_for_info(&heir, "aof_rewrite_in_progress", "0");
    heir.restart();
    assert_eq!(marks(&heir), [false, false, true, true]);
}

#[test]
fn a_replica_that_restarts_and_continues_the_stream_keeps_only_its_primarys_marks() {
    let (primary, mut client) = restarted(Server::builder(), BLOOM);
    let mut replica = primary.replica(Server::builder());
    let token = begin(&mut client, "ids", BLOOM);
    client.ok("SELECT 3");
    build(&mut client, "fresh", BLOOM, 0..10);
    save_in_step(&primary, &replica);
    add(&mut client, "fresh", 10..11);
    replica.restart();
    primary.wait_for_replica(&replica);
    assert_eq!(client.info_int("sync_partial_ok"), 1);

    let mut client = promote(&replica);
    assert!(!rejects(&mut client, "ids"));
    client.ok(format!("CG.BF.COMMIT ids {token}"));
    assert!(rejects(&mut client, "ids"));
    client.ok("SELECT 3");
    assert!(rejects(&mut client, "fresh") && has_all(&mut client, "fresh", 0..11));
}

/// No pings, so that the replica's offset stays at the snapshot's.
fn quiet() -> Builder {
    Server::builder().config("repl-ping-replica-period 3600")
}

#[test]
fn a_replica_that_continues_from_its_primarys_snapshot_gets_the_marks() {
    let mut primary = quiet().start();
    let mut replica = primary.replica(quiet().config("appendonly yes\nappendfsync always"));
    wait_for_info(&replica, "aof_rewrite_in_progress", "0");
    let mut client = primary.client();
    for db in [0, 3] {
        client.ok(format!("SELECT {db}"));
        build(&mut client, "ids", BLOOM, 0..10);
    }
    primary.wait_for_replica(&replica);
    save(&primary);
    primary.restart();
    wait_for_info(&primary, "sync_partial_ok", "1");
    primary.assert_mirrored_by(&replica);
    primary.kill();

    // The second time, they come from its own AOF.
    for _ in 0..2 {
        let mut client = promote(&replica);
        for db in [0, 3] {
            client.ok(format!("SELECT {db}"));
            assert!(is_marked(&mut client, "ids") && !rejects(&mut client, "ids"));
        }
        replica.restart();
    }
}

#[test]
fn in_a_cluster_a_restarted_replica_loses_its_marks_and_a_restarted_primary_passes_them_on() {
    let mut cluster = Cluster::with_replicas(quiet().config("cluster-replica-no-failover yes"));
    let lists = (0..).map(|n| format!("ids:{n}"));
    let lists: Vec<String> = lists
        .filter(|list| cluster.owner(list) == 0)
        .take(3)
        .collect();
    let marks = |node: &Server| {
        let mut client = node.client();
        client.ok("READONLY");
        wait_until("the node serves its slots", || {
            client
                .call("CLUSTER INFO")
                .text()
                .contains("cluster_state:ok")
        });
        let marked = lists.iter().filter(|list| is_marked(&mut client, list));
        marked.count()
    };
    for list in &lists {
        build(&mut cluster.nodes[0].client(), list, BLOOM, 0..10);
    }
    for (node, marked) in [(3, 0), (0, 3)] {
        cluster.nodes[0].wait_for_replica(&cluster.nodes[3]);
        save(&cluster.nodes[node]);
        cluster.nodes[node].restart();
        wait_for_info(&cluster.nodes[0], "sync_partial_ok", "1");
        cluster.nodes[0].wait_for_replica(&cluster.nodes[3]);
        assert_eq!([0, 3].map(|node| marks(&cluster.nodes[node])), [marked; 2]);
    }
}
