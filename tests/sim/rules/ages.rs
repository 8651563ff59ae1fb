//! The record of changes that `AGE` is judged by, and the age of a null.

use cacheguard::engine::Answer;
use cacheguard::engine::time::Ms;

use super::start;
use crate::server::{KeyId, Server, Tags};

impl Server {
    fn is_stored_with_age(&mut self, key: KeyId, age: Ms) -> bool {
        let token = self.lease(key);
        self.fill_tagged(key, token, Some(1), Tags::default(), age)
    }
}

#[test]
fn the_record_of_changes_is_freed_after_ten_minutes_and_still_refuses_what_it_held() {
    let (mut server, key) = start("");
    server.invalidate(key, false, 0);
    server.pass(600_000);
    assert!(server.engine().records() > 0);
    server.pass(100);
    assert_eq!(server.engine().records(), 0);
    assert!(!server.is_stored_with_age(key, 600_100));
    assert!(server.is_stored_with_age(key, 600_099));
}

#[test]
fn a_node_refuses_an_age_that_reaches_back_before_it_had_the_slot() {
    let mut server = Server::new(1, true);
    let key = server.key(0, "k");
    server.members[0].serves_slots = false;
    server.pass(10_000);
    assert!(!server.is_stored_with_age(key, 1));
    server.members[0].serves_slots = true;
    server.pass(1000);
    assert!(!server.is_stored_with_age(key, 1000));
    assert!(server.is_stored_with_age(key, 400));
}

#[test]
fn a_null_ends_at_max_null_ttl_whatever_its_ttl() {
    let (mut server, key) = start("");
    server.set_null(key);
    server.persist(key);
    server.pass(300_000);
    assert_eq!(server.read(key), Answer::Null);
    server.pass(1);
    server.load(key, 0);
    assert_eq!(server.read(key), Answer::Hit);
}
