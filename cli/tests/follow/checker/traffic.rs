//! The writers and the readers. None of them ever tells the cache of a change.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cacheguard_client::{BoxError, CacheGuard, Cluster};
use cacheguard_harness::{Database, Door, Reply, Session, wait_until};
use fastrand::Rng;
use redis::ConnectionAddr;
use redis::sentinel::{SentinelClientBuilder, SentinelServerType};

use crate::cache::{Cache, Router};

pub const FIRST_ROWS: u32 = 300;
pub const CATEGORIES: u32 = 40;
const WRITES_IN_A_STEP: u32 = 30;
const WRITERS_PAUSE: Duration = Duration::from_millis(10);
const READERS_PAUSE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Traffic {
    writes: AtomicU32,
    inserts: AtomicU32,
    /// The rows that were written last, or are about to be. Readers go for these.
    recent: [AtomicU32; 8],
    seeds: AtomicU32,
}

/// It stops when it is dropped.
pub struct Race {
    writers: Crew,
    readers: Crew,
}

#[derive(Default)]
struct Crew {
    stop: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Crew {
    fn add(&mut self, pause: Duration, mut step: impl FnMut() + Send + 'static) {
        let stop = Arc::clone(&self.stop);
        self.threads.push(thread::spawn(move || {
            while !stop.load(SeqCst) {
                step();
                thread::sleep(pause);
            }
        }));
    }

    fn finish(&mut self) {
        self.stop.store(true, SeqCst);
        self.threads
            .drain(..)
            .for_each(|thread| thread.join().unwrap());
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.stop.store(true, SeqCst);
    }
}

impl Race {
    pub fn stop_writers(&mut self) {
        self.writers.finish();
    }

    pub fn stop_readers(&mut self) {
        self.readers.finish();
    }
}

/// A connection that comes back after a failure.
struct Sql(Door, Option<Session>);

impl Sql {
    fn new(database: &Database) -> Self {
        Self(database.door(), None)
    }

    fn run(&mut self, statement: &str) -> Result<String, String> {
        let answer = self
            .1
            .get_or_insert_with(|| self.0.session())
            .try_sql(statement);
        if answer.is_err() {
            self.1 = None;
            thread::sleep(10 * WRITERS_PAUSE);
        }
        answer.map(|rows| rows.trim().to_owned())
    }

    fn price(&mut self, id: u32) -> Result<Option<String>, String> {
        let price = self.run(&format!("SELECT price FROM product WHERE id = {id}"))?;
        Ok(Some(price).filter(|price| !price.is_empty()))
    }

    fn listing(&mut self, category: u32) -> Result<Option<String>, String> {
        let listing = "CONCAT(COUNT(*), '/', COALESCE(SUM(price), 0))";
        self.run(&format!(
            "SELECT {listing} FROM product WHERE category = {category}"
        ))
        .map(Some)
    }
}

impl Traffic {
    pub fn start(self: &Arc<Self>, cache: &Cache, primary: &Database, loaders: &Database) -> Race {
        let (mut writers, mut readers) = (Crew::default(), Crew::default());
        for _ in 0..2 {
            let (traffic, mut rng, mut sql) = (Arc::clone(self), self.rng(), Sql::new(primary));
            writers.add(WRITERS_PAUSE, move || traffic.write(&mut rng, &mut sql));

            let (traffic, mut rng) = (Arc::clone(self), self.rng());
            let mut reader = LibraryReader::new(cache, Sql::new(loaders));
            readers.add(READERS_PAUSE, move || {
                reader.read(traffic.choose(&mut rng), &mut rng)
            });

            let (traffic, mut rng) = (Arc::clone(self), self.rng());
            let (mut redis, mut sql) = (cache.router(), Sql::new(loaders));
            readers.add(READERS_PAUSE, move || {
                read_plainly(&mut redis, &mut sql, traffic.choose(&mut rng));
            });
        }
        Race { writers, readers }
    }

    pub fn last_id(&self) -> u32 {
        FIRST_ROWS + self.inserts.load(SeqCst)
    }

