//! Recent load times: a smoothed figure for decisions, and a histogram for operators.
//!
//! The histogram forgets, which the crates for this do not: after a month of uptime, a lifetime
//! percentile would not show a database that has just turned slow.

/// Eight buckets to each doubling put a bucket's middle within 1/16 of any time in it.
const STEP_BITS: u32 = 3;
/// About four and a half hours. Longer loads are counted as this long.
const MAX_MS: u64 = (1 << 24) - 1;
const BUCKETS: usize = bucket(MAX_MS) + 1;
/// Counts are halved after this many loads, which leaves enough of them for a 99th percentile.
const HALF_LIFE_LOADS: u32 = 1024;
/// The weight of the newest load in the smoothed time, as in TCP's round-trip estimate.
const SMOOTHING: f64 = 1.0 / 8.0;

const fn bucket(ms: u64) -> usize {
    let shift = (ms | 1 << STEP_BITS).ilog2() - STEP_BITS;
    (shift << STEP_BITS) as usize + (ms >> shift) as usize
}

fn middle(bucket: usize) -> u64 {
    let shift = (bucket >> STEP_BITS).saturating_sub(1);
    let start = (bucket - (shift << STEP_BITS)) << shift;
    (start + (1 << shift) / 2) as u64
}

/// Holds at least one load.
#[derive(Clone, Debug)]
pub struct LoadTimes {
    counts: [u32; BUCKETS],
    since_halving: u32,
    smoothed: f64,
}

impl LoadTimes {
    pub fn starting_with(ms: u64) -> Self {
        let mut times = Self {
            counts: [0; BUCKETS],
            since_halving: 0,
            smoothed: ms.min(MAX_MS) as f64,
        };
        times.record(ms);
        times
    }

    pub fn record(&mut self, ms: u64) {
        if self.since_halving == HALF_LIFE_LOADS {
            self.counts.iter_mut().for_each(|count| *count /= 2);
            self.since_halving = 0;
        }
        self.since_halving += 1;
        let ms = ms.min(MAX_MS);
        self.counts[bucket(ms)] = self.counts[bucket(ms)].saturating_add(1);
        self.smoothed += (ms as f64 - self.smoothed) * SMOOTHING;
    }

    pub fn typical(&self) -> u64 {
        (self.smoothed + 0.5) as u64
    }

    pub fn percentile(&self, percent: u8) -> u64 {
        let rank = (self.loads() * u64::from(percent.min(100))).div_ceil(100);
        let mut seen = 0;
        let found = self.counts.iter().position(|&count| {
            seen += u64::from(count);
            seen >= rank.max(1)
        });
        found.map_or(MAX_MS, middle)
    }

    pub fn absorb(&mut self, other: &Self) {
        let weight = other.loads() as f64 / (self.loads() + other.loads()) as f64;
        self.smoothed += (other.smoothed - self.smoothed) * weight;
        for (ours, theirs) in self.counts.iter_mut().zip(other.counts) {
            *ours = ours.saturating_add(theirs);
        }
    }

    fn loads(&self) -> u64 {
        self.counts.iter().copied().map(u64::from).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_reported_within_a_sixteenth() {
        for ms in (0..5000).chain((5000..=MAX_MS).step_by(9973)) {
            let reported = LoadTimes::starting_with(ms).percentile(50);
            assert!(reported.abs_diff(ms) <= ms / 16, "{ms} became {reported}");
        }
        assert_eq!(LoadTimes::starting_with(u64::MAX).typical(), MAX_MS);
    }

    #[test]
    fn percentiles_tell_the_tail_from_the_middle() {
        let mut times = LoadTimes::starting_with(1000);
        (0..10).for_each(|_| times.record(100));
        (0..89).for_each(|_| times.record(5));
        let reported = [0, 50, 90, 99, 100].map(|percent| times.percentile(percent));
        assert_eq!(reported, [5, 5, 100, 100, 992]);
    }

    #[test]
    fn a_long_history_does_not_hide_a_database_that_turns_slow() {
        let mut times = LoadTimes::starting_with(2);
        (0..1_000_000).for_each(|_| times.record(2));
        (0..50).for_each(|_| times.record(200));
        assert_eq!((times.typical(), times.percentile(99)), (200, 200));
        (0..2000).for_each(|_| times.record(200));
        assert_eq!(times.percentile(50), 200);
    }
}
