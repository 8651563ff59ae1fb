//! What the engine tells operators, and what they can tell it about callers.

use super::policy::{PolicyId, show_prefix};
use super::time::{Clock, Ms, Now};
use super::watch::{Bans, Meter};
use super::{Answer, Engine};

/// The figures of one policy, or of all together.
#[derive(Default)]
pub struct Report {
    pub meter: Meter,
    pub loads: u64,
    pub waiters: u64,
}

impl Engine {
    /// Records a reader's final answer.
    pub(super) fn count(
        &mut self,
        clock: &impl Clock,
        policy: PolicyId,
        caller: Option<&[u8]>,
        answer: Answer,
    ) {
        self.scopes[policy].meter.count(answer.status());
        if let (Some(caller), Answer::Null | Answer::Reject(_)) = (caller, answer) {
            self.suspects.note(clock.mono(), caller);
        }
    }

    pub(super) fn close_windows(&mut self, now: Now) -> Vec<String> {
        let start = *self.window_start.get_or_insert(now.mono);
        let window = self.config.settings.alert_window_seconds * 1000;
        if now.mono < start + window {
            return Vec::new();
        }
        // Windows keep their rhythm though ticks come late, unless a whole one was missed.
        self.window_start = Some(if now.mono < start + 2 * window {
            start + window
        } else {
            now.mono
        });
        let alerts = self.scopes.iter_mut().filter_map(|scope| {
            let alert = scope
                .meter
                .close_window(scope.policy.in_campaign(now.unix))?;
            Some(alert.json(show_prefix(&scope.prefix)))
        });
        alerts.collect()
    }

    /// `None` if no policy has exactly this prefix.
    pub fn report(&self, prefix: &[u8]) -> Option<Report> {
        let scope = &self.scopes[self.scopes.exactly(prefix)?];
        Some(Report {
            meter: scope.meter.clone(),
            loads: scope.loads,
            waiters: scope.waiters,
        })
    }

    pub fn total_report(&self) -> Report {
        let mut total = Report::default();
        total.meter.absorb(&self.retired);
        for scope in self.scopes.iter() {
            total.meter.absorb(&scope.meter);
            total.loads += scope.loads;
            total.waiters += scope.waiters;
        }
        total
    }

    pub fn open_flights(&self) -> usize {
        self.flights.len()
    }

    /// How many entries the tables about keys, tokens and waiters hold. An idle engine has none.
    pub fn records(&self) -> usize {
        let ceilings = self.scopes.iter().map(|scope| scope.ceiling.records());
        let notes = self.backoffs.len() + self.holds.len() + self.lulls.len();
        self.flights.records() + ceilings.sum::<usize>() + notes
    }

    pub fn hot_keys(&self, now: Ms, count: usize) -> Vec<(Vec<u8>, u64)> {
        self.hot.top(now, count)
    }

    pub fn suspects(&self, now: Ms, count: usize) -> Vec<(Vec<u8>, u64)> {
        self.suspects.top(now, count)
    }

    pub fn bans(&mut self) -> &mut Bans {
        &mut self.bans
    }
}
