//! Carries the driver's connection to the database, and does the TLS for it.
//!
//! sqlx's own TLS cannot be told what to check: it trusts the system's authorities beside the given
//! one, always compares the name, and cannot read a version 1 certificate even to skip it. So the
//! driver talks to a private socket, and nothing of its login leaves before the server is checked.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use rustls::pki_types::{PrivatePkcs8KeyDer, ServerName};
use rustls::{ClientConfig, ServerConfig};
use tempfile::TempDir;
use tokio::io::{
    AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional_with_sizes,
};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::security::REMEDIES;
use super::{Address, Kind};
use crate::tls;

const POSTGRES_TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];
/// With its header. Every login is longer.
const MYSQL_TLS_REQUEST_BYTES: usize = 36;
const BUFFER_BYTES: usize = 64 << 10;

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub struct Tls {
    pub config: Arc<ClientConfig>,
    pub host: String,
    pub is_required: bool,
}

pub struct Relay {
    kind: Kind,
    is_for_log: bool,
    server: Box<dyn Stream>,
    listener: UnixListener,
    /// Only this user may enter it.
    dir: TempDir,
}

/// A relay at work. Dropping this leaves it running.
pub struct Running {
    task: JoinHandle<Result<Option<Box<dyn Stream>>>>,
    stop: oneshot::Sender<()>,
}

impl Running {
    /// Leaves the driver, which must be idle, and gives the connection to the server.
    pub async fn take_over(self) -> Result<Box<dyn Stream>> {
        let _ = self.stop.send(());
        self.task.await??.context("it closed the connection")
    }

    /// Ends it, and gives the error that it had met, if any.
    pub async fn abort(self) -> Option<Error> {
        self.task.abort();
        self.task.await.ok()?.err()
    }
}

impl Relay {
    pub async fn open(kind: Kind, address: &Address, port: u16, is_for_log: bool) -> Result<Self> {
        let server: Box<dyn Stream> = match address {
            Address::Host(host) => {
                let stream = TcpStream::connect((host.as_str(), port)).await?;
                stream.set_nodelay(true)?;
                Box::new(stream)
            }
            Address::Socket(path) => Box::new(UnixStream::connect(path).await?),
        };
        let dir = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .context("no temporary directory")?;
        let listener = UnixListener::bind(socket_in(dir.path(), port));
        Ok(Self {
            kind,
            is_for_log,
            server,
            listener: listener.context("cannot make a socket in TMPDIR")?,
            dir,
        })
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Serves one connection, until either side closes it.
    pub fn spawn(self, tls: Option<Tls>) -> Running {
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(self.run(tls, stopped));
        Running { task, stop }
    }

    async fn run(
        self,
        tls: Option<Tls>,
        stopped: oneshot::Receiver<()>,
    ) -> Result<Option<Box<dyn Stream>>> {
        let (driver, _) = self.listener.accept().await?;
        drop((self.listener, self.dir));
        let (mut driver, mut server): (Box<dyn Stream>, _) = (Box::new(driver), self.server);
        match (self.kind, tls) {
            (_, None) => {}
            (Kind::Postgres, Some(tls)) => {
                server.write_all(&POSTGRES_TLS_REQUEST).await?;
                match server.read_u8().await? {
                    b'S' => server = tls.connect(server).await?,
                    b'N' => tls.check_is_optional()?,
                    _ => bail!("it does not answer as a PostgreSQL server that takes connections"),
                }
            }
            (Kind::MySql, Some(tls)) => {
                driver.write_all(&mysql_packet(&mut server).await?).await?;
                // The driver asks for TLS if the greeting offers it, and otherwise logs in.
                let packet = mysql_packet(&mut driver).await?;
                let asks_for_tls = packet.len() == MYSQL_TLS_REQUEST_BYTES;
                if !asks_for_tls {
                    tls.check_is_optional()?;
                }
                server.write_all(&packet).await?;
                if asks_for_tls {
                    server = tls.connect(server).await?;
                    // MySQL's login has other steps under TLS, so the driver must see it too.
                    driver = Box::new(throwaway_acceptor()?.accept(driver).await?);
                }
            }
        }
        if self.is_for_log && self.kind == Kind::Postgres {
            server
                .write_all(&as_replication(&mut driver).await?)
                .await?;
            server.flush().await?;
        }
        let copied =
            copy_bidirectional_with_sizes(&mut driver, &mut server, BUFFER_BYTES, BUFFER_BYTES);
        let copied = tokio::select! {
            copied = copied => copied,
            Ok(()) = stopped => return Ok(Some(server)),
        };
        // Under TLS 1.3 a client certificate is refused only now. The driver reports all else.
        match copied {
            Err(error) if tls_error(&error).is_some() => Err(explain(error)),
            _ => Ok(None),
        }
    }
}

/// Where PostgreSQL's clients look for the socket of a port.
pub fn socket_in(dir: &Path, port: u16) -> PathBuf {
    dir.join(format!(".s.PGSQL.{port}"))
}

impl Tls {
    async fn connect(&self, server: Box<dyn Stream>) -> Result<Box<dyn Stream>> {
        let name = ServerName::try_from(self.host.clone())
            .map_err(|_| anyhow!("no certificate can name that host; {}", REMEDIES.skip_tls))?;
        let connecting = TlsConnector::from(Arc::clone(&self.config)).connect(name, server);
        Ok(Box::new(connecting.await.map_err(explain)?))
    }

    fn check_is_optional(&self) -> Result<()> {
        ensure!(!self.is_required, "it offers no TLS; {}", REMEDIES.skip_tls);
        Ok(())
    }
}

/// The driver's first message to PostgreSQL, with one more parameter, which the driver cannot send.
async fn as_replication(driver: &mut impl Stream) -> io::Result<Vec<u8>> {
    let mut body = vec![0; (driver.read_u32().await? as usize).saturating_sub(4)];
    driver.read_exact(&mut body).await?;
    // A zero ends the parameters.
    body.pop();
    body.extend_from_slice(b"replication\0database\0\0");
    Ok([&(4 + body.len() as u32).to_be_bytes()[..], &body].concat())
}

async fn mysql_packet(stream: &mut impl Stream) -> io::Result<Vec<u8>> {
    let mut packet = vec![0; 4];
    stream.read_exact(&mut packet).await?;
    let length = u32::from_le_bytes([packet[0], packet[1], packet[2], 0]);
    packet.resize(4 + length as usize, 0);
    stream.read_exact(&mut packet[4..]).await?;
    Ok(packet)
}

fn throwaway_acceptor() -> Result<TlsAcceptor> {
    let made = rcgen::generate_simple_self_signed([])?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let config = ServerConfig::builder_with_provider(tls::provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key.into())?;
    Ok(Arc::new(config).into())
}

fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

fn explain(error: io::Error) -> Error {
    match tls_error(&error) {
        Some(error) => anyhow!(REMEDIES.explain(error)),
        None => anyhow!("TLS failed: {error}; {}", REMEDIES.skip_tls),
    }
}
