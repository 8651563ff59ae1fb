//! A real cluster, and a client for it that follows redirections.

use crate::{Builder, Client, Reply, Server, wait_for, wait_until};

const SLOTS: usize = 16384;

pub struct Cluster {
    /// The first primaries, then their replicas in the same order.
    pub nodes: Vec<Server>,
}

impl Cluster {
    /// Three primaries that share the slots equally.
    pub fn start(builder: Builder) -> Self {
        Self::form(builder, 3)
    }

    /// Three primaries with a replica each: node `n + 3` follows node `n`.
    pub fn with_replicas(builder: Builder) -> Self {
        let cluster = Self::form(builder, 6);
        for n in 0..3 {
            cluster.nodes[n + 3]
                .client()
                .ok(format!("CLUSTER REPLICATE {}", cluster.id(n)));
        }
        for n in 0..3 {
            cluster.nodes[n].wait_for_replica(&cluster.nodes[n + 3]);
        }
        cluster.wait_on_every_node("the replicas are known", |client| {
            client.call("CLUSTER NODES").text().matches("slave").count() == 3
        });
        cluster
    }

    fn form(builder: Builder, size: usize) -> Self {
        let builder = builder
            .config("cluster-enabled yes")
            .config("cluster-node-timeout 3000");
        let cluster = Self {
            nodes: (0..size).map(|_| builder.clone().start()).collect(),
        };
        for (n, node) in cluster.nodes.iter().enumerate() {
            let mut client = node.client();
            client.ok(format!("CLUSTER SET-CONFIG-EPOCH {}", n + 1));
            if n < 3 {
                let (first, last) = (n * SLOTS / 3, (n + 1) * SLOTS / 3 - 1);
                client.ok(format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
            }
            let bus = client.call("CONFIG GET cluster-port").field("cluster-port");
            for earlier in &cluster.nodes[..n] {
                earlier
                    .client()
                    .ok(format!("CLUSTER MEET 127.0.0.1 {} {bus}", node.port()));
            }
        }
        cluster.wait_on_every_node("the cluster forms", |client| {
            let nodes = client.call("CLUSTER NODES").text();
            nodes.matches("master").count() == size
                && client
                    .call("CLUSTER INFO")
                    .text()
                    .contains("cluster_state:ok")
        });
        cluster
    }

    fn wait_on_every_node(&self, what: &str, condition: impl Fn(&mut Client) -> bool) {
        for node in &self.nodes {
            let mut client = node.client();
            wait_until(what, || condition(&mut client));
        }
    }

    pub fn id(&self, node: usize) -> String {
        self.nodes[node].client().call("CLUSTER MYID").text()
    }

    pub fn slot(&self, key: &str) -> u16 {
        self.call(format!("CLUSTER KEYSLOT {key}")).int() as u16
    }

    /// The index of the node that serves `key`.
    pub fn owner(&self, key: &str) -> usize {
        let (port, _) = self.route(&format!("EXISTS {key}"));
        self.nodes
            .iter()
            .position(|node| node.port() == port)
            .expect("one of our nodes")
    }

    /// Runs a command wherever its key lives, waiting out migrations and failovers.
    pub fn call(&self, line: impl AsRef<str>) -> Reply {
        self.route(line.as_ref()).1
    }

    fn route(&self, line: &str) -> (u16, Reply) {
        let mut entries = self.nodes.iter().map(Server::port).cycle();
        wait_for("the cluster answers", || {
            let (mut port, mut asking) = (entries.next()?, false);
            for _ in 0..4 {
                let mut client = Client::connect(port).ok()?;
                if asking {
                    client.try_call("ASKING").ok()?;
                }
                let reply = client.try_call(line).ok()?;
                let Reply::Error(error) = &reply else {
                    return Some((port, reply));
                };
                match error.split(' ').next()? {
                    kind @ ("MOVED" | "ASK") => asking = kind == "ASK",
                    "TRYAGAIN" | "CLUSTERDOWN" => return None,
                    _ => return Some((port, reply)),
                }
                port = error.rsplit(':').next()?.parse().ok()?;
            }
            None
        })
    }

    /// Moves a slot between two of the first three nodes a few keys at a time, as
    /// `redis-cli --cluster reshard` does.
    pub fn move_slot(&self, slot: u16, from: usize, to: usize) {
        let (mut source, mut target) = (self.nodes[from].client(), self.nodes[to].client());
        let (source_id, target_id) = (self.id(from), self.id(to));
        target.ok(format!("CLUSTER SETSLOT {slot} IMPORTING {source_id}"));
        source.ok(format!("CLUSTER SETSLOT {slot} MIGRATING {target_id}"));
        let migrate = format!("MIGRATE 127.0.0.1 {}  0 60000 KEYS", self.nodes[to].port());
        loop {
            let keys = source.call(format!("CLUSTER GETKEYSINSLOT {slot} 3"));
            if keys.items().is_empty() {
                break;
            }
            // Splitting at single spaces keeps the empty key argument that `KEYS` calls for.
            let mut args: Vec<&[u8]> = migrate.split(' ').map(str::as_bytes).collect();
            args.extend(keys.items().iter().map(Reply::bytes));
            let reply = source.call_args(&args);
            assert!(reply == "OK" || reply == "NOKEY", "MIGRATE: {reply}");
        }
        for node in [to, from, 3 - to - from] {
            self.nodes[node]
                .client()
                .ok(format!("CLUSTER SETSLOT {slot} NODE {target_id}"));
        }
    }
}
