//! One run of one disaster on one side: it empties the cache, sends reads and checks the answers.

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
use super::product::{self, PREFIX, Product};
use super::query_log::QueryLog;
use super::report::Outcome;
use super::server::Server;
use super::size::Size;
use crate::text::{printable, progress};

/// A read that takes longer counts as an error.
const DEADLINE: Duration = Duration::from_secs(60);

/// What all runs share.
pub struct Environment {
    pub server: Server,
    pub database: Database,
    pub size: Size,
    /// The user's policy fields, which override each disaster's.
    pub policy: String,
}

#[derive(Default)]
struct ReadCounts {
    latencies: Vec<Duration>,
    wrong: u64,
    errors: u64,
    stale: u64,
    failed_queries: u64,
}

pub struct Run {
    pub env: Rc<Environment>,
    pub side: Side,
    /// Every query fails for this long from the start of the run.
    pub outage: Cell<Duration>,
    /// While set, a writer updates the row and deletes its key in the middle of every load.
    pub update_during_load: Cell<bool>,
    control: MultiplexedConnection,
    start: Cell<Instant>,
    queries: QueryLog,
    counts: RefCell<ReadCounts>,
    answered: Notify,
    progress: ProgressBar,
}

impl Run {
    /// Empties the cache and removes the last run's policy.
    pub async fn new(env: &Rc<Environment>, side: Side) -> Result<Rc<Self>> {
        let run = Self {
            env: Rc::clone(env),
            side,
            outage: Cell::default(),
            update_during_load: Cell::new(false),
            control: env.server.connect().await?,
            start: Cell::new(Instant::now()),
            queries: QueryLog::default(),
            counts: RefCell::default(),
            answered: Notify::new(),
            progress: progress(&format!("reads with {side}"), Some(0))?,
        };
        run.call::<()>(&cmd("FLUSHALL")).await?;
        run.call::<()>(cmd("CG.POLICY").arg(("DEL", PREFIX)))
            .await?;
        Ok(Rc::new(run))
    }

