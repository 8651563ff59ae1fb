//! What `top` shows at one moment. These types are also its JSON.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::stats::{Level, Places};

/// Hot keys, suspects and loads that are shown.
pub const RANKED: usize = 10;

#[derive(Default, Serialize)]
pub struct Frame {
    /// The primaries that answered.
    pub nodes: usize,
    pub replicas: usize,
    #[serde(flatten)]
    pub totals: Totals,
    pub policies: Vec<Row>,
    pub ceilings: Vec<Ceiling>,
    pub oldest_loads: Vec<Load>,
    pub hot_keys: Vec<HotKey>,
    pub suspects: Vec<Suspect>,
    pub errors: Vec<String>,
}

/// Over the primaries. A figure is `None` if none of them answered.
#[derive(Default, Serialize)]
pub struct Totals {
    /// Of the primary that uses the largest share of its budget.
    pub tracking_bytes: Option<u64>,
    pub max_tracking_bytes: Option<u64>,
    pub tagged_values: Option<u64>,
    /// Keys known to be unconfirmed. There may be more.
    pub unconfirmed: Option<u64>,
    /// Each call counts once, on the primary that took it.
    pub invalidations_per_second: Option<f64>,
    /// `None` if no primary knows a follower.
    pub following: Option<Following>,
}

/// Every primary hears of every follower, so each figure is the highest of any primary.
#[derive(Serialize)]
pub struct Following {
    pub lag_ms: u64,
    pub is_behind: bool,
    pub changes_per_second: f64,
    pub gaps: u64,
}

#[derive(Default, Serialize)]
pub struct Row {
    pub prefix: String,
    /// The worst of any node.
    pub level: Level,
    /// At least half of the loads that ended most recently failed.
    pub failing: bool,
    /// Reads by status, and the other counters that are shown.
    pub per_second: BTreeMap<&'static str, f64>,
    pub reads_per_second: f64,
    /// The share of reads that got a value.
    pub hit_rate: Option<f64>,
    pub loads: u64,
    /// The size of its ceiling over all primaries, or 0 for none. Other policies may share it.
    pub max_loads: u64,
    pub ceiling: Option<String>,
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

#[derive(Default, Serialize)]
pub struct Ceiling {
    pub name: String,
    /// Over all primaries.
    #[serde(flatten)]
    pub total: Places,
    /// The primaries whose share is used up. Readers queue there, even if others have places.
    pub full_nodes: usize,
    pub shed_per_second: f64,
    /// It is automatic, and has been full since the last frame because the database can do no more.
    pub at_limit: bool,
}

#[derive(Serialize)]
pub struct Load {
    pub key: String,
    pub node: String,
    pub age_ms: u64,
    pub lease_ms_left: u64,
    pub waiters: u64,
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
