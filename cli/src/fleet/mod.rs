//! Every node behind one URL: a cluster, or a primary with its replicas.

mod dial;
mod discover;
mod node;
mod route;
mod scan;
pub mod slot;

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::{Error, Result};

use dial::Dialer;
pub use dial::{Address, Options};
use discover::Topology;
pub use discover::{Member, Role};
use node::Info;
pub use node::Node;
pub use route::Request;
pub use scan::{Life, Scan};

pub struct Fleet {
    dialer: Dialer,
    topology: Topology,
    nodes: HashMap<Address, Node>,
}

/// What each node answered, and why the others did not.
pub struct Survey<T> {
    pub answers: Vec<(Member, T)>,
    pub silent: Vec<Member>,
    /// In the order of `silent`.
    pub failures: Vec<Error>,
}

impl Fleet {
    pub fn open(options: &Options) -> Result<Self> {
        let mut fleet = Self {
            dialer: Dialer::new(options)?,
            topology: Topology::default(),
            nodes: HashMap::new(),
        };
        fleet.rediscover()?;
        Ok(fleet)
    }

    /// Learns the nodes anew, from the URL's node or else from any other that is known.
    pub fn rediscover(&mut self) -> Result<()> {
        let mut found = self.discover(&self.dialer.seed.clone());
        for member in self.topology.members.clone() {
            found = found.or_else(|error| self.discover(&member.address).map_err(|_| error));
        }
        self.topology = found?;
        Ok(())
    }

    pub fn is_cluster(&self) -> bool {
        self.topology.is_cluster
    }

    /// Primaries first.
    pub fn members(&self) -> &[Member] {
        &self.topology.members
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
        Ok(match self.nodes.entry(address.clone()) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => entry.insert(Node::connect(&self.dialer, address)?),
        })
    }

    /// A connection to a node that has the module.
    pub fn node(&mut self, address: &Address) -> Result<&mut Node> {
        let node = self.server(address)?;
        node.require_module()?;
        Ok(node)
    }

    /// Asks the primaries something that all of them must answer.
    pub fn ask_primaries<T>(&mut self, ask: impl Fn(&mut Node) -> Result<T>) -> Result<Vec<T>> {
        let primaries = self.primaries();
        let answers = primaries.iter().map(|address| ask(self.node(address)?));
        answers.collect()
    }

    /// Asks every node, replicas included, carrying on past those that fail.
    pub fn survey<T>(&mut self, mut ask: impl FnMut(&mut Node) -> Result<T>) -> Survey<T> {
        let mut survey = Survey {
            answers: Vec::new(),
            silent: Vec::new(),
            failures: Vec::new(),
        };
        for member in self.topology.members.clone() {
            match self.node(&member.address).and_then(&mut ask) {
                Ok(answer) => survey.answers.push((member, answer)),
                Err(error) => {
                    survey.silent.push(member);
                    survey.failures.push(error);
                }
            }
        }
        survey
    }
}

/// Failures as a report's JSON gives them.
pub fn messages(failures: &[Error]) -> Vec<String> {
    failures.iter().map(|error| format!("{error:#}")).collect()
}
