//! The server is killed under load, and starts again from a snapshot that lacks some deletes.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;
use redis::cmd;

use crate::drill::cache::TTL;
use crate::drill::item::Item;
use crate::drill::report::{Outcome, Restart};
use crate::drill::run::{Run, Workers, finish};
use crate::drill::size::Size;

/// How many unconfirmed values a node lets reload at once, where no policy sets a ceiling.
pub const RECONFIRMING_LOADS: u64 = 16;
/// One row in so many changes after the snapshot.
const CHANGED_ONE_IN: usize = 5;
const SECONDS_BEFORE: u64 = 2;
pub const SECONDS_AFTER: u64 = 10;

/// Each key is read every two seconds. At the end each is read once more, and an old value that the
/// cache still serves shows as a wrong answer.
pub async fn restart(run: &Rc<Run>, size: &Size) -> Result<Outcome> {
    let (keys, rate) = (size.restart_keys, size.restart_keys / SECONDS_BEFORE);
    run.warm(keys, TTL, Duration::ZERO).await?;
    run.call::<()>(&cmd("SAVE")).await?;
    for id in (1..=keys).step_by(CHANGED_ONE_IN) {
        run.shop.change_price(id).await?;
    }
    // The cache is right again, so every query is caused by the restart.
    run.warm(keys, TTL, Duration::ZERO).await?;

    let workers = RefCell::new(Workers::new(run.readers(size.readers).await?));
    let request = |index: u64, due| {
        let (run, workers) = (Rc::clone(run), Rc::clone(&workers.borrow()));
        let item = Item::Product(1 + index % keys);
        async move { workers.read(&run, item, due).await.map(drop) }
    };
    let traffic = async {
        let seconds = SECONDS_BEFORE + SECONDS_AFTER;
        finish(run.start_on_schedule(rate, seconds, request).await?).await
    };
    let crash = async {
        run.wait_for_reads(keys).await;
        let reconnect = async {
            workers.replace(Workers::new(run.readers(size.readers).await?));
            Ok(())
        };
        run.kill_and_restart(reconnect).await
    };
    tokio::try_join!(traffic, crash)?;
    let meanwhile = run.outcome().await?;

    let readers = run.readers(size.readers).await?;
    run.read_at_full_speed(&readers, (1..=keys).map(Item::Product))
        .await?;
    let after = run.outcome().await?;
    Ok(Outcome {
        wrong_answers: after.wrong_answers - meanwhile.wrong_answers,
        restart: Some(Restart {
            old_answers_meanwhile: meanwhile.wrong_answers,
            failed_while_down: run.failed_while_down(),
        }),
        ..after
    })
}
