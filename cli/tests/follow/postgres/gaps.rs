//! Changes that the log does not spell out.

use cacheguard_harness::wait_until;

use crate::shop::{RULES, Shop};

const FIRST_CHANGE: &str = "UPDATE product SET price = price + 1 WHERE id = 1";

#[test]
fn ddl_that_changes_rows_is_one_gap_and_other_ddl_is_none() {
    let shop = Shop::postgres();
    shop.sql("CREATE TYPE mood AS ENUM ('sad'); ALTER TABLE product ADD mood mood");
    let mut follower = shop.follow();
    let harmless = "CREATE INDEX ON product (price); CREATE TABLE other (n int); TRUNCATE other;
                    ALTER TABLE product ADD note text; ALTER TYPE mood ADD VALUE 'glad'; ANALYZE";
    shop.assert_invalidates(
        &format!("{harmless}; {FIRST_CHANGE}"),
        &["product:1"],
        &["product:2"],
    );
    let altered = "public.product was altered or rewritten";
    let all = [
        (
            "ALTER TABLE product ALTER price TYPE int USING price * 2",
            altered,
        ),
        ("ALTER TABLE product ADD stock int DEFAULT 5", altered),
        ("ALTER TYPE mood RENAME VALUE 'sad' TO 'blue'", altered),
        (
            "ALTER TABLE product DROP category, ADD category int",
            altered,
        ),
        (
            "TRUNCATE product; INSERT INTO product (id) VALUES (1)",
            "public.product was truncated",
        ),
    ];
    for (statement, reason) in all {
        shop.assert_gap(&mut follower, statement, reason);
    }
    // The column is now the table's last.
    shop.assert_invalidates(
        "UPDATE product SET category = 5",
        &["product:1", "#category:5"],
        &[],
    );
    wait_until("the list is new", || shop.status("product:3") == "reject");
    assert_eq!(follower.gaps(), 1 + all.len());

    follower.stop();
    shop.sql("ALTER TABLE product ALTER price TYPE bigint");
    shop.spawn("").says("A gap: a followed table was altered");
}

#[test]
fn a_table_or_a_publication_that_is_replaced_is_followed_again() {
    let shop = Shop::postgres();
    let mut follower = shop.follow();
    for (statements, reason) in [
        (
            "CREATE TABLE new (LIKE product); ALTER TABLE new REPLICA IDENTITY FULL;
             INSERT INTO new TABLE product; ALTER TABLE product RENAME TO old; ALTER TABLE new RENAME TO product",
            "A gap: public.product was altered",
        ),
        ("ALTER PUBLICATION cacheguard_postgres DROP TABLE product", "A gap: the publication has changed"),
        ("ALTER PUBLICATION cacheguard_postgres SET (publish = 'insert')", "A gap: the publication has changed"),
        (&format!("DROP PUBLICATION cacheguard_postgres; {FIRST_CHANGE}"), "A gap: "),
    ] {
        shop.assert_gap(&mut follower, statements, reason);
        shop.assert_invalidates(FIRST_CHANGE, &["product:1"], &[]);
    }
}

#[test]
fn partitions_are_followed_as_they_come_and_go() {
    let shop = Shop::postgres();
    let partition = |n: u32| {
        format!(
            "CREATE TABLE sale{n} PARTITION OF sale FOR VALUES IN ({n});
             ALTER TABLE sale{n} REPLICA IDENTITY FULL;"
        )
    };
    shop.sql(&format!(
        "CREATE TABLE sale (id int, year int, buyer int, PRIMARY KEY (id, year)) PARTITION BY LIST (year);
         ALTER TABLE sale REPLICA IDENTITY FULL; {}
         CREATE TABLE sale2 (buyer int, year int NOT NULL, id int NOT NULL);
         ALTER TABLE sale ATTACH PARTITION sale2 FOR VALUES IN (2); INSERT INTO sale VALUES (1, 1, 7)",
        partition(1)
    ));
    shop.set_rules("[[table]]\nname = 'sale'\nkeys = ['sale:{id}', 'buyer:{buyer}']");
    let remedy = "ALTER TABLE public.sale2 REPLICA IDENTITY FULL;";
    shop.tool("").run().exits(1).says(remedy);
    shop.sql(remedy);
    let mut follower = shop.follow();
    shop.assert_invalidates(
        "UPDATE sale SET year = 2, buyer = 8",
        &["sale:1", "buyer:7", "buyer:8"],
        &["sale:2"],
    );

    let tables = || {
        shop.record().unwrap()["position"]["place"]
            .as_str()
            .unwrap()
            .rsplit(' ')
            .next()
            .unwrap()
            .to_owned()
    };
    let before = tables();
    shop.sql(&partition(3));
    wait_until("it knows the empty partition", || tables() != before);
    shop.assert_invalidates(
        "INSERT INTO sale VALUES (3, 3, 9)",
        &["sale:3", "buyer:9"],
        &[],
    );
    assert_eq!(follower.gaps(), 1);

    let at_once = format!("{} INSERT INTO sale VALUES (4, 4, 0)", partition(4));
    for (statements, reason) in [
        ("TRUNCATE sale3", "public.sale was truncated"),
        ("DROP TABLE sale3", "public.sale was altered"),
        (
            "ALTER TABLE sale DETACH PARTITION sale2",
            "public.sale was altered",
        ),
        (
            "ALTER TABLE sale ATTACH PARTITION sale2 FOR VALUES IN (2)",
            "a new partition with rows",
        ),
        (&at_once, "a partition that is new"),
    ] {
        shop.assert_gap(&mut follower, statements, reason);
    }
    shop.assert_invalidates("DELETE FROM sale", &["sale:1", "sale:4"], &[]);

    shop.sql(
        "CREATE TABLE sale5 PARTITION OF sale FOR VALUES IN (5); INSERT INTO sale VALUES (5, 5, 0)",
    );
    follower.says("ALTER TABLE public.sale5 REPLICA IDENTITY FULL;");
    shop.assert_gap(
        &mut follower,
        "UPDATE sale SET buyer = 1",
        "without its column buyer",
    );
}