    #[track_caller]
    pub fn wait_for_writes(&self) {
        let enough = self.writes.load(SeqCst) + WRITES_IN_A_STEP;
        wait_until("rows are written", || self.writes.load(SeqCst) >= enough);
    }

    fn rng(&self) -> Rng {
        Rng::with_seed(self.seeds.fetch_add(1, SeqCst).into())
    }

    fn write(&self, rng: &mut Rng, sql: &mut Sql) {
        let (mut id, category) = (rng.u32(1..=self.last_id()), rng.u32(..CATEGORIES));
        let change =
            format!("UPDATE product SET price = price + 1, category = {category} WHERE id = {id}");
        let statement = match rng.u8(..10) {
            0 => format!("DELETE FROM product WHERE id = {id}"),
            1 => format!("BEGIN; {change}; ROLLBACK"),
            2 | 3 => {
                id = FIRST_ROWS + 1 + self.inserts.fetch_add(1, SeqCst);
                format!("INSERT INTO product VALUES ({id}, {category}, 1)")
            }
            _ => change,
        };
        let turn = self.writes.load(SeqCst) as usize;
        self.recent[turn % self.recent.len()].store(id, SeqCst);
        if sql.run(&statement).is_ok() {
            self.writes.fetch_add(1, SeqCst);
        }
    }

    fn choose(&self, rng: &mut Rng) -> u32 {
        match rng.bool() {
            true => self.recent[rng.usize(..self.recent.len())].load(SeqCst),
            false => rng.u32(1..=self.last_id()),
        }
    }
}

/// `GET`, and on a miss a query and `SET`.
fn read_plainly(redis: &mut Router, sql: &mut Sql, id: u32) {
    if redis.try_call(&format!("GET plain:{id}")) == Some(Reply::Nil)
        && let Ok(price) = sql.price(id)
    {
        // A node that did not see the `GET` cannot fence the `SET`, with or without a follower.
        redis.follow_up(&format!(
            "SET plain:{id} {} EX 600",
            price.as_deref().unwrap_or("absent")
        ));
    }
}

struct LibraryReader {
    guard: CacheGuard,
    sql: Arc<Mutex<Sql>>,
    runtime: tokio::runtime::Runtime,
}

impl LibraryReader {
    fn new(cache: &Cache, sql: Sql) -> Self {
        let builder = match cache {
            Cache::Single(server) => {
                CacheGuard::builder(redis::Client::open(server.url()).unwrap())
            }
            Cache::Sentinel(sentinel, _) => {
                let address = ConnectionAddr::Tcp("127.0.0.1".into(), sentinel.port());
                let client = SentinelClientBuilder::new(
                    [address],
                    Cache::PRIMARY_NAME,
                    SentinelServerType::Master,
                );
                CacheGuard::builder(client.unwrap().build().unwrap())
            }
            Cache::Cluster(cluster) => CacheGuard::builder(
                Cluster::new(cluster.nodes.iter().map(|node| node.url())).unwrap(),
            ),
        };
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        Self {
            guard: builder.on_error(|_| {}).build(),
            sql: Arc::new(Mutex::new(sql)),
            runtime: runtime.enable_all().build().unwrap(),
        }
    }

    /// A product by its key, or a listing that only a tag covers. Reads may fail, as things do.
    fn read(&mut self, id: u32, rng: &mut Rng) {
        let category = (rng.u8(..4) == 0).then(|| rng.u32(..CATEGORIES));
        let key = category.map_or(format!("product:{id}"), |n| format!("listing:{n}"));
        let sql = Arc::clone(&self.sql);
        let loader = move |_| {
            let sql = Arc::clone(&sql);
            async move {
                let mut sql = sql.lock().unwrap();
                let row = match category {
                    Some(category) => sql.listing(category)?,
                    None => sql.price(id)?,
                };
                Ok::<_, BoxError>(row.map(String::into_bytes))
            }
        };
        let entry = self
            .guard
            .entry(&key)
            .tags(category.map(|n| format!("category:{n}")));
        let entry = entry.timeout(Duration::from_secs(1));
        let _ = self
            .runtime
            .block_on(async { entry.get_or_load(loader).await });
    }
}
