//! One play of one disaster on one side: an empty cache, traffic, and what the readers saw.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use indicatif::ProgressBar;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, cmd};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::cache::{Answer, Cache, Side};
use super::database::Database;
use super::meter::Meter;
use super::product::{self, PREFIX, Product};
use super::report::Outcome;
use super::server::Server;
use super::size::Size;
use crate::text::{printable, progress};

/// A read that takes longer counts as an error.
const DEADLINE: Duration = Duration::from_secs(60);

/// What all plays share.
pub struct Theatre {
    pub server: Server,
    pub database: Database,
    pub size: Size,
    /// The user's policy fields, which override each disaster's.
    pub policy: String,
}

#[derive(Default)]
struct Tally {
    latencies: Vec<Duration>,
    wrong: u64,
    errors: u64,
    stale: u64,
    failed_queries: u64,
}

pub struct Stage {
    pub theatre: Rc<Theatre>,
    pub side: Side,
    /// Every query fails for this long from the start of the play.
    pub outage: Cell<Duration>,
    /// While set, a writer updates the row and deletes its key in the middle of every load.
    pub racing: Cell<bool>,
    control: MultiplexedConnection,
    start: Cell<Instant>,
    meter: Meter,
    tally: RefCell<Tally>,
    answered: Notify,
    progress: ProgressBar,
}

impl Stage {
    /// Empties the cache and removes the last play's policy.
    pub async fn new(theatre: &Rc<Theatre>, side: Side) -> Result<Rc<Self>> {
        let stage = Self {
            theatre: Rc::clone(theatre),
            side,
            outage: Cell::default(),
            racing: Cell::new(false),
            control: theatre.server.connect().await?,
            start: Cell::new(Instant::now()),
            meter: Meter::default(),
            tally: RefCell::default(),
            answered: Notify::new(),
            progress: progress(&format!("reads with {side}"), Some(0))?,
        };
        stage.call::<()>(&cmd("FLUSHALL")).await?;
        stage
            .call::<()>(cmd("CG.POLICY").arg(("DEL", PREFIX)))
            .await?;
        Ok(Rc::new(stage))
    }

