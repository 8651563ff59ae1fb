//! The position: when it moves, what happens without it, and who holds it.

use cacheguard_harness::{Reply, wait_until};

use crate::cache::{self, Cache};
use crate::follower::signal;
use crate::postgres;
use crate::shop::{RULES, Shop};

const SOME: [&str; 2] = ["product:1", "bystander"];

#[test]
fn a_restart_goes_on_from_the_position_unless_the_rules_have_changed_or_it_is_lost() {
    let shop = Shop::postgres();
    shop.fill(&SOME);
    let first = shop.follow();
    assert!(first.output().contains("A gap: Redis has no position"));
    assert_eq!(shop.hits(&SOME), [""; 0]);
    first.stop();

    shop.fill(&SOME);
    shop.sql("UPDATE product SET price = 0 WHERE id = 1");
    shop.set_rules(&format!(
        "\u{feff}# A comment\r\n{}",
        RULES.replace('\n', "\r\n")
    ));
    let second = shop.follow();
    assert_eq!((second.gaps(), shop.hits(&SOME)), (0, vec!["bystander"]));
    assert!(!second.output().contains("Built"));
    second.stop();

    shop.set_rules(&RULES.replace("plain:", "other:"));
    let third = shop.follow();
    assert!(third.output().contains("A gap: the rules have changed"));
    assert_eq!(shop.hits(&SOME), [""; 0]);
    third.stop();

    shop.redis("HSET cacheguard:follow:postgres record {");
    assert_eq!(shop.follow().gaps(), 1);
}

#[test]
fn the_position_waits_for_a_replica_but_invalidations_do_not() {
    let shop = Shop::postgres();
    let replica = shop.cache.servers()[0].replica(cache::builder("ids:product"));
    let _follower = shop.follow();
    signal(replica.pid(), "STOP");
    shop.fill(&["product:1"]);
    let before: u64 = shop
        .sql("SELECT pg_current_wal_insert_lsn() - '0/0'")
        .parse()
        .unwrap();
    shop.assert_invalidates("UPDATE product SET price = 0", &["product:1"], &[]);

    let mut client = shop.cache.servers()[0].client();
    let mut heartbeats = || {
        let calls = client.call("INFO commandstats").text();
        let calls = calls.split_once("cmdstat_cg.heartbeat:calls=").unwrap().1;
        calls.split(',').next().unwrap().parse::<u32>().unwrap()
    };
    let enough = heartbeats() + 8;
    wait_until("it has had some chances to save", || heartbeats() >= enough);
    let saved = || {
        let place = shop
            .record()
            .map(|record| record["position"]["place"].as_str().unwrap().to_owned());
        place.map_or(0, |place| place.split(' ').next().unwrap().parse().unwrap())
    };
    assert!(saved() <= before && postgres::confirmed(&shop) <= before);
    signal(replica.pid(), "CONT");
    wait_until("both move on", || {
        saved() > before && postgres::confirmed(&shop) > before
    });
}

#[test]
fn a_restart_of_redis_is_a_gap_even_from_a_file_that_the_module_trusts() {
    let server = cache::builder("ids:product").config("cacheguard.trust-snapshots yes");
    let mut shop = Shop::on(postgres::database(&[]), Cache::Single(server.start()));
    let mut follower = shop.follow();
    shop.fill(&SOME);
    shop.redis("SAVE");
    shop.sql("UPDATE product SET price = 0; INSERT INTO product VALUES (4, 0, 0)");
    shop.catch_up();
    shop.cache.server(0).restart();
    follower
        .says("A gap: a primary of Redis has restarted")
        .says("following");
    assert_eq!(shop.hits(&SOME), [""; 0]);
    assert_eq!(
        ["product:4", "product:5"].map(|key| shop.status(key)),
        ["ask", "reject"]
    );
}

#[test]
fn a_failover_that_loses_nothing_is_no_gap_and_rebuilds_the_lists() {
    let shop = Shop::postgres();
    let primary = &shop.cache.servers()[0];
    let replica = primary.replica(cache::builder("ids:product"));
    let mut follower = shop.follow();
    shop.fill(&SOME);
    wait_until("the position is saved", || shop.record().is_some());
    primary.client().ok("FAILOVER");
    follower.says("Built the list").says("following");
    shop.sql("UPDATE product SET price = 0");
    let mut client = replica.client();
    wait_until("the key is gone", || {
        client.call("GET product:1") == Reply::Nil
    });
    assert_eq!(client.call("CG.READ bystander"), "old");
    assert_eq!(follower.gaps(), 1);
}

#[test]
fn a_second_follower_stands_by_until_the_first_stops_dies_or_freezes() {
    let shop = Shop::postgres();
    let mut active = shop.spawn("--timeout 3s").ready();
    for how in ["TERM", "KILL", "STOP"] {
        let mut standby = shop.spawn("--timeout 3s");
        standby.says("Standing by");
        shop.fill(&SOME);
        assert!(!standby.output().contains("following"));
        active.signal(how);
        shop.sql("UPDATE product SET price = price + 1");
        standby.says("following");
        assert_eq!(
            (standby.gaps(), shop.hits(&SOME)),
            (0, vec!["bystander"]),
            "{how}"
        );
        if how == "STOP" {
            active.signal("CONT");
            active.says("Standing by");
            shop.assert_invalidates("DELETE FROM product", &["product:1"], &[]);
        }
        active = standby;
    }
}

#[test]
fn followers_with_other_rules_run_side_by_side_only_under_their_own_names() {
    let shop = Shop::postgres();
    let _first = shop.follow();
    shop.set_rules("[[table]]\nname = 'product'\nkeys = ['other:{id}']");
    shop.spawn("").says("give each its own --name");
    let _second = shop.spawn("--name other").ready();
    shop.fill(&["product:1", "other:1"]);
    shop.sql("DELETE FROM product");
    wait_until("both have seen it", || {
        shop.hits(&["product:1", "other:1"]).is_empty()
    });
}

#[test]
fn drop_removes_all_that_a_stopped_follower_made() {
    let shop = Shop::postgres();
    let follower = shop.follow();
    shop.tool("--drop")
        .run()
        .exits(1)
        .says("a process still follows");
    let made =
        "SELECT slot_name FROM pg_replication_slots UNION ALL SELECT pubname FROM pg_publication";
    assert_eq!(shop.sql(made), "cacheguard_postgres\ncacheguard_postgres");
    follower.stop();

    shop.tool("--drop")
        .run()
        .ok()
        .says("Removed the slot")
        .says("Removed the list ids:product");
    assert_eq!(shop.sql(made), "");
    assert_eq!(shop.redis("DBSIZE"), 0);
    assert!(!shop.redis("CG.STATS").to_string().contains("postgres"));
    shop.tool("--drop")
        .run()
        .ok()
        .says("no follower named postgres");
}

#[test]
fn drop_frees_the_databases_log_even_when_redis_is_gone() {
    let mut shop = Shop::postgres();
    shop.follow().stop();
    shop.cache.server(0).kill();
    shop.tool("--drop").run().exits(5).says("Removed the slot");
    assert_eq!(shop.sql("SELECT count(*) FROM pg_replication_slots"), "0");
}
