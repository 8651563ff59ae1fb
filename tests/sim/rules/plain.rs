//! What the module learns from plain readers wears off, and what it keeps for them is bounded.

use cacheguard::engine::plain::{PlainCaller, PlainTtl};
use cacheguard::engine::time::Ms;

use super::start;
use crate::server::{Event, Got, KeyId, PlainOutcome, Server};

const NIL: PlainOutcome = PlainOutcome::Got(Got::Nil);

impl Server {
    fn get_on(&mut self, connection: u64, key: KeyId) -> PlainOutcome {
        let caller = PlainCaller {
            connection,
            ..PlainCaller::default()
        };
        self.plain_get(key, caller)
    }

    /// How long a `GET` takes to get nil.
    #[track_caller]
    fn time_to_nil(&mut self, connection: u64, key: KeyId) -> Ms {
        let since = self.now.mono;
        self.events.clear();
        if self.get_on(connection, key) != NIL {
            let is_nil = |event: &Event| matches!(event, Event::PlainWoken { got: Got::Nil, .. });
            while !self.events.iter().any(is_nil) {
                assert!(self.now.mono < since + 10_000, "the GET does not get nil");
                self.pass(1);
            }
        }
        self.now.mono - since
    }

    /// Asks twice for a key that nobody has asked for, and gives how long the second `GET` takes.
    #[track_caller]
    fn ask_twice(&mut self, connection: u64, name: &str) -> Ms {
        let key = self.key(0, name);
        assert_eq!(self.get_on(connection, key), NIL);
        self.time_to_nil(connection, key)
    }

    fn set_plainly(&mut self, key: KeyId, version: u64) -> bool {
        self.plain_set(1, key, version, PlainTtl::None, false)
    }
}

#[test]
fn a_connection_that_waited_in_vain_is_made_to_wait_again_after_30_seconds() {
    let (mut server, _) = start("k PLAIN yes");
    assert_eq!(server.ask_twice(1, "k1"), 901);
    server.pass(29_999);
    assert_eq!(server.ask_twice(1, "k2"), 0);
    server.pass(1);
    assert_eq!(server.ask_twice(1, "k3"), 901);
    server.pass(31_000);
    assert_eq!(server.engine().records(), 0);
}

#[test]
fn the_lesson_of_a_connection_that_waited_for_itself_outlasts_it_and_wears_off_too() {
    let (mut server, _) = start("k PLAIN yes");
    assert_eq!(server.ask_twice(1, "k1"), 901);
    server.close_connection(1);
    server.pass(29_999);
    assert_eq!(server.ask_twice(2, "k2"), 0);
    server.pass(1);
    assert_eq!(server.ask_twice(3, "k3"), 901);
}

#[test]
fn a_wait_that_ends_with_a_lease_shorter_than_plainwait_teaches_the_lesson_too() {
    let (mut server, _) = start("k PLAIN yes LEASE 500ms");
    assert_eq!(server.ask_twice(1, "k1"), 500);
    assert_eq!(server.ask_twice(1, "k2"), 0);
    server.close_connection(1);
    assert_eq!(server.ask_twice(2, "k3"), 0);
}

#[test]
fn places_are_short_for_30_seconds_after_a_reader_has_found_none() {
    let (mut server, _) = start("k PLAIN yes MAXLOADS 1 LEASE 1h");
    let keys = server.keys("k", 6);
    assert_eq!(server.get_on(1, keys[0]), NIL);
    assert_eq!(server.time_to_nil(2, keys[1]), 901);
    server.pass(29_900);
    assert_eq!(server.get_on(1, keys[2]), NIL);
    assert_eq!(server.time_to_nil(2, keys[3]), 10);
    server.pass(90);
    assert_eq!(server.get_on(1, keys[4]), NIL);
    assert_eq!(server.time_to_nil(2, keys[5]), 901);
}

#[test]
fn the_set_of_a_reader_from_before_a_delete_is_awaited_for_lease_and_drain() {
    for (span, is_kept) in [(14_999, false), (15_000, true)] {
        let (mut server, key) = start("k PLAIN yes");
        assert_eq!(server.get_on(1, key), NIL);
        server.plain_delete(key);
        server.pass(span);
        assert_eq!(server.get_on(2, key), NIL);
        assert_eq!(server.set_plainly(key, 2), is_kept);
    }
}

#[test]
fn a_key_that_is_read_all_the_time_and_never_set_holds_a_bounded_number_of_loads() {
    let (mut server, key) = start("k PLAIN yes");
    assert_eq!(server.ask_twice(1, "k"), 901);
    for _ in 0..6000 {
        (2..12).for_each(|connection| assert_eq!(server.get_on(connection, key), NIL));
        server.pass(1);
    }
    assert!(server.engine().total_report().loads <= 4096);
    server.pass(31_000);
    assert_eq!(server.engine().records(), 0);
}
