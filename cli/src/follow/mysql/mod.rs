//! The source for MySQL and MariaDB, which reads the binary log as a replica does.
//!
//! `reader` takes events from `stream`, has `binlog` decode them, and waits with `visibility`. It
//! creates nothing in the database, and never keeps the server from purging its log.

mod binlog;
mod cascades;
mod catalogue;
mod columns;
mod connection;
mod export;
mod reader;
mod settings;
mod stream;
mod visibility;

use std::convert::Infallible;

use anyhow::Result;

use super::feed::Feed;
use super::source::{Finding, Position, Setup, Source, Value};
use visibility::Servers;

pub struct MySql;

impl Source for MySql {
    async fn check(setup: &Setup) -> Result<Vec<Finding>> {
        let mut servers = Servers::connect(setup).await?;
        let mut findings = settings::of_log(&servers.primary.variables);
        let has_gtids = !findings.iter().any(|finding| finding.is_fatal);
        let catalogue = catalogue::read(&mut servers.primary, setup).await?;
        if servers.primary.variables.is("log_bin", "ON") {
            let tables = catalogue.watchlist.tables.iter();
            let mut schemas = Vec::from_iter(tables.map(|table| &*table.schema));
            schemas.sort_unstable();
            schemas.dedup();
            findings.extend(settings::of_access(&mut servers.primary, setup, &schemas).await?);
        }
        if has_gtids {
            findings.extend(settings::of_replicas(&mut servers).await?);
        }
        for finding in catalogue.findings {
            if !findings.contains(&finding) {
                findings.push(finding);
            }
        }
        servers.close().await;
        Ok(findings)
    }

    async fn follow(setup: &Setup, saved: Option<Position>, feed: &mut Feed) -> Result<Infallible> {
        reader::follow(setup, saved, feed).await
    }

    async fn export(
        setup: &Setup,
        table: usize,
        columns: &[usize],
        take: impl FnMut(&[Value]) -> Result<()>,
    ) -> Result<()> {
        export::rows(setup, table, columns, take).await
    }

    async fn estimate_rows(setup: &Setup, table: usize) -> Result<u64> {
        export::estimate_rows(setup, table).await
    }

    async fn remove(_: &Setup) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}
