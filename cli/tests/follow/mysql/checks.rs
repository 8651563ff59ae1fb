//! What `--check` finds, and that its SQL mends it.

use std::net::TcpListener;

use cacheguard_harness::Database;

use super::either;
use crate::certificates::Certificates;
use crate::follower::Follower;
use crate::run::Tool;
use crate::shop::{RULES, Shop};

on_both!(a_user_needs_only_the_privileges_that_are_shown_and_may_need_tls);

fn tool(shop: &Shop, url: &str, line: &str) -> Tool {
    shop.tool(line).env("CACHEGUARD_DATABASE", url)
}

/// Asserts that the follower refuses to start, and gives the remedy of each problem.
#[track_caller]
fn refusals<const N: usize>(shop: &Shop, url: &str, problems: [&str; N]) -> [String; N] {
    let refused = tool(shop, url, "").run().exits(1);
    refused.says(problems[0]).never_says(Database::PASSWORD);
    assert_eq!(shop.redis("DBSIZE"), 0);
    let found = tool(shop, url, "--check --json").run().exits(3).json();
    problems.map(|problem| {
        let mut findings = found["findings"].as_array().unwrap().iter();
        let finding =
            findings.find(|finding| finding["problem"].as_str().unwrap().contains(problem));
        let finding = finding.unwrap_or_else(|| panic!("no {problem:?} in {found}"));
        finding["remedy"].as_str().unwrap().to_owned()
    })
}

/// Restarts the server with the lines for my.cnf as its arguments.
fn restart_with(shop: &mut Shop, remedy: &str) {
    let settings = remedy.lines().filter(|line| line.contains(" = "));
    let arguments = Vec::from_iter(settings.map(|line| format!("--{}", line.replace(" = ", "="))));
    shop.database.kill();
    (shop.database).start_again(&Vec::from_iter(arguments.iter().map(String::as_str)));
}

#[test]
fn mariadb_as_it_is_installed_is_mended_by_the_lines_that_are_shown() {
    let mut shop = Shop::new(Database::mariadb());
    let url = shop.database.url.replace("mysql:", "mariadb:");
    let [lines] = refusals(&shop, &url, ["the binary log is off"]);
    restart_with(&mut shop, &lines);
    tool(&shop, &url, "--check").run().ok().never_says("note");

    shop.sql(
        "SET GLOBAL binlog_format = DEFAULT, GLOBAL binlog_row_metadata = DEFAULT,
             GLOBAL binlog_expire_logs_seconds = 0, GLOBAL mysql56_temporal_format = OFF;
         ALTER TABLE product ADD changed datetime(3)",
    );
    let problems = [
        "binlog_format is MIXED",
        "binlog_row_metadata is NO_LOG",
        "never expires",
        "MariaDB 5",
    ];
    for remedy in refusals(&shop, &url, problems) {
        shop.sql(&remedy);
    }
    tool(&shop, &url, "--check").run().ok().never_says("note");

    restart_with(&mut shop, "binlog_do_db = blog");
    let [lines] = refusals(&shop, &url, ["leaves out the schema shop"]);
    restart_with(&mut shop, &lines);
    tool(&shop, &url, "--check")
        .run()
        .ok()
        .says("leaves out some schemas");

    // A switchover makes it a replica. Any primary will do, even one that never answers.
    let mut follower = shop.follow();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    shop.sql(&format!(
        "CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {port}; START SLAVE"
    ));
    follower.says("has become a replica");
    follower.stop();
    shop.redis("FLUSHALL");
    let [lines] = refusals(&shop, &url, ["does not log what it replicates"]);
    restart_with(&mut shop, &lines);
    tool(&shop, &url, "--check").run().ok();
}

#[test]
fn mysql_with_the_defaults_of_version_8_is_mended_with_no_restart() {
    let shop = Shop::new(Database::mysql_with(&[
        "--gtid-mode=OFF",
        "--enforce-gtid-consistency=OFF",
    ]));
    shop.sql("SET GLOBAL binlog_row_image = MINIMAL");
    let problems = [
        "gtid_mode is OFF",
        "binlog_row_metadata is MINIMAL",
        "binlog_row_image is MINIMAL",
    ];
    for remedy in refusals(&shop, &shop.database.url, problems) {
        shop.sql(&remedy);
    }
    let mut follower = shop.follow();
    shop.assert_invalidates("DELETE FROM product WHERE id = 1", &["product:1"], &[]);

    shop.sql("SET GLOBAL gtid_mode = ON_PERMISSIVE; SET GLOBAL gtid_mode = OFF_PERMISSIVE");
    shop.sql("DELETE FROM product WHERE id = 2");
    follower
        .says("will try again")
        .says("gtid_mode is OFF_PERMISSIVE");
    let mend = "SET GLOBAL gtid_mode = ON_PERMISSIVE; SET GLOBAL gtid_mode = ON";
    shop.fill(&["product:2"]);
    shop.sql(mend);
    follower.says("A gap").says("following");
    assert_eq!(shop.hits(&["product:2"]), [""; 0]);
}

