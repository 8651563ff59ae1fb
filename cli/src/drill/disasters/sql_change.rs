//! Prices are changed in SQL, and nothing tells the cache but the database's log.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, bail};
use redis::cmd;
use tokio::time::{Instant, sleep};

use crate::drill::cache::Side;
use crate::drill::follower::Follower;
use crate::drill::item::Item;
use crate::drill::report::Outcome;
use crate::drill::run::{Environment, Run};
use crate::drill::size::Size;
use crate::text::note;

pub const SECONDS_TO_FOLLOW: u64 = 5;

/// If it cannot run and was not asked for by name, the drill goes on without it.
pub async fn can_run(env: &Environment, is_asked_for: bool) -> Result<bool> {
    let obstacle = match env.database_url {
        Some(_) => Follower::obstacle(env).await?,
        None if is_asked_for => bail!("sql-change needs a database server, so give --database"),
        None => return Ok(false),
    };
    match &obstacle {
        Some(obstacle) if is_asked_for => {
            bail!("sql-change cannot follow the database:\n{obstacle}")
        }
        Some(obstacle) => note(format!(
            "Leaving out sql-change, which cannot follow the database:\n{obstacle}"
        )),
        None => {}
    }
    Ok(obstacle.is_none())
}

/// Every product is cached, and then one `UPDATE` raises the price of half of them. An old price that
/// is still served afterwards shows as a wrong answer.
pub async fn sql_change(run: &Rc<Run>, size: &Size) -> Result<Outcome> {
    let _follower = match run.side {
        Side::Stock => None,
        _ => Some(Follower::start(&run.env).await?),
    };
    let readers = run.readers(size.readers).await?;
    let (all, changed) = (2 * size.repriced, size.repriced);
    run.begin(2 * all);
    run.read_at_full_speed(&readers, (1..=all).map(Item::Product))
        .await?;
    // Waits for the last fills.
    run.outcome().await?;
    run.env.database.raise_prices(1..=changed).await?;

    let keys = Vec::from_iter((1..=changed).map(|id| Item::Product(id).key()));
    let end = Instant::now() + Duration::from_secs(SECONDS_TO_FOLLOW);
    while Instant::now() < end && run.call::<u64>(cmd("TOUCH").arg(&keys)).await? > 0 {
        sleep(Duration::from_millis(20)).await;
    }
    run.read_at_full_speed(&readers, (1..=all).map(Item::Product))
        .await?;
    run.outcome().await
}
