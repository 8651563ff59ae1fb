//! Changes that the log does not spell out, and their neighbours that it does.

use std::fs;

use cacheguard_harness::Database;

use crate::follower::Follower;
use crate::shop::{RULES, Shop};

on_both!(what_the_log_cannot_say_is_a_gap_and_nothing_else_is);

fn what_the_log_cannot_say_is_a_gap_and_nothing_else_is(database: Database) {
    let mut shop = Shop::new(database);
    shop.sql("CREATE TABLE other (id int); CREATE TABLE stock (id int PRIMARY KEY, n int)");
    shop.set_rules(&format!(
        "{RULES}[[table]]\nname = 'stock'\nkeys = ['stock:{{id}}']"
    ));
    let mut follower = shop.follow();
    sessions_with_settings_of_their_own(&shop, &mut follower);
    ddl(&shop, &mut follower);
    if !shop
        .sql("SHOW VARIABLES LIKE 'innodb_native_foreign_keys'")
        .is_empty()
    {
        add_parents(&shop);
        let delete = "DELETE FROM department WHERE id = 1";
        shop.assert_invalidates(delete, &["product:1", "#category:10"], &["product:2"]);
        shop.sql("ALTER TABLE product DROP FOREIGN KEY to_category; DROP TABLE category, department, manager");
        shop.database.shut_down();
        shop.database
            .start_again(&["--innodb-native-foreign-keys=ON"]);
    }
    cascades_that_are_not_logged(&shop, &mut follower);
}

fn sessions_with_settings_of_their_own(shop: &Shop, follower: &mut Follower) {
    let statement = "SET binlog_format = STATEMENT; UPDATE product SET price = 1";
    shop.assert_gap(follower, statement, "logged as a statement");
    let file = shop.database.path("rows");
    fs::write(&file, "7\n").unwrap();

    let load = format!("SET binlog_format = STATEMENT; LOAD DATA INFILE '{file}' INTO TABLE other");
    shop.assert_gap(follower, &load, "logged as a statement");

    let minimal = |change| format!("SET binlog_row_image = MINIMAL; {change}");
    for change in [
        "INSERT INTO stock (id) VALUES (1)",
        "UPDATE stock SET n = 2",
        "DELETE FROM stock",
    ] {
        shop.assert_invalidates(&minimal(change), &["stock:1"], &[]);
    }
    shop.assert_gap(
        follower,
        &minimal("UPDATE product SET price = 2"),
        "without its column category",
    );
    let nameless = "SET GLOBAL binlog_row_metadata = MINIMAL; UPDATE product SET price = 3;
                    SET GLOBAL binlog_row_metadata = FULL";
    shop.assert_gap(follower, nameless, "binlog_row_metadata=FULL");
}

fn ddl(shop: &Shop, follower: &mut Follower) {
    let change = "UPDATE product SET price = price + 1 WHERE id = 1";
    let names = ["product:1", "#category:10"];
    let harmless = "TRUNCATE other; ALTER TABLE other ADD product int; CREATE TABLE copy AS SELECT * FROM product;
        CREATE INDEX by_price ON product (price); ANALYZE TABLE product; OPTIMIZE TABLE product;
        CREATE USER clerk; GRANT SELECT ON product TO clerk; FLUSH PRIVILEGES; FLUSH TABLES;
        ALTER TABLE product ADD note varchar(9) DEFAULT 'new' FIRST";
    shop.assert_invalidates(&format!("{harmless}; {change}"), &names, &["product:2"]);

    // The follower meets these rows when the table already has another shape.
    shop.fill(&names);
    follower.signal("STOP");
    shop.sql(&format!(
        "{change}; ALTER TABLE product ADD (a bigint, b blob), ADD c date AFTER note"
    ));
    follower.signal("CONT");
    shop.catch_up();
    assert_eq!(
        shop.hits(&["product:1", "#category:10", "bystander"]),
        ["bystander"]
    );

    let retype =
        "ALTER TABLE product DROP note, DROP a, DROP b, DROP c, MODIFY category int unsigned";
    shop.assert_gap(follower, retype, "product was altered");
    let large = "INSERT INTO product VALUES (4, 4000000000, 0); DELETE FROM product WHERE id = 4";
    shop.assert_invalidates(large, &["#category:4000000000"], &[]);

    let swap =
        "CREATE TABLE _new LIKE product; INSERT INTO _new SELECT id, category, 0 FROM product;
                RENAME TABLE product TO _old, _new TO product";
    shop.assert_gap(follower, swap, "product was renamed");
    shop.assert_invalidates(
        &format!("DELETE FROM _old; {change}"),
        &names,
        &["product:2"],
    );

    shop.assert_gap(
        follower,
        "USE mysql; TRUNCATE shop.stock",
        "stock was truncated",
    );
    shop.assert_gap(follower, "DROP TABLE stock", "stock was dropped");
    shop.assert_invalidates(change, &names, &[]);
    let parts = "CREATE TABLE stock (id char(1)) PARTITION BY LIST COLUMNS (id) (PARTITION a VALUES IN ('a'))";
    shop.assert_invalidates(
        &format!("{parts}; INSERT INTO stock VALUES ('a')"),
        &["stock:a"],
        &[],
    );
    shop.assert_gap(
        follower,
        "ALTER TABLE stock TRUNCATE PARTITION a",
        "stock was altered",
    );
}

fn add_parents(shop: &Shop) {
    shop.sql(
        "CREATE TABLE department (id int PRIMARY KEY); INSERT INTO department VALUES (1), (2), (3);
         CREATE TABLE manager (id int PRIMARY KEY); INSERT INTO manager VALUES (1);
         CREATE TABLE category (id int unsigned PRIMARY KEY, department int, manager int, name text,
             FOREIGN KEY (department) REFERENCES department (id) ON DELETE CASCADE,
             FOREIGN KEY (manager) REFERENCES manager (id) ON DELETE SET NULL);
         INSERT INTO category VALUES (10, 1, 1, ''), (20, 2, 1, ''), (30, 3, 1, '');
         ALTER TABLE product ADD CONSTRAINT to_category FOREIGN KEY (category) REFERENCES category (id)
             ON DELETE CASCADE ON UPDATE CASCADE",
    );
}

fn cascades_that_are_not_logged(shop: &Shop, follower: &mut Follower) {
    add_parents(shop);
    let checked = shop.tool("--check").run().ok();
    checked
        .says("a delete in shop.department can cascade to product")
        .never_says("manager");
    let harmless =
        "UPDATE category SET name = 'new'; INSERT INTO department VALUES (4); DELETE FROM manager";
    shop.assert_invalidates(harmless, &[], &["product:2"]);
    let update = "UPDATE category SET id = 21 WHERE id = 20";
    shop.assert_gap(
        follower,
        update,
        "an update of category.id may have cascaded to product",
    );
    let delete = "DELETE FROM department WHERE id = 3";
    shop.assert_gap(
        follower,
        delete,
        "a delete in department may have cascaded to product",
    );
}
