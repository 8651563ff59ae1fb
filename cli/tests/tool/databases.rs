//! `warm` and `invalidate` on real databases: by `--query`, and through each one's own exports.

use cacheguard_harness::{Database, Server, wait_until};

use crate::run::{Outcome, Tool, tool};

/// Each is changed by one export or another.
const IDS: [&str; 5] = [r"CORP\alice", r"CORP\tom", "pipe-3\"x4", "商品7", "😀"];

struct Shop {
    server: Server,
    url: String,
}

impl Shop {
    fn new(url: &str) -> Self {
        let (server, url) = (Server::start(), url.to_owned());
        Self { server, url }
    }

    fn query(&self, line: &str, sql: &str) -> Tool {
        tool(&self.server, line).args(["--database", &self.url, "--query", sql])
    }

    fn export(&self, options: &str, command: Vec<String>) -> Outcome {
        let line = format!("{WARM} {options} --");
        tool(&self.server, &line).args(command).run()
    }

    /// Checks that the list has these ids and no others, and removes it.
    #[track_caller]
    fn assert_built(&self, outcome: Outcome, ids: &[&str]) {
        outcome.ok();
        let mut client = self.server.client();
        for id in ids {
            assert_eq!(client.call_args(&["CG.BF.EXISTS", "ids", id]), 1, "{id}");
        }
        assert_eq!(client.call("CG.BF.CARD ids"), ids.len() as i64);
        assert_eq!(client.call("DEL ids"), 1);
    }

    #[track_caller]
    fn assert_reads(&self, sql: &str, ids: &[&str]) {
        self.assert_built(self.query(WARM, sql).run(), ids);
    }

    #[track_caller]
    fn assert_refuses(&self, sql: &str, cause: &str) {
        let refused = self.query(WARM, sql).run().exits(1);
        refused.says("nothing was committed").says(cause);
        assert_eq!(self.server.client().call("EXISTS ids"), 0);
    }
}

const WARM: &str = "warm ids --rate 0.000001 --capacity 100";

/// The table `item` has [`IDS`] and a null. `numbers` gives the rows `n` from 1 to 3,000.
fn warms_and_invalidates(shop: &Shop, numbers: &str) {
    shop.assert_reads("SELECT id FROM item", &IDS);
    shop.assert_refuses("SELECT id, id FROM item", "one column, not 2");
    shop.assert_refuses("SELECT id FROM nowhere", "nowhere");
    shop.assert_refuses("SELECT id FROM item WHERE 1 = 0", "no ids");
    shop.assert_refuses("DELETE FROM item", "the query failed");
    shop.assert_refuses("SELECT 'a\nb'", r"row 1: 'a\nb' has a line break");

    let all = format!("SELECT n FROM {numbers}");
    shop.query("warm many --bitmap", &all)
        .run()
        .ok()
        .says("3,000 ids");
    let mut client = shop.server.client();
    assert_eq!(client.call("CG.BF.CARD many"), 3000);

    for key in [IDS[0], IDS[3], "2500", "2501"] {
        assert_eq!(client.call_args(&["CG.SET", key, "v", "TAGS", key]), "OK");
    }
    let keys = tool(&shop.server, "invalidate --query").arg("SELECT id FROM item");
    let keys = keys.env("CACHEGUARD_DATABASE", &shop.url).run();
    keys.ok().says("5 keys, 2 of them cached");
    let tags = shop.query("invalidate --tags", &format!("{all} WHERE n <= 2500"));
    tags.run().ok().says("2,500 tags");
    let statuses = ["2500", "2501"].map(|key| crate::run::status(&mut client, key));
    assert_eq!(statuses, ["load", "hit"]);
    shop.query("invalidate", &format!("{all} WHERE n < 0"))
        .run()
        .ok()
        .says("found none");
}

fn fill(database: &Database, backslash: &str) {
    let rows = IDS.map(|id| format!("('{}')", id.replace('\\', backslash)));
    database.sql("CREATE TABLE item (id VARCHAR(40))");
    database.sql(&format!(
        "INSERT INTO item VALUES {}, (NULL)",
        rows.join(",")
    ));
}

