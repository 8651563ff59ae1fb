//! Which node of a cluster has a key. No command for one shard ever waits for another shard.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{BoxFuture, Shared, select_ok};
use futures_util::{FutureExt, TryFutureExt};
use redis::{Client, Cmd, ConnectionAddr, ErrorKind, RedisError, RedisResult, Value, cmd};
use tokio::time::{Instant, sleep};

use super::{Cluster, Node, Origin, Role};
use crate::error::{is_outage, timed_out};
use crate::lock;

pub(crate) const SLOTS: u16 = 16384;
const MAX_REDIRECTIONS: usize = 8;
/// The slots are fetched no more often than this.
const REFRESH_INTERVAL: Duration = Duration::from_millis(100);
/// The next node is asked for the slots if those before it have not replied in this time.
const NEXT_NODE_AFTER: Duration = Duration::from_millis(100);
const REFRESH_TIMEOUT: Duration = Duration::from_secs(10);

type Address = (String, u16);
type Refresh = Shared<BoxFuture<'static, RedisResult<()>>>;

pub(super) struct Router {
    cluster: Cluster,
    wait_connections: usize,
    seeds: Vec<(Address, Arc<Node>)>,
    map: Mutex<Map>,
    refresh: Mutex<Option<(Instant, Refresh)>>,
    /// Spreads reads over replicas, and keyless commands over primaries.
    turn: AtomicUsize,
}

#[derive(Default)]
struct Map {
    /// By the last slot of each range.
    ranges: BTreeMap<u16, Range>,
    /// A node has two entries if it is used in both roles, so that a read that is meant for a
    /// primary is redirected once that has become a replica.
    nodes: HashMap<(Address, Role), Arc<Node>>,
}

struct Range {
    primary: Arc<Node>,
    replicas: Vec<Arc<Node>>,
}

