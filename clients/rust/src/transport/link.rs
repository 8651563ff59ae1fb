//! The connections to one address: one that all readers share, and dedicated ones that may block.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, RedisResult, Value, cmd};
use tokio::time::Instant;

use crate::lock;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that gives no reply for this long gets no new commands: its server may be gone.
pub(super) const STALL: Duration = Duration::from_secs(2);
/// Short of the minutes after which firewalls drop a quiet connection and tell neither end.
const IDLE_LIMIT: Duration = Duration::from_secs(30);

/// The shared connection, and the idle dedicated ones to the same address.
pub(crate) struct Link {
    client: Client,
    pub(super) shared: MultiplexedConnection,
    idle: Mutex<Vec<(MultiplexedConnection, Instant)>>,
    max_idle: usize,
    unanswered_since: Mutex<Option<Instant>>,
    pub(super) broken: AtomicBool,
}

/// Keeps open the connection that a reply came on.
#[derive(Default)]
pub(crate) struct Origin {
    link: Option<Arc<Link>>,
    dedicated: Option<MultiplexedConnection>,
}

/// Dropping it closes the connection.
pub(crate) struct Dedicated {
    link: Arc<Link>,
    connection: MultiplexedConnection,
}

/// It has no response timeout: each caller has a deadline of its own.
pub(crate) fn connection_config() -> AsyncConnectionConfig {
    AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(None)
}

async fn connect(client: &Client) -> RedisResult<MultiplexedConnection> {
    connect_with(client, &connection_config()).await
}

pub(crate) async fn connect_with(
    client: &Client,
    config: &AsyncConnectionConfig,
) -> RedisResult<MultiplexedConnection> {
    // Boxed, since it is large, and its type is so deep that an application that awaits a read
    // would be close to the compiler's recursion limit.
    client
        .get_multiplexed_async_connection_with_config(config)
        .boxed()
        .await
}

impl Link {
    pub(super) async fn open(
        client: Client,
        is_replica: bool,
        max_idle: usize,
    ) -> RedisResult<Arc<Self>> {
        let mut shared = connect(&client).await?;
        if is_replica {
            // Only a cluster's replica needs it, and any other's refusal does no harm.
            shared.send_packed_command(&cmd("READONLY")).await?;
        }
        Ok(Arc::new(Self {
            client,
            shared,
            idle: Mutex::default(),
            max_idle,
            unanswered_since: Mutex::default(),
            broken: AtomicBool::new(false),
        }))
    }

    pub fn client(&self) -> &Client {
        &self.client
    }

    pub(super) fn is_usable(&self) -> bool {
        !self.broken.load(Ordering::Relaxed)
            && lock(&self.unanswered_since).is_none_or(|since| since.elapsed() < STALL)
    }

    /// Notes whether the server answers.
    pub(super) async fn watch<T>(
        &self,
        reply: impl Future<Output = RedisResult<T>>,
    ) -> RedisResult<T> {
        lock(&self.unanswered_since).get_or_insert_with(Instant::now);
        let reply = reply.await;
        *lock(&self.unanswered_since) = None;
        if reply
            .as_ref()
            .is_err_and(|error| error.is_io_error() || error.is_unrecoverable_error())
        {
            self.broken.store(true, Ordering::Relaxed);
        }
        reply
    }
}

impl From<Arc<Link>> for Origin {
    fn from(link: Arc<Link>) -> Self {
        Self {
            link: Some(link),
            dedicated: None,
        }
    }
}

impl Origin {
    /// Keeps a dedicated connection for the next wait. No lease may still be bound to it.
    pub fn reuse(self) {
        if let (Some(link), Some(connection)) = (self.link, self.dedicated) {
            let mut idle = lock(&link.idle);
            if idle.len() < link.max_idle {
                idle.push((connection, Instant::now()));
            }
        }
    }
}

impl Dedicated {
    pub(super) async fn open(link: Arc<Link>) -> RedisResult<Self> {
        lock(&link.idle).retain(|(_, since)| since.elapsed() < IDLE_LIMIT);
        let idle = lock(&link.idle).pop();
        let connection = match idle {
            Some((connection, _)) => connection,
            None => {
                // A server with too many clients refuses this one, but the shared one still works.
                let opened = link.watch(connect(&link.client).map(|opened| match opened {
                    Err(error) if error.is_connection_refusal() || error.is_timeout() => Err(error),
                    opened => Ok(opened),
                }));
                opened.await??
            }
        };
        Ok(Self { link, connection })
    }

    pub async fn send(&mut self, command: &Cmd) -> RedisResult<Value> {
        let reply = command.query_async(&mut self.connection).await;
        if reply.as_ref().is_err_and(redis::RedisError::is_io_error) {
            lock(&self.link.idle).clear();
        }
        reply
    }

    pub fn into_origin(self) -> Origin {
        Origin {
            link: Some(self.link),
            dedicated: Some(self.connection),
        }
    }
}
