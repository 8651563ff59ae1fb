//! One server: its current link, which is replaced when it fails, and its tracked connection.
//!
//! redis-rs's `ConnectionManager` would not do: a `BOUND` lease must keep open the very connection
//! that won it, and Sentinel must be asked again before each new connection.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use redis::{Cmd, RedisResult, Value};
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout};

use super::link::{CONNECT_TIMEOUT, Dedicated, Link, Origin, STALL};
use super::{Server, Shard};
use crate::error::timed_out;
use crate::local::Session;
use crate::lock;

/// A replica that takes longer than this, or fails, is left alone for a while.
const REPLICA_TIMEOUT: Duration = Duration::from_millis(250);
const REPLICA_REST: Duration = Duration::from_secs(1);

type Attempt = Shared<BoxFuture<'static, RedisResult<Arc<Link>>>>;

pub(crate) struct Node {
    server: Server,
    is_replica: bool,
    max_idle: usize,
    pub shard: Arc<Shard>,
    /// The latest attempt to connect, and when it began.
    attempt: Mutex<Option<(Instant, Attempt)>>,
    failed_read: Mutex<Option<Instant>>,
    /// The tracker owns it.
    session: Mutex<Weak<Session>>,
    tracker: Mutex<Option<AbortHandle>>,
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
            session: Mutex::default(),
            tracker: Mutex::default(),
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

    pub fn session(&self) -> Option<Arc<Session>> {
        lock(&self.session).upgrade()
    }

    /// Lets readers use a session, unless Sentinel may have named another server since `link`.
    pub fn adopt(&self, session: &Arc<Session>, link: &Arc<Link>) {
        let latest = lock(&self.attempt);
        let current = latest.as_ref().and_then(|(_, attempt)| attempt.peek());
        let is_current = matches!(current, Some(Ok(current)) if Arc::ptr_eq(current, link));
        if is_current || !self.server.can_move() {
            *lock(&self.session) = Arc::downgrade(session);
        } else {
            session.end();
        }
    }

    pub fn end_session(&self) {
        self.session().inspect(|session| session.end());
    }

    /// Calls `start` if there is no tracker, or if its runtime has stopped.
    pub fn start_tracker(&self, start: impl FnOnce() -> AbortHandle) {
        let mut tracker = lock(&self.tracker);
        if tracker.as_ref().is_none_or(AbortHandle::is_finished) {
            *tracker = Some(start());
        }
    }

    /// The link's server has become a replica, so Sentinel is asked again.
    pub fn was_demoted(&self, link: &Link) {
        link.broken
            .fetch_or(self.server.can_move(), Ordering::Relaxed);
    }

    fn must_reconnect(&self, link: &Link, error: &redis::RedisError) -> bool {
        let was_demoted = self.server.can_move() && error.code() == Some("READONLY");
        let was_broken = link.broken.fetch_or(was_demoted, Ordering::Relaxed);
        was_demoted || (was_broken && error.is_io_error())
    }

    /// All the readers that need a new connection share one attempt.
    pub async fn link(&self) -> RedisResult<Arc<Link>> {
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
                _ => {
                    // Or writes could go to a new primary while reads are kept from the old one.
                    if self.server.can_move() {
                        self.end_session();
                    }
                    latest.insert((Instant::now(), self.start_link())).1.clone()
                }
            }
        };
        attempt.await
    }

    fn start_link(&self) -> Attempt {
        let (server, is_replica, max_idle) = (self.server.clone(), self.is_replica, self.max_idle);
        let open = async move { Link::open(server.resolve().await?, is_replica, max_idle).await };
        let open = timeout(CONNECT_TIMEOUT, open);
        let attempt = open.map(|link| link.unwrap_or_else(|_| Err(timed_out())));
        let attempt = attempt.boxed().shared();
        // It goes on if its readers leave, so that the next one finds its result.
        tokio::spawn(attempt.clone().map(drop));
        attempt
    }
}

fn is_usable(link: &RedisResult<Arc<Link>>) -> bool {
    link.as_ref().is_ok_and(|link| link.is_usable())
}
