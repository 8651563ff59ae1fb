//! Finds the most-read keys at almost no cost to a read.
//!
//! While there are few reads, every one is counted. As they grow, reads are sampled at random gaps
//! (fixed ones would fall in step with a client's loop) and each sample stands for the mean gap.

use fastrand::Rng;

use super::tally::{History, SLICES, Tally};

/// Half a second, so that the newest two slices lie within the last second, and all of them
/// span eight: long enough to gather some samples of a key at the default `HOT`.
const SLICE_MS: u64 = 500;
/// Holds on to a key that has about one read in 10,000, in a quarter of a megabyte.
const SLOTS: usize = 1024;
const NAME_BYTES: usize = 128;
/// The mean gap grows with the square of how many times this many reads a slice has. So counts are
/// exact under 600 reads a second, and the gap is at its widest by 3,600. A sample costs as much as
/// two whole hits do in the module, so the rates between are best kept few.
const READS_PER_STEP: u32 = 300;
/// Wider gaps would save only a few instructions a read, and would blur the rates.
const MAX_GAP: u32 = 32;
/// A sampled count is believed once it is this many standard deviations from 0: nine samples.
const SURE_DEVIATIONS: u64 = 3;

pub struct HotKeys {
    /// Reads to pass over before the next sample.
    countdown: u32,
    /// The mean of the gap that the countdown was drawn from.
    gap: u32,
    reads_this_slice: u32,
    reads_last_slice: u32,
    rng: Rng,
    tally: Tally,
}

impl HotKeys {
    pub fn new(seed: u64) -> Self {
        Self {
            countdown: 0,
            gap: 1,
            reads_this_slice: 0,
            reads_last_slice: 0,
            rng: Rng::with_seed(seed),
            tally: Tally::new(seed, SLOTS, NAME_BYTES, SLICE_MS),
        }
    }

    /// Called on every read: whether to [`sample`](Self::sample) this one.
    #[inline]
    pub fn due(&mut self) -> bool {
        let due = self.countdown == 0;
        if !due {
            self.countdown -= 1;
        }
        due
    }

    /// Counts a read that was due. True if the key has just reached `threshold` reads a second;
    /// it must fall under half of that before it can turn hot again.
    pub fn sample(&mut self, now: u64, db: i32, key: &[u8], threshold: u64) -> bool {
        let (history, weight) = self.add(now, db, key);
        let was_hot = history.flagged;
        // Whether a hot key has cooled is asked only at its first sample in each slice.
        if !was_hot || history.counts[0] == weight {
            history.flagged = hot(history, now, threshold);
        }
        history.flagged && !was_hot
    }

    /// Counts a read that was due, and leaves it to a later one to find that the key has turned hot.
    pub fn count(&mut self, now: u64, db: i32, key: &[u8]) {
        self.add(now, db, key);
    }

    /// Gives the key's history, and how many reads this one stands for.
    fn add(&mut self, now: u64, db: i32, key: &[u8]) -> (&mut History, u32) {
        self.tick(now);
        let weight = self.gap;
        self.reads_this_slice = self.reads_this_slice.saturating_add(weight);
        self.draw_gap();
        (self.tally.add(db, key, weight), weight)
    }

    pub fn is_hot(&self, now: u64, db: i32, key: &[u8], threshold: u64) -> bool {
        let history = self.tally.get(now, db, key);
        history.is_some_and(|history| hot(&history, now, threshold))
    }

    /// The `n` most-read keys with their reads a second. Long names are cut.
    pub fn top(&self, now: u64, n: usize) -> Vec<(Vec<u8>, u64)> {
        self.tally.top(now, n, |history| rate(history, now))
    }

    /// Lets time pass, so that counting is exact again when a burst is over.
    #[inline]
    pub fn tick(&mut self, now: u64) {
        let slices = self.tally.advance(now);
        if slices > 0 {
            let reads = std::mem::take(&mut self.reads_this_slice);
            self.reads_last_slice = if slices == 1 { reads } else { 0 };
            self.draw_gap();
        }
    }

    fn draw_gap(&mut self) {
        let reads = self.reads_this_slice.max(self.reads_last_slice);
        let steps = reads / READS_PER_STEP;
        self.gap = steps.saturating_pow(2).saturating_add(1).min(MAX_GAP);
        self.countdown = self.rng.u32(0..2 * self.gap - 1);
    }
}

fn hot(history: &History, now: u64, threshold: u64) -> bool {
    if history.flagged {
        rate(history, now) >= threshold.div_ceil(2)
    } else {
        // No rate exceeds the total, which spares most samples the arithmetic.
        history.total() >= threshold && is_sure(history) && rate(history, now) >= threshold
    }
}

fn is_sure(history: &History) -> bool {
    let variance: u64 = history.variances.iter().copied().map(u64::from).sum();
    history.total().saturating_pow(2) >= SURE_DEVIATIONS.pow(2) * variance
}

/// Reads a second: the average since the key's oldest remembered read, or what it surely had in
/// the last second if that is more.
fn rate(history: &History, now: u64) -> u64 {
    // A few samples say nothing of when the reads began.
    let oldest = history.counts.iter().rposition(|&count| count > 0);
    let whole_slices = oldest.filter(|_| is_sure(history)).unwrap_or(SLICES - 1);
    let span_ms = (whole_slices as u64 * SLICE_MS + now % SLICE_MS).max(1000);
    // A key that was read at all shows as at least 1.
    let average = (history.total() * 1000 / span_ms).max(history.total().min(1));

    let last_second = |series: &[u32; SLICES]| u64::from(series[0]) + u64::from(series[1]);
    let doubt = SURE_DEVIATIONS * last_second(&history.variances).isqrt();
    average.max(last_second(&history.counts).saturating_sub(doubt))
}

#[cfg(test)]
mod tests;
