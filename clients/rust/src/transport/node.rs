//! The connections to one server: one that all readers share, and dedicated ones that may block.
//!
//! redis-rs's `ConnectionManager` would not do: a `BOUND` lease must keep open the very connection
//! that won it, and Sentinel must be asked again before each new connection.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, RedisResult, Value, cmd};
use tokio::time::{Instant, timeout};

use super::{Server, Shard};
use crate::error::timed_out;
use crate::lock;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A connection that gives no reply for this long gets no new commands: its server may be gone.
const STALL: Duration = Duration::from_secs(2);
/// A replica that takes longer than this, or fails, is left alone for a while.
const REPLICA_TIMEOUT: Duration = Duration::from_millis(250);
const REPLICA_REST: Duration = Duration::from_secs(1);

type Attempt = Shared<BoxFuture<'static, RedisResult<Arc<Link>>>>;

pub(super) struct Node {
    server: Server,
    is_replica: bool,
    max_idle: usize,
    pub shard: Arc<Shard>,
    /// The latest attempt to connect, and when it began.
    attempt: Mutex<Option<(Instant, Attempt)>>,
    failed_read: Mutex<Option<Instant>>,
}

/// The shared connection, and the idle dedicated ones to the same address.
struct Link {
    client: Client,
    shared: MultiplexedConnection,
    idle: Mutex<Vec<MultiplexedConnection>>,
    max_idle: usize,
    unanswered_since: Mutex<Option<Instant>>,
    broken: AtomicBool,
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

impl Node {
    pub fn primary(server: Server, wait_connections: usize) -> Arc<Self> {
        Self::new(server, false, wait_connections)
    }

    pub fn replica(server: Server) -> Arc<Self> {
        Self::new(server, true, 0)
    }

    fn new(server: Server, is_replica: bool, wait_connections: usize) -> Arc<Self> {
        Arc::new(Self {
            server,
            is_replica,
            max_idle: wait_connections.max(1),
            shard: Shard::new(wait_connections),
            attempt: Mutex::default(),
            failed_read: Mutex::default(),
        })
    }

    pub async fn send(&self, command: &Cmd) -> RedisResult<(Value, Origin)> {
        let send = async |link: Arc<Link>| {
            let mut connection = link.shared.clone();
            let reply = link.watch(command.query_async(&mut connection)).await;
            reply.map(|reply| (reply, link.into()))
        };
        let link = self.link().await?;
        match send(link.clone()).await {
            // Every command of this library is safe to repeat.
            Err(error) if self.must_reconnect(&link, &error) => send(self.link().await?).await,
            reply => reply,
        }
    }

    /// For a key that is on its way to this node.
    pub async fn send_asking(&self, command: &Cmd) -> RedisResult<(Value, Origin)> {
        let link = self.link().await?;
        let mut both = redis::pipe();
        both.cmd("ASKING").add_command(command.clone());
        let mut connection = link.shared.clone();
        let replies = link.watch(connection.send_packed_commands(&both, 0, 2));
        let reply = replies.await?.pop().unwrap_or(Value::Nil);
        Ok((reply.extract_error()?, link.into()))
    }

    /// `None` means that the primary must be asked.
    pub async fn try_read(&self, command: &Cmd) -> Option<(Value, Origin)> {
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

    pub async fn send_blocking(&self, command: &Cmd) -> RedisResult<Value> {
        let send = async |link: Arc<Link>| {
            let mut connection = Dedicated::open(link.clone()).await?;
            let reply = link.watch(connection.send(command)).await?;
            connection.into_origin().reuse();
            Ok(reply)
        };
        let link = self.link().await?;
        match send(link.clone()).await {
            // It may have been closed while it was idle.
            Err(error) if self.must_reconnect(&link, &error) => send(self.link().await?).await,
            reply => reply,
        }
    }

    pub async fn dedicated(&self) -> RedisResult<Dedicated> {
        Dedicated::open(self.link().await?).await
    }

    /// Whether its connection has failed or stalled, or is slow to open.
    pub fn is_in_trouble(&self) -> bool {
        lock(&self.attempt)
            .as_ref()
            .is_some_and(|(began, attempt)| {
                attempt
                    .peek()
                    .map_or_else(|| began.elapsed() > STALL / 2, |link| !is_usable(link))
            })
    }

    pub fn disconnect(&self) {
        lock(&self.attempt).take();
    }

    fn must_reconnect(&self, link: &Link, error: &redis::RedisError) -> bool {
        let was_demoted = self.server.can_move() && error.code() == Some("READONLY");
        let was_broken = link.broken.fetch_or(was_demoted, Ordering::Relaxed);
        was_demoted || (was_broken && error.is_io_error())
    }

    /// All the readers that need a new connection share one attempt.
    async fn link(&self) -> RedisResult<Arc<Link>> {
        let attempt = {
            let mut latest = lock(&self.attempt);
            // Sentinel may name another server by now, so a slow attempt is not waited out.
            let is_worth_waiting =
                |began: &Instant| !self.server.can_move() || began.elapsed() < STALL;
            match latest
                .as_ref()
                .map(|(began, attempt)| (began, attempt, attempt.peek()))
            {
                Some((_, _, Some(link))) if is_usable(link) => return link.clone(),
                Some((began, attempt, None)) if is_worth_waiting(began) => attempt.clone(),
                _ => latest.insert((Instant::now(), self.start_link())).1.clone(),
            }
        };
        attempt.await
    }

    fn start_link(&self) -> Attempt {
        let (server, is_replica, max_idle) = (self.server.clone(), self.is_replica, self.max_idle);
        let open = async move {
            let client = server.resolve().await?;
            let mut shared = connect(&client).await?;
            if is_replica {
                // Only a cluster's replica needs it, and any other's refusal does no harm.
                shared.send_packed_command(&cmd("READONLY")).await?;
            }
            Ok(Arc::new(Link {
                client,
                shared,
                idle: Mutex::default(),
                max_idle,
                unanswered_since: Mutex::default(),
                broken: AtomicBool::new(false),
            }))
        };
        let open = timeout(CONNECT_TIMEOUT, open);
        let attempt = open.map(|link| link.unwrap_or_else(|_| Err(timed_out())));
        let attempt = attempt.boxed().shared();
        // It goes on if its readers leave, so that the next one finds its result.
        tokio::spawn(attempt.clone().map(drop));
        attempt
    }
}

fn is_usable(link: &RedisResult<Arc<Link>>) -> bool {
    link.as_ref().is_ok_and(|link| {
        !link.broken.load(Ordering::Relaxed)
            && lock(&link.unanswered_since).is_none_or(|since| since.elapsed() < STALL)
    })
}

/// It has no response timeout: each caller has a deadline of its own.
async fn connect(client: &Client) -> RedisResult<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new()
        .set_connection_timeout(Some(CONNECT_TIMEOUT))
        .set_response_timeout(None);
    // Boxed, since it is large and every read's future would have room for it.
    Box::pin(client.get_multiplexed_async_connection_with_config(&config)).await
}

impl Link {
    /// Notes whether the server answers.
    async fn watch<T>(&self, reply: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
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
                idle.push(connection);
            }
        }
    }
}

impl Dedicated {
    async fn open(link: Arc<Link>) -> RedisResult<Self> {
        let idle = lock(&link.idle).pop();
        let connection = match idle {
            Some(connection) => connection,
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
