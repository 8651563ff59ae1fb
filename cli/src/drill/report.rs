//! The results, as `--json` and as a table.

use std::{fmt, iter};

use indicatif::HumanCount;
use serde::Serialize;

use super::cache::Side;
use super::disasters::Disaster;
use super::targets::Promise;
use crate::text::{self, table};

#[derive(Serialize)]
pub struct Report {
    pub setup: Setup,
    pub disasters: Vec<Row>,
    pub kept: bool,
}

#[derive(Serialize)]
pub struct Setup {
    pub server: String,
    pub database: &'static str,
    pub products: u64,
    pub pool: u32,
    pub delay_ms: u64,
    pub cores: usize,
    pub policy: Option<String>,
}

#[derive(Serialize)]
pub struct Row {
    pub disaster: Disaster,
    #[serde(rename = "story")]
    pub description: String,
    #[serde(rename = "plain")]
    pub stock: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plain_policy: Option<Outcome>,
    pub cacheguard: Outcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_policy: Option<Outcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plain_policy_promise: Option<Promise>,
    /// The library's.
    pub promise: Promise,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_policy_promise: Option<Promise>,
}

/// One side's figures for one disaster.
#[derive(Default, Serialize)]
pub struct Outcome {
    pub reads: u64,
    pub queries: u64,
    pub failed_queries: u64,
    pub peak_concurrent_queries: u64,
    pub peak_queries_per_second: u64,
    pub wrong_answers: u64,
    pub errors: u64,
    pub stale_answers: u64,
    pub p50_ms: f64,
    pub p99_ms: f64,
    pub queries_per_100ms: Vec<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slow_database: Option<SlowDatabase>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart: Option<Restart>,
}

/// The figures that only the restart has. Its wrong answers are the old values left at the end.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Restart {
    /// Between the restart and the end.
    pub old_answers_meanwhile: u64,
    /// They are among the errors too.
    pub failed_while_down: u64,
}

/// The figures that only the slow database has.
#[derive(Clone, Copy, Default, Serialize)]
pub struct SlowDatabase {
    /// Of cached pages, before the database slows down.
    pub usual_cached_p99_ms: f64,
    /// The rest are of the requests that arrive while it is slow.
    pub cached_p99_ms: f64,
    pub cold_pages: u64,
    /// Cold pages that got a failure. They are among the errors too.
    pub turned_away: u64,
}

impl Report {
    pub fn new(setup: Setup, disasters: Vec<Row>) -> Self {
        let kept = disasters
            .iter()
            .flat_map(Row::promises)
            .all(|(_, promise)| promise.kept);
        Self {
            kept,
            setup,
            disasters,
        }
    }
}

impl Row {
    pub fn sides(&self) -> impl Iterator<Item = (Side, &Outcome)> {
        let sides = [
            (Side::Stock, Some(&self.stock)),
            (Side::PlainPolicy, self.plain_policy.as_ref()),
            (Side::Cacheguard, Some(&self.cacheguard)),
            (Side::NoPolicy, self.no_policy.as_ref()),
        ];
        (sides.into_iter()).filter_map(|(side, outcome)| Some((side, outcome?)))
    }

    fn promises(&self) -> impl Iterator<Item = (Side, &Promise)> {
        let promises = [
            (Side::PlainPolicy, self.plain_policy_promise.as_ref()),
            (Side::Cacheguard, Some(&self.promise)),
            (Side::NoPolicy, self.no_policy_promise.as_ref()),
        ];
        (promises.into_iter()).filter_map(|(side, promise)| Some((side, promise?)))
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} products in {}, a pool of {}, {} ms added to each query, {}",
            HumanCount(self.products),
            self.database,
            self.pool,
            self.delay_ms,
            self.server
        )?;
        self.policy
            .iter()
            .try_for_each(|policy| write!(f, ", policy {policy:?}"))
    }
}

impl text::Report for Report {
    fn lines(&self) -> Vec<String> {
        let headings = [
            "||database|peak|peak a|wrong||p50|p99",
            "||queries|at once|second|answers|errors|ms|ms",
        ];
        let mut figures: Vec<Vec<String>> = headings
            .map(|line| line.split('|').map(str::to_owned).collect())
            .into();
        let mut results = Vec::new();
        for row in &self.disasters {
            let names = || iter::once(row.disaster.to_string()).chain(iter::repeat(String::new()));
            for (name, (side, outcome)) in names().zip(row.sides()) {
                figures.push([vec![name, side.to_string()], outcome.cells()].concat());
            }
            for (name, (side, promise)) in names().zip(row.promises()) {
                results.push(vec![
                    name,
                    side.to_string(),
                    if promise.kept { "kept" } else { "BROKEN" }.to_owned(),
                    format!("{}: {}", promise.target, promise.measured),
                ]);
            }
        }
        [table(&figures, 2), table(&results, 4)].join(&String::new())
    }
}

impl Outcome {
    fn cells(&self) -> Vec<String> {
        let counts = [
            self.queries,
            self.peak_concurrent_queries,
            self.peak_queries_per_second,
            self.wrong_answers,
            self.errors,
        ];
        let counts = counts.map(|count| HumanCount(count).to_string());
        let times = [self.p50_ms, self.p99_ms].map(|ms| format!("{ms:.1}"));
        counts.into_iter().chain(times).collect()
    }
}
