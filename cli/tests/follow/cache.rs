//! Redis in each of its shapes, and a client that finds the primary of a key in any of them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use cacheguard_harness::{Builder, Client, Cluster, PATIENCE, Reply, Server, wait_for, wait_until};

pub enum Cache {
    Single(Server),
    /// The first server begins as the primary.
    Sentinel(Server, Vec<Server>),
    Cluster(Cluster),
}

/// With the policies of the shop's keys, in a form that outlasts a restart.
pub fn builder(list: &str) -> Builder {
    let policies = format!("product: ALLOW {list}; plain: PLAIN yes");
    Server::builder().config(format!("cacheguard.policies \"{policies}\""))
}

pub fn set_node_timeout(nodes: &[Server], timeout: Duration) {
    for node in nodes {
        let ms = timeout.as_millis();
        node.client()
            .ok(format!("CONFIG SET cluster-node-timeout {ms}"));
    }
}

impl Cache {
    pub const PRIMARY_NAME: &str = "shop";

    pub fn single() -> Self {
        Self::Single(builder("ids:product").start())
    }

    pub fn sentinel() -> Self {
        let primary = builder("ids:product").start();
        let replica = primary.replica(builder("ids:product"));
        let (name, port) = (Self::PRIMARY_NAME, primary.port());
        let sentinel = Server::builder()
            .sentinel()
            .config(format!("sentinel monitor {name} 127.0.0.1 {port} 1"))
            .config(format!("sentinel failover-timeout {name} 5000"))
            .start();
        let mut client = sentinel.client();
        wait_until("Sentinel knows the replica", || {
            let replicas = client.call(format!("SENTINEL REPLICAS {name}"));
            let first = replicas.items().first();
            first.is_some_and(|replica| replica.field("master-link-status") == "ok")
        });
        Self::Sentinel(sentinel, vec![primary, replica])
    }

    pub fn cluster() -> Self {
        Self::steady(Cluster::with_replicas(builder("ids:{}")))
    }

    /// No node fails over because the machine is busy.
    pub fn steady(cluster: Cluster) -> Self {
        set_node_timeout(&cluster.nodes, PATIENCE);
        Self::Cluster(cluster)
    }

    pub fn url(&self) -> String {
        match self {
            Self::Single(server) | Self::Sentinel(server, _) => server.url(),
            Self::Cluster(cluster) => cluster.nodes[0].url(),
        }
    }

    pub fn servers(&self) -> &[Server] {
        match self {
            Self::Single(server) => std::slice::from_ref(server),
            Self::Sentinel(_, servers) => servers,
            Self::Cluster(cluster) => &cluster.nodes,
        }
    }

    pub fn server(&mut self, index: usize) -> &mut Server {
        match self {
            Self::Single(server) => server,
            Self::Sentinel(_, servers) => &mut servers[index],
            Self::Cluster(cluster) => &mut cluster.nodes[index],
        }
    }

    pub fn router(&self) -> Router {
        Router {
            ports: self.servers().iter().map(Server::port).collect(),
            clients: HashMap::new(),
            last: 0,
        }
    }
}

pub struct Router {
    ports: Vec<u16>,
    clients: HashMap<u16, Client>,
    /// The port that gave the last reply.
    last: u16,
}

impl Router {
    /// Waits out restarts, failovers and slots that move.
    #[track_caller]
    pub fn call(&mut self, line: impl AsRef<str>) -> Reply {
        wait_for("Redis answers", || self.try_call(line.as_ref()))
    }

    pub fn try_call(&mut self, line: &str) -> Option<Reply> {
        let (mut port, mut is_asking) = (self.ports[0], false);
        for _ in 0..3 {
            let Some(reply) = self.ask(port, line, is_asking) else {
                self.clients.remove(&port);
                self.ports.rotate_left(1);
                return None;
            };
            self.last = port;
            let Reply::Error(error) = &reply else {
                return Some(reply);
            };
            match error.split(' ').next()? {
                kind @ ("MOVED" | "ASK") => is_asking = kind == "ASK",
                "TRYAGAIN" | "CLUSTERDOWN" | "LOADING" => return None,
                _ => return Some(reply),
            }
            port = error.rsplit(':').next()?.parse().ok()?;
        }
        None
    }

    /// On the connection that gave the last reply, and on no other.
    pub fn follow_up(&mut self, line: &str) -> Option<Reply> {
        self.clients.get_mut(&self.last)?.try_call(line).ok()
    }

    fn ask(&mut self, port: u16, line: &str, is_asking: bool) -> Option<Reply> {
        if let Entry::Vacant(place) = self.clients.entry(port) {
            let mut client = Client::connect(port).ok()?;
            let role = client.try_call("ROLE").ok()?;
            if matches!(role, Reply::Error(_)) || role.items()[0] != "master" {
                return None;
            }
            place.insert(client);
        }
        let client = self.clients.get_mut(&port)?;
        if is_asking {
            client.try_call("ASKING").ok()?;
        }
        client.try_call(line).ok()
    }

    /// What `CG.READ` says: `hit`, `null`, `stale`, `reject` or `ask`.
    #[track_caller]
    pub fn status(&mut self, key: &str) -> String {
        match self.call(format!("CG.READ {key}")) {
            Reply::Bulk(_) => "hit".to_owned(),
            // A miss is looked up in the list only by the command that may give a lease.
            reply if reply.items()[0] == "ask" => {
                let reply = self.call(format!("CG.GET {key}"));
                match &*reply.items()[0].text() {
                    "load" | "refresh" => {
                        self.call(format!("CG.RELEASE {key} {}", reply.items()[2].text()));
                        "ask".to_owned()
                    }
                    other => other.to_owned(),
                }
            }
            reply => reply.items()[0].text(),
        }
    }
}
