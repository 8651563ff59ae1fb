//! Typed values, errors and bad arguments.

use std::collections::HashMap;
use std::time::Duration;

use cacheguard_client::{BoxError, CacheGuard, Error, Options, add_tags};
use serde::{Deserialize, Serialize};

use crate::support::{broken, builder, guard_for, patient, some};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Price(f64);

#[tokio::test]
async fn each_key_of_a_typed_page_has_a_result_of_its_own() {
    let guard = CacheGuard::in_memory();
    guard
        .entry("set")
        .json()
        .set(Some(Price(1.5)))
        .await
        .unwrap();
    let loader = |_| async {
        let rows: [(&str, Result<_, BoxError>); 3] = [
            ("loaded", Ok(Price(2.5))),
            ("failed", Err("a bad row".into())),
            ("unreadable", Ok(Price(f64::NAN))),
        ];
        Ok(HashMap::from(rows.map(|(key, row)| (key.into(), row))))
    };
    let page = guard.page(["set", "loaded", "failed", "unreadable", "absent"]);
    let page = page.json().get_or_load_each(loader).await.unwrap();
    assert!(matches!(page["set"], Ok(Some(Price(1.5)))));
    assert!(matches!(page["loaded"], Ok(Some(Price(2.5)))));
    assert!(matches!(page["absent"], Ok(None)));
    assert!(matches!(page["failed"], Err(Error::Loader(_))));
    assert!(matches!(page["unreadable"], Err(Error::Codec { .. })));
    let cached = guard.get_or_load("loaded", broken, patient()).await;
    assert_eq!(cached.unwrap(), some("2.5"));
}

#[tokio::test]
async fn a_bad_argument_is_named_and_the_longest_timeout_is_no_error() {
    let server = builder().start();
    let guard = guard_for(&server).build();
    let long_tag = [[b't'; 513]];
    let errors = [
        (guard.entry("k").ttl(Duration::MAX).set(None).await, "ttl"),
        (guard.entry("k").tags(long_tag).set(None).await, "tag"),
        (guard.invalidate(["k"]).hold(Duration::MAX).await, "hold"),
        (guard.invalidate_tags(long_tag).await, "tag"),
    ];
    for (result, name) in errors {
        assert!(matches!(result, Err(Error::Invalid(why)) if why.contains(name)));
    }
    let learns_a_long_tag = move |_| async move {
        add_tags(long_tag);
        Ok(some("v"))
    };
    let read = guard.entry("k").get_or_load(learns_a_long_tag).await;
    assert!(read.unwrap_err().to_string().contains("513 bytes"));

    let forever = Options {
        timeout: Duration::MAX,
        ttl: None,
        caller: None,
        signatures: HashMap::new(),
    };
    let read = || guard.get_or_load("other", |_| async { Ok(some("v")) }, forever.clone());
    let (first, second) = tokio::join!(read(), read());
    assert_eq!((first.unwrap(), second.unwrap()), (some("v"), some("v")));
}

#[tokio::test]
async fn errors_survive_serialisation() {
    let mut server = builder().start();
    server.client().call("RPUSH list item");
    server.client().ok("CG.POLICY SET p: IDRULE int");
    let guard = guard_for(&server).build();
    let read = async |key| guard.get_or_load(key, broken, patient()).await.unwrap_err();
    let mut errors = vec![read("k").await, read("k").await, read("p:x").await];
    errors.extend([read("list").await, Error::Deadline]);
    server.kill();
    errors.push(read("k").await);
    for error in errors {
        let copy: Error = serde_json::from_str(&serde_json::to_string(&error).unwrap()).unwrap();
        assert_eq!(format!("{copy:?}"), format!("{error:?}"));
    }
}
