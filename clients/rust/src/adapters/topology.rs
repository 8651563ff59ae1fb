//! How an application says where its servers are.

use std::fmt;
#[cfg(feature = "sentinel")]
use std::sync::Arc;

#[cfg(feature = "sentinel")]
use redis::sentinel::SentinelClient;
use redis::{Client, ErrorKind, IntoConnectionInfo, RedisResult};

/// The servers that a guard uses. Anything that converts into a [`Server`] converts into this, and
/// so does a [`Cluster`].
#[derive(Debug)]
pub struct Topology(pub(super) Kind);

#[derive(Debug)]
pub(super) enum Kind {
    Server {
        primary: Server,
        replica: Option<Server>,
    },
    Cluster(Cluster),
}

impl Topology {
    /// Reads hits from `replica` while it answers. Reads inside a loader still go to `primary`.
    pub fn with_replica(primary: impl Into<Server>, replica: impl Into<Server>) -> Self {
        Self(Kind::Server {
            primary: primary.into(),
            replica: Some(replica.into()),
        })
    }
}

impl<S: Into<Server>> From<S> for Topology {
    fn from(primary: S) -> Self {
        Self(Kind::Server {
            primary: primary.into(),
            replica: None,
        })
    }
}

impl From<Cluster> for Topology {
    fn from(cluster: Cluster) -> Self {
        Self(Kind::Cluster(cluster))
    }
}

/// One server: that of a [`redis::Client`], or with the `sentinel` feature whichever a
/// `SentinelClient` names at the time.
#[derive(Clone)]
pub struct Server(Address);

#[derive(Clone)]
enum Address {
    Fixed(Box<Client>),
    #[cfg(feature = "sentinel")]
    Sentinel(Arc<tokio::sync::Mutex<SentinelClient>>),
}

impl Server {
    pub(super) async fn resolve(&self) -> RedisResult<Client> {
        match &self.0 {
            Address::Fixed(client) => Ok(Client::clone(client)),
            #[cfg(feature = "sentinel")]
            // redis-rs gives Sentinel and the primary half a second each, with no setting for it.
            // The caller's own limit ends this loop.
            Address::Sentinel(sentinel) => loop {
                let found = sentinel.lock().await.async_get_client().await;
                if !found.as_ref().is_err_and(redis::RedisError::is_timeout) {
                    return found;
                }
            },
        }
    }

    /// Whether Sentinel may name another server.
    pub(super) fn can_move(&self) -> bool {
        !matches!(self.0, Address::Fixed(_))
    }
}

impl From<Client> for Server {
    fn from(client: Client) -> Self {
        Self(Address::Fixed(Box::new(client)))
    }
}

#[cfg(feature = "sentinel")]
impl From<SentinelClient> for Server {
    fn from(sentinel: SentinelClient) -> Self {
        Self(Address::Sentinel(Arc::new(sentinel.into())))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}

/// A Redis Cluster, given by the addresses of some of its nodes.
#[derive(Clone)]
pub struct Cluster {
    pub(super) seeds: Vec<Client>,
    pub(super) reads_from_replicas: bool,
}

impl Cluster {
    /// Takes one or more nodes. The others are reached with the credentials, TLS settings and
    /// protocol of the first.
    pub fn new(nodes: impl IntoIterator<Item = impl IntoConnectionInfo>) -> RedisResult<Self> {
        let seeds: Vec<Client> = (nodes.into_iter().map(Client::open)).collect::<Result<_, _>>()?;
        if seeds.is_empty() {
            return Err((ErrorKind::InvalidClientConfig, "a cluster needs a node").into());
        }
        Ok(Self {
            seeds,
            reads_from_replicas: false,
        })
    }

    /// Reads hits from replicas while they answer. Reads inside a loader still go to the primary.
    #[must_use]
    pub fn read_from_replicas(mut self) -> Self {
        self.reads_from_replicas = true;
        self
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").finish_non_exhaustive()
    }
}
