//! How values get from the log into keys.

use std::collections::BTreeSet;

use cacheguard_harness::Database;

use super::either;
use crate::shop::Shop;

on_both!(each_value_is_spelt_as_a_query_gives_it);

/// A type, and values in SQL with `|` between them.
const TYPES: &[(&str, &str)] = &[
    ("year", "0|1901|2155"),
    ("tinyint", "-128|-1|127"),
    ("tinyint unsigned", "0|255"),
    ("boolean", "true|false"),
    ("smallint", "-32768|32767"),
    ("smallint unsigned", "65535"),
    ("mediumint", "-8388608|-1|8388607"),
    ("mediumint unsigned", "16777215"),
    ("int", "-2147483648|2147483647"),
    ("int unsigned", "4294967295"),
    ("bigint", "-9223372036854775808|9223372036854775807"),
    ("bigint unsigned", "18446744073709551615"),
    ("decimal(20)", "0|-1|12345678901234567890|1000000000"),
    ("decimal(8, 2)", "0|19.5|-0.01|-999999.99"),
    ("decimal(9, 9)", "0.000000001|-0.5"),
    (
        "decimal(65, 30)",
        "-12345678901234567890123456789012345.000000000100000000020000000003|7",
    ),
    ("float", "0|0.1|-1234567|1e15|1.5e-20|123456789012|1e-15"),
    ("float(7, 2)", "0.1|-12345.67"),
    (
        "double",
        "0.1|-1e14|1e15|1234567890123456.7|1.5e300|1e-15|1e-16|1.2345678901234567e-9",
    ),
    ("double(30, 20)", "0.1|-3"),
    ("char(5)", "'ab  '|' é'|''"),
    ("char(255)", "REPEAT('😀', 255)|'a'"),
    ("varchar(9)", "'Ab '|'商品:%😀'"),
    ("varchar(300)", "REPEAT('商', 300)"),
    ("varchar(9) CHARSET latin1", "'café €'"),
    ("varchar(9) CHARSET ascii", "'sku-7'"),
    ("varchar(9) CHARSET big5", "'sku-7'"),
    ("char(9) CHARSET utf16", "'a 😀 '"),
    ("tinytext", "'a'"),
    ("text", "REPEAT('b', 300)"),
    ("mediumtext", "'c'"),
    ("longtext", "'d'"),
    ("enum('new', 'so so', '旧')", "'new'|'so so'|'旧'|'invalid'"),
    ("enum('é', 'ü') CHARSET latin1", "'ü'"),
    (
        "set('a', 'b', 'c', 'd', 'e', 'f', 'g', 'h', 'é')",
        "''|'b'|'é,a'",
    ),
    ("date", "'2030-01-31'|'0000-00-00'|'9999-12-31'"),
    ("time", "'838:59:59'|'-00:00:01'|'07:05:00'"),
    ("time(1)", "'-00:00:00.1'|'-01:02:03.9'|'01:02:03.4'"),
    ("time(4)", "'-00:00:01.0001'|'10:00:00'"),
    ("time(6)", "'-838:59:58.999999'|'00:00:00.000001'"),
    (
        "datetime",
        "'2030-12-31 23:59:59'|'0000-00-00'|'1000-01-01'",
    ),
    ("datetime(3)", "'2030-01-31 12:00:00.05'"),
    ("datetime(6)", "'2030-01-31 12:00:00.000001'"),
    ("timestamp NULL", "'2028-02-29 23:59:59'|'0000-00-00'"),
    ("timestamp(5) NULL", "'2030-01-31 02:00:00.12345'"),
];
const MARIADB_TYPES: &[(&str, &str)] = &[
    (
        "uuid",
        "'6ccd780c-baba-1026-9564-5b8c656024db'|'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380000'|\
         '018f3b1e-7c00-7abc-8def-0123456789ab'|'00000000-0000-0000-0000-000000000000'",
    ),
    ("inet4", "'10.0.0.0'|'255.1.2.3'"),
    (
        "inet6",
        "'::'|'::1'|'2001:db8::'|'1:0:2:3:4:5:6:7'|'1:0:0:2:0:0:3:4'|'::ffff:1.2.3.4'|'::1.2.3.4'|'1:2:3:4:5:6:7:8'",
    ),
    ("json", "'{\"a\": 1}'"),
];
const ROWS: usize = 8;

