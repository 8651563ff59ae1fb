//! `cacheguard follow` on each database: its delay, its rate, and one huge transaction.

mod follower;
mod huge;
mod latency;
mod peer;
mod rate;

use cacheguard_harness::Database;

use crate::setup::Setup;
use crate::table::Table;

/// At full scale. The huge transaction has ten rows for each.
const PRODUCTS: usize = 1_000_000;
/// The ids of [`crate::workload::key`] begin here.
const FIRST_ID: usize = 10_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Postgres,
    MariaDb,
    MySql,
}

/// A database with the table `product`.
struct Shop {
    kind: Kind,
    database: Database,
    products: usize,
}

/// One database's cell in each row of the table.
type Column = Vec<(String, String)>;

pub fn run(setup: &Setup) {
    let kinds = [
        ("PostgreSQL", Kind::Postgres),
        ("MariaDB", Kind::MariaDb),
        ("MySQL", Kind::MySql),
    ];
    let columns = kinds.map(|(name, kind)| {
        eprintln!("==> Following {name}");
        let shop = Shop::open(kind, PRODUCTS * setup.percent / 100);
        [latency::measure, rate::measure, huge::measure].map(|measure| measure(setup, &shop))
    });
    let title = format!("into {}", setup.preferring("Redis 8").name);
    for part in 0..columns[0].len() {
        let table = Table::new(&title, kinds.map(|(name, _)| name));
        for (row, (title, _)) in columns[0][part].iter().enumerate() {
            table.row(
                title,
                columns.iter().map(|column| column[part][row].1.clone()),
            );
        }
    }
}

impl Shop {
    fn open(kind: Kind, products: usize) -> Self {
        let room = ["--innodb-buffer-pool-size=2G", "--max-connections=64"];
        let database = match kind {
            Kind::Postgres => Database::postgres_with(&[
                "--wal_level=logical",
                "--shared_buffers=1GB",
                "--max_wal_size=8GB",
                "--max_connections=64",
                "--autovacuum=off",
            ]),
            Kind::MariaDb => Database::mariadb_with(&[&Database::MARIADB_LOG[..], &room].concat()),
            Kind::MySql => {
                let redo = ["--innodb-redo-log-capacity=2G"];
                Database::mysql_with(&[&Database::MYSQL_LOG[..], &room, &redo].concat())
            }
        };
        let digits = Vec::from_iter((0..10).map(|digit| format!("({digit})"))).join(",");
        let places = Vec::from_iter((0..6).map(|place| format!("digit d{place}"))).join(",");
        let sum = (0..6).map(|place| format!("{} * d{place}.n", 10usize.pow(place)));
        let sum = Vec::from_iter(sum).join(" + ");
        database.sql(&format!(
            "CREATE TABLE digit (n INT);
             INSERT INTO digit VALUES {digits};
             CREATE TABLE product (id BIGINT PRIMARY KEY, category_id INT, name VARCHAR(40), cents INT);
             INSERT INTO product
                 SELECT {FIRST_ID} + n, 1000000 + n % 1000, CONCAT('The product number ', n), 100
                 FROM (SELECT {sum} AS n FROM {places}) numbers WHERE n < {products} ORDER BY n"
        ));
        if kind == Kind::Postgres {
            database.sql("ALTER TABLE product REPLICA IDENTITY FULL; ANALYZE product");
        }
        Self {
            kind,
            database,
            products,
        }
    }
}
