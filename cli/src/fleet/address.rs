//! Where a node listens.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Serialize, Serializer};

use crate::text::printable;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Address {
    Tcp {
        host: String,
        port: u16,
    },
    Socket(PathBuf),
    /// A cluster node whose address the others have lost.
    Unknown {
        id: String,
    },
}

impl Address {
    pub fn tcp(host: &str, port: u16) -> Self {
        let host = host.trim_matches(['[', ']']).to_owned();
        Self::Tcp { host, port }
    }

    pub fn parse(text: &str) -> Result<Self> {
        let parse = || {
            let (host, port) = text.rsplit_once(':')?;
            let is_host = !host.is_empty() && !host.contains(['/', '@']);
            is_host.then_some(Self::tcp(host, port.parse().ok()?))
        };
        parse().context("write an address as host:port")
    }

    /// Another port of the same machine.
    pub fn with_port(&self, port: u16) -> Self {
        match self {
            Self::Tcp { host, .. } => Self::tcp(host, port),
            _ => Self::tcp("127.0.0.1", port),
        }
    }

    pub fn is_on_this_machine(&self) -> bool {
        match self {
            Self::Tcp { host, .. } => {
                host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
            }
            Self::Socket(_) => true,
            Self::Unknown { .. } => false,
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => {
                write!(f, "[{}]:{port}", printable(host))
            }
            Self::Tcp { host, port } => write!(f, "{}:{port}", printable(host)),
            Self::Socket(path) => f.write_str(&printable(path.as_os_str().as_encoded_bytes())),
            Self::Unknown { id } => f.write_str(&printable(id)),
        }
    }
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
