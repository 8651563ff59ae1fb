//! What is particular to PostgreSQL.

mod checks;
mod columns;
mod gaps;
mod races;
mod server;

use cacheguard_harness::Database;

use crate::shop::Shop;

pub fn database(arguments: &[&str]) -> Database {
    Database::postgres_with(&[&["--wal_level=logical"], arguments].concat())
}

/// How far the slot has let go of the log.
pub fn confirmed(shop: &Shop) -> u64 {
    let place = shop.sql("SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots");
    place.parse().unwrap()
}
