//! What a policy's traffic is usually like, and how far one window departs from it.

use std::ops::Add;

use super::{Level, Status};

/// With fewer reads a window's mix is mostly chance, so it is neither judged nor learned.
const MIN_READS: f64 = 100.0;
/// Windows to learn before the first is judged.
const WARM_UP_WINDOWS: u8 = 5;
/// Each window moves the baseline by one part in this many: five minutes at the default window.
const MEMORY_WINDOWS: u8 = 30;
/// The least baseline, per hit. Without it a cache that never misses would alert on a handful.
const FLOOR: f64 = 0.01;
/// Ratios assume at least this hit rate, so that they stay finite and independent of volume.
const MIN_HIT_RATE: f64 = 0.01;
/// An excess over the baseline is put down to chance until it passes both this many reads and
/// this many standard deviations. Near `MIN_READS`, chance alone would triple a ratio daily.
const CHANCE_READS: f64 = 10.0;
const CHANCE_DEVIATIONS: f64 = 4.0;
/// The multiples of the baseline past which the level is `watch` and `investigate`.
const USUAL_MULTIPLES: [f64; 2] = [3.0, 5.0];
const CAMPAIGN_MULTIPLES: [f64; 2] = [10.0, 50.0];

/// The reads of one window, by kind.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mix {
    hits: f64,
    misses: f64,
    nulls: f64,
}

impl Mix {
    pub fn of(count: impl Fn(Status) -> u64) -> Self {
        let mut mix = Self::default();
        for status in Status::ALL {
            *match status {
                Status::Hit | Status::Stale | Status::Refresh => &mut mix.hits,
                Status::Load | Status::Busy | Status::Failed => &mut mix.misses,
                Status::Null | Status::Reject => &mut mix.nulls,
            } += count(status) as f64;
        }
        mix
    }

    pub fn reads(self) -> f64 {
        self.hits + self.misses + self.nulls
    }

    pub fn hit_rate(self) -> Option<f64> {
        self.share(self.hits)
    }

    pub fn null_ratio(self) -> Option<f64> {
        self.share(self.nulls)
    }

    fn share(self, part: f64) -> Option<f64> {
        (self.reads() > 0.0).then(|| part / self.reads())
    }

    fn per_hit(self, part: f64) -> f64 {
        part / self.hits.max(self.reads() * MIN_HIT_RATE).max(1.0)
    }

    /// The same shares of another number of reads.
    fn scaled_to(self, reads: f64) -> Self {
        let scale = |part: f64| self.share(part).unwrap_or(0.0) * reads;
        Self {
            hits: scale(self.hits),
            misses: scale(self.misses),
            nulls: scale(self.nulls),
        }
    }
}

impl Add for Mix {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            hits: self.hits + other.hits,
            misses: self.misses + other.misses,
            nulls: self.nulls + other.nulls,
        }
    }
}

/// One kind of read in a window, held against its baseline.
#[derive(Clone, Copy, Default)]
pub struct Departure {
    pub multiple: f64,
    beyond_chance: bool,
}

impl Departure {
    fn measure(window: Mix, usual: Mix, part: fn(Mix) -> f64) -> Self {
        let usual_per_hit = usual.per_hit(part(usual)).max(FLOOR);
        // The binomial spread of this kind among itself and the hits.
        let chance = usual_per_hit / (1.0 + usual_per_hit);
        let expected = (part(window) + window.hits) * chance;
        let spread = CHANCE_DEVIATIONS * (expected * (1.0 - chance)).sqrt();
        Self {
            multiple: window.per_hit(part(window)) / usual_per_hit,
            beyond_chance: window.reads() >= MIN_READS
                && part(window) - expected > spread.max(CHANCE_READS),
        }
    }

    fn level(self, [watch, investigate]: [f64; 2]) -> Level {
        if !self.beyond_chance || self.multiple <= watch {
            Level::Normal
        } else if self.multiple <= investigate {
            Level::Watch
        } else {
            Level::Investigate
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Comparison {
    pub misses: Departure,
    pub nulls: Departure,
}

impl Comparison {
    pub fn level(self, campaign: bool) -> Level {
        let multiples = if campaign {
            CAMPAIGN_MULTIPLES
        } else {
            USUAL_MULTIPLES
        };
        self.misses
            .level(multiples)
            .max(self.nulls.level(multiples))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Baseline {
    /// A typical window. Its volume matters only as a weight among other policies.
    usual: Mix,
    windows: u8,
}

impl Baseline {
    /// A typical window, once enough have been learned.
    pub fn usual(&self) -> Option<Mix> {
        (self.windows >= WARM_UP_WINDOWS).then_some(self.usual)
    }

    pub fn judge(&self, window: Mix) -> Comparison {
        self.usual()
            .map_or_else(Comparison::default, |usual| Comparison {
                misses: Departure::measure(window, usual, |mix| mix.misses),
                nulls: Departure::measure(window, usual, |mix| mix.nulls),
            })
    }

    /// Every window has the same weight, so that one crowded window cannot carry the baseline.
    pub fn learn(&mut self, window: Mix) {
        if window.reads() < MIN_READS {
            return;
        }
        self.windows = (self.windows + 1).min(MEMORY_WINDOWS);
        let weight = 1.0 / f64::from(self.windows);
        let reads = self.usual.reads() * (1.0 - weight) + window.reads() * weight;
        self.usual =
            self.usual.scaled_to(reads * (1.0 - weight)) + window.scaled_to(reads * weight);
    }

    pub fn absorb(&mut self, other: &Self) {
        if let Some(theirs) = other.usual() {
            self.usual = self.usual().unwrap_or_default() + theirs;
            self.windows = self.windows.max(other.windows);
        }
    }
}
