//! What `--check` finds, and that its SQL mends it.

use cacheguard_harness::Database;

use crate::shop::Shop;

/// Asserts that the follower refuses to start, and gives the remedy.
#[track_caller]
fn refusal(shop: &Shop, line: &str, problem: &str) -> String {
    let made =
        "SELECT count(*) FROM pg_replication_slots UNION ALL SELECT count(*) FROM pg_publication";
    let before = shop.sql(made);
    shop.tool(line)
        .run()
        .exits(1)
        .says(problem)
        .never_says(Database::PASSWORD);
    assert_eq!((shop.sql(made), shop.redis("DBSIZE").int()), (before, 0));
    let found = shop
        .tool(&format!("{line} --check --json"))
        .run()
        .exits(3)
        .json();
    let mut findings = found["findings"].as_array().unwrap().iter();
    let finding = findings.find(|finding| finding["problem"].as_str().unwrap().contains(problem));
    finding.unwrap()["remedy"].as_str().unwrap().to_owned()
}

#[test]
fn a_server_as_it_is_installed_is_mended_by_the_lines_that_are_shown() {
    let mut shop = Shop::new(Database::postgres());
    for setting in [
        "max_replication_slots = 0",
        "synchronous_standby_names = '*'",
    ] {
        shop.sql(&format!("ALTER SYSTEM SET {setting}"));
    }
    shop.database.shut_down();
    shop.database.start_again(&[]);
    let problems = [
        "wal_level is replica",
        "no replication slot is free",
        "would wait for the follower",
    ];
    for remedy in problems.map(|problem| refusal(&shop, "", problem)) {
        shop.database.session().sql(&format!("{remedy}\nSELECT 1"));
    }
    shop.database.shut_down();
    shop.database.start_again(&[]);
    shop.tool("--check")
        .run()
        .ok()
        .says("max_slot_wal_keep_size")
        .says("can start");
}

#[test]
fn a_table_that_cannot_be_followed_is_refused() {
    let shop = Shop::postgres();
    shop.sql(
        "CREATE TABLE keyless (id int); CREATE TABLE late (id int PRIMARY KEY DEFERRABLE);
         CREATE TABLE keyed (id int PRIMARY KEY, owner int, twice int GENERATED ALWAYS AS (2 * id) STORED);
         CREATE UNLOGGED TABLE brief (id int PRIMARY KEY); CREATE VIEW cheap AS TABLE product;
         CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child () INHERITS (parent)",
    );
    for (table, column, problem, is_mended) in [
        (
            "nothing'; --",
            "id",
            "there is no table nothing'; --",
            false,
        ),
        (
            "other.product",
            "id",
            "there is no table other.product",
            false,
        ),
        (
            "product",
            "prize",
            "no column prize; it has id, category, price",
            false,
        ),
        ("cheap", "id", "is a view", false),
        ("keyed", "twice", "is generated", false),
        ("keyed", "owner", "lacks the old value of owner", true),
        ("keyless", "id", "every UPDATE and DELETE on it fails", true),
        ("late", "id", "every UPDATE and DELETE on it fails", true),
        ("parent", "id", "public.child has no primary key", true),
        ("brief", "id", "is unlogged", true),
    ] {
        shop.set_rules(&format!(
            "[[table]]\nname = \"{table}\"\nkeys = ['a:{{{column}}}']"
        ));
        let remedy = refusal(&shop, "", problem);
        if is_mended {
            shop.sql(&remedy);
            shop.tool("--check").run().ok();
        }
    }
}

#[test]
fn a_role_with_no_rights_gets_just_those_that_it_needs() {
    let mut shop = Shop::postgres();
    shop.sql(&format!(
        "CREATE ROLE \"The App\" LOGIN PASSWORD '{}'; ALTER TABLE product ENABLE ROW LEVEL SECURITY",
        Database::PASSWORD
    ));
    shop.database.url += "?user=The%20App";
    shop.sql(&refusal(&shop, "", "needs a role with REPLICATION"));
    let create = refusal(&shop, "", "the publication cacheguard_postgres is missing");
    shop.sql(&create.replace("public.product", "public.product WHERE (id > 1)"));
    shop.sql(&refusal(&shop, "", "leaves changes out"));
    for statement in [
        "ALTER ROLE \"The App\" BYPASSRLS;",
        "GRANT SELECT ON public.product TO \"The App\";",
    ] {
        refusal(&shop, "", statement);
        shop.sql(statement);
    }
    let follower = shop.follow();
    shop.assert_invalidates("DELETE FROM product", &["product:1"], &[]);
    follower.stop();
    shop.tool("--drop")
        .run()
        .ok()
        .says("Removed the slot")
        .says("DROP PUBLICATION cacheguard_postgres;");
}

#[test]
fn a_wrong_server_or_slot_is_refused() {
    let shop = Shop::postgres();
    let replica = shop.database.postgres_replica(&[]);
    refusal(
        &shop,
        &format!("--database {}", replica.url),
        "--database is a replica",
    );
    refusal(
        &shop,
        &format!("--database-replica {}", shop.database.url),
        "is not a standby",
    );
    shop.sql("SELECT pg_create_physical_replication_slot('cacheguard_postgres')");
    refusal(&shop, "", "is for another database or plugin");
    shop.tool("--drop")
        .run()
        .ok()
        .never_says("Removed the slot");
}
