//! `CG.DEL ... HOLD`.

use cacheguard::engine::Answer;
use cacheguard::engine::ttl::Lifetime;

use super::{px, start};

#[test]
fn what_is_loaded_under_a_hold_is_fresh_only_until_it_ends() {
    let (mut server, key) = start("k JITTER 0 STALE 1m AHEAD 1m");
    server.invalidate(key, false, 30_000);
    server.load(key, 1000);
    server.pass(28_999);
    assert_eq!(server.read(key), Answer::Hit);
    server.pass(1);
    server.load(key, 0);
    assert_eq!(server.pttl(key), Some(360_000));
}

#[test]
fn a_hold_covers_nulls_and_a_fills_own_lifetime_and_survives_a_flush() {
    for version in [None, Some(1)] {
        let (mut server, key) = start("");
        server.invalidate(key, false, 2000);
        server.invalidate(key, false, 10);
        server.flush(None);
        let token = server.lease(key);
        assert!(server.fill(key, token, version, px(100_000)));
        assert_eq!(server.pttl(key), Some(2000));
    }
}

#[test]
fn a_fill_that_arrives_after_its_hold_is_stored_stale_or_not_at_all() {
    for (policy, version, stored) in [
        ("k STALE 1m", Some(1), true),
        ("k STALE 1m", None, false),
        ("", Some(1), false),
    ] {
        let (mut server, key) = start(policy);
        server.invalidate(key, false, 2000);
        let token = server.lease(key);
        server.wait(key);
        server.pass(3000);
        let accepted = server.fill(key, token, version, Lifetime::default());
        assert_eq!((accepted, server.open(key).is_some()), (stored, stored));
        assert_eq!(server.woken().len(), 1);
        server.lease(key);
    }
}

#[test]
fn turning_hot_never_prolongs_what_was_loaded_under_a_hold() {
    for moment in [0, 1999, 2000] {
        let (mut server, key) = start("k HOT 10 HOTTTL never");
        server.invalidate(key, false, 2000);
        server.load(key, 0);
        server.pass(moment);
        (0..50).for_each(|_| assert_eq!(server.read(key), Answer::Hit));
        assert_eq!(server.pttl(key), Some(2000 - moment));
    }
}
