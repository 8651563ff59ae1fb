//! A commit that is in the log, but that readers do not see yet.

use cacheguard_harness::{Database, wait_until};

use super::either;
use crate::follower::Follower;
use crate::shop::Shop;

on_both!(nothing_is_invalidated_until_the_primary_shows_the_commit);

const CHANGE: &str = "UPDATE product SET price = price + 1 WHERE id = 1";

/// With no replica to confirm it, a commit stays between the log and the tables until `meanwhile` ends.
fn hold(shop: &Shop, statements: &str, meanwhile: impl FnOnce()) {
    let side = either(shop, "rpl_semi_sync_master", "rpl_semi_sync_source");
    shop.sql(&format!(
        "SET GLOBAL {side}_wait_point = AFTER_SYNC, GLOBAL {side}_timeout = 600000, GLOBAL {side}_enabled = ON"
    ));
    let mut writer = shop.database.session();
    writer.send(statements);
    let waiting = format!("SHOW GLOBAL STATUS LIKE '{side}_wait_sessions'");
    wait_until("the commit waits", || shop.sql(&waiting).ends_with('1'));
    meanwhile();
    shop.sql(&format!("SET GLOBAL {side}_enabled = OFF"));
    writer.read().unwrap();
}

/// Returns once the follower has been told more than once that the commit is not visible.
fn wait_until_it_waits(shop: &Shop) {
    let asks = "SELECT COUNT(*) > 2 FROM mysql.general_log WHERE argument RLIKE '^SELECT (WAIT_FOR|@@global.gtid_owned)|^SHOW STATUS LIKE'";
    shop.sql("SET sql_log_bin = 0; TRUNCATE mysql.general_log; SET GLOBAL log_output = 'TABLE', GLOBAL general_log = ON");
    wait_until("the follower waits", || shop.sql(asks) == "1");
    shop.sql("SET GLOBAL general_log = OFF");
}

fn nothing_is_invalidated_until_the_primary_shows_the_commit(database: Database) {
    let shop = Shop::new(database);
    if !shop.database.is_mariadb() {
        shop.sql("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'");
    }
    let assert_waits = |statements: &str, follower: &mut Option<Follower>| {
        shop.fill(&["product:1"]);
        hold(&shop, statements, || {
            follower.get_or_insert_with(|| shop.spawn(""));
            wait_until_it_waits(&shop);
            assert_eq!(shop.hits(&["product:1"]), ["product:1"], "{statements}");
        });
        wait_until("it is invalidated", || shop.hits(&["product:1"]).is_empty());
        shop.catch_up();
    };
    // The first start takes its position after the commit, which its gap must cover.
    let mut follower = None;
    assert_waits(CHANGE, &mut follower);
    assert_waits(CHANGE, &mut follower);

    shop.sql(&format!(
        "XA START 'a'; {CHANGE}; XA END 'a'; XA PREPARE 'a'"
    ));
    shop.catch_up();
    assert_waits("XA COMMIT 'a'", &mut follower);

    // This commit fills its file, so the next file exists before the commit is visible.
    shop.sql("CREATE TABLE filler (words text); SET GLOBAL max_binlog_size = 4096");
    let filling = format!("BEGIN; {CHANGE}; INSERT INTO filler VALUES (REPEAT('x', 5000)); COMMIT");
    assert_waits(&filling, &mut follower);
    assert_eq!(follower.unwrap().gaps(), 1);
}
