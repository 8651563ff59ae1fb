//! One policy's statistics and alert level.
//!
//! A read only increments a counter. Closing a window takes the counters' growth since the last
//! one, judges it against the baseline and, if nothing is wrong, adds it to the baseline.

use super::baseline::{Baseline, Mix};
use super::load_times::LoadTimes;
use super::{Alert, Event, Level, Rates, Status};
use crate::engine::time::Ms;

#[derive(Clone, Debug, Default)]
pub struct Meter {
    statuses: [u64; Status::ALL.len()],
    events: [u64; Event::ALL.len()],
    /// `statuses` as they stood when the current window opened.
    opened_at: [u64; Status::ALL.len()],
    /// For how long the database has been at its limit in the current window.
    at_limit: Ms,
    last_window: Mix,
    baseline: Baseline,
    level: Level,
    /// What the last window came to by itself.
    last_level: Level,
    /// Allocated by the first load, so that an idle policy stays small.
    load_times: Option<Box<LoadTimes>>,
}

impl Meter {
    #[inline]
    pub fn count(&mut self, status: Status) {
        self.statuses[status as usize] += 1;
    }

    #[inline]
    pub fn note(&mut self, event: Event) {
        self.events[event as usize] += 1;
    }

    pub fn add(&mut self, event: Event, times: u64) {
        self.events[event as usize] += times;
    }

    pub fn note_at_limit(&mut self, span: Ms) {
        self.add(Event::AtLimitMs, span);
        self.at_limit += span;
    }

    /// Undoes a [`Self::note`] of the same command.
    pub fn undo(&mut self, event: Event) {
        self.events[event as usize] -= 1;
    }

    pub fn status(&self, status: Status) -> u64 {
        self.statuses[status as usize]
    }

    pub fn event(&self, event: Event) -> u64 {
        self.events[event as usize]
    }

    pub fn record_load(&mut self, ms: u64) {
        match &mut self.load_times {
            Some(times) => times.record(ms),
            None => self.load_times = Some(Box::new(LoadTimes::starting_with(ms))),
        }
    }

    /// The smoothed time of the last few loads.
    #[inline]
    pub fn typical_load(&self) -> Option<u64> {
        self.load_times.as_deref().map(LoadTimes::typical)
    }

    /// A percentile of the last few thousand loads.
    pub fn load_percentile(&self, percent: u8) -> Option<u64> {
        Some(self.load_times.as_ref()?.percentile(percent))
    }

    /// Ends an alert window, and reports a change of level. The level rises at once and falls
    /// after two calmer windows in a row, so that an attack in pulses is one alert.
    pub fn close_window(&mut self, length: Ms, campaign: bool) -> Option<Alert> {
        let window = self.open_window();
        self.opened_at = self.statuses;
        self.last_window = window;

        let comparison = self.baseline.judge(window);
        let at_limit = (std::mem::take(&mut self.at_limit) as f64 / length as f64).min(1.0);
        let judged = comparison.level(campaign).max(level_at_limit(at_limit));
        let previous = self.level;
        self.level = judged.max(self.last_level);
        self.last_level = judged;
        let alert = (self.level != previous).then(|| Alert {
            level: self.level,
            previous,
            campaign,
            reads: window.reads() as u64,
            miss_multiple: comparison.misses.multiple,
            null_multiple: comparison.nulls.multiple,
            at_limit,
            rates: self.rates(),
        });
        // What only a campaign allows is not learned: it would hide alerts after the campaign.
        if self.level == Level::Normal && comparison.level(false) == Level::Normal {
            self.baseline.learn(window);
        }
        alert
    }

    pub fn level(&self) -> Level {
        self.level
    }

    /// The rates of the last whole window or, if it had no reads, of the current one so far.
    pub fn rates(&self) -> Rates {
        let window = if self.last_window.reads() > 0.0 {
            self.last_window
        } else {
            self.open_window()
        };
        let usual = self.baseline.usual();
        Rates {
            hit_rate: window.hit_rate(),
            null_ratio: window.null_ratio(),
            baseline_hit_rate: usual.and_then(Mix::hit_rate),
            baseline_null_ratio: usual.and_then(Mix::null_ratio),
        }
    }

    /// Adds another meter to this one. Rates are weighted by traffic, and the worse level wins.
    pub fn absorb(&mut self, other: &Self) {
        add(&mut self.statuses, &other.statuses);
        add(&mut self.events, &other.events);
        add(&mut self.opened_at, &other.opened_at);
        self.last_window = self.last_window + other.last_window;
        self.baseline.absorb(&other.baseline);
        self.level = self.level.max(other.level);
        self.last_level = self.last_level.max(other.last_level);
        match (&mut self.load_times, &other.load_times) {
            (Some(ours), Some(theirs)) => ours.absorb(theirs),
            (Some(_), None) => {}
            (None, theirs) => self.load_times = theirs.clone(),
        }
    }

    /// What totals keep of a deleted policy: its counts and load times.
    pub fn retire(self) -> Self {
        Self {
            statuses: self.statuses,
            events: self.events,
            opened_at: self.statuses,
            load_times: self.load_times,
            ..Self::default()
        }
    }

    fn open_window(&self) -> Mix {
        Mix::of(|status| self.status(status) - self.opened_at[status as usize])
    }
}

/// Needs no baseline: `share` is that of the window for which the database was at its limit.
fn level_at_limit(share: f64) -> Level {
    match share {
        0.5.. => Level::Investigate,
        0.1.. => Level::Watch,
        _ => Level::Normal,
    }
}

fn add(totals: &mut [u64], counts: &[u64]) {
    for (total, count) in totals.iter_mut().zip(counts) {
        *total += count;
    }
}

#[cfg(test)]
mod tests;
