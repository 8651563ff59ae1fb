//! One node's statistics, policy by policy.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use redis::{Cmd, cmd};
use serde::Serialize;

use crate::fleet::Node;
use crate::policy::Policies;
use crate::text::printable;

pub const STATUSES: [&str; 8] = [
    "hit", "stale", "refresh", "load", "null", "busy", "failed", "reject",
];

/// From best to worst.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    #[default]
    Normal,
    Watch,
    Investigate,
}

#[derive(Serialize)]
pub struct PolicyStats {
    pub prefix: String,
    pub level: Level,
    /// 0 for none.
    pub max_loads: u64,
    /// The numbers of `CG.STATS`, without those that are nil.
    #[serde(flatten)]
    pub figures: BTreeMap<String, serde_json::Number>,
}

impl PolicyStats {
    pub fn count(&self, name: &str) -> Option<u64> {
        self.figures.get(name)?.as_u64()
    }
}

pub fn read(node: &mut Node) -> Result<Vec<PolicyStats>> {
    // A policy can be deleted between CG.POLICY LIST and CG.STATS.
    read_once(node).or_else(|error| match error.is::<crate::exit::Fault>() {
        true => Err(error),
        false => read_once(node),
    })
}

fn read_once(node: &mut Node) -> Result<Vec<PolicyStats>> {
    let policies = Policies::read(node)?;
    let commands = policies
        .iter()
        .map(|policy| cmd("CG.STATS").arg(policy.name()).take());
    let replies: Vec<HashMap<String, Option<String>>> =
        node.query_all(&commands.collect::<Vec<Cmd>>())?;
    let stats = policies.iter().zip(replies).map(|(policy, mut fields)| {
        let level = match fields.remove("level").flatten().as_deref() {
            Some("investigate") => Level::Investigate,
            Some("watch") => Level::Watch,
            _ => Level::Normal,
        };
        let figure = |(name, value): (String, Option<String>)| Some((name, value?.parse().ok()?));
        PolicyStats {
            prefix: printable(policy.name()),
            level,
            max_loads: policy.max_loads,
            figures: fields.into_iter().filter_map(figure).collect(),
        }
    });
    Ok(stats.collect())
}
