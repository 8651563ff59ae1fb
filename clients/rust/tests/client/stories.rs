use std::collections::HashMap;
use std::time::Duration;

use cacheguard_client::{Error, Options};
use cacheguard_harness::wait_until;
use futures_util::future::{join, join_all};

use crate::support::{Connection, Database, World, broken, patient, some};

fn page() -> (Vec<String>, Database) {
    let keys: Vec<String> = (1..=50).map(|n| format!("p:{n}")).collect();
    let db = Database::new(keys[..49].iter().map(|key| (key, key.as_str())));
    (keys, db)
}

fn hasty() -> Options {
    Options {
        timeout: Duration::from_millis(500),
        ..patient()
    }
}

pub async fn any_bytes_an_empty_value_and_an_absent_row_are_each_loaded_once(
    w: World<impl Connection>,
) {
    let bytes: Vec<u8> = (0..=255).collect();
    let db = Database::new([("bytes", &bytes[..]), ("empty", b"")]);
    for _ in 0..2 {
        assert_eq!(w.get("bytes", &db).await.unwrap().unwrap(), bytes);
        assert_eq!(w.get("empty", &db).await.unwrap(), some(""));
        assert_eq!(w.get("absent", &db).await.unwrap(), None);
    }
    assert_eq!(db.queries().len(), 3);
    assert_eq!(w.cache.call("GET bytes").bytes(), bytes);
}

pub async fn a_ttl_overrides_the_policy_and_a_bad_one_takes_no_lease(w: World<impl Connection>) {
    let db = Database::new([("k", "v")]);
    let read = |seconds| {
        let ttl = Some(Duration::from_secs(seconds));
        w.guard
            .get_or_load("k", db.one(), Options { ttl, ..patient() })
    };
    assert!(matches!(read(0).await, Err(Error::Invalid(_))));
    read(100_000).await.unwrap();
    assert!(w.cache.call("TTL k").int() > 100_000);
}

pub async fn twenty_readers_on_one_connection_share_one_load(w: World<impl Connection>) {
    let db = Database::new([("k", "v")]).held();
    let readers: Vec<_> = (0..20).map(|_| w.read("k", &db, patient())).collect();
    w.wait_for_commands("CG.GET", 40);
    db.release();
    for reader in readers {
        assert_eq!(reader.await.unwrap().unwrap(), some("v"));
    }
    assert_eq!(db.queries(), [["k"]]);
}

pub async fn a_reader_outlasts_the_deadline_of_an_earlier_one(w: World<impl Connection>) {
    let db = Database::new([("k", "mine")]);
    w.lease("k");
    let first = w.read("k", &db, hasty());
    wait_until("it polls", || w.ran("CG.GET") > 2 || first.is_finished());
    let second = w.read("k", &db, patient());
    assert!(matches!(first.await.unwrap(), Err(Error::Deadline)));
    w.cache.call("DEL k");
    assert_eq!(second.await.unwrap().unwrap(), some("mine"));
}

pub async fn a_slow_load_keeps_its_lease(w: World<impl Connection>) {
    w.everywhere("CG.POLICY SET k LEASE 1s");
    let db = Database::new([("k", "v")]).held();
    let reader = w.read("k", &db, patient());
    // The third comes over two seconds after the lease.
    w.wait_for_commands("CG.RENEW", 3);
    assert_eq!(w.cache.call("CG.GET k").items()[0], "busy");
    db.release();
    assert_eq!(reader.await.unwrap().unwrap(), some("v"));
}

pub async fn a_dropped_reader_ends_its_load(w: World<impl Connection>) {
    let db = Database::new([("k", "v")]).held();
    let reader = w.read("k", &db, patient());
    wait_until("the load begins", || db.queries().len() == 1);
    reader.abort();
    assert!(reader.await.unwrap_err().is_cancelled());
    w.guard.drain().await;
    assert_eq!(w.cache.call("CG.GET k").items()[0], "load");
}

pub async fn a_loader_that_fails_or_panics_or_misnames_its_rows_fails_the_flight(
    w: World<impl Connection>,
) {
    let misnames = |_| async { Ok(HashMap::from([("3".to_owned(), Vec::new())])) };
    let errors = [
        w.guard.get_or_load("p:1", broken, patient()).await.err(),
        w.guard
            .get_or_load("p:2", |_| async { panic!("a bug") }, patient())
            .await
            .err(),
        w.guard
            .get_or_load_many(&["p:3"], misnames, patient())
            .await
            .err(),
    ];
    assert!(
        errors
            .iter()
            .all(|error| matches!(error, Some(Error::Loader(_))))
    );
    assert_eq!(w.ran("CG.FAIL"), 3);
    let next = w.guard.get_or_load("p:3", broken, patient()).await;
    assert!(matches!(next, Err(Error::LoadFailed { .. })), "{next:?}");
}

pub async fn one_reader_refreshes_while_the_others_get_the_old_value(w: World<impl Connection>) {
    let db = Database::new([("k", "new")]).held();
    w.cache.call("SET k old EX 600");
    w.cache.call("SET unlucky old EX 600");
    let refresher = w.read("k", &db, patient());
    wait_until("the refresh begins", || db.queries().len() == 1);
    assert_eq!(w.get("k", &db).await.unwrap(), some("old"));
    let unlucky = w.guard.get_or_load("unlucky", broken, patient()).await;
    assert_eq!(unlucky.unwrap(), some("old"));
    db.release();
    assert_eq!(refresher.await.unwrap().unwrap(), some("new"));
    w.guard.drain().await;
    assert_eq!(w.cache.call("GET k"), "new");
    assert_eq!(db.queries().len(), 1);
    assert_eq!(
        *w.errors.lock().unwrap(),
        ["the loader failed: the database is down"]
    );
}

