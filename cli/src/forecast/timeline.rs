//! How many keys expire in each coming second, and whether that makes an avalanche.

use std::collections::BTreeMap;

use serde::Serialize;

/// Under steady traffic each later second has fewer expiries. A second with this many times the
/// average before it comes from keys that were written together.
const PEAK_MULTIPLE: u64 = 5;
/// Any database can take fewer queries a second than this.
const MIN_PEAK: u64 = 100;
/// Bar widths, in seconds, that are round times.
const STEPS: [u64; 15] = [
    1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200,
];
const DAY: u64 = 86_400;

#[derive(Default)]
pub struct Timeline(BTreeMap<u64, u64>);

#[derive(Serialize, Debug, PartialEq)]
pub struct Bucket {
    pub from_seconds: u64,
    pub until_seconds: u64,
    pub keys: u64,
    /// The keys of its busiest second.
    pub peak_per_second: u64,
}

impl Timeline {
    pub fn add(&mut self, second: u64) {
        *self.0.entry(second).or_default() += 1;
    }

    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    fn bucket(&self, from_seconds: u64, until_seconds: u64) -> Bucket {
        let counts = || {
            self.0
                .range(from_seconds..until_seconds)
                .map(|(_, keys)| *keys)
        };
        Bucket {
            from_seconds,
            until_seconds,
            keys: counts().sum(),
            peak_per_second: counts().max().unwrap_or(0),
        }
    }

    /// The second by which 99% have expired: a few very long TTLs must not set the scale.
    pub fn horizon(&self) -> u64 {
        let (total, mut seen) = (self.total(), 0);
        let last = self.0.iter().find(|(_, keys)| {
            seen += **keys;
            seen * 100 >= total * 99
        });
        last.map_or(0, |(second, _)| second + 1)
    }

    /// At most `bars` buckets of a round width that reach the horizon.
    pub fn histogram(&self, horizon: u64, bars: u64) -> Vec<Bucket> {
        let least = horizon.div_ceil(bars);
        let step = STEPS.into_iter().find(|step| *step >= least);
        let step = step.unwrap_or(least.next_multiple_of(DAY));
        let buckets = (0..horizon.div_ceil(step)).map(|n| self.bucket(n * step, (n + 1) * step));
        buckets.collect()
    }

    /// The burst around the busiest second that is past `limit`, or with no limit, that is far
    /// above the average before it.
    pub fn avalanche(&self, limit: Option<u64>) -> Option<Bucket> {
        let mut before = 0;
        let seconds = self.0.iter().map(|(second, keys)| (*second, *keys));
        let too_busy = seconds.filter(|&(second, keys)| {
            let is_peak = keys >= MIN_PEAK && keys.saturating_mul(second) > PEAK_MULTIPLE * before;
            before += keys;
            limit.map_or(is_peak, |limit| keys > limit)
        });
        let (peak_second, peak) =
            too_busy.max_by_key(|&(second, keys)| (keys, u64::MAX - second))?;
        // The burst lasts while the rate stays above a quarter of its peak.
        let is_high = |second: &u64| self.0.get(second).is_some_and(|keys| keys * 4 >= peak);
        let from = (0..=peak_second).rev().take_while(is_high).last()?;
        let last = (peak_second..).take_while(is_high).last()?;
        Some(self.bucket(from, last + 1))
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use super::*;

    fn timeline(bursts: &[(Range<u64>, u64)]) -> Timeline {
        let mut timeline = Timeline::default();
        for (seconds, rate) in bursts {
            for second in seconds.clone() {
                (0..*rate).for_each(|_| timeline.add(second));
            }
        }
        timeline
    }

    #[test]
    fn steady_expiry_is_no_avalanche_however_heavy_and_with_one_very_long_ttl() {
        let steady = timeline(&[(0..300, 500), (2_000_000..2_000_001, 1)]);
        assert_eq!(steady.avalanche(None), None);
        assert_eq!(steady.horizon(), 298);
    }

    #[test]
    fn keys_written_together_stand_out_from_steady_expiry() {
        let burst = timeline(&[(0..600, 50), (400..403, 1000)])
            .avalanche(None)
            .unwrap();
        assert_eq!((burst.from_seconds, burst.until_seconds), (400, 403));
        assert_eq!((burst.keys, burst.peak_per_second), (3150, 1050));
    }

    #[test]
    fn a_limit_replaces_the_default_rule_whether_higher_or_lower() {
        let small = timeline(&[(60..62, 50)]);
        assert_eq!(small.avalanche(None), None);
        assert_eq!(small.avalanche(Some(49)).unwrap().keys, 100);
        assert_eq!(timeline(&[(60..62, 500)]).avalanche(Some(500)), None);
    }

    #[test]
    fn bars_have_a_round_width_and_hold_every_key_up_to_the_horizon() {
        let bars = timeline(&[(0..3500, 1)]).histogram(3500, 20);
        assert_eq!((bars.len(), bars[0].until_seconds), (12, 300));
        assert_eq!(bars.iter().map(|bar| bar.keys).sum::<u64>(), 3500);
    }
}