fn each_value_is_spelt_as_a_query_gives_it(database: Database) {
    let shop = Shop::new(database);
    shop.sql("SET GLOBAL time_zone = '+05:45', GLOBAL sql_mode = ''");
    every_type(&shop);
    types_that_applications_spell_in_other_ways(&shop);
    every_character(&shop);
}

fn every_type(shop: &Shop) {
    let own = if shop.database.is_mariadb() {
        MARIADB_TYPES
    } else {
        &[]
    };
    let types = [TYPES, own].concat();
    let each = |text: &dyn Fn(usize, &str, &str) -> String| {
        let all = types.iter().enumerate();
        Vec::from_iter(all.map(|(n, (kind, values))| text(n, kind, values)))
    };
    let row = |row| {
        each(&|_, _, values| values.split('|').cycle().nth(row).unwrap().to_owned()).join(", ")
    };
    let insert = format!(
        "INSERT INTO `Every Type` VALUES ({})",
        Vec::from_iter((0..ROWS).map(row)).join("), (")
    );
    let columns = each(&|n, kind, _| format!("c{n} {kind}")).join(", ");
    shop.sql(&format!("CREATE TABLE `Every Type` ({columns}); {insert}"));
    let templates = each(&|n, _, _| format!("typed:{n}:{{C{n}:raw}}"));
    // Each template for a list costs a query, so each of those has several columns.
    let fields = each(&|n, _, _| format!("{{c{n}:raw}}"));
    let in_groups = |parts: &[String]| {
        let groups = parts.chunks(8).enumerate();
        Vec::from_iter(groups.map(|(n, group)| format!("product:group{n}:{}", group.join(":"))))
    };
    shop.set_rules(&format!(
        "[[table]]\nname = 'SHOP.every type'\nkeys = {templates:?}\nadmit = {:?}",
        in_groups(&fields)
    ));
    let (mut keys, mut listed) = (Vec::new(), Vec::new());
    for row in shop.database.sql("SELECT * FROM `Every Type`").lines() {
        let values = Vec::from_iter(row.split('\t').map(str::to_owned));
        keys.extend(each(&|n, _, _| format!("typed:{n}:{}", values[n])));
        listed.extend(in_groups(&values));
    }
    assert_eq!(keys.len(), ROWS * types.len());
    let keys = Vec::from_iter(keys.iter().map(String::as_str));

    let follower = shop.follow();
    assert_listed(shop, &listed);
    shop.assert_invalidates(
        "DELETE FROM `Every Type`",
        &keys,
        &["typed:6:16777215", "typed:2:-1"],
    );
    shop.assert_invalidates(&insert, &keys, &[]);
    shop.assert_invalidates(
        "INSERT INTO `Every Type` () VALUES ()",
        &["typed:1:null"],
        &["typed:1:"],
    );
    assert_eq!(follower.gaps(), 1);
    follower.stop();
}

#[track_caller]
fn assert_listed(shop: &Shop, keys: &[String]) {
    shop.wait_for_list();
    let mut client = shop.cache.servers()[0].client();
    for key in BTreeSet::from_iter(keys) {
        assert_eq!(
            client.call_args(&["CG.GET", key]).items()[0],
            "load",
            "{key}"
        );
    }
}

