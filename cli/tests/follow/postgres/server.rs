//! The follower's connections, and that they do the server no harm.

use cacheguard_harness::wait_until;

use super::confirmed;
use crate::certificates::Certificates;
use crate::follower::signal;
use crate::shop::Shop;

const CHANGE: &str = "UPDATE product SET price = price + 1";

#[test]
fn the_slot_lets_go_of_the_log_while_only_other_tables_change() {
    let shop = Shop::postgres();
    let _follower = shop.follow();
    shop.sql("CREATE TABLE other AS SELECT generate_series(1, 10000)");
    let end: u64 = shop
        .sql("SELECT pg_current_wal_lsn() - '0/0'")
        .parse()
        .unwrap();
    wait_until("the slot moves", || confirmed(&shop) >= end);
}

#[test]
fn a_transaction_that_stays_open_is_no_lag() {
    let shop = Shop::postgres();
    shop.follow().stop();
    let mut session = shop.database.session();
    session.sql("BEGIN; INSERT INTO product SELECT n, 0, 0 FROM generate_series(4, 20000) n");
    assert_eq!(shop.follow().gaps(), 0);
}

#[test]
fn the_server_can_shut_down_while_redis_is_frozen_and_in_the_smart_way() {
    let mut shop = Shop::postgres();
    let mut follower = shop.follow();
    let redis = shop.cache.server(0).pid();
    shop.fill(&["product:1"]);
    signal(redis, "STOP");
    shop.sql(CHANGE);
    shop.database.shut_down();
    signal(redis, "CONT");
    shop.database.start_again(&[]);
    follower.says("following");
    assert_eq!((follower.gaps(), shop.hits(&["product:1"])), (1, vec![]));

    signal(shop.database.pid(), "TERM");
    wait_until("it has shut down", || {
        shop.database.log().contains("database system is shut down")
    });
}

#[test]
fn it_lets_go_when_commits_would_wait_for_it() {
    let shop = Shop::postgres();
    let mut follower = shop.follow();
    let set = |value: &str| {
        shop.sql(&format!(
            "ALTER SYSTEM SET synchronous_standby_names = '{value}'"
        ));
        shop.sql("SELECT pg_reload_conf()");
    };
    set("ANY 1 (*)");
    follower.says("commits would wait for the follower");
    wait_until("it has let go", || {
        shop.sql("SELECT active FROM pg_replication_slots") == "f"
    });
    set("");
    shop.assert_invalidates(CHANGE, &["product:1"], &[]);
}

#[test]
fn a_connection_that_is_cut_or_goes_silent_is_replaced() {
    let shop = Shop::postgres();
    let mut follower = shop.spawn("--timeout 2s").ready();
    let sender = || shop.sql("SELECT active_pid FROM pg_replication_slots");
    shop.sql(&format!("SELECT pg_terminate_backend({})", sender()));
    follower.says("will try again").says("following");

    let sender = sender().parse().unwrap();
    signal(sender, "STOP");
    shop.fill(&["product:1"]);
    shop.sql(CHANGE);
    follower.says("will try again");
    signal(sender, "CONT");
    follower.says("following");
    assert_eq!((follower.gaps(), shop.hits(&["product:1"])), (1, vec![]));
}

#[test]
fn the_log_is_read_over_tls() {
    let (mut shop, certificates) = (Shop::postgres(), Certificates::new());
    let file = |name: &str| certificates.0.path().join(name);
    shop.database
        .restart_with_tls(&file("node.pem"), &file("node.key"), &file("ca.pem"));
    certificates.request("stranger", "-x509");
    let trusting = |name: &str| {
        format!(
            "--database {}?sslmode=verify-full&sslrootcert={}",
            shop.database.url,
            file(name).display()
        )
    };
    shop.tool(&trusting("stranger.pem"))
        .run()
        .exits(1)
        .says("cannot connect to PostgreSQL");
    let _follower = shop.spawn(&trusting("ca.pem")).ready();
    shop.assert_invalidates(CHANGE, &["product:1"], &[]);
    let with_tls = "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid)
                    WHERE application_name LIKE 'cacheguard%'";
    assert_eq!(shop.sql(with_tls), "t");
}
