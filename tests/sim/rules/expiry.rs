//! Sliding TTLs, and `CG.EXPIRE ... FRESH`.

use cacheguard::engine::time::Ms;
use cacheguard::engine::{Answer, ExpireOptions, ReadOptions};

use super::start;
use crate::server::{Entry, KeyId, Server};

/// A plain `PEXPIRE`, or with `None` `PERSIST`.
fn pexpire(server: &mut Server, key: KeyId, ttl: Option<Ms>) {
    let entry = Entry {
        expires_at: ttl.map(|ttl| server.now.unix + ttl),
        ..server.open(key).expect("the key exists")
    };
    server.change_silently(key, Some(entry));
}

fn an_hour(only_fresh: bool) -> ExpireOptions {
    ExpireOptions {
        ttl: 3_600_000,
        only_later: true,
        only_fresh,
        ..ExpireOptions::default()
    }
}

#[test]
fn twenty_readers_that_slide_the_ttl_make_one_load_which_is_stored() {
    for ttl in [Some(3_600_000), Some(30_000), None] {
        let (mut server, key) = start("k JITTER 0");
        let token = server.lease(key);
        for _ in 0..20 {
            pexpire(&mut server, key, ttl);
            server.pass(10);
            assert!(server.is_busy(key));
        }
        assert!(server.store(key, token));
        assert_eq!(server.pttl(key), Some(300_000));
    }
}

#[test]
fn an_expiry_fences_only_within_the_lease() {
    for (ttl, stored) in [(4000, false), (4001, true)] {
        let (mut server, key) = start("");
        let token = server.lease(key);
        server.pass(1000);
        pexpire(&mut server, key, Some(ttl));
        assert_eq!(server.store(key, token), stored, "{ttl}");
    }
}

#[test]
fn an_expiry_fences_a_refresh_only_if_it_makes_the_value_stale() {
    for (ttl, stored) in [(60_000, false), (60_001, true), (3_600_000, true)] {
        let (mut server, key) = start("k STALE 1m");
        server.load(key, 0);
        let refresh = ReadOptions {
            refresh: true,
            ..ReadOptions::default()
        };
        let token = server.lease_with(key, refresh);
        pexpire(&mut server, key, Some(ttl));
        assert_eq!(server.store(key, token), stored, "{ttl}");
    }
}

#[test]
fn a_marker_that_a_reader_has_made_endless_goes_with_its_last_token() {
    let (mut server, key) = start("");
    server.lease(key);
    pexpire(&mut server, key, None);
    server.pass(65_000);
    assert_eq!(
        (server.open(key), server.engine().usage().bytes()),
        (None, 0)
    );
}

#[test]
fn fresh_extends_a_fresh_value_and_leaves_a_stale_one_stale() {
    let (mut server, key) = start("k JITTER 0 STALE 1m");
    server.load(key, 0);
    assert!(server.expire(key, an_hour(true)));
    assert_eq!(server.pttl(key), Some(3_660_000));
    server.invalidate(key, true, 0);
    assert!(!server.expire(key, an_hour(true)));
    server.lease(key);
    assert_eq!(server.read(key), Answer::Stale);
    assert!(server.expire(key, an_hour(false)));
    assert_eq!(server.read(key), Answer::Hit);
}

#[test]
fn fresh_never_extends_what_was_loaded_under_a_hold() {
    for moment in [0, 1999, 2000] {
        let (mut server, key) = start("");
        server.invalidate(key, false, 2000);
        server.load(key, 0);
        server.pass(moment);
        assert!(!server.expire(key, an_hour(true)));
        assert_eq!(server.pttl(key), Some(2000 - moment));
    }
}
