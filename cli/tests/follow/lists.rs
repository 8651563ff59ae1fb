//! The allow-lists that the follower builds and keeps.

use cacheguard_harness::{Cluster, Reply, wait_until};

use crate::cache::{self, Cache};
use crate::postgres;
use crate::shop::{RULES, Shop};

#[test]
fn a_list_is_built_takes_new_rows_and_comes_back_when_it_is_lost() {
    let shop = Shop::postgres();
    let mut follower = shop.follow();
    assert_eq!(
        ["product:3", "product:4"].map(|key| shop.status(key)),
        ["ask", "reject"]
    );
    shop.redis("CG.SETNULL product:4");
    shop.sql("INSERT INTO product VALUES (4, 0, 0)");
    shop.catch_up();
    assert_eq!(shop.status("product:4"), "ask");

    shop.redis("FLUSHALL");
    follower.says("Built the list ids:product from 4 rows");
    assert_eq!(
        ["product:4", "product:5"].map(|key| shop.status(key)),
        ["ask", "reject"]
    );

    shop.redis("CG.POLICY SET product: ALLOW ids:other");
    follower.says("Built the list ids:other");
    assert_eq!(
        shop.redis("EXISTS ids:product"),
        0,
        "nothing keeps it any more"
    );
    assert_eq!(
        ["product:4", "product:5"].map(|key| shop.status(key)),
        ["ask", "reject"]
    );
    assert_eq!(follower.gaps(), 1);
}

#[test]
fn after_a_gap_a_list_rejects_nothing_until_it_is_built_again() {
    let shop = Shop::postgres();
    let mut follower = shop.follow();
    shop.redis("ACL SETUSER default -cg.bf.begin");
    shop.sql("ALTER TABLE product ALTER id TYPE bigint USING id + 100");
    follower.says("will try again to build the list ids:product");
    assert_eq!(shop.status("product:101"), "ask");
    shop.assert_invalidates("DELETE FROM product WHERE id = 102", &["product:102"], &[]);

    shop.redis("ACL SETUSER default +cg.bf.begin");
    shop.wait_for_list();
    assert_eq!(
        ["product:101", "product:1"].map(|key| shop.status(key)),
        ["ask", "reject"]
    );
}

#[test]
fn the_list_of_a_dead_follower_rejects_nothing() {
    let shop = Shop::postgres();
    drop(shop.follow());
    shop.sql("INSERT INTO product VALUES (4, 0, 0)");
    wait_until("the row passes", || shop.status("product:4") == "ask");
    let _follower = shop.follow();
    assert_eq!(
        ["product:4", "product:5"].map(|key| shop.status(key)),
        ["ask", "reject"]
    );
}

#[test]
fn a_list_that_cannot_take_an_id_holds_nothing_up() {
    let shop = Shop::postgres();
    let mut follower = shop.follow();
    shop.redis("SET ids:product somebody's");
    shop.assert_invalidates("INSERT INTO product VALUES (4, 0, 0)", &["product:4"], &[]);
    follower.says("an id was not admitted");
    assert_eq!(shop.redis("GET ids:product"), "somebody's");
    shop.redis("DEL ids:product");
    shop.wait_for_list();
    assert_eq!(shop.status("product:4"), "ask");
}

#[test]
fn a_list_for_each_slot_has_the_ids_of_every_kind_of_key_and_of_every_table() {
    let builder = cache::builder("ids:{} IDFIELD 2");
    let shop = Shop::on(
        postgres::database(&[]),
        Cache::steady(Cluster::start(builder)),
    );
    shop.sql(
        "CREATE TABLE draft (name text PRIMARY KEY);
         INSERT INTO draft VALUES ('a:b'), (E'two\\nlines');
         INSERT INTO product SELECT n, 0, 0 FROM generate_series(4, 300) n",
    );
    let rules = "[[table]]\nname = 'draft'\nadmit = ['product:{name}']\n\
                 [[table]]\nname = 'product'\nkeys = ['product:{id}:price']\nadmit = ['product:{id}']";
    shop.set_rules(rules);
    let remedy = "admit = [..., \"product:{id}:price\"]";
    shop.tool("")
        .run()
        .exits(1)
        .says("would reject")
        .says(remedy);

    shop.set_rules(&rules.replace("'product:{id}']", "'product:{id}', 'product:{id}:price']"));
    let _follower = shop.follow();
    shop.wait_for_list();
    let mut redis = shop.cache.router();
    let keys = (1..=300).flat_map(|id| [format!("product:{id}"), format!("product:{id}:price")]);
    for key in keys.chain(["product:a%3Ab".into()]) {
        assert_eq!(redis.status(&key), "ask", "{key}");
    }
    let nodes = shop.cache.servers().iter();
    let replies = nodes.map(|node| node.client().call_args(&["CG.GET", "product:two\nlines"]));
    let mut replies = replies.filter(|reply| !matches!(reply, Reply::Error(_)));
    assert_eq!(replies.next().unwrap().items()[0], "load");
}

#[test]
fn a_list_that_the_rules_no_longer_name_is_removed() {
    let shop = Shop::postgres();
    shop.follow().stop();
    shop.set_rules(&RULES.replace("admit = ", "# "));
    let _follower = shop.follow();
    assert_eq!(shop.status("product:4"), "ask");
}
