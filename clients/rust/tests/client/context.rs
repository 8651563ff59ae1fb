//! What a loader gets from its reader, and where it runs.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cacheguard_client::{BoxError, CacheGuard, Value};
use tracing::{Instrument, Span, info_span};

use crate::support::{Database, builder, guard_for, patient, some};

tokio::task_local! {
    static TENANT: &'static str;
}

async fn tenant_and_span(_: String) -> Result<Value, BoxError> {
    let span = Span::current().metadata().map(|span| span.name());
    Ok(some(&format!("{}/{}", TENANT.get(), span.unwrap())))
}

#[tokio::test]
async fn by_default_a_refresh_has_every_task_local_of_its_reader() {
    let server = builder().start();
    server.client().ok("SET k old EX 600");
    let guard = guard_for(&server).build();
    let read = guard.get_or_load("k", |_| async { Ok(some(TENANT.get())) }, patient());
    assert_eq!(TENANT.scope("acme", read).await.unwrap(), some("acme"));
}

#[tokio::test]
async fn a_background_refresh_has_its_readers_task_locals_and_span() {
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry());
    let server = builder().start();
    server.client().ok("SET k old EX 600");
    let guard = guard_for(&server).background_refresh(true);
    let guard = guard.propagate(&TENANT).build();
    let read = guard.get_or_load("k", tenant_and_span, patient());
    let read = TENANT.scope("acme", read).instrument(info_span!("request"));
    assert_eq!(read.await.unwrap(), some("old"));
    guard.drain().await;
    assert_eq!(server.client().call("GET k"), "acme/request");
}

#[tokio::test]
async fn a_loader_stays_in_its_readers_task_past_the_timeout() {
    const TIMEOUT: Duration = Duration::from_millis(50);
    let guard = CacheGuard::in_memory();
    let read = guard.entry("k").timeout(TIMEOUT).get_or_load(|_| async {
        tokio::time::sleep(2 * TIMEOUT).await;
        Ok(some(TENANT.get()))
    });
    assert_eq!(TENANT.scope("acme", read).await.unwrap(), some("acme"));
}

#[tokio::test]
async fn the_applications_executor_runs_a_refresh_or_drops_it() {
    let server = builder().start();
    let mut client = server.client();
    client.ok("SET k old EX 600");
    let tasks = Arc::new(Mutex::new(Vec::new()));
    let queue = tasks.clone();
    let guard = guard_for(&server).executor(move |task| queue.lock().unwrap().push(task));
    let (guard, db) = (
        guard.background_refresh(true).max_refreshes(1).build(),
        Database::new([("k", "new")]),
    );
    for (runs, stored) in [(false, "old"), (true, "new")] {
        let read = guard.get_or_load("k", db.one(), patient()).await;
        assert_eq!(read.unwrap(), some("old"));
        let task = tasks.lock().unwrap().pop().unwrap();
        if runs {
            task.await;
        } else {
            drop(task);
        }
        guard.drain().await;
        assert_eq!(client.call("GET k"), stored);
    }
}
