//! Failing loaders, the ceiling on loads, and the bound on flights.

use cacheguard_harness::{Server, wait_for, wait_until};

use crate::support::*;

#[test]
fn a_failed_load_answers_every_waiter_at_once_and_pauses_the_key() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET * BACKOFF 10m");
    let token = lease(&mut client, "k");
    let mut waiters: Vec<_> = (0..10).map(|_| park(&server, "k")).collect();
    expect(&mut client, format!("CG.FAIL k {token}"), "1");
    waiters
        .iter_mut()
        .for_each(|waiter| assert_eq!(pause(&waiter.read(), "failed"), 600_000));
    assert!(pause(&client.call("CG.GET k WAIT 600000"), "failed") <= 600_000);
    expect(&mut client, "EXISTS k", "0");
    expect(&mut client, format!("CG.FAIL k {token}"), "0");
    expect(&mut client, format!("CG.FILL k {token} v"), "0");
}

#[test]
fn the_pause_doubles_with_each_failure_and_a_fill_ends_the_run() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET * BACKOFF 10ms LEASE 10m");
    let next_lease = || {
        let mut client = server.client();
        wait_for("the pause ends", || {
            Some(client.call("CG.GET k")).filter(|reply| status(reply) == "load")
        })
        .items()[2]
            .text()
    };
    for expected in [10, 20, 40, 0, 10] {
        let token = next_lease();
        if expected == 0 {
            client.pipeline([format!("CG.FILL k {token} v"), "DEL k".into()]);
            continue;
        }
        let mut waiter = park(&server, "k");
        client.call(format!("CG.FAIL k {token}"));
        assert_eq!(pause(&waiter.read(), "failed"), expected);
    }
}

#[test]
fn during_a_pause_stale_values_are_served_until_a_write_ends_it() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET * BACKOFF 10m STALE 1h");
    for (write, then) in [
        ("SET k new EX 1000", "refresh"),
        ("DEL k", "load"),
        ("CG.DEL k SOFT", "refresh"),
    ] {
        client.ok("SET k old EX 1000");
        let token = token(&client.call("CG.GET k"), "refresh");
        expect(&mut client, format!("CG.FAIL k {token}"), "1");
        expect(&mut client, "CG.GET k", "[stale, old, nil]");
        client.call(write);
        assert_eq!(status(&client.call("CG.GET k")), then, "{write}");
    }
}

#[test]
fn a_void_token_that_fails_answers_its_waiters_with_no_pause() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET * BACKOFF 10m MAXLOADS 1");
    let token = lease(&mut client, "k");
    let mut waiter = park(&server, "k");
    client.call("DEL k");
    expect(&mut client, format!("CG.FAIL k {token}"), "0");
    assert_eq!(pause(&waiter.read(), "failed"), 0);
    lease(&mut client, "k");
}

#[test]
fn past_the_ceiling_stale_values_are_served_and_cold_readers_wait_their_turn() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET p: MAXLOADS 1 STALE 1h LEASE 10m");
    client.ok("CG.POLICY SET p:child: TTL 1m");
    client.ok("SET p:old v EX 1000");
    let (mut key, mut held) = ("p:0", lease(&mut client, "p:0"));
    expect(&mut client, "CG.GET p:old", "[stale, v, nil]");
    assert_eq!(status(&client.call("CG.GET p:child:1")), "busy");
    lease(&mut client, "uncapped");
    let queue = ["p:3", "p:child:1", "p:2"].map(|key| (key, park(&server, key)));
    for (next, mut waiter) in queue {
        let replies = client.pipeline([
            format!("CG.FILL {key} {held} v"),
            "CG.GET p:latecomer".into(),
        ]);
        assert_eq!(status(&replies[1]), "busy");
        (key, held) = (next, token(&waiter.read(), "load"));
        assert_eq!(client.call("CG.STATS").field("loads"), 2);
    }
}

