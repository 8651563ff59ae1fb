//! The application's loaders: what it does for each kind of item that the cache lacks.

use anyhow::{Context, Result};
use redis::cmd;

use super::Run;
use crate::drill::cache::{Answer, Cache, Loaded};
use crate::drill::item::Item;
use crate::drill::product::Product;

impl Run {
    /// `cache` is the reader's own, and `token` is that of this load on cacheguard's side.
    pub(super) async fn load(
        &self,
        item: Item,
        cache: &Cache,
        token: Option<&str>,
    ) -> Result<Loaded> {
        Ok(match item {
            Item::Product(id) => self.load_product(id).await?.into(),
            Item::Page(_) => self.load_page(item, cache.clone(), token).await?.into(),
            Item::Search(_) => self.load_search(item).await?,
        })
    }

    /// What a writer does: it updates a product that the search shows, and then invalidates the
    /// product's tag.
    pub async fn change_price_in(&self, search: Item) -> Result<()> {
        let id = *search.product_ids().end();
        self.env.database.raise_price(id).await?;
        let mut cache = Cache {
            side: self.side,
            connection: self.control.clone(),
            shared: true,
        };
        cache.invalidate(&tag(id)).await
    }

    async fn load_product(&self, id: u64) -> Result<Answer> {
        let answer = self.load_products(&[id]).await?.remove(0);
        if self.update_during_load.get() {
            self.env.database.raise_price(id).await?;
            let key = Item::Product(id).key();
            self.call::<()>(cmd("DEL").arg(key)).await?;
        }
        Ok(answer)
    }

    /// One query, and an answer for each id.
    async fn load_products(&self, ids: &[u64]) -> Result<Vec<Answer>> {
        let rows = self.query(self.env.database.products(ids)).await?;
        let answer = |id: &u64| {
            let Some(rows) = &rows else {
                return Answer::Failed;
            };
            let row = rows.iter().find(|row| row.id == *id);
            row.map_or(Answer::Absent, |row| Answer::Value(row.to_json()))
        };
        Ok(ids.iter().map(answer).collect())
    }

    /// Asks the database which products the page shows, and reads those through the cache.
    async fn load_page(&self, page: Item, mut cache: Cache, token: Option<&str>) -> Result<Answer> {
        let listing = self.env.database.ids_between(page.product_ids());
        let Some(ids) = self.query(listing).await? else {
            return Ok(Answer::Failed);
        };
        let keys: Vec<String> = ids.iter().map(|&id| Item::Product(id).key()).collect();
        let load = async |missing: &[usize]| {
            let missing: Vec<u64> = missing.iter().map(|&index| ids[index]).collect();
            self.load_products(&missing).await
        };
        let mut lines = Vec::new();
        for answer in cache.read_many(&keys, token, &load).await? {
            match answer {
                Answer::Value(line) => lines.push(line),
                Answer::Absent => {}
                Answer::Failed => return Ok(Answer::Failed),
            }
        }
        Ok(Answer::Value(lines.join("\n")))
    }

    async fn load_search(&self, search: Item) -> Result<Loaded> {
        let ids: Vec<u64> = search.product_ids().collect();
        let Some(found) = self.query(self.env.database.products(&ids)).await? else {
            return Ok(Answer::Failed.into());
        };
        if self.update_during_load.get() {
            self.change_price_in(search).await?;
        }
        let lines: Vec<String> = found.iter().map(Product::to_json).collect();
        Ok(Loaded {
            answer: Answer::Value(lines.join("\n")),
            tags: found.iter().map(|product| tag(product.id)).collect(),
        })
    }

    /// Runs and counts a query. It gives `None` during an outage.
    async fn query<T>(&self, query: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        let now = self.start.get().elapsed();
        let open = self.queries.ask(now);
        let rows = query.await.context("a query failed")?;
        drop(open);
        if now < self.outage.get() {
            self.counts.borrow_mut().failed_queries += 1;
            return Ok(None);
        }
        Ok(Some(rows))
    }
}

/// The tag of every value that shows this product.
fn tag(id: u64) -> String {
    Item::Product(id).key()
}
