//! Connections to the MySQL, MariaDB or PostgreSQL server that `--database` names.

mod mysql;
mod parameters;
mod postgres;
mod relay;
mod security;
#[cfg(test)]
mod tests;

use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use rustls::ClientConfig;
use sqlx::postgres::PgConnectOptions;
use sqlx::{ConnectOptions, Connection, Executor};
use url::Url;

use crate::text::{has_login_after_host, printable};
use parameters::Parameters;
pub use relay::Stream;
use relay::{Relay, Running, Tls};
use security::{Mode, Security};

const FORM: &str = "--database is not a URL like postgres://user:password@host/name, or the same \
                    with mysql:// or mariadb://; it takes one host, and / ? # @ in a login as \
                    %2F %3F %23 %40. --query also runs on sqlite:FILE";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    MySql,
    Postgres,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::MySql => "MySQL",
            Self::Postgres => "PostgreSQL",
        }
    }
}

#[derive(Debug, PartialEq)]
enum Address {
    Host(String),
    Socket(PathBuf),
}

/// What a URL asks for, besides the server and TLS.
#[derive(Default)]
struct Session {
    /// Parameters that the driver obeys, in its own spelling.
    for_driver: Vec<(&'static str, String)>,
    /// To run after the login.
    statements: Vec<String>,
    wanted: Option<Wanted>,
    /// For connecting. Zero leaves it to the caller.
    timeout: Option<Duration>,
}

/// A kind of server, such as a primary.
struct Wanted {
    /// Gives a row only on such a server.
    query: &'static str,
    parameter: String,
}

impl Session {
    fn pass_on(&mut self, name: &'static str, value: Option<String>) {
        self.for_driver.extend(value.map(|value| (name, value)));
    }
}

pub struct Server {
    pub kind: Kind,
    address: Address,
    /// The name in its certificate and in `.pgpass`.
    host: String,
    port: u16,
    login: Url,
    mode: Mode,
    tls: Arc<ClientConfig>,
    session: Session,
}

impl Server {
    /// No error repeats the URL, since it may hold a password.
    pub fn new(text: &str) -> Result<Self> {
        let url = Url::parse(text.strip_prefix("jdbc:").unwrap_or(text));
        let url = url.ok().context(FORM)?;
        ensure!(
            !has_login_after_host(&url) && url.fragment().is_none(),
            FORM
        );
        let kind = match url.scheme() {
            "mysql" | "mariadb" => Kind::MySql,
            "postgres" | "postgresql" => Kind::Postgres,
            _ => bail!(FORM),
        };
        let server = Parameters::of(&url).and_then(|mut parameters| {
            if kind == Kind::Postgres {
                parameters.add_variables(|name| env::var(name).ok());
            }
            Self::from_parameters(kind, parameters)
        });
        server.context("cannot use --database")
    }

    fn from_parameters(kind: Kind, mut parameters: Parameters) -> Result<Self> {
        let default_file = |name: &str| {
            let file = env::home_dir()?.join(".postgresql").join(name);
            (kind == Kind::Postgres && file.exists()).then_some(file)
        };
        let security = Security::take(&mut parameters, default_file)?;
        let (mut session, default_port, scheme) = match kind {
            Kind::MySql => (mysql::take_session(&mut parameters)?, 3306, "mysql"),
            Kind::Postgres => (postgres::take_session(&mut parameters)?, 5432, "postgres"),
        };
        let capacity = parameters.take_text("statementcachecapacity");
        session.pass_on("statement-cache-capacity", capacity);
        let port = parameters.take("port").map(|port| port.parse("one port"));
        let port = port.transpose()?.unwrap_or(default_port);
        let (address, host) = take_address(kind, &mut parameters, port)?;
        let login = take_login(scheme, &mut parameters)?;
        parameters.refuse_the_rest()?;
        Ok(Self {
            kind,
            address,
            host,
            port,
            login,
            mode: security.mode,
            tls: security.client_config()?,
            session,
        })
    }

    /// The value of a parameter that is passed on to the driver.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        let mut all = self.session.for_driver.iter();
        all.find_map(|(given, value)| (*given == name).then_some(value.as_str()))
    }

    /// The database that the URL names.
    pub fn database_name(&self) -> Option<String> {
        let name = percent_encoding::percent_decode_str(self.login.path().strip_prefix('/')?);
        Some(name.decode_utf8_lossy().into_owned()).filter(|name| !name.is_empty())
    }

    /// The server and the database, without the login.
    pub fn place(&self) -> String {
        format!("{:?} {} {}", self.address, self.port, self.login.path())
    }

    /// `adjust` may change the driver's options. The URL's own timeout overrides `timeout`.
    pub async fn connect<O: ConnectOptions<Connection: Sized>>(
        &self,
        timeout: Duration,
        adjust: impl Fn(O) -> O,
    ) -> Result<O::Connection>
    where
        for<'c> &'c mut O::Connection:
            Executor<'c, Database = <O::Connection as Connection>::Database>,
    {
        Ok(self.connect_relayed(timeout, adjust, false).await?.0)
    }

    /// For a protocol that the driver does not speak. It logs in and runs `prepare`, and then
    /// leaves the connection, with its TLS, to the caller. On PostgreSQL it is a replication
    /// connection, which takes only unprepared statements.
    pub async fn connect_and_take_over<O: ConnectOptions<Connection: Sized>, T>(
        &self,
        timeout: Duration,
        adjust: impl Fn(O) -> O,
        prepare: impl AsyncFnOnce(&mut O::Connection) -> Result<T>,
    ) -> Result<(Box<dyn Stream>, T)>
    where
        for<'c> &'c mut O::Connection:
            Executor<'c, Database = <O::Connection as Connection>::Database>,
    {
        let (mut connection, relay) = self.connect_relayed(timeout, adjust, true).await?;
        let prepared = prepare(&mut connection).await?;
        Ok((relay.take_over().await?, prepared))
    }

