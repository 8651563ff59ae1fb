//! One run of one disaster on one side: it empties the cache, sends reads and checks the answers.

mod traffic;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use indicatif::ProgressBar;
use redis::aio::MultiplexedConnection;
use redis::{Cmd, FromRedisValue, cmd};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::cache::{Answer, Cache, Guarded, Plain, Side};
use super::database::Database;
use super::item::{Item, PREFIXES};
use super::product::Product;
use super::report::Outcome;
use super::server::Server;
use super::shop::Shop;
use super::size::Size;
use crate::text::{printable, progress};
pub use traffic::{Workers, finish};

/// A read that takes longer counts as an error.
const DEADLINE: Duration = Duration::from_secs(60);

/// Cacheguard's readers are spread over this many guards, as over so many processes.
const PROCESSES: u64 = 4;

/// What all runs share.
pub struct Environment {
    /// The one with the module.
    pub server: Server,
    pub stock_server: Server,
    pub database: Arc<Database>,
    /// `None` for SQLite.
    pub database_url: Option<String>,
    pub size: Size,
    /// The user's policy fields, which override each disaster's.
    pub policy: String,
}

impl Environment {
    fn server_of(&self, side: Side) -> &Server {
        match side {
            Side::Stock => &self.stock_server,
            Side::PlainPolicy | Side::Cacheguard | Side::NoPolicy => &self.server,
        }
    }
}

#[derive(Default)]
struct ReadCounts {
    latencies: Vec<Duration>,
    wrong: u64,
    errors: u64,
    failed_while_down: u64,
}

#[derive(Clone, Copy)]
enum ServerState {
    Up,
    /// The drill has killed it, and the readers have not yet connected again.
    Down,
    Restarted(Instant),
}

pub struct FinishedRead {
    pub latency: Duration,
    pub failed: bool,
}

pub struct Run {
    pub env: Rc<Environment>,
    pub side: Side,
    pub shop: Arc<Shop>,
    /// Only the library has any.
    guards: Vec<Guarded>,
    control: MultiplexedConnection,
    counts: RefCell<ReadCounts>,
    answered: Notify,
    server: Cell<ServerState>,
    progress: ProgressBar,
}

impl Run {
    /// Empties the cache and removes the last run's policy.
    pub async fn new(env: &Rc<Environment>, side: Side) -> Result<Rc<Self>> {
        let control = env.server_of(side).connect().await?;
        let guards: Vec<Guarded> = match side {
            Side::Stock | Side::PlainPolicy => Vec::new(),
            Side::Cacheguard | Side::NoPolicy => (0..PROCESSES)
                .map(|_| Guarded::new(env.server.client()))
                .collect(),
        };
        let writers_cache = match guards.first() {
            Some(guard) => Cache::Guarded(guard.clone()),
            None => Cache::Plain(Plain(control.clone())),
        };
        let run = Self {
            env: Rc::clone(env),
            side,
            shop: Shop::new(Arc::clone(&env.database), control.clone(), writers_cache),
            guards,
            control,
            counts: RefCell::default(),
            answered: Notify::new(),
            server: Cell::new(ServerState::Up),
            progress: progress(&format!("reads with {side}"), Some(0))?,
        };
        run.call::<()>(&cmd("FLUSHALL")).await?;
        for prefix in PREFIXES.iter().filter(|_| side != Side::Stock) {
            run.call::<()>(cmd("CG.POLICY").arg(("DEL", prefix)))
                .await?;
        }
        Ok(Rc::new(run))
    }

    pub async fn call<T: FromRedisValue>(&self, command: &Cmd) -> Result<T> {
        let reply = command.query_async(&mut self.control.clone()).await;
        // As its own cause, a server's error would be printed twice.
        reply.map_err(|error| anyhow!(printable(error.detail().unwrap_or(&error.to_string()))))
    }

    /// Sets policy fields for every kind of item, on the sides that have a policy.
    pub async fn set_policy(&self, fields: &str) -> Result<()> {
        let set = async |fields: &str| {
            let words: Vec<&str> = fields.split_whitespace().collect();
            if matches!(self.side, Side::Stock | Side::NoPolicy) || words.is_empty() {
                return Ok(());
            }
            for prefix in PREFIXES {
                self.call::<()>(cmd("CG.POLICY").arg(("SET", prefix, &words)))
                    .await?;
            }
            anyhow::Ok(())
        };
        set(fields).await?;
        set(&self.env.policy).await.context("--policy is refused")
    }

    /// Writes the products 1 to `count` together. Only the module can add the jitter.
    pub async fn warm(&self, count: u64, fresh: Duration, jitter: Duration) -> Result<()> {
        if self.side == Side::PlainPolicy {
            self.set_policy(&format!("JITTER {}ms", jitter.as_millis()))
                .await?;
        }
        let mut batch = redis::pipe();
        for id in 1..=count {
            let value = Product::after(id, self.env.database.updates(id)).to_json();
            let write = (Item::Product(id).key(), value, "PX", fresh.as_millis());
            match self.side {
                Side::Stock | Side::PlainPolicy => batch.cmd("SET").arg(write),
                Side::Cacheguard | Side::NoPolicy => batch
                    .cmd("CG.SET")
                    .arg(write)
                    .arg(("JITTER", jitter.as_millis())),
            };
        }
        Ok(batch.exec_async(&mut self.control.clone()).await?)
    }

