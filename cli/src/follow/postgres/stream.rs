//! The replication connection: the server's messages in, and the follower's position out.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use sqlx::postgres::PgConnectOptions;
use sqlx::{Executor, PgConnection};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};

use super::pgoutput::Lsn;
use super::sql::{SETTINGS, in_time};
use crate::database::Stream;
use crate::follow::source::Setup;
use crate::text::printable;

const READ_BYTES: usize = 256 << 10;
/// A message's kind and its length.
const HEADER_BYTES: usize = 5;
/// How long the server lets a silent follower keep the slot from its standby.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(10);
/// The errors that would come again at the same place: data that cannot be converted, a row that is
/// too large, a publication or a file that was not there, and damage.
const LASTING_ERRORS: [&str; 5] = ["22", "54", "42704", "58P01", "XX"];

/// The server cannot get past some part of its log.
#[derive(Debug)]
pub struct Unreadable(String);

impl fmt::Display for Unreadable {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "PostgreSQL cannot decode its log: {}", self.0)
    }
}

impl std::error::Error for Unreadable {}

pub struct Reader {
    stream: ReadHalf<Box<dyn Stream>>,
    buffer: Vec<u8>,
    /// The bytes of the buffer that have been handed out.
    used: usize,
}

pub struct Writer(WriteHalf<Box<dyn Stream>>);

/// Also gives the id of the server's process.
async fn log_in(setup: &Setup, name: &str) -> Result<(Box<dyn Stream>, u32)> {
    let prepare = async |connection: &mut PgConnection| {
        let timeout = setup.timeout.min(LONGEST_SILENCE).as_millis().max(2000);
        let prepare =
            format!("SET wal_sender_timeout = {timeout}; {SETTINGS}; SELECT pg_backend_pid()");
        let rows = in_time(setup.timeout, connection.fetch_all(&*prepare)).await?;
        let pid: i32 = sqlx::Row::try_get(rows.last().context("it has no process id")?, 0)?;
        // Through a pooler, this would be an ordinary connection.
        in_time(setup.timeout, connection.execute("IDENTIFY_SYSTEM")).await?;
        Ok(pid as u32)
    };
    // `synchronous_standby_names` goes by this name, so the URL cannot change it.
    let adjust = |options: PgConnectOptions| options.application_name(name);
    setup
        .primary
        .connect_and_take_over(setup.timeout, adjust, prepare)
        .await
}

pub async fn try_login(setup: &Setup, name: &str) -> Result<()> {
    let (mut stream, _) = log_in(setup, name).await?;
    Ok(send(&mut stream, b'X', &[]).await?)
}

/// Streams the transactions that commit at `from` or later. It also gives the server's process.
pub async fn start(setup: &Setup, name: &str, from: Lsn) -> Result<(Reader, Writer, u32)> {
    let (mut stream, pid) = log_in(setup, name).await?;
    let (high, low) = (from >> 32, from as u32);
    let start = format!(
        "START_REPLICATION SLOT {name} LOGICAL {high:X}/{low:X} \
         (proto_version '1', publication_names '{name}')\0"
    );
    send(&mut stream, b'Q', start.as_bytes()).await?;
    let (stream, writer) = tokio::io::split(stream);
    let mut reader = Reader {
        stream,
        buffer: Vec::new(),
        used: 0,
    };
    let starting = async {
        loop {
            match reader.next_message()? {
                Some((b'W', _)) => return anyhow::Ok(()),
                Some(_) => {}
                None => reader.fill().await?,
            }
        }
    };
    let started = tokio::time::timeout(setup.timeout, starting).await;
    started.context("PostgreSQL does not start to send its log")??;
    Ok((reader, Writer(writer), pid))
}

async fn send(
    stream: &mut (impl AsyncWriteExt + Unpin),
    kind: u8,
    body: &[u8],
) -> std::io::Result<()> {
    let length = (4 + body.len() as u32).to_be_bytes();
    stream
        .write_all(&[&[kind][..], &length, body].concat())
        .await?;
    stream.flush().await
}

impl Reader {
    /// Waits for more bytes. Nothing is lost if it is cancelled.
    pub async fn fill(&mut self) -> Result<()> {
        if self.used > 0 {
            self.buffer.drain(..std::mem::take(&mut self.used));
            self.buffer.shrink_to(2 * READ_BYTES);
        }
        self.buffer.reserve(READ_BYTES);
        let read = self.stream.read_buf(&mut self.buffer).await;
        let length = read.context("the connection to PostgreSQL's log broke")?;
        ensure!(length > 0, "PostgreSQL closed the connection to its log");
        Ok(())
    }

    /// The next piece of the log, if all of it has arrived.
    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        loop {
            match self.next_message()? {
                Some((b'd', length)) => {
                    return Ok(Some(&self.buffer[self.used - length..self.used]));
                }
                // A notice, or a setting that has changed.
                Some((b'N' | b'S', _)) => {}
                Some(_) => return Err(anyhow!("PostgreSQL has stopped sending its log")),
                None => return Ok(None),
            }
        }
    }

    /// Its kind, and the length of its body, which ends at `used`.
    fn next_message(&mut self) -> Result<Option<(u8, usize)>> {
        let Some((&[kind, a, b, c, d], rest)) = self.buffer[self.used..].split_first_chunk() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes([a, b, c, d]).checked_sub(4);
        let length = length.context("PostgreSQL sent a message with no length")? as usize;
        let Some(body) = rest.get(..length) else {
            return Ok(None);
        };
        if kind == b'E' {
            return Err(server_error(body));
        }
        self.used += HEADER_BYTES + length;
        Ok(Some((kind, length)))
    }
}

fn server_error(body: &[u8]) -> Error {
    let field = |kind: u8| {
        let mut fields = body.split(|byte| *byte == 0);
        printable(
            fields
                .find_map(|field| field.strip_prefix(&[kind]))
                .unwrap_or_default(),
        )
    };
    let (code, message) = (field(b'C'), field(b'M'));
    match LASTING_ERRORS.iter().any(|class| code.starts_with(class)) {
        true => Unreadable(message).into(),
        false => anyhow!("PostgreSQL: {message}"),
    }
}

impl Writer {
    /// Lets the slot move to this place, or with 0 stay, and asks for a keepalive.
    pub async fn confirm(&mut self, place: Lsn) -> Result<()> {
        let (place, no_time) = (place.to_be_bytes(), [0; 8]);
        let status = [&b"r"[..], &place, &place, &place, &no_time, &[1]].concat();
        let sent = send(&mut self.0, b'd', &status).await;
        sent.context("the connection to PostgreSQL's log broke")
    }
}
