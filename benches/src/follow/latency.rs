//! From the moment that an `UPDATE` of one row is sent until a subscriber hears that its key is gone.
//! That includes the statement and its commit, so it is more than the follower adds.

use std::time::{Duration, Instant};
use std::{slice, thread};

use super::follower::Follower;
use super::rate::{KEY_AND_TAGS, cache};
use super::{Column, FIRST_ID, Shop};
use crate::setup::Setup;
use crate::table::Target::AtMost;
use crate::table::whole;
use crate::timing::percentile;

const INTERVAL: Duration = Duration::from_millis(1);
/// At full scale, twenty seconds of them.
const PRODUCTS_PER_CHANGE: usize = 50;

pub fn measure(setup: &Setup, shop: &Shop) -> Column {
    let changes = shop.products / PRODUCTS_PER_CHANGE;
    let server = setup.preferring("Redis 8").builder().start();
    let follower = Follower::start(setup, shop, &server, "product", KEY_AND_TAGS);
    cache(slice::from_ref(&server), 0..changes, true);
    let mut subscriber = server.client();
    subscriber.ok("CONFIG SET notify-keyspace-events Eg");
    subscriber.call("SUBSCRIBE __keyevent@0__:del");
    let hearing = thread::spawn(move || {
        let mut heard = vec![None; changes];
        for _ in 0..changes {
            let key = subscriber.read().items()[2].text();
            let id: usize = key.strip_prefix("product:").unwrap().parse().unwrap();
            heard[id - FIRST_ID] = Some(Instant::now());
        }
        heard
    });

    let mut session = shop.database.session();
    session.sql("SELECT 1");
    let start = Instant::now();
    let update = |index: usize| {
        thread::sleep((start + INTERVAL * index as u32).saturating_duration_since(Instant::now()));
        let (sent, id) = (Instant::now(), FIRST_ID + index);
        session.sql(&format!(
            "UPDATE product SET cents = cents + 1 WHERE id = {id}"
        ));
        sent
    };
    let sent = Vec::from_iter((0..changes).map(update));
    let rate = changes as f64 / start.elapsed().as_secs_f64();
    let pairs = hearing.join().unwrap().into_iter().zip(sent);
    let delays =
        Vec::from_iter(pairs.map(|(heard, sent)| (heard.unwrap() - sent).as_secs_f64() * 1e3));
    follower.assert_undisturbed();
    let ms = |percent| percentile(percent, delays.iter().copied());
    vec![
        ("commits a second".into(), whole(rate)),
        (
            "from the `UPDATE` to its invalidation: p50, ms".into(),
            format!("{:.1}", ms(50)),
        ),
        ("p99, ms".into(), AtMost(50.0).beside(ms(99), 1)),
        ("the longest, ms".into(), format!("{:.1}", ms(100))),
    ]
}
