//! The connection on which the server sends its log, as it would to a replica.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use sqlx::MySqlConnection;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout, timeout_at};

use super::binlog::{File, MOST_EVENT_BYTES, announced_length};
use super::connection::{self, INSTANCE, Refusal};
use crate::database::Stream;
use crate::follow::source::Setup;

/// Sent whenever the log has been still for so long, which shows that the connection is alive.
const HEARTBEAT: Duration = Duration::from_millis(250);

const PACKET_HEADER_BYTES: usize = 4;
/// A packet of this length is continued in the next.
const LONGEST_PACKET: usize = 0xff_ffff;
const READ_BYTES: usize = 128 << 10;

/// The server drops a replica when another connects with its id. So this one is far from those that
/// people choose, and the same for each connection of this process, which ends a half-open one.
static SERVER_ID: LazyLock<u32> = LazyLock::new(|| fastrand::u32(1 << 31..));

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Follow,
    /// Only to see whether it is allowed. The server ends the stream where the log ends.
    Try,
}

pub struct LogStream {
    socket: Box<dyn Stream>,
    buffer: Vec<u8>,
    /// How much of the buffer has been given out.
    taken: usize,
    /// An event of several packets, and whether it is complete.
    joined: (Vec<u8>, bool),
    timeout: Duration,
    /// Since when it has been waited for in vain.
    silent_since: Option<Instant>,
}

impl LogStream {
    /// `instance` is the server that the file and the offset were learnt from.
    pub async fn open(
        setup: &Setup,
        instance: &str,
        (file, offset): (&File, u32),
        purpose: Purpose,
    ) -> Result<Self> {
        // Naming a checksum says that we know of them; the log's own still come. The capability makes
        // MariaDB send its GTIDs.
        let nanoseconds = HEARTBEAT.as_nanos();
        let session = format!(
            "SET @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE', \
             @master_heartbeat_period = {nanoseconds}, @source_heartbeat_period = {nanoseconds}, \
             @mariadb_slave_capability = 4"
        );
        let prepare = async |raw: &mut MySqlConnection| {
            connection::rows(raw, &session, setup.timeout).await?;
            ensure!(
                connection::rows(raw, INSTANCE, setup.timeout).await? == [[instance]],
                "--database leads now to one server and now to another; it must name one, \
                 and no proxy that shares connections out"
            );
            Ok(())
        };
        let server = &setup.primary;
        let options = |given| connection::options(server, given);
        let (mut socket, ()) =
            (server.connect_and_take_over(setup.timeout, options, prepare)).await?;
        let request = request(file, offset, purpose);
        let sent = timeout(setup.timeout, async {
            socket.write_all(&request).await?;
            socket.flush().await
        });
        sent.await?.context("cannot ask MySQL for its log")?;
        Ok(Self {
            socket,
            buffer: Vec::new(),
            taken: 0,
            joined: Default::default(),
            timeout: setup.timeout.max(4 * HEARTBEAT),
            silent_since: None,
        })
    }

    /// Gives whether anything came before the deadline. What has arrived is read even after it.
    pub async fn receive(&mut self, deadline: Instant) -> Result<bool> {
        self.buffer.drain(..std::mem::take(&mut self.taken));
        if self.buffer.len() < READ_BYTES {
            self.buffer.shrink_to(2 * READ_BYTES);
        }
        self.buffer.reserve(READ_BYTES);
        let silent_since = *self.silent_since.get_or_insert_with(Instant::now);
        let Ok(read) = timeout_at(deadline, self.socket.read_buf(&mut self.buffer)).await else {
            let limit = self.timeout;
            ensure!(
                silent_since.elapsed() < limit,
                "MySQL has sent nothing for {limit:?}"
            );
            return Ok(false);
        };
        let length = read.context("the connection to MySQL's log failed")?;
        ensure!(length > 0, "MySQL closed the connection to its log");
        self.silent_since = None;
        Ok(true)
    }

    /// The next event, if all of it has been received.
    pub fn next_event(&mut self) -> Result<Option<&[u8]>> {
        if self.joined.1 {
            self.joined = Default::default();
        }
        loop {
            let Some((&[a, b, c, _number], rest)) = self.buffer[self.taken..].split_first_chunk()
            else {
                return Ok(None);
            };
            let length = u32::from_le_bytes([a, b, c, 0]) as usize;
            let Some(packet) = rest.get(..length) else {
                return Ok(None);
            };
            self.taken += PACKET_HEADER_BYTES + length;
            let (joined, is_complete) = &mut self.joined;
            if joined.is_empty() {
                if length < LONGEST_PACKET {
                    return event_in(packet).map(Some);
                }
                let total = announced_length(&packet[1..]).unwrap_or_default();
                joined.reserve_exact(1 + total.min(MOST_EVENT_BYTES));
            }
            joined.extend(packet);
            ensure!(
                joined.len() <= MOST_EVENT_BYTES,
                "MySQL sent an endless event"
            );
            *is_complete = length < LONGEST_PACKET;
            if *is_complete {
                return event_in(&self.joined.0).map(Some);
            }
        }
    }

    /// Waits for the server to accept or refuse the request, and drops the first event.
    pub async fn wait_until_accepted(&mut self) -> Result<()> {
        while self.next_event()?.is_none() {
            self.receive(Instant::now() + HEARTBEAT).await?;
        }
        Ok(())
    }
}

/// `COM_BINLOG_DUMP`, in its packet.
fn request(file: &File, offset: u32, purpose: Purpose) -> Vec<u8> {
    const COMMAND: u8 = 0x12;
    const STOP_AT_THE_END: u16 = 1;
    let (flags, server_id) = match purpose {
        Purpose::Follow => (0, *SERVER_ID),
        Purpose::Try => (STOP_AT_THE_END, 0),
    };
    let fields: [&[u8]; 5] = [
        &[COMMAND],
        &offset.to_le_bytes(),
        &flags.to_le_bytes(),
        &server_id.to_le_bytes(),
        file.name.as_bytes(),
    ];
    let command = fields.concat();
    [&(command.len() as u32).to_le_bytes(), &command[..]].concat()
}

fn event_in(packet: &[u8]) -> Result<&[u8]> {
    match packet {
        [0, event @ ..] => Ok(event),
        [0xff, low, high, b'#', _, _, _, _, _, message @ ..] | [0xff, low, high, message @ ..] => {
            Err(anyhow!(Refusal {
                code: u16::from_le_bytes([*low, *high]),
                message: String::from_utf8_lossy(message).into_owned(),
            }))
        }
        _ => bail!("MySQL has ended its log, as it does when it shuts down"),
    }
}
