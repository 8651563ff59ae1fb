//! What `top` shows at one moment: the nodes' figures added up, with counters turned into rates.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use anyhow::{Error, Result};
use redis::cmd;
use serde::Serialize;

use crate::ban;
use crate::fleet::{self, Address, Fleet, Node};
use crate::stats::{self, Level, PolicyStats, STATUSES};
use crate::text::printable;

/// Hot keys and suspects that are asked for and shown.
const RANKED: usize = 10;

#[derive(Serialize)]
pub struct Frame {
    pub nodes: usize,
    pub policies: Vec<Row>,
    pub hot_keys: Vec<HotKey>,
    pub suspects: Vec<Suspect>,
    pub errors: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Row {
    pub prefix: String,
    /// The worst of any node.
    pub level: Level,
    /// Reads by status, and misses that found the gate open.
    pub per_second: BTreeMap<&'static str, f64>,
    pub reads_per_second: f64,
    /// The share of reads that got a value.
    pub hit_rate: Option<f64>,
    pub loads: u64,
    /// The primaries' caps together, or 0 for none.
    pub max_loads: u64,
    pub waiters: u64,
    /// The slowest node's.
    pub load_ms_p99: Option<u64>,
}

impl Row {
    pub fn rate(&self, names: &[&str]) -> f64 {
        let rates = names.iter().filter_map(|name| self.per_second.get(name));
        rates.fold(0.0, |sum, rate| sum + rate)
    }
}

#[derive(Serialize)]
pub struct HotKey {
    pub key: String,
    pub reads_per_second: u64,
}

#[derive(Serialize)]
pub struct Suspect {
    pub caller: String,
    pub count: u64,
    pub banned: bool,
}

type Ranking = Vec<(Vec<u8>, u64)>;

struct Reading {
    at: Instant,
    policies: Vec<PolicyStats>,
    hot: Ranking,
    suspects: Ranking,
    bans: Ranking,
}

impl Reading {
    fn take(node: &mut Node) -> Result<Self> {
        Ok(Self {
            policies: stats::read(node)?,
            at: Instant::now(),
            hot: node.query(cmd("CG.HOT").arg(RANKED))?,
            suspects: node.query(cmd("CG.SUSPECTS").arg(RANKED))?,
            bans: ban::bans(node)?,
        })
    }
}

pub struct Sampler {
    fleet: Fleet,
    last: HashMap<Address, Reading>,
}

impl Sampler {
    pub fn new(fleet: Fleet) -> Self {
        let last = HashMap::new();
        Self { fleet, last }
    }

    /// Rates cover the time since the call before. Only primaries serve guarded reads.
    pub fn sample(&mut self) -> (Frame, Vec<Error>) {
        // If no node answers, each says so below.
        let _ = self.fleet.rediscover();
        let (mut readings, mut failures) = (HashMap::new(), Vec::new());
        for address in self.fleet.primaries() {
            match self.fleet.node(&address).and_then(Reading::take) {
                Ok(reading) => drop(readings.insert(address, reading)),
                Err(error) => failures.push(error),
            }
        }
        let is_banned = |caller: &[u8]| {
            let mut bans = readings.values().flat_map(|reading| &reading.bans);
            bans.any(|(banned, _)| banned == caller)
        };
        let hot_keys = rank(readings.values().flat_map(|reading| &reading.hot));
        let suspects = rank(readings.values().flat_map(|reading| &reading.suspects));
        let frame = Frame {
            nodes: readings.len(),
            policies: self.rows(&readings),
            hot_keys: hot_keys
                .map(|(key, reads_per_second)| HotKey {
                    key: printable(key),
                    reads_per_second,
                })
                .collect(),
            suspects: suspects
                .map(|(caller, count)| Suspect {
                    caller: printable(caller),
                    count,
                    banned: is_banned(caller),
                })
                .collect(),
            errors: fleet::messages(&failures),
        };
        self.last = readings;
        (frame, failures)
    }

    /// Alerts first, so that a short window does not cut them off.
    fn rows(&self, readings: &HashMap<Address, Reading>) -> Vec<Row> {
        let mut rows: BTreeMap<&str, Row> = BTreeMap::new();
        for (address, reading) in readings {
            for stats in &reading.policies {
                let row = rows.entry(&stats.prefix).or_default();
                row.level = row.level.max(stats.level);
                row.loads += stats.count("loads").unwrap_or(0);
                row.max_loads += stats.max_loads;
                row.waiters += stats.count("waiters").unwrap_or(0);
                row.load_ms_p99 = row.load_ms_p99.max(stats.count("load_ms_p99"));
                let before = self.last.get(address).and_then(|last| {
                    let before = last.policies.iter().find(|p| p.prefix == stats.prefix)?;
                    Some((before, (reading.at - last.at).as_secs_f64()))
                });
                for name in STATUSES.into_iter().chain(["gate_open"]) {
                    // A counter that went down belongs to a node that restarted.
                    let rate = before.and_then(|(before, seconds)| {
                        Some(stats.count(name)?.checked_sub(before.count(name)?)? as f64 / seconds)
                    });
                    *row.per_second.entry(name).or_default() += rate.unwrap_or(0.0);
                }
            }
        }
        let finish = |(prefix, row): (&str, Row)| {
            let reads = row.rate(&STATUSES);
            Row {
                prefix: prefix.to_owned(),
                reads_per_second: reads,
                hit_rate: (reads > 0.0).then(|| row.rate(&["hit", "stale", "refresh"]) / reads),
                ..row
            }
        };
        let mut rows: Vec<Row> = rows.into_iter().map(finish).collect();
        rows.sort_by_key(|row| std::cmp::Reverse(row.level));
        rows
    }
}

/// Adds up the nodes' counts by name, and gives the highest.
fn rank<'a>(
    counts: impl Iterator<Item = &'a (Vec<u8>, u64)>,
) -> impl Iterator<Item = (&'a [u8], u64)> {
    let mut totals: BTreeMap<&[u8], u64> = BTreeMap::new();
    for (name, count) in counts {
        *totals.entry(name).or_default() += count;
    }
    let mut totals: Vec<(&[u8], u64)> = totals.into_iter().collect();
    totals.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    totals.into_iter().take(RANKED)
}
