//! `HOTTTL` and `CAMPAIGNTTL`.

use cacheguard::engine::ttl::Lifetime;
use cacheguard::engine::{Answer, ReadOptions};

use super::{px, start};
use crate::server::{KeyId, Server};

const HOUR: u64 = 3_600_000;

/// Reads the key 200 times in a second.
fn heat(server: &mut Server, key: KeyId) {
    for _ in 0..200 {
        server.pass(5);
        server.read(key);
    }
}

#[test]
fn a_value_that_turns_hot_is_extended_once() {
    let (mut server, key) = start("k JITTER 0 STALE 1m HOTTTL 1h");
    server.load(key, 0);
    (0..60).for_each(|_| heat(&mut server, key));
    let left = server.pttl(key).unwrap();
    assert!((HOUR..HOUR + 1000).contains(&left), "{left}");
}

#[test]
fn a_key_is_filled_with_the_hot_ttl_only_while_it_is_hot() {
    let (mut server, key) = start("k JITTER 0 HOTTTL never");
    for (quiet, ttl) in [(0, None), (20_000, Some(300_000))] {
        server.set_null(key);
        heat(&mut server, key);
        server.change_silently(key, None);
        let token = server.lease(key);
        server.pass(quiet);
        assert!(server.store(key, token));
        assert_eq!(server.pttl(key), ttl);
        server.change_silently(key, None);
    }
}

#[test]
fn readers_that_are_told_busy_add_no_heat() {
    let (mut server, key) = start("k JITTER 0 HOTTTL 1h");
    let token = server.lease(key);
    heat(&mut server, key);
    assert!(server.store(key, token));
    assert_eq!(server.read(key), Answer::Hit);
    assert_eq!(server.pttl(key), Some(300_000));
}

#[test]
fn the_extension_neither_shortens_nor_revives() {
    let (mut server, key) = start("k JITTER 0 STALE 1m HOTTTL 1h");
    server.set(key, 1, px(2 * HOUR), None);
    heat(&mut server, key);
    assert_eq!(server.pttl(key), Some(2 * HOUR + 59_000));
    server.pass(20_000);
    server.invalidate(key, true, 0);
    heat(&mut server, key);
    assert_eq!(server.read(key), Answer::Stale);
}

#[test]
fn the_extension_voids_no_refresh() {
    let (mut server, key) = start("k HOTTTL 1h");
    server.load(key, 0);
    let options = ReadOptions {
        refresh: true,
        ..ReadOptions::default()
    };
    let token = server.lease_with(key, options);
    heat(&mut server, key);
    assert!(server.pttl(key) > Some(HOUR - 1000) && server.store(key, token));
}

#[test]
fn the_campaign_ttl_applies_from_its_first_second_to_its_last() {
    let (mut server, key) = start("k JITTER 0 CAMPAIGN 1800086400..1800172800 CAMPAIGNTTL 1h");
    for (span, ttl) in [
        (24 * HOUR - 1, 300_000),
        (1, HOUR),
        (24 * HOUR + 999, HOUR),
        (1, 300_000),
    ] {
        server.skip(span);
        server.load(key, 0);
        assert_eq!(server.pttl(key), Some(ttl));
        server.change_silently(key, None);
    }
}

#[test]
fn the_longest_ttl_that_applies_wins_unless_the_call_has_its_own() {
    for ttls in [
        "TTL 3h HOTTTL 1h CAMPAIGNTTL 2h",
        "TTL 1h HOTTTL 3h CAMPAIGNTTL 2h",
        "TTL 1h HOTTTL 2h CAMPAIGNTTL 3h",
    ] {
        let (mut server, key) = start(&format!("k JITTER 0 CAMPAIGN 0..1900000000 {ttls}"));
        server.set_null(key);
        heat(&mut server, key);
        server.set(key, 1, Lifetime::default(), None);
        assert_eq!(server.pttl(key), Some(3 * HOUR), "{ttls}");
        server.set(key, 1, px(50), None);
        assert_eq!(server.pttl(key), Some(50));
    }
}
