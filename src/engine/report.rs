//! What the engine tells operators.

use super::budget::Usage;
use super::ceiling::CeilingIndex;
use super::followers::FollowerReport;
use super::policy::PolicyId;
use super::time::Ms;
use super::watch::{Event, Meter};
use super::{Engine, LoadInfo};

/// The figures of one policy, or of all together.
#[derive(Default)]
pub struct Report {
    pub meter: Meter,
    pub loads: u64,
    pub waiters: u64,
    pub places: u64,
    pub max_places: u64,
    /// For one policy with a ceiling: the prefix that sets its `MAXLOADS` or `POOL`, or its own
    /// while its default ceiling is in use.
    pub ceiling: Option<Box<[u8]>>,
    /// For the totals: the figures that belong to no policy, with their names.
    pub of_node: Vec<(&'static str, u64)>,
}

impl Engine {
    /// `None` if no policy has exactly this prefix.
    pub fn report(&self, prefix: &[u8]) -> Option<Report> {
        let id = self.policies.exactly(prefix)?;
        let rules = &self.policies[id].policy;
        let mut report = Report {
            meter: self.policies[id].meter.clone(),
            ceiling: (rules.ceiling != CeilingIndex::NONE)
                .then(|| self.policies[rules.ceiling_owner].prefix.clone()),
            ..Report::default()
        };
        (report.places, report.max_places) = match rules.has_default_ceiling {
            true => self.flights.default_places(Some(id)),
            false => self.flights.places(rules.ceiling),
        };
        if rules.has_default_ceiling && report.max_places > 0 {
            report.ceiling = Some(prefix.into());
        }
        self.add_counts(&mut report, id);
        Some(report)
    }

    pub fn report_followers(&self, now: Ms) -> FollowerReport {
        self.followers.report(now)
    }

    pub fn total_report(&self) -> Report {
        let mut total = Report {
            of_node: vec![
                ("invalidations", self.invalidations),
                ("tagged_values", self.tags.index.values()),
                ("unconfirmed", self.doubts.keys()),
                ("inboxes", self.inboxes.len() as u64),
                ("local_copies", self.copies.len() as u64),
            ],
            ..Report::default()
        };
        total.meter.absorb(&self.traffic.retired);
        for (id, state) in self.policies.iter() {
            total.meter.absorb(&state.meter);
            self.add_counts(&mut total, id);
        }
        (total.places, total.max_places) = self.flights.default_places(None);
        for ceiling in (0..self.policies.ceilings().len()).map(CeilingIndex::new) {
            let (places, max_places) = self.flights.places(ceiling);
            total.places += places;
            total.max_places += max_places;
        }
        total
    }

    fn add_counts(&self, report: &mut Report, policy: PolicyId) {
        let counts = self.flights.counts(policy);
        report.loads += counts.loads;
        report.waiters += counts.waiters;
        report.meter.add(Event::LeaseLapsed, counts.leases_lapsed);
    }

    pub fn open_flights(&self) -> usize {
        self.flights.len()
    }

    /// `CG.LOADS`.
    pub fn oldest_loads(&self, now: Ms, prefix: &[u8], count: usize) -> Vec<LoadInfo> {
        self.flights.oldest_loads(now, prefix, count)
    }

    /// What is charged to the budget.
    pub fn usage(&self) -> &Usage {
        &self.budget.usage
    }

    pub fn budget_bytes(&self) -> u64 {
        self.budget.limit
    }

    /// How many entries the tables about keys, tokens and waiters hold. An idle engine has none.
    pub fn records(&self) -> usize {
        self.flights.records()
            + self.inboxes.len()
            + self.copies.len()
            + self.backoffs.len()
            + self.passes.len()
            + self.changes.records()
            + self.doubts.records()
            + self.plain.records()
            + self.lifetimes.records()
            + self.tags.records()
    }

    pub fn hot_keys(&self, now: Ms, count: usize) -> Vec<(Vec<u8>, u64)> {
        self.traffic.hot.top(now, count)
    }

    pub fn suspects(&self, now: Ms, count: usize) -> Vec<(Vec<u8>, u64)> {
        self.traffic.suspects.top(now, count)
    }
}
