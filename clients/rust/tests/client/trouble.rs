use std::sync::atomic::{AtomicIsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fs, io};

use cacheguard_client::{CacheGuard, Error};
use cacheguard_harness::{PATIENCE, Server, wait_until};
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{Arg, Cmd, Pipeline, RedisFuture, Value};

use crate::proxy::lossy_proxy;
use crate::support::{Database, broken, builder, connect, guard_for, patient, some};

async fn assert_reads_without_writing(server: &Server) {
    let guard = CacheGuard::new(connect(&server.url()).await);
    let db = Database::new([("cold", "loaded")]);
    let page = guard.get_or_load_many(&["warm", "cold"], db.many(), patient());
    let page = page.await.unwrap();
    assert_eq!(
        (&page["warm"], &page["cold"]),
        (&some("v"), &some("loaded"))
    );
    assert_eq!(server.client().call("EXISTS cold"), 0);
}

#[tokio::test]
async fn reads_go_on_at_a_replica() {
    let primary = builder().start();
    primary.client().ok("SET warm v");
    assert_reads_without_writing(&primary.replica(builder())).await;
}

#[tokio::test]
async fn reads_go_on_while_the_server_cannot_save() {
    let server = builder().config("save 3600 1").start();
    let mut client = server.client();
    client.ok("SET warm v");
    fs::create_dir(server.dir().join("dump.rdb")).unwrap();
    client.call("BGSAVE");
    wait_until("the save fails", || {
        client.info("rdb_last_bgsave_status").unwrap() == "err"
    });
    assert_reads_without_writing(&server).await;
}

#[tokio::test]
async fn an_id_that_the_allow_list_lacks_is_absent() {
    let server = builder().start();
    let mut client = server.client();
    client.ok("CG.POLICY SET p: ALLOW ids");
    let build = client.call("CG.BF.BEGIN ids BITMAP").text();
    client.call("CG.BF.ADD ids 1");
    client.ok(format!("CG.BF.COMMIT ids {build}"));
    let guard = CacheGuard::new(connect(&server.url()).await);
    let db = Database::new([("p:1", "v"), ("p:2", "v")]);
    let page = guard.get_or_load_many(&["p:1", "p:2"], db.many(), patient());
    let page = page.await.unwrap();
    assert_eq!((&page["p:1"], &page["p:2"]), (&some("v"), &None));
}

