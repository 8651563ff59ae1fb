//! The options for TLS to Redis.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};

use crate::tls::{self, Check, NameCheck, Remedies};

pub const REMEDIES: Remedies = Remedies {
    authority: "--ca",
    client_certificate: "--cert",
    client_key: "--cert-key",
    skip_name: "add --any-name",
    use_other_name: "give the name with --sni",
    skip_checks: "add --insecure",
    skip_tls: "if that port has no TLS, use redis://, or for a node that announces it, give its \
               TLS port with --map",
};

#[derive(clap::Args)]
#[group(skip)]
pub struct TlsOptions {
    /// Trust the authorities, or the servers' own certificates, in this PEM file instead of the
    /// system's
    #[arg(long, value_name = "FILE", env = "CACHEGUARD_CA")]
    ca: Option<PathBuf>,
    /// Client certificate (PEM), for servers that ask for one
    #[arg(long, value_name = "FILE", requires = "cert_key")]
    cert: Option<PathBuf>,
    /// Private key of the client certificate (PEM)
    #[arg(long, value_name = "FILE", requires = "cert")]
    cert_key: Option<PathBuf>,
    /// The name to ask every node for, and to find in its certificate [default: the node's host]
    #[arg(long, value_name = "NAME")]
    sni: Option<String>,
    /// Accept any certificate from the authorities of --ca, whatever it names, as redis-cli does
    #[arg(long, requires = "ca")]
    any_name: bool,
    /// Check nothing of the servers' certificates. Anyone on the network path can then read the
    /// password
    #[arg(long)]
    insecure: bool,
}

impl TlsOptions {
    pub fn are_given(&self) -> bool {
        self.ca.is_some() || self.cert.is_some() || self.sni.is_some() || self.insecure
    }
}

#[derive(Clone)]
pub struct Tls {
    config: Arc<ClientConfig>,
    sni: Option<ServerName<'static>>,
}

impl Tls {
    pub fn new(options: &TlsOptions, is_url_insecure: bool) -> Result<Self> {
        let check = (!options.insecure && !is_url_insecure).then_some(Check {
            authorities: options.ca.as_deref(),
            name: match options.any_name {
                true => NameCheck::Never,
                false => NameCheck::UnlessGiven,
            },
        });
        let identity = options.cert.as_deref().zip(options.cert_key.as_deref());
        let sni = options.sni.clone().map(ServerName::try_from).transpose();
        Ok(Self {
            config: tls::client_config(check, identity)?,
            sni: sni.context("--sni must be a host name or an IP address")?,
        })
    }

    pub fn session(&self, host: &str) -> Result<ClientConnection> {
        let name = self.sni.clone().or(host.to_owned().try_into().ok());
        let name = name.context("no certificate can name that host; give a name with --sni")?;
        Ok(ClientConnection::new(Arc::clone(&self.config), name)?)
    }
}
