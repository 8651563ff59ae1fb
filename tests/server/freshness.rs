//! Stale values, refreshing ahead, soft deletes and holds.

use cacheguard_harness::{Server, wait_until};

use crate::support::*;

fn server_with(policy: &str) -> Server {
    Server::builder()
        .config(format!(
            "cacheguard.policies \"* JITTER 0 LEASE 10m {policy}\""
        ))
        .start()
}

#[test]
fn one_reader_refreshes_a_stale_value_and_the_refill_gets_its_full_ttl() {
    let server = server_with("TTL 1h STALE 10m");
    let mut client = server.client();
    client.ok("SET k old EX 500");
    let refresh = client.call("CG.GET k");
    assert_eq!(refresh.items()[1], "old");
    expect(&mut client, "CG.GET k WAIT 600000", "[stale, old, nil]");
    expect(&mut client, "GET k", "old");
    expect_life(
        &mut client,
        format!("CG.FILL k {} new", token(&refresh, "refresh")),
        "k",
        4_200_000,
        4_200_000,
    );
    expect(&mut client, "CG.GET k", "[hit, new, nil]");
}

#[test]
fn ahead_of_staleness_one_reader_refreshes_and_the_others_hit() {
    let server = server_with("TTL 1h STALE 10m AHEAD 2h");
    let mut client = server.client();
    // Half the TTL is the most that AHEAD can be.
    client.ok("SET k v EX 2700");
    expect(&mut client, "CG.GET k", "[hit, v, nil]");
    client.ok("SET k v EX 2300");
    let token = token(&client.call("CG.GET k"), "refresh");
    expect(&mut client, "CG.GET k", "[hit, v, nil]");
    expect(&mut client, format!("CG.FILL k {token} short EX 600"), "1");
    expect(&mut client, "CG.GET k", "[hit, short, nil]");
}

#[test]
fn refresh_asks_for_a_lease_on_a_fresh_value_if_none_is_out() {
    let server = server_with("");
    let mut client = server.client();
    client.ok("SET k v");
    token(&client.call("CG.GET k REFRESH"), "refresh");
    expect(&mut client, "CG.GET k REFRESH", "[hit, v, nil]");
    token(&client.call("CG.GET cold REFRESH"), "load");
}

#[test]
fn a_soft_delete_cuts_a_value_to_its_stale_window_and_never_lengthens_it() {
    let server = server_with("STALE 10m");
    let mut client = server.client();
    client.ok("SET k old");
    expect_life(&mut client, "CG.DEL k SOFT", "k", 600_000, 600_000);
    client.ok("SET k old EX 100");
    expect(&mut client, "CG.DEL k SOFT", "1");
    assert!(client.call("TTL k").int() <= 100);
    let script = "redis.call('CG.SET', 'k', 'v') redis.call('CG.DEL', 'k', 'SOFT') return redis.call('CG.GET', 'k')";
    token(&client.call_args(&["EVAL", script, "1", "k"]), "refresh");
}

#[test]
fn what_is_loaded_during_a_hold_is_fresh_only_until_it_ends() {
    let server = server_with("TTL 1h NULLTTL 5m AHEAD 10m");
    let mut client = server.client();
    for fill in ["CG.FILL k {} v", "CG.FILLNULL k {}"] {
        client.call("CG.DEL k HOLD 100000");
        client.ok("FLUSHALL");
        let token = lease(&mut client, "k");
        expect(&mut client, fill.replace("{}", &token), "1");
        assert!((1..=100_000).contains(&client.call("PTTL k").int()));
        assert_ne!(status(&client.call("CG.GET k")), "refresh");
    }
    expect_life(&mut client, "CG.SET k written", "k", 3_600_000, 3_600_000);
}

#[test]
fn a_fill_that_arrives_after_its_hold_is_stored_stale_or_not_at_all() {
    for (policy, stored, next) in [("STALE 10m", "1", "refresh"), ("", "0", "load")] {
        let server = server_with(policy);
        let mut client = server.client();
        let script = "redis.call('CG.DEL', 'k', 'HOLD', 500) return redis.call('CG.GET', 'k')";
        let token = token(&client.call_args(&["EVAL", script, "1", "k"]), "load");
        let mut waiter = park(&server, "k");
        let ends = server_time(&mut client) + 502;
        wait_until("the hold ends", || server_time(&mut client) > ends);
        expect(&mut client, format!("CG.FILL k {token} lagging"), stored);
        assert_eq!(waiter.read().to_string(), "[hit, lagging, nil]");
        assert_eq!(status(&client.call("CG.GET k")), next);
    }
}
