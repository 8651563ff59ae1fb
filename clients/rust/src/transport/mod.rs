//! Takes a command to the server that has its key.

mod cluster;
mod link;
mod memory;
mod node;
mod topology;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redis::aio::ConnectionLike;
use redis::{Cmd, ErrorKind, RedisResult, Value};
use tokio::sync::Semaphore;

use crate::lock;
use cluster::Router;
pub(crate) use cluster::{SLOTS, slot};
pub(crate) use link::{CONNECT_TIMEOUT, Dedicated, Origin, connect_with, connection_config};
use memory::Memory;
pub(crate) use node::Node;
use topology::Kind;
pub use topology::{Cluster, Server, Topology};

/// Connections for `CG.INVALIDATE`, apart from the waiters' so that it never queues behind them.
const BLOCKING_CONNECTIONS: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Primary,
    /// A replica, if the guard is set to read from them.
    Any,
}

/// What the guard keeps for each primary.
pub(crate) struct Shard {
    /// `None` if readers must poll.
    pub wait_connections: Option<Semaphore>,
    /// Keeps waiters in order, though one may have to open a connection and the next not.
    pub wait_order: tokio::sync::Mutex<()>,
    /// Whether the breaker is open.
    pub is_down: AtomicBool,
}

impl Shard {
    fn new(wait_connections: usize) -> Arc<Self> {
        Arc::new(Self {
            wait_connections: (wait_connections > 0).then(|| Semaphore::new(wait_connections)),
            wait_order: tokio::sync::Mutex::default(),
            is_down: AtomicBool::new(false),
        })
    }

    /// Closes the breaker however its probing task ends, as when that task's runtime stops.
    pub fn marked_up_when_dropped(self: Arc<Self>) -> impl Drop {
        struct MarksUp(Arc<Shard>);
        impl Drop for MarksUp {
            fn drop(&mut self) {
                self.0.is_down.store(false, Ordering::Relaxed);
            }
        }
        MarksUp(self)
    }
}

type SendCommand = Box<dyn Fn(Cmd) -> BoxFuture<'static, RedisResult<Value>> + Send + Sync>;

enum Route {
    /// The application's connection, or none at all.
    Borrowed(SendCommand, Arc<Shard>),
    Server {
        primary: Arc<Node>,
        replica: Option<Arc<Node>>,
    },
    Cluster(Arc<Router>),
}

pub(crate) struct Transport {
    route: Route,
    blocking: Semaphore,
}

impl Transport {
    pub fn new(topology: Topology, wait_connections: usize) -> Self {
        Self::with_route(match topology.0 {
            Kind::Server { primary, replica } => Route::Server {
                primary: Node::primary(primary, wait_connections),
                replica: replica.map(Node::replica),
            },
            Kind::Cluster(cluster) => Route::Cluster(Router::new(cluster, wait_connections)),
        })
    }

    pub fn borrowed(connection: impl ConnectionLike + Clone + Send + Sync + 'static) -> Self {
        let send: SendCommand = Box::new(move |command| {
            let mut connection = connection.clone();
            async move { command.query_async(&mut connection).await }.boxed()
        });
        Self::with_route(Route::Borrowed(send, Shard::new(0)))
    }

    pub fn in_memory() -> Self {
        let memory = Mutex::new(Memory::default());
        let send: SendCommand =
            Box::new(move |command| std::future::ready(lock(&memory).run(&command)).boxed());
        Self::with_route(Route::Borrowed(send, Shard::new(0)))
    }

    fn with_route(route: Route) -> Self {
        let blocking = Semaphore::new(BLOCKING_CONNECTIONS);
        Self { route, blocking }
    }

    /// Sends a command that does not block, on a connection that all readers share. It sets no time
    /// limit, so that a late token is not lost.
    pub async fn send(&self, key: &str, command: &Cmd, role: Role) -> RedisResult<(Value, Origin)> {
        match &self.route {
            Route::Borrowed(send, _) => Ok((send(command.clone()).await?, Origin::default())),
            Route::Server { primary, replica } => {
                if let (Role::Any, Some(replica)) = (role, replica)
                    && let Some(reply) = replica.try_read(command).await
                {
                    return Ok(reply);
                }
                primary.send(command).await
            }
            Route::Cluster(router) => router.send(key, command, role).await,
        }
    }

    /// Sends a command that has no key and may block, to any primary.
    pub async fn send_blocking(&self, command: &Cmd) -> RedisResult<Value> {
        let _permit = self.blocking.acquire().await;
        match &self.route {
            Route::Borrowed(send, _) => send(command.clone()).await,
            Route::Server { primary, .. } => primary.send_blocking(command).await,
            Route::Cluster(router) => router.send_blocking(command).await,
        }
    }

    /// A connection to the key's primary that nothing else uses.
    pub async fn dedicated(&self, key: &str) -> RedisResult<Dedicated> {
        match &self.route {
            Route::Borrowed(..) => Err((ErrorKind::Client, "no connection can be opened").into()),
            Route::Server { primary, .. } => primary.dedicated().await,
            Route::Cluster(router) => router.primary(key).dedicated().await,
        }
    }

    pub fn shard(&self, key: &str) -> Arc<Shard> {
        match &self.route {
            Route::Borrowed(_, shard) => shard.clone(),
            Route::Server { primary, .. } => primary.shard.clone(),
            Route::Cluster(router) => router.primary(key).shard.clone(),
        }
    }

    /// `None` if the guard cannot open connections.
    pub fn primary(&self, key: &str) -> Option<Arc<Node>> {
        match &self.route {
            Route::Borrowed(..) => None,
            Route::Server { primary, .. } => Some(primary.clone()),
            Route::Cluster(router) => Some(router.primary(key)),
        }
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.route, Route::Cluster(_))
    }

    pub fn end_sessions(&self) {
        self.nodes().iter().for_each(|node| node.end_session());
    }

    pub fn close(&self) {
        self.nodes().iter().for_each(|node| node.disconnect());
    }

    fn nodes(&self) -> Vec<Arc<Node>> {
        match &self.route {
            Route::Borrowed(..) => Vec::new(),
            Route::Server { primary, replica } => {
                replica.iter().chain([primary]).cloned().collect()
            }
            Route::Cluster(router) => router.nodes(),
        }
    }
}
