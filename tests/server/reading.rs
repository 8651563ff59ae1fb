//! Get-or-fill without failures: the statuses, waiting, leases and the ways to call.

use cacheguard_harness::{Reply, Server, wait_until};

use crate::support::*;

#[test]
fn the_first_reader_loads_the_others_are_busy_and_then_all_hit() {
    let server = Server::start();
    for (mut client, key) in [(server.client(), "two"), (server.resp3_client(), "three")] {
        let load = client.call(format!("CG.GET {key} LEASE 600000"));
        assert!(matches!(
            load.items(),
            [Reply::Bulk(_), Reply::Nil, Reply::Bulk(_)]
        ));
        assert!((1..=100).contains(&pause(&client.call(format!("CG.GET {key}")), "busy")));
        expect(
            &mut client,
            format!("CG.FILL {key} {} v1", token(&load, "load")),
            "1",
        );
        let hit = [
            Reply::Bulk("hit".into()),
            Reply::Bulk("v1".into()),
            Reply::Nil,
        ];
        assert_eq!(client.call(format!("CG.GET {key}")).items(), hit);
        expect(&mut client, format!("GET {key}"), "v1");
    }
}

#[test]
fn a_warm_cache_is_used_as_it_stands() {
    let server = Server::start();
    let mut client = server.client();
    client.call_args(&["MSET", "text", "old", "number", "42", "empty", ""]);
    expect(
        &mut client,
        "CG.MGET text number empty",
        "[[hit, old, nil], [hit, 42, nil], [hit, , nil]]",
    );
    expect(&mut client, "INCR number", "43");
    expect(&mut client, "CG.PEEK number", "43");
    expect(&mut client, "TTL text", "-1");
}

#[test]
fn keys_and_values_may_hold_any_bytes() {
    let server = Server::start();
    let mut client = server.client();
    let value: Vec<u8> = (0..=255).cycle().take(100_000).collect();
    for key in [&b"k\0\r\n\xff %s"[..], b""] {
        let token = token(
            &client.call_args(&[b"CG.GET", key, b"LEASE", b"600000"]),
            "load",
        );
        let mut waiter = server.client();
        waiter.send_args(&[b"CG.GET", key, b"WAIT", b"600000"]);
        wait_until("the reader is parked", || stat(&mut client, "waiters") == 1);
        assert_eq!(
            client.call_args(&[b"CG.FILL", key, token.as_bytes(), &value]),
            1
        );
        assert_eq!(waiter.read().items()[1].bytes(), value);
        assert_eq!(client.call_args(&[b"GET", key]).bytes(), value);
    }
}

#[test]
fn a_marker_is_never_mistaken_for_data() {
    let server = Server::start();
    let mut client = server.client();
    lease(&mut client, "loading");
    let token = lease(&mut client, "absent");
    expect(&mut client, format!("CG.FILLNULL absent {token}"), "1");
    expect(&mut client, "CG.GET absent", "[null, nil, nil]");
    for key in ["loading", "absent"] {
        expect(&mut client, format!("GET {key}"), "nil");
        expect(&mut client, format!("MGET {key}"), "[nil]");
        expect(&mut client, format!("CG.PEEK {key}"), "nil");
        expect(&mut client, format!("TYPE {key}"), "cg-marker");
    }
}

#[test]
fn a_key_of_another_type_is_an_error_in_its_own_place() {
    let server = Server::start();
    let mut client = server.client();
    client.call("HSET hash f v");
    client.ok("SET text v");
    refuse(&mut client, "CG.GET hash", "WRONGTYPE");
    refuse(&mut client, "CG.PEEK hash", "WRONGTYPE");
    let replies = client.call("CG.MGET text hash cold cold");
    let [text, hash, first, second] = replies.items() else {
        panic!("{replies}")
    };
    assert!(hash.error().starts_with("WRONGTYPE"));
    assert_eq!([text, first, second].map(status), ["hit", "load", "busy"]);
}

