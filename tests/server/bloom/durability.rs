//! Restarts, replicas and failovers.

use cacheguard_harness::wait_until;

use super::*;

/// Makes a filter in every state, and gives the token of the rebuild of `rebuilding`.
fn populate(client: &mut Client) -> String {
    add(client, "plain", 0..1000);
    client.ok("CG.BF.RESERVE full 0.0001 10 NONSCALING");
    add(client, "full", 0..20).error();
    build(client, "bitmap", "BITMAP", 0..70_000);
    build(client, "empty", "BITMAP", 0..0);
    begin(client, "first", BLOOM);
    begin(client, "aborted", BLOOM);
    client.call("CG.BF.ABORT aborted");
    client.call("CG.BF.INSERT expiring CAPACITY 1 EXPANSION 1 ITEMS a b c");
    client.call("PEXPIREAT expiring 99999999999999");

    let pieces = scandump(client, "bitmap");
    load(client, "loaded", &pieces);
    load(client, "half", &pieces[..2]);

    build(client, "rebuilding", BLOOM, 0..10);
    let token = begin(client, "rebuilding", BLOOM);
    add(client, "rebuilding", 5..500);
    token
}

/// Finishes the work that `populate` left undone.
fn carry_on(client: &mut Client, token: &str) {
    assert!(has_all(client, "plain", 0..1000) && has_all(client, "loaded", 0..70_000));
    for (list, closed) in [
        ("bitmap", true),
        ("loaded", true),
        ("rebuilding", true),
        ("plain", false),
        ("first", false),
        ("half", false),
    ] {
        assert_eq!(rejects(client, list), closed, "{list}");
    }
    let pieces = scandump(client, "bitmap");
    load(client, "half", &pieces[2..]);
    assert!(rejects(client, "half") && has_all(client, "half", 0..70_000));

    add(client, "rebuilding", 500..900);
    client.ok(format!("CG.BF.COMMIT rebuilding {token}"));
    assert!(has_all(client, "rebuilding", 5..900) && !has_all(client, "rebuilding", 0..1));
}

fn survives_a_restart(config: &str, save: impl Fn(&mut Client)) {
    let mut server = Server::builder().config(config).start();
    let mut client = server.client();
    let token = populate(&mut client);
    save(&mut client);
    let before = server.content();
    server.restart();
    assert_eq!(server.content(), before);
    let mut client = server.client();
    client.ok("CONFIG SET cacheguard.max-filter-bytes 500mb");
    carry_on(&mut client, &token);
}

fn rewrite_aof(client: &mut Client) {
    client.call("BGREWRITEAOF").text();
    wait_until("the rewrite ends", || {
        client.info_int("aof_rewrite_in_progress") + client.info_int("aof_rewrite_scheduled") == 0
    });
    assert_eq!(client.info("aof_last_bgrewrite_status").unwrap(), "ok");
}

#[test]
fn every_state_survives_a_restart_from_a_trusted_rdb() {
    survives_a_restart("cacheguard.trust-snapshots yes", |client| client.ok("SAVE"));
}

#[test]
fn every_state_survives_a_replay_of_the_aof_under_a_smaller_limit() {
    survives_a_restart("appendonly yes\nappendfsync always", |client| {
        client.ok("CONFIG SET cacheguard.max-filter-bytes 1kb");
        client.ok("CONFIG REWRITE");
    });
}

#[test]
fn every_state_survives_an_aof_rewrite_without_the_preamble() {
    survives_a_restart("appendonly yes\naof-use-rdb-preamble no", rewrite_aof);
}

#[test]
fn every_state_survives_a_failover_to_a_replica_with_smaller_limits() {
    let mut primary = Server::start();
    let small = Server::builder()
        .config("cacheguard.max-filter-bytes 1kb")
        .config("maxmemory 1");
    let streamed = primary.replica(small.clone());
    let token = populate(&mut primary.client());
    let synced = primary.replica(small);
    primary.assert_mirrored_by(&streamed);
    primary.assert_mirrored_by(&synced);
    assert!(has_all(&mut streamed.client(), "plain", 0..1000));

    primary.kill();
    for replica in [streamed, synced] {
        let mut client = replica.client();
        client.ok("CONFIG SET maxmemory 0 cacheguard.max-filter-bytes 500mb");
        client.ok("CONFIG SET cacheguard.trust-failovers yes");
        client.ok("REPLICAOF NO ONE");
        carry_on(&mut client, &token);
    }
}

#[test]
fn a_refusal_opens_the_gate_on_a_replica_that_had_room() {
    let primary = Server::builder()
        .config("cacheguard.max-filter-bytes 4kb")
        .start();
    let replica = primary.replica(Server::builder());
    let mut client = primary.client();
    build(&mut client, "bloom", BLOOM, 0..10);
    build(&mut client, "bitmap", "BITMAP", 0..10);
    assert!(
        add(&mut client, "bloom", 0..5000)
            .error()
            .contains("max-filter-bytes")
    );
    assert_eq!(
        client
            .call("CG.BF.MADD bitmap 600 9999999 11")
            .items()
            .len(),
        2
    );
    primary.assert_mirrored_by(&replica);

    let mut client = replica.client();
    client.ok("REPLICAOF NO ONE");
    assert!(!rejects(&mut client, "bloom") && !rejects(&mut client, "bitmap"));
}

#[test]
fn filters_made_in_scripts_and_transactions_reach_a_replica() {
    let primary = Server::start();
    let replica = primary.replica(Server::builder());
    let mut client = primary.client();
    let script = "local token = redis.call('CG.BF.BEGIN', KEYS[1], 0.01, 2)
        redis.call('CG.BF.MADD', KEYS[1], 1, 2, 3)
        return redis.call('CG.BF.COMMIT', KEYS[1], token)";
    assert_eq!(client.call_args(&["EVAL", script, "1", "ids"]), "OK");
    check(
        &mut client,
        "
        MULTI -> OK
        CG.BF.ADD f a -> QUEUED
        COPY f g -> QUEUED
        EXEC -> [1, 1]",
    );
    primary.assert_mirrored_by(&replica);
}