impl Router {
    pub fn new(cluster: Cluster, wait_connections: usize) -> Arc<Self> {
        let seeds = cluster.seeds.iter().map(|client| {
            let address = match client.get_connection_info().addr() {
                ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
                    (host.clone(), *port)
                }
                other => (other.to_string(), 0),
            };
            (
                address,
                Node::primary(client.clone().into(), wait_connections),
            )
        });
        let seeds: Vec<_> = seeds.collect();
        let nodes = seeds.iter().cloned();
        let map = Map {
            nodes: nodes
                .map(|(at, node)| ((at, Role::Primary), node))
                .collect(),
            ranges: BTreeMap::new(),
        };
        Arc::new(Self {
            cluster,
            wait_connections,
            seeds,
            map: Mutex::new(map),
            refresh: Mutex::default(),
            turn: AtomicUsize::new(0),
        })
    }

    pub async fn send(
        self: &Arc<Self>,
        key: &str,
        command: &Cmd,
        role: Role,
    ) -> RedisResult<(Value, Origin)> {
        self.find_slots().await?;
        if let Some(replica) = self.replica(key, role) {
            match replica.try_read(command).await {
                Some(reply) => return Ok(reply),
                None => drop(self.refresh()),
            }
        }
        let (mut node, mut asking) = (self.primary(key), false);
        for _ in 0..MAX_REDIRECTIONS {
            if node.is_in_trouble() {
                drop(self.refresh());
            }
            let reply = match asking {
                true => node.send_asking(command).await,
                false => node.send(command).await,
            };
            let Err(error) = reply else {
                return reply;
            };
            asking = error.code() == Some("ASK");
            if let Some((address, _)) = error.redirect_node() {
                if !asking {
                    node.session().inspect(|session| session.doubt());
                    drop(self.refresh());
                }
                node = self.redirected_to(address, &node)?;
            } else if error.is_io_error()
                && self.refresh().await.is_ok()
                && !Arc::ptr_eq(&node, &self.primary(key))
            {
                node = self.primary(key);
            } else {
                return Err(error);
            }
        }
        Err((
            ErrorKind::ClusterConnectionNotFound,
            "too many redirections",
        )
            .into())
    }

    pub async fn send_blocking(self: &Arc<Self>, command: &Cmd) -> RedisResult<Value> {
        self.find_slots().await?;
        let reply = self.any_primary().send_blocking(command).await;
        match reply {
            Err(error) if is_outage(&error) || error.code() == Some("READONLY") => {
                self.refresh().await?;
                self.any_primary().send_blocking(command).await
            }
            reply => reply,
        }
    }

    /// For a slot that nobody is known to serve, some other node, which will say so.
    pub fn primary(&self, key: &str) -> Arc<Node> {
        let map = lock(&self.map);
        let range = map.ranges.range(slot(key)..).next();
        range
            .map_or(&self.seeds[0].1, |(_, range)| &range.primary)
            .clone()
    }

    pub fn nodes(&self) -> Vec<Arc<Node>> {
        lock(&self.map).nodes.values().cloned().collect()
    }

    fn replica(&self, key: &str, role: Role) -> Option<Arc<Node>> {
        if role == Role::Primary || !self.cluster.reads_from_replicas {
            return None;
        }
        let map = lock(&self.map);
        let (_, range) = map.ranges.range(slot(key)..).next()?;
        let index = self.next_turn().checked_rem(range.replicas.len())?;
        Some(range.replicas[index].clone())
    }

    /// Each in turn, so that a retry goes to another.
    fn any_primary(&self) -> Arc<Node> {
        let map = lock(&self.map);
        let primaries = map.ranges.values().map(|range| &range.primary);
        let well: Vec<_> = primaries.filter(|node| !node.is_in_trouble()).collect();
        let index = self.next_turn().checked_rem(well.len());
        index.map_or(&self.seeds[0].1, |index| well[index]).clone()
    }

    fn next_turn(&self) -> usize {
        self.turn.fetch_add(1, Ordering::Relaxed)
    }

    fn redirected_to(&self, address: &str, from: &Arc<Node>) -> RedisResult<Arc<Node>> {
        let parts = address.rsplit_once(':');
        let parts = parts.and_then(|(host, port)| Some((host, port.parse().ok()?)));
        let (host, port) = parts.ok_or((ErrorKind::Parse, "a redirection has no address"))?;
        let mut map = lock(&self.map);
        let sender = map.nodes.iter().find(|(_, node)| Arc::ptr_eq(node, from));
        let sender = sender.map_or(&self.seeds[0].0, |((address, _), _)| address);
        let address = (host_or(host, sender), port);
        self.node(&mut map.nodes, address, Role::Primary)
    }

    fn node(
        &self,
        nodes: &mut HashMap<(Address, Role), Arc<Node>>,
        address: Address,
        role: Role,
    ) -> RedisResult<Arc<Node>> {
        if let Some(node) = nodes.get(&(address.clone(), role)) {
            return Ok(node.clone());
        }
        let settings = self.cluster.settings().clone();
        let mut target = settings.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
            &mut target
        {
            (*host, *port) = address.clone();
        }
        let server = Client::open(settings.set_addr(target))?.into();
        let node = match role {
            Role::Primary => Node::primary(server, self.wait_connections),
            Role::Any => Node::replica(server),
        };
        nodes.insert((address, role), node.clone());
        Ok(node)
    }

    async fn find_slots(self: &Arc<Self>) -> RedisResult<()> {
        if lock(&self.map).ranges.is_empty() {
            self.refresh().await?;
        }
        Ok(())
    }

    /// Starts to fetch the slots, unless that is under way or has just been done.
    fn refresh(self: &Arc<Self>) -> Refresh {
        let mut latest = lock(&self.refresh);
        if let Some((began, refresh)) = &*latest
            && (refresh.peek().is_none() || began.elapsed() < REFRESH_INTERVAL)
        {
            return refresh.clone();
        }
        let task = tokio::spawn(self.clone().fetch_slots());
        let stopped = |_| Err((ErrorKind::Io, "the runtime has stopped").into());
        let refresh = task.unwrap_or_else(stopped).boxed().shared();
        tokio::spawn(refresh.clone());
        latest.insert((Instant::now(), refresh)).1.clone()
    }

    async fn fetch_slots(self: Arc<Self>) -> RedisResult<()> {
        let mut nodes: Vec<_> = lock(&self.map).nodes.clone().into_iter().collect();
        nodes.sort_by_cached_key(|((_, role), node)| (node.is_in_trouble(), *role == Role::Any));
        let asks = (0..).zip(nodes).map(|(n, ((address, _), node))| {
            Box::pin(async move {
                sleep(NEXT_NODE_AFTER * n).await;
                let (slots, _) = node.send(cmd("CLUSTER").arg("SLOTS")).await?;
                Ok::<_, RedisError>((address, slots))
            })
        });
        let asked = tokio::time::timeout(REFRESH_TIMEOUT, select_ok(asks)).await;
        let ((sender, slots), _) = asked.map_err(|_| timed_out())??;
        self.replace_ranges(&sender, slots)
    }

    /// Each range is its first slot, its last, its primary and its replicas.
    fn replace_ranges(&self, sender: &Address, slots: Value) -> RedisResult<()> {
        let mut map = lock(&self.map);
        let mut ranges = BTreeMap::new();
        for range in redis::from_redis_value::<Vec<Vec<Value>>>(slots)? {
            let [_, last, primary, replicas @ ..] = &range[..] else {
                continue;
            };
            let mut node = |entry: &Value, role| {
                let Some([host, port, ..]) = entry.as_sequence() else {
                    return Err((ErrorKind::Parse, "CLUSTER SLOTS names no node").into());
                };
                let host: Option<String> = redis::from_redis_value_ref(host)?;
                let host = host_or(&host.unwrap_or_default(), sender);
                self.node(
                    &mut map.nodes,
                    (host, redis::from_redis_value_ref(port)?),
                    role,
                )
            };
            let primary = node(primary, Role::Primary)?;
            let replicas = replicas.iter().map(|entry| node(entry, Role::Any));
            let replicas = replicas.collect::<RedisResult<_>>()?;
            ranges.insert(
                redis::from_redis_value_ref(last)?,
                Range { primary, replicas },
            );
        }
        let used = ranges
            .values()
            .flat_map(|r| r.replicas.iter().chain([&r.primary]));
        let used = used.chain(self.seeds.iter().map(|(_, node)| node));
        let used: HashSet<_> = used.map(Arc::as_ptr).collect();
        map.nodes
            .retain(|_, node| used.contains(&Arc::as_ptr(node)));
        map.ranges = ranges;
        Ok(())
    }
}

/// A node that gives no host means its own.
fn host_or(host: &str, sender: &Address) -> String {
    match host.trim_matches(['[', ']']) {
        "" => sender.0.clone(),
        host => host.to_owned(),
    }
}

/// Only the text in a key's first braces counts, if there is any.
pub(crate) fn slot(key: &str) -> u16 {
    let in_braces = key
        .split_once('{')
        .and_then(|(_, rest)| rest.split_once('}'));
    let hashed = in_braces.map(|(tag, _)| tag).filter(|tag| !tag.is_empty());
    crc16::State::<crc16::XMODEM>::calculate(hashed.unwrap_or(key).as_bytes()) % SLOTS
}
