//! Read through cacheguard with redis-rs on Tokio: a `MultiplexedConnection`, a
//! `ConnectionManager` or a `cluster_async::ClusterConnection`.
//!
//! Copy this file into your project, and share one [`CacheGuard`], or its clones, in the process.
//! It needs `redis` (`tokio-comp`), `tokio` (`sync`), `tokio-util` (`rt`), `futures-util` and
//! `thiserror`.
//!
//! Every reader sends its own `CG.GET`, so the server judges each caller and signature. Of the
//! readers that find a key busy, one polls and the rest wait in the process, so nothing blocks
//! the connection.

use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use redis::aio::ConnectionLike;
use redis::{RedisError, RedisResult, cmd};
use tokio::sync::{oneshot, watch};
use tokio::time::timeout;
use tokio_util::task::TaskTracker;

/// While the server refuses writes, the process grants its own leases, on the server's defaults.
const LOCAL_LEASE: Duration = Duration::from_secs(5);
const LOCAL_PAUSE: Duration = Duration::from_millis(100);

pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
/// `None` stands for an absent row.
pub type Value = Option<Vec<u8>>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// `reason` is `banned`, `signature`, `id` or `filter`.
    #[error("the read of {key:?} was rejected: {reason}")]
    Rejected { key: String, reason: String },
    /// Another reader's load failed, and none is allowed for now.
    #[error("the last load of {key:?} failed; retry in {retry_after:?}")]
    LoadFailed { key: String, retry_after: Duration },
    #[error("the cache gave no answer before the deadline")]
    Deadline,
    #[error("the loader failed: {0}")]
    Loader(BoxError),
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Redis(#[from] RedisError),
}

#[derive(Clone, Debug)]
pub struct Options {
    /// A load goes on after its reader times out or is dropped, and still fills the key.
    pub timeout: Duration,
    /// How long a loaded value is fresh, if not for its policy's TTL.
    pub ttl: Option<Duration>,
    pub caller: Option<String>,
    /// By key.
    pub signatures: HashMap<String, String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            // Twice the default lease, so that a reader outlasts a loader that hangs.
            timeout: Duration::from_secs(10),
            ttl: None,
            caller: None,
            signatures: HashMap::new(),
        }
    }
}

type Rows = HashMap<String, Vec<u8>>;
type Loader = Box<dyn Fn(Vec<String>) -> BoxFuture<'static, Result<Rows, BoxError>> + Send + Sync>;
/// A value, or the reason for a rejection.
type Found = HashMap<String, Result<Value, String>>;
/// Dropping it wakes a busy key's readers. A load that ran here first leaves its start and value.
type Wait = watch::Sender<Option<(Instant, Value)>>;

/// One call of the guard.
struct Read {
    loader: Loader,
    options: Options,
    arrived: Instant,
}

impl Read {
    fn time_left(&self) -> Duration {
        self.options.timeout.saturating_sub(self.arrived.elapsed())
    }
}

/// A local lease has no token.
enum Reply {
    Found(Result<Value, String>),
    Refresh(Value, String),
    Load(Option<String>),
    Busy(Duration),
}

#[derive(Default)]
struct Tables {
    waits: HashMap<String, Wait>,
    local_leases: HashMap<String, Instant>,
}

#[derive(Clone)]
pub struct CacheGuard<C> {
    connection: C,
    on_error: Arc<dyn Fn(Error) + Send + Sync>,
    tables: Arc<Mutex<Tables>>,
    background: TaskTracker,
}

