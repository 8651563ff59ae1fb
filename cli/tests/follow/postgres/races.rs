//! The checker on PostgreSQL.

use cacheguard_harness::wait_until;

use super::database;
use crate::cache::Cache;
use crate::checker::{Checker, Fault};
use crate::shop::Shop;

/// Longer than a follower takes on a busy machine, or the sabotage would do no harm. Each write waits
/// for a synchronous standby, so that one's is shorter.
const DELAY: &str = "--recovery_min_apply_delay=700ms";
const SYNCHRONOUS_DELAY: &str = "--recovery_min_apply_delay=200ms";

#[test]
fn the_cache_is_right_after_the_follower_the_database_or_redis_fails() {
    Checker::new(Shop::postgres()).assert_survives(&Fault::OF_ONE_SERVER);
}

#[test]
fn the_cache_is_right_after_a_sentinel_replaces_its_primary() {
    let shop = Shop::on(database(&[]), Cache::sentinel());
    Checker::new(shop).assert_survives(&[Fault::LosePrimary]);
}

#[test]
fn the_cache_is_right_after_a_cluster_moves_slots_and_fails_over() {
    let shop = Shop::on(database(&[]), Cache::cluster());
    Checker::new(shop).assert_survives(&[Fault::MoveSlots, Fault::FailOver, Fault::LosePrimary]);
}

#[test]
fn a_commit_that_waits_for_a_standby_needs_the_wait_for_visibility() {
    let shop = Shop::postgres();
    let _standby = shop
        .database
        .postgres_replica(&[SYNCHRONOUS_DELAY, "--cluster_name=standby"]);
    shop.sql("ALTER SYSTEM SET synchronous_standby_names = 'standby'");
    shop.sql("ALTER SYSTEM SET synchronous_commit = 'remote_apply'");
    shop.sql("SELECT pg_reload_conf()");
    wait_until("commits wait for it", || {
        shop.sql("SELECT sync_state FROM pg_stat_replication") == "sync"
    });
    let mut checker = Checker::new(shop);
    checker.assert_survives(&[]);
    checker.assert_notices_sabotage();
}

#[test]
fn loaders_on_a_replica_need_the_wait_for_visibility() {
    let shop = Shop::postgres();
    let replica = shop.database.postgres_replica(&[DELAY]);
    let mut checker = Checker::new(shop).with_loaders_on(replica);
    checker.assert_survives(&[Fault::KillFollower]);
    checker.assert_notices_sabotage();
}