pub async fn a_reader_never_gets_a_load_that_began_before_a_delete(w: World<impl Connection>) {
    let db = Database::new([("k", "old")]).held();
    let early = w.read("k", &db, patient());
    wait_until("the load begins", || db.queries().len() == 1);
    w.cache.call("DEL k");
    let token = w.lease("k");
    let late = w.read("k", &db, patient());
    w.wait_for_commands("CG.GET", 4);
    db.release();
    assert_eq!(early.await.unwrap().unwrap(), some("old"));
    w.cache.call(format!("CG.FILL k {token} new"));
    assert_eq!(late.await.unwrap().unwrap(), some("new"));
}

pub async fn each_reader_is_judged_by_its_own_id_signature_and_caller(w: World<impl Connection>) {
    w.everywhere("CONFIG SET cacheguard.secret s3cret");
    w.everywhere("CG.POLICY SET p: IDRULE int SIGNED yes");
    w.everywhere("CG.BAN scraper 1h");
    let (_, db) = page();
    let sign = |key: &str| {
        (
            key.to_owned(),
            w.cache.call(format!("CG.SIGN {key}")).text(),
        )
    };
    let options = |caller: &str| Options {
        caller: Some(caller.into()),
        signatures: ["p:1", "p:x"].map(sign).into(),
        ..patient()
    };
    let shopper = options("shopper");
    let page = w
        .guard
        .get_or_load_many(&["p:1", "p:x"], db.many(), shopper.clone());
    let page = page.await.unwrap();
    assert_eq!((&page["p:1"], &page["p:x"]), (&some("p:1"), &None));
    let unsigned = w
        .guard
        .get_or_load_many(&["p:1", "p:2"], db.many(), shopper);
    assert!(matches!(unsigned.await, Err(Error::Rejected { key, .. }) if key == "p:2"));
    for (key, caller, why) in [
        ("p:1", "scraper", "banned"),
        ("p:2", "shopper", "signature"),
        ("p:x", "shopper", "id"),
    ] {
        let read = w.guard.get_or_load(key, db.one(), options(caller)).await;
        assert!(matches!(read, Err(Error::Rejected { reason, .. }) if reason == why));
    }
}

pub async fn a_page_of_fifty_makes_one_query_and_goes_straight_to_each_node(
    w: World<impl Connection>,
) {
    let (keys, db) = page();
    w.cache.call("SET p:1 p:1");
    w.cache.call("SET p:2 old EX 600");
    w.everywhere("CONFIG RESETSTAT");
    let with_a_repeat = [&keys[..], &keys[8..9]].concat();
    for _ in 0..2 {
        let page = w
            .guard
            .get_or_load_many(&with_a_repeat, db.many(), patient());
        let page = page.await.unwrap();
        assert!(keys[..49].iter().all(|key| page[key] == some(key)));
        assert_eq!((page.len(), &page["p:50"]), (50, &None));
    }
    assert_eq!(db.queries(), [&keys[1..]]);
    assert!(!format!("{:?}", w.everywhere("INFO errorstats")).contains("MOVED"));
}

pub async fn overlapping_pages_under_maxloads_load_each_key_once(w: World<impl Connection>) {
    w.everywhere("CG.POLICY SET p: MAXLOADS 4");
    let (keys, db) = page();
    let reversed: Vec<&String> = keys.iter().rev().collect();
    let (first, second) = join(
        w.guard.get_or_load_many(&keys, db.many(), patient()),
        w.guard.get_or_load_many(&reversed, db.many(), patient()),
    )
    .await;
    assert_eq!(first.unwrap(), second.unwrap());
    assert_eq!(db.queries().concat().len(), 50);
}

pub async fn a_key_of_another_type_strands_no_other_key(w: World<impl Connection>) {
    let (keys, db) = page();
    w.cache.call("RPUSH p:1 item");
    let page = w.guard.get_or_load_many(&keys, db.many(), patient()).await;
    assert!(matches!(page, Err(Error::Redis(error)) if error.code() == Some("WRONGTYPE")));
    assert_eq!(w.cache.call("GET p:49"), "p:49");
}

pub async fn reads_go_on_and_share_loads_without_enough_replicas(w: World<impl Connection>) {
    let db = Database::new([("early", "v"), ("cold", "v")]).held();
    w.cache.call("SET warm v");
    let early = w.read("early", &db, patient());
    wait_until("the load begins", || db.queries().len() == 1);
    w.everywhere("CONFIG SET min-replicas-to-write 9");
    assert_eq!(w.get("warm", &db).await.unwrap(), some("v"));
    let readers: Vec<_> = (0..20).map(|_| w.read("cold", &db, patient())).collect();
    w.wait_for_commands("CG.READ", 22);
    wait_until("the second load begins", || db.queries().len() >= 2);
    assert_eq!(db.queries(), [["early"], ["cold"]]);
    db.release();
    for reader in join_all(readers.into_iter().chain([early])).await {
        assert_eq!(reader.unwrap().unwrap(), some("v"));
    }
    let errors = w.errors.lock().unwrap();
    assert!(
        errors.len() == 1 && errors[0].contains("NOREPLICAS"),
        "{errors:?}"
    );
}