impl<C: ConnectionLike + Clone + Send + Sync + 'static> CacheGuard<C> {
    pub fn new(connection: C) -> Self {
        Self {
            connection,
            on_error: Arc::new(|error| eprintln!("cacheguard: {error}")),
            tables: Arc::default(),
            background: TaskTracker::new(),
        }
    }

    /// `report` hears of what no reader can: a refresh or a fill that failed.
    pub fn on_error(mut self, report: impl Fn(Error) + Send + Sync + 'static) -> Self {
        self.on_error = Arc::new(report);
        self
    }

    /// Gives the key's value, or `None` if its row is absent, as `loader(key)` does.
    pub async fn get_or_load<F>(
        &self,
        key: &str,
        loader: impl Fn(String) -> F + Send + Sync + 'static,
        options: Options,
    ) -> Result<Value, Error>
    where
        F: Future<Output = Result<Value, BoxError>> + Send + 'static,
    {
        let loader: Loader = Box::new(move |mut keys| {
            let key = keys.remove(0);
            let row = loader(key.clone());
            async { Ok(row.await?.map(|value| (key, value)).into_iter().collect()) }.boxed()
        });
        let key = key.to_owned();
        let mut found = self.run(vec![key.clone()], loader, options).await?;
        let value = found.remove(&key).unwrap_or(Ok(None));
        value.map_err(|reason| Error::Rejected { key, reason })
    }

    /// Reads a page. `loader(missing_keys)` leaves absent rows out.
    ///
    /// A key that an id rule or an allow-list rejects counts as absent, and spoils no page.
    pub async fn get_or_load_many<F>(
        &self,
        keys: &[impl AsRef<str>],
        loader: impl Fn(Vec<String>) -> F + Send + Sync + 'static,
        options: Options,
    ) -> Result<HashMap<String, Value>, Error>
    where
        F: Future<Output = Result<HashMap<String, Vec<u8>>, BoxError>> + Send + 'static,
    {
        let mut seen = HashSet::new();
        let keys = keys.iter().map(AsRef::as_ref).filter(|k| seen.insert(*k));
        let keys = keys.map(str::to_owned).collect();
        let loader: Loader = Box::new(move |keys| loader(keys).boxed());
        let found = self.run(keys, loader, options).await?.into_iter();
        let page = found.map(|(key, value)| match value {
            Ok(value) => Ok((key, value)),
            Err(reason) if reason == "id" || reason == "filter" => Ok((key, None)),
            Err(reason) => Err(Error::Rejected { key, reason }),
        });
        page.collect()
    }

    /// Waits for the loads that run in the background. Call it before the runtime stops.
    pub async fn drain(&self) {
        self.background.close();
        self.background.wait().await;
    }

    async fn run(
        &self,
        keys: Vec<String>,
        loader: Loader,
        options: Options,
    ) -> Result<Found, Error> {
        if options.ttl.is_some_and(|ttl| ttl.as_millis() == 0) {
            return Err(Error::Invalid("ttl must be at least 1 ms".into()));
        }
        let (arrived, limit) = (Instant::now(), options.timeout);
        let read = Arc::new(Read {
            loader,
            options,
            arrived,
        });
        let (guard, (answer, answered)) = (self.clone(), oneshot::channel());
        // In a task of its own, because dropping a read could lose a token that others wait on.
        self.background.spawn(async move {
            let mut polls = HashSet::new();
            let found = guard.read(&read, keys, &mut polls).await;
            guard.stop_polling(&mut polls, |_| true);
            if let Err(Err(error @ (Error::Loader(_) | Error::Redis(_)))) = answer.send(found) {
                (guard.on_error)(error);
            }
        });
        let found = timeout(limit, answered).await.or(Err(Error::Deadline))?;
        found.unwrap_or_else(|_| Err(Error::Invalid("the read's task was stopped".into())))
    }

    /// The loop: ask for the keys, load those that fall to this reader, wait for the rest.
    async fn read(
        &self,
        read: &Arc<Read>,
        mut keys: Vec<String>,
        polls: &mut HashSet<String>,
    ) -> Result<Found, Error> {
        let mut found = Found::new();
        while !keys.is_empty() {
            if read.time_left().is_zero() {
                return Err(Error::Deadline);
            }
            let asked = Instant::now();
            let replies = join_all(keys.iter().map(|key| self.get(read, key))).await;
            let (mut tokens, mut busy, mut outcome) = (Vec::new(), HashMap::new(), Ok(()));
            for (key, reply) in keys.iter().cloned().zip(replies) {
                match reply {
                    Ok(Reply::Found(value)) => _ = found.insert(key, value),
                    Ok(Reply::Refresh(value, token)) => {
                        found.insert(key.clone(), Ok(value));
                        tokens.push((key, Some(token)));
                    }
                    Ok(Reply::Load(token)) => tokens.push((key, token)),
                    Ok(Reply::Busy(pause)) => _ = busy.insert(key, pause),
                    // Kept for later, so that one bad key loses no other's token.
                    Err(error) => outcome = Err(error),
                }
            }
            let must_load = tokens.iter().any(|(key, _)| !found.contains_key(key));
            // A reader that is about to load cannot poll for the others.
            self.stop_polling(polls, |key| must_load || !busy.contains_key(key));
            if must_load {
                found.extend(self.load(read, asked, tokens).await?);
            } else if !tokens.is_empty() {
                let (guard, read) = (self.clone(), read.clone());
                self.background.spawn(async move {
                    if let Err(error) = guard.load(&read, asked, tokens).await {
                        (guard.on_error)(error);
                    }
                });
            }
            outcome?;
            if !must_load && !busy.is_empty() {
                found.extend(self.wait(read, busy, polls).await);
            }
            keys.retain(|key| !found.contains_key(key));
        }
        Ok(found)
    }

    async fn get(&self, read: &Read, key: &str) -> Result<Reply, Error> {
        // BOUND frees the lease if the connection drops, so a resent CG.GET is granted it again.
        let reply: RedisResult<(String, Value, Option<String>)> = cmd("CG.GET")
            .arg((key, "BOUND"))
            .arg(read.options.caller.as_ref().map(|name| ("CALLER", name)))
            .arg(read.options.signatures.get(key).map(|sig| ("SIG", sig)))
            .query_async(&mut self.connection.clone())
            .await;
        let (status, value, detail) = match reply {
            Err(error) if matches!(error.code(), Some("READONLY" | "MISCONF" | "NOREPLICAS")) => {
                return self.peek(key).await;
            }
            reply => reply?,
        };
        let (key, detail) = (key.to_owned(), detail.unwrap_or_default());
        match (status.as_str(), detail.parse().map(Duration::from_millis)) {
            ("hit" | "stale" | "null", _) => Ok(Reply::Found(Ok(value))),
            ("refresh", _) => Ok(Reply::Refresh(value, detail)),
            ("load", _) => Ok(Reply::Load(Some(detail))),
            ("busy", Ok(pause)) => Ok(Reply::Busy(pause)),
            ("failed", Ok(retry_after)) => Err(Error::LoadFailed { key, retry_after }),
            ("reject", _) => Ok(Reply::Found(Err(detail))),
            _ => Err(Error::Invalid(format!("unknown status {status:?}"))),
        }
    }

    async fn peek(&self, key: &str) -> Result<Reply, Error> {
        let mut connection = self.connection.clone();
        let value: Value = cmd("CG.PEEK").arg(key).query_async(&mut connection).await?;
        if value.is_some() {
            return Ok(Reply::Found(Ok(value)));
        }
        let leases = &mut self.tables().local_leases;
        if leases.get(key).is_some_and(|at| at.elapsed() < LOCAL_LEASE) {
            return Ok(Reply::Busy(LOCAL_PAUSE));
        }
        leases.insert(key.to_owned(), Instant::now());
        Ok(Reply::Load(None))
    }

    /// Calls the loader once, and ends every token, whatever the loader does.
    async fn load(
        &self,
        read: &Read,
        asked: Instant,
        tokens: Vec<(String, Option<String>)>,
    ) -> Result<Found, Error> {
        let keys: Vec<String> = tokens.iter().map(|(key, _)| key.clone()).collect();
        let rows = call_loader(&read.loader, &keys).await;
        let fills = tokens.iter().filter_map(|(key, token)| {
            let (value, token) = (rows.as_ref().map(|rows| rows.get(key)), token.as_ref()?);
            let expiry = read.options.ttl.map(|ttl| ("PX", ttl.as_millis()));
            let command = match value {
                Ok(Some(value)) => cmd("CG.FILL").arg((key, token, value, expiry)).take(),
                Ok(None) => cmd("CG.FILLNULL").arg((key, token)).take(),
                Err(_) => cmd("CG.FAIL").arg((key, token)).take(),
            };
            let mut connection = self.connection.clone();
            Some(async move { command.exec_async(&mut connection).await })
        });
        let refused = join_all(fills).await.into_iter().find_map(Result::err);
        for key in &keys {
            let mut tables = self.tables();
            tables.local_leases.remove(key);
            if let (Some(wait), Ok(rows)) = (tables.waits.remove(key), &rows) {
                wait.send_replace(Some((asked, rows.get(key).cloned())));
            }
        }
        if let Some(error) = refused {
            (self.on_error)(error.into());
        }
        let mut rows = rows.map_err(Error::Loader)?;
        let values = keys.iter().map(|key| (key.clone(), Ok(rows.remove(key))));
        Ok(values.collect())
    }

    /// A key's first reader pauses, to poll again. The others sleep until it is done.
    async fn wait(
        &self,
        read: &Read,
        busy: HashMap<String, Duration>,
        polls: &mut HashSet<String>,
    ) -> Found {
        let (mut waits, mut pause) = (Vec::new(), read.time_left());
        for (key, hint) in busy {
            let mut tables = self.tables();
            let wait = tables.waits.entry(key.clone()).or_insert_with(|| {
                polls.insert(key.clone());
                Wait::new(None)
            });
            if polls.contains(&key) {
                pause = pause.min(hint);
            }
            waits.push((key, wait.subscribe()));
        }
        // Woken or not, the next round asks again.
        let _ = timeout(pause, waits[0].1.changed()).await;
        let loaded = waits.into_iter().filter_map(|(key, wait)| {
            let (asked, value) = wait.borrow().clone()?;
            // A load that began before this reader came may have missed a write that it has seen.
            (asked > read.arrived).then_some((key, Ok(value)))
        });
        loaded.collect()
    }

    fn stop_polling(&self, polls: &mut HashSet<String>, stop: impl Fn(&String) -> bool) {
        for key in polls.extract_if(stop) {
            self.tables().waits.remove(&key);
        }
    }

    fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn call_loader(loader: &Loader, keys: &[String]) -> Result<Rows, BoxError> {
    let call = AssertUnwindSafe(async { loader(keys.to_vec()).await });
    let rows = call.catch_unwind().await.or(Err("it panicked"))??;
    // Rows filed under the wrong names would all be cached as absent.
    let keys: HashSet<&String> = keys.iter().collect();
    match rows.keys().find(|key| !keys.contains(key)) {
        Some(key) => Err(format!("it returned {key:?}, which is not one of its keys").into()),
        None => Ok(rows),
    }
}
