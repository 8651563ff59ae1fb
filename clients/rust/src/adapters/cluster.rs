//! A cluster. redis-rs fetches the slots, routes each command and follows redirections.
//!
//! It does so over the guard's links, through its `Connect` trait. With connections of its own it
//! would check every node after each redirection and send nothing meanwhile, so one frozen node
//! would hold up all the others.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::future::ready;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use futures_util::future::{BoxFuture, Shared};
use futures_util::{FutureExt, TryFutureExt};
use redis::aio::ConnectionLike;
use redis::cluster::{ClusterClient, NodeAddress};
use redis::cluster_async::{ClusterConnection, Connect};
use redis::cluster_read_routing::{
    ClusterTopology, ReadCandidates, ReadRoutingStrategy, ReadRoutingStrategyFactory,
};
use redis::cluster_routing::{Route, RoutingInfo, SingleNodeRoutingInfo, SlotAddr};
use redis::{
    Arg, AsyncConnectionConfig, Client, Cmd, ConnectionAddr, ErrorKind, IntoConnectionInfo,
    Pipeline, RedisError, RedisFuture, RedisResult, Value,
};
use tokio::time::Instant;

use super::link::CONNECT_TIMEOUT;
use super::{Cluster, Node, Role};
use crate::error::within;
use crate::lock;

/// The guard has redis-rs fetch the slots no more often than this.
const REFRESH_INTERVAL: Duration = Duration::from_millis(100);
/// How long a node may take to list the slots before the next is asked, and one that is in trouble.
const SLOTS_TIMEOUT: Duration = Duration::from_millis(500);
const SLOTS_TIMEOUT_IN_TROUBLE: Duration = Duration::from_millis(50);
/// redis-rs's own retries would hide an outage from the breaker for minutes.
const RETRIES: u32 = 6;
const RETRY_PAUSE_MS: u64 = 5;

/// `Connect` is given no state, so the user name that it gets is a key of this table.
static CLUSTERS: Mutex<BTreeMap<String, Weak<Nodes>>> = Mutex::new(BTreeMap::new());

type Router = ClusterConnection<NodeConnection>;
type Refresh = Shared<BoxFuture<'static, RedisResult<()>>>;

pub(crate) struct Nodes {
    cluster: Cluster,
    router: Mutex<Option<Router>>,
    refresh: Mutex<Option<(Instant, Refresh)>>,
    /// As redis-rs last reported it.
    topology: Mutex<ClusterTopology>,
    nodes: Mutex<HashMap<NodeAddress, Arc<Node>>>,
    /// Has the breaker of the slots that no primary is known to serve.
    unknown: Arc<Node>,
    /// Spreads reads over replicas, and keyless commands over primaries.
    turn: AtomicUsize,
}

impl Nodes {
    pub fn new(cluster: Cluster) -> Arc<Self> {
        let nodes = Arc::new(Self {
            unknown: Node::new(cluster.seeds[0].clone().into(), None, false),
            cluster,
            router: Mutex::default(),
            refresh: Mutex::default(),
            topology: Mutex::new(ClusterTopology::from_shards(Vec::new())),
            nodes: Mutex::default(),
            turn: AtomicUsize::new(0),
        });
        lock(&CLUSTERS).insert(nodes.name(), Arc::downgrade(&nodes));
        nodes
    }

    pub async fn send(
        self: &Arc<Self>,
        key: &str,
        command: &Cmd,
        role: Role,
    ) -> RedisResult<Value> {
        let replica = (role == Role::Any).then(|| self.replica(key)).flatten();
        if let Some(link) = replica.as_ref().and_then(|node| node.replica.as_ref()) {
            match link.try_read(command).await {
                Some(reply) => return Ok(reply),
                None => drop(self.refresh()),
            }
        }
        // A primary that is dead or silent redirects nobody to the one that has replaced it.
        if self.primary(key).link.is_in_trouble() {
            drop(self.refresh());
        }
        match self.route(key, command).await {
            Err(error) if error.is_io_error() => {
                // Then it is the router that has ended, with its runtime, however new it is.
                if !self.primary(key).link.is_in_trouble() {
                    lock(&self.refresh).take_if(|(_, refresh)| refresh.peek().is_some());
                }
                match self.refresh().await {
                    Ok(()) => self.route(key, command).await,
                    Err(_) => Err(error),
                }
            }
            reply => reply,
        }
    }