#[tokio::test]
async fn a_lost_reply_leaves_no_lease_behind_and_costs_no_second_load() {
    let server = builder().start();
    let url = format!("redis://127.0.0.1:{}", lossy_proxy(server.port()).unwrap());
    let db = Database::new([("lose-CG.GET:k", "v"), ("lose-CG.FILL:k", "v")]);
    let read = async |key| {
        let guard = CacheGuard::new(connect(&url).await).on_error(drop);
        guard.get_or_load(key, db.one(), patient()).await
    };
    assert!(matches!(read("lose-CG.GET:k").await, Err(Error::Redis(_))));
    for key in ["lose-CG.GET:k", "lose-CG.FILL:k", "lose-CG.FILL:k"] {
        assert_eq!(read(key).await.unwrap(), some("v"));
    }
    assert_eq!(db.queries().len(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_polls_while_the_server_takes_no_more_clients() {
    let server = builder().config("maxclients 2").start();
    let mut client = server.client();
    let token = client.call("CG.GET k").items()[2].text();
    let guard = guard_for(&server).build();
    let reader = tokio::spawn(async move { guard.get_or_load("k", broken, patient()).await });
    wait_until("it has tried to connect, and asked again", || {
        client.info_int("rejected_connections") >= 2 || reader.is_finished()
    });
    client.call(format!("CG.FILL k {token} theirs"));
    assert_eq!(reader.await.unwrap().unwrap(), some("theirs"));
}

#[test]
fn failed_invalidations_are_still_retried_after_the_first_runtime_has_stopped() {
    let server = builder().start();
    let mut client = server.client();
    client.ok("MSET first v second v");
    client.ok("CONFIG SET min-replicas-to-write 1");
    let guard = guard_for(&server).build();
    let fail_to_invalidate = |key| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let sent = runtime.block_on(guard.invalidate([key]).into_future());
        assert!(sent.is_err());
        runtime
    };
    drop(fail_to_invalidate("first"));
    let _runtime = fail_to_invalidate("second");
    client.ok("CONFIG SET min-replicas-to-write 0");
    wait_until("both are deleted", || client.call("DBSIZE") == 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_invalidation_is_retried_while_the_server_takes_no_more_clients() {
    let server = builder().start();
    let mut client = server.client();
    for protocol in ["resp2", "resp3"] {
        client.ok("SET k old");
        client.ok("CONFIG SET maxclients 1");
        let url = format!("{}?protocol={protocol}", server.url());
        let guard = CacheGuard::builder(redis::Client::open(url).unwrap()).build();
        assert!(guard.invalidate(["k"]).await.is_err());
        client.ok("CONFIG SET maxclients 100");
        wait_until("it is deleted", || client.call("EXISTS k") == 0);
        guard.close().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_guard_that_is_dropped_reports_the_invalidations_that_it_could_not_send() {
    let server = builder().config("min-replicas-to-write 1").start();
    let (report, reports) = mpsc::channel();
    let guard = guard_for(&server).on_error(move |error| report.send(error.to_string()).unwrap());
    assert!(guard.build().invalidate(["k"]).await.is_err());
    assert_eq!(
        reports.recv_timeout(PATIENCE).unwrap(),
        "the guard was closed with 1 invalidations not sent"
    );
}

/// A connection on which `CG.DEL` fails a number of times. It notes what it has passed on.
#[derive(Clone)]
struct FailingDeletes {
    connection: MultiplexedConnection,
    failures: Arc<AtomicIsize>,
    sent: mpsc::Sender<&'static str>,
}

impl ConnectionLike for FailingDeletes {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        let is_delete = matches!(command.args_iter().next(), Some(Arg::Simple(b"CG.DEL")));
        if is_delete && self.failures.fetch_sub(1, Ordering::Relaxed) > 0 {
            return Box::pin(async { Err(io::Error::other("it is lost").into()) });
        }
        let what = if is_delete { "key" } else { "tag" };
        self.sent.send(what).unwrap();
        self.connection.req_packed_command(command)
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        commands: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        self.connection.req_packed_commands(commands, offset, count)
    }

    fn get_db(&self) -> i64 {
        0
    }
}

/// Until the key is gone, a value with the tag can be built from it again.
#[tokio::test(flavor = "multi_thread")]
async fn a_tag_is_invalidated_again_after_a_key_that_lands_late() {
    let server = builder().start();
    let (sent, log) = mpsc::channel();
    let guard = CacheGuard::new(FailingDeletes {
        connection: connect(&server.url()).await,
        failures: Arc::new(2.into()),
        sent,
    });
    assert!(guard.invalidate(["k"]).tags(["t"]).await.is_err());
    while log.recv_timeout(PATIENCE).unwrap() != "key" {}
    assert_eq!(log.recv_timeout(PATIENCE), Ok("tag"));
    guard.close().await;
}

#[tokio::test]
async fn close_waits_no_longer_than_max_load_for_a_refresh_that_hangs() {
    let server = builder().start();
    let mut client = server.client();
    client.call("CG.SET k old");
    client.call("CG.DEL k SOFT");
    let guard = guard_for(&server).background_refresh(true);
    let guard = guard.max_load(Duration::from_millis(50)).build();
    let db = Database::new([("k", "new")]).held();
    let read = guard.get_or_load("k", db.one(), patient()).await;
    assert_eq!((read.unwrap(), guard.stats().refreshes), (some("old"), 1));
    tokio::time::timeout(PATIENCE, guard.close()).await.unwrap();
}