#[test]
fn the_ceiling_counts_void_loads_even_after_a_flush() {
    let server = Server::start();
    let mut client = server.client();
    let tokens = ["a", "b"].map(|key| lease(&mut client, key));
    client.ok("CG.POLICY SET * MAXLOADS 2");
    let mut waiter = park(&server, "c");
    client.ok("FLUSHALL");
    assert_eq!(status(&client.call("CG.GET a")), "busy");
    expect(&mut client, format!("CG.FILL a {} v", tokens[0]), "0");
    let token = token(&waiter.read(), "load");
    expect(&mut client, format!("CG.FILL c {token} v"), "1");
}

#[test]
fn a_storm_of_deletes_on_one_key_takes_two_places_and_strands_nobody() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET * MAXLOADS 10");
    let tokens = [(); 2].map(|()| (lease(&mut client, "k"), client.call("DEL k")).0);
    let mut waiter = park(&server, "k");
    lease(&mut client, "other");
    client.call("DEL k");
    expect(&mut client, format!("CG.FILL k {} v", tokens[0]), "0");
    token(&waiter.read(), "load");
}

#[test]
fn a_lapsed_lease_keeps_its_place_until_it_comes_back_or_has_drained() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET * MAXLOADS 1 DRAIN 10m");
    let slow = token(&client.call("CG.GET a LEASE 1"), "load");
    wait_until("the lease lapses", || {
        stat(&mut client, "leases_lapsed") == 1
    });
    assert_eq!(status(&client.call("CG.GET b")), "busy");
    expect(&mut client, format!("CG.FILL a {slow} v"), "1");

    token(&client.call("CG.GET b LEASE 1"), "load");
    let mut waiter = park(&server, "c");
    wait_until("the lease lapses", || {
        stat(&mut client, "leases_lapsed") == 2
    });
    client.ok("CG.POLICY SET * DRAIN 20ms");
    token(&waiter.read(), "load");
}

#[test]
fn closing_a_bound_connection_or_raising_the_ceiling_frees_a_place_at_once() {
    let server = Server::start();
    let (mut client, mut holder) = (server.client(), server.client());
    client.ok("CG.POLICY SET * MAXLOADS 1 LEASE 10m DRAIN 10m");
    token(&holder.call("CG.GET a BOUND"), "load");
    let (mut first, mut second) = (park(&server, "b"), park(&server, "c"));
    drop(holder);
    token(&first.read(), "load");
    expect(&mut client, "CG.POLICY DEL * MAXLOADS", "1");
    token(&second.read(), "load");
}

#[test]
fn at_max_flights_lapsed_flights_go_first_and_then_readers_are_busy() {
    let server = Server::builder().config("cacheguard.max-flights 2").start();
    let mut client = server.client();
    let live = lease(&mut client, "live");
    let lapsed = token(&client.call("CG.GET lapsed LEASE 1"), "load");
    wait_until("the lease lapses", || {
        stat(&mut client, "leases_lapsed") == 1
    });
    lease(&mut client, "third");
    assert_eq!(status(&client.call("CG.GET fourth WAIT 600000")), "busy");
    expect(&mut client, format!("CG.FILL lapsed {lapsed} v"), "0");
    expect(&mut client, format!("CG.FILL live {live} v"), "1");
    lease(&mut client, "fourth");
}

#[test]
fn a_crowd_that_waits_for_a_large_value_is_answered_whole() {
    let server = Server::start();
    let mut client = server.client();
    let token = lease(&mut client, "k");
    let mut crowd: Vec<_> = (0..300).map(|_| server.client()).collect();
    crowd
        .iter_mut()
        .for_each(|reader| reader.send("CG.GET k WAIT 600000"));
    wait_until("the crowd is parked", || {
        stat(&mut client, "waiters") == 300
    });
    let value = "x".repeat(100_000);
    client.pipeline([format!("CG.FILL k {token} {value}"), "DEL k".into()]);
    crowd.truncate(250);
    crowd
        .iter_mut()
        .for_each(|reader| assert_eq!(reader.read().items()[1], value.as_str()));
    wait_until("nobody waits", || stat(&mut client, "waiters") == 0);
}