    async fn connect_relayed<O: ConnectOptions<Connection: Sized>>(
        &self,
        timeout: Duration,
        adjust: impl Fn(O) -> O,
        is_for_log: bool,
    ) -> Result<(O::Connection, Running)>
    where
        for<'c> &'c mut O::Connection:
            Executor<'c, Database = <O::Connection as Connection>::Database>,
    {
        let connecting = async {
            let log_in = |with_tls| self.log_in(with_tls, is_for_log, &adjust);
            let (mut connection, relay) = match log_in(self.mode > Mode::Allow).await {
                Err(_) if self.mode == Mode::Allow => log_in(true).await?,
                first_try => first_try?,
            };
            for statement in &self.session.statements {
                connection.execute(&**statement).await.map_err(plainly)?;
            }
            if let Some(Wanted { query, parameter }) = &self.session.wanted {
                let rows = connection.fetch_all(*query).await.map_err(plainly)?;
                ensure!(
                    !rows.is_empty(),
                    "it is not the server that {parameter} asks for"
                );
            }
            Ok((connection, relay))
        };
        let own = self.session.timeout.filter(|own| !own.is_zero());
        let timeout = own.unwrap_or(timeout);
        tokio::time::timeout(timeout, connecting)
            .await
            .unwrap_or_else(|_| Err(anyhow!("no answer within {timeout:?}")))
            .with_context(|| format!("cannot connect to {}", self.kind.name()))
    }

    async fn log_in<O: ConnectOptions<Connection: Sized>>(
        &self,
        with_tls: bool,
        is_for_log: bool,
        adjust: impl Fn(O) -> O,
    ) -> Result<(O::Connection, Running)> {
        let relay = Relay::open(self.kind, &self.address, self.port, is_for_log).await?;
        let options = O::from_url(&self.url_of_relay(relay.dir(), with_tls));
        let options = adjust(options.map_err(plainly)?);
        let relay = relay.spawn(with_tls.then(|| Tls {
            config: Arc::clone(&self.tls),
            host: self.host.clone(),
            is_required: self.mode >= Mode::Require,
        }));
        let error = match options.connect().await {
            Ok(connection) => return Ok((connection, relay)),
            Err(error) => error,
        };
        Err(match (&error, relay.abort().await) {
            // The driver saw only that the relay hung up.
            (sqlx::Error::Io(_) | sqlx::Error::Tls(_), Some(cause)) => cause,
            _ => plainly(error),
        })
    }

    fn url_of_relay(&self, dir: &Path, with_tls: bool) -> Url {
        let mut url = self.login.clone();
        let mut pairs = url.query_pairs_mut();
        pairs.extend_pairs(&self.session.for_driver);
        match self.kind {
            Kind::MySql => pairs
                .append_pair(
                    "socket",
                    &relay::socket_in(dir, self.port).to_string_lossy(),
                )
                .append_pair("sslmode", if with_tls { "preferred" } else { "disabled" }),
            // The driver looks the first host up in `.pgpass`, and connects to the second.
            Kind::Postgres => pairs
                .append_pair("host", &self.host)
                .append_pair("host", &dir.to_string_lossy())
                .append_pair("port", &self.port.to_string())
                .append_pair("sslmode", "disable"),
        };
        drop(pairs);
        url
    }
}

/// Also gives the server's name.
fn take_address(kind: Kind, parameters: &mut Parameters, port: u16) -> Result<(Address, String)> {
    let host = parameters.take_text("host");
    let has_several = host.as_ref().is_some_and(|host| host.contains(','));
    ensure!(!has_several, "give one host");
    let (host, address) = match kind {
        Kind::MySql => {
            let socket = parameters.take_text("socket").map(PathBuf::from);
            (host, socket.map(Address::Socket))
        }
        Kind::Postgres => {
            let address = parameters.take_text("hostaddr");
            // With no host, the driver finds the directory of a local server's socket.
            let usual = || PgConnectOptions::new_without_pgpass().get_host().to_owned();
            let host = host.or(address.clone()).unwrap_or_else(usual);
            let socket = || Address::Socket(relay::socket_in(Path::new(&host), port));
            let address = address.map(Address::Host);
            let address = address.or_else(|| host.starts_with('/').then(socket));
            (Some(host).filter(|host| !host.starts_with('/')), address)
        }
    };
    let host = host.unwrap_or_else(|| "localhost".to_owned());
    Ok((address.unwrap_or_else(|| Address::Host(host.clone())), host))
}

/// A URL for the driver that has only the user, the password and the database.
fn take_login(scheme: &str, parameters: &mut Parameters) -> Result<Url> {
    let [user, password, name] = ["user", "password", "dbname"].map(|name| {
        let text = parameters.take_text(name).unwrap_or_default();
        percent_encoding::utf8_percent_encode(&text, percent_encoding::NON_ALPHANUMERIC).to_string()
    });
    Ok(format!("{scheme}://{user}:{password}@localhost/{name}").parse()?)
}

/// The text of these errors already holds their cause, which would be printed twice.
pub fn plainly(error: sqlx::Error) -> Error {
    let text = error
        .as_database_error()
        .map(|error| error.message().to_owned());
    anyhow!(printable(text.unwrap_or_else(|| error.to_string())))
}