#[test]
fn a_slot_that_is_gone_has_moved_or_has_lost_its_log_is_a_gap() {
    let shop = Shop::new(super::database(&["--max_slot_wal_keep_size=0"]));
    let mut follower = shop.follow();
    let next_file = "INSERT INTO bell SELECT min(id) - 1 FROM bell; SELECT pg_switch_wal();";
    for (statements, reason) in [
        (
            "SELECT pg_drop_replication_slot('cacheguard_postgres')",
            "the slot is gone",
        ),
        (
            "SELECT pg_replication_slot_advance('cacheguard_postgres', pg_current_wal_lsn())",
            "the slot has moved past",
        ),
        (
            &format!("{} CHECKPOINT", next_file.repeat(3)),
            "PostgreSQL has removed log",
        ),
    ] {
        shop.catch_up();
        follower.stop();
        wait_until("the slot is free", || {
            shop.sql("SELECT active FROM pg_replication_slots") == "f"
        });
        shop.fill(&["product:1"]);
        shop.sql(FIRST_CHANGE);
        shop.sql(statements);
        follower = shop.follow();
        assert!(follower.output().contains(reason), "{reason}");
        assert_eq!(shop.hits(&["product:1"]), [""; 0]);
    }
    shop.assert_invalidates(FIRST_CHANGE, &["product:1"], &[]);
}

#[test]
fn a_promoted_standby_is_a_gap() {
    let mut shop = Shop::postgres();
    shop.follow().stop();
    shop.database = shop.database.postgres_replica(&["--wal_level=logical"]);
    shop.sql("SELECT pg_promote()");
    assert!(shop.follow().output().contains("has been promoted"));
}

#[test]
fn a_row_that_the_server_cannot_send_is_a_gap() {
    let mut shop = Shop::postgres();
    shop.sql("CREATE DATABASE \"Old Shop\" ENCODING 'SQL_ASCII' TEMPLATE template0");
    let mut session = shop.database.session();
    session.sql("\\connect \"Old Shop\"\nCREATE TABLE bell (id int PRIMARY KEY, note text)");
    shop.database.url += "?dbname=Old%20Shop";
    shop.set_rules("");
    let mut follower = shop.follow();
    follower.says("old_shop_");
    session.sql("INSERT INTO bell VALUES (1, E'\\xff')");
    follower.says("A gap: PostgreSQL cannot decode its log");
    shop.fill(&["#bell:2"]);
    session.sql("INSERT INTO bell VALUES (2, '')");
    wait_until("it goes on", || shop.hits(&["#bell:2"]).is_empty());
}

#[test]
fn a_transaction_that_wrote_before_its_table_was_followed_is_waited_for() {
    let shop = Shop::postgres();
    shop.set_rules("");
    shop.follow().stop();
    let mut session = shop.database.session();
    session.sql(&format!(
        "BEGIN; {FIRST_CHANGE}; INSERT INTO product VALUES (4, 0, 0)"
    ));
    shop.set_rules(RULES);
    let mut follower = shop.spawn("");
    follower.says("Waiting for the open transactions");
    shop.fill(&["product:1"]);
    session.sql("COMMIT");
    follower.says("following");
    assert_eq!(
        ["product:1", "product:4"].map(|key| shop.status(key)),
        ["ask"; 2]
    );
}
