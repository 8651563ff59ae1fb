//! What a background load gets from its reader, and where it runs.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cacheguard_client::{BoxError, Error, Value};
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
async fn a_refresh_has_its_readers_task_locals_and_span() {
    let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry());
    let server = builder().start();
    server.client().ok("SET k old EX 600");
    let guard = guard_for(&server).propagate(&TENANT).build();
    let read = guard.get_or_load("k", tenant_and_span, patient());
    let read = TENANT.scope("acme", read).instrument(info_span!("request"));
    assert_eq!(read.await.unwrap(), some("old"));
    guard.drain().await;
    assert_eq!(server.client().call("GET k"), "acme/request");
}

#[tokio::test]
async fn a_load_keeps_its_task_locals_past_the_deadline() {
    let server = builder().start();
    let guard = guard_for(&server).propagate(&TENANT).build();
    let db = Database::new([("k", "v")]).held();
    while db.queries().is_empty() {
        let query = db.one();
        let loader = move |key| {
            let row = query(key);
            async { Ok(row.await?.and(some(TENANT.get()))) }
        };
        let entry = guard.entry("k").timeout(Duration::from_millis(300));
        let read = TENANT.scope("acme", entry.get_or_load(loader)).await;
        assert!(matches!(read, Err(Error::Deadline)));
    }
    db.release();
    guard.drain().await;
    assert_eq!(server.client().call("GET k"), "acme");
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
        guard.max_refreshes(1).build(),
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
