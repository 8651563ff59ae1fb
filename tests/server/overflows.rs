//! A table that is full harms only the prefix that filled it, and says so.

use std::collections::HashSet;

use cacheguard_harness::{Client, Server, wait_until};

use crate::conversation::*;
use crate::support::*;
use crate::topology::numbered;

const POLICIES: &str = "junk: TTL 1h; real: TTL 1h JITTER 50%";

fn with_small_budget() -> Server {
    with_policies(POLICIES)
        .config("cacheguard.max-tracking-bytes 1mb")
        .start()
}

/// Loads each key, and gives the times at which they expire.
fn load_all(client: &mut Client, keys: impl Iterator<Item = String>) -> Vec<i64> {
    let script = "local key = KEYS[1]
        redis.call('CG.FILL', key, redis.call('CG.GET', key)[3], 'v')
        return redis.call('PEXPIRETIME', key)";
    let sha = client.call_args(&["SCRIPT", "LOAD", script]);
    let replies = client.pipeline(keys.map(|key| format!("EVALSHA {sha} 1 {key}")));
    replies.iter().map(|reply| reply.int()).collect()
}

fn distinct_seconds(times: &[i64]) -> usize {
    times
        .iter()
        .map(|ms| ms / 1000)
        .collect::<HashSet<_>>()
        .len()
}

fn hold_all(client: &mut Client, count: usize) {
    client.pipeline(numbered("junk:", count).map(|key| format!("CG.DEL {key} HOLD 600000")));
}

#[track_caller]
fn assert_reported_once(server: &Server) {
    let mut client = server.client();
    assert!(client.call("CG.STATS junk:").field("overflows").int() > 0);
    assert_eq!(client.call("CG.STATS real:").field("overflows"), 0);
    wait_until("the overflow is logged", || {
        server.log().contains("is full")
    });
    let (log, minutes) = (server.log(), client.info_int("uptime_in_seconds") / 60);
    let lines: Vec<&str> = log
        .lines()
        .filter(|line| line.contains("is full"))
        .collect();
    assert!(lines.len() as i64 <= minutes + 1, "{lines:?}");
    assert!(lines[0].contains("junk:"), "{lines:?}");
}

#[test]
fn too_many_holds_do_not_shorten_the_lives_of_another_prefix() {
    let server = with_policies(POLICIES).config("maxmemory 50mb").start();
    let mut client = server.client();
    hold_all(&mut client, 100_001);
    let start = server_time(&mut client);
    let expiries = load_all(&mut client, numbered("real:", 5000));
    assert!(expiries.iter().all(|at| *at >= start + 3_599_000));
    assert!(distinct_seconds(&expiries) > 1000);
    assert_reported_once(&server);
}

#[test]
fn holds_past_the_budget_still_hold_and_end_at_different_times() {
    let server = with_small_budget();
    let mut client = server.client();
    let start = server_time(&mut client);
    hold_all(&mut client, 30_000);
    let end = server_time(&mut client) + 600_000;
    let held = load_all(&mut client, numbered("junk:", 30_000).step_by(30));
    let second_half = start + 299_000..=end + 1000;
    assert_eq!(held.iter().find(|at| !second_half.contains(at)), None);
    assert!(distinct_seconds(&held) > 100);

    // Other keys of the prefix may be taken for held ones.
    let mut others = load_all(&mut client, numbered("junk:other", 1000));
    others.retain(|at| *at < start + 3_599_000);
    assert_eq!(others.iter().find(|at| !second_half.contains(at)), None);
    assert!(distinct_seconds(&others) >= others.len() / 10);
}

#[test]
fn too_many_holds_leave_those_of_another_prefix_exact() {
    let server = with_small_budget();
    let mut client = server.client();
    client.call("CG.DEL real:before HOLD 300000");
    hold_all(&mut client, 30_000);
    client.call("CG.DEL real:after HOLD 300000");
    let now = server_time(&mut client);
    let keys = ["real:before", "real:after", "real:free"].map(String::from);
    let expiries = load_all(&mut client, keys.into_iter());
    let held: Vec<bool> = expiries.iter().map(|at| *at < now + 301_000).collect();
    assert_eq!(held, [true, true, false]);
    assert!(expiries[2] > now + 3_599_000);
}

#[test]
fn too_many_backoffs_forget_the_oldest_of_their_own_prefix_only() {
    let server = with_small_budget();
    let mut client = server.client();
    let script = "return redis.call('CG.FAIL', KEYS[1], redis.call('CG.GET', KEYS[1])[3])";
    let sha = client.call_args(&["SCRIPT", "LOAD", script]);
    let keys = numbered("real:", 1).chain(numbered("junk:", 30_000));
    let replies = client.pipeline(keys.map(|key| format!("EVALSHA {sha} 1 {key}")));
    assert_eq!(replies.iter().find(|reply| **reply != 1), None);
    Conversation::over(client).check(
        "CG.GET real:0 -> [failed, nil, _]
        CG.GET junk:29999 -> [failed, nil, _]
        CG.GET junk:0 -> [load, nil, _]",
    );
    assert_reported_once(&server);
}

#[test]
fn too_many_flights_make_only_their_own_prefix_busy() {
    for bound in ["max-flights 1000", "max-tracking-bytes 1mb"] {
        let server = with_policies(POLICIES)
            .config(format!("cacheguard.{bound}"))
            .start();
        let mut client = server.client();
        client.pipeline(numbered("junk:", 10_000).map(|key| format!("CG.GET {key}")));
        Conversation::over(client).check(
            "CG.GET junk:more WAIT 600000 -> [busy, nil, _]
            EXISTS junk:more -> 0
            CG.GET real:1 -> [load, nil, $t]
            CG.FILL real:1 $t v -> 1",
        );
        assert_reported_once(&server);
    }
}

#[test]
fn too_many_flights_do_not_cost_a_slow_loader_of_another_prefix_its_fill() {
    let server = with_small_budget();
    let mut client = server.client();
    let slow = token(&client.call("CG.GET real:1 LEASE 1"), "load");
    wait_until("the lease lapses", || {
        stat(&mut client, "leases_lapsed") == 1
    });
    client.pipeline(numbered("junk:", 10_000).map(|key| format!("CG.GET {key}")));
    expect(&mut client, format!("CG.FILL real:1 {slow} v"), "1");
}

#[test]
fn too_many_nulls_leave_room_for_those_of_another_prefix() {
    for bound in ["max-null-markers 1000", "max-tracking-bytes 1mb"] {
        let server = with_policies(POLICIES)
            .config(format!("cacheguard.{bound}"))
            .start();
        let mut client = server.client();
        client.pipeline(numbered("junk:", 30_000).map(|key| format!("CG.SETNULL {key} EX 300")));
        let mut talk = Conversation::over(client);
        talk.check("CG.GET junk:more-than-fit -> [load, nil, $t]");
        let mut waiter = park(&server, "junk:more-than-fit");
        talk.check(
            "CG.FILLNULL junk:more-than-fit $t -> 0
            CG.GET real:1 -> [load, nil, $t]
            CG.FILLNULL real:1 $t EX 300 -> 1
            CG.GET real:1 -> [null, nil, nil]",
        );
        talk.hears(&mut waiter, "[null, nil, nil]");
        assert_reported_once(&server);
    }
}
