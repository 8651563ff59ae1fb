//! A connection that opens when it is first used, and again after it fails or falls silent.
//!
//! redis-rs's `ConnectionManager` would not do. It never asks Sentinel again, and it keeps a
//! connection whose other end has gone without a word.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, RedisResult, Value, cmd};
use tokio::time::{Instant, timeout};

use super::Server;
use crate::error::within;
use crate::lock;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that gives no reply for this long gets no new commands: its server may be gone.
const STALL: Duration = Duration::from_secs(2);
/// Short of the minutes after which firewalls drop a quiet connection and tell neither end.
const IDLE_LIMIT: Duration = Duration::from_secs(30);
/// A replica that takes longer than this, or fails, is left alone for a while.
const REPLICA_TIMEOUT: Duration = Duration::from_millis(250);
const REPLICA_REST: Duration = Duration::from_secs(1);
/// The most commands that go out in one write. With redis-rs's 50, a crowd queues for its turn.
const COMMANDS_AT_ONCE: usize = 1024;

type Attempt = Shared<BoxFuture<'static, RedisResult<Arc<Open>>>>;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    Shared,
    Replica,
    Blocking,
}

pub(crate) struct Link {
    pub(super) server: Server,
    purpose: Purpose,
    /// The latest attempt to connect, and when it began.
    attempt: Mutex<Option<(Instant, Attempt)>>,
    failed_read: Mutex<Option<Instant>>,
}

pub(crate) struct Open {
    /// Under Sentinel, the server that it named.
    pub client: Client,
    /// For commands that may block. It is here so that it always leads to the same server.
    pub(super) blocking: Link,
    connection: MultiplexedConnection,
    /// When a command was last sent after a reply, and whether no reply has come since.
    sent: Mutex<(Instant, bool)>,
    is_broken: AtomicBool,
}

/// It has no response timeout: each caller has a deadline of its own. It is boxed, since its type
/// is so deep that an application that awaits a read would be close to the compiler's limit.
pub(crate) fn connect(client: &Client) -> BoxFuture<'_, RedisResult<MultiplexedConnection>> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(None)
        .set_pipeline_buffer_size(COMMANDS_AT_ONCE);
    Box::pin(async move { (client.get_multiplexed_async_connection_with_config(&config)).await })
}

impl Link {
    pub(super) fn new(server: Server, purpose: Purpose) -> Self {
        Self {
            server,
            purpose,
            attempt: Mutex::default(),
            failed_read: Mutex::default(),
        }
    }

    pub(super) async fn send(&self, command: &Cmd) -> RedisResult<Value> {
        let open = self.open().await?;
        match open.send(command).await {
            // Every command of this library is safe to repeat.
            Err(e)
                if e.is_io_error() || (self.server.can_move() && e.code() == Some("READONLY")) =>
            {
                open.is_broken.store(true, Ordering::Relaxed);
                self.open().await?.send(command).await
            }
            reply => reply,
        }
    }

    /// Reads from a replica. `None` means that the primary must be asked.
    pub(super) async fn try_read(&self, command: &Cmd) -> Option<Value> {
        if lock(&self.failed_read).is_some_and(|at| at.elapsed() < REPLICA_REST) {
            return None;
        }
        match timeout(REPLICA_TIMEOUT, self.send(command)).await {
            Ok(Ok(reply)) => return Some(reply),
            Ok(Err(error)) if error.code() == Some("WRONGTYPE") => {}
            _ => *lock(&self.failed_read) = Some(Instant::now()),
        }
        None
    }

    /// Whether its connection has failed or stalled, or is slow to open.
    pub(super) fn is_in_trouble(&self) -> bool {
        let latest = lock(&self.attempt);
        latest
            .as_ref()
            .is_some_and(|(began, attempt)| match attempt.peek() {
                Some(open) => !open
                    .as_ref()
                    .is_ok_and(|open| open.is_usable(Duration::MAX)),
                None => began.elapsed() > STALL / 2,
            })
    }

    /// Whether its commands now go to another server than this client's.
    pub fn has_left(&self, client: &Client) -> bool {
        let address = |client: &Client| client.get_connection_info().addr().clone();
        let latest = lock(&self.attempt);
        let open = latest.as_ref().and_then(|(_, attempt)| attempt.peek());
        matches!(open, Some(Ok(open)) if address(&open.client) != address(client))
    }

    /// The connection closes once the commands on it have ended.
    pub(super) fn forget(&self) {
        lock(&self.attempt).take();
    }

    /// All the callers that need a new connection share one attempt.
    pub async fn open(&self) -> RedisResult<Arc<Open>> {
        let idle_limit = match self.purpose {
            Purpose::Blocking => IDLE_LIMIT,
            Purpose::Shared | Purpose::Replica => Duration::MAX,
        };
        let attempt = {
            let mut latest = lock(&self.attempt);
            match latest.as_ref().map(|(began, it)| (began, it, it.peek())) {
                Some((.., Some(Ok(open)))) if open.is_usable(idle_limit) => return Ok(open.clone()),
                // Sentinel may name another server by now, so a slow attempt is not waited out.
                Some((began, it, None)) if !self.server.can_move() || began.elapsed() < STALL => {
                    it.clone()
                }
                _ => latest.insert((Instant::now(), self.start())).1.clone(),
            }
        };
        attempt.await
    }

    fn start(&self) -> Attempt {
        let (server, purpose) = (self.server.clone(), self.purpose);
        let open = async move {
            let client = server.resolve().await?;
            let mut connection = connect(&client).await?;
            if purpose == Purpose::Replica {
                // Only a cluster's replica needs it, and any other's refusal does no harm.
                connection.send_packed_command(&cmd("READONLY")).await?;
            }
            Ok(Arc::new(Open {
                blocking: Link::new(client.clone().into(), Purpose::Blocking),
                client,
                connection,
                sent: Mutex::new((Instant::now(), false)),
                is_broken: false.into(),
            }))
        };
        let attempt = within(CONNECT_TIMEOUT, open).boxed().shared();
        // It goes on if its callers leave, so that the next one finds its result.
        tokio::spawn(attempt.clone().map(drop));
        attempt
    }
}

impl Open {
    fn is_usable(&self, idle_limit: Duration) -> bool {
        let (sent, is_waiting) = *lock(&self.sent);
        let limit = if is_waiting { STALL } else { idle_limit };
        !self.is_broken.load(Ordering::Relaxed)
            && (limit == Duration::MAX || sent.elapsed() < limit)
    }

    async fn send(&self, command: &Cmd) -> RedisResult<Value> {
        if let sent @ (_, false) = &mut *lock(&self.sent) {
            *sent = (Instant::now(), true);
        }
        let reply = self.connection.clone().send_packed_command(command).await;
        lock(&self.sent).1 = false;
        // A server's own errors come as values, so this one is the connection's.
        if reply.is_err() {
            self.is_broken.store(true, Ordering::Relaxed);
        }
        reply?.extract_error()
    }
}