    async fn route(self: &Arc<Self>, key: &str, command: &Cmd) -> RedisResult<Value> {
        let route = SingleNodeRoutingInfo::SpecificNode(Route::with_key(key, SlotAddr::Master));
        let (mut router, route) = (self.router().await?, RoutingInfo::SingleNode(route));
        router.route_command(command.clone(), route).await
    }

    async fn router(self: &Arc<Self>) -> RedisResult<Router> {
        if lock(&self.router).is_none() {
            self.refresh().await?;
        }
        lock(&self.router).clone().ok_or_else(no_node)
    }

    pub fn primary(&self, key: &str) -> Arc<Node> {
        let topology = lock(&self.topology);
        let shard = topology.shard_for_slot(slot(key));
        let node = shard.and_then(|shard| self.node(shard.primary()).ok());
        node.unwrap_or_else(|| self.unknown.clone())
    }

    fn replica(&self, key: &str) -> Option<Arc<Node>> {
        let topology = self
            .cluster
            .reads_from_replicas
            .then(|| lock(&self.topology))?;
        let replicas = topology.shard_for_slot(slot(key))?.replicas();
        self.node(self.in_turn(replicas)?).ok()
    }

    /// Each in turn, so that a retry goes to another.
    pub async fn any_primary(self: &Arc<Self>) -> RedisResult<Arc<Node>> {
        self.router().await?;
        let mut nodes: Vec<_> = lock(&self.nodes).values().cloned().collect();
        nodes.retain(|node| node.is_primary.load(Ordering::Relaxed));
        if nodes.iter().any(|node| !node.link.is_in_trouble()) {
            nodes.retain(|node| !node.link.is_in_trouble());
        }
        self.in_turn(&nodes).cloned().ok_or_else(no_node)
    }

    fn in_turn<'a, T>(&self, choices: &'a [T]) -> Option<&'a T> {
        let turn = self.turn.fetch_add(1, Ordering::Relaxed);
        choices.get(turn.checked_rem(choices.len())?)
    }

    fn node(&self, address: &NodeAddress) -> RedisResult<Arc<Node>> {
        let mut nodes = lock(&self.nodes);
        if let Some(node) = nodes.get(address) {
            return Ok(node.clone());
        }
        let client = self.cluster.client_of(address)?;
        let node = Node::new(client.clone().into(), Some(client.into()), false);
        Ok(nodes.entry(address.clone()).or_insert(node).clone())
    }

    /// Starts to fetch the slots, unless that is under way or has just been done.
    pub fn refresh(self: &Arc<Self>) -> Refresh {
        let mut latest = lock(&self.refresh);
        if let Some((began, refresh)) = &*latest
            && (refresh.peek().is_none() || began.elapsed() < REFRESH_INTERVAL)
        {
            return refresh.clone();
        }
        let task = tokio::spawn(within(CONNECT_TIMEOUT, self.clone().replace_router()));
        let stopped = |_| Err((ErrorKind::Io, "the runtime has stopped").into());
        let refresh = task.unwrap_or_else(stopped).boxed().shared();
        tokio::spawn(refresh.clone());
        latest.insert((Instant::now(), refresh)).1.clone()
    }

    /// redis-rs has no call that fetches the slots again. A new router does, and shares the links.
    async fn replace_router(self: Arc<Self>) -> RedisResult<()> {
        let mut addresses: HashSet<_> = lock(&self.nodes).keys().cloned().collect();
        for seed in &self.cluster.seeds {
            addresses.insert(seed.get_connection_info().addr().try_into()?);
        }
        let addresses = addresses.iter().map(|it| (it.host(), it.port()));
        let client = ClusterClient::builder(addresses)
            .username(self.name())
            .read_routing_strategy(TopologyListener(Arc::downgrade(&self)))
            .retries(RETRIES)
            .min_retry_wait(RETRY_PAUSE_MS)
            .max_retry_wait(2 * RETRY_PAUSE_MS)
            .build()?;
        loop {
            match client.get_async_generic_connection().boxed().await {
                // Every node was slow, and their links are still opening.
                Err(error) if error.is_timeout() => {}
                router => return router.map(|router| *lock(&self.router) = Some(router)),
            }
        }
    }

    pub fn close(&self) {
        lock(&self.router).take();
        lock(&self.nodes)
            .values()
            .for_each(|node| node.disconnect());
    }

    fn name(&self) -> String {
        format!("{self:p}")
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        lock(&CLUSTERS).retain(|_, nodes| nodes.strong_count() > 0);
    }
}

