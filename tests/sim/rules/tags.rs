//! What tags do over minutes, and the exact rules for a fill that an invalidation overtakes.

use cacheguard::engine::Answer;

use super::start;
use crate::server::{Event, KeyId, Server, Tags};

const ROW: u8 = 1;

fn load_tagged(server: &mut Server, key: KeyId) {
    let token = server.lease(key);
    assert!(server.fill_tagged(key, token, Some(1), Tags::of_rows(ROW), 0));
}

#[test]
fn a_fenced_fill_answers_only_the_waiters_from_before_its_token() {
    let (mut server, key) = start("");
    let first = server.lease(key);
    let (_, early) = (server.wait(key), server.wait(key));
    server.release(key, first);
    let [(_, Answer::Load(token))] = server.woken()[..] else {
        panic!("the oldest waiter should load");
    };
    let (next, last) = (server.wait(key), server.wait(key));
    server.invalidate_tags(ROW, false, 0);
    assert!(!server.fill_tagged(key, token, Some(1), Tags::of_rows(ROW), 0));
    let mut woken = server.woken();
    woken.sort_by_key(|(waiter, _)| *waiter);
    let [answered, (loader, Answer::Load(token))] = woken[..] else {
        panic!("one should be answered and one should load: {woken:?}");
    };
    assert_eq!((answered, loader), ((early, Answer::Hit), next));

    // So nobody waits for a third load, even if the second is fenced too.
    server.invalidate_tags(ROW, false, 0);
    assert!(!server.fill_tagged(key, token, Some(2), Tags::of_rows(ROW), 0));
    assert_eq!(server.woken(), [(last, Answer::Hit)]);
}

#[test]
fn a_load_that_is_renewed_for_an_hour_is_still_fenced_and_only_by_its_own_tags() {
    for (rows, stored) in [(ROW, false), (2, true)] {
        let (mut server, key) = start("");
        let token = server.lease(key);
        server.invalidate_tags(ROW, false, 0);
        for _ in 0..900 {
            server.pass(4000);
            assert!(server.renew(key, token, None));
        }
        assert_eq!(
            server.fill_tagged(key, token, Some(1), Tags::of_rows(rows), 0),
            stored
        );
        server.check_nothing_is_left();
    }
}

#[test]
fn soft_neither_lengthens_a_stale_window_nor_revives_a_value() {
    let (mut server, key) = start("k STALE 1m");
    load_tagged(&mut server, key);
    for _ in 0..6 {
        server.invalidate_tags(ROW, true, 0);
        server.pass(10_000);
        assert!(server.read_only(key).version.is_some());
    }
    server.pass(1);
    assert_eq!(server.open(key), None);

    load_tagged(&mut server, key);
    server.invalidate_tags(ROW, false, 0);
    server.invalidate_tags(ROW, true, 0);
    assert_eq!(server.read_only(key).version, None);
}

#[test]
fn what_is_loaded_under_a_tags_hold_is_fresh_only_until_it_ends() {
    let (mut server, key) = start("k JITTER 0 TTL 1h");
    server.invalidate_tags(ROW, false, 600_000);
    server.pass(500_000);
    load_tagged(&mut server, key);
    assert_eq!(server.pttl(key), Some(100_000));
    server.pass(100_001);
    load_tagged(&mut server, key);
    assert_eq!(server.pttl(key), Some(3_600_000));
}

#[test]
fn an_old_dump_is_invalid_even_when_the_record_has_forgotten_its_tag() {
    for pause in [0, 600_000] {
        let (mut server, key) = start("k TTL 1h");
        load_tagged(&mut server, key);
        let payload = server.dump(key);
        server.invalidate_tags(ROW, false, 0);
        server.pass(pause);
        server.restore(key, payload);
        assert_eq!(server.read_only(key).version, None);
        server.settle();
        assert_eq!(server.open(key), None);
    }
}

#[test]
fn a_call_that_a_primary_never_confirms_fails_in_two_seconds_and_is_given_up_after_a_minute() {
    let mut server = Server::primaries(1, 2).remove(0);
    let key = server.key(0, "k");
    let client = server.invalidate_tags(ROW, false, 0).expect("it waits");
    server.pass(1999);
    let token = server.lease(key);
    assert!(!server.fill_tagged(key, token, Some(1), Tags::of_rows(ROW), 0));
    let reply = |server: &mut Server| {
        server.events.drain(..).find_map(|event| match event {
            Event::Invalidated { client, confirmed } => Some((client, confirmed)),
            _ => None,
        })
    };
    assert_eq!(reply(&mut server), None);
    server.pass(1);
    assert_eq!(reply(&mut server), Some((client, false)));
    server.pass(1000);
    load_tagged(&mut server, key);
    server.pass(60_000);
    assert!(server.log.iter().any(|line| line.contains("gave up on 1")));
    server.check_nothing_is_left();
}

#[test]
fn a_call_does_not_wait_for_a_replaced_primary_that_says_it_is_a_replica() {
    for serves_slots in [false, true] {
        let mut servers = Server::primaries(1, 2);
        servers[0].members[1].serves_slots = serves_slots;
        servers[1].change_role(false);
        servers[0].invalidate_tags(ROW, false, 0).expect("it waits");
        for from in [0, 1, 0, 1] {
            servers[from].pass(1);
            let id = servers[from].id;
            for (_, payload) in std::mem::take(&mut servers[from].sent) {
                servers[1 - from].receive(id, &payload);
            }
        }
        let is_confirmed = |event: &Event| {
            matches!(
                event,
                Event::Invalidated {
                    confirmed: true,
                    ..
                }
            )
        };
        // While it seems to serve slots, the caller does not know who has taken them over.
        assert_eq!(servers[0].events.iter().any(is_confirmed), !serves_slots);
    }
}
