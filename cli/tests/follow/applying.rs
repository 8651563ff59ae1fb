//! What a change does in Redis.

use cacheguard_harness::{Cluster, Reply, wait_until};

use crate::cache::{self, Cache};
use crate::postgres;
use crate::shop::Shop;

fn assert_follows_each_kind_of_change(shop: &Shop) {
    shop.assert_invalidates(
        "UPDATE product SET category = 11 WHERE id = 1",
        &["product:1", "plain:1", "#category:10", "#category:11"],
        &["product:2", "#category:20"],
    );
    shop.assert_invalidates(
        "UPDATE product SET id = 4 WHERE id = 2; DELETE FROM product WHERE id = 3",
        &[
            "product:2",
            "product:4",
            "product:3",
            "#category:20",
            "#category:30",
        ],
        &["product:1"],
    );
    shop.assert_invalidates(
        "BEGIN; DELETE FROM product; ROLLBACK; INSERT INTO product VALUES (5, 50, 0)",
        &["product:5", "#category:50"],
        &["product:1", "#category:11"],
    );
    shop.wait_for_list();
    assert_eq!(
        ["product:4", "product:5"].map(|key| shop.status(key)),
        ["ask"; 2]
    );
}

#[test]
fn a_change_invalidates_the_keys_and_tags_of_the_old_row_and_of_the_new() {
    let shop = Shop::postgres();
    let follower = shop.follow();
    assert_follows_each_kind_of_change(&shop);
    assert_eq!(follower.gaps(), 1, "only the first start");
    follower.stop();
}

#[test]
fn in_a_cluster_every_primary_gets_its_keys_its_lists_and_the_heartbeat() {
    let mut shop = Shop::on(
        postgres::database(&[]),
        Cache::steady(Cluster::start(cache::builder("ids:{}"))),
    );
    let mut follower = shop.follow();
    assert_follows_each_kind_of_change(&shop);

    let Cache::Cluster(cluster) = &mut shop.cache else {
        unreachable!()
    };
    let new = cluster.add_primary();
    cluster.move_slot(cluster.slot("product:1"), cluster.owner("product:1"), new);
    follower.says("following");
    shop.assert_invalidates("DELETE FROM product WHERE id = 1", &["product:1"], &[]);
    for node in [0, 1, 2, new] {
        let mut client = shop.cache.server(node).client();
        wait_until("it knows the follower", || {
            client.call("CG.STATS").to_string().contains("postgres")
        });
    }
    assert_eq!(follower.gaps(), 1);
}

#[test]
fn a_rule_can_be_soft_hold_its_keys_and_count_only_some_columns() {
    let shop = Shop::postgres();
    shop.redis("CG.POLICY SET soft: STALE 1m");
    shop.set_rules(
        "[[table]]\nname = 'product'\nkeys = ['soft:{id}']\ntags = ['soft:{id}']\nsoft = true\n\
         [[table]]\nname = 'public.PRODUCT'\nkeys = ['held:{ID}']\nhold = '10m'\n\
         [[table]]\nname = 'product'\nkeys = ['price:{id}', 'prices']\ncolumns = ['price']",
    );
    let _follower = shop.follow();
    let update = |column: &str| format!("UPDATE product SET {column} = 7 WHERE id = 1");
    shop.assert_invalidates(&update("category"), &["held:1"], &["price:1", "prices"]);
    shop.assert_invalidates(&update("price"), &["price:1", "prices"], &["price:2"]);

    let token = shop.redis("CG.GET held:1").items()[2].text();
    assert_eq!(
        shop.redis(format!("CG.FILL held:1 {token} new EX 86400")),
        1
    );
    assert!(shop.redis("TTL held:1").int() <= 600);

    shop.redis("CG.SET soft:2 old");
    shop.redis("CG.SET soft:page old TAGS soft:2");
    shop.sql("DELETE FROM product WHERE id = 2");
    shop.catch_up();
    for key in ["soft:2", "soft:page"] {
        let reply = shop.redis(format!("CG.GET {key}"));
        assert_eq!(
            [reply.items()[0].text(), reply.items()[1].text()],
            ["refresh", "old"]
        );
    }
}

#[test]
fn a_command_that_redis_refuses_is_sent_again() {
    let shop = Shop::postgres();
    let mut follower = shop.follow();
    shop.fill(&["product:1", "product:2", "plain:2"]);
    // Only some commands in the middle of a pipeline fail.
    shop.redis("ACL SETUSER default resetkeys ~cacheguard:* ~ids:* ~plain:* ~product:[13]");
    shop.sql("UPDATE product SET price = 0");
    follower.says("NOPERM");
    shop.redis("ACL SETUSER default allkeys");
    shop.catch_up();
    assert_eq!(shop.hits(&["product:1", "product:2", "plain:2"]), [""; 0]);
    assert_eq!(follower.gaps(), 1);
}

#[test]
fn it_goes_on_when_redis_is_full() {
    let shop = Shop::postgres();
    let follower = shop.follow();
    shop.fill(&["product:1"]);
    shop.redis("CONFIG SET maxmemory 1 maxmemory-policy noeviction");
    let before = shop.record();
    shop.sql("UPDATE product SET price = 0");
    wait_until("the key is gone", || {
        shop.redis("GET product:1") == Reply::Nil
    });
    wait_until("the position moves", || shop.record() != before);
    assert!(!follower.output().contains("try again"));
}

#[test]
fn a_large_transaction_has_progress_lines_and_takes_little_memory() {
    let shop = Shop::postgres();
    let tail = "x".repeat(1000);
    shop.set_rules(&format!(
        "[[table]]\nname = 'product'\nkeys = ['{{id}}:{tail}']"
    ));
    let mut follower = shop.follow();
    let peak = |pid: u32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        let line = status
            .lines()
            .find(|line| line.starts_with("VmHWM"))
            .unwrap();
        line.split_whitespace()
            .nth(1)
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };
    let before = peak(follower.pid());
    let last = &*format!("30000:{tail}");
    shop.fill(&[last]);
    // The follower falls behind by some seconds, however fast the machine is.
    shop.redis("CLIENT PAUSE 2800 WRITE");
    shop.sql("INSERT INTO product SELECT n, 0, 0 FROM generate_series(4, 30000) n");
    follower.says("Catching up: ");
    shop.catch_up();
    assert_eq!(shop.hits(&[last]), [""; 0]);
    // The keys alone come to 30 MB.
    let grown = peak(follower.pid()) - before;
    assert!(grown < 15_000, "{grown} kB");
}

#[test]
fn a_value_from_before_a_gap_is_no_hit_after_its_slot_moves() {
    let cluster = Cluster::start(cache::builder("ids:{}"));
    let shop = Shop::on(postgres::database(&[]), Cache::steady(cluster));
    shop.set_rules("");
    shop.fill(&["old:1"]);
    let mut follower = shop.follow();
    let Cache::Cluster(cluster) = &shop.cache else {
        unreachable!()
    };
    let owner = cluster.owner("old:1");
    cluster.move_slot(cluster.slot("old:1"), owner, (owner + 1) % 3);
    follower.says("has gained a slot with unconfirmed values");
    assert_eq!(shop.hits(&["old:1"]), [""; 0]);
}
