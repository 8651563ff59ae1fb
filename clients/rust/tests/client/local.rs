//! What the local level must do on Tokio. The shared suite has the rest.

use std::time::{Duration, Instant};

use cacheguard_client::{CacheGuard, Error};
use cacheguard_harness::{PATIENCE, Server, wait_until};
use futures_util::FutureExt;
use tokio::runtime::Runtime;

use crate::support::{broken, builder, guard_for, patient, some};

/// A server that has `old` under the key `k`, and a guard with a local level.
fn start() -> (Server, CacheGuard) {
    let server = builder().start();
    server.client().ok("SET k old");
    let guard = guard_for(&server).local_bytes(1 << 20);
    let guard = guard.local_ttl(Duration::MAX).build();
    (server, guard)
}

async fn read(guard: &CacheGuard) -> Option<Vec<u8>> {
    guard.get_or_load("k", broken, patient()).await.unwrap()
}

async fn read_until_local(guard: &CacheGuard) {
    let (began, before) = (Instant::now(), guard.stats().local_hits);
    while guard.stats().local_hits == before {
        assert!(began.elapsed() < PATIENCE, "no local hit");
        read(guard).await;
    }
}

#[tokio::test]
async fn a_loop_of_local_hits_lets_a_change_arrive_on_its_thread() {
    let (server, guard) = start();
    read_until_local(&guard).await;
    let other_task = tokio::spawn(async {});
    for _ in 0..1000 {
        read(&guard).await;
    }
    assert!(other_task.is_finished());
    server.client().ok("SET k new");
    let began = Instant::now();
    while read(&guard).await != some("new") {
        assert!(began.elapsed() < PATIENCE);
    }
}

#[tokio::test]
async fn nothing_is_served_after_the_runtime_was_blocked_for_too_long() {
    let (server, guard) = start();
    read_until_local(&guard).await;
    server.client().ok("SET k new");
    // The poll loop cannot run meanwhile.
    std::thread::sleep(Duration::from_millis(1600));
    assert_eq!(tokio::task::unconstrained(read(&guard)).await, some("new"));
}

#[tokio::test]
async fn a_set_that_is_cancelled_drops_the_entry() {
    let (_server, guard) = start();
    read_until_local(&guard).await;
    // On this one thread, the server's report cannot have come yet.
    let set = guard.set("k", some("new"), patient()).now_or_never();
    assert!(set.is_none());
    assert_eq!(guard.stats().local_bytes, 0);
}

#[tokio::test]
async fn bytes_that_only_another_codec_decodes_are_replaced() {
    let (server, guard) = start();
    let guard = guard.on_error(drop);
    read_until_local(&guard).await;
    let entry = guard.entry("k").options(patient()).json();
    let number = entry.get_or_load(|_| async { Ok(Some(7)) }).await;
    assert_eq!(number.unwrap(), Some(7));
    guard.drain().await;
    assert_eq!(server.client().call("GET k"), "7");
    assert_eq!(read(&guard).await, some("7"));
}

#[tokio::test]
async fn a_bad_argument_and_a_closed_guard_are_errors_on_a_local_hit_too() {
    let (_server, guard) = start();
    read_until_local(&guard).await;
    let bad = guard.entry("k").ttl(Duration::ZERO).get_or_load(broken);
    assert!(matches!(bad.await, Err(Error::Invalid(_))));
    let late = guard.entry("k").timeout(Duration::ZERO).get_or_load(broken);
    assert!(matches!(late.await, Err(Error::Deadline)));
    guard.close().await;
    let closed = guard.entry("k").get_or_load(broken).await;
    assert!(matches!(closed, Err(Error::Closed)));
    assert_eq!(guard.stats().local_bytes, 0);
}

#[test]
fn the_hits_of_threads_that_have_ended_still_count() {
    let (_server, guard) = start();
    let runtime = Runtime::new().unwrap();
    let before = runtime.block_on(async {
        read_until_local(&guard).await;
        guard.stats()
    });
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| (0..500).for_each(|_| drop(runtime.block_on(read(&guard)))));
        }
    });
    assert_eq!(guard.stats().hits, before.hits + 2000);
}

#[test]
fn polling_stops_with_its_runtime_starts_on_the_next_and_ends_with_the_guard() {
    let (server, guard) = start();
    let mut client = server.client();
    Runtime::new().unwrap().block_on(read_until_local(&guard));
    client.ok("SET k new");
    let runtime = Runtime::new().unwrap();
    assert_eq!(runtime.block_on(read(&guard)), some("new"));
    runtime.block_on(read_until_local(&guard));
    drop(guard);
    wait_until("the guard's connections are closed", || {
        client.info_int("connected_clients") == 1
    });
}

#[tokio::test]
async fn the_smallest_and_the_largest_sizes_work() {
    let (server, _) = start();
    let smallest = guard_for(&server).local_bytes(1).build();
    let mut client = server.client();
    let began = Instant::now();
    while client.call("CG.STATS").field("local_copies") == 0 {
        assert!(began.elapsed() < PATIENCE, "no key is watched");
        assert_eq!(read(&smallest).await, some("old"));
    }
    assert_eq!(smallest.stats().local_bytes, 0);
    read_until_local(&guard_for(&server).local_bytes(usize::MAX).build()).await;
}
