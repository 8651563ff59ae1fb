//! Queries to one MySQL or MariaDB server, none of which waits for ever.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use sqlx::mysql::{MySqlConnectOptions, MySqlDatabaseError, MySqlRow};
use sqlx::{Executor, MySqlConnection, Row};

use super::binlog::File;
use crate::database::{Server, plainly};
use crate::text::printable;

/// Undoes whatever a server's defaults may do to quoting, to locks and to idle connections.
const SESSION: &str = "SET sql_mode = '', sql_quote_show_create = 1, autocommit = 1, \
                       sql_big_selects = 1, wait_timeout = 2000000";

/// Tells a server from its replicas, also where a careless copy has left them one `server_id`.
pub const INSTANCE: &str = "SELECT CONCAT_WS(' ', @@server_id, @@hostname, @@port, @@datadir)";

/// An error that the server sent.
#[derive(Debug)]
pub struct Refusal {
    pub code: u16,
    pub message: String,
}

impl Refusal {
    pub const NO_PRIVILEGE: &[u16] = &[1044, 1045, 1142, 1143, 1227];
    pub const NO_TABLE: &[u16] = &[1049, 1146];
    pub const LOG_UNREADABLE: &[u16] = &[1236];

    pub fn is(error: &Error, codes: &[u16]) -> bool {
        let refusal = error.downcast_ref::<Self>();
        refusal.is_some_and(|refusal| codes.contains(&refusal.code))
    }

    /// `None` if it is refused with one of these codes.
    pub fn allow<T>(result: Result<T>, codes: &[u16]) -> Result<Option<T>> {
        match result {
            Err(error) if Self::is(&error, codes) => Ok(None),
            result => result.map(Some),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&printable(&self.message))
    }
}

impl std::error::Error for Refusal {}

/// The global ones that matter here, as they were at the login.
pub struct Variables(HashMap<String, String>);

impl Variables {
    const NAMES: &str = "binlog_expire_logs_seconds binlog_format binlog_row_image \
        binlog_row_metadata binlog_storage_engine gtid_mode innodb_flush_log_at_trx_commit \
        innodb_native_foreign_keys log_bin log_replica_updates log_slave_updates \
        lower_case_table_names max_binlog_total_size server_id server_uuid sync_binlog \
        system_time_zone time_zone version wsrep_on";

    pub fn get(&self, name: &str) -> Option<&str> {
        debug_assert!(Self::NAMES.split(' ').any(|known| known == name), "{name}");
        self.0.get(name).map(String::as_str)
    }

    pub fn is(&self, name: &str, value: &str) -> bool {
        self.get(name) == Some(value)
    }

    pub fn is_mariadb(&self) -> bool {
        self.get("server_uuid").is_none()
    }

    fn is_at_least(&self, wanted: [u32; 3]) -> bool {
        let numbers = self.get("version").unwrap_or_default().split(['.', '-']);
        numbers
            .map_while(|number| number.parse::<u32>().ok())
            .ge(wanted)
    }

    /// It stays the same over a restart.
    pub fn identity(&self) -> String {
        let by_id = || format!("server {}", self.get("server_id").unwrap_or_default());
        self.get("server_uuid").map_or_else(by_id, str::to_owned)
    }

    /// Whether the log and the tables both keep every commit through a loss of power.
    pub fn is_durable(&self) -> bool {
        let flush = self.get("innodb_flush_log_at_trx_commit");
        self.is("sync_binlog", "1") && matches!(flush, Some("1" | "3"))
    }
}

pub struct LogEnd {
    pub file: File,
    pub offset: u64,
    /// `binlog_do_db` and `binlog_ignore_db`, with commas between the schemas.
    pub only: String,
    pub ignored: String,
}

pub struct Connection {
    pub raw: MySqlConnection,
    pub timeout: Duration,
    pub variables: Variables,
    pub instance: String,
}

/// Names and values come as UTF-8, whatever the URL asks for.
pub fn options(server: &Server, options: MySqlConnectOptions) -> MySqlConnectOptions {
    let options = options.charset("utf8mb4").collation("utf8mb4_general_ci");
    options.timezone(server.parameter("timezone").map(str::to_owned))
}

