//! The shop's database: one table of the drill's own, behind a small pool.
//!
//! The table has a random name and is made with a plain `CREATE TABLE`, which fails rather than
//! use one that exists. No statement names any other table.

use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::RwLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use sqlx::any::{AnyConnectOptions, AnyRow};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AnyConnection, ConnectOptions, Executor, Row};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{sleep, timeout};

use super::product::Product;
use crate::database::{Server, plainly};

/// How long the database may take to connect, or to create or drop the table.
const TIMEOUT: Duration = Duration::from_secs(30);

/// Rows in one `INSERT`: about 30 KB, far below any server's packet limit.
const BATCH: u64 = 1_000;

pub enum Location {
    Sqlite(AnyConnectOptions),
    Server(Box<Server>),
}

impl Location {
    /// The user's URL, or else a new SQLite file in `dir`.
    pub fn new(url: Option<&str>, dir: &Path) -> Result<Self> {
        sqlx::any::install_default_drivers();
        if let Some(url) = url {
            return Ok(Self::Server(Box::new(Server::new(url)?)));
        }
        let file = SqliteConnectOptions::new()
            .filename(dir.join("shop.sqlite"))
            .create_if_missing(true);
        Ok(Self::Sqlite(AnyConnectOptions::from_url(
            &file.to_url_lossy(),
        )?))
    }

    async fn connect(&self) -> Result<AnyConnection> {
        match self {
            Self::Sqlite(file) => with_timeout(file.connect())
                .await
                .context("cannot open SQLite"),
            Self::Server(server) => server.connect::<AnyConnectOptions>(TIMEOUT, |o| o).await,
        }
    }
}

pub struct Database {
    location: Location,
    table: String,
    delay: Duration,
    slow_delay: RwLock<Option<Duration>>,
    /// The pool. sqlx's own pings a connection after each use, which doubles the round trips.
    readers: Vec<Mutex<AnyConnection>>,
    /// A permit for each idle reader, handed out in order of arrival.
    idle: Semaphore,
    /// Writers have their own connection, so they neither queue with readers nor lock each other.
    writer: Mutex<AnyConnection>,
    /// How often each row has been updated: answers are checked against this.
    updates: RwLock<HashMap<u64, u64>>,
}

impl Database {
    /// Opens the whole pool now, so that no side pays for connecting.
    pub async fn connect(location: Location, pool: u32, delay: Duration) -> Result<Self> {
        let mut writer = location.connect().await?;
        if let Location::Sqlite(_) = location {
            // Readers go on while a row is updated, and a throwaway file needs no syncing.
            writer
                .execute("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")
                .await?;
        }
        let mut readers = Vec::new();
        for count in 0..pool {
            let connection = location.connect().await.with_context(|| {
                format!("opened only {count} of {pool} database connections: lower --pool")
            })?;
            readers.push(Mutex::new(connection));
        }
        Ok(Self {
            location,
            table: format!("cacheguard_drill_{:016x}", fastrand::u64(..)),
            delay,
            slow_delay: RwLock::default(),
            idle: Semaphore::new(readers.len()),
            readers,
            writer: Mutex::new(writer),
            updates: RwLock::default(),
        })
    }

    pub fn table(&self) -> &str {
        &self.table
    }

