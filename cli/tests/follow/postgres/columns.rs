//! How values get from the log into keys.

use crate::shop::Shop;

/// A type, a value in SQL, and the spellings that a key may have for it.
const TYPES: [(&str, &str, &[&str]); 19] = [
    ("smallint", "-7", &["-7"]),
    ("bigint", "9223372036854775807", &["9223372036854775807"]),
    (
        "numeric(20)",
        "12345678901234567890",
        &["12345678901234567890"],
    ),
    ("numeric(8, 2)", "19.5", &["19.50", "19.5"]),
    ("float8", "0.1", &["0.1"]),
    ("text", "'商品 a:b%41'", &["商品 a%3Ab%2541"]),
    ("text", "'None'", &["None", "%4Eone"]),
    ("text", "''", &[""]),
    ("varchar(9)", "'Ab '", &["Ab "]),
    ("char(5)", "'ab'", &["ab   ", "ab"]),
    ("code", "'cd'", &["cd  ", "cd"]),
    (
        "uuid",
        "'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'",
        &["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"],
    ),
    ("bytea", "'\\x4a6b'", &["Jk", "4a6b", "4A6B"]),
    ("boolean", "true", &["t", "true", "True", "1"]),
    ("mood", "'so so'", &["so so"]),
    ("date", "'2030-01-31'", &["2030-01-31"]),
    (
        "timestamp",
        "'2030-01-31 12:00'",
        &["2030-01-31 12%3A00%3A00"],
    ),
    (
        "timestamptz",
        "'2030-01-31 12:00+02'",
        &["2030-01-31 10%3A00%3A00+00"],
    ),
    ("inet", "'10.0.0.1'", &["10.0.0.1"]),
];

#[test]
fn each_type_is_spelt_alike_in_the_log_and_in_a_list() {
    let shop = Shop::postgres();
    let columns = TYPES
        .iter()
        .enumerate()
        .map(|(n, (kind, ..))| format!("c{n} {kind}"));
    let insert = format!(
        "INSERT INTO \"Every Type\" VALUES ({})",
        TYPES.map(|(_, value, _)| value).join(", ")
    );
    shop.sql(&format!(
        "CREATE DOMAIN code AS char(4); CREATE TYPE mood AS ENUM ('so so');
         CREATE TABLE \"Every Type\" ({}); ALTER TABLE \"Every Type\" REPLICA IDENTITY FULL; {insert};
         ALTER ROLE shop SET bytea_output = 'escape'; ALTER ROLE shop SET datestyle = 'German';
         ALTER ROLE shop SET timezone = 'Asia/Tokyo'",
        Vec::from_iter(columns).join(", ")
    ));
    let templates = Vec::from_iter((0..TYPES.len()).map(|n| format!("product:{n}:{{c{n}}}")));
    shop.set_rules(&format!(
        "[[table]]\nname = 'Every Type'\nkeys = {templates:?}\nadmit = {templates:?}"
    ));
    let mut keys = Vec::new();
    for (n, (.., spellings)) in TYPES.iter().enumerate() {
        keys.extend(
            spellings
                .iter()
                .map(|spelling| format!("product:{n}:{spelling}")),
        );
    }
    let keys = Vec::from_iter(keys.iter().map(String::as_str));

    let follower = shop.follow();
    assert!(
        follower
            .output()
            .contains("c17 of public.\"Every Type\" goes into keys")
    );
    shop.wait_for_list();
    let mut client = shop.cache.servers()[0].client();
    for key in &keys {
        assert_eq!(
            client.call_args(&["CG.GET", key]).items()[0],
            "load",
            "{key}"
        );
    }
    shop.assert_invalidates(
        "DELETE FROM \"Every Type\"",
        &keys,
        &["product:5:商品 a:b%41"],
    );
    shop.assert_invalidates(&insert, &keys, &[]);
    let nulls = ["product:0:None", "product:0:null"];
    shop.assert_invalidates(
        "INSERT INTO \"Every Type\" DEFAULT VALUES",
        &nulls,
        &["product:0:"],
    );
}

