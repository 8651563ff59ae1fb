//! The disasters of an application that serves whole pages.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Result;

use crate::drill::cache::TTL;
use crate::drill::item::Item;
use crate::drill::report::{Outcome, SlowDatabase};
use crate::drill::run::{Run, Workers, finish, percentile_ms};
use crate::drill::size::Size;

pub const PAGE_MAX_LOADS: u64 = 6;
pub const WORKERS: u64 = 32;
const SLOW_QUERY: Duration = Duration::from_secs(2);

/// Pages and products share one ceiling, and there are more cold pages than places under it.
pub async fn composed_pages(run: &Rc<Run>, size: &Size) -> Result<Outcome> {
    run.set_policy(&format!("POOL shop MAXLOADS {PAGE_MAX_LOADS}"))
        .await?;
    let readers = run.readers(size.pages.min(size.readers)).await?;
    run.begin(size.pages);
    run.read_at_full_speed(&readers, (1..=size.pages).map(Item::Page))
        .await?;
    run.outcome().await
}

#[derive(Default)]
struct Requests {
    /// The latencies of cached pages, before the database slows down and after.
    usual: Vec<Duration>,
    slow: Vec<Duration>,
    turned_away: u64,
}

/// Each request is for one product's page. The database is well at first, then slow until the last
/// request has arrived.
pub async fn slow_database(run: &Rc<Run>, size: &Size) -> Result<Outcome> {
    const CACHED_PAGES: u64 = 100;
    /// Requests a second for pages that are not cached. At 2 s each they would need 100 workers.
    const COLD_RATE: u64 = 50;

    // At most 8 workers load, and about 5 wait: those that came in the last 100 ms.
    run.set_policy("MAXLOADS 8 MAXWAIT 100ms").await?;
    run.warm(CACHED_PAGES, TTL, Duration::ZERO).await?;
    let workers = Workers::new(run.readers(WORKERS).await?);
    let requests = Rc::new(RefCell::new(Requests::default()));
    let (database, one_cold_in) = (&run.env.database, 1 + size.cached_per_cold_page);
    let rate = COLD_RATE * one_cold_in;
    let first_slow = rate * size.usual_seconds;

    let request = |index: u64, due| {
        if index == first_slow {
            database.slow_down(Some(SLOW_QUERY));
        }
        let (cold, slow) = (index.is_multiple_of(one_cold_in), index >= first_slow);
        let id = if cold {
            CACHED_PAGES + 1 + index / one_cold_in
        } else {
            1 + index % CACHED_PAGES
        };
        let (run, workers, requests) = (Rc::clone(run), Rc::clone(&workers), Rc::clone(&requests));
        async move {
            let read = workers.read(&run, Item::Product(id), due).await?;
            let mut requests = requests.borrow_mut();
            match (cold, slow) {
                (false, false) => requests.usual.push(read.latency),
                (false, true) => requests.slow.push(read.latency),
                (true, true) => requests.turned_away += u64::from(read.failed),
                (true, false) => {}
            }
            Ok(())
        }
    };
    let seconds = size.usual_seconds + size.slow_seconds;
    let unfinished = run.start_on_schedule(rate, seconds, request).await?;
    database.slow_down(None);
    finish(unfinished).await?;

    let mut requests = requests.take();
    Ok(Outcome {
        slow_database: Some(SlowDatabase {
            usual_cached_p99_ms: percentile_ms(&mut requests.usual, 99),
            cached_p99_ms: percentile_ms(&mut requests.slow, 99),
            cold_pages: COLD_RATE * size.slow_seconds,
            turned_away: requests.turned_away,
        }),
        ..run.outcome().await?
    })
}

/// A price changes in every search: in half of them while they load, and in the others once they
/// are cached. An old price left in the cache then shows as a wrong answer.
pub async fn price_change(run: &Rc<Run>, size: &Size) -> Result<Outcome> {
    let readers = run.readers(size.readers).await?;
    let searches: Vec<Item> = (1..=size.searches).map(Item::Search).collect();
    let (while_loading, when_cached) = searches.split_at(searches.len() / 2);
    let read = async |searches: &[Item]| run.read_at_full_speed(&readers, searches.to_vec()).await;
    run.begin(3 * size.searches);
    run.shop.update_during_load(true);
    read(while_loading).await?;
    run.shop.update_during_load(false);
    read(when_cached).await?;
    for &search in when_cached {
        run.shop.change_price_in(search).await?;
    }
    read(&searches).await?;
    let outcome = run.outcome().await?;

    // A cache that stored no search would have met the target so far.
    read(&searches).await?;
    let after = run.outcome().await?;
    Ok(Outcome {
        // Each old price counts once.
        wrong_answers: outcome
            .wrong_answers
            .max(after.wrong_answers - outcome.wrong_answers),
        ..after
    })
}
