//! Finding the other nodes from one: in a cluster, from a Sentinel, or along the replication links.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fmt;

use anyhow::{Context, Result, bail};
use redis::cmd;
use serde::Serialize;

use super::connect::Ports;
use super::shards::Names;
use super::{Address, Fleet, Info};
use crate::text::printable;

const SECTIONS: [&str; 3] = ["server", "replication", "cluster"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Primary,
    Replica,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Primary => "primary",
            Self::Replica => "replica",
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Member {
    pub role: Role,
    #[serde(rename = "node")]
    pub address: Address,
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} ({})", self.address, self.role.name())
    }
}

#[derive(Clone, Default)]
pub(super) struct Topology {
    pub is_cluster: bool,
    pub members: Vec<Member>,
    /// Who serves each slot, as far as is known. Redirections correct it.
    pub owners: HashMap<u16, Address>,
    /// A node to ask for `owners` again, because its redirection named no host.
    pub ask_for_owners: Option<Address>,
    /// What redirections may call each node.
    pub names: Vec<(Names, Address)>,
    /// Outside a cluster, those of the members that answered.
    pub run_ids: HashSet<String>,
}

impl Topology {
    pub fn has(&self, address: &Address) -> bool {
        self.members.iter().any(|member| member.address == *address)
    }

    /// Puts primaries first, and leaves each address once.
    pub fn sort(&mut self) {
        let mut seen = HashSet::new();
        self.members.sort();
        self.members
            .retain(|member| seen.insert(member.address.clone()));
    }
}

impl Fleet {
    pub(super) fn discover(&mut self, from: &Address) -> Result<Topology> {
        let info = self.server(from)?.info(&SECTIONS)?;
        if info.get("cluster_enabled").is_some_and(|flag| flag == "1") {
            return self.read_shards(from);
        }
        let mut topology = match info.contains_key("role") {
            true => self.follow_replication(from),
            false => self.ask_sentinel(from)?,
        };
        self.add_replicas(&mut topology, self.named_replicas.clone());
        Ok(topology)
    }

    /// The first node's ports, if other nodes will announce plain ports. A user who may not read
    /// the configuration has to use `--map`.
    pub(super) fn ports_of_first_node(&mut self) -> Result<Option<Ports>> {
        let node = self.server(&self.connector.first_node.clone())?;
        let names = ["port", "tls-port", "tls-replication", "tls-cluster"];
        let config: Info = match node.query(cmd("CONFIG").arg("GET").arg(&names[..])) {
            Err(error) if node.broken => return Err(error),
            config => config.unwrap_or_default(),
        };
        let port = |name| config.get(name)?.parse().ok().filter(|port| *port != 0);
        let ports = port("port").zip(port("tls-port"));
        let ports = ports.filter(|_| config.values().all(|value| value != "yes"));
        Ok(ports.map(|(plain, tls)| Ports { plain, tls }))
    }

    fn ask_sentinel(&mut self, from: &Address) -> Result<Topology> {
        let sentinel = |words: &[&str]| cmd("SENTINEL").arg(words).take();
        let watched: Vec<Info> = self.server(from)?.query(&sentinel(&["MASTERS"]))?;
        let names = watched.iter().filter_map(|primary| primary.get("name"));
        let names: Vec<&String> = names.collect();
        let index = match &self.primary_name {
            Some(wanted) => names.iter().position(|name| *name == wanted),
            None => (names.len() == 1).then_some(0),
        };
        let Some(index) = index else {
            let names: Vec<String> = names.iter().map(printable).collect();
            match names.is_empty() {
                true => bail!("the Sentinel at {from} watches no server"),
                false => bail!(
                    "the Sentinel at {from} watches {}; choose with --primary-name",
                    names.join(", ")
                ),
            }
        };
        let replicas = sentinel(&["REPLICAS", names[index]]);
        let replicas: Vec<Info> = self.server(from)?.query(&replicas)?;
        let mut address = |node: &Info| self.announced(node.get("ip")?, node.get("port")?);
        let replicas = replicas.iter().filter_map(&mut address).collect();
        let primary = address(&watched[index]).context("the Sentinel gives no address")?;
        let mut topology = self.follow_replication(&primary);
        self.add_replicas(&mut topology, replicas);
        Ok(topology)
    }

    /// Finds the primary first, and from it every replica, chained ones too.
    fn follow_replication(&mut self, from: &Address) -> Topology {
        let mut chain = VecDeque::new();
        let mut above = Some(from.clone());
        while let Some(address) = above.take().filter(|address| !chain.contains(address)) {
            let info = self.info_if_up(&address);
            let primary = info.get("master_host").zip(info.get("master_port"));
            above = primary.and_then(|(host, port)| self.announced(host, port));
            chain.push_back(address);
        }
        let top = chain.back().cloned();
        let mut topology = Topology::default();
        while let Some(address) = chain.pop_front() {
            let role = match top.as_ref() == Some(&address) {
                true => Role::Primary,
                false => Role::Replica,
            };
            if let Some(info) = self.add(&mut topology, Member { role, address }) {
                chain.extend(self.replicas_in(&info));
            }
        }
        topology
    }

    /// Adds replicas that their primary may not list, because they are down or disconnected.
    pub(super) fn add_replicas(&mut self, topology: &mut Topology, replicas: Vec<Address>) {
        for address in replicas {
            let role = Role::Replica;
            self.add(topology, Member { role, address });
        }
    }

    /// Gives the member's `INFO` if it is new.
    fn add(&mut self, topology: &mut Topology, member: Member) -> Option<Info> {
        if topology.has(&member.address) {
            return None;
        }
        // One server may have two addresses: the URL's, and the one that its primary sees.
        let info = self.info_if_up(&member.address);
        let run_id = info.get("run_id").cloned();
        let is_new = run_id.is_none_or(|id| topology.run_ids.insert(id));
        topology.members.extend(is_new.then_some(member));
        is_new.then_some(info)
    }

    /// A node that does not answer is still a member: the command that needs it reports the error.
    fn info_if_up(&mut self, address: &Address) -> Info {
        let info = self.server(address).and_then(|node| node.info(&SECTIONS));
        info.unwrap_or_default()
    }

    fn replicas_in(&mut self, info: &Info) -> Vec<Address> {
        let address = |line: &String| {
            let parts = line.split(',').filter_map(|part| part.split_once('='));
            let parts: HashMap<&str, &str> = parts.collect();
            self.announced(parts.get("ip")?, parts.get("port")?)
        };
        let lines = (0..).map_while(|n: usize| info.get(&format!("slave{n}")));
        lines.filter_map(address).collect()
    }

    fn announced(&mut self, host: &str, port: &str) -> Option<Address> {
        // Backup tools follow a primary too, but listen on no port.
        let port = port.parse().ok().filter(|port| *port != 0)?;
        Some(self.connector.locate(Address::tcp(host, port)))
    }
}
