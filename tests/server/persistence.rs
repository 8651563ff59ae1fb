//! Restarts after `kill -9`, from an RDB file and from the AOF.

use std::fs;

use cacheguard_harness::{Builder, Server};

use crate::support::*;
use crate::topology::*;

fn with_aof() -> Builder {
    Server::builder()
        .config("appendonly yes")
        .config("appendfsync no")
}

/// Kills a server in the middle of a load, once `save` has run.
fn survives_a_kill(builder: Builder, save: impl Fn(&Server)) {
    let mut server = builder.start();
    write_every_effect(&server, "k");
    let old = lease(&mut server.client(), "cut-off");
    let mut waiter = park(&server, "cut-off");
    save(&server);
    let before = server.content();
    let nulls = server.client().info_int("cacheguard_null_markers");

    server.restart();
    assert!(waiter.try_read().is_err());
    assert_eq!(server.content(), before);
    let mut client = server.client();
    assert_eq!(client.info_int("cacheguard_null_markers"), nulls);
    expect(&mut client, "CG.GET k:absent", "[null, nil, nil]");
    expect(&mut client, "CG.GET k:filled", "[hit, v, nil]");
    // The marker has outlived its flight, and is a plain miss.
    expect(&mut client, "TYPE cut-off", "cg-marker");
    let new = lease(&mut client, "cut-off");
    expect(&mut client, format!("CG.FILL cut-off {old} old"), "0");
    expect(&mut client, format!("CG.FILL cut-off {new} new"), "1");
}

#[test]
fn a_restart_from_an_rdb_file_keeps_values_markers_and_expiry_times() {
    let builder = Server::builder().config(TRUST_SNAPSHOTS);
    survives_a_kill(builder, |server| server.client().ok("SAVE"));
}

#[test]
fn so_does_a_restart_from_an_aof_that_was_never_rewritten() {
    survives_a_kill(with_aof(), |_| {});
}

#[test]
fn so_does_a_restart_from_a_rewritten_aof_with_and_without_the_preamble() {
    for preamble in ["yes", "no"] {
        let builder = with_aof().config(format!("aof-use-rdb-preamble {preamble}"));
        survives_a_kill(builder, |server| {
            rewrite_aof(server);
            write_every_effect(server, "later");
        });
    }
}

#[test]
fn the_aof_holds_effects_with_absolute_times_and_none_of_the_calls() {
    let server = with_aof().start();
    write_every_effect(&server, "k");
    let file = server.dir().join("appendonlydir/appendonly.aof.1.incr.aof");
    let aof = fs::read_to_string(file).unwrap();
    // A command's name is the second line after the line that counts its arguments.
    let lines: Vec<&str> = aof.lines().collect();
    let mut commands: Vec<String> = lines
        .windows(3)
        .filter(|lines| lines[0].starts_with('*'))
        .map(|lines| lines[2].to_uppercase())
        .collect();
    commands.sort();
    commands.dedup();
    assert_eq!(
        commands.join(" "),
        "CG.MARK EXEC HSET MULTI PEXPIREAT SELECT SET UNLINK"
    );
    assert!(lines.contains(&"PXAT") && !lines.contains(&"PX") && !lines.contains(&"EX"));
}

#[test]
fn a_replica_restarts_from_its_own_aof() {
    let mut primary = Server::start();
    let mut replica = primary.replica(with_aof());
    wait_for_info(&replica, "aof_rewrite_scheduled", "0");
    wait_for_info(&replica, "aof_rewrite_in_progress", "0");
    write_every_effect(&primary, "k");
    primary.assert_mirrored_by(&replica);
    let content = primary.content();
    replica.client().ok("REPLICAOF NO ONE");
    replica.client().ok("CONFIG REWRITE");
    primary.kill();
    replica.restart();
    assert_eq!(replica.content(), content);
}

#[test]
fn markers_that_expired_while_the_server_was_down_stay_gone() {
    let mut server = with_aof().start();
    let mut client = server.client();
    client.ok("DEBUG SET-ACTIVE-EXPIRE 0");
    client.ok("CG.SETNULL absent PX 1");
    client.ok("DEBUG SLEEP 0.01");
    server.restart();
    lease(&mut server.client(), "absent");
    wait_for_info(&server, "cacheguard_null_markers", "0");
}

#[test]
fn reloading_in_place_voids_flights_but_answers_their_waiters() {
    for reload in ["DEBUG RELOAD", "DEBUG LOADAOF"] {
        let server = with_aof().start();
        let mut client = server.client();
        let token = lease(&mut client, "k");
        let mut waiter = park(&server, "k");
        client.ok(reload);
        expect(&mut client, format!("CG.FILL k {token} v"), "0");
        assert_eq!(waiter.read().to_string(), "[hit, v, nil]");
        lease(&mut client, "k");
    }
}

#[test]
fn a_clean_shutdown_with_readers_parked_saves_and_exits() {
    let mut primary = Server::start();
    let _replica = primary.replica(Server::builder());
    let (_holder, mut waiter) = park_behind_bound_lease(&primary, "k");
    let before = primary.content();
    assert!(primary.client().try_call("SHUTDOWN SAVE").is_err());
    assert!(waiter.try_read().is_err());
    primary.restart();
    assert_eq!(primary.content(), before);
}
