//! `MAXLOADS` and `DRAIN`.

use cacheguard::engine::{Answer, Settings};

use super::start;

#[test]
fn a_lapsed_lease_keeps_its_place_until_it_has_drained_even_after_a_flush() {
    for (policy, span) in [
        ("* MAXLOADS 1", 15_000),
        ("* MAXLOADS 1 DRAIN 0", 5000),
        ("* MAXLOADS 1 DRAIN 2m", 125_000),
    ] {
        let (mut server, key) = start(policy);
        let other = server.key(0, "other");
        server.lease(key);
        server.flush(None);
        server.wait(other);
        server.pass(span - 1);
        assert_eq!(server.woken(), [], "{policy}");
        server.pass(1);
        assert!(matches!(server.woken()[..], [(_, Answer::Load(_))]));
    }
}

#[test]
fn a_loader_that_comes_back_too_late_still_frees_its_place() {
    let (mut server, key) = start("* MAXLOADS 1 DRAIN 1h");
    let token = server.lease(key);
    server.pass(600_000);
    assert!(server.is_busy(key) && !server.store(key, token));
    server.lease(key);
}

#[test]
fn a_shorter_drain_frees_the_places_of_dead_loaders_at_once() {
    let (mut server, key) = start("* MAXLOADS 1 DRAIN 1h");
    server.lease(key);
    server.pass(600_000);
    server.wait(key);
    server.configure("* MAXLOADS 1 DRAIN 10s", Settings::default());
    assert!(matches!(server.woken()[..], [(_, Answer::Load(_))]));
}

#[test]
fn dead_loaders_take_two_places_for_one_key_and_leave_the_rest() {
    let (mut server, key) = start("* MAXLOADS 3 LEASE 1s");
    let other = server.key(0, "other");
    server.lease(key);
    server.pass(1000);
    server.lease(key);
    server.pass(1000);
    server.wait(key);
    server.load(other, 0);
    server.pass(8999);
    assert_eq!(server.woken(), []);
    server.pass(1);
    assert!(matches!(server.woken()[..], [(_, Answer::Load(_))]));
}

#[test]
fn a_thousand_cold_readers_load_in_order_though_a_flush_comes_between() {
    let (mut server, _) = start("* MAXLOADS 1");
    let keys = server.keys("k", 1000);
    let mut token = server.lease(keys[0]);
    let waiters: Vec<_> = keys[1..].iter().map(|key| server.wait(*key)).collect();
    for (turn, waiter) in waiters.into_iter().enumerate() {
        if turn == 300 {
            server.flush(None);
        }
        // The queue lasts longer than the markers of those in it.
        server.pass(200);
        server.store(keys[turn], token);
        let [(woken, Answer::Load(next))] = server.woken()[..] else {
            panic!("one reader should load at turn {turn}");
        };
        assert_eq!(woken, waiter);
        token = next;
    }
}
