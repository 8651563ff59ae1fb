//! The script of each disaster. Both sides follow the same one, with the same reads in the same
//! order; only cacheguard's has a policy.

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use indicatif::HumanCount;
use redis::cmd;
use serde::Serialize;

use super::cache::{Side, TTL};
use super::report::Outcome;
use super::size::Size;
use super::stage::{Stage, Theatre};

pub const MAX_LOADS: u64 = 16;
pub const OUTAGE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Disaster {
    Breakdown,
    Penetration,
    Avalanche,
    Race,
    ColdStart,
    Outage,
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
        })
    }
}

impl Disaster {
    pub fn story(self, size: &Size) -> String {
        let (count, story) = match self {
            Self::Breakdown => (size.crowd, "connections read one key as it expires"),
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
            Self::ColdStart => (
                size.readers,
                "connections read at full speed through a FLUSHALL",
            ),
            Self::Outage => (
                size.outage_keys,
                "keys expire as the database fails for five seconds",
            ),
        };
        format!("{} {story}", HumanCount(count))
    }

    pub async fn play(self, theatre: &Rc<Theatre>, side: Side) -> Result<Outcome> {
        let stage = &Stage::new(theatre, side).await?;
        // On a starved machine a lease of the default 5 s can lapse, and rightly be granted again.
        stage.guard("LEASE 60s").await?;
        let size = &theatre.size;
        let outcome = match self {
            Self::Breakdown => breakdown(stage, size).await,
            Self::Penetration => penetration(stage, size).await,
            Self::Avalanche => avalanche(stage, size).await,
            Self::Race => race(stage, size).await,
            Self::ColdStart => cold_start(stage, size).await,
            Self::Outage => outage(stage, size).await,
        };
        outcome.with_context(|| format!("{self} with {side}"))
    }
}

async fn breakdown(stage: &Rc<Stage>, size: &Size) -> Result<Outcome> {
    const FRESH: Duration = Duration::from_millis(50);
    let crowd = stage.readers(size.crowd).await?;
    stage.warm(1, FRESH, Duration::ZERO).await?;
    // The server counts in whole ms, and keeps a key through its last one.
    tokio::time::sleep(FRESH + Duration::from_millis(2)).await;
    stage.begin(size.crowd);
    stage.rush(&crowd, vec![1; crowd.len()]).await?;
    Ok(stage.outcome())
}

async fn penetration(stage: &Rc<Stage>, size: &Size) -> Result<Outcome> {
    const LIST: &str = "product-ids";
    const FALSE_POSITIVE_RATE: &str = "0.001";
    /// How often each of the repeated ids is read.
    const REPEATS: u64 = 100;
    /// One real product in so many is read afterwards.
    const SAMPLE: usize = 100;

    if stage.side == Side::Cacheguard {
        let ids = stage.theatre.database.ids().await?;
        let lines: String = ids.iter().map(|id| format!("{id}\n")).collect();
        let begin = (LIST, FALSE_POSITIVE_RATE, ids.len());
        let token: String = stage.call(cmd("CG.BF.BEGIN").arg(begin)).await?;
        stage
            .call::<()>(cmd("CG.BF.BULKADD").arg((LIST, lines)))
            .await?;
        stage
            .call::<()>(cmd("CG.BF.COMMIT").arg((LIST, token)))
            .await?;
    }
    // No id rule: a range would stop these ids before the filter had been tested.
    stage.guard(&format!("ALLOW {LIST}")).await?;

    let half = size.absent_reads / 2;
    let unique = (1..=half).map(|n| size.products + n);
    let repeated = (0..half).map(|n| size.products + half + 1 + n / REPEATS);
    let readers = stage.readers(size.readers).await?;
    stage.begin(size.absent_reads);
    stage
        .rush(&readers, shuffled(unique.chain(repeated)))
        .await?;
    let attack = stage.outcome();

    // A gate that refused everything would look perfect so far.
    stage
        .rush(&readers, (1..=size.products).step_by(SAMPLE).collect())
        .await?;
    let after = stage.outcome();
    Ok(Outcome {
        wrong_answers: after.wrong_answers,
        errors: after.errors,
        ..attack
    })
}

/// Joins the keys in the last second of their TTL. Each is read once a second.
async fn avalanche(stage: &Rc<Stage>, size: &Size) -> Result<Outcome> {
    const FRESH: Duration = Duration::from_secs(1);
    /// A third of what the defaults give (10% of 5 minutes), to keep the drill short.
    const JITTER: Duration = Duration::from_secs(10);
    stage.guard("STALE 1m").await?;
    let keys = size.avalanche_keys;
    stage.warm(keys, FRESH, JITTER).await?;
    // One more second, so that the last key to expire is read too.
    stage
        .steady(keys, keys, (FRESH + JITTER).as_secs() + 1)
        .await?;
    Ok(stage.outcome())
}

/// Every first load loses the race. Each key is then read again, and a stale value left in the
/// cache shows as a wrong answer.
async fn race(stage: &Rc<Stage>, size: &Size) -> Result<Outcome> {
    let readers = stage.readers(size.readers).await?;
    stage.begin(2 * size.race_keys);
    for racing in [true, false] {
        stage.racing.set(racing);
        stage.rush(&readers, (1..=size.race_keys).collect()).await?;
    }
    Ok(stage.outcome())
}

async fn cold_start(stage: &Rc<Stage>, size: &Size) -> Result<Outcome> {
    const READS_PER_KEY: u64 = 8;
    stage.guard(&format!("MAXLOADS {MAX_LOADS}")).await?;
    stage.warm(size.cold_keys, TTL, Duration::ZERO).await?;
    let readers = stage.readers(size.readers).await?;
    let reads = size.cold_keys * READS_PER_KEY;
    let ids = shuffled((0..reads).map(|n| 1 + n % size.cold_keys));
    stage.begin(reads);
    let flush = async {
        stage.wait_for_reads(reads / 4).await;
        stage.call::<()>(&cmd("FLUSHALL")).await
    };
    tokio::try_join!(stage.rush(&readers, ids), flush)?;
    Ok(stage.outcome())
}

/// The database is down from the first read, and the values' freshness ends just after.
async fn outage(stage: &Rc<Stage>, size: &Size) -> Result<Outcome> {
    const FRESH: Duration = Duration::from_millis(100);
    /// Reads of each key a second: several within the first pause after a failure.
    const RATE: u64 = 40;
    stage.guard("STALE 5m").await?;
    stage.warm(size.outage_keys, FRESH, Duration::ZERO).await?;
    stage.outage.set(OUTAGE);
    let keys = size.outage_keys;
    stage
        .steady(keys, keys * RATE, OUTAGE.as_secs() + 1)
        .await?;
    Ok(stage.outcome())
}

/// The seed is fixed, so both sides and every run read in the same order.
fn shuffled(ids: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut ids: Vec<u64> = ids.collect();
    fastrand::Rng::with_seed(0).shuffle(&mut ids);
    ids
}
