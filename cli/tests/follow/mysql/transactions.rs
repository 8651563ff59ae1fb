//! The forms that a transaction can have in the log.

use cacheguard_harness::Database;

use super::{add_numbers, either};
use crate::follower::Follower;
use crate::shop::{RULES, Shop};

on_both!(every_form_of_transaction_is_read);

fn every_form_of_transaction_is_read(database: Database) {
    let shop = Shop::new(database);
    add_numbers(&shop);
    shop.sql(
        "CREATE TABLE page (id int PRIMARY KEY, body longblob, facts json, more json);
         CREATE TABLE visit (id int) ENGINE = MyISAM;
         SET GLOBAL max_allowed_packet = 100000000",
    );
    shop.set_rules(&format!(
        "{RULES}[[table]]\nname = 'page'\nkeys = ['page:{{id}}']\n\
         [[table]]\nname = 'page'\nkeys = ['facts:{{id}}']\ncolumns = ['facts']\n\
         [[table]]\nname = 'visit'\nkeys = ['visit:{{id}}']"
    ));
    let follower = shop.follow();
    ordinary(&shop);
    large(&shop);
    compressed(&shop);
    xa(&shop, follower);
}

fn ordinary(shop: &Shop) {
    let undone = "BEGIN; UPDATE product SET category = 11 WHERE id = 1; SAVEPOINT s;
                  DELETE FROM product; ROLLBACK TO s; COMMIT; BEGIN; DELETE FROM product; ROLLBACK";
    shop.assert_invalidates(
        undone,
        &["product:1", "#category:10", "#category:11"],
        &["product:2"],
    );
    shop.assert_invalidates(
        "BEGIN; INSERT INTO visit VALUES (1); ROLLBACK",
        &["visit:1"],
        &[],
    );
    let two_tables = "UPDATE product, number SET price = 0, n = -1 WHERE id = 3 AND n = 999";
    shop.assert_invalidates(two_tables, &["product:3"], &["product:2"]);

    let has_tags = shop.sql("SELECT @@version NOT LIKE '8.0.%'") == "1";
    let tag = if has_tags {
        "gtid_next = 'AUTOMATIC:batch_7'"
    } else {
        "@no_tag = 1"
    };
    let settings = [
        either(shop, "gtid_domain_id = 7, server_id = 9", tag),
        either(
            shop,
            "binlog_annotate_row_events = ON",
            "binlog_rows_query_log_events = ON",
        ),
        "GLOBAL binlog_checksum = NONE",
        "GLOBAL binlog_checksum = CRC32",
    ];
    for setting in settings {
        let change = format!("SET {setting}; UPDATE product SET price = price + 1 WHERE id = 1");
        shop.assert_invalidates(&change, &["product:1"], &[]);
    }

    let insert =
        "INSERT INTO page VALUES (1, '', JSON_OBJECT('a', 1, 'b', REPEAT('b', 99)), '[1]')";
    shop.assert_invalidates(insert, &["page:1", "facts:1"], &[]);
    shop.assert_invalidates("UPDATE page SET more = '[2]'", &["page:1"], &["facts:1"]);
    let partial = either(shop, "", "SET binlog_row_value_options = PARTIAL_JSON;");
    let change = format!("{partial} UPDATE page SET facts = JSON_SET(facts, '$.a', 2), id = 2");
    shop.assert_invalidates(&change, &["page:1", "page:2", "facts:2"], &[]);
}

fn large(shop: &Shop) {
    // The event takes three packets.
    let long = "INSERT INTO page (id, body) VALUES (3, REPEAT('x', 34000000)), (4, '')";
    shop.assert_invalidates(long, &["page:3", "page:4"], &[]);
    let many = "INSERT INTO visit SELECT 1000 * a.n + b.n FROM number a, number b WHERE a.n < 30";
    shop.assert_invalidates(
        many,
        &["visit:0", "visit:17000", "visit:29998"],
        &["visit:30000"],
    );
}

fn compressed(shop: &Shop) {
    let on = either(
        shop,
        "SET GLOBAL log_bin_compress = ON, GLOBAL log_bin_compress_min_len = 10",
        "SET GLOBAL binlog_transaction_compression = ON",
    );
    shop.sql(&format!("{on}; FLUSH BINARY LOGS"));
    let insert = "INSERT INTO page (id, body) SELECT 1000 * a.n + b.n, REPEAT('x', 50)
                  FROM number a, number b WHERE a.n BETWEEN 1 AND 5";
    let update = "ALTER TABLE page ADD note int; UPDATE page SET note = 1 WHERE id >= 1000";
    for change in [insert, update, "DELETE FROM page WHERE id >= 1000"] {
        shop.assert_invalidates(change, &["page:1000", "page:5998"], &["page:2"]);
    }
    let files = shop.sql("SHOW BINARY LOGS");
    let file = files.lines().last().unwrap().split('\t').next().unwrap();
    let events = shop.sql(&format!("SHOW BINLOG EVENTS IN '{file}' LIMIT 200"));
    assert!(events.contains(either(shop, "rows_compressed", "Transaction_payload")));
}

fn xa(shop: &Shop, follower: Follower) {
    let work = |xid: &str, id| {
        format!(
            "XA START {xid}; UPDATE product SET price = price + 1 WHERE id = {id}; XA END {xid}"
        )
    };
    let prepare = |xid: &str, id| format!("{}; XA PREPARE {xid}", work(xid, id));
    let (first, second) = ("'a', 'it''s', 7", "'b'");
    shop.assert_invalidates(&prepare(first, 1), &[], &["product:1"]);
    shop.assert_invalidates(&prepare(second, 2), &[], &["product:2"]);
    shop.assert_invalidates(
        &format!("XA COMMIT {first}"),
        &["product:1"],
        &["product:2"],
    );
    shop.assert_invalidates(&format!("XA ROLLBACK {second}"), &[], &["product:2"]);
    let one_phase = format!("{}; XA COMMIT {second} ONE PHASE", work(second, 3));
    shop.assert_invalidates(&one_phase, &["product:3"], &["product:2"]);

    shop.assert_invalidates(&prepare(first, 1), &[], &["product:1"]);
    assert_eq!(follower.gaps(), 1);
    follower.stop();
    shop.assert_gap(
        &mut shop.follow(),
        &format!("XA COMMIT {first}"),
        "XA transaction was prepared before",
    );
}