    pub fn kind(&self) -> &'static str {
        match &self.location {
            Location::Sqlite(_) => "SQLite",
            Location::Server(server) => server.kind.name(),
        }
    }

    pub async fn create_table(&self) -> Result<()> {
        let columns = "id BIGINT PRIMARY KEY, name VARCHAR(40) NOT NULL, cents BIGINT NOT NULL";
        self.write(&format!("CREATE TABLE {} ({columns})", self.table))
            .await
            .with_context(|| format!("cannot create the table {}", self.table))
    }

    /// Uses a new connection: an interruption may have left the writer's inside a statement.
    pub async fn drop_table(&self) -> Result<()> {
        let statement = format!("DROP TABLE {}", self.table);
        let dropped = async {
            let mut connection = self.location.connect().await?;
            with_timeout(connection.execute(&*statement)).await
        };
        dropped
            .await
            .map(drop)
            .with_context(|| format!("the table is left behind, so run `{statement}` yourself"))
    }

    /// Inserts the products 1 to `count`.
    pub async fn insert_products(&self, count: u64) -> Result<()> {
        for first in (1..=count).step_by(BATCH as usize) {
            let rows: Vec<String> = (first..=count.min(first + BATCH - 1))
                .map(|id| Product::after(id, 0))
                .map(|Product { id, name, cents }| format!("({id}, '{name}', {cents})"))
                .collect();
            self.write(&format!(
                "INSERT INTO {} VALUES {}",
                self.table,
                rows.join(",")
            ))
            .await
            .context("cannot insert the products")?;
        }
        Ok(())
    }

    pub async fn ids(&self) -> Result<Vec<i64>> {
        let statement = format!("SELECT id FROM {}", self.table);
        Ok(sqlx::query_scalar(&statement)
            .fetch_all(&mut *self.writer.lock().await)
            .await?)
    }

    /// One query. It leaves out the ids that have no row.
    pub async fn products(&self, ids: &[u64]) -> Result<Vec<Product>> {
        let ids: Vec<String> = ids.iter().map(u64::to_string).collect();
        let condition = format!("id IN ({})", ids.join(","));
        let rows = self.select("id, name, cents", &condition).await?;
        let product = |row: &AnyRow| {
            Ok(Product {
                id: number(row, 0)?,
                name: row.try_get(1)?,
                cents: number(row, 2)?,
            })
        };
        rows.iter().map(product).collect()
    }

    /// One query.
    pub async fn ids_between(&self, ids: RangeInclusive<u64>) -> Result<Vec<u64>> {
        let condition = format!("id BETWEEN {} AND {}", ids.start(), ids.end());
        let rows = self.select("id", &condition).await?;
        rows.iter().map(|row| number(row, 0)).collect()
    }

    /// Gives each query that starts from now on this delay in place of the usual one.
    pub fn slow_down(&self, delay: Option<Duration>) {
        *self.slow_delay.write().expect("no panic") = delay;
    }

    /// Waits for a connection, reads the rows, and holds the connection for the delay.
    async fn select(&self, columns: &str, condition: &str) -> Result<Vec<AnyRow>> {
        let table = &self.table;
        let statement = format!("SELECT {columns} FROM {table} WHERE {condition} ORDER BY id");
        let _permit = self.idle.acquire().await?;
        let idle = self
            .readers
            .iter()
            .find_map(|reader| reader.try_lock().ok());
        let mut connection = idle.context("no idle connection")?;
        let slow_delay = *self.slow_delay.read().expect("no panic");
        let delay = slow_delay.unwrap_or(self.delay);
        // Unprepared, because each database spells its placeholders differently.
        let rows = connection.fetch_all(&*statement).await?;
        if !delay.is_zero() {
            sleep(delay).await;
        }
        Ok(rows)
    }

    /// One statement.
    pub async fn raise_prices(&self, ids: RangeInclusive<u64>) -> Result<()> {
        let (table, first, last) = (&self.table, ids.start(), ids.end());
        self.write(&format!(
            "UPDATE {table} SET cents = cents + 1 WHERE id BETWEEN {first} AND {last}"
        ))
        .await?;
        let mut updates = self.updates.write().expect("no panic");
        ids.for_each(|id| *updates.entry(id).or_default() += 1);
        Ok(())
    }

    pub fn updates(&self, id: u64) -> u64 {
        let updates = self.updates.read().expect("no panic");
        updates.get(&id).copied().unwrap_or(0)
    }

    async fn write(&self, statement: &str) -> Result<()> {
        with_timeout(self.writer.lock().await.execute(statement))
            .await
            .map(drop)
    }
}

fn number(row: &AnyRow, column: usize) -> Result<u64> {
    Ok(row.try_get::<i64, _>(column)?.try_into()?)
}

async fn with_timeout<T>(work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    timeout(TIMEOUT, work)
        .await
        .map_err(|_| anyhow!("no answer within {TIMEOUT:?}"))?
        .map_err(plainly)
}
