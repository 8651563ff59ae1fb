//! Making frames: the nodes' figures are added up, and counters become rates.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use redis::cmd;

use super::frame::{Ceiling, Following, Frame, HotKey, Load, RANKED, Row, Suspect, Totals};
use crate::ban;
use crate::fleet::{self, Fleet, Member, Node, Role};
use crate::stats::{STATUSES, Stats};
use crate::text::printable;

/// The counters that become rates, besides the statuses.
const COUNTERS: [&str; 9] = [
    "gate_open",
    "fills",
    "loads_failed",
    "passes",
    "shed",
    "overflows",
    "unleased",
    "over_ceiling",
    "at_limit_ms",
];
/// A key whose loads fail is tried only once in 5 s, so most frames may see no load end at all.
const FAILING_FOR: Duration = Duration::from_secs(10);

type Ranking = Vec<(Vec<u8>, u64)>;
type Samples = BTreeMap<Member, Sample>;

struct Sample {
    at: Instant,
    stats: Stats,
    hot: Ranking,
    suspects: Ranking,
    bans: Ranking,
    /// An error here, such as an ACL user without `CG.LOADS`, does not hide the other figures.
    loads: Result<Vec<Load>>,
}

impl Sample {
    fn take(node: &mut Node) -> Result<Self> {
        let stats = Stats::read(node)?;
        Ok(Self {
            at: Instant::now(),
            hot: node.query(cmd("CG.HOT").arg(RANKED))?,
            suspects: node.query(cmd("CG.SUSPECTS").arg(RANKED))?,
            bans: ban::bans(node)?,
            loads: read_loads(node, &stats),
            stats,
        })
    }

    /// A counter's rise a second since `earlier`. One that fell belongs to a node that restarted.
    fn rate(&self, earlier: Option<&Self>, counter: impl Fn(&Stats) -> Option<u64>) -> f64 {
        let rate = earlier.and_then(|earlier| {
            let rise = counter(&self.stats)?.checked_sub(counter(&earlier.stats)?)?;
            Some(rise as f64 / (self.at - earlier.at).as_secs_f64())
        });
        rate.unwrap_or(0.0)
    }
}

fn read_loads(node: &mut Node, stats: &Stats) -> Result<Vec<Load>> {
    if stats
        .policies
        .iter()
        .all(|policy| policy.count("loads") == Some(0))
    {
        return Ok(Vec::new());
    }
    let loads: Vec<(Vec<u8>, u64, u64, u64)> = node.query(&cmd("CG.LOADS"))?;
    let load = |(key, age_ms, lease_ms_left, waiters)| Load {
        key: printable(key),
        node: node.address.to_string(),
        age_ms,
        lease_ms_left,
        waiters,
    };
    Ok(loads.into_iter().take(RANKED).map(load).collect())
}

pub struct Sampler {
    fleet: Fleet,
    last: Samples,
    /// By prefix, when its loads last failed.
    failed_at: HashMap<String, Instant>,
}

impl Sampler {
    pub fn new(fleet: Fleet) -> Self {
        Self {
            fleet,
            last: Samples::new(),
            failed_at: HashMap::new(),
        }
    }

    /// Rates cover the time since the call before. Replicas count, since they answer `CG.READ`.
    /// The frame has every error, and those of primaries that did not answer are also returned.
    pub fn sample(&mut self) -> (Frame, Vec<Error>) {
        // If no node answers, each one's error is reported below.
        let _ = self.fleet.rediscover();
        let replies = self.fleet.ask_all(Sample::take);
        let mut samples: Samples = replies.answers.into_iter().collect();
        let mut errors = fleet::messages(&replies.failures);
        let mut oldest_loads = Vec::new();
        for sample in samples.values_mut() {
            match &mut sample.loads {
                Ok(loads) => oldest_loads.append(loads),
                Err(error) => errors.push(format!("the oldest loads are not shown: {error:#}")),
            }
        }
        oldest_loads.sort_by_key(|load| Reverse(load.age_ms));
        oldest_loads.truncate(RANKED);

        let policies = self.rows(&samples);
        let nodes = primaries(&samples).count();
        let frame = Frame {
            nodes,
            replicas: samples.len() - nodes,
            totals: self.totals(&samples),
            ceilings: ceilings(&samples, &policies),
            policies,
            oldest_loads,
            hot_keys: hot_keys(&samples),
            suspects: suspects(&samples),
            errors,
        };
        self.last = samples;
        let failures = replies.failed.iter().zip(replies.failures);
        let of_primaries = failures.filter(|(member, _)| member.role == Role::Primary);
        (frame, of_primaries.map(|(_, error)| error).collect())
    }

    fn totals(&self, samples: &Samples) -> Totals {
        let tracking = primaries(samples).map(|(_, sample)| {
            let totals = &sample.stats.totals;
            (totals["tracking_bytes"], totals["max_tracking_bytes"])
        });
        let share = |(used, budget): &(u64, u64)| *used as f64 / *budget as f64;
        let fullest = tracking.max_by(|a, b| share(a).total_cmp(&share(b)));
        let (tracking_bytes, max_tracking_bytes) = fullest.unzip();
        let sum = |name| {
            let figures = primaries(samples).map(|(_, sample)| sample.stats.totals[name]);
            figures.reduce(u64::saturating_add)
        };
        let invalidations = |stats: &Stats| stats.totals.get("invalidations").copied();
        let rates = primaries(samples)
            .map(|(member, sample)| sample.rate(self.last.get(member), invalidations));
        Totals {
            tracking_bytes,
            max_tracking_bytes,
            tagged_values: sum("tagged_values"),
            unconfirmed: sum("unconfirmed"),
            invalidations_per_second: rates.reduce(|sum, rate| sum + rate),
            following: self.following(samples),
        }
    }

