//! `WITHIN`, `POOL`, and the ways to hand a place back.

use cacheguard::engine::{Answer, Settings};

use super::{start, within};
use crate::server::Server;

#[test]
fn a_page_of_fifty_keys_and_their_parts_take_one_place() {
    let (mut server, key) = start("* MAXLOADS 1");
    let page = server.lease(key);
    let cards = server.keys("card:", 50);
    server.wait(cards[0]);
    for (card, row) in cards.into_iter().zip(server.keys("row:", 50)) {
        let card = server.lease_with(card, within(page));
        server.lease_with(row, within(card));
    }
    let report = server.engine().total_report();
    assert_eq!((report.loads, report.places), (101, 1));
}

#[test]
fn loads_that_wait_for_each_other_across_two_ceilings_are_shed_after_a_lease() {
    let (mut server, _) = start("a: MAXLOADS 1; b: MAXLOADS 1");
    let (a, b) = (server.keys("a:", 2), server.keys("b:", 2));
    let (outer_a, outer_b) = (server.lease(a[0]), server.lease(b[0]));
    server.wait_with(b[1], within(outer_a));
    server.wait_with(a[1], within(outer_b));
    server.pass(5000);
    assert_eq!(server.woken(), []);
    server.pass(1);
    let woken = server.woken();
    assert!(matches!(
        woken[..],
        [(_, Answer::Failed(_)), (_, Answer::Failed(_))]
    ));
}

#[test]
fn three_primaries_divide_a_pool_and_follow_a_change_of_owners() {
    let mut servers = Server::primaries(1, 3);
    let shares = |servers: &[Server]| -> Vec<u64> {
        let share = |server: &Server| server.engine().total_report().max_places;
        servers.iter().map(share).collect()
    };
    for server in &mut servers {
        server.configure("* POOL shop MAXLOADS 20", Settings::default());
    }
    assert_eq!(shares(&servers), [7, 7, 6]);
    for server in &mut servers {
        server.members[0].serves_slots = false;
        server.pass(100);
    }
    assert_eq!(shares(&servers), [1, 10, 10]);
}

#[test]
fn a_release_passes_the_lease_on_with_no_backoff() {
    let (mut server, key) = start("* MAXLOADS 1");
    let (token, waiter) = (server.lease(key), server.wait(key));
    assert!(server.release(key, token) && !server.store(key, token));
    let [(woken, Answer::Load(next))] = server.woken()[..] else {
        panic!("the waiter should load");
    };
    assert!(woken == waiter && server.release(key, next));
    assert_eq!((server.open(key), server.engine().records()), (None, 0));
}

#[test]
fn a_void_token_keeps_its_place_for_as_long_as_it_is_renewed() {
    let (mut server, key) = start("* MAXLOADS 1 DRAIN 0");
    let token = server.lease(key);
    server.invalidate(key, false, 0);
    for _ in 0..100 {
        server.pass(4000);
        assert!(!server.renew(key, token, None) && server.is_busy(key));
    }
    server.pass(4999);
    assert!(server.is_busy(key));
    server.pass(1);
    server.lease(key);
}

#[test]
fn dropping_loads_frees_the_places_of_one_prefix_and_voids_its_tokens() {
    let (mut server, key) = start("* MAXLOADS 2 LEASE 1h");
    let other = server.key(0, "other");
    let (dropped, kept) = (server.lease(key), server.lease(other));
    server.wait(key);
    assert_eq!(server.drop_loads("k"), 1);
    assert!(matches!(server.woken()[..], [(_, Answer::Load(_))]));
    assert!(!server.store(key, dropped) && server.store(other, kept));
}