fn no_node() -> RedisError {
    (ErrorKind::ClusterConnectionNotFound, "no node is known").into()
}

/// redis-rs takes a slot's number, but shows none. Only the text in a key's first braces counts.
fn slot(key: &str) -> u16 {
    let in_braces = key
        .split_once('{')
        .and_then(|(_, rest)| rest.split_once('}'));
    let hashed = in_braces.map(|(tag, _)| tag).filter(|tag| !tag.is_empty());
    crc16::State::<crc16::XMODEM>::calculate(hashed.unwrap_or(key).as_bytes()) % 16384
}

impl Cluster {
    fn client_of(&self, address: &NodeAddress) -> RedisResult<Client> {
        let settings = self.seeds[0].get_connection_info().clone();
        let mut target = settings.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut target
        {
            (*host, *port) = (address.host().to_owned(), address.port());
        }
        Client::open(settings.set_addr(target))
    }
}

/// Hears which primaries there are, since each has a breaker and a poll loop.
struct TopologyListener(Weak<Nodes>);

impl ReadRoutingStrategyFactory for TopologyListener {
    fn create_strategy(&self) -> Box<dyn ReadRoutingStrategy> {
        Box::new(Self(self.0.clone()))
    }
}

impl ReadRoutingStrategy for TopologyListener {
    fn on_topology_changed(&self, topology: ClusterTopology) {
        let Some(nodes) = self.0.upgrade() else {
            return;
        };
        let mut known = lock(&nodes.topology);
        let primaries: HashSet<_> = topology.shards().map(|it| it.primary()).collect();
        let replicas: HashSet<_> = topology.shards().flat_map(|it| it.replicas()).collect();
        primaries
            .iter()
            .for_each(|address| drop(nodes.node(address)));
        lock(&nodes.nodes).retain(|address, node| {
            let is_primary = primaries.contains(address);
            node.is_primary.store(is_primary, Ordering::Relaxed);
            is_primary || replicas.contains(address)
        });
        *known = topology;
    }

    fn route_read<'a>(&self, _: &ReadCandidates<'a>) -> &'a NodeAddress {
        unreachable!("every command is routed to a primary")
    }
}

/// A node's link, as redis-rs's router sees it.
#[derive(Clone)]
struct NodeConnection(Arc<Node>);

impl Connect for NodeConnection {
    fn connect_with_config<'a, T>(info: T, _: AsyncConnectionConfig) -> RedisFuture<'a, Self>
    where
        T: IntoConnectionInfo + Send + 'a,
    {
        Box::pin(async {
            let info = info.into_connection_info()?;
            let name = info.redis_settings().username().unwrap_or_default();
            let nodes = lock(&CLUSTERS).get(name).and_then(Weak::upgrade);
            let node = nodes.ok_or_else(no_node)?.node(&info.addr().try_into()?);
            node.map(Self)
        })
    }
}

impl ConnectionLike for NodeConnection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        let link = &self.0.link;
        match command.args_iter().next() {
            // The router's checks of a connection. A link mends itself when it is used.
            Some(Arg::Simple(b"PING" | b"READONLY")) => ready(Ok(Value::Okay)).boxed(),
            Some(Arg::Simple(b"CLUSTER")) if link.is_in_trouble() => {
                within(SLOTS_TIMEOUT_IN_TROUBLE, link.send(command)).boxed()
            }
            Some(Arg::Simple(b"CLUSTER")) => within(SLOTS_TIMEOUT, link.send(command)).boxed(),
            _ => link.send(command).boxed(),
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        _: &'a Pipeline,
        _: usize,
        _: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        unreachable!("the guard routes single commands")
    }

    fn get_db(&self) -> i64 {
        0
    }
}
