//! One node's statistics: its totals, its policies and its ceilings.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use redis::{Cmd, Value, cmd};
use serde::Serialize;
use serde_json::Number;

use crate::exit::Fault;
use crate::fleet::Node;
use crate::policy::{Policies, Policy};
use crate::text::printable;

pub const STATUSES: [&str; 8] = [
    "hit", "stale", "refresh", "load", "null", "busy", "failed", "reject",
];

/// The fields of `INFO cacheguard` that no policy has a share of.
const NODE_FIGURES: [&str; 15] = [
    "flights",
    "null_markers",
    "panics",
    "tracking_bytes",
    "max_tracking_bytes",
    "tagged_values",
    "invalidations",
    "unconfirmed",
    "inboxes",
    "local_copies",
    "followers",
    "followers_behind",
    "follow_lag_ms",
    "follow_changes",
    "follow_gaps",
];

#[derive(Serialize)]
pub struct Stats {
    pub policies_digest: String,
    #[serde(flatten)]
    pub totals: BTreeMap<&'static str, u64>,
    /// Sorted by prefix.
    pub policies: Vec<PolicyStats>,
}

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
    /// The number, or the upper bound of `auto`. 0 for neither.
    pub max_loads: u64,
    /// `POOL name`, the prefix that sets `MAXLOADS`, or its own under the default ceiling. Policies
    /// that share a ceiling have one name.
    pub ceiling: Option<String>,
    /// The numbers of `CG.STATS`, without those that are nil.
    #[serde(flatten)]
    pub figures: BTreeMap<String, Number>,
}

/// How full a ceiling is.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Places {
    pub places: u64,
    pub max_places: u64,
}

impl Places {
    pub fn is_full(self) -> bool {
        self.places >= self.max_places
    }
}

impl Stats {
    pub fn read(node: &mut Node) -> Result<Self> {
        // A policy can be deleted between CG.POLICY LIST and CG.STATS.
        let mut policies = read_policies(node).or_else(|error| match error.is::<Fault>() {
            true => Err(error),
            false => read_policies(node),
        })?;
        policies.sort_by(|a, b| a.prefix.cmp(&b.prefix));
        let mut info = node.info(&["cacheguard"])?;
        let mut field = |name: &str| {
            let value = info.remove(&format!("cacheguard_{name}"));
            value.with_context(|| {
                format!("the module on {} is too old to give {name}", node.address)
            })
        };
        let policies_digest = field("policies_digest")?;
        let figure = |name| Ok((name, field(name)?.parse()?));
        Ok(Self {
            policies_digest,
            totals: NODE_FIGURES
                .into_iter()
                .map(figure)
                .collect::<Result<_>>()?,
            policies,
        })
    }

    pub fn policy(&self, prefix: &str) -> Option<&PolicyStats> {
        let found = self
            .policies
            .binary_search_by_key(&prefix, |policy| &policy.prefix);
        found.ok().map(|index| &self.policies[index])
    }

    /// Each ceiling once, however many policies share it.
    pub fn ceilings(&self) -> BTreeMap<&str, Places> {
        let policies = self.policies.iter();
        policies
            .filter_map(|policy| Some((policy.ceiling.as_deref()?, policy.places())))
            .collect()
    }
}

impl PolicyStats {
    fn new(policy: &Policy, mut fields: HashMap<String, Value>) -> Self {
        let mut text = |name: &str| match fields.remove(name) {
            Some(Value::BulkString(bytes)) => Some(printable(bytes)),
            Some(Value::SimpleString(text)) => Some(printable(text)),
            _ => None,
        };
        let level = match text("level").as_deref() {
            Some("investigate") => Level::Investigate,
            Some("watch") => Level::Watch,
            _ => Level::Normal,
        };
        let prefix = printable(policy.name());
        let ceiling = match (&policy.pool, text("ceiling")) {
            (Some(pool), _) => format!("POOL {}", printable(pool)),
            (None, owner) => owner.unwrap_or_else(|| prefix.clone()),
        };
        let figure = |(name, value)| match value {
            Value::Int(number) => Some((name, number.into())),
            Value::BulkString(text) => Some((name, str::from_utf8(&text).ok()?.parse().ok()?)),
            _ => None,
        };
        let mut stats = Self {
            prefix,
            level,
            max_loads: policy.max_loads,
            ceiling: None,
            figures: fields.into_iter().filter_map(figure).collect(),
        };
        stats.ceiling = (stats.places().max_places > 0).then_some(ceiling);
        stats
    }

    pub fn count(&self, name: &str) -> Option<u64> {
        self.figures.get(name)?.as_u64()
    }

    /// Of the policy's ceiling.
    pub fn places(&self) -> Places {
        Places {
            places: self.count("places").unwrap_or(0),
            max_places: self.count("max_places").unwrap_or(0),
        }
    }
}

fn read_policies(node: &mut Node) -> Result<Vec<PolicyStats>> {
    let policies = Policies::read(node)?;
    let command = |policy: &Policy| cmd("CG.STATS").arg(policy.name()).take();
    let commands: Vec<Cmd> = policies.iter().map(command).collect();
    let stats = policies.iter().zip(node.query_all(&commands)?);
    Ok(stats
        .map(|(policy, fields)| PolicyStats::new(policy, fields))
        .collect())
}
