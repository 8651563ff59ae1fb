//! A real cluster, and a client for it that follows redirections.

use crate::{Builder, Client, Reply, Server, wait_for, wait_until};

const SLOTS: usize = 16384;

pub struct Cluster {
    /// The first primaries, then their replicas in the same order, then any that were added.
    pub nodes: Vec<Server>,
}

impl Cluster {
    /// Three primaries that share the slots equally.
    pub fn start(builder: Builder) -> Self {
        Self::form(builder, 3, false)
    }

    /// Three primaries on one port of 127.0.0.1 to 127.0.0.3, as on three machines. Use each node's
    /// own client, since [`Self::call`] tells nodes apart by their ports.
    pub fn on_one_port(builder: Builder) -> Self {
        Self::form(builder, 3, true)
    }

    /// Three primaries with a replica each: node `n + 3` follows node `n`.
    pub fn with_replicas(builder: Builder) -> Self {
        let cluster = Self::form(builder, 6, false);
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

    fn form(builder: Builder, size: u8, shares_port: bool) -> Self {
        let builder = builder
            .config("cluster-enabled yes")
            .config("cluster-node-timeout 3000");
        let mut nodes = vec![builder.clone().start()];
        for host in 2..=size {
            nodes.push(match shares_port {
                true => builder.clone().beside(&nodes[0], host).start(),
                false => builder.clone().start(),
            });
        }
        let cluster = Self { nodes };
        for (n, node) in cluster.nodes.iter().enumerate() {
            let mut client = node.client();
            client.ok(format!("CLUSTER SET-CONFIG-EPOCH {}", n + 1));
            if n < 3 {
                let (first, last) = (n * SLOTS / 3, (n + 1) * SLOTS / 3 - 1);
                client.ok(format!("CLUSTER ADDSLOTSRANGE {first} {last}"));
            }
            cluster.introduce(n);
        }
        cluster.wait_until_formed();
        cluster
    }

    /// Starts one more primary, configured as the first but with no slots yet, and gives its index.
    pub fn add_primary(&mut self) -> usize {
        let (new, node) = (self.nodes.len(), self.nodes[0].builder.clone().start());
        // A test may have changed the timeout since the cluster formed.
        let timeout = self.nodes[0]
            .client()
            .call("CONFIG GET cluster-node-timeout");
        let timeout = timeout.field("cluster-node-timeout");
        let mut client = node.client();
        client.ok(format!("CONFIG SET cluster-node-timeout {timeout}"));
        client.ok(format!("CLUSTER SET-CONFIG-EPOCH {}", new + 1));
        self.nodes.push(node);
        self.introduce(new);
        self.wait_until_formed();
        new
    }

    /// Has every earlier node meet this one.
    fn introduce(&self, new: usize) {
        let node = &self.nodes[new];
        let bus = node
            .client()
            .call("CONFIG GET cluster-port")
            .field("cluster-port");
        for earlier in &self.nodes[..new] {
            earlier.client().ok(format!(
                "CLUSTER MEET {} {} {bus}",
                node.address().ip(),
                node.port()
            ));
        }
    }

    fn wait_until_formed(&self) {
        self.wait_on_every_node("the cluster forms", |client| {
            let nodes = client.call("CLUSTER NODES").text();
            nodes.matches("master").count() + nodes.matches("slave").count() == self.nodes.len()
                && client
                    .call("CLUSTER INFO")
                    .text()
                    .contains("cluster_state:ok")
        });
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

    /// Has a replica change places with its primary, by `CLUSTER FAILOVER`.
    pub fn fail_over(&self, primary: usize, replica: usize) {
        self.nodes[primary].wait_for_replica(&self.nodes[replica]);
        let mut client = self.nodes[replica].client();
        // An attempt gives up after five seconds, which is about a thousand polls.
        let mut polls = 0..;
        wait_for("the replica takes over", || {
            if polls.next()? % 1000 == 0 {
                client.call("CLUSTER FAILOVER");
            }
            is_primary(&mut client).then_some(())
        });
        let mut client = self.nodes[primary].client();
        wait_until("the old primary follows", || !is_primary(&mut client));
    }
}

pub(crate) fn is_primary(client: &mut Client) -> bool {
    client.call("ROLE").items()[0] == "master"
}