fn a_user_needs_only_the_privileges_that_are_shown_and_may_need_tls(database: Database) {
    let mut shop = Shop::new(database);
    tables_and_columns_that_cannot_be_followed_are_refused(&shop);

    let files = Certificates::new();
    let file = |name: &str| files.0.path().join(name);
    (shop.database).restart_with_tls(&file("node.pem"), &file("node.key"), &file("ca.pem"));
    let account = "`cache``keeper`@`%`";
    shop.sql(&format!(
        "CREATE USER {account} IDENTIFIED BY '{}' REQUIRE SSL;
         GRANT SELECT ON bell TO {account};
         CREATE TABLE category (id int PRIMARY KEY); INSERT INTO category VALUES (10), (20), (30);
         ALTER TABLE product ADD FOREIGN KEY (category) REFERENCES category (id) ON UPDATE CASCADE;
         SET GLOBAL sql_mode = 'ANSI,NO_BACKSLASH_ESCAPES', GLOBAL autocommit = 0,
             GLOBAL sql_quote_show_create = 0, GLOBAL sql_select_limit = 1",
        Database::PASSWORD
    ));
    let login = shop.database.url.replace("shop:", "cache%60keeper:");
    let url = format!(
        "{login}?sslmode=verify-full&sslrootcert={}",
        file("ca.pem").display()
    );
    let unencrypted = format!("{login}?sslmode=disable");
    tool(&shop, &unencrypted, "")
        .run()
        .exits(1)
        .says("cannot connect");

    let [log, table] = refusals(
        &shop,
        &url,
        ["may not read the binary log", "no table shop.product"],
    );
    shop.sql(&format!(
        "GRANT REPLICATION CLIENT ON *.* TO {account};\n{table}"
    ));
    assert_eq!(
        refusals(&shop, &url, ["may not read the binary log"]),
        [&*log]
    );
    shop.sql(&log);
    let logs_cascades = "SHOW VARIABLES LIKE 'innodb_native_foreign_keys'";
    if shop.sql(logs_cascades).is_empty() {
        let [parent] = refusals(&shop, &url, ["foreign keys of shop.category"]);
        shop.sql(&parent);
    }
    let _follower = Follower::spawn(tool(&shop, &url, "")).ready();
    shop.sql("SET GLOBAL autocommit = 1");
    shop.wait_for_list();
    assert_eq!(shop.status("product:3"), "ask");
    // The follower's connections must hold no lock that this would wait for.
    let change = "SET lock_wait_timeout = 30; ALTER TABLE product ADD note text; DELETE FROM product WHERE id = 1";
    shop.assert_invalidates(change, &["product:1"], &["product:2"]);
}

fn tables_and_columns_that_cannot_be_followed_are_refused(shop: &Shop) {
    shop.sql(&format!(
        "CREATE VIEW cheap AS SELECT * FROM product;
         CREATE TABLE `it's\\` (place point, seen timestamp NULL, name varchar(9) CHARSET big5, more {});
         CREATE TABLE sheet (id int NOT NULL) ENGINE = CSV;
         INSERT INTO mysql.time_zone VALUES (1, 'N'); INSERT INTO mysql.time_zone_name VALUES ('Ours', 1);
         INSERT INTO mysql.time_zone_transition_type VALUES (1, 0, 3600, 0, 'OURS');
         SET GLOBAL time_zone = 'Ours'",
        either(shop, "text COMPRESSED", "json")
    ));
    shop.set_rules(
        r#"[[table]]
           name = "prodcut"
           keys = ["a:{id}"]
           [[table]]
           name = "cheap"
           keys = ["b:{id}"]
           [[table]]
           name = "product"
           keys = ["c:{sku}"]
           [[table]]
           name = "it's\\"
           keys = ["d:{place}", "e:{more}", "f:{name}", "h:{seen}"]
           [[table]]
           name = "sheet"
           keys = ["g:{id}"]"#,
    );
    let url = &shop.database.url;
    let problems = [
        "no table shop.prodcut",
        "shop.cheap is a view",
        "no column sku, only id, category, price",
        "place is point",
        ".more is ",
        "name is in big5",
        "the engine CSV",
        "seen is a TIMESTAMP",
    ];
    refusals(shop, url, problems);
    let with_zone = tool(shop, &format!("{url}?timezone=%2B08:00"), "--check");
    with_zone.run().exits(3).never_says("TIMESTAMP");
    shop.set_rules(RULES);
    refusals(
        shop,
        url.strip_suffix("/shop").unwrap(),
        ["product has no schema"],
    );
}
