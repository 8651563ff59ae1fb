//! A primary that takes no writes for a while: `CLIENT PAUSE`, too few replicas, a failed save.

use std::fs;

use cacheguard_harness::{Server, wait_until};

use crate::support::*;
use crate::topology::*;
use crate::traffic::Traffic;

#[test]
fn a_lease_that_lapses_in_a_pause_passes_on_when_the_pause_ends() {
    let primary = Server::start();
    let replica = primary.replica(Server::builder());
    let (mut admin, mut timed) = (primary.client(), primary.client());
    let (holder, mut waiter) = park_behind_bound_lease(&primary, "bound");
    token(&timed.call("CG.GET timed LEASE 200"), "load");
    timed.send("CG.GET timed WAIT 600000 LEASE 900000");
    admin.ok("CLIENT PAUSE 600000 WRITE");
    let offset = admin.info_int("master_repl_offset");
    drop(holder);
    wait_until("both leases lapse", || {
        stat(&mut admin, "leases_lapsed") == 2
    });
    assert!(stat(&mut admin, "waiters") >= 1);
    assert_eq!(admin.info_int("master_repl_offset"), offset);

    admin.ok("CLIENT UNPAUSE");
    token(&timed.read(), "load");
    let token = token(&waiter.read(), "load");
    expect(&mut admin, format!("CG.FILL bound {token} v"), "1");
    assert_nobody_waits(&primary);
    primary.assert_mirrored_by(&replica);
}

#[test]
fn a_pause_holds_back_neither_known_answers_nor_peek() {
    let primary = Server::start();
    let replica = primary.replica(Server::builder());
    let mut admin = primary.client();
    let token = lease(&mut admin, "k");
    let mut waiter = park(&primary, "k");
    admin.pipeline(
        [
            "MULTI",
            &format!("CG.FILL k {token} v"),
            "CLIENT PAUSE 600000 WRITE",
            "EXEC",
        ]
        .map(String::from),
    );
    assert_eq!(waiter.read().to_string(), "[hit, v, nil]");

    waiter.send("CG.GET k");
    wait_for_info(&primary, "blocked_clients", "1");
    expect(&mut admin, "CG.PEEK k", "v");
    admin.ok("CLIENT UNPAUSE");
    assert_eq!(waiter.read().to_string(), "[hit, v, nil]");
    primary.assert_mirrored_by(&replica);
}

#[test]
fn a_wait_runs_out_during_a_pause() {
    let primary = Server::start();
    let _replica = primary.replica(Server::builder());
    let (mut admin, mut waiter) = (primary.client(), primary.client());
    lease(&mut admin, "k");
    waiter.send("CG.GET k WAIT 300");
    wait_until("the server has the read", || {
        let stats = admin.call("CG.STATS");
        stats.field("waiters").int() + stats.field("busy").int() == 1
    });
    admin.ok("CLIENT PAUSE 600000 WRITE");
    assert_eq!(status(&waiter.read()), "busy");
}

#[test]
fn pauses_that_end_by_themselves_under_load_do_no_harm() {
    let primary = Server::start();
    let replica = primary.replica(Server::builder());
    let traffic = Traffic::start([&primary], numbered("k", 20));
    let mut admin = primary.client();
    for mode in ["WRITE", "ALL"].repeat(4) {
        admin.ok(format!("CLIENT PAUSE 30 {mode}"));
        traffic.run_for(100);
    }
    traffic.finish(|line| admin.call(line));
    assert_nobody_waits(&primary);
    primary.assert_mirrored_by(&replica);
}

/// Between `stop` and `resume` the server refuses writes with `error`.
fn peek_is_the_fallback(server: &Server, error: &str, stop: impl Fn(), resume: impl Fn()) {
    let mut client = server.client();
    client.ok("CG.SET warm v");
    let token = lease(&mut client, "k");
    let mut waiter = park(server, "k");
    stop();
    for command in [
        "CG.GET warm",
        "CG.GET cold",
        &format!("CG.FILL k {token} v"),
    ] {
        refuse(&mut client, command, error);
    }
    expect(&mut client, "CG.PEEK warm", "v");
    expect(&mut client, "CG.PEEK k", "nil");
    expect(&mut client, "EXISTS cold", "0");

    resume();
    expect(&mut client, format!("CG.FILL k {token} v"), "1");
    assert_eq!(waiter.read().to_string(), "[hit, v, nil]");
}

#[test]
fn with_too_few_replicas_peek_still_reads_and_the_token_keeps() {
    let primary = Server::start();
    let replica = primary.replica(Server::builder());
    let demand = |count| {
        let command = format!("CONFIG SET min-replicas-to-write {count}");
        primary.client().ok(command);
    };
    peek_is_the_fallback(&primary, "NOREPLICAS", || demand(2), || demand(0));
    primary.assert_mirrored_by(&replica);
}

#[test]
fn after_a_failed_save_peek_still_reads_and_the_token_keeps() {
    let server = Server::builder().config("save 3600 1000").start();
    let obstacle = server.dir().join("dump.rdb");
    let save = |outcome| {
        server.client().call("BGSAVE").text();
        wait_for_info(&server, "rdb_last_bgsave_status", outcome);
    };
    let stop = || {
        fs::create_dir(&obstacle).unwrap();
        save("err");
    };
    let resume = || {
        fs::remove_dir(&obstacle).unwrap();
        save("ok");
    };
    peek_is_the_fallback(&server, "MISCONF", stop, resume);
}

#[test]
fn a_read_only_script_can_peek_but_not_take_a_lease() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("SET k v");
    let mut eval = |command| {
        let script = format!("return redis.call('{command}', KEYS[1])");
        client.call_args(&["EVAL_RO", &script, "1", "k"])
    };
    assert_eq!(eval("CG.PEEK"), "v");
    assert!(eval("CG.GET").error().contains("Write commands"));
}
