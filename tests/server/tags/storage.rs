//! Tagged values and invalidations on replicas, in files and in payloads.

use cacheguard_harness::{Client, Server, wait_until};

use super::*;
use crate::support::*;
use crate::topology::{numbered, rewrite_aof};

/// Each holds what [`write_each_kind`] leaves before its sweep, with a null that lasts until 2100.
const RDB: &[u8] = include_bytes!("../../fixtures/tagged-v1.rdb");
const AOF: &[u8] = include_bytes!("../../fixtures/tagged-v1.aof");

/// A window that outlasts the fixtures.
const POLICY: &str = "cacheguard.policies \"* STALE 36500d TTL never\"";

/// Runs `last` before the sweep can.
fn write_each_kind(client: &mut Client, last: &str) {
    client.ok("CG.SET valid v TAGS a b");
    client.ok("CG.SETNULL null EX 300 TAGS a");
    client.ok("CG.SET stale old TAGS soft");
    client.ok("CG.SET invalid secret TAGS hard");
    together(
        client,
        &[
            "CG.INVALIDATE TAGS hard",
            "CG.INVALIDATE SOFT TAGS soft",
            last,
        ],
    );
}

#[track_caller]
fn assert_holds_each_kind(server: &Server) {
    let client = &mut server.client();
    expect(client, "CG.READ invalid", ASK);
    expect(client, "CG.READ valid META", "[hit, v, nil, -1, [a, b]]");
    expect(client, "CG.READ null", "[null, nil, nil]");
    expect(client, "CG.READ stale META", "[ask, old, nil, 0, [soft]]");
    wait_for_tagged_values(client, 3);
}

#[test]
fn tagged_values_of_format_1_load_and_can_be_invalidated() {
    let aof = Server::builder().config("appendonly yes");
    for builder in [
        Server::builder()
            .config(TRUST_SNAPSHOTS)
            .file("dump.rdb", RDB),
        aof.file("appendonly.aof", AOF),
    ] {
        let server = builder.config(POLICY).start();
        assert_holds_each_kind(&server);
        let client = &mut server.client();
        client.ok("CG.INVALIDATE TAGS a");
        wait_for_tagged_values(client, 1);
    }
}

#[test]
fn a_snapshot_from_before_the_sweep_brings_no_old_value_back() {
    let mut server = Server::builder()
        .config(POLICY)
        .config("rdbcompression no")
        .config(TRUST_SNAPSHOTS)
        .start();
    write_each_kind(&mut server.client(), "DEBUG RELOAD");
    let saved = std::fs::read(server.dir().join("dump.rdb")).unwrap();
    let holds = |text: &[u8]| saved.windows(text.len()).any(|part| part == text);
    assert!(holds(b"invalid") && !holds(b"secret"));
    server.restart();
    assert_holds_each_kind(&server);
}

#[test]
fn the_aof_brings_no_old_value_back_before_or_after_a_rewrite() {
    for preamble in ["yes", "no"] {
        let mut server = Server::builder()
            .config(POLICY)
            .config("appendonly yes\nappendfsync always")
            .config(format!("aof-use-rdb-preamble {preamble}"))
            .start();
        // The pause keeps the sweep out of the file.
        write_each_kind(&mut server.client(), "CLIENT PAUSE 600000 WRITE");
        server.restart();
        assert_holds_each_kind(&server);
        wait_until("the stale value is cut", || {
            server.client().call("TTL stale").int() > 0
        });
        let content = server.content();
        rewrite_aof(&server);
        server.restart();
        assert_eq!(server.content(), content);
        assert_holds_each_kind(&server);
    }
}

