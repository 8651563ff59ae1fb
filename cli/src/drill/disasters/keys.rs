//! The disasters in which each read is of one product.

use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use redis::cmd;

use crate::drill::cache::{Side, TTL};
use crate::drill::item::Item;
use crate::drill::report::Outcome;
use crate::drill::run::Run;
use crate::drill::size::Size;

pub const MAX_LOADS: u64 = 16;
const OUTAGE: Duration = Duration::from_secs(5);

pub async fn breakdown(run: &Rc<Run>, size: &Size) -> Result<Outcome> {
    const FRESH: Duration = Duration::from_millis(50);
    let readers = run.readers(size.breakdown_readers).await?;
    run.warm(1, FRESH, Duration::ZERO).await?;
    // The server counts in whole ms, and keeps a key through its last one.
    tokio::time::sleep(FRESH + Duration::from_millis(2)).await;
    run.begin(size.breakdown_readers);
    run.read_at_full_speed(&readers, vec![Item::Product(1); readers.len()])
        .await?;
    run.outcome().await
}

pub async fn penetration(run: &Rc<Run>, size: &Size) -> Result<Outcome> {
    const LIST: &str = "product-ids";
    const FALSE_POSITIVE_RATE: &str = "0.001";
    /// How often each of the repeated ids is read.
    const REPEATS: u64 = 100;
    /// One real product in so many is read afterwards.
    const SAMPLE: usize = 100;

    if run.side != Side::Stock {
        let ids = run.env.database.ids().await?;
        let lines: String = ids.iter().map(|id| format!("{id}\n")).collect();
        let begin = (LIST, FALSE_POSITIVE_RATE, ids.len());
        let token: String = run.call(cmd("CG.BF.BEGIN").arg(begin)).await?;
        run.call::<()>(cmd("CG.BF.BULKADD").arg((LIST, lines)))
            .await?;
        run.call::<()>(cmd("CG.BF.COMMIT").arg((LIST, token)))
            .await?;
    }
    // No id rule: a range would stop these ids before the filter had been tested.
    run.set_policy(&format!("ALLOW {LIST}")).await?;

    let half = size.absent_reads / 2;
    let unique = (1..=half).map(|n| size.products + n);
    let repeated = (0..half).map(|n| size.products + half + 1 + n / REPEATS);
    let readers = run.readers(size.readers).await?;
    run.begin(size.absent_reads);
    run.read_at_full_speed(&readers, shuffled(unique.chain(repeated)))
        .await?;
    let absent = run.outcome().await?;

    // An allow-list that rejected every id would have met the target so far.
    run.read_at_full_speed(
        &readers,
        (1..=size.products).step_by(SAMPLE).map(Item::Product),
    )
    .await?;
    let after = run.outcome().await?;
    Ok(Outcome {
        wrong_answers: after.wrong_answers,
        errors: after.errors,
        ..absent
    })
}

/// Starts with the keys in the last second of their TTL. Each is read once a second.
pub async fn avalanche(run: &Rc<Run>, size: &Size) -> Result<Outcome> {
    const FRESH: Duration = Duration::from_secs(1);
    /// A third of what the defaults give (10% of 5 minutes), to keep the drill short.
    const JITTER: Duration = Duration::from_secs(10);
    run.set_policy("STALE 1m").await?;
    let keys = size.avalanche_keys;
    run.warm(keys, FRESH, JITTER).await?;
    // One more second, so that the last key to expire is read too.
    run.read_on_schedule(keys, keys, (FRESH + JITTER).as_secs() + 1)
        .await?;
    run.outcome().await
}

/// A row changes during every first load. Each key is then read again, and a stale value left in the
/// cache shows as a wrong answer.
pub async fn race(run: &Rc<Run>, size: &Size) -> Result<Outcome> {
    let readers = run.readers(size.readers).await?;
    run.begin(2 * size.race_keys);
    for update in [true, false] {
        run.shop.update_during_load(update);
        run.read_at_full_speed(&readers, (1..=size.race_keys).map(Item::Product))
            .await?;
    }
    run.outcome().await
}

pub async fn cold_start(run: &Rc<Run>, size: &Size) -> Result<Outcome> {
    const READS_PER_KEY: u64 = 8;
    run.set_policy(&format!("MAXLOADS {MAX_LOADS}")).await?;
    run.warm(size.cold_keys, TTL, Duration::ZERO).await?;
    let readers = run.readers(size.readers).await?;
    let reads = size.cold_keys * READS_PER_KEY;
    let ids = shuffled((0..reads).map(|n| 1 + n % size.cold_keys));
    run.begin(reads);
    let flush = async {
        run.wait_for_reads(reads / 4).await;
        run.call::<()>(&cmd("FLUSHALL")).await
    };
    tokio::try_join!(run.read_at_full_speed(&readers, ids), flush)?;
    run.outcome().await
}

/// The database is down from the first read, and the values' freshness ends just after.
pub async fn outage(run: &Rc<Run>, size: &Size) -> Result<Outcome> {
    const FRESH: Duration = Duration::from_millis(100);
    /// Reads of each key a second: several within the first pause after a failure.
    const RATE: u64 = 40;
    run.set_policy("STALE 5m").await?;
    run.warm(size.outage_keys, FRESH, Duration::ZERO).await?;
    run.shop.outage.get_or_init(|| OUTAGE);
    let keys = size.outage_keys;
    run.read_on_schedule(keys, keys * RATE, OUTAGE.as_secs() + 1)
        .await?;
    if run.side == Side::PlainPolicy {
        // The readers that failed sent no SET. The module would take the next run's for theirs,
        // and drop them as older than that run's flush.
        let outcome = run.outcome().await;
        run.env.server.kill_and_restart().await?;
        return outcome;
    }
    run.outcome().await
}

/// The seed is fixed, so all sides and every run read in the same order.
fn shuffled(ids: impl Iterator<Item = u64>) -> Vec<Item> {
    let mut products: Vec<Item> = ids.map(Item::Product).collect();
    fastrand::Rng::with_seed(0).shuffle(&mut products);
    products
}
