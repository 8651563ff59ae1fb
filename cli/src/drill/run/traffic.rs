//! The ways in which reads are sent: as fast as they are answered, or on a schedule.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::{FinishedRead, PROCESSES, Run};
use crate::drill::cache::Cache;
use crate::drill::item::Item;

/// An application's threads. Each serves one request at a time.
pub struct Workers {
    idle: RefCell<VecDeque<Cache>>,
    /// A permit for each idle worker, handed out in order of arrival.
    permits: Semaphore,
}

impl Workers {
    pub fn new(readers: Vec<Cache>) -> Rc<Self> {
        Rc::new(Self {
            permits: Semaphore::new(readers.len()),
            idle: RefCell::new(readers.into()),
        })
    }

    /// The read's latency includes its wait for a worker.
    pub async fn read(&self, run: &Run, item: Item, due: Instant) -> Result<FinishedRead> {
        let _permit = self.permits.acquire().await?;
        let worker = self.idle.borrow_mut().pop_front();
        let worker = worker.context("no idle worker")?;
        let read = run.read(&worker, item, due).await;
        self.idle.borrow_mut().push_back(worker);
        read
    }
}

impl Run {
    /// Divides `items` among the readers, who each read their share as fast as they are answered.
    pub async fn read_at_full_speed(
        self: &Rc<Self>,
        readers: &[Cache],
        items: impl IntoIterator<Item = Item>,
    ) -> Result<()> {
        let items: Vec<Item> = items.into_iter().collect();
        let mut tasks = JoinSet::new();
        for (index, reader) in readers.iter().enumerate() {
            let share = items.iter().skip(index).step_by(readers.len());
            let share: Vec<Item> = share.copied().collect();
            let (run, reader) = (Rc::clone(self), reader.clone());
            tasks.spawn_local(async move {
                for item in share {
                    run.read(&reader, item, Instant::now()).await?;
                }
                Ok(())
            });
        }
        finish(tasks).await
    }

    /// Reads the products 1 to `keys` in turn, `rate` a second for `seconds`.
    pub async fn read_on_schedule(
        self: &Rc<Self>,
        keys: u64,
        rate: u64,
        seconds: u64,
    ) -> Result<()> {
        let readers = self.readers(PROCESSES).await?;
        let request = |index, due| {
            let reader = readers[(index % PROCESSES) as usize].clone();
            let run = Rc::clone(self);
            let item = Item::Product(1 + index % keys);
            async move { run.read(&reader, item, due).await.map(drop) }
        };
        finish(self.start_on_schedule(rate, seconds, request).await?).await
    }

    /// Starts the clock, and then `rate` requests a second for `seconds`, whether or not earlier
    /// ones have ended. `request` is given its number and the time at which it was due. Returns
    /// once the last has started, with those that are still running.
    pub async fn start_on_schedule<F: Future<Output = Result<()>> + 'static>(
        &self,
        rate: u64,
        seconds: u64,
        request: impl Fn(u64, Instant) -> F,
    ) -> Result<JoinSet<Result<()>>> {
        let start = self.begin(rate * seconds);
        let mut tasks = JoinSet::new();
        for index in 0..rate * seconds {
            let due = start + Duration::from_nanos(index * 1_000_000_000 / rate);
            if due > Instant::now() {
                sleep_until(due).await;
            }
            tasks.spawn_local(request(index, due));
            while let Some(result) = tasks.try_join_next() {
                result??;
            }
        }
        Ok(tasks)
    }
}

/// Waits for every task. The first error stops the rest.
pub async fn finish(mut tasks: JoinSet<Result<()>>) -> Result<()> {
    while let Some(result) = tasks.join_next().await {
        result??;
    }
    Ok(())
}