#[test]
fn a_replica_stops_serving_at_once_and_takes_over_the_sweep_when_promoted() {
    let mut server = Server::builder().config(POLICY).start();
    let streamed = server.replica(Server::builder().config(POLICY));
    let client = &mut server.client();
    client.pipeline(numbered("k", 2000).map(|key| format!("CG.SET {key} v TAGS many {key}")));
    client.ok("CG.INVALIDATE TAGS many");
    write_each_kind(client, "PING");
    wait_for_tagged_values(client, 3);
    let synchronised = server.replica(Server::builder().config(POLICY));
    for replica in [&streamed, &synchronised] {
        server.assert_mirrored_by(replica);
        assert_holds_each_kind(replica);
    }

    together(
        client,
        &["CG.INVALIDATE TAGS a", "CLIENT PAUSE 600000 WRITE"],
    );
    server.wait_for_replica(&streamed);
    server.kill();
    let client = &mut streamed.client();
    expect(client, "EXISTS valid", "1");
    expect(client, "CG.READ valid", ASK);
    refuse(client, "CG.INVALIDATE TAGS a", "READONLY");
    client.ok("REPLICAOF NO ONE");
    wait_for_tagged_values(client, 1);
}

#[test]
fn a_payload_is_invalid_if_it_may_have_missed_an_invalidation() {
    let server = Server::start();
    let replica = server.replica(Server::builder());
    let client = &mut server.client();
    let [missed, spared] = ["a", "b"].map(|tag| {
        client.ok(format!("CG.SET k v TAGS {tag}"));
        client.call("DUMP k")
    });
    client.ok("CG.INVALIDATE TAGS a");
    assert_eq!(restore(client, "missed", missed.bytes()), "OK");
    assert_eq!(restore(client, "spared", spared.bytes()), "OK");
    expect(client, "CG.READ missed", ASK);
    expect(client, "CG.READ spared", "v");

    let invalidated_at = server_time(client);
    wait_until("the margin for clocks has passed", || {
        server_time(client) > invalidated_at + 1010
    });
    client.ok("CG.SET k new TAGS a");
    let later = client.call("DUMP k");
    assert_eq!(restore(client, "later", later.bytes()), "OK");
    expect(client, "CG.READ later", "new");
    wait_for_tagged_values(client, 3);
    server.assert_mirrored_by(&replica);

    let newer_server = Server::start();
    let client = &mut newer_server.client();
    assert_eq!(restore(client, "k", spared.bytes()), "OK");
    expect(client, "CG.READ k", ASK);
}

#[test]
fn from_an_ordinary_client_the_internal_command_obeys_the_limits() {
    let server = Server::start();
    let client = &mut server.client();
    client.ok("CG.POLICY SET old: MARKERS no");
    let now = server_time(client);
    let header = |is_null: u8| {
        [
            &[1, is_null, 0][..],
            &[0; 8],
            &now.to_le_bytes(),
            b"\x01\0\x01\0a",
        ]
        .concat()
    };
    let mut send = |key: &str, header: &[u8]| {
        let reply = client.call_args(&[b"CG.SETTAGGED", key.as_bytes(), header, b"v"]);
        reply.to_string()
    };
    assert!(send("k", &header(1)).contains("max-null-ttl"));
    assert!(send("old:k", &header(0)).contains("MARKERS no"));
    assert!(send("k", &header(2)).contains("malformed header"));
    assert_eq!(send("k", &header(0)), "OK");
    expect(client, "KEYS *", "[k]");
}

#[test]
fn a_restored_old_value_does_not_survive_a_failover_before_its_sweep() {
    let mut server = Server::start();
    let replica = server.replica(Server::builder());
    let client = &mut server.client();
    client.ok("CG.SET k old TAGS a");
    let dump = client.call("DUMP k");
    client.ok("CG.INVALIDATE TAGS a");
    client.ok("MULTI");
    restore(client, "restored", dump.bytes());
    client.call("CLIENT PAUSE 600000 WRITE");
    client.call("EXEC");
    server.wait_for_replica(&replica);
    server.kill();
    let client = &mut replica.client();
    expect(client, "EXISTS restored", "1");
    expect(client, "CG.READ restored", ASK);
    client.ok("REPLICAOF NO ONE");
    wait_for_tagged_values(client, 0);
}

#[test]
fn a_reload_keeps_a_value_that_was_stored_just_after_an_invalidation() {
    let server = Server::start();
    let commands = [
        "CG.INVALIDATE TAGS a",
        "CG.SET k new TAGS a",
        "DEBUG RELOAD",
        "CG.READ k",
    ];
    assert_eq!(
        together(&mut server.client(), &commands),
        "[OK, OK, OK, new]"
    );
}
