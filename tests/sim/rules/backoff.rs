//! The pause after failed loads.

use cacheguard::engine::Answer;
use cacheguard::engine::time::Ms;

use super::start;
use crate::server::{Entry, KeyId, Server};

/// Fails a load, and sits out the pause that follows.
fn pause_after_failure(server: &mut Server, key: KeyId) -> Ms {
    let token = server.lease(key);
    assert!(server.fail(key, token));
    let Answer::Failed(pause) = server.read(key) else {
        panic!("there is no pause");
    };
    server.pass(pause - 1);
    assert_eq!(server.read(key), Answer::Failed(1));
    server.pass(1);
    pause
}

#[test]
fn the_pause_doubles_up_to_five_seconds_and_stays_there() {
    let (mut server, key) = start("");
    let pauses = [(); 100].map(|()| pause_after_failure(&mut server, key));
    assert_eq!(pauses[..6], [100, 200, 400, 800, 1600, 3200]);
    assert_eq!(pauses[6..], [5000; 94]);
}

#[test]
fn the_shortest_pause_reaches_five_seconds_and_a_longer_one_is_kept() {
    for (policy, last) in [("k BACKOFF 1ms", 5000), ("k BACKOFF 8s", 8000)] {
        let (mut server, key) = start(policy);
        let pauses = [(); 14].map(|()| pause_after_failure(&mut server, key));
        assert_eq!(pauses[13], last);
    }
}

#[test]
fn a_fill_a_write_or_ten_quiet_seconds_end_the_run_of_failures() {
    let endings: [fn(&mut Server, KeyId); 4] = [
        |server, key| server.load(key, 0),
        |server, key| server.set_string(key, Entry::value(1, None)),
        |server, key| server.invalidate(key, false, 0),
        |server, _| server.pass(10_100),
    ];
    for ending in endings {
        let (mut server, key) = start("");
        let pauses = [(); 3].map(|()| pause_after_failure(&mut server, key));
        assert_eq!(pauses[2], 400);
        ending(&mut server, key);
        server.change_silently(key, None);
        assert_eq!(pause_after_failure(&mut server, key), 100);
    }
}

#[test]
fn an_outage_of_a_minute_costs_seventeen_queries_and_every_reader_gets_the_value() {
    let (mut server, key) = start("k TTL 1s JITTER 0 STALE 5m");
    server.load(key, 0);
    server.pass(1000);
    let mut queries = 0;
    for _ in 0..6000 {
        match server.read(key) {
            Answer::Refresh(token) => queries += u32::from(server.fail(key, token)),
            answer => assert_eq!(answer, Answer::Stale),
        }
        server.pass(10);
    }
    assert_eq!(queries, 17);
}

#[test]
fn the_pause_outlasts_the_stale_value() {
    let (mut server, key) = start("k TTL 1s JITTER 0 STALE 1s BACKOFF 3s");
    server.load(key, 0);
    server.pass(1500);
    let token = server.lease(key);
    server.fail(key, token);
    server.pass(1000);
    assert_eq!(server.read(key), Answer::Failed(2000));
}
