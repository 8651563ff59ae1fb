//! Ids straight from a database, a row at a time.
//!
//! The query is sent unprepared, so that the server itself writes a value of any type as text.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::TryStreamExt;
use sqlx::mysql::{MySqlConnectOptions, MySqlRow};
use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow};
use sqlx::{
    Column, ConnectOptions, Connection, Database, Executor, MySql, Postgres, Row, Sqlite, TypeInfo,
};
use url::Url;

use super::excerpt;
use crate::text::{has_login_after_host, printable};

const FORM: &str = "--database must look like postgres://user:password@host/name, the same with \
                    mysql:// or mariadb://, or sqlite:FILE; write / ? # @ in a login as \
                    %2F %3F %23 %40";
/// Keeps a mistyped query from changing data.
const READ_ONLY: &str = "START TRANSACTION READ ONLY";

enum Location {
    MySql(MySqlConnectOptions),
    Postgres(PgConnectOptions),
    Sqlite(SqliteConnectOptions),
}

pub struct Query {
    location: Location,
    sql: String,
    /// For connecting. The query itself may take any time.
    timeout: Duration,
    verbatim: bool,
}

impl Query {
    /// No error repeats the URL, since it may hold a password.
    pub fn new(text: &str, sql: &str, timeout: Duration, verbatim: bool) -> Result<Self> {
        let url = Url::parse(text).ok().context(FORM)?;
        let is_file = url.scheme() == "sqlite";
        ensure!(is_file || !has_login_after_host(&url), FORM);
        let location = match url.scheme() {
            "mysql" | "mariadb" => mysql_options(&url).map(Location::MySql),
            "postgres" | "postgresql" => PgConnectOptions::from_url(&url).map(Location::Postgres),
            "sqlite" => text
                .parse()
                .map(|file: SqliteConnectOptions| Location::Sqlite(file.read_only(true))),
            _ => bail!(FORM),
        };
        Ok(Self {
            location: location.map_err(plainly).context("cannot use --database")?,
            sql: sql.to_owned(),
            timeout,
            verbatim,
        })
    }

    /// Calls `take` with each value that is not null or empty. Its errors get the row's number.
    pub fn run(&self, take: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime.block_on(async {
            match &self.location {
                Location::MySql(at) => {
                    self.read::<MySql>(at, Some(READ_ONLY), mysql_value, take)
                        .await
                }
                Location::Postgres(at) => {
                    self.read::<Postgres>(at, Some(READ_ONLY), postgres_value, take)
                        .await
                }
                Location::Sqlite(at) => self.read::<Sqlite>(at, None, sqlite_value, take).await,
            }
        })
    }

    async fn read<D: Database>(
        &self,
        options: &impl ConnectOptions<Connection = D::Connection>,
        begin: Option<&str>,
        value_of: fn(&D::Row) -> Result<Option<&[u8]>>,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()>
    where
        for<'c> &'c mut D::Connection: Executor<'c, Database = D>,
    {
        let mut connection = tokio::time::timeout(self.timeout, options.connect())
            .await
            .map_err(|_| anyhow!("no answer within --timeout"))
            .and_then(|connected| connected.map_err(plainly))
            .with_context(|| format!("cannot connect to {}", D::NAME))?;
        let failed = |error| plainly(error).context("the query failed");
        if let Some(begin) = begin {
            connection.execute(begin).await.map_err(failed)?;
        }
        let (mut rows, mut number) = (connection.fetch(self.sql.as_str()), 0u64);
        while let Some(row) = rows.try_next().await.map_err(failed)? {
            number += 1;
            let columns = row.len();
            ensure!(
                columns == 1,
                "the query must give one column, not {columns}"
            );
            let mut step = || match value_of(&row)? {
                None | Some([]) => Ok(()),
                Some(value) => take(self.checked(value)?),
            };
            step().with_context(|| format!("row {number}"))?;
        }
        drop(rows);
        // Every row is read, so a failure to say goodbye loses nothing.
        let _ = connection.close().await;
        Ok(())
    }

    /// A key seldom holds a binary id as it is stored, such as the 16 bytes of a UUID.
    fn checked<'a>(&self, value: &'a [u8]) -> Result<&'a [u8]> {
        ensure!(
            self.verbatim || str::from_utf8(value).is_ok_and(|text| !text.contains('\0')),
            "{} is binary; make the query give it as the cache keys have it, such as with \
             HEX(), or add --verbatim if they have these bytes",
            excerpt(value)
        );
        Ok(value)
    }
}

/// The driver's own time zone and SQL mode would change what `NOW()` and `||` mean.
fn mysql_options(url: &Url) -> sqlx::Result<MySqlConnectOptions> {
    let options = MySqlConnectOptions::from_url(url)?
        .pipes_as_concat(false)
        .no_engine_substitution(false);
    let has_zone = (url.query_pairs()).any(|(name, _)| name == "timezone" || name == "time-zone");
    Ok(if has_zone {
        options
    } else {
        options.timezone(None)
    })
}

fn mysql_value(row: &MySqlRow) -> Result<Option<&[u8]>> {
    let mut value: Option<&[u8]> = row.try_get_unchecked(0)?;
    // `ZEROFILL` pads a number in text, but an application's driver reads it as a number.
    let kind = row.column(0).type_info().name();
    while let Some([b'0', rest @ ..]) = value
        && !rest.is_empty()
        && kind.ends_with("INT UNSIGNED")
    {
        value = Some(rest);
    }
    Ok(value)
}

fn postgres_value(row: &PgRow) -> Result<Option<&[u8]>> {
    ensure!(
        row.column(0).type_info().name() != "BYTEA",
        "the column is binary; make the query give it as the cache keys have it, such as with \
         encode(id, 'hex')"
    );
    let text: Option<&str> = row.try_get_unchecked(0)?;
    Ok(text.map(str::as_bytes))
}

fn sqlite_value(row: &SqliteRow) -> Result<Option<&[u8]>> {
    Ok(row.try_get_unchecked(0)?)
}

/// The text of these errors already holds their cause, which would be printed twice.
fn plainly(error: sqlx::Error) -> anyhow::Error {
    let text = error
        .as_database_error()
        .map(|error| error.message().to_owned());
    anyhow!(printable(text.unwrap_or_else(|| error.to_string())))
}
