//! PostgreSQL's log, through a logical replication slot and a publication.

mod catalog;
mod check;
mod export;
mod pgoutput;
mod probe;
mod publication;
mod reader;
mod rows;
mod slot;
mod sql;
mod start;
mod stream;
mod visibility;

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;

use super::feed::Feed;
use super::log;
use super::source::{Finding, Position, Setup, Source, Value};
use catalog::Catalog;
use probe::Prober;
use slot::Slot;
use sql::Sql;
use start::From;
use stream::Unreadable;
use visibility::Readers;

/// In case the new one fails too.
const PAUSE_BEFORE_A_NEW_SLOT: Duration = Duration::from_millis(500);

pub struct Postgres;

/// Of the slot, the publication and the replication connection. It needs no quotes in SQL.
fn name_of(setup: &Setup) -> String {
    format!("cacheguard_{}", setup.name)
}

impl Source for Postgres {
    async fn check(setup: &Setup) -> Result<Vec<Finding>> {
        check::check(setup, &name_of(setup)).await
    }

    async fn follow(setup: &Setup, saved: Option<Position>, feed: &mut Feed) -> Result<Infallible> {
        let name = &name_of(setup);
        let mut from = saved.map_or(From::Now, From::Saved);
        loop {
            let mut readers = Readers::connect(setup).await?;
            let tables = catalog::find_tables(&mut readers.primary, &setup.tables).await?;
            let prober = Prober {
                setup,
                name,
                tables,
            };
            let start = start::start(&prober, &mut readers, from, feed).await?;
            let Err(error) = reader::run(&prober, readers, start, feed).await;
            feed.gap(error.downcast::<Unreadable>()?.to_string());
            from = From::NewSlot;
            tokio::time::sleep(PAUSE_BEFORE_A_NEW_SLOT).await;
        }
    }

    async fn export(
        setup: &Setup,
        table: usize,
        columns: &[usize],
        take: impl FnMut(&[Value]) -> Result<()>,
    ) -> Result<()> {
        export::export(setup, table, columns, take).await
    }

    async fn estimate_rows(setup: &Setup, table: usize) -> Result<u64> {
        export::estimate_rows(setup, table).await
    }

    async fn remove(setup: &Setup) -> Result<Vec<String>> {
        let (name, mut removed) = (&name_of(setup), Vec::new());
        let mut sql = Sql::connect(&setup.primary, setup.timeout).await?;
        let patience = setup.timeout.min(stream::LONGEST_SILENCE);
        let slot = Slot::read_when_free(&mut sql, name, patience).await?;
        if slot.is_some_and(|slot| slot.is_suitable) {
            Slot::remove(&mut sql, name).await?;
            removed.push(format!("the slot {name}"));
        }
        let removal = format!("DROP PUBLICATION {name};");
        match Catalog::read(&mut sql, name, &[]).await?.publication {
            Some(publication) if publication.is_owned => {
                sql.run(&removal, "a lock on the publication").await?;
                removed.push(format!("the publication {name}"));
            }
            Some(_) => {
                let problem = "the publication is another role's, so that role must remove it";
                log::warn(log::describe(&Finding::warning(problem, removal)));
            }
            None => {}
        }
        sql.close().await;
        Ok(removed)
    }
}
