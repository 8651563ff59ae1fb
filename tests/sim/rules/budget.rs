//! `max-tracking-bytes`. An overflow stays in its own prefix, and is spread, counted and logged.

use std::collections::BTreeSet;

use cacheguard::engine::watch::Event::Overflow;
use cacheguard::engine::{Answer, ReadOptions, Settings};

use super::{px, start};
use crate::server::{KeyId, Server};

const BUDGET: u64 = 1 << 20;
const POLICIES: &str = "junk: TTL 1h AHEAD 1m; real: TTL 1h JITTER 50% AHEAD 1m";

fn start_with(max_tracking_bytes: u64, max_flights: u64) -> Server {
    let (mut server, _) = start("");
    let settings = Settings {
        max_tracking_bytes,
        max_flights,
        ..Settings::default()
    };
    server.configure(POLICIES, settings);
    server
}

fn fail(server: &mut Server, key: KeyId) {
    let token = server.lease(key);
    assert!(server.fail(key, token));
}

#[test]
fn a_flood_of_any_kind_takes_half_and_is_counted_and_logged_for_its_own_prefix() {
    type Flood = fn(&mut Server, KeyId);
    let floods: [(&str, Flood); 5] = [
        ("flights", |server, key| _ = server.read(key)),
        ("null markers", |server, key| server.set_null(key)),
        ("backoffs", fail),
        ("holds", |server, key| server.invalidate(key, false, 30_000)),
        ("refresh delays", |server, key| {
            server.set(key, 1, px(9000), None)
        }),
    ];
    for (table, flood) in floods {
        let mut server = start_with(BUDGET, 100_000);
        let failing = server.key(0, "real:failing");
        fail(&mut server, failing);
        for key in server.keys(&format!("junk:{}", "x".repeat(200)), 3000) {
            flood(&mut server, key);
        }
        let bytes = server.engine().usage().bytes();
        assert!(
            (BUDGET / 3..=BUDGET / 2 + 1000).contains(&bytes),
            "{table}: {bytes}"
        );

        assert_eq!(server.read(failing), Answer::Failed(100), "{table}");
        for key in server.keys("real:", 100) {
            server.load(key, 0);
            assert!(server.pttl(key) >= Some(3_600_000), "{table}");
            server.set_null(key);
            assert_eq!(server.read(key), Answer::Null, "{table}");
        }
        assert!(server.counter("junk:", Overflow) > 1000, "{table}");
        assert_eq!(server.counter("real:", Overflow), 0, "{table}");
        server.cron();
        let [line] = &server.log[..] else {
            panic!("{table}: {:?}", server.log);
        };
        assert!(line.contains(&format!("{table} is full")) && line.contains("junk:"));
        server.check_nothing_is_left();
    }
}

#[test]
fn an_overflow_that_goes_on_is_logged_once_a_minute() {
    let mut server = start_with(10_000, 100_000);
    for key in server.keys("junk:", 15_000) {
        server.invalidate(key, false, 30_000);
        server.pass(10);
    }
    assert_eq!(server.log.len(), 3, "{:?}", server.log);
}

#[test]
fn keys_without_a_policy_are_kept_apart_by_their_first_field() {
    let mut server = start_with(BUDGET, 100_000);
    let flood = server.keys("user:", 1000);
    assert!(flood.into_iter().filter(|key| server.is_busy(*key)).count() > 400);
    let other = server.key(0, "order:1");
    server.load(other, 0);
}

#[test]
fn what_is_loaded_under_holds_that_did_not_fit_expires_spread_out() {
    let mut server = start_with(100_000, 100_000);
    let keys = server.keys("junk:", 5000);
    (keys.iter()).for_each(|key| server.invalidate(*key, false, 30_000));
    let mut per_second = [0; 15];
    for key in &keys[..4500] {
        server.load(*key, 0);
        let life = server.pttl(*key).unwrap();
        assert!((15_000..=30_000).contains(&life), "{life}");
        per_second[(life as usize / 1000 - 15).min(14)] += 1;
    }
    assert!(
        per_second.iter().all(|count| *count < 400),
        "{per_second:?}"
    );
    let mut lives = BTreeSet::new();
    for key in server.keys("real:", 1000) {
        server.load(key, 0);
        lives.insert(server.pttl(key).unwrap());
    }
    assert!(lives.len() > 990 && lives.first() >= Some(&3_600_000));
}

/// `CG.MGET` of cold keys. Gives how many it may load.
fn mget(server: &mut Server, keys: &[KeyId]) -> u64 {
    let mut options = ReadOptions::default();
    for key in keys {
        let answer = server.read_with(*key, options);
        options.leases_taken += u64::from(matches!(answer, Answer::Load(_)));
    }
    options.leases_taken
}

#[test]
fn one_mget_takes_half_of_the_flights_that_are_left() {
    let mut server = start_with(0, 1000);
    let keys = server.keys("junk:", 6000);
    let loads: Vec<_> = keys
        .chunks(2000)
        .map(|keys| mget(&mut server, keys))
        .collect();
    assert_eq!(loads, [500, 250, 125]);
    server.load(keys[5999], 0);
}

#[test]
fn one_mget_leaves_room_in_the_budget_for_as_many_again() {
    let mut server = start_with(BUDGET, 100_000);
    let keys = server.keys("junk:", 2000);
    let loads = mget(&mut server, &keys[..1000]) as usize;
    let more = keys[1000..]
        .iter()
        .filter(|key| !server.is_busy(**key))
        .count();
    assert!(loads > 200 && more + 1 >= loads, "{loads} and {more}");
}

#[test]
fn a_flood_past_max_flights_does_not_void_the_slow_load_of_another_prefix() {
    for is_mget in [false, true] {
        let mut server = start_with(0, 100);
        let slow = server.key(0, "real:slow");
        let token = server.lease(slow);
        server.pass(5000);
        for keys in server
            .keys("junk:", 300)
            .chunks(if is_mget { 300 } else { 1 })
        {
            mget(&mut server, keys);
        }
        assert!(server.store(slow, token), "CG.MGET: {is_mget}");
    }
}

#[test]
fn keys_whose_leases_keep_lapsing_stay_within_the_budget() {
    let mut server = start_with(BUDGET, 100_000);
    let (keys, real) = (server.keys("junk:", 500), server.key(0, "real:1"));
    for _ in 0..20 {
        keys.iter().for_each(|key| _ = server.read(*key));
        server.pass(5000);
        let bytes = server.engine().usage().bytes();
        assert!(bytes <= BUDGET * 3 / 4, "{bytes} bytes");
    }
    server.load(real, 0);
}