#[test]
fn a_large_value_that_an_update_leaves_alone_is_still_known() {
    let shop = Shop::postgres();
    let long = "x".repeat(2500);
    shop.sql(&format!(
        "CREATE TABLE page (path text PRIMARY KEY, body text, views int);
         CREATE TABLE post (path text, body text, views int); ALTER TABLE post REPLICA IDENTITY FULL;
         ALTER TABLE page ALTER path SET STORAGE EXTERNAL, ALTER body SET STORAGE EXTERNAL;
         ALTER TABLE post ALTER path SET STORAGE EXTERNAL, ALTER body SET STORAGE EXTERNAL;
         INSERT INTO page VALUES ('{long}', repeat('y', 2000000), 0); INSERT INTO post TABLE page"
    ));
    shop.set_rules(
        "[[table]]\nname = 'page'\nkeys = ['page:{path}']\n\
         [[table]]\nname = 'post'\nkeys = ['post:{path}']\n\
         [[table]]\nname = 'post'\nkeys = ['bodies']\ncolumns = ['body']",
    );
    let _follower = shop.follow();
    let keys = [format!("page:{long}"), format!("post:{long}")];
    let views = "UPDATE page SET views = 1; UPDATE post SET views = 1";
    shop.assert_invalidates(views, &[&keys[0], &keys[1]], &["bodies"]);
    shop.assert_invalidates("UPDATE post SET body = body || 'z'", &["bodies"], &[]);
}

#[test]
fn a_key_is_enough_when_the_rules_name_only_its_columns() {
    let shop = Shop::postgres();
    shop.sql(
        "CREATE TABLE stock (note text, shop int, sku text, n int, PRIMARY KEY (shop, sku));
         INSERT INTO stock VALUES ('', 1, 'a-b', 0);
         CREATE TABLE part (sku text NOT NULL, n int); CREATE UNIQUE INDEX by_sku ON part (sku);
         ALTER TABLE part REPLICA IDENTITY USING INDEX by_sku; INSERT INTO part VALUES ('p', 0)",
    );
    shop.set_rules(
        "[[table]]\nname = 'stock'\nkeys = ['s:{shop}-{sku}']\ncolumns = ['n']\n\
         [[table]]\nname = 'part'\nkeys = ['part:{sku}']",
    );
    let follower = shop.follow();
    assert!(follower.output().contains("so every update counts"));
    shop.assert_invalidates(
        "UPDATE stock SET n = 1; UPDATE part SET n = 1",
        &["s:1-a%2Db", "part:p"],
        &[],
    );
    shop.assert_invalidates(
        "UPDATE stock SET shop = 2",
        &["s:1-a%2Db", "s:2-a%2Db"],
        &[],
    );
    shop.assert_invalidates(
        "DELETE FROM stock; DELETE FROM part",
        &["s:2-a%2Db", "part:p"],
        &["s:1-a%2Db"],
    );
}

#[test]
fn rows_that_change_in_roundabout_ways_are_followed() {
    let shop = Shop::new(super::database(&["--max_prepared_transactions=1"]));
    shop.sql(
        "CREATE TABLE category (id int PRIMARY KEY); INSERT INTO category VALUES (10), (20), (30);
         ALTER TABLE product ADD FOREIGN KEY (category) REFERENCES category ON DELETE CASCADE",
    );
    let _follower = shop.follow();
    shop.assert_invalidates(
        "DELETE FROM category WHERE id = 10",
        &["product:1"],
        &["product:2"],
    );
    shop.assert_invalidates(
        "COPY product FROM PROGRAM 'echo 4,20,0' CSV",
        &["product:4"],
        &[],
    );
    let prepare = "BEGIN; UPDATE product SET price = 0 WHERE id = 2; PREPARE TRANSACTION 'p'";
    shop.assert_invalidates(prepare, &[], &["product:2"]);
    shop.assert_invalidates("COMMIT PREPARED 'p'", &["product:2"], &[]);
    let undone = "BEGIN; DELETE FROM product WHERE id = 3; SAVEPOINT s; DELETE FROM product; ROLLBACK TO s; COMMIT";
    shop.assert_invalidates(undone, &["product:3"], &["product:2"]);
}
