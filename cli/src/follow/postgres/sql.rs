//! An ordinary connection, whose every answer has a time limit.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;
use sqlx::postgres::PgConnectOptions;
use sqlx::{Connection, Executor, PgConnection};

use super::pgoutput::Lsn;
use crate::database::{Server, plainly};
use crate::follow::log::{self, Pace};

/// A role's own settings must not cut a wait short, or change how values are spelt.
pub const SETTINGS: &str = "SELECT set_config(name, value, false) FROM pg_settings JOIN (VALUES \
    ('statement_timeout', '0'), ('transaction_timeout', '0'), ('idle_session_timeout', '0'), \
    ('jit', 'off'), ('bytea_output', 'hex'), ('row_security', 'off')) AS v(name, value) USING (name)";
/// For a statement that waits for other transactions.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub struct Sql {
    pub connection: PgConnection,
    timeout: Duration,
}

pub fn named(options: PgConnectOptions) -> PgConnectOptions {
    match options.get_application_name() {
        Some(_) => options,
        None => options.application_name("cacheguard"),
    }
}

impl Sql {
    pub async fn connect(server: &Server, timeout: Duration) -> Result<Self> {
        let mut connection = server.connect(timeout, named).await?;
        in_time(timeout, connection.execute(SETTINGS)).await?;
        Ok(Self {
            connection,
            timeout,
        })
    }

    /// Gives each row of the query as `T`, by the names of its columns. `$1` is the array of texts.
    pub async fn rows<T: DeserializeOwned>(
        &mut self,
        query: &str,
        texts: &[&str],
    ) -> Result<Vec<T>> {
        let query = format!("SELECT to_json(answer)::text FROM ({query}) answer");
        let rows = sqlx::query_scalar(&query).bind(texts);
        let rows: Vec<String> = in_time(self.timeout, rows.fetch_all(&mut self.connection)).await?;
        let rows = rows.iter().map(|row| serde_json::from_str(row));
        let rows: Result<Vec<T>, _> = rows.collect();
        rows.context("PostgreSQL gave an unexpected answer")
    }

    pub async fn row<T: DeserializeOwned>(&mut self, query: &str, texts: &[&str]) -> Result<T> {
        let row = self.rows(query, texts).await?.pop();
        row.context("PostgreSQL gave no row")
    }

    pub async fn value<T: DeserializeOwned>(
        &mut self,
        expression: &str,
        texts: &[&str],
    ) -> Result<T> {
        let query = format!("SELECT to_json(({expression}))::text");
        let value = sqlx::query_scalar(&query).bind(texts);
        let value: Option<String> =
            in_time(self.timeout, value.fetch_one(&mut self.connection)).await?;
        let value = serde_json::from_str(value.as_deref().unwrap_or("null"));
        value.context("PostgreSQL gave an unexpected answer")
    }

    /// As far as the server can send its log.
    pub async fn end_of_log(&mut self) -> Result<Lsn> {
        self.value("pg_current_wal_flush_lsn() - '0/0'", &[]).await
    }

    /// Runs a statement that may wait, and says what for if it does.
    pub async fn run(&mut self, statement: &str, waits_for: &str) -> Result<()> {
        let running = in_time(LONGEST_WAIT, self.connection.execute(statement));
        tokio::pin!(running);
        let done = match tokio::time::timeout(Pace::PERIOD, &mut running).await {
            Ok(done) => done,
            Err(_) => {
                log::say(format!("Waiting for {waits_for}."));
                running.await
            }
        };
        done.map(drop)
    }

    /// Without it the server logs a broken connection.
    pub async fn close(self) {
        let _ = in_time(self.timeout, self.connection.close()).await;
    }
}

pub async fn in_time<T>(
    timeout: Duration,
    query: impl Future<Output = sqlx::Result<T>>,
) -> Result<T> {
    let answer = tokio::time::timeout(timeout, query).await;
    let answer = answer.map_err(|_| anyhow!("PostgreSQL gave no answer within {timeout:?}"))?;
    answer.map_err(|error| plainly(error).context("PostgreSQL"))
}

pub fn quote(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
