//! The list of disasters. All sides take the same steps in each, with the same reads in the same
//! order; the stock side and `NoPolicy` have no policy.

mod keys;
mod pages;
mod restart;
pub mod sql_change;

use std::fmt;
use std::rc::Rc;

use anyhow::{Context, Error, Result, anyhow};
use indicatif::HumanCount;
use redis::RedisError;
use serde::Serialize;

use super::cache::{ABSENT, Side};
use super::report::Outcome;
use super::run::{Environment, Run};
use super::size::Size;
use crate::text::printable;
pub use keys::MAX_LOADS;
pub use pages::PAGE_MAX_LOADS;
pub use restart::{RECONFIRMING_LOADS, SECONDS_AFTER};

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Disaster {
    Breakdown,
    Penetration,
    Avalanche,
    Race,
    ColdStart,
    Outage,
    ComposedPages,
    SlowDatabase,
    PriceChange,
    Restart,
    SqlChange,
}

impl fmt::Display for Disaster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Breakdown => "breakdown",
            Self::Penetration => "penetration",
            Self::Avalanche => "avalanche",
            Self::Race => "the race",
            Self::ColdStart => "cold start",
            Self::Outage => "outage",
            Self::ComposedPages => "composed pages",
            Self::SlowDatabase => "slow database",
            Self::PriceChange => "price change",
            Self::Restart => "restart",
            Self::SqlChange => "SQL change",
        })
    }
}

impl Disaster {
    pub fn description(self, size: &Size) -> String {
        let (count, description) = match self {
            Self::Breakdown => (
                size.breakdown_readers,
                "readers ask for one key as it expires",
            ),
            Self::Penetration => (
                size.absent_reads,
                "reads of absent ids, half repeated, half unique",
            ),
            Self::Avalanche => (
                size.avalanche_keys,
                "keys written together expire under steady reads",
            ),
            Self::Race => (
                size.race_keys,
                "rows are updated and keys deleted during slow loads",
            ),
            Self::ColdStart => (size.readers, "readers go at full speed through a FLUSHALL"),
            Self::Outage => (
                size.outage_keys,
                "keys expire as the database fails for five seconds",
            ),
            Self::ComposedPages => (
                size.pages,
                "cold pages are each built from 50 cold products",
            ),
            Self::SlowDatabase => (pages::WORKERS, "workers serve pages while queries take 2 s"),
            Self::PriceChange => (
                size.searches,
                "searches see a price change, half as they load",
            ),
            Self::Restart => (
                size.restart_keys,
                "keys come back from an old snapshot after a crash",
            ),
            Self::SqlChange => (
                size.repriced,
                "prices are changed in SQL, with no invalidation",
            ),
        };
        format!("{} {description}", HumanCount(count))
    }

    /// Pages and tags need a library.
    pub fn has_plain_policy(self) -> bool {
        !matches!(self, Self::ComposedPages | Self::PriceChange)
    }

    pub async fn run(self, env: &Rc<Environment>, side: Side) -> Result<Outcome> {
        let run = &Run::new(env, side).await?;
        // On an overloaded machine a lease of the default 5 s can lapse, and rightly be granted again.
        run.set_policy("LEASE 60s").await?;
        if side == Side::PlainPolicy {
            run.set_policy(&format!("PLAIN yes ABSENT {ABSENT}"))
                .await?;
        }
        let size = &env.size;
        let outcome = match self {
            Self::Breakdown => keys::breakdown(run, size).await,
            Self::Penetration => keys::penetration(run, size).await,
            Self::Avalanche => keys::avalanche(run, size).await,
            Self::Race => keys::race(run, size).await,
            Self::ColdStart => keys::cold_start(run, size).await,
            Self::Outage => keys::outage(run, size).await,
            Self::ComposedPages => pages::composed_pages(run, size).await,
            Self::SlowDatabase => pages::slow_database(run, size).await,
            Self::PriceChange => pages::price_change(run, size).await,
            Self::Restart => restart::restart(run, size).await,
            Self::SqlChange => sql_change::sql_change(run, size).await,
        };
        outcome
            .map_err(without_repeat)
            .with_context(|| format!("{self} with {side}"))
    }
}

/// A server's error has itself as its cause, and would be printed twice.
fn without_repeat(error: Error) -> Error {
    match error.chain().next() {
        Some(first) if first.is::<RedisError>() => anyhow!(printable(first.to_string())),
        _ => error,
    }
}