    fn following(&self, samples: &Samples) -> Option<Following> {
        let highest = |name| {
            let figures = primaries(samples).map(|(_, sample)| sample.stats.totals[name]);
            figures.max().unwrap_or(0)
        };
        let changes = |stats: &Stats| stats.totals.get("follow_changes").copied();
        let rates =
            primaries(samples).map(|(member, sample)| sample.rate(self.last.get(member), changes));
        (highest("followers") > 0).then(|| Following {
            lag_ms: highest("follow_lag_ms"),
            is_behind: highest("followers_behind") > 0,
            changes_per_second: rates.fold(0.0, f64::max),
            gaps: highest("follow_gaps"),
        })
    }

    /// Those that need attention come first, so that a short window does not cut them off.
    fn rows(&mut self, samples: &Samples) -> Vec<Row> {
        let mut rows: BTreeMap<&str, Row> = BTreeMap::new();
        for (member, sample) in samples {
            for stats in &sample.stats.policies {
                let row = rows.entry(&stats.prefix).or_default();
                row.level = row.level.max(stats.level);
                if member.role == Role::Primary {
                    row.loads += stats.count("loads").unwrap_or(0);
                    row.max_loads += stats.places().max_places;
                    row.ceiling = row.ceiling.take().or(stats.ceiling.clone());
                    row.waiters += stats.count("waiters").unwrap_or(0);
                    row.load_ms_p99 = row.load_ms_p99.max(stats.count("load_ms_p99"));
                }
                for name in STATUSES.into_iter().chain(COUNTERS) {
                    let counter = |node: &Stats| node.policy(&stats.prefix)?.count(name);
                    let rate = sample.rate(self.last.get(member), counter);
                    *row.per_second.entry(name).or_default() += rate;
                }
            }
        }
        self.failed_at.retain(|_, at| at.elapsed() < FAILING_FOR);
        let finish = |(prefix, row): (&str, Row)| {
            let reads = row.rate(&STATUSES);
            Row {
                prefix: prefix.to_owned(),
                failing: self.is_failing(prefix, &row),
                reads_per_second: reads,
                hit_rate: (reads > 0.0).then(|| row.rate(&["hit", "stale", "refresh"]) / reads),
                ..row
            }
        };
        let mut rows: Vec<Row> = rows.into_iter().map(finish).collect();
        rows.sort_by_key(|row| Reverse((row.failing, row.level)));
        rows
    }

    fn is_failing(&mut self, prefix: &str, row: &Row) -> bool {
        let (failed, filled) = (row.rate(&["loads_failed"]), row.rate(&["fills", "passes"]));
        if filled > failed {
            self.failed_at.remove(prefix);
        } else if failed > 0.0 {
            self.failed_at.insert(prefix.to_owned(), Instant::now());
        }
        self.failed_at.contains_key(prefix)
    }
}

fn primaries(samples: &Samples) -> impl Iterator<Item = (&Member, &Sample)> {
    let is_primary = |(member, _): &(&Member, _)| member.role == Role::Primary;
    samples.iter().filter(is_primary)
}

/// Full ones first.
fn ceilings(samples: &Samples, rows: &[Row]) -> Vec<Ceiling> {
    let mut all: BTreeMap<&str, Ceiling> = BTreeMap::new();
    for (name, places) in primaries(samples).flat_map(|(_, sample)| sample.stats.ceilings()) {
        let ceiling = all.entry(name).or_default();
        ceiling.total.places += places.places;
        ceiling.total.max_places += places.max_places;
        ceiling.full_nodes += usize::from(places.is_full());
    }
    for row in rows {
        if let Some(ceiling) = row.ceiling.as_deref().and_then(|name| all.get_mut(name)) {
            ceiling.shed_per_second += row.rate(&["shed"]);
            ceiling.at_limit |= row.rate(&["at_limit_ms"]) > 0.0;
        }
    }
    let named = |(name, ceiling): (&str, Ceiling)| Ceiling {
        name: name.to_owned(),
        ..ceiling
    };
    let mut all: Vec<Ceiling> = all.into_iter().map(named).collect();
    all.sort_by_key(|ceiling| ceiling.full_nodes == 0);
    all
}

fn hot_keys(samples: &Samples) -> Vec<HotKey> {
    let hot_key = |(key, reads_per_second)| HotKey {
        key: printable(key),
        reads_per_second,
    };
    let counts = samples.values().flat_map(|sample| &sample.hot);
    rank(counts).map(hot_key).collect()
}

fn suspects(samples: &Samples) -> Vec<Suspect> {
    let bans = || samples.values().flat_map(|sample| &sample.bans);
    let suspect = |(caller, count)| Suspect {
        caller: printable(caller),
        count,
        banned: bans().any(|(banned, _)| banned == caller),
    };
    let counts = samples.values().flat_map(|sample| &sample.suspects);
    rank(counts).map(suspect).collect()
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
    totals.sort_by_key(|(_, count)| Reverse(*count));
    totals.into_iter().take(RANKED)
}
