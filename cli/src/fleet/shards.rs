//! A cluster's nodes and slots, from `CLUSTER SHARDS`.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use redis::{FromRedisValue, Value, cmd};

use super::discover::Topology;
use super::{Address, Fleet, Member, Role};

type Fields = HashMap<String, Value>;

/// The hosts and ports by which a redirection may name a node.
#[derive(Clone)]
pub struct Names {
    hosts: Vec<String>,
    ports: Vec<u16>,
}

impl Names {
    /// A redirection has no host, or `?`, where the node lacks the kind that the cluster prefers.
    pub fn include(&self, host: &str, port: u16) -> bool {
        let is_host = matches!(host, "" | "?") || self.hosts.iter().any(|known| known == host);
        is_host && self.ports.contains(&port)
    }
}

struct Listed {
    id: String,
    role: Role,
    has_failed: bool,
    /// Empty for "the host that you asked", and `?` for a host name that is not set.
    endpoint: String,
    ip: String,
    /// `None` for a `noaddr` node.
    port: Option<u16>,
    names: Names,
}

impl Listed {
    fn new(node: Value, uses_tls: bool) -> Result<Self> {
        let node = Fields::from_redis_value(node)?;
        let text = |name| field::<String>(&node, name).unwrap_or_default();
        let mut ports = ["port", "tls-port"].map(|name| field::<u16>(&node, name).ok());
        if uses_tls {
            ports.reverse();
        }
        let ports: Vec<u16> = ports
            .into_iter()
            .flatten()
            .filter(|port| *port != 0)
            .collect();
        Ok(Self {
            id: field(&node, "id")?,
            role: match field::<String>(&node, "role")?.as_str() {
                "master" => Role::Primary,
                _ => Role::Replica,
            },
            has_failed: text("health").starts_with("fail"),
            endpoint: text("endpoint"),
            ip: text("ip"),
            port: ports.first().copied(),
            names: Names {
                hosts: ["endpoint", "ip", "hostname"].map(text).into(),
                ports,
            },
        })
    }

    fn is_up(&self) -> bool {
        !self.has_failed && self.port.is_some()
    }

    /// Nodes that share an endpoint and a port can only be told apart by their IP addresses.
    fn address(&self, from: &Address, all: &[&Self]) -> Option<Address> {
        let is_shared = all.iter().any(|other| {
            // A dead node may have left its host name to the node that replaces it.
            let counts = self.endpoint.is_empty() || (self.is_up() && other.is_up());
            counts
                && other.id != self.id
                && (&other.endpoint, other.port) == (&self.endpoint, self.port)
        });
        let host = match self.endpoint == "?" || is_shared {
            true => &self.ip,
            false => &self.endpoint,
        };
        Some(match (host.as_str(), from) {
            // A node learns its own IP address when another one first talks to it.
            ("", Address::Socket(_)) if all.len() == 1 => from.clone(),
            ("", _) => from.with_port(self.port?),
            (host, _) => Address::tcp(host, self.port?),
        })
    }
}

impl Fleet {
    pub(super) fn read_shards(&mut self, from: &Address) -> Result<Topology> {
        let uses_tls = self.connector.uses_tls();
        let reply: Vec<Value> = self.server(from)?.query(cmd("CLUSTER").arg("SHARDS"))?;
        let read_shard = |shard| {
            let shard = Fields::from_redis_value(shard)?;
            let nodes = field::<Vec<Value>>(&shard, "nodes")?.into_iter();
            let nodes = nodes.map(|node| Listed::new(node, uses_tls));
            Ok((field(&shard, "slots")?, nodes.collect::<Result<_>>()?))
        };
        let shards: Vec<(Vec<u16>, Vec<Listed>)> =
            reply.into_iter().map(read_shard).collect::<Result<_>>()?;
        let all: Vec<&Listed> = shards.iter().flat_map(|(_, nodes)| nodes).collect();

        let mut topology = Topology {
            is_cluster: true,
            ..Topology::default()
        };
        let mut ids_at = HashMap::new();
        for (bounds, nodes) in &shards {
            // After a failover the dead node is still listed as a primary, until it returns. Count
            // it as one only if no replica took over: then commands fail, and do not skip its keys.
            let is_served = nodes.iter().any(|n| n.role == Role::Primary && n.is_up());
            for node in nodes {
                let is_spare = !node.is_up() && (is_served || bounds.is_empty());
                let role = if is_spare { Role::Replica } else { node.role };
                let address = match (node.address(from, &all), role) {
                    (Some(address), _) => self.connector.locate(address),
                    (None, Role::Primary) => Address::Unknown {
                        id: node.id.clone(),
                    },
                    // What a node leaves behind when it restarts without its nodes.conf.
                    (None, Role::Replica) => continue,
                };
                if node.is_up()
                    && let Some(other) = ids_at.insert(address.clone(), &node.id)
                    && *other != node.id
                {
                    bail!(
                        "two nodes of the cluster have the address {address}; \
                         give each its own cluster-announce-ip or cluster-announce-port"
                    );
                }
                if role == Role::Primary {
                    let slots = bounds.chunks_exact(2).flat_map(|ends| ends[0]..=ends[1]);
                    topology
                        .owners
                        .extend(slots.map(|slot| (slot, address.clone())));
                }
                topology.names.push((node.names.clone(), address.clone()));
                topology.members.push(Member { role, address });
            }
        }
        Ok(topology)
    }
}

fn field<T: FromRedisValue>(fields: &Fields, name: &str) -> Result<T> {
    let value = fields.get(name);
    let value = value.with_context(|| format!("CLUSTER SHARDS gives no {name}"))?;
    Ok(T::from_redis_value_ref(value)?)
}