fn types_that_applications_spell_in_other_ways(shop: &Shop) {
    let insert = "INSERT INTO odd (padded, id, raw, flag, bits, price, place, more) VALUES
        (42, UNHEX('a0eebc999c0b4ef8bb6d6bb9bd380000'), 'Jk', 1, 0x4a6b, 1.5, POINT(1, 2), NULL)";
    shop.sql(&format!(
        "CREATE TABLE odd (place point, more {}, padded int(5) ZEROFILL, id binary(16), raw blob,
             flag bit(1), bits bit(15), price decimal(6, 2) ZEROFILL, twice int AS (2 * padded) VIRTUAL,
             kept int AS (3 * padded) STORED, unseen int DEFAULT 7 INVISIBLE, {}); {insert}",
        either(shop, "text COMPRESSED", "json"),
        either(shop, "UNIQUE (raw)", "INDEX ((padded + 1)), INDEX ((CAST(more AS UNSIGNED ARRAY)))"),
    ));
    let columns = [
        "padded", "id", "raw", "flag", "bits", "price", "twice", "kept", "unseen",
    ];
    let templates = columns.map(|column| format!("typed:{column}:{{{column}}}"));
    shop.set_rules(&format!(
        "[[table]]\nname = 'odd'\nkeys = {templates:?}\nadmit = ['product:{{padded}}:{{id}}:{{flag}}:{{bits}}:{{price}}']"
    ));
    let keys = "padded:42 id:a0eebc99-9c0b-4ef8-bb6d-6bb9bd380000 id:A0EEBC999C0B4EF8BB6D6BB9BD380000 \
                raw:Jk flag:true flag:1 bits:4a6b price:1.50 price:1.5 twice:84 kept:126 unseen:7";
    let keys = Vec::from_iter(keys.split(' ').map(|key| format!("typed:{key}")));
    let keys = Vec::from_iter(keys.iter().map(String::as_str));
    let follower = shop.follow();
    assert_listed(
        shop,
        &["product:42:a0eebc99-9c0b-4ef8-bb6d-6bb9bd380000:true:4a6b:1.5".into()],
    );
    let more = "UPDATE odd SET more = CONCAT('[', REPEAT('1,', 200), '2]')";
    for change in [more, "DELETE FROM odd", insert] {
        shop.assert_invalidates(change, &keys, &["typed:flag:false"]);
    }
    assert_eq!(follower.gaps(), 1);
    follower.stop();
}

/// Of the Basic Multilingual Plane. The server stores `?` for those that a character set lacks.
fn every_character(shop: &Shop) {
    let charsets = "latin1 latin2 cp1250 cp1251 gbk euckr cp932 ucs2 utf16 utf16le utf32 utf8mb3";
    let charsets = Vec::from_iter(charsets.split(' '));
    let each =
        |text: &dyn Fn(&str) -> String| Vec::from_iter(charsets.iter().map(|name| text(name)));
    let columns = each(&|name| format!("{name} text CHARSET {name}")).join(", ");
    let mut session = shop.database.session();
    session.sql(&format!(
        "CREATE TABLE words ({columns}); CREATE TABLE source (words text)"
    ));
    let characters =
        Vec::from_iter(('!'..='\u{ffff}').filter(|character| !"'\\".contains(*character)));
    for words in characters.chunks(2000) {
        session.sql(&format!(
            "INSERT INTO source VALUES ('{}')",
            String::from_iter(words)
        ));
    }
    let conversions = each(&|name| format!("CONVERT(words USING {name})")).join(", ");
    session.sql(&format!(
        "INSERT INTO words SELECT {conversions} FROM source"
    ));
    let templates = each(&|name| format!("{name}:{{{name}:raw}}"));
    shop.set_rules(&format!("[[table]]\nname = 'words'\nkeys = {templates:?}"));
    let rows = session.sql("SELECT * FROM words");
    let keys = rows
        .lines()
        .flat_map(|row| charsets.iter().zip(row.split('\t')));
    let keys = Vec::from_iter(keys.map(|(charset, words)| format!("{charset}:{words}")));
    let follower = shop.follow();
    shop.assert_invalidates(
        "DELETE FROM words",
        &Vec::from_iter(keys.iter().map(String::as_str)),
        &[],
    );
    assert_eq!(follower.gaps(), 1);
}
