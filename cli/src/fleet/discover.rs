//! Finding the other nodes from one: by `CLUSTER SHARDS`, or along the replication links.

use std::collections::{HashMap, HashSet, VecDeque};
use std::fmt;

use anyhow::{Context, Result, ensure};
use redis::{FromRedisValue, Value, cmd};
use serde::{Serialize, Serializer};

use super::{Address, Fleet, Info};

const SECTIONS: [&str; 3] = ["server", "replication", "cluster"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Primary,
    Replica,
}

impl Role {
    fn from_server(word: &str) -> Self {
        if word == "master" {
            Self::Primary
        } else {
            Self::Replica
        }
    }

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

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Default)]
pub(super) struct Topology {
    pub is_cluster: bool,
    pub members: Vec<Member>,
    /// Who serves each slot, as far as is known. Redirections correct it.
    pub owners: HashMap<u16, Address>,
}

type Fields = HashMap<String, Value>;

impl Fleet {
    pub(super) fn discover(&mut self, from: &Address) -> Result<Topology> {
        let info = self.server(from)?.info(&SECTIONS)?;
        ensure!(
            info.contains_key("role"),
            "{from} holds no data; if it is a Sentinel, give the URL of a server that it watches"
        );
        let mut topology = if info.get("cluster_enabled").is_some_and(|flag| flag == "1") {
            self.read_shards(from)?
        } else {
            self.follow_replication(from, &info)
        };
        topology.members.sort();
        topology.members.dedup();
        Ok(topology)
    }

    fn read_shards(&mut self, from: &Address) -> Result<Topology> {
        let port_field = if self.connector.uses_tls() {
            "tls-port"
        } else {
            "port"
        };
        let shards: Vec<Value> = self.server(from)?.query(cmd("CLUSTER").arg("SHARDS"))?;
        let mut topology = Topology {
            is_cluster: true,
            ..Topology::default()
        };
        for shard in shards {
            let shard = Fields::from_redis_value(shard)?;
            let bounds: Vec<u16> = field(&shard, "slots")?;
            let nodes: Vec<Value> = field(&shard, "nodes")?;
            let mut members = Vec::new();
            for node in nodes {
                let node = Fields::from_redis_value(node)?;
                let port = field(&node, port_field).or_else(|_| field(&node, "port"))?;
                let address = from.announced(&field::<String>(&node, "endpoint")?, port);
                let role = Role::from_server(&field::<String>(&node, "role")?);
                let failed = field::<String>(&node, "health")?.starts_with("fail");
                members.push((Member { role, address }, failed));
            }
            // After a failover the dead node is still listed as a primary, until it returns. Count
            // it as one only if no replica took over: then commands fail, and do not skip its keys.
            let is_served = members
                .iter()
                .any(|(member, failed)| member.role == Role::Primary && !failed);
            for (mut member, failed) in members {
                if failed && (is_served || bounds.is_empty()) {
                    member.role = Role::Replica;
                }
                if member.role == Role::Primary {
                    let slots = bounds.chunks_exact(2).flat_map(|ends| ends[0]..=ends[1]);
                    topology
                        .owners
                        .extend(slots.map(|slot| (slot, member.address.clone())));
                }
                topology.members.push(member);
            }
        }
        Ok(topology)
    }

    /// Finds the primary first, and from it every replica, chained ones too.
    fn follow_replication(&mut self, from: &Address, info: &Info) -> Topology {
        let mut chain = VecDeque::from([from.clone()]);
        let mut above = primary_of(from, info);
        while let Some(address) = above.take().filter(|address| !chain.contains(address)) {
            above = self
                .try_info(&address)
                .and_then(|info| primary_of(&address, &info));
            chain.push_back(address);
        }
        let top = chain.back().cloned();
        let (mut members, mut seen) = (Vec::new(), HashSet::new());
        while let Some(address) = chain.pop_front() {
            // One server may have two addresses: the URL's, and the one that its primary sees.
            let info = self.try_info(&address).unwrap_or_default();
            if !seen.insert(info.get("run_id").cloned().unwrap_or(address.to_string())) {
                continue;
            }
            chain.extend(replicas_of(&address, &info));
            let role = if top.as_ref() == Some(&address) {
                Role::Primary
            } else {
                Role::Replica
            };
            members.push(Member { role, address });
        }
        Topology {
            members,
            ..Topology::default()
        }
    }

    /// A node that does not answer is still a member: the command that needs it reports the error.
    fn try_info(&mut self, address: &Address) -> Option<Info> {
        self.server(address).ok()?.info(&SECTIONS).ok()
    }
}

fn field<T: FromRedisValue>(fields: &Fields, name: &str) -> Result<T> {
    let value = fields.get(name);
    let value = value.with_context(|| format!("CLUSTER SHARDS gives no {name}"))?;
    Ok(T::from_redis_value_ref(value)?)
}

fn primary_of(node: &Address, info: &Info) -> Option<Address> {
    let port = info.get("master_port")?.parse().ok()?;
    Some(node.announced(info.get("master_host")?, port))
}

fn replicas_of(node: &Address, info: &Info) -> Vec<Address> {
    let address = |line: &String| {
        let parts: HashMap<&str, &str> = line
            .split(',')
            .filter_map(|part| part.split_once('='))
            .collect();
        // Backup tools follow a primary too, but listen on no port.
        let port = parts.get("port")?.parse().ok().filter(|port| *port != 0)?;
        Some(node.announced(parts.get("ip")?, port))
    };
    let lines = (0..).map_while(|n: usize| info.get(&format!("slave{n}")));
    lines.filter_map(address).collect()
}
