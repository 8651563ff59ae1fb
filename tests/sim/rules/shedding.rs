//! `MAXWAIT`.

use cacheguard::engine::watch::Event::Shed;
use cacheguard::engine::{Answer, ReadOptions};

use super::start;

#[test]
fn only_as_many_readers_queue_as_can_be_served_within_maxwait() {
    let (mut server, key) = start("k MAXLOADS 2 MAXWAIT 250ms");
    server.load(key, 100);
    let keys = server.keys("k", 7);
    keys[..2].iter().for_each(|key| _ = server.lease(*key));
    keys[2..6].iter().for_each(|key| _ = server.wait(*key));
    assert!(matches!(server.read(keys[6]), Answer::Failed(225..=375)));
    assert_eq!(server.counter("k", Shed), 1);
}

#[test]
fn a_database_that_turns_slow_sheds_the_queue_and_then_new_readers_at_once() {
    let (mut server, key) = start("k MAXLOADS 1 MAXWAIT 200ms");
    server.load(key, 10);
    let keys = server.keys("k", 2);
    let token = server.lease(keys[0]);
    let (joined, queued) = (server.wait(keys[0]), server.wait(keys[1]));
    server.pass(200);
    assert_eq!(server.woken(), []);
    server.pass(11);
    assert!(matches!(server.woken()[..], [(id, Answer::Failed(_))] if id == queued));
    assert!(matches!(server.read(keys[1]), Answer::Failed(_)));
    server.pass(2000);
    assert!(server.store(keys[0], token));
    assert_eq!(server.woken(), [(joined, Answer::Hit)]);
    server.lease(keys[1]);
}

#[test]
fn without_a_ceiling_nobody_is_shed() {
    let (mut server, key) = start("k MAXWAIT 10ms");
    let token = server.lease(key);
    server.wait(key);
    server.release(key, token);
    let options = ReadOptions {
        waited: 11,
        ..ReadOptions::default()
    };
    assert!(matches!(server.read_with(key, options), Answer::Busy(_)));
}
