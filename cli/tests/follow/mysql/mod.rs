//! What is particular to MySQL and MariaDB. A server is slow to start, so each test tells a long story.

/// Makes each function a test on MariaDB and one on MySQL. It is given a database with a log.
macro_rules! on_both {
    ($($story:ident),* $(,)?) => {$(
        mod $story {
            use cacheguard_harness::Database;

            #[test]
            fn on_mariadb() {
                super::$story(Database::mariadb_with_log());
            }

            #[test]
            fn on_mysql() {
                super::$story(Database::mysql_with_log());
            }
        }
    )*};
}

mod checks;
mod columns;
mod gaps;
mod positions;
mod races;
mod transactions;
mod visibility;

use crate::shop::Shop;

fn either<'a>(shop: &Shop, of_mariadb: &'a str, of_mysql: &'a str) -> &'a str {
    match shop.database.is_mariadb() {
        true => of_mariadb,
        false => of_mysql,
    }
}

/// Makes the table `number`, with `n` from 0 to 999.
fn add_numbers(shop: &Shop) {
    let rows = Vec::from_iter((0..1000).map(|n| format!("({n})"))).join(",");
    shop.sql(&format!(
        "CREATE TABLE number (n int); INSERT INTO number VALUES {rows}"
    ));
}
