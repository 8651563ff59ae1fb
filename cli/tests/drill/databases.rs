//! `--database`, against private instances of MariaDB and PostgreSQL.

use std::io;

use cacheguard_harness::{Database, wait_until};

use crate::{Drill, both, kill, under_plain};

/// A drill with a small pool: logging in is slow in a debug build.
fn drill(database: &Database, args: &[&str]) -> Drill {
    Drill::new(&[&["--database", &database.url, "--pool", "4"], args].concat())
}

fn drill_tables(database: &Database) -> u32 {
    let count =
        "SELECT count(*) FROM information_schema.tables WHERE table_name LIKE 'cacheguard%'";
    database.sql(count).trim().parse().unwrap()
}

fn runs_in_a_table_of_its_own(database: &Database, kind: &str) {
    let url = database.url.as_str();
    // Somebody's data, under the name that the drill would most likely collide with.
    database.sql("CREATE TABLE cacheguard_drill (id BIGINT)");
    database.sql("INSERT INTO cacheguard_drill VALUES (7)");

    let report = drill(
        database,
        &[
            "--json",
            "--only",
            "race,cold-start,composed-pages,price-change",
        ],
    )
    .run()
    .kept();
    assert_eq!(report["setup"]["database"], kind);
    assert_eq!(both(&report, "wrong_answers"), (20, 0));
    drill(
        database,
        &["--json", "--only", "penetration", "--delay", "0"],
    )
    .run()
    .kept();
    assert_eq!(drill_tables(database), 1);

    let interrupted = drill(database, &[]).run_and(|drill, _| {
        assert_eq!(drill_tables(database), 2);
        assert!(kill(&format!("-INT -{drill}")));
    });
    assert_eq!(interrupted.code, Some(130), "{}", interrupted.stderr);
    assert!(!interrupted.stderr.contains(Database::PASSWORD));
    assert!(interrupted.stderr.contains("Leaving out sql-change"));
    drill(database, &["--only", "sql-change"])
        .run()
        .assert_refused("cannot follow the database");

    // Nobody reads the progress, as after `2>&1 | head -1`.
    let mut unread = drill(database, &["--json", "--only", "breakdown"]);
    unread.command.stderr(io::pipe().unwrap().1);
    unread.run().kept();

    let refused = Drill::new(&["--database", &url.replace(Database::PASSWORD, "mistaken")]).run();
    refused.assert_refused(&format!("cannot connect to {kind}"));
    assert!(!refused.stderr.contains("mistaken"), "{}", refused.stderr);
    Drill::new(&["--database", url, "--pool", "32"])
        .run()
        .assert_refused("lower --pool");

    assert_eq!(drill_tables(database), 1);
    assert_eq!(database.sql("SELECT id FROM cacheguard_drill"), "7\n");
}

#[test]
fn the_drill_runs_on_mariadb_in_a_table_of_its_own() {
    runs_in_a_table_of_its_own(&Database::mariadb(), "MySQL");
}

#[test]
fn the_drill_runs_on_postgresql_in_a_table_of_its_own() {
    runs_in_a_table_of_its_own(&Database::postgres(), "PostgreSQL");
}

fn prices_changed_in_sql_are_followed(database: &Database) {
    let report = drill(database, &["--json", "--only", "sql-change"]);
    let report = report.run().kept();
    assert_eq!(both(&report, "wrong_answers"), (20, 0));
    assert_eq!(both(&report, "queries"), (40, 60));
    assert_eq!(under_plain(&report, "queries"), 60);
}

#[test]
fn the_sql_change_follows_mariadb_and_needs_a_server() {
    prices_changed_in_sql_are_followed(&Database::mariadb_with_log());
    Drill::new(&["--only", "sql-change"])
        .run()
        .assert_refused("give --database");
}

#[test]
fn the_sql_change_leaves_no_slot_in_postgresql_even_after_ctrl_c() {
    let database = Database::postgres_with(&["--wal_level=logical"]);
    prices_changed_in_sql_are_followed(&database);
    let left =
        "SELECT pubname FROM pg_publication UNION SELECT slot_name FROM pg_replication_slots";
    assert_eq!(database.sql(left), "");

    // With one connection and slow queries, each follower lives for seconds.
    let slow = ["--only", "sql-change", "--pool", "1", "--delay", "50"];
    let drill = Drill::new(&[&["--database", &database.url], &slow[..]].concat());
    let interrupted = drill.run_and(|drill, _| {
        let active = "SELECT active FROM pg_replication_slots";
        wait_until("it follows", || database.sql(active) == "t\n");
        assert!(kill(&format!("-INT -{drill}")));
    });
    assert_eq!(interrupted.code, Some(130), "{}", interrupted.stderr);
    assert!(!interrupted.stderr.contains("left behind"));
    assert_eq!(
        (database.sql(left), drill_tables(&database)),
        (String::new(), 0)
    );
}

#[test]
fn a_table_that_cannot_be_dropped_is_named() {
    let database = Database::postgres();
    drill(&database, &[])
        .run_and(|_, _| drop(database))
        .assert_refused("run `DROP TABLE cacheguard_drill_");
}
