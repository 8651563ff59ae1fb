//! The application's loaders and its writer. All sides run the same ones.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use redis::aio::MultiplexedConnection;
use redis::cmd;
use tokio::time::Instant;

use super::cache::{Answer, Cache, Loaded, Rows};
use super::database::Database;
use super::item::Item;
use super::product::Product;
use super::query_log::QueryLog;

pub struct Shop {
    /// When the first read was sent.
    pub start: OnceLock<Instant>,
    /// Every query fails for this long from the start.
    pub outage: OnceLock<Duration>,
    pub queries: QueryLog,
    pub failed_queries: AtomicU64,
    update_during_load: AtomicBool,
    database: Arc<Database>,
    /// The writer's connection, for a plain `DEL`.
    connection: MultiplexedConnection,
    /// The writer's cache, for a tag.
    writers_cache: Cache,
}

impl Shop {
    pub fn new(
        database: Arc<Database>,
        connection: MultiplexedConnection,
        writers_cache: Cache,
    ) -> Arc<Self> {
        Arc::new(Self {
            start: OnceLock::new(),
            outage: OnceLock::new(),
            queries: QueryLog::default(),
            failed_queries: AtomicU64::new(0),
            update_during_load: AtomicBool::new(false),
            database,
            connection,
            writers_cache,
        })
    }

    pub fn elapsed(&self) -> Duration {
        self.start.get().map_or(Duration::ZERO, Instant::elapsed)
    }

    /// While set, a writer updates a row and invalidates it between each load's query and its write.
    pub fn update_during_load(&self, update: bool) {
        self.update_during_load.store(update, Relaxed);
    }

    /// `cache` is the reader's own.
    pub async fn load(self: Arc<Self>, item: Item, cache: Cache) -> Result<Loaded> {
        Ok(match item {
            Item::Product(id) => self.load_product(id).await?.into(),
            Item::Page(_) => self.load_page(item, cache).await?.into(),
            Item::Search(_) => self.load_search(item).await?,
        })
    }

    /// What a writer does: it updates a product, and then deletes its key.
    pub async fn change_price(&self, id: u64) -> Result<()> {
        self.database.raise_prices(id..=id).await?;
        let mut connection = self.connection.clone();
        Ok(cmd("DEL").arg(key(id)).exec_async(&mut connection).await?)
    }

    /// What a writer does: it updates a product that the search shows, and then invalidates the
    /// product's tag.
    pub async fn change_price_in(&self, search: Item) -> Result<()> {
        let id = *search.product_ids().end();
        self.database.raise_prices(id..=id).await?;
        self.writers_cache.invalidate(&key(id)).await
    }

    async fn load_product(&self, id: u64) -> Result<Answer> {
        let rows = self.load_products(&[id]).await?;
        if self.update_during_load.load(Relaxed) {
            self.change_price(id).await?;
        }
        Ok(rows.map_or(Answer::Failed, |rows| rows.into_values().next().into()))
    }

    /// One query.
    async fn load_products(&self, ids: &[u64]) -> Result<Rows> {
        let rows = self.query(self.database.products(ids)).await?;
        let entry = |row: &Product| (key(row.id), row.to_json());
        Ok(rows.map(|rows| rows.iter().map(entry).collect()))
    }

    /// Asks the database which products the page shows, and reads those through the cache.
    async fn load_page(self: Arc<Self>, page: Item, cache: Cache) -> Result<Answer> {
        let listing = self.database.ids_between(page.product_ids());
        let Some(ids) = self.query(listing).await? else {
            return Ok(Answer::Failed);
        };
        let keys: Vec<String> = ids.iter().copied().map(key).collect();
        let load = move |missing: Vec<String>| {
            let (shop, mut ids) = (Arc::clone(&self), ids.clone());
            ids.retain(|&id| missing.contains(&key(id)));
            async move { shop.load_products(&ids).await }
        };
        let Some(mut rows) = cache.read_many(&keys, load).await? else {
            return Ok(Answer::Failed);
        };
        let lines: Vec<String> = keys.iter().filter_map(|key| rows.remove(key)).collect();
        Ok(Answer::Value(lines.join("\n")))
    }

    async fn load_search(&self, search: Item) -> Result<Loaded> {
        let ids: Vec<u64> = search.product_ids().collect();
        let Some(found) = self.query(self.database.products(&ids)).await? else {
            return Ok(Answer::Failed.into());
        };
        if self.update_during_load.load(Relaxed) {
            self.change_price_in(search).await?;
        }
        let lines: Vec<String> = found.iter().map(Product::to_json).collect();
        Ok(Loaded {
            answer: Answer::Value(lines.join("\n")),
            tags: found.iter().map(|product| key(product.id)).collect(),
        })
    }

    /// Runs and counts a query. It gives `None` during an outage.
    async fn query<T>(&self, query: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        let now = self.elapsed();
        let open = self.queries.ask(now);
        let rows = query.await.context("a query failed")?;
        drop(open);
        if self.outage.get().is_some_and(|&end| now < end) {
            self.failed_queries.fetch_add(1, Relaxed);
            return Ok(None);
        }
        Ok(Some(rows))
    }
}

/// A product's key, which is also the tag of every value that shows it.
fn key(id: u64) -> String {
    Item::Product(id).key()
}
