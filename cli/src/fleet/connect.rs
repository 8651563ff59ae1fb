//! The connection options, and opening a stream to any node with them.

use std::collections::{HashMap, HashSet};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustls::StreamOwned;

use super::Address;
use super::login::Login;
use super::tls::{REMEDIES, Tls, TlsOptions};
use super::url::ServerUrl;
use crate::text::parse_positive_duration;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Options {
    /// Any one node or a Sentinel, as redis[s]://[user:password@]host[:port][/database] or
    /// unix:///path. The password may be in CACHEGUARD_PASSWORD instead, and a Sentinel's own in
    /// CACHEGUARD_SENTINEL_PASSWORD
    #[arg(short, long, env = "CACHEGUARD_URL", hide_env_values = true)]
    #[arg(default_value = "redis://127.0.0.1:6379")]
    url: String,
    /// Which primary is meant, if the URL names a Sentinel that watches several
    #[arg(long, value_name = "NAME")]
    pub(super) primary_name: Option<String>,
    /// Outside a cluster: a replica that counts even while its primary does not list it. Repeat it
    /// for each
    #[arg(long, value_name = "HOST:PORT", value_parser = Address::parse)]
    pub(super) replica: Vec<Address>,
    /// Reach the node that announces the first address at the second. Repeat it for each
    #[arg(long, value_name = "HOST:PORT=HOST:PORT", value_parser = parse_mapping)]
    map: Vec<(Address, Address)>,
    #[command(flatten)]
    tls: TlsOptions,
    /// How long to wait for a node
    #[arg(
        long,
        value_name = "DURATION",
        env = "CACHEGUARD_TIMEOUT",
        default_value = "10s"
    )]
    #[arg(value_parser = parse_positive_duration)]
    pub timeout: Duration,
}

fn parse_mapping(text: &str) -> Result<(Address, Address)> {
    let (announced, real) = text
        .split_once('=')
        .context("put = between two addresses")?;
    Ok((Address::parse(announced)?, Address::parse(real)?))
}

pub trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

/// The two ports of a server that has TLS for its clients and none between nodes.
#[derive(Clone, Copy)]
pub struct Ports {
    pub plain: u16,
    pub tls: u16,
}

#[derive(Clone)]
pub struct Connector {
    pub first_node: Address,
    pub login: Login,
    pub timeout: Duration,
    tls: Option<Tls>,
    map: HashMap<Address, Address>,
    /// Those of the first node. A node that announces the same plain port is tried at the same TLS
    /// port: asking it would send the password in the clear.
    pub ports: Option<Ports>,
    guessed: HashSet<Address>,
}

impl Connector {
    pub fn new(options: &Options) -> Result<Self> {
        let url = ServerUrl::parse(&options.url)?;
        ensure!(
            url.is_tls || !options.tls.are_given(),
            "--ca, --cert, --sni and --insecure need a rediss:// URL"
        );
        let tls = url.is_tls.then(|| Tls::new(&options.tls, url.is_insecure));
        Ok(Self {
            login: Login::new(&url),
            first_node: url.address,
            timeout: options.timeout,
            tls: tls.transpose()?,
            map: options.map.iter().cloned().collect(),
            ports: None,
            guessed: HashSet::new(),
        })
    }

    pub fn uses_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Where to reach a node that announces this address.
    pub fn locate(&mut self, announced: Address) -> Address {
        match (self.map.get(&announced), &announced, self.ports) {
            (Some(real), ..) => real.clone(),
            (None, Address::Tcp { port, .. }, Some(ports)) if *port == ports.plain => {
                let guess = announced.with_port(ports.tls);
                self.guessed.insert(guess.clone());
                guess
            }
            _ => announced,
        }
    }

    /// The plain port that the server at this address must have, if its TLS port was guessed.
    pub fn expected_plain_port(&self, address: &Address) -> Option<u16> {
        let ports = self.ports.filter(|_| self.guessed.contains(address))?;
        Some(ports.plain)
    }

    pub fn open(&self, address: &Address) -> Result<Box<dyn Stream>> {
        let plainly = |error: io::Error| anyhow!(explain(&error));
        let (host, mut socket) = match address {
            Address::Tcp { host, port } => (host, self.open_tcp(host, *port).map_err(plainly)?),
            Address::Socket(path) => {
                let socket = UnixStream::connect(path)?;
                socket.set_read_timeout(Some(self.timeout))?;
                socket.set_write_timeout(Some(self.timeout))?;
                return Ok(Box::new(socket));
            }
            Address::Unknown { .. } => {
                bail!("it serves slots, and the cluster has lost its address")
            }
        };
        let Some(tls) = &self.tls else {
            return Ok(Box::new(socket));
        };
        let mut session = tls.session(host)?;
        while session.is_handshaking() {
            match session.complete_io(&mut socket) {
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::InvalidData => bail!(explain(&error)),
                Err(error) => bail!("{}; {}", explain(&error), REMEDIES.skip_tls),
            }
        }
        Ok(Box::new(StreamOwned::new(session, socket)))
    }

    fn open_tcp(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let mut socket = Err(io::Error::other("its name has no address"));
        for address in (host, port).to_socket_addrs()? {
            socket = socket.or_else(|_| TcpStream::connect_timeout(&address, self.timeout));
        }
        let socket = socket?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(self.timeout))?;
        socket.set_write_timeout(Some(self.timeout))?;
        Ok(socket)
    }
}

pub fn is_closed(error: &io::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionReset | UnexpectedEof)
}

pub fn explain(error: &io::Error) -> String {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(error) => REMEDIES.explain(error),
        None if is_closed(error) => "it closed the connection".to_owned(),
        None if matches!(error.kind(), ErrorKind::TimedOut | ErrorKind::WouldBlock) => {
            "no answer within --timeout".to_owned()
        }
        None => error.to_string(),
    }
}
