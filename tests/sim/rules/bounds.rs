//! Every table has a bound, and empties again.

use cacheguard::engine::ttl::Lifetime;
use cacheguard::engine::{Answer, ReadOptions, Settings};

use super::{px, start};
use crate::server::Event;

/// How many backoffs, holds and refresh delays one prefix may have, however large the budget.
const PER_PREFIX: usize = 100_000;

#[test]
fn past_max_flights_the_oldest_lapsed_flight_is_dropped_and_then_readers_are_busy() {
    let (mut server, key) = start("");
    let keys = server.keys("k", 100_000);
    let tokens: Vec<_> = keys.iter().map(|key| server.lease(*key)).collect();
    assert!(server.is_busy(key));
    server.pass(5000);
    server.lease(key);
    assert_eq!(server.engine().open_flights(), 100_000);
    assert!(!server.store(keys[0], tokens[0]) && server.store(keys[1], tokens[1]));
    server.pass(65_000);
    assert_eq!(server.engine().records(), 0);
}

#[test]
fn a_key_whose_leases_keep_lapsing_holds_a_bounded_number_of_tokens() {
    let (mut server, key) = start("k LEASE 1ms");
    for _ in 0..100_000 {
        server.lease(key);
        server.pass(1);
        assert!(server.engine().records() < 150);
    }
}

#[test]
fn past_max_null_markers_a_null_answers_its_waiters_and_is_not_kept() {
    let (mut server, key) = start("");
    let settings = Settings {
        max_null_markers: 100,
        ..Settings::default()
    };
    server.configure("", settings);
    for other in server.keys("k", 100) {
        server.set_null(other);
    }
    let (token, waiter) = (server.lease(key), server.wait(key));
    assert!(!server.fill(key, token, None, Lifetime::default()));
    assert_eq!(server.woken(), [(waiter, Answer::Null)]);
    assert_eq!(server.open(key), None);
}

#[test]
fn a_failing_key_gets_its_pause_however_many_have_failed_before() {
    let (mut server, key) = start("");
    for key in server.keys("k", PER_PREFIX).into_iter().chain([key]) {
        let token = server.lease(key);
        assert!(server.fail(key, token));
    }
    assert_eq!(server.engine().records(), PER_PREFIX);
    assert_eq!(server.read(key), Answer::Failed(100));
    server.pass(15_000);
    assert_eq!(server.engine().records(), 0);
}

#[test]
fn holds_that_are_over_make_room_without_touching_other_keys() {
    let (mut server, key) = start("k JITTER 0");
    for other in server.keys("k", PER_PREFIX) {
        server.invalidate(other, false, 10);
    }
    server.skip(10);
    let held = server.key(0, "held");
    server.invalidate(held, false, 2000);
    server.load(key, 0);
    server.load(held, 0);
    assert_eq!(server.pttl(key), Some(300_000));
    assert_eq!(server.pttl(held), Some(2000));
}

#[test]
fn a_reader_that_gives_up_in_the_queue_leaves_a_marker_for_at_most_a_second() {
    let (mut server, key) = start("* MAXLOADS 1");
    server.lease(key);
    let junk = server.key(0, "junk");
    let options = ReadOptions {
        wait: 100,
        ..ReadOptions::default()
    };
    server.events.clear();
    for _ in 0..3000 {
        server.pass(1);
        server.get(junk, options);
    }
    let wrote = |event: &&Event| matches!(event, Event::Wrote { .. });
    assert_eq!(server.events.iter().filter(wrote).count(), 4);
    assert!((100..1100).contains(&server.pttl(junk).unwrap()));
}

#[test]
fn a_hold_that_does_not_fit_is_still_honoured() {
    let (mut server, key) = start("");
    for key in server.keys("k", PER_PREFIX).into_iter().chain([key]) {
        server.invalidate(key, false, 2000);
    }
    let records = server.engine().records();
    for (key, life) in [(server.key(0, "k0"), 1000..=2000), (key, 2000..=2000)] {
        server.load(key, 0);
        assert!(life.contains(&server.pttl(key).unwrap()));
    }
    server.pass(5000);
    // What is left is the record of changes.
    assert_eq!(records - server.engine().records(), PER_PREFIX);
    server.pass(600_000);
    assert_eq!(server.engine().records(), 0);
}

#[test]
fn too_many_short_lived_values_still_do_not_refresh_in_a_loop() {
    let (mut server, key) = start("k AHEAD 1m");
    for key in server.keys("k", PER_PREFIX).into_iter().chain([key]) {
        server.set(key, 1, px(1000), None);
    }
    let records = server.engine().records();
    for key in [server.key(0, "k0"), key] {
        assert_eq!(server.read(key), Answer::Hit);
    }
    server.pass(5000);
    // What is left is the record of changes.
    assert_eq!(records - server.engine().records(), PER_PREFIX);
    server.pass(600_000);
    assert_eq!(server.engine().records(), 0);
}
