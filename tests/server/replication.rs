//! A primary and its replicas: what they are sent, and changes of role.

use cacheguard_harness::{Server, wait_until};

use crate::support::*;
use crate::topology::*;
use crate::traffic::Traffic;

#[test]
fn replicas_get_effects_whatever_their_own_policies_and_limits() {
    let primary = Server::start();
    let strict = Server::builder()
        .config(r#"cacheguard.policies "* TTL 1s MARKERS no NULLTTL 1s""#)
        .config("cacheguard.max-null-markers 0")
        .config("cacheguard.max-null-ttl 1");
    write_every_effect(&primary, "synced");
    let replica = primary.replica(strict.clone());
    let chained = replica.replica(strict);
    write_every_effect(&primary, "streamed");
    for follower in [&replica, &chained] {
        primary.assert_mirrored_by(follower);
        assert_eq!(follower.client().info_int("cacheguard_null_markers"), 4);
        assert_eq!(follower.client().info_int("cacheguard_flights"), 0);
    }
}

#[test]
fn a_replica_that_applies_writes_late_gets_the_same_expiry_times() {
    let primary = Server::start();
    let replica = primary.replica(Server::builder());
    let mut held = replica.client();
    held.ok("CLIENT PAUSE 600000 WRITE");
    write_every_effect(&primary, "k");
    held.ok("DEBUG SLEEP 0.02");
    expect(&mut held, "DBSIZE", "0");
    held.ok("CLIENT UNPAUSE");
    primary.assert_mirrored_by(&replica);
}

#[test]
fn reads_that_change_nothing_send_nothing() {
    let primary = Server::builder()
        .config("repl-ping-replica-period 3600")
        .start();
    let _replica = primary.replica(Server::builder());
    let mut client = primary.client();
    client.ok("CG.POLICY SET stale STALE 1h");
    client.ok("CG.SET value v");
    client.ok("SET stale v EX 1000");
    client.ok("CG.SETNULL absent EX 300");
    lease(&mut client, "loading");
    let offset = client.info_int("master_repl_offset");
    for (read, expected) in [
        ("value", "hit"),
        ("stale LEASE 600000", "refresh"),
        ("stale", "stale"),
        ("absent", "null"),
        ("loading", "busy"),
        ("loading WAIT 1", "busy"),
    ] {
        assert_eq!(status(&client.call(format!("CG.GET {read}"))), expected);
    }
    expect(&mut client, "CG.FILL loading no-such-token v", "0");
    assert_eq!(client.info_int("master_repl_offset"), offset);
}

#[test]
fn a_lease_passed_on_by_the_timer_reaches_the_replica_in_its_own_database() {
    let primary = Server::start();
    let replica = primary.replica(Server::builder());
    let (mut holder, mut waiters) = (primary.client(), Vec::new());
    for db in [3, 0, 7] {
        let mut waiter = primary.client();
        holder.ok(format!("SELECT {db}"));
        waiter.ok(format!("SELECT {db}"));
        token(&holder.call("CG.GET k BOUND LEASE 600000"), "load");
        waiter.send("CG.GET k WAIT 600000 LEASE 900000");
        waiters.push((db, waiter));
    }
    wait_for_info(&primary, "blocked_clients", "3");
    drop(holder);
    for (db, mut waiter) in waiters {
        token(&waiter.read(), "load");
        primary.assert_mirrored_by(&replica);
        let mut copy = replica.client();
        copy.ok(format!("SELECT {db}"));
        assert!(copy.call("PTTL k").int() > 800_000);
        assert_eq!(copy.call("PEXPIRETIME k"), waiter.call("PEXPIRETIME k"));
    }
}

#[test]
fn a_replica_refuses_to_grant_leases_and_answers_peek() {
    let primary = Server::start();
    let replica = primary.replica(Server::builder());
    write_every_effect(&primary, "k");
    primary.wait_for_replica(&replica);
    let mut client = replica.client();
    refuse(&mut client, "CG.GET k:filled", "READONLY");
    expect(&mut client, "CG.PEEK k:filled", "v");
    expect(&mut client, "CG.PEEK k:loading", "nil");
    expect(&mut client, "CG.PEEK k:absent", "nil");
    primary.assert_mirrored_by(&replica);
}

#[test]
fn the_module_does_not_load_where_its_writes_could_not_be_replicated() {
    let without = |name| Server::builder().config(format!("rename-command {name} \"\""));
    for name in ["SET", "PEXPIREAT", "PERSIST", "UNLINK"] {
        let log = without(name).try_start().err().unwrap();
        assert!(
            log.contains(&format!("{name}, which rename-command")),
            "{log}"
        );
    }
    without("FLUSHALL").start().client().ok("CG.SET k v");
}

#[test]
fn a_diskless_resynchronisation_replaces_the_markers_and_their_count() {
    let primary = Server::start();
    write_every_effect(&primary, "new");
    let former = Server::builder()
        .config("repl-diskless-load swapdb")
        .start();
    write_every_effect(&former, "old");
    former
        .client()
        .ok(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    primary.assert_mirrored_by(&former);
    wait_for_info(&former, "cacheguard_null_markers", "2");
}

#[test]
fn demotion_ends_every_wait_and_no_token_survives_it() {
    let (server, other) = (Server::start(), Server::start());
    let mut client = server.client();
    let old = lease(&mut client, "k");
    let mut waiters = [park(&server, "k"), park(&server, "k")];
    // The other server holds the very same marker, so the key looks unchanged afterwards.
    other
        .client()
        .ok(format!("REPLICAOF 127.0.0.1 {}", server.port()));
    server.assert_mirrored_by(&other);
    other.client().ok("REPLICAOF NO ONE");

    client.ok(format!("REPLICAOF 127.0.0.1 {}", other.port()));
    for waiter in &mut waiters {
        assert!(waiter.read().error().starts_with("UNBLOCKED"));
    }
    assert_nobody_waits(&server);
    other.assert_mirrored_by(&server);
    client.ok("REPLICAOF NO ONE");
    expect(&mut client, "TYPE k", "cg-marker");
    expect(&mut client, format!("CG.FILL k {old} v"), "0");
    lease(&mut client, "k");
}

#[test]
fn a_lease_that_lapses_during_failover_writes_nothing() {
    let old = Server::start();
    let new = old.replica(Server::builder());
    // A replica that falls behind keeps the failover in its first stage, with writes paused.
    let mut held = new.client();
    held.ok("CLIENT PAUSE 600000 WRITE");
    let mut client = old.client();
    let orphan = lease(&mut client, "other");
    let (holder, mut waiter) = park_behind_bound_lease(&old, "k");
    client.ok("FAILOVER");
    drop(holder);
    wait_until("the lease lapses", || {
        stat(&mut client, "leases_lapsed") == 1
    });
    wait_for_info(&old, "master_failover_state", "waiting-for-sync");
    assert_eq!(stat(&mut client, "waiters"), 1);

    held.ok("CLIENT UNPAUSE");
    assert!(waiter.read().error().starts_with("UNBLOCKED"));
    wait_for_info(&new, "role", "master");
    let mut client = new.client();
    expect(&mut client, format!("CG.FILL other {orphan} v"), "0");
    let token = lease(&mut client, "k");
    expect(&mut client, format!("CG.FILL k {token} v"), "1");
    assert_nobody_waits(&old);
    new.assert_mirrored_by(&old);
}

#[test]
fn failovers_under_load_strand_nobody_and_leave_nothing_stale() {
    let builder = Server::builder()
        .config("io-threads 2")
        .config("io-threads-do-reads yes");
    let first = builder.clone().start();
    let second = first.replica(builder);
    let traffic = Traffic::start([&first, &second], numbered("k", 20));
    for (from, to) in [(&first, &second), (&second, &first)] {
        let mut client = from.client();
        wait_until("the failover begins", || client.call("FAILOVER") == "OK");
        wait_for_info(to, "role", "master");
        wait_for_info(from, "master_failover_state", "no-failover");
        traffic.run_for(200);
    }
    let mut client = first.client();
    traffic.finish(|line| client.call(line));
    first.assert_mirrored_by(&second);
    assert_nobody_waits(&first);
    assert_nobody_waits(&second);
}