#[test]
fn mariadb_is_read_by_a_query_and_by_its_exports() {
    let database = Database::mariadb();
    fill(&database, r"\\");
    let shop = Shop::new(&database.url);
    warms_and_invalidates(&shop, "(SELECT seq AS n FROM seq_1_to_3000) AS numbers");
    database.sql(
        "CREATE TABLE kinds (padded INT(5) ZEROFILL, big BIGINT UNSIGNED, raw BINARY(2),
                             wide DECIMAL(8) ZEROFILL, bits BIT(8));
         INSERT INTO kinds VALUES (42, 18446744073709551615, 0xff00, 42, 7)",
    );
    shop.assert_reads("SELECT padded FROM kinds", &["42"]);
    shop.assert_reads("SELECT big FROM kinds", &["18446744073709551615"]);
    shop.assert_reads("SELECT @@time_zone", &["SYSTEM"]);
    shop.assert_refuses("SELECT raw FROM kinds", "is binary");
    shop.assert_refuses("SELECT bits FROM kinds", "is binary");
    shop.assert_reads("SELECT wide FROM kinds", &["42"]);
    shop.assert_reads("SELECT 0.5", &["0.5"]);
    shop.assert_refuses("SELECT 1e15", "several spellings");
    shop.assert_refuses("SELECT 1001.00", "several spellings");
    shop.assert_refuses("TRUNCATE item", "READ ONLY");

    let with_charset = |name| {
        let url = format!("{}?charset={name}", database.url);
        let query = ["--database", &url, "--query", "SELECT id FROM item"];
        tool(&shop.server, WARM).args(query).run()
    };
    shop.assert_built(with_charset("utf8"), &IDS);
    with_charset("latin1").exits(1).says("charset=latin1");

    let select = "SELECT id FROM item WHERE id IS NOT NULL";
    shop.export("", database.client(select))
        .exits(1)
        .says("--escaped");
    shop.assert_built(shop.export("--escaped", database.client(select)), &IDS);
    // What the client chooses when LANG is not set.
    let latin = database.client(&format!("SET NAMES latin1; {select}"));
    shop.export("--escaped", latin)
        .exits(1)
        .says("'??7'")
        .says("utf8mb4");

    let file = database.path("export");
    database.sql(&format!("SELECT 'x', id FROM item INTO OUTFILE '{file}'"));
    let warm = |options| tool(&shop.server, &format!("{WARM} {file} -c 2 {options}")).run();
    warm("").exits(1).says("--escaped");
    shop.assert_built(warm("--escaped"), &IDS);
}

#[test]
fn no_setting_of_mariadb_shortens_a_list() {
    let database = Database::mariadb();
    database.sql(
        "SET GLOBAL sql_select_limit = 2, max_recursive_iterations = 2, group_concat_max_len = 4, \
         max_error_count = 0",
    );
    let shop = Shop::new(&database.url);
    shop.assert_reads("SELECT seq FROM seq_1_to_3", &["1", "2", "3"]);
    shop.assert_reads("SELECT seq FROM seq_1_to_3 LIMIT 1", &["1"]);
    shop.assert_reads("SELECT seq FROM seq_1_to_3 WHERE seq = '2nd'", &["2"]);
    for cut in [
        "WITH RECURSIVE c(n) AS (SELECT 1 UNION SELECT n + 1 FROM c WHERE n < 9) SELECT n FROM c",
        "SELECT GROUP_CONCAT(seq) FROM seq_1_to_9",
        "SELECT seq FROM seq_1_to_90 LIMIT ROWS EXAMINED 5",
    ] {
        shop.assert_refuses(cut, "cut the result short");
    }
    let noisy = "SELECT seq FROM seq_1_to_70000 WHERE CONCAT(seq, 'th') = 7";
    shop.assert_refuses(noisy, "too many to tell");
}

#[test]
fn no_setting_of_postgresql_shortens_a_list() {
    let database = Database::postgres();
    database.sql(&format!(
        "CREATE TABLE item AS SELECT generate_series(1, 3) AS id;
         ALTER TABLE item ENABLE ROW LEVEL SECURITY;
         CREATE POLICY only_one ON item USING (id = 1);
         CREATE ROLE clerk LOGIN PASSWORD '{}' IN ROLE pg_read_all_data;
         ALTER ROLE clerk SET gin_fuzzy_search_limit = 1",
        Database::PASSWORD
    ));
    let shop = Shop::new(&database.url.replace("shop:", "clerk:"));
    shop.assert_refuses("SELECT id FROM item", "BYPASSRLS");
    shop.assert_reads("SET LOCAL row_security = on; SELECT id FROM item", &["1"]);
    shop.assert_reads("SHOW gin_fuzzy_search_limit", &["0"]);
}

