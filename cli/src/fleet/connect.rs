//! The connection options, and opening a connection to any node with them.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fmt, fs};

use anyhow::{Context, Result, bail, ensure};
use redis::io::tcp::TcpSettings;
use redis::{
    Client, ClientTlsConfig, Connection, ConnectionAddr, ConnectionInfo, IntoConnectionInfo,
    ProtocolVersion, RedisResult, TlsCertificates,
};

use crate::text::{parse_positive_duration, printable};

const URL_FORM: &str = "--url must look like redis://[user:password@]host[:port][/database], or \
                        rediss:// for TLS; write / ? # in a password as %2F %3F %23";

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Options {
    /// Any one node, as redis[s]://[user:password@]host[:port][/database]. The password may be in
    /// CACHEGUARD_PASSWORD instead
    #[arg(short, long, env = "CACHEGUARD_URL", hide_env_values = true)]
    #[arg(default_value = "redis://127.0.0.1:6379")]
    url: String,
    /// Trust the authorities in this PEM file instead of the system's
    #[arg(long, value_name = "FILE", env = "CACHEGUARD_CA")]
    ca: Option<PathBuf>,
    /// Client certificate (PEM), for servers that ask for one
    #[arg(long, value_name = "FILE", requires = "cert_key")]
    cert: Option<PathBuf>,
    /// Private key of the client certificate (PEM)
    #[arg(long, value_name = "FILE", requires = "cert")]
    cert_key: Option<PathBuf>,
    /// How long to wait for a node
    #[arg(
        long,
        value_name = "DURATION",
        env = "CACHEGUARD_TIMEOUT",
        default_value = "10s"
    )]
    #[arg(value_parser = parse_positive_duration)]
    timeout: Duration,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// An address that the node at `self` announced. An empty or unknown host means that node's own.
    pub fn announced(&self, host: &str, port: u16) -> Self {
        let host = if matches!(host, "" | "?") {
            &self.host
        } else {
            host
        };
        Self {
            host: host.to_owned(),
            port,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (host, port) = (printable(&self.host), self.port);
        if host.contains(':') {
            write!(f, "[{host}]:{port}")
        } else {
            write!(f, "{host}:{port}")
        }
    }
}

pub struct Connector {
    template: ConnectionInfo,
    pub first_node: Address,
    pub timeout: Duration,
}

impl Connector {
    pub fn new(options: &Options) -> Result<Self> {
        let mut template = parse_url(&options.url)?;
        let (ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. }) =
            template.addr().clone()
        else {
            bail!(URL_FORM);
        };
        if options.ca.is_some() || options.cert.is_some() {
            ensure!(is_tls(&template), "--ca and --cert need a rediss:// URL");
            template = Client::build_with_tls(template, certificates(options)?)
                .context("cannot use the certificates")?
                .get_connection_info()
                .clone();
        }
        Ok(Self {
            template,
            first_node: Address { host, port },
            timeout: options.timeout,
        })
    }

    pub fn uses_tls(&self) -> bool {
        is_tls(&self.template)
    }

    pub fn connect(&self, address: &Address) -> RedisResult<Connection> {
        let mut target = self.template.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut target
        {
            (*host, *port) = (address.host.clone(), address.port);
        }
        let client = Client::open(self.template.clone().set_addr(target))?;
        let connection = client.get_connection_with_timeout(self.timeout)?;
        connection.set_read_timeout(Some(self.timeout))?;
        connection.set_write_timeout(Some(self.timeout))?;
        Ok(connection)
    }
}

fn is_tls(info: &ConnectionInfo) -> bool {
    matches!(info.addr(), ConnectionAddr::TcpTls { .. })
}

fn parse_url(text: &str) -> Result<ConnectionInfo> {
    let url = redis::parse_redis_url(text).context(URL_FORM)?;
    // An unescaped `/`, `?` or `#` makes part of the login parse as the host, which errors print.
    let tail = [Some(url.path()), url.query(), url.fragment()];
    ensure!(
        !tail.iter().flatten().any(|part| part.contains('@')),
        URL_FORM
    );
    let info = url.into_connection_info().context(URL_FORM)?;
    let mut login = info.redis_settings().clone();
    let password = env::var("CACHEGUARD_PASSWORD").unwrap_or_default();
    if login.password().is_none() && !password.is_empty() {
        login = login.set_password(password);
    }
    ensure!(
        login.username().is_none() || login.password().is_some(),
        "the URL has a user but no password: write user:password@ or :password@, \
         or set CACHEGUARD_PASSWORD"
    );
    Ok(info
        .set_redis_settings(login.set_protocol(ProtocolVersion::RESP2))
        .set_tcp_settings(TcpSettings::default().set_nodelay(true)))
}

fn certificates(options: &Options) -> Result<TlsCertificates> {
    let read = |path: &Path| fs::read(path).with_context(|| format!("cannot read {path:?}"));
    let client_tls = match (&options.cert, &options.cert_key) {
        (Some(cert), Some(key)) => Some(ClientTlsConfig {
            client_cert: read(cert)?,
            client_key: read(key)?,
        }),
        _ => None,
    };
    Ok(TlsCertificates {
        client_tls,
        root_cert: options.ca.as_deref().map(read).transpose()?,
    })
}
