//! Reads a whole table, for an allow-list.

use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::TryStreamExt;
use sqlx::{Executor, Row};

use super::catalogue::{self, Described};
use super::connection::{Connection, quoted, within};
use crate::follow::source::{Setup, Value};

/// A row may have to wait for a lock, or for a long stretch of deleted ones to be passed.
const LONGEST_WAIT_FOR_A_ROW: Duration = Duration::from_secs(60);

async fn open(setup: &Setup, table: usize) -> Result<(Connection, Described)> {
    let mut primary = Connection::open(&setup.primary, setup.timeout).await?;
    let described = catalogue::describe(&mut primary, setup, &setup.tables[table]).await?;
    if let Some(fatal) = described.findings.iter().find(|finding| finding.is_fatal) {
        bail!(fatal.problem.clone());
    }
    Ok((primary, described))
}

pub async fn rows(
    setup: &Setup,
    table: usize,
    columns: &[usize],
    mut take: impl FnMut(&[Value]) -> Result<()>,
) -> Result<()> {
    let (mut primary, described) = open(setup, table).await?;
    let time_limit = match primary.variables.is_mariadb() {
        true => "max_statement_time",
        false => "max_execution_time",
    };
    primary
        .rows(&format!("SET {time_limit} = 0, net_write_timeout = 600"))
        .await?;
    // With a lower level, a row whose id is changing could be missed.
    primary
        .rows("SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        .await?;
    let all = &setup.tables[table].columns;
    let names = columns.iter().map(|&column| quoted(&all[column].name));
    let list = Vec::from_iter(names.chain(columns.is_empty().then(|| "1".to_owned())));
    let select = format!("SELECT {} FROM {}", list.join(", "), described.name.sql());
    let mut rows = primary.raw.fetch(&*select);
    while let Some(row) = within(LONGEST_WAIT_FOR_A_ROW, rows.try_next()).await? {
        let mut values = vec![Value::Missing; all.len()];
        for (index, &column) in columns.iter().enumerate() {
            let bytes: Option<&[u8]> = row.try_get_unchecked(index)?;
            values[column] = bytes.map_or(Value::Null, |bytes| {
                described.spellings[column].of_selected(bytes)
            });
        }
        take(&values)?;
    }
    drop(rows);
    primary.close().await;
    Ok(())
}

pub async fn estimate_rows(setup: &Setup, table: usize) -> Result<u64> {
    let (mut primary, described) = open(setup, table).await?;
    // MySQL keeps `information_schema`'s figure for a day, and the planner's is that of now.
    let explain = format!(
        "EXPLAIN FORMAT=TRADITIONAL SELECT * FROM {}",
        described.name.sql()
    );
    let plan = within(setup.timeout, primary.raw.fetch_one(&*explain)).await?;
    let rows: Option<&str> = plan.try_get_unchecked("rows")?;
    let rows = rows.and_then(|rows| rows.parse().ok()).unwrap_or(0);
    primary.close().await;
    Ok(rows)
}