    pub async fn call<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let reply = command.query_async(&mut self.control.clone()).await;
        // As its own cause, a server's error would be printed twice.
        reply.map_err(|error| anyhow!(printable(error.detail().unwrap_or(&error.to_string()))))
    }

    /// Sets policy fields for the products, on cacheguard's side only.
    pub async fn set_policy(&self, fields: &str) -> Result<()> {
        let set = async |fields: &str| {
            let words: Vec<&str> = fields.split_whitespace().collect();
            if self.side == Side::Plain || words.is_empty() {
                return Ok(());
            }
            self.call(cmd("CG.POLICY").arg(("SET", PREFIX, words)))
                .await
        };
        set(fields).await?;
        set(&self.env.policy).await.context("--policy is refused")
    }

    /// Writes the products 1 to `count` together. Only cacheguard can add the jitter.
    pub async fn warm(&self, count: u64, fresh: Duration, jitter: Duration) -> Result<()> {
        let mut batch = redis::pipe();
        for id in 1..=count {
            let value = Product::after(id, self.env.database.updates(id)).to_json();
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
                connection: self.env.server.connect().await?,
                shared: false,
            });
        }
        Ok(readers)
    }

    /// Starts the clock. Call it after the setup, just before the first read.
    pub fn begin(&self, expected_reads: u64) {
        self.progress.set_length(expected_reads);
        self.progress.reset();
        self.start.set(Instant::now());
    }

    /// Divides `ids` among the readers, who each read their share as fast as they are answered.
    pub async fn read_at_full_speed(
        self: &Rc<Self>,
        readers: &[Cache],
        ids: Vec<u64>,
    ) -> Result<()> {
        let mut tasks = JoinSet::new();
        for (index, reader) in readers.iter().enumerate() {
            let share: Vec<u64> = ids
                .iter()
                .skip(index)
                .step_by(readers.len())
                .copied()
                .collect();
            let (run, mut reader) = (Rc::clone(self), reader.clone());
            tasks.spawn_local(async move {
                for id in share {
                    run.read(&mut reader, id, Instant::now()).await?;
                }
                Ok(())
            });
        }
        finish(tasks).await
    }

    /// Reads the products 1 to `keys` in turn, `rate` reads a second for `seconds`, whether or not
    /// earlier reads have been answered. A read's latency runs from when it was due.
    pub async fn read_on_schedule(
        self: &Rc<Self>,
        keys: u64,
        rate: u64,
        seconds: u64,
    ) -> Result<()> {
        let reader = Cache {
            side: self.side,
            connection: self.env.server.connect().await?,
            shared: true,
        };
        self.begin(rate * seconds);
        let mut tasks = JoinSet::new();
        for index in 0..rate * seconds {
            let due = self.start.get() + Duration::from_nanos(index * 1_000_000_000 / rate);
            if due > Instant::now() {
                sleep_until(due).await;
            }
            let (run, mut reader) = (Rc::clone(self), reader.clone());
            tasks.spawn_local(async move { run.read(&mut reader, 1 + index % keys, due).await });
            while let Some(result) = tasks.try_join_next() {
                result??;
            }
        }
        finish(tasks).await
    }

    /// Returns as soon as `count` reads have been answered.
    pub async fn wait_for_reads(&self, count: u64) {
        while (self.counts.borrow().latencies.len() as u64) < count {
            self.answered.notified().await;
        }
    }

    async fn read(&self, cache: &mut Cache, id: u64, due: Instant) -> Result<()> {
        let key = product::key(id);
        let load = async || self.load(id).await;
        let updates_before = self.env.database.updates(id);
        let reading = match timeout(DEADLINE, cache.read(&key, &load)).await {
            Ok(reading) => reading?,
            Err(_) => Answer::Failed.into(),
        };
        {
            let mut counts = self.counts.borrow_mut();
            counts.latencies.push(due.elapsed());
            counts.stale += u64::from(reading.stale);
            let right = match &reading.answer {
                // The row as it stood at any moment during the read is a right answer.
                Answer::Value(value) => (updates_before..=self.env.database.updates(id))
                    .any(|updates| *value == Product::after(id, updates).to_json()),
                Answer::Absent => id > self.env.size.products,
                Answer::Failed => {
                    counts.errors += 1;
                    true
                }
            };
            counts.wrong += u64::from(!right);
        }
        self.answered.notify_one();
        self.progress.inc(1);
        if let Some(token) = reading.refresh {
            cache.refresh(&key, &token, &load).await?;
        }
        Ok(())
    }

    async fn load(&self, id: u64) -> Result<Answer> {
        let database = &self.env.database;
        let now = self.start.get().elapsed();
        let query = self.queries.ask(now);
        let row = database.select(id).await.context("a query failed")?;
        drop(query);
        if now < self.outage.get() {
            self.counts.borrow_mut().failed_queries += 1;
            return Ok(Answer::Failed);
        }
        if self.update_during_load.get() {
            database.raise_price(id).await?;
            self.call::<()>(cmd("DEL").arg(product::key(id))).await?;
        }
        Ok(row.map_or(Answer::Absent, |row| Answer::Value(row.to_json())))
    }

    /// The figures so far.
    pub fn outcome(&self) -> Outcome {
        let elapsed = self.start.get().elapsed();
        let counts = &mut *self.counts.borrow_mut();
        counts.latencies.sort_unstable();
        let percentile = |percent: usize| {
            let rank = (counts.latencies.len() * percent).div_ceil(100);
            counts.latencies[rank - 1].as_micros() as f64 / 1e3
        };
        Outcome {
            reads: counts.latencies.len() as u64,
            queries: self.queries.count(),
            failed_queries: counts.failed_queries,
            peak_concurrent_queries: self.queries.peak_concurrent(),
            peak_queries_per_second: self.queries.peak_per_second(),
            wrong_answers: counts.wrong,
            errors: counts.errors,
            stale_answers: counts.stale,
            p50_ms: percentile(50),
            p99_ms: percentile(99),
            queries_per_100ms: self.queries.timeline(elapsed),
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
