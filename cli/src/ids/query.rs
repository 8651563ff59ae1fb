//! Ids straight from a database, a row at a time.
//!
//! The query is sent unprepared, so that the server itself writes a value of any type as text.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::TryStreamExt;
use sqlx::mysql::MySqlConnectOptions;
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, Database, Executor, MySql, Postgres, Row, Sqlite};
use url::Url;

use super::value::{self, Value};
use crate::text::{has_login_after_host, printable};

const FORM: &str = "--database must look like postgres://user:password@host/name, the same with \
                    mysql:// or mariadb://, or sqlite:FILE; write / ? # @ in a login as \
                    %2F %3F %23 %40";
/// Keeps a mistyped query from changing data.
const READ_ONLY: &str = "START TRANSACTION READ ONLY";
/// In MySQL, `TRUNCATE` and `DROP` end the transaction and then run as the session allows.
const MYSQL_READ_ONLY: &str = "SET SESSION TRANSACTION READ ONLY; START TRANSACTION READ ONLY";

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
            "mysql" | "mariadb" => mysql_options(&url, verbatim).map(Location::MySql),
            "postgres" | "postgresql" => PgConnectOptions::from_url(&url)
                .map(Location::Postgres)
                .map_err(plainly),
            "sqlite" => text
                .parse()
                .map(|file: SqliteConnectOptions| Location::Sqlite(file.read_only(true)))
                .map_err(plainly),
            _ => bail!(FORM),
        };
        let first_word = sql.split([' ', '(', '\n']).find(|word| !word.is_empty());
        ensure!(
            !first_word.is_some_and(|word| word.eq_ignore_ascii_case("copy")),
            "--query cannot read COPY; give the SELECT alone"
        );
        Ok(Self {
            location: location.context("cannot use --database")?,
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
                    self.read::<MySql>(at, Some(MYSQL_READ_ONLY), value::of_mysql, take)
                        .await
                }
                Location::Postgres(at) => {
                    self.read::<Postgres>(at, Some(READ_ONLY), value::of_postgres, take)
                        .await
                }
                Location::Sqlite(at) => self.read::<Sqlite>(at, None, value::of_sqlite, take).await,
            }
        })
    }

    async fn read<D: Database>(
        &self,
        options: &impl ConnectOptions<Connection = D::Connection>,
        begin: Option<&str>,
        value_of: fn(&D::Row) -> Result<Value<'_>>,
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
            let mut step = || match value_of(&row)?.id(self.verbatim)? {
                [] => Ok(()),
                id => take(id),
            };
            step().with_context(|| format!("row {number}"))?;
        }
        drop(rows);
        // Every row is read, so a failure to say goodbye loses nothing.
        let _ = connection.close().await;
        Ok(())
    }
}

/// The driver's own time zone and SQL mode would change what `NOW()` and `||` mean.
fn mysql_options(url: &Url, verbatim: bool) -> Result<MySqlConnectOptions> {
    let mut options = MySqlConnectOptions::from_url(url)
        .map_err(plainly)?
        .pipes_as_concat(false)
        .no_engine_substitution(false);
    // The server sends `?` for what the character set lacks, and MySQL's `utf8` lacks emoji.
    match options.get_charset() {
        "utf8mb4" => {}
        "utf8" | "utf8mb3" => options = options.charset("utf8mb4").collation("utf8mb4_general_ci"),
        other => ensure!(
            verbatim,
            "charset={} turns other characters into ?; remove it, or add --verbatim if the \
             application reads its ids that way",
            printable(other)
        ),
    }
    let has_zone = (url.query_pairs()).any(|(name, _)| name == "timezone" || name == "time-zone");
    Ok(if has_zone {
        options
    } else {
        options.timezone(None)
    })
}

/// The text of these errors already holds their cause, which would be printed twice.
fn plainly(error: sqlx::Error) -> anyhow::Error {
    let text = error
        .as_database_error()
        .map(|error| error.message().to_owned());
    anyhow!(printable(text.unwrap_or_else(|| error.to_string())))
}
