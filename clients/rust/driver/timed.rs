//! The requests that loop inside the driver, so that no time includes the pipe.

use std::collections::HashMap;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use cacheguard_client::{BoxError, CacheGuard, Error, Options};
use redis::{AsyncCommands, AsyncConnectionConfig, Client};
use serde_json::{Value, json};
use tokio::sync::Barrier;
use tokio::task::JoinSet;

use crate::{Request, unix_micros};

/// By guard, for the client's own `GET`.
static URLS: LazyLock<Mutex<HashMap<String, String>>> = LazyLock::new(Mutex::default);

pub fn remember_url(open: &Request) {
    URLS.lock()
        .unwrap()
        .insert(open.guard.clone(), open.url(open.port));
}

/// A guard, and when each of its loads ended.
struct Reader {
    guard: CacheGuard,
    load_time: Duration,
    /// Leaked, so that a read clones no `Arc` for its loader.
    loaded: &'static Mutex<Vec<u64>>,
}

impl Reader {
    fn new(request: &Request) -> Arc<Self> {
        Arc::new(Self {
            guard: request.guard(),
            load_time: Duration::from_millis(request.load_ms),
            loaded: Box::leak(Box::default()),
        })
    }

    async fn read(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        let (load_time, loaded) = (self.load_time, self.loaded);
        let loader = move |_| async move {
            // Tokio would round a sleep of 0 up to a millisecond.
            if !load_time.is_zero() {
                tokio::time::sleep(load_time).await;
            }
            loaded.lock().unwrap().push(unix_micros());
            Ok::<_, BoxError>(Some(vec![b'x'; 100]))
        };
        self.guard.entry(key).get_or_load(loader).await
    }
}

/// Runs each worker in a task, and gives their results and the nanoseconds that all took.
async fn run_workers<T: Send + 'static, F>(
    workers: usize,
    work: impl Fn(usize) -> F,
) -> Result<(Vec<T>, u64), Error>
where
    F: Future<Output = Result<T, Error>> + Send + 'static,
{
    let began = Instant::now();
    let tasks: JoinSet<_> = (0..workers.max(1)).map(work).collect();
    let results: Result<_, _> = tasks.join_all().await.into_iter().collect();
    Ok((results?, began.elapsed().as_nanos() as u64))
}

pub async fn repeat(request: Request) -> Result<Value, Error> {
    let (reader, count) = (Reader::new(&request), request.count);
    let mut connection = None;
    if request.plain {
        let url = URLS.lock().unwrap()[&request.guard].clone();
        // The client has a response timeout by default, but one that a busy machine can miss.
        let limit = Some(Options::default().timeout);
        let config = AsyncConnectionConfig::new().set_connection_timeout(limit);
        let (client, config) = (Client::open(url)?, config.set_response_timeout(limit));
        connection = Some(
            client
                .get_multiplexed_async_connection_with_config(&config)
                .await?,
        );
    }
    let work = |_| {
        let (reader, key, mut connection) =
            (reader.clone(), request.key.clone(), connection.clone());
        async move {
            for _ in 0..count {
                black_box(match &mut connection {
                    Some(connection) => connection.get(&key).await?,
                    None => reader.read(&key).await?,
                });
            }
            Ok(())
        }
    };
    let (_, nanos) = run_workers(request.workers, work).await?;
    Ok(json!({"nanos": nanos}))
}

pub async fn replay(request: Request) -> Result<Value, Error> {
    let text = std::fs::read_to_string(&request.path).map_err(redis::RedisError::from)?;
    let lines: Arc<[String]> = text.lines().map(str::to_owned).collect();
    let (reader, workers) = (Reader::new(&request), request.workers.max(1));
    let (writes, ends) = (Arc::new(AtomicU64::new(0)), request.ends());
    let work = |worker| {
        let (reader, lines, writes) = (reader.clone(), lines.clone(), writes.clone());
        async move {
            let mut reads = 0;
            let mine = lines.iter().skip(worker).step_by(workers);
            for line in mine.take_while(|_| ends.is_none_or(|ends| Instant::now() < ends)) {
                if line.starts_with('w') {
                    reader.guard.invalidate([&line[2..]]).await?;
                    writes.fetch_add(1, Ordering::Relaxed);
                } else {
                    black_box(reader.read(&line[2..]).await?);
                    reads += 1;
                }
            }
            Ok(reads)
        }
    };
    let (reads, nanos) = run_workers(workers, work).await?;
    let (reads, writes) = (reads.iter().sum::<u64>(), writes.load(Ordering::Relaxed));
    let loads = reader.loaded.lock().unwrap().len();
    Ok(json!({"reads": reads, "writes": writes, "loads": loads, "nanos": nanos}))
}

pub async fn crowd(request: Request) -> Result<Value, Error> {
    let (reader, start) = (
        Reader::new(&request),
        Arc::new(Barrier::new(request.workers)),
    );
    let work = |_| {
        let (reader, start, key) = (reader.clone(), start.clone(), request.key.clone());
        async move {
            start.wait().await;
            reader.read(&key).await?;
            Ok(unix_micros())
        }
    };
    let (returned, _) = run_workers(request.workers, work).await?;
    Ok(json!({"loaded": *reader.loaded.lock().unwrap(), "returned": returned}))
}

pub async fn watch(request: Request) -> Result<Value, Error> {
    let (reader, ends) = (Reader::new(&request), request.ends());
    let mut seen = HashMap::new();
    while ends.is_some_and(|ends| Instant::now() < ends) {
        for key in &request.keys {
            let began = unix_micros();
            seen.insert((key, reader.read(key).await?), began);
        }
        tokio::task::yield_now().await;
    }
    let seen = seen.into_iter();
    let seen = seen.map(|((key, value), at)| json!([key, value.map(hex::encode), at]));
    Ok(json!({"seen": seen.collect::<Value>()}))
}

impl Request {
    fn ends(&self) -> Option<Instant> {
        Some(Instant::now() + Duration::from_millis(self.duration_ms?))
    }
}
