//! The checker on MySQL and MariaDB, and their replicas.

use cacheguard_harness::{Database, wait_until};

use super::either;
use crate::checker::{Checker, Fault};
use crate::follower::Follower;
use crate::shop::Shop;

on_both!(
    the_cache_is_right_after_the_follower_the_database_or_redis_fails,
    loaders_on_a_replica_need_the_wait_for_visibility,
);

fn the_cache_is_right_after_the_follower_the_database_or_redis_fails(database: Database) {
    database.sql("SET GLOBAL max_connections = 64");
    Checker::new(Shop::new(database)).assert_survives(&Fault::OF_ONE_SERVER);
}

#[test]
fn a_slow_commit_on_mysql_needs_the_wait_for_visibility() {
    let slow = [
        "--binlog-group-commit-sync-delay=30000",
        "--max-connections=64",
    ];
    let database = Database::mysql_with(&[&Database::MYSQL_LOG[..], &slow].concat());
    let mut checker = Checker::new(Shop::new(database));
    checker.assert_survives(&[]);
    checker.assert_notices_sabotage();
}

fn loaders_on_a_replica_need_the_wait_for_visibility(database: Database) {
    database.sql("SET GLOBAL max_connections = 64");
    let shop = Shop::new(database);
    let replica = shop.database.mysql_replica();
    wait_until("the replica has the tables", || {
        replica.sql("SHOW TABLES").contains("product")
    });
    a_replica_that_takes_over_is_a_gap(&shop, &replica);
    let delay = either(
        &shop,
        "MASTER TO MASTER_DELAY",
        "REPLICATION SOURCE TO SOURCE_DELAY",
    );
    replica.sql(&format!("STOP REPLICA; CHANGE {delay} = 1; START REPLICA"));
    let mut checker = Checker::new(shop).with_loaders_on(replica);
    checker.assert_survives(&[]);
    checker.assert_notices_sabotage();
}

/// It may lack the last commits, which readers may have cached.
fn a_replica_that_takes_over_is_a_gap(shop: &Shop, replica: &Database) {
    // An address for readers may lead to the primary itself.
    let own = format!("--database-replica {}", shop.database.url);
    let follower = shop.spawn(&own).ready();
    shop.assert_invalidates("UPDATE product SET price = 1", &["product:1"], &[]);
    follower.stop();
    let mut follower = Follower::spawn(shop.tool("").env("CACHEGUARD_DATABASE", &replica.url));
    follower
        .says("another server than before")
        .says("following");
    assert_eq!(shop.hits(&["bystander"]), [""; 0]);
    shop.assert_invalidates("UPDATE product SET price = 2", &["product:1"], &[]);
    follower.stop();
}