impl Connection {
    pub async fn open(server: &Server, timeout: Duration) -> Result<Self> {
        let mut new = Self {
            raw: server
                .connect(timeout, |given| options(server, given))
                .await?,
            timeout,
            variables: Variables(HashMap::new()),
            instance: String::new(),
        };
        new.rows(SESSION).await?;
        let names = Variables::NAMES.replace(' ', "','");
        let show = format!("SHOW GLOBAL VARIABLES WHERE Variable_name IN ('{names}')");
        let all = new.table(&show).await?.into_iter();
        new.variables = Variables(all.map(|[name, value]| (name, value)).collect());
        new.instance = new.value(INSTANCE).await?;
        Ok(new)
    }

    /// The server logs a warning for each client that leaves without a word.
    pub async fn close(self) {
        let _ = tokio::time::timeout(self.timeout, sqlx::Connection::close(self.raw)).await;
    }

    pub async fn rows(&mut self, sql: &str) -> Result<Vec<Vec<String>>> {
        rows(&mut self.raw, sql, self.timeout).await
    }

    /// The first `N` columns.
    pub async fn table<const N: usize>(&mut self, sql: &str) -> Result<Vec<[String; N]>> {
        let rows = self.rows(sql).await?.into_iter();
        let first = |row: Vec<String>| {
            let mut values = row.into_iter();
            std::array::from_fn(|_| values.next().unwrap_or_default())
        };
        Ok(rows.map(first).collect())
    }

    pub async fn value(&mut self, sql: &str) -> Result<String> {
        let [value] = self.table(sql).await?.pop().unwrap_or_default();
        Ok(value)
    }

    /// The last transactions before it may not be visible yet.
    pub async fn log_end(&mut self) -> Result<LogEnd> {
        let is_new = !self.variables.is_mariadb() && self.variables.is_at_least([8, 2, 0]);
        let show = if is_new {
            "SHOW BINARY LOG STATUS"
        } else {
            "SHOW MASTER STATUS"
        };
        let status = self.table(show).await?.pop();
        let [file, offset, only, ignored] = status.context("the binary log is off")?;
        Ok(LogEnd {
            file: File::new(&file)?,
            offset: offset.parse()?,
            only,
            ignored,
        })
    }

    /// Whether it takes changes from another server and leaves them out of its own log.
    pub async fn hides_replicated_changes(&mut self) -> Result<bool> {
        let variables = &self.variables;
        if variables.is("log_replica_updates", "ON") || variables.is("log_slave_updates", "ON") {
            return Ok(false);
        }
        Ok(match variables.is_mariadb() {
            true if variables.is("wsrep_on", "ON") => true,
            // Unlike `SHOW REPLICA STATUS`, this needs no further privilege.
            true => {
                let show =
                    "SHOW GLOBAL STATUS WHERE Variable_name = 'Slaves_running' AND Value > 0";
                !self.rows(show).await?.is_empty()
            }
            false if variables.is_at_least([8, 0, 22]) => {
                !self.rows("SHOW REPLICA STATUS").await?.is_empty()
            }
            false => !self.rows("SHOW SLAVE STATUS").await?.is_empty(),
        })
    }

    /// As `GRANT` takes it.
    pub async fn account(&mut self) -> Result<String> {
        let account = self.value("SELECT CURRENT_USER()").await?;
        let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
        Ok(printable(format!("{}@{}", quoted(user), quoted(host))))
    }
}

/// A null is an empty string.
pub async fn rows(
    connection: &mut MySqlConnection,
    sql: &str,
    timeout: Duration,
) -> Result<Vec<Vec<String>>> {
    let texts = |row: &MySqlRow| {
        let text = |column| {
            let bytes: Option<&[u8]> = row.try_get_unchecked(column)?;
            Ok(String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned())
        };
        (0..row.len()).map(text).collect()
    };
    let rows = within(timeout, connection.fetch_all(sql)).await?;
    rows.iter().map(texts).collect()
}

pub async fn within<T>(
    timeout: Duration,
    work: impl Future<Output = sqlx::Result<T>>,
) -> Result<T> {
    let outcome = tokio::time::timeout(timeout, work).await;
    let outcome = outcome.map_err(|_| anyhow!("no answer from MySQL within {timeout:?}"))?;
    outcome.map_err(|error| {
        let sent = error.as_database_error();
        match sent.and_then(|sent| sent.try_downcast_ref::<MySqlDatabaseError>()) {
            Some(sent) => Error::new(Refusal {
                code: sent.number(),
                message: sent.message().to_owned(),
            }),
            None => plainly(error).context("the connection to MySQL failed"),
        }
    })
}

pub fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Under the `sql_mode` of [`SESSION`].
pub fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', "''"))
}