#[test]
fn a_hundred_readers_wait_through_one_load_with_one_command_each() {
    let server = Server::start();
    let mut loader = server.client();
    let token = lease(&mut loader, "k");
    let mut readers: Vec<_> = (0..100).map(|_| park(&server, "k")).collect();
    expect(&mut loader, format!("CG.FILL k {token} v1"), "1");
    readers
        .iter_mut()
        .for_each(|reader| assert_eq!(reader.read().to_string(), "[hit, v1, nil]"));
    assert!(
        loader
            .info("cmdstat_cg.get")
            .unwrap()
            .starts_with("calls=101,")
    );
    assert_eq!(
        ["load", "hit", "busy", "waiters", "loads"].map(|name| stat(&mut loader, name)),
        [1, 100, 0, 0, 0]
    );
}

#[test]
fn waiters_learn_of_an_absent_row() {
    let server = Server::start();
    let token = lease(&mut server.client(), "k");
    let mut waiter = park(&server, "k");
    expect(&mut server.client(), format!("CG.FILLNULL k {token}"), "1");
    assert_eq!(waiter.read().to_string(), "[null, nil, nil]");
}

#[test]
fn a_wait_that_runs_out_is_busy_and_never_early() {
    let server = Server::start();
    let mut client = server.client();
    lease(&mut client, "k");
    let start = std::time::Instant::now();
    assert!((1..=100).contains(&pause(&client.call("CG.GET k WAIT 30"), "busy")));
    assert!(start.elapsed().as_millis() >= 30);
}

#[test]
fn a_lapsed_lease_passes_to_a_waiter_and_the_first_fill_wins() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("SELECT 3");
    let slow = token(&client.call("CG.GET k LEASE 20"), "load");
    let second = token(&client.call("CG.GET k WAIT 600000 LEASE 600000"), "load");
    assert_ne!(slow, second);
    assert!(
        client.call("PTTL k").int() > 600_000,
        "the marker lasts as long as its newest token"
    );
    expect(&mut client, format!("CG.FILL k {slow} slow"), "1");
    expect(&mut client, format!("CG.FILL k {second} second"), "0");
    expect(&mut client, "GET k", "slow");
    assert_eq!(stat(&mut client, "leases_lapsed"), 1);
    expect(&mut server.client(), "DBSIZE", "0");
}

#[test]
fn with_loads_far_slower_than_the_lease_the_first_fill_still_lands() {
    let server = Server::start();
    let mut client = server.client();
    let tokens: Vec<_> = (0..100)
        .map(|_| token(&client.call("CG.GET k LEASE 1 WAIT 600000"), "load"))
        .collect();
    expect(&mut client, format!("CG.FILL k {} v1", tokens[0]), "1");
}

#[test]
fn a_token_works_from_any_connection_but_only_once_and_for_its_own_key() {
    let server = Server::start();
    let token = lease(&mut server.client(), "k");
    let mut other = server.client();
    wait_until("the first connection is gone", || {
        other.info_int("connected_clients") == 1
    });
    assert_eq!(status(&other.call("CG.GET k")), "busy");
    expect(&mut other, format!("CG.FILL elsewhere {token} v"), "0");
    expect(&mut other, "CG.FILL k no-such-token v", "0");
    other.ok("SELECT 1");
    expect(&mut other, format!("CG.FILL k {token} v"), "0");
    other.ok("SELECT 0");
    expect(&mut other, format!("CG.FILL k {token} v1"), "1");
    expect(&mut other, format!("CG.FILL k {token} v2"), "0");
    expect(&mut other, "MGET k elsewhere", "[v1, nil]");
}

#[test]
fn a_bound_lease_passes_on_in_order_when_its_connection_closes() {
    let server = Server::start();
    let mut holder = server.client();
    token(&holder.call("CG.GET k BOUND LEASE 600000"), "load");
    let mut first = park(&server, "k BOUND LEASE 600000");
    let mut second = park(&server, "k");
    drop(holder);
    token(&first.read(), "load");
    assert_eq!(stat(&mut first, "waiters"), 1);
    drop(first);
    token(&second.read(), "load");
}

#[test]
fn renewing_extends_a_live_lease_and_its_marker_and_never_shortens() {
    let server = Server::start();
    let mut client = server.client();
    let held = lease(&mut client, "k");
    expect_life(
        &mut client,
        format!("CG.RENEW k {held} 900000"),
        "k",
        960_000,
        960_000,
    );
    expect(&mut client, format!("CG.RENEW k {held} 1"), "1");
    expect(&mut client, format!("CG.RENEW k {held}"), "1");
    assert_eq!(status(&client.call("CG.GET k WAIT 20")), "busy");
    expect(&mut client, format!("CG.FILL k {held} v"), "1");

    let lapsed = token(&client.call("CG.GET short LEASE 1"), "load");
    wait_until("the lease lapses", || {
        stat(&mut client, "leases_lapsed") == 1
    });
    expect(&mut client, format!("CG.RENEW short {lapsed}"), "0");
}