    /// Gives each of `count` readers a connection of its own, or one of the guards.
    pub async fn readers(&self, count: u64) -> Result<Vec<Cache>> {
        let mut guards = self.guards.iter().cycle();
        let mut readers = Vec::new();
        for _ in 0..count {
            readers.push(match guards.next() {
                Some(guard) => Cache::Guarded(guard.clone()),
                None => Cache::Plain(Plain(self.env.server_of(self.side).connect().await?)),
            });
        }
        Ok(readers)
    }

    /// Starts the clock. Call it after the setup, just before the first read.
    pub fn begin(&self, expected_reads: u64) -> Instant {
        self.progress.set_length(expected_reads);
        self.progress.reset();
        *self.shop.start.get_or_init(Instant::now)
    }

    /// Returns as soon as `count` reads have been answered.
    pub async fn wait_for_reads(&self, count: u64) {
        while (self.counts.borrow().latencies.len() as u64) < count {
            self.answered.notified().await;
        }
    }

    /// Until `reconnect` has ended, a read that cannot reach the server counts as an error, and does
    /// not stop the drill.
    pub async fn kill_and_restart(
        &self,
        reconnect: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        self.server.set(ServerState::Down);
        self.env.server_of(self.side).kill_and_restart().await?;
        reconnect.await?;
        for guard in &self.guards {
            // Fills have failed meanwhile.
            let _ = guard.drain().await;
        }
        self.server.set(ServerState::Restarted(Instant::now()));
        Ok(())
    }

    pub fn failed_while_down(&self) -> u64 {
        self.counts.borrow().failed_while_down
    }

    /// Whether the server was down at some time between `due` and now.
    fn was_down_since(&self, due: Instant) -> bool {
        match self.server.get() {
            ServerState::Up => false,
            ServerState::Down => true,
            ServerState::Restarted(at) => due < at,
        }
    }

    /// Reads an item and checks the answer. The latency runs from `due`.
    async fn read(&self, cache: &Cache, item: Item, due: Instant) -> Result<FinishedRead> {
        let (shop, loaders_cache) = (Arc::clone(&self.shop), cache.clone());
        let load = move || Arc::clone(&shop).load(item, loaders_cache.clone());
        let updates = |id| self.env.database.updates(id);
        let updates_before: Vec<u64> = item.product_ids().map(updates).collect();
        let answer = timeout(DEADLINE, cache.read(&item.key(), load)).await;
        let answer = match answer.unwrap_or(Ok(Answer::Failed)) {
            Err(_) if self.was_down_since(due) => {
                self.counts.borrow_mut().failed_while_down += 1;
                Answer::Failed
            }
            answer => answer?,
        };
        let read = FinishedRead {
            latency: due.elapsed(),
            failed: matches!(answer, Answer::Failed),
        };
        let wrong = match &answer {
            Answer::Value(value) => !item.is_right(value, &updates_before, updates),
            Answer::Absent => *item.product_ids().start() <= self.env.size.products,
            Answer::Failed => false,
        };
        {
            let mut counts = self.counts.borrow_mut();
            counts.latencies.push(read.latency);
            counts.errors += u64::from(read.failed);
            counts.wrong += u64::from(wrong);
        }
        self.answered.notify_one();
        self.progress.inc(1);
        Ok(read)
    }

    /// The figures so far, once the fills that are under way have ended.
    pub async fn outcome(&self) -> Result<Outcome> {
        for guard in &self.guards {
            guard.drain().await?;
        }
        let (elapsed, queries) = (self.shop.elapsed(), &self.shop.queries);
        let counts = &mut *self.counts.borrow_mut();
        Ok(Outcome {
            reads: counts.latencies.len() as u64,
            queries: queries.count(),
            failed_queries: self.shop.failed_queries.load(Ordering::Relaxed),
            peak_concurrent_queries: queries.peak_concurrent(),
            peak_queries_per_second: queries.peak_per_second(),
            wrong_answers: counts.wrong,
            errors: counts.errors,
            stale_answers: self.guards.iter().map(Guarded::stale_answers).sum(),
            p50_ms: percentile_ms(&mut counts.latencies, 50),
            p99_ms: percentile_ms(&mut counts.latencies, 99),
            queries_per_100ms: queries.timeline(elapsed),
            slow_database: None,
            restart: None,
        })
    }
}

/// By nearest rank. It sorts the latencies, of which there must be at least one.
pub fn percentile_ms(latencies: &mut [Duration], percent: usize) -> f64 {
    latencies.sort_unstable();
    let rank = (latencies.len() * percent).div_ceil(100);
    latencies[rank - 1].as_micros() as f64 / 1e3
}
