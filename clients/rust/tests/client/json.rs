//! A value comes back from the JSON codec as it went in, or is refused.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;

use cacheguard_client::{CacheGuard, Codec, Error, Json, dont_cache};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::support::{builder, guard_for};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Offer {
    price: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    note: Option<Option<String>>,
    #[serde(skip_deserializing)]
    rank: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Amount {
    Euros(f64),
    Cents(u64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    Point,
    Circle(f32),
    Line(i128, i128),
    Box { side: char },
}

#[track_caller]
fn assert_comes_back<T: Serialize + DeserializeOwned + Clone + Debug + PartialEq>(value: T) {
    let bytes = Json.encode(value.clone()).unwrap();
    assert_eq!(bytes, serde_json::to_vec(&value).unwrap());
    assert_eq!(Codec::<T>::decode(&Json, &bytes).unwrap(), value);
}

#[track_caller]
fn assert_refused(value: impl Serialize + DeserializeOwned, start: &str) {
    let error = Json.encode(value).unwrap_err().to_string();
    assert!(error.starts_with(start), "{error}");
    assert!(error.ends_with("another codec"), "{error}");
}

fn offers(change: impl FnOnce(&mut Offer)) -> HashMap<String, Vec<Offer>> {
    let mut list = vec![Offer::default(); 2];
    change(&mut list[1]);
    HashMap::from([("thé".to_owned(), list)])
}

#[test]
fn ordinary_values_come_back_exactly() {
    assert_comes_back(offers(|offer| offer.note = Some(Some("new".into()))));
    assert_comes_back((u128::MAX, i64::MIN, (), None::<u8>, Amount::Euros(7.0)));
    assert_comes_back([Shape::Point, Shape::Circle(0.1), Shape::Line(-1, 1)]);
    assert_comes_back(Shape::Box { side: '€' });
    assert_comes_back(BTreeMap::from([(7, 3)]));
    assert_comes_back(serde_json::json!({"a": [null, 1, -1, 1.0, {"b": []}]}));
    assert_comes_back((0..100).map(|n| (n, n % 3)).collect::<HashSet<(u8, u8)>>());
    let thirds = (1..2_000).map(|n| f64::from(n) / 3e7);
    assert_comes_back(thirds.collect::<Vec<f64>>());
}

#[test]
fn a_value_that_would_change_is_refused_by_its_field() {
    for number in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        let value = offers(|offer| offer.price = Some(number));
        assert_refused(value, r#"value["thé"][1].price is NaN or an infinity"#);
    }
    assert_refused(Shape::Circle(f32::NAN), "value is NaN");
    let some_none = offers(|offer| offer.note = Some(None));
    assert_refused(some_none, r#"value["thé"][1].note would come back"#);
    let skipped = offers(|offer| offer.rank = 1);
    assert_refused(skipped, r#"value["thé"][1].rank would come back"#);
    assert_refused(Some(()), "value would come back");
    assert_refused(Some(serde_json::Value::Null), "value would come back");
    assert_refused((0, Amount::Cents(7)), "value[1] would come back");
    assert_refused([HashMap::from([((1, 2), 3)])], "value[0] has a key");
}

#[tokio::test]
async fn a_refused_value_is_not_cached_and_starts_no_backoff() {
    let server = builder().start();
    let guard = guard_for(&server).build();
    let entry = || guard.entry("k").json();
    let read = |price: f64| entry().get_or_load(move |_| async move { Ok(Some(Some(price))) });
    assert!(matches!(read(f64::NAN).await, Err(Error::Codec { key, .. }) if key == "k"));
    let set = entry().set(Some(Some(f64::NAN))).await;
    assert!(matches!(set, Err(Error::Codec { .. })));
    assert_eq!(read(1.5).await.unwrap(), Some(Some(1.5)));
    assert_eq!(read(2.5).await.unwrap(), Some(Some(1.5)));
}

#[tokio::test]
async fn a_value_that_is_not_cached_needs_no_encoding() {
    let guard = CacheGuard::in_memory();
    let read = guard.entry("k").json().get_or_load(|_| async {
        dont_cache();
        Ok(Some(f64::INFINITY))
    });
    assert_eq!(read.await.unwrap(), Some(f64::INFINITY));
}
