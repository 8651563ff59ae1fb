//! How long a token is good for, and what it is good for.

use cacheguard::engine::{Answer, ReadOptions};

use super::start;
use crate::server::Entry;

#[test]
fn a_token_outlives_its_lease_by_a_minute() {
    for (span, stored) in [(64_999, true), (65_000, false)] {
        let (mut server, key) = start("");
        let token = server.lease(key);
        server.pass(span);
        assert_eq!(server.store(key, token), stored, "after {span} ms");
    }
}

#[test]
fn a_token_ends_on_time_though_the_timer_is_late() {
    let (mut server, key) = start("");
    let token = server.lease(key);
    server.skip(65_000);
    assert!(!server.store(key, token));
}

#[test]
fn a_loading_marker_expires_with_its_last_token() {
    let (mut server, key) = start("");
    server.lease(key);
    server.pass(30_000);
    server.lease(key);
    assert_eq!(server.pttl(key), Some(65_000));
    server.pass(65_001);
    assert_eq!((server.open(key), server.engine().records()), (None, 0));
}

#[test]
fn renewals_carry_a_load_and_its_marker_through_an_hour() {
    let (mut server, key) = start("");
    let token = server.lease(key);
    for _ in 0..900 {
        server.pass(4000);
        assert!(server.is_busy(key) && server.renew(key, token, None));
    }
    assert!(server.renew(key, token, Some(1)), "it never shortens");
    server.pass(4999);
    assert!(server.is_busy(key));
    server.pass(1);
    assert!(!server.renew(key, token, None));
    server.pass(59_999);
    assert!(server.store(key, token));
}

/// The simulated server fails a test that sets a timer as far ahead as Redis 7.0 spins on.
#[test]
fn a_lease_of_an_hour_ends_on_time_with_one_timer_a_minute() {
    let (mut server, key) = start("k LEASE 1h");
    let started = server.now.mono;
    server.lease(key);
    let (waiter, mut timers) = (server.wait(key), 0);
    let woken = loop {
        server.skip(server.timer_due().unwrap() - server.now.mono);
        timers += 1;
        if let Some(woken) = server.woken().pop() {
            break woken;
        }
    };
    assert_eq!((server.now.mono - started, timers), (3_600_000, 60));
    let Answer::Load(token) = woken.1 else {
        panic!("{waiter} should load, not get {woken:?}");
    };
    assert!(server.store(key, token));
    server.pass(60_000);
    assert_eq!(server.timer_due(), None);
}

#[test]
fn the_first_fill_lands_however_many_leases_have_lapsed_since() {
    let (mut server, key) = start("k LEASE 100ms");
    let first = server.lease(key);
    let mut last = first;
    for _ in 0..500 {
        server.pass(100);
        last = server.lease(key);
    }
    assert!(server.store(key, first) && !server.store(key, last));
}

#[test]
fn leases_ignore_the_wall_clock() {
    let (mut server, key) = start("");
    server.lease(key);
    server.now.unix -= 3_600_000;
    let waiter = server.wait(key);
    server.pass(4999);
    assert_eq!(server.woken(), []);
    server.pass(1);
    assert!(matches!(server.woken()[..], [(id, Answer::Load(_))] if id == waiter));
}

#[test]
fn a_value_replaced_by_one_of_the_same_length_and_expiry_can_be_refreshed() {
    let (mut server, key) = start("");
    let refresh = ReadOptions {
        refresh: true,
        ..ReadOptions::default()
    };
    server.set_string(key, Entry::value(1, None));
    let before = server.lease_with(key, refresh);
    server.change_silently(key, Some(Entry::value(2, None)));
    server.pass(5000);
    let after = server.lease_with(key, refresh);
    assert!(!server.store(key, before) && server.store(key, after));
}
