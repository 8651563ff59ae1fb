//! Takes a command to the server that has its key, through redis-rs.

mod cluster;
mod link;
mod topology;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redis::aio::ConnectionLike;
use redis::{Cmd, RedisResult, Value};

use crate::Worker;
use crate::error::is_outage;
use cluster::Nodes;
pub(crate) use link::connect;
use link::{Link, Purpose};
use topology::Kind;
pub use topology::{Cluster, Server, Topology};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Primary,
    /// A replica, if the guard is set to read from them.
    Any,
}

/// What the guard keeps for one server.
pub(crate) struct Node {
    pub link: Link,
    /// Apart from `link`, so that a primary that becomes a replica redirects the reads on that.
    replica: Option<Link>,
    pub is_primary: AtomicBool,
    /// Whether the breaker is open.
    pub is_down: AtomicBool,
    pub poll_loop: Mutex<Worker>,
}

impl Node {
    fn new(server: Server, replica: Option<Server>, is_primary: bool) -> Arc<Self> {
        Arc::new(Self {
            link: Link::new(server, Purpose::Shared),
            replica: replica.map(|server| Link::new(server, Purpose::Replica)),
            is_primary: is_primary.into(),
            is_down: false.into(),
            poll_loop: Mutex::default(),
        })
    }

    fn disconnect(&self) {
        self.replica
            .iter()
            .chain([&self.link])
            .for_each(Link::forget);
    }
}

pub(crate) enum Adapter {
    /// The application's connection, or a stand-in for one.
    Borrowed(Box<dyn Fn(Cmd) -> BoxFuture<'static, RedisResult<Value>> + Send + Sync>),
    Server(Arc<Node>),
    Cluster(Arc<Nodes>),
}

impl Adapter {
    pub fn new(topology: Topology) -> Self {
        match topology.0 {
            Kind::Server { primary, replica } => Self::Server(Node::new(primary, replica, true)),
            Kind::Cluster(cluster) => Self::Cluster(Nodes::new(cluster)),
        }
    }

    pub fn borrowed(connection: impl ConnectionLike + Clone + Send + Sync + 'static) -> Self {
        Self::Borrowed(Box::new(move |command| {
            let mut connection = connection.clone();
            async move { command.query_async(&mut connection).await }.boxed()
        }))
    }

    /// Sends a command on a connection that all readers share. It sets no time limit.
    pub async fn send(&self, key: &str, command: &Cmd, role: Role) -> RedisResult<Value> {
        match self {
            Self::Borrowed(send) => send(command.clone()).await,
            Self::Server(node) => {
                if let (Role::Any, Some(replica)) = (role, &node.replica)
                    && let Some(reply) = replica.try_read(command).boxed().await
                {
                    return Ok(reply);
                }
                node.link.send(command).await
            }
            Self::Cluster(nodes) => nodes.send(key, command, role).boxed().await,
        }
    }

    /// Sends a command that has no key and may block, to any primary. With `apart` it holds up no
    /// reader, since it has a connection of its own.
    pub async fn send_keyless(&self, command: &Cmd, apart: bool) -> RedisResult<Value> {
        match self.try_keyless(command, apart).await {
            Err(error) if is_outage(&error) || error.code() == Some("READONLY") => {
                self.find_primaries().await;
                self.try_keyless(command, apart).await
            }
            reply => reply,
        }
    }

    async fn try_keyless(&self, command: &Cmd, apart: bool) -> RedisResult<Value> {
        let node = match self {
            Self::Borrowed(send) => return send(command.clone()).await,
            Self::Server(node) => node.clone(),
            Self::Cluster(nodes) => nodes.any_primary().await?,
        };
        if !apart {
            return node.link.send(command).await;
        }
        if node.link.open().await?.blocking.is_in_trouble() {
            self.find_primaries().await;
        }
        node.link.open().await?.blocking.send(command).await
    }

    /// The key's primary. `None` if the guard cannot open connections.
    pub fn primary(&self, key: &str) -> Option<Arc<Node>> {
        match self {
            Self::Borrowed(_) => None,
            Self::Server(node) => Some(node.clone()),
            Self::Cluster(nodes) => Some(nodes.primary(key)),
        }
    }

    /// Asks Sentinel or the cluster again, since a primary may have been replaced.
    pub async fn find_primaries(&self) {
        match self {
            Self::Server(node) if node.link.server.can_move() => node.link.forget(),
            // If this fails, the next command does too, and its caller hears of it.
            Self::Cluster(nodes) => drop(nodes.refresh().await),
            _ => {}
        }
    }

    pub fn close(&self) {
        match self {
            Self::Borrowed(_) => {}
            Self::Server(node) => node.disconnect(),
            Self::Cluster(nodes) => nodes.close(),
        }
    }
}
