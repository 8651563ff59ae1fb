//! The fields of a node's policies that other commands use.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result};
use cacheguard_syntax::prefix::show_prefix;
use redis::{Cmd, cmd};

use crate::fleet::Node;
use crate::text::parse_duration;

type Fields = HashMap<String, Option<Vec<u8>>>;

pub struct Policy {
    /// Empty for `*`.
    pub prefix: Vec<u8>,
    pub stale: Duration,
    /// The number, or the upper bound of `auto`. 0 for neither.
    pub max_loads: u64,
    pub pool: Option<Vec<u8>>,
    pub id_field: Option<Vec<u8>>,
    pub allow: Option<Vec<u8>>,
}

impl Policy {
    fn new(prefix: Vec<u8>, mut fields: Fields) -> Result<Self> {
        let mut field = |name: &str| fields.remove(name).flatten();
        let mut text = |name: &str| {
            let value = field(name).with_context(|| format!("CG.POLICY GET gives no {name}"))?;
            anyhow::Ok(String::from_utf8(value)?)
        };
        Ok(Self {
            prefix,
            stale: parse_duration(&text("stale")?)?,
            max_loads: match text("maxloads")?.as_str() {
                "auto" => 0,
                text => text
                    .split_once("..")
                    .map_or(text, |(_, most)| most)
                    .parse()?,
            },
            pool: field("pool"),
            id_field: field("idfield"),
            allow: field("allow"),
        })
    }

    /// The prefix as commands take it.
    pub fn name(&self) -> &[u8] {
        show_prefix(&self.prefix)
    }

    pub fn uses_list(&self, list: &str) -> bool {
        self.allow.as_deref() == Some(list.as_bytes())
    }
}

/// Sorted by prefix. The first is `*`, whether or not the node sets anything for it.
pub struct Policies(Vec<Policy>);

impl Policies {
    pub fn read(node: &mut Node) -> Result<Self> {
        let mut prefixes: Vec<Vec<u8>> = node.query(cmd("CG.POLICY").arg("LIST"))?;
        prefixes.retain(|prefix| prefix != b"*");
        prefixes.push(Vec::new());
        prefixes.sort();
        let get = |prefix: &Vec<u8>| cmd("CG.POLICY").arg("GET").arg(show_prefix(prefix)).take();
        let commands: Vec<Cmd> = prefixes.iter().map(get).collect();
        let fields: Vec<Fields> = node.query_all(&commands)?;
        let policies = prefixes.into_iter().zip(fields);
        let policies = policies.map(|(prefix, fields)| Policy::new(prefix, fields));
        Ok(Self(policies.collect::<Result<_>>()?))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Policy> {
        self.0.iter()
    }

    /// The policy with the longest prefix of the key.
    pub fn of(&self, key: &[u8]) -> &Policy {
        let longest = self
            .0
            .iter()
            .rfind(|policy| key.starts_with(&policy.prefix));
        longest.unwrap_or(&self.0[0])
    }
}

/// The names of all policy fields, in lower case.
pub fn field_names(node: &mut Node) -> Result<Vec<String>> {
    let fields: Fields = node.query(cmd("CG.POLICY").arg("GET").arg("*"))?;
    Ok(fields.into_keys().collect())
}