#[test]
fn postgresql_is_read_by_a_query_and_by_its_exports() {
    let database = Database::postgres();
    fill(&database, r"\");
    let shop = Shop::new(&database.url);
    warms_and_invalidates(&shop, "generate_series(1, 3000) AS n");
    let uuid = "0b9e6a1c-5f0e-4c57-9d0e-3a1f6c2b7d88";
    shop.assert_reads(&format!("SELECT '{uuid}'::uuid"), &[uuid]);
    shop.assert_reads("SELECT 1e20::numeric", &["100000000000000000000"]);
    shop.assert_refuses("SELECT 'a'::bytea", "encode(");
    shop.assert_refuses("SELECT 1e15::float8", "several spellings");
    shop.assert_refuses("SELECT 1001::numeric(10, 2)", "several spellings");
    let padded = "SELECT 'abc'::char(5)";
    shop.assert_refuses(padded, "RTRIM()");
    let verbatim = shop.query(WARM, padded).arg("--verbatim").run();
    shop.assert_built(verbatim, &["abc  "]);
    let copy = shop.query(WARM, "COPY item TO STDOUT").run();
    copy.exits(1).says("the SELECT alone");
    shop.assert_refuses(
        "SELECT n + 0 / (50000 - n) FROM generate_series(1, 50000) n",
        "by zero",
    );

    let copy = |options| database.client(&format!("COPY item TO STDOUT {options}"));
    shop.export("", copy("")).exits(1).says("--escaped");
    shop.assert_built(shop.export("--escaped", copy("")), &IDS);
    shop.assert_built(shop.export("--column 1 --verbatim", copy("CSV")), &IDS);
    let one = database.client("COPY (SELECT id FROM item WHERE id LIKE 'p%') TO STDOUT CSV");
    shop.assert_built(shop.export("", one), &[IDS[2]]);

    let wrong = database.url.replace(Database::PASSWORD, "mistaken");
    let refused = tool(&shop.server, "warm ids --query 1 --database")
        .arg(wrong)
        .run();
    refused
        .exits(1)
        .says("cannot connect to PostgreSQL")
        .never_says("mistaken");
}

#[test]
fn rows_are_used_as_they_arrive_and_a_database_that_dies_commits_nothing() {
    let database = Database::postgres();
    let shop = Shop::new(&database.url);
    let endless = "SELECT n FROM generate_series(1, 60000) n WHERE n < 60000 OR pg_sleep(600 + 0 * n) IS NULL";
    let warm = shop.query("warm ids", endless).spawn();
    let invalidate = shop.query("invalidate --tags", endless).spawn();
    let mut client = shop.server.client();
    wait_until("both have sent rows", || {
        ["cmdstat_cg.bf.bulkadd", "cmdstat_cg.invalidate"]
            .iter()
            .all(|name| client.info(name).is_some())
    });
    invalidate
        .stop_with("INT")
        .exits(130)
        .says("run this again");
    drop(database);
    warm.finish().exits(1).says("nothing was committed");
    assert_eq!(client.call("EXISTS ids"), 0);
}

#[test]
fn sqlite_is_read_by_a_query() {
    let dir = tempfile::TempDir::new().unwrap();
    let url = format!("sqlite:{}/shop.db", dir.path().display());
    let shop = Shop::new(&url);
    shop.assert_refuses("SELECT 1", "cannot connect to SQLite");

    let rows = IDS.map(|id| format!("('{id}')")).join(",");
    let fill = format!(
        "CREATE TABLE item (id TEXT); INSERT INTO item VALUES {rows}, (NULL);
         CREATE VIEW numbers AS WITH c(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM c LIMIT 3000) SELECT n FROM c"
    );
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    runtime.unwrap().block_on(async {
        use sqlx::{Connection, Executor, SqliteConnection};
        let mut file = SqliteConnection::connect(&format!("{url}?mode=rwc"))
            .await
            .unwrap();
        file.execute(fill.as_str()).await.unwrap();
    });
    warms_and_invalidates(&shop, "numbers");
    shop.assert_refuses("SELECT 1001.0", "several spellings");
}
