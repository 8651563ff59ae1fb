//! One transaction that inserts ten million rows, each with a key and a tag.

use std::time::Instant;

use super::follower::Follower;
use super::{Column, FIRST_ID, Shop};
use crate::setup::Setup;
use crate::table::Target::AtMost;
use crate::table::whole;

const RULE: &str = "keys = ['sale:{id}']\ntags = ['sale:{id}']";

pub fn measure(setup: &Setup, shop: &Shop) -> Column {
    let rows = 10 * shop.products;
    shop.database
        .sql("CREATE TABLE sale (id BIGINT PRIMARY KEY, cents INT)");
    let server = setup.preferring("Redis 8").builder().start();
    let mut follower = Follower::start(setup, shop, &server, "sale", RULE);
    // The row with this key is inserted last.
    let mut client = server.client();
    client.ok("CG.SET sale:-1 old EX 3600");
    shop.database.sql(&format!(
        "BEGIN;
         INSERT INTO sale SELECT 10 * (id - {FIRST_ID}) + n, cents FROM product, digit ORDER BY 1;
         INSERT INTO sale VALUES (-1, 0);
         COMMIT"
    ));
    let start = Instant::now();
    // The one key that stays is the follower's own.
    follower.wait_until(|_| client.call("DBSIZE") == 1);
    let seconds = start.elapsed().as_secs_f64();
    follower.assert_undisturbed();
    let lines = follower.output().matches("Catching up").count();
    vec![
        (
            format!(
                "a transaction of {} rows: the follower's peak, MB",
                whole(rows as f64)
            ),
            AtMost(200.0).beside(follower.peak_megabytes(), 0),
        ),
        ("seconds after its commit".into(), format!("{seconds:.1}")),
        ("progress lines".into(), lines.to_string()),
    ]
}