    pub async fn call<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let reply = command.query_async(&mut self.control.clone()).await;
        // As its own cause, a server's error would be printed twice.
        reply.map_err(|error| anyhow!(printable(error.detail().unwrap_or(&error.to_string()))))
    }

    /// Sets policy fields for the products, on cacheguard's side only.
    pub async fn guard(&self, fields: &str) -> Result<()> {
        let set = async |fields: &str| {
            let words: Vec<&str> = fields.split_whitespace().collect();
            if self.side == Side::Plain || words.is_empty() {
                return Ok(());
            }
            self.call(cmd("CG.POLICY").arg(("SET", PREFIX, words)))
                .await
        };
        set(fields).await?;
        set(&self.theatre.policy)
            .await
            .context("--policy is refused")
    }

    /// Writes the products 1 to `count` together. Only cacheguard can add the jitter.
    pub async fn warm(&self, count: u64, fresh: Duration, jitter: Duration) -> Result<()> {
        let mut batch = redis::pipe();
        for id in 1..=count {
            let value = Product::after(id, self.theatre.database.updates(id)).to_json();
            let write = (product::key(id), value, "PX", fresh.as_millis());
            match self.side {
                Side::Plain => batch.cmd("SET").arg(write),
                Side::Cacheguard => batch
                    .cmd("CG.SET")
                    .arg(write)
                    .arg(("JITTER", jitter.as_millis())),
            };
        }
        Ok(batch.exec_async(&mut self.control.clone()).await?)
    }

    /// Opens a connection for each of `count` readers.
    pub async fn readers(&self, count: u64) -> Result<Vec<Cache>> {
        let mut readers = Vec::new();
        for _ in 0..count {
            readers.push(Cache {
                side: self.side,
                connection: self.theatre.server.connect().await?,
                shared: false,
            });
        }
        Ok(readers)
    }

    /// Starts the clock, once the scene is set.
    pub fn begin(&self, expected_reads: u64) {
        self.progress.set_length(expected_reads);
        self.progress.reset();
        self.start.set(Instant::now());
    }

    /// Deals `ids` out to the readers, who each read their share as fast as they are answered.
    pub async fn rush(self: &Rc<Self>, readers: &[Cache], ids: Vec<u64>) -> Result<()> {
        let mut tasks = JoinSet::new();
        for (index, reader) in readers.iter().enumerate() {
            let share: Vec<u64> = ids
                .iter()
                .skip(index)
                .step_by(readers.len())
                .copied()
                .collect();
            let (stage, mut reader) = (Rc::clone(self), reader.clone());
            tasks.spawn_local(async move {
                for id in share {
                    stage.read(&mut reader, id, Instant::now()).await?;
                }
                Ok(())
            });
        }
        finish(tasks).await
    }

    /// Reads the products 1 to `keys` in turn, `rate` reads a second for `seconds`, whether or not
    /// earlier reads have been answered. A read's latency runs from when it was due.
    pub async fn steady(self: &Rc<Self>, keys: u64, rate: u64, seconds: u64) -> Result<()> {
        let reader = Cache {
            side: self.side,
            connection: self.theatre.server.connect().await?,
            shared: true,
        };
        self.begin(rate * seconds);
        let mut tasks = JoinSet::new();
        for index in 0..rate * seconds {
            let due = self.start.get() + Duration::from_nanos(index * 1_000_000_000 / rate);
            if due > Instant::now() {
                sleep_until(due).await;
            }
            let (stage, mut reader) = (Rc::clone(self), reader.clone());
            tasks.spawn_local(async move { stage.read(&mut reader, 1 + index % keys, due).await });
            while let Some(result) = tasks.try_join_next() {
                result??;
            }
        }
        finish(tasks).await
    }

    /// Returns as soon as `count` reads have been answered.
    pub async fn wait_for_reads(&self, count: u64) {
        while (self.tally.borrow().latencies.len() as u64) < count {
            self.answered.notified().await;
        }
    }

    async fn read(&self, cache: &mut Cache, id: u64, due: Instant) -> Result<()> {
        let key = product::key(id);
        let load = async || self.load(id).await;
        let updates_before = self.theatre.database.updates(id);
        let reading = match timeout(DEADLINE, cache.read(&key, &load)).await {
            Ok(reading) => reading?,
            Err(_) => Answer::Failed.into(),
        };
        {
            let mut tally = self.tally.borrow_mut();
            tally.latencies.push(due.elapsed());
            tally.stale += u64::from(reading.stale);
            let right = match &reading.answer {
                // The row as it stood at any moment during the read is a right answer.
                Answer::Value(value) => (updates_before..=self.theatre.database.updates(id))
                    .any(|updates| *value == Product::after(id, updates).to_json()),
                Answer::Absent => id > self.theatre.size.products,
                Answer::Failed => {
                    tally.errors += 1;
                    true
                }
            };
            tally.wrong += u64::from(!right);
        }
        self.answered.notify_one();
        self.progress.inc(1);
        if let Some(token) = reading.refresh {
            cache.refresh(&key, &token, &load).await?;
        }
        Ok(())
    }

    async fn load(&self, id: u64) -> Result<Answer> {
        let database = &self.theatre.database;
        let now = self.start.get().elapsed();
        let query = self.meter.ask(now);
        let row = database.select(id).await.context("a query failed")?;
        drop(query);
        if now < self.outage.get() {
            self.tally.borrow_mut().failed_queries += 1;
            return Ok(Answer::Failed);
        }
        if self.racing.get() {
            database.raise_price(id).await?;
            self.call::<()>(cmd("DEL").arg(product::key(id))).await?;
        }
        Ok(row.map_or(Answer::Absent, |row| Answer::Value(row.to_json())))
    }

    /// The figures so far.
    pub fn outcome(&self) -> Outcome {
        let elapsed = self.start.get().elapsed();
        let tally = &mut *self.tally.borrow_mut();
        tally.latencies.sort_unstable();
        let percentile = |percent: usize| {
            let rank = (tally.latencies.len() * percent).div_ceil(100);
            tally.latencies[rank - 1].as_micros() as f64 / 1e3
        };
        Outcome {
            reads: tally.latencies.len() as u64,
            queries: self.meter.queries(),
            failed_queries: tally.failed_queries,
            peak_concurrent_queries: self.meter.peak_concurrent(),
            peak_queries_per_second: self.meter.peak_per_second(),
            wrong_answers: tally.wrong,
            errors: tally.errors,
            stale_answers: tally.stale,
            p50_ms: percentile(50),
            p99_ms: percentile(99),
            queries_per_100ms: self.meter.timeline(elapsed),
        }
    }
}

/// Waits for every task. The first error stops the rest.
async fn finish(mut tasks: JoinSet<Result<()>>) -> Result<()> {
    while let Some(result) = tasks.join_next().await {
        result??;
    }
    Ok(())
}
