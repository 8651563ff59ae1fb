//! How big each disaster is.

use anyhow::{Context, Result, ensure};
use rlimit::Resource;

use crate::text::note;

/// The fewest readers that show anything: four times the cold start's ceiling.
const FEWEST_READERS: u64 = 64;

/// Descriptors for the standard streams, the runtime, the writers' connections and the 32 that
/// Redis reserves for itself.
const SPARE_FILES: u64 = 64;

/// A SQLite connection opens the database, its log and the log's index.
const FILES_PER_DATABASE_CONNECTION: u64 = 3;

pub struct Size {
    pub products: u64,
    /// The most connections that any disaster opens.
    pub breakdown_readers: u64,
    /// Connections where readers read at full speed.
    pub readers: u64,
    pub absent_reads: u64,
    pub avalanche_keys: u64,
    pub race_keys: u64,
    pub cold_keys: u64,
    pub outage_keys: u64,
    pub pages: u64,
    /// The slow database's requests for cached pages, for each that is for a cold one.
    pub cached_per_cold_page: u64,
    /// How long the database is well before it slows down.
    pub usual_seconds: u64,
    pub slow_seconds: u64,
    pub searches: u64,
    pub restart_keys: u64,
    /// As many other products are cached, and keep their price.
    pub repriced: u64,
}

impl Size {
    pub fn new(percent: u64) -> Self {
        let scaled = |full: u64| full * percent / 100;
        Self {
            products: scaled(100_000),
            breakdown_readers: scaled(5_000).max(FEWEST_READERS),
            readers: scaled(200).max(FEWEST_READERS),
            absent_reads: scaled(100_000),
            avalanche_keys: scaled(20_000),
            race_keys: scaled(1_000),
            cold_keys: scaled(5_000),
            outage_keys: scaled(100),
            // Four times their ceiling.
            pages: scaled(100).max(24),
            cached_per_cold_page: scaled(19).max(1),
            usual_seconds: scaled(5).max(1),
            // As long as a slow query, which is enough to occupy every worker.
            slow_seconds: scaled(5).max(2),
            searches: scaled(1_000),
            restart_keys: scaled(2_000),
            repriced: scaled(1_000),
        }
    }

    /// Raises the open-file limit, which the server inherits. If the hard limit is too low, says
    /// so and opens fewer connections.
    pub fn within_open_file_limit(mut self, pool: u32) -> Result<Self> {
        let overhead = SPARE_FILES + FILES_PER_DATABASE_CONNECTION * u64::from(pool);
        let wanted = self.breakdown_readers + overhead;
        let limit = rlimit::increase_nofile_limit(wanted)
            .or_else(|_| Resource::NOFILE.get_soft())
            .context("cannot read the open-file limit")?;
        ensure!(
            limit >= FEWEST_READERS + overhead,
            "the open-file limit is {limit} and the drill needs at least {}: raise it with `ulimit -n`",
            FEWEST_READERS + overhead
        );
        if limit < wanted {
            let connections = limit - overhead;
            note(format!(
                "The open-file limit cannot be raised from {limit} to {wanted}: \
                 scaled down from {} connections to {connections}.",
                self.breakdown_readers
            ));
            self.breakdown_readers = connections;
            self.readers = self.readers.min(connections);
        }
        Ok(self)
    }
}
