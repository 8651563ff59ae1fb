//! All the nodes that are found from one URL: a cluster, or a primary with its replicas.

mod address;
mod connect;
mod discover;
mod failover;
mod login;
mod missing;
mod node;
mod route;
mod scan;
mod shards;
mod tls;
mod url;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};

use crate::exit::Fault;
pub use address::Address;
use connect::Connector;
pub use connect::Options;
use discover::Topology;
pub use discover::{Member, Role};
pub use failover::ReplicationIds;
use missing::Missing;
use node::Info;
pub use node::Node;
pub use route::Request;
pub use scan::{KeyState, Scan};

pub struct Fleet {
    connector: Connector,
    topology: Topology,
    nodes: HashMap<Address, Node>,
    /// Nodes that could not be reached since the last discovery began. Each is waited for once.
    unreachable: HashMap<Address, Fault>,
    primary_name: Option<String>,
    named_replicas: Vec<Address>,
    missing: Missing,
}

/// What each node answered, and why the others did not.
pub struct Replies<T> {
    pub answers: Vec<(Member, T)>,
    pub failed: Vec<Member>,
    /// In the order of `failed`.
    pub failures: Vec<Error>,
}

impl Fleet {
    pub fn open(options: &Options) -> Result<Self> {
        let mut fleet = Self {
            connector: Connector::new(options)?,
            topology: Topology::default(),
            nodes: HashMap::new(),
            unreachable: HashMap::new(),
            primary_name: options.primary_name.clone(),
            named_replicas: options.replica.clone(),
            missing: Missing::default(),
        };
        if fleet.connector.uses_tls() {
            fleet.connector.ports = fleet.ports_of_first_node()?;
        }
        fleet.rediscover()?;
        Ok(fleet)
    }

    /// The same nodes, with connections of its own.
    pub fn duplicate(&self) -> Self {
        Self {
            connector: self.connector.clone(),
            topology: self.topology.clone(),
            nodes: HashMap::new(),
            unreachable: HashMap::new(),
            primary_name: self.primary_name.clone(),
            named_replicas: self.named_replicas.clone(),
            missing: Missing::default(),
        }
    }

    /// Makes [`Self::rediscover`] keep a replica for this long after its primary last listed it.
    pub fn remember_replicas_for(&mut self, time: Duration) {
        self.missing.remember_for = time;
    }

    /// Finds the nodes again, from the URL's node or else from any other that is known.
    pub fn rediscover(&mut self) -> Result<()> {
        self.unreachable.clear();
        let mut found = self.discover(&self.connector.first_node.clone());
        for member in self.topology.members.clone() {
            found = found.or_else(|error| self.discover(&member.address).map_err(|_| error));
        }
        let mut found = found?;
        if !found.is_cluster {
            let missing = self
                .missing
                .update(&self.topology.members, &found, Instant::now());
            self.add_replicas(&mut found, missing);
        }
        found.sort();
        self.nodes
            .retain(|address, _| found.has(address) || *address == self.connector.first_node);
        self.topology = found;
        Ok(())
    }

    pub fn is_cluster(&self) -> bool {
        self.topology.is_cluster
    }

    /// Primaries first.
    pub fn members(&self) -> &[Member] {
        &self.topology.members
    }

    /// Who serves each slot of a cluster.
    pub fn owners(&self) -> &HashMap<u16, Address> {
        &self.topology.owners
    }

    pub fn primaries(&self) -> Vec<Address> {
        let primaries = self.members().iter().filter(|m| m.role == Role::Primary);
        primaries.map(|member| member.address.clone()).collect()
    }

    /// A connection to a node, whether or not it has the module.
    fn server(&mut self, address: &Address) -> Result<&mut Node> {
        if self.nodes.get(address).is_some_and(|node| node.broken) {
            self.nodes.remove(address);
        }
        if let Some(fault) = self.unreachable.get(address) {
            return Err(fault.clone().into());
        }
        Ok(match self.nodes.entry(address.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(
                Node::connect(&self.connector, address).inspect_err(|error| {
                    let fault = error.downcast_ref().cloned();
                    self.unreachable
                        .extend(fault.map(|fault| (address.clone(), fault)));
                })?,
            ),
        })
    }

    /// A connection to a node that has the module.
    pub fn node(&mut self, address: &Address) -> Result<&mut Node> {
        let node = self.server(address)?;
        node.require_module()?;
        Ok(node)
    }

    /// Asks every primary, and fails if any of them does.
    pub fn ask_primaries<T>(&mut self, ask: impl Fn(&mut Node) -> Result<T>) -> Result<Vec<T>> {
        let primaries = self.primaries();
        let answers = primaries.iter().map(|address| ask(self.node(address)?));
        answers.collect()
    }

    /// Asks every node, replicas included. A node that fails does not stop the others.
    pub fn ask_all<T>(&mut self, mut ask: impl FnMut(&mut Node) -> Result<T>) -> Replies<T> {
        let mut replies = Replies {
            answers: Vec::new(),
            failed: Vec::new(),
            failures: Vec::new(),
        };
        for member in self.topology.members.clone() {
            match self.node(&member.address).and_then(&mut ask) {
                Ok(answer) => replies.answers.push((member, answer)),
                Err(error) => {
                    replies.failed.push(member);
                    replies.failures.push(error);
                }
            }
        }
        replies
    }
}

/// Failures as a report's JSON gives them.
pub fn messages(failures: &[Error]) -> Vec<String> {
    failures.iter().map(|error| format!("{error:#}")).collect()
}
