//! Reads a whole table, for an allow-list.

use std::slice;

use anyhow::{Context, Error, Result, anyhow};
use futures_util::TryStreamExt;
use sqlx::{Column, Executor, Row};

use super::catalog::{self, Catalog};
use super::rows;
use super::sql::{Sql, quote};
use crate::database::plainly;
use crate::follow::source::{Setup, Value};
use crate::text::printable;

const INSUFFICIENT_PRIVILEGE: &str = "42501";
/// The first count is missing until the table is analysed, and the second is lost in a crash.
const ESTIMATE: &str = "SELECT sum(greatest(reltuples, pg_stat_get_live_tuples(oid)))::int8 FROM pg_class \
                        WHERE oid = ANY ($1::oid[]) AND relkind = 'r'";

async fn open(setup: &Setup, table: usize) -> Result<(Sql, Catalog)> {
    let mut sql = Sql::connect(&setup.primary, setup.timeout).await?;
    let names = catalog::find_tables(&mut sql, slice::from_ref(&setup.tables[table])).await?;
    let catalog = Catalog::read(&mut sql, "", &names).await?;
    Ok((sql, catalog))
}

pub async fn estimate_rows(setup: &Setup, table: usize) -> Result<u64> {
    let (mut sql, catalog) = open(setup, table).await?;
    let oids = Vec::from_iter(catalog.relations.iter().map(|r| r.oid.to_string()));
    let oids = Vec::from_iter(oids.iter().map(String::as_str));
    let rows: Option<u64> = sql.value(ESTIMATE, &oids).await?;
    sql.close().await;
    Ok(rows.unwrap_or(0))
}

pub async fn export(
    setup: &Setup,
    table: usize,
    columns: &[usize],
    mut take: impl FnMut(&[Value]) -> Result<()>,
) -> Result<()> {
    let (mut sql, catalog) = open(setup, table).await?;
    let top = catalog.top(0).context("the table is gone")?;
    let wanted = &setup.tables[table].columns;
    let mut names = Vec::new();
    for &column in columns {
        let found =
            catalog::find_column(top.columns.iter().map(|c| &*c.name), &wanted[column].name);
        names.push(quote(&top.columns[found.context("a column is gone")?].name));
    }
    let role: String = sql.value("quote_ident(current_user)", &[]).await?;
    // It is sent unprepared, so that the server writes each value as text, as it does in the log.
    let query = format!("SELECT {} FROM {}", names.join(", "), top.name);
    let mut rows = sql.connection.fetch(&*query);
    while let Some(row) =
        (rows.try_next().await).map_err(|error| explain(error, &top.name, &role))?
    {
        let mut values = vec![Value::Missing; wanted.len()];
        for (cell, &column) in columns.iter().enumerate() {
            let type_oid = row.column(cell).type_info().oid().map_or(0, |oid| oid.0);
            let text: Option<&str> = row.try_get_unchecked(cell)?;
            let value = text.map(|text| rows::value(rows::kind_of(type_oid), text.as_bytes()));
            values[column] = value.unwrap_or(Value::Null);
        }
        take(&values)?;
    }
    drop(rows);
    sql.close().await;
    Ok(())
}

fn explain(error: sqlx::Error, table: &str, role: &str) -> Error {
    let code = error.as_database_error().and_then(|error| error.code());
    if code.as_deref() != Some(INSUFFICIENT_PRIVILEGE) {
        return plainly(error);
    }
    let (error, table, role) = (plainly(error), printable(table), printable(role));
    match error.to_string().contains("row-level security") {
        true => anyhow!("{error}; run ALTER ROLE {role} BYPASSRLS;"),
        false => anyhow!("{error}; run GRANT SELECT ON {table} TO {role};"),
    }
}
