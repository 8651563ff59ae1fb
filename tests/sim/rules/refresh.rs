//! Refreshing ahead, and how refreshes spread out.

use std::collections::VecDeque;

use cacheguard::engine::Answer;
use cacheguard::engine::time::Ms;
use cacheguard::engine::ttl::Lifetime;

use super::{px, start};
use crate::server::{KeyId, Server};

/// Writes a value, and gives how long before it expires the first reader is asked to refresh it.
fn lead(server: &mut Server, key: KeyId) -> Option<Ms> {
    server.set(key, 1, Lifetime::default(), None);
    loop {
        match server.read(key) {
            Answer::Hit => server.pass(1),
            Answer::Refresh(_) => {
                assert_eq!(server.read(key), Answer::Hit);
                return server.pttl(key);
            }
            _ => return None,
        }
    }
}

#[test]
fn auto_is_off_until_a_load_is_measured_and_then_follows_the_load_time() {
    let (mut server, key) = start("k TTL 10s");
    assert_eq!(lead(&mut server, key), None);
    for (load_time, expected) in [(200, 600), (20, 60), (4000, 5000)] {
        for other in server.keys(&format!("k{load_time}:"), 100) {
            server.load(other, load_time);
        }
        assert_eq!(lead(&mut server, key), Some(expected));
    }
}

/// 500 keys a second come due, and the database, which can do 1,000, stalls for a second.
#[test]
fn a_slow_database_does_not_pull_refreshes_forward_faster_than_it_can_bear() {
    let (mut server, _) = start("k TTL 1m STALE 1m JITTER 0");
    let keys = server.keys("k", 10_000);
    for (key, place) in keys.iter().zip(0..) {
        server.set(*key, 1, px(1000 + 2 * place), None);
    }
    let (mut queue, mut loads) = (VecDeque::new(), [0; 15]);
    for ms in 0..15_000 {
        // Each key is read ten times a second.
        for key in keys.iter().skip(ms % 100).step_by(100) {
            if let Answer::Refresh(token) = server.read(*key) {
                queue.push_back((*key, token));
                loads[ms / 1000] += 1;
            }
        }
        server.pass(1);
        if !(3000..4000).contains(&ms)
            && let Some((key, token)) = queue.pop_front()
        {
            server.store(key, token);
        }
        server.events.clear();
    }
    assert!(loads.iter().all(|loads| *loads < 750), "{loads:?}");
}

#[test]
fn a_stated_lead_is_at_most_half_the_ttl_and_zero_is_off() {
    for (ahead, expected) in [("2s", Some(2000)), ("1h", Some(5000)), ("0", None)] {
        let (mut server, key) = start(&format!("k TTL 10s AHEAD {ahead}"));
        server.load(key, 500);
        assert_eq!(lead(&mut server, key), expected);
    }
}

#[test]
fn a_key_that_is_read_all_the_time_never_misses() {
    let (mut server, key) = start("k TTL 10s JITTER 0");
    server.load(key, 100);
    let mut refreshes = 0;
    for _ in 0..60_000 {
        match server.read(key) {
            Answer::Refresh(token) => {
                server.pass(100);
                refreshes += u32::from(server.store(key, token));
            }
            answer => assert_eq!(answer, Answer::Hit),
        }
        server.pass(10);
    }
    assert_eq!(refreshes, 61);
}

#[test]
fn a_fill_with_a_short_ttl_of_its_own_does_not_refresh_in_a_loop() {
    for policy in ["k AHEAD 1m JITTER 0", "k AHEAD 1m JITTER 0 STALE 1m"] {
        let (mut server, key) = start(policy);
        let mut loads = 0;
        for _ in 0..10_000 {
            if let Answer::Load(token) | Answer::Refresh(token) = server.read(key) {
                loads += u32::from(server.fill(key, token, Some(1), px(1000)));
            }
            server.pass(1);
        }
        assert_eq!(loads, 20, "one for each half of the TTL");
    }
}

#[test]
fn a_value_refilled_while_stale_gets_its_full_ttl() {
    let (mut server, key) = start("k JITTER 0 STALE 1m");
    server.load(key, 0);
    server.pass(330_000);
    server.load(key, 0);
    assert_eq!(server.pttl(key), Some(360_000));
}

/// Fills 10,000 keys together and reads each every second. Gives the most refreshes in one second
/// for each of three lifetimes.
fn peaks(policy: &str) -> [usize; 3] {
    let (mut server, _) = start(policy);
    let keys = server.keys("k", 10_000);
    keys.iter().for_each(|key| server.load(*key, 0));
    let (mut rounds, mut peaks) = (vec![0; keys.len()], [0; 3]);
    for _ in 0..350 {
        server.pass(1000);
        let mut counts = [0; 3];
        for (key, round) in keys.iter().zip(&mut rounds) {
            if let Answer::Refresh(token) = server.read(*key) {
                assert!(server.store(*key, token));
                counts[*round] += 1;
                *round += 1;
            }
        }
        peaks = std::array::from_fn(|round| peaks[round].max(counts[round]));
        server.events.clear();
    }
    assert!(rounds.iter().all(|round| *round == 3));
    peaks
}

#[test]
fn the_refreshes_of_keys_filled_together_spread_out_further_with_time() {
    assert_eq!(peaks("k TTL 100s STALE 1m JITTER 0"), [10_000; 3]);
    let [first, second, third] = peaks("k TTL 100s STALE 1m");
    assert!(
        first < 1150 && second < 1150 && third < 850,
        "{first}, {second} and {third}"
    );
}
