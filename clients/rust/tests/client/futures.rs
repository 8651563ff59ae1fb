//! What dropping a future, a guard or a runtime does.

use std::future::pending;
use std::time::Duration;

use cacheguard_client::{CacheGuard, Error, in_current_load};
use cacheguard_harness::wait_until;
use futures_util::FutureExt;
use tokio::runtime::{Handle, Runtime};

use crate::support::{Database, builder, guard_for, patient, some};

#[tokio::test(flavor = "multi_thread")]
async fn dropping_a_waiter_ends_its_wait_and_dropping_the_guard_leaves_nothing() {
    let server = builder().start();
    let guard = guard_for(&server).build();
    let mut client = server.client();
    client.call("CG.GET k");
    let reader = guard.clone();
    let reader =
        tokio::spawn(async move { reader.get_or_load("k", |_| pending(), patient()).await });
    let mut waiters = || client.call("CG.LOADS").items()[0].items()[3].int();
    wait_until("it waits", || waiters() == 1);
    reader.abort();
    wait_until("it has left", || waiters() == 0);

    drop(guard);
    wait_until("only the test is connected", || {
        client.info_int("connected_clients") == 1
    });
    let tasks = Handle::current().metrics();
    wait_until("every task has ended", || tasks.num_alive_tasks() == 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn dropping_the_guard_stops_its_probes_and_retries() {
    let mut server = builder().start();
    let guard = guard_for(&server).fallback_loads(1).on_error(drop).build();
    server.kill();
    let db = Database::new([("k", "v")]);
    let read = guard.get_or_load("k", db.one(), patient()).await;
    assert_eq!(read.unwrap(), some("v"));
    assert!(matches!(
        guard.invalidate(["k"]).await,
        Err(Error::Redis(_))
    ));
    drop(guard);
    let tasks = Handle::current().metrics();
    wait_until("every task has ended", || tasks.num_alive_tasks() == 0);
}

#[tokio::test]
async fn a_page_that_is_dropped_after_any_poll_leaves_no_lease_and_no_backoff() {
    let server = builder().start();
    let mut client = server.client();
    client.ok("CG.POLICY SET p: MAXLOADS 1");
    let guard = guard_for(&server).build();
    let db = Database::new([("p:1", "v")]).held();
    for polls in 1.. {
        let mut page = Box::pin(guard.get_or_load_many(&["p:1", "p:2"], db.many(), patient()));
        for _ in 0..polls {
            assert!(page.as_mut().now_or_never().is_none());
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        drop(page);
        guard.drain().await;
        let stats = client.call("CG.STATS p:");
        assert_eq!(stats.field("places"), 0, "after {polls} polls");
        assert_eq!(stats.field("loads_failed"), 0);
        if !db.queries().is_empty() {
            break;
        }
    }
}

#[tokio::test]
async fn an_invalidation_lands_though_its_future_is_dropped() {
    let server = builder().start();
    server.client().ok("SET k v");
    let guard = guard_for(&server).build();
    assert!(
        guard
            .invalidate(["k"])
            .into_future()
            .now_or_never()
            .is_none()
    );
    guard.drain().await;
    assert_eq!(server.client().call("EXISTS k"), 0);
}

#[test]
fn a_read_that_is_dropped_outside_its_runtime_hands_its_token_back() {
    let server = builder().start();
    let (runtime, guard) = (Runtime::new().unwrap(), guard_for(&server).build());
    let db = Database::new([("k", "v")]).held();
    let mut read = Box::pin(guard.get_or_load("k", db.one(), patient()));
    wait_until("the load begins", || {
        let _entered = runtime.enter();
        read.as_mut().now_or_never().is_none() && !db.queries().is_empty()
    });
    drop(read);
    runtime.block_on(guard.drain());
    assert_eq!(server.client().call("CG.GET k").items()[0], "load");
}

#[test]
fn a_guard_serves_one_runtime_after_another() {
    let server = builder().start();
    let guard = guard_for(&server).build();
    let db = Database::new([("a", "v"), ("b", "v")]);
    for key in ["a", "b"] {
        let read = guard.get_or_load(key, db.one(), patient());
        assert_eq!(Runtime::new().unwrap().block_on(read).unwrap(), some("v"));
    }
}

#[tokio::test]
async fn a_spawned_read_is_nested_only_if_it_is_wrapped() {
    let guard = CacheGuard::in_memory();
    let inner = guard.clone();
    let loader = move |_| {
        let read = |key: &'static str| {
            let guard = inner.clone();
            async move {
                let entry = guard.entry(key).tags([key]);
                entry.get_or_load(|_| async { Ok(some("v")) }).await
            }
        };
        let wrapped = tokio::spawn(in_current_load(read("wrapped")));
        let bare = tokio::spawn(read("bare"));
        async { Ok(wrapped.await??.and(bare.await??)) }
    };
    for (tag, loads) in [("none", 3), ("bare", 3), ("wrapped", 6)] {
        guard.invalidate_tags([tag]).await.unwrap();
        guard
            .entry("outer")
            .get_or_load(loader.clone())
            .await
            .unwrap();
        assert_eq!(guard.stats().loads, loads, "after invalidating {tag}");
    }
}