#[test]
fn scripts_and_transactions_never_block_and_their_fills_wake_waiters() {
    let server = Server::start();
    let mut client = server.client();
    let mut eval = |script: &str| client.call_args(&["EVAL", script, "1", "k"]);
    let first = token(
        &eval("return redis.call('CG.GET', KEYS[1], 'LEASE', 600000)"),
        "load",
    );
    assert_eq!(
        status(&eval(
            "return redis.call('CG.GET', KEYS[1], 'WAIT', 600000)"
        )),
        "busy"
    );
    let mut waiter = park(&server, "k");
    assert_eq!(
        eval(&format!(
            "return redis.call('CG.FILL', KEYS[1], '{first}', 7)"
        )),
        1
    );
    assert_eq!(waiter.read().to_string(), "[hit, 7, nil]");

    let second = lease(&mut client, "m");
    let mut waiter = park(&server, "m");
    client.ok("MULTI");
    client.call("CG.GET m WAIT 600000");
    client.call(format!("CG.FILL m {second} v"));
    let replies = client.call("EXEC");
    assert_eq!(
        (
            status(&replies.items()[0]).as_str(),
            replies.items()[1].int()
        ),
        ("busy", 1)
    );
    assert_eq!(waiter.read().to_string(), "[hit, v, nil]");
}

#[test]
fn every_way_of_ending_a_wait_from_outside_leaves_the_flight_sound() {
    let server = Server::start();
    let mut admin = server.client();
    let token = lease(&mut admin, "k");
    for (command, reply) in [
        ("UNBLOCK {}", Some("[busy")),
        ("UNBLOCK {} ERROR", Some("(error) UNBLOCKED")),
        ("KILL ID {}", None),
    ] {
        let mut reader = server.client();
        let id = reader.call("CLIENT ID").to_string();
        reader.send("CG.GET k WAIT 600000");
        wait_until("the reader is parked", || stat(&mut admin, "waiters") == 1);
        expect(
            &mut admin,
            format!("CLIENT {}", command.replace("{}", &id)),
            "1",
        );
        if let Some(reply) = reply {
            assert!(reader.read().to_string().starts_with(reply));
            expect(&mut reader, "PING", "PONG");
        }
        assert_eq!(stat(&mut admin, "waiters"), 0);
    }
    drop(park(&server, "k"));
    wait_until("the closed reader is forgotten", || {
        stat(&mut admin, "waiters") == 0
    });
    expect(&mut admin, format!("CG.FILL k {token} v"), "1");
    assert_eq!(admin.info_int("blocked_clients"), 0);
}

#[test]
fn unblocking_a_reader_right_after_its_fill_still_gives_it_one_reply() {
    let server = Server::start();
    let (mut loader, mut reader) = (server.client(), server.client());
    let (token, id) = (lease(&mut loader, "k"), reader.call("CLIENT ID"));
    reader.send("CG.GET k WAIT 600000");
    wait_until("the reader is parked", || stat(&mut loader, "waiters") == 1);
    loader.pipeline([
        format!("CG.FILL k {token} v"),
        format!("CLIENT UNBLOCK {id}"),
    ]);
    assert!(["hit", "busy"].contains(&status(&reader.read()).as_str()));
    expect(&mut reader, "PING", "PONG");
}

#[test]
fn a_wait_that_ends_just_as_the_fill_comes_still_gets_one_reply() {
    let server = Server::start();
    let (mut loader, mut reader) = (server.client(), server.client());
    for round in 0..200 {
        let token = lease(&mut loader, &format!("k{round}"));
        reader.send(format!("CG.GET k{round} WAIT 1"));
        loader.pipeline([
            format!("DEBUG SLEEP 0.00{}", round % 4),
            format!("CG.FILL k{round} {token} v"),
        ]);
        assert!(["hit", "busy"].contains(&status(&reader.read()).as_str()));
    }
    expect(&mut reader, "PING", "PONG");
}
