//! Ids straight from a database, a row at a time.
//!
//! The query is sent unprepared, so that the server itself writes a value of any type as text.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use sqlx::mysql::MySqlConnectOptions;
use sqlx::postgres::PgConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, Database, Executor, MySql, Postgres, Row, Sqlite};

use super::complete;
use super::value::{self, Value};
use crate::database::{Kind, Server, plainly};
use crate::text::printable;

/// Keeps a mistyped query from changing data.
const READ_ONLY: &str = "START TRANSACTION READ ONLY";
/// In MySQL, `TRUNCATE` and `DROP` end the transaction and then run as the session allows.
const MYSQL_READ_ONLY: &str = "SET SESSION TRANSACTION READ ONLY; START TRANSACTION READ ONLY";

enum Location {
    Server(Server),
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
        let location = if text.starts_with("sqlite:") {
            let file: SqliteConnectOptions =
                (text.parse().map_err(plainly)).context("cannot use --database")?;
            Location::Sqlite(file.read_only(true))
        } else {
            let server = Server::new(text)?;
            let charset = server.parameter("charset").unwrap_or("utf8mb4");
            ensure!(
                verbatim || charset == "utf8mb4",
                "charset={} turns other characters into ?; remove it, or add --verbatim if the \
                 application reads its ids that way",
                printable(charset)
            );
            Location::Server(server)
        };
        let first_word = sql.split([' ', '(', '\n']).find(|word| !word.is_empty());
        ensure!(
            !first_word.is_some_and(|word| word.eq_ignore_ascii_case("copy")),
            "--query cannot read COPY; give the SELECT alone"
        );
        Ok(Self {
            location,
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
                Location::Server(server) => match server.kind {
                    Kind::MySql => self.run_on_mysql(server, take).await,
                    Kind::Postgres => self.run_on_postgres(server, take).await,
                },
                Location::Sqlite(file) => {
                    let opened = file.connect().await.map_err(plainly);
                    let mut connection = opened.context("cannot connect to SQLite")?;
                    self.read::<Sqlite>(&mut connection, value::of_sqlite, take)
                        .await?;
                    close(connection).await
                }
            }
        })
    }

    async fn run_on_mysql(
        &self,
        server: &Server,
        take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        // The driver's own time zone and SQL mode would change what `NOW()` and `||` mean.
        let as_the_server_has_it = |options: MySqlConnectOptions| {
            let options = options.pipes_as_concat(false).no_engine_substitution(false);
            options.timezone(server.parameter("timezone").map(str::to_owned))
        };
        let mut connection = server.connect(self.timeout, as_the_server_has_it).await?;
        // If this is refused, a query with many warnings fails sooner.
        let _ = connection.execute(complete::MYSQL_LIST_ALL_WARNINGS).await;
        connection.execute(MYSQL_READ_ONLY).await.map_err(failed)?;
        self.read::<MySql>(&mut connection, value::of_mysql, take)
            .await?;
        complete::check_mysql_warnings(&mut connection).await?;
        close(connection).await
    }

    async fn run_on_postgres(
        &self,
        server: &Server,
        take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let connecting = server.connect(self.timeout, |options: PgConnectOptions| options);
        let mut connection = connecting.await?;
        for statement in [READ_ONLY, complete::POSTGRES_ALL_ROWS] {
            connection.execute(statement).await.map_err(failed)?;
        }
        self.read::<Postgres>(&mut connection, value::of_postgres, take)
            .await?;
        close(connection).await
    }

    async fn read<D: Database>(
        &self,
        connection: &mut D::Connection,
        value_of: fn(&D::Row) -> Result<Value<'_>>,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()>
    where
        for<'c> &'c mut D::Connection: Executor<'c, Database = D>,
    {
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
        Ok(())
    }
}

async fn close(connection: impl Connection) -> Result<()> {
    // Every row is read, so a failure to say goodbye loses nothing.
    let _ = connection.close().await;
    Ok(())
}

fn failed(error: sqlx::Error) -> anyhow::Error {
    match plainly(error) {
        error if error.to_string().contains("row-level security") => {
            anyhow::anyhow!("{error}: {}", complete::ROW_SECURITY_HINT)
        }
        error => error.context("the query failed"),
    }
}
