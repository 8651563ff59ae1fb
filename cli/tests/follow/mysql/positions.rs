//! Where the follower goes on after it or the database has stopped, and when it cannot.

use cacheguard_harness::{Database, wait_until};

use super::either;
use crate::follower::Follower;
use crate::shop::Shop;

on_both!(it_goes_on_from_its_position_for_as_long_as_that_is_safe);

const CHANGE: &str = "UPDATE product SET price = price + 1 WHERE id = 1";

fn it_goes_on_from_its_position_for_as_long_as_that_is_safe(database: Database) {
    let mut shop = Shop::new(database);
    shop.follow().stop();
    shop.fill(&["product:1", "bystander"]);
    shop.sql(&format!("FLUSH BINARY LOGS; {CHANGE}; FLUSH BINARY LOGS"));
    let mut follower = shop.spawn("--timeout 3s").ready();
    assert_eq!(shop.hits(&["product:1", "bystander"]), ["bystander"]);

    // Its connections stay open, as when the network between them fails.
    shop.database.freeze();
    follower.says("will try again");
    shop.database.thaw();
    shop.assert_invalidates(CHANGE, &["product:1"], &[]);
    shop.database.shut_down();
    shop.database
        .start_again(&["--sync-binlog=1", "--innodb-flush-log-at-trx-commit=1"]);
    shop.assert_invalidates(CHANGE, &["product:1"], &[]);
    shop.database.kill();
    shop.database.start_again(&[]);
    shop.assert_invalidates(CHANGE, &["product:1"], &[]);

    // The position moves on with no change to a followed table, so old files can go.
    shop.sql("FLUSH BINARY LOGS");
    let file = current_file(&shop);
    wait_until("the position is in the new file", || {
        shop.record().unwrap().to_string().contains(&file)
    });
    assert_eq!(follower.gaps(), 0);
    follower.stop();
    purge(&shop);
    let mut follower = shop.follow();
    assert_eq!(follower.gaps(), 0);

    shop.database.kill();
    shop.database.start_again(&["--sync-binlog=0"]);
    follower.says("the database crashed, and may have lost commits");
    shop.catch_up();
    follower.stop();

    shop.sql(&format!("{CHANGE}; FLUSH BINARY LOGS"));
    purge(&shop);
    assert_starts_with_gap(&shop, "the log is purged");
    assert_starts_with_gap_after_reset(&shop);
    assert_starts_with_gap_after_reset(&shop);
}

fn current_file(shop: &Shop) -> String {
    let files = shop.sql("SHOW BINARY LOGS");
    files
        .lines()
        .last()
        .unwrap()
        .split('\t')
        .next()
        .unwrap()
        .to_owned()
}

/// MariaDB keeps a file until its commits are on disk, and both until their readers have left.
fn purge(shop: &Shop) {
    let purge = format!(
        "PURGE BINARY LOGS TO '{}'; SHOW BINARY LOGS",
        current_file(shop)
    );
    wait_until("one file is left", || shop.sql(&purge).lines().count() == 1);
}

#[track_caller]
fn assert_starts_with_gap(shop: &Shop, reason: &str) {
    shop.fill(&["bystander"]);
    let mut follower = Follower::spawn(shop.tool(""));
    follower.says(reason).says("following");
    assert_eq!(shop.hits(&["bystander"]), [""; 0]);
    shop.assert_invalidates(CHANGE, &["product:1"], &[]);
    follower.stop();
}

/// The second time, the new log has a file of the same name, which is longer than the position.
fn assert_starts_with_gap_after_reset(shop: &Shop) {
    let is_old = shop.sql("SELECT @@version LIKE '8.0.%'") == "1";
    let of_mysql = if is_old {
        "RESET MASTER"
    } else {
        "RESET BINARY LOGS AND GTIDS"
    };
    let changes = usize::from(current_file(shop).ends_with(".000001")) * 200;
    // A file's time of creation has whole seconds.
    shop.sql(&format!(
        "DO SLEEP(1); {}; {}",
        either(shop, "RESET MASTER", of_mysql),
        vec![CHANGE; changes].join(";")
    ));
    assert_starts_with_gap(shop, "not the one that was read before");
}
