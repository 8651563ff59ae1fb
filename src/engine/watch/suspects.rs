//! The callers that have lately asked most often for what does not exist.

use super::MAX_CALLER_BYTES;
use super::tally::{History, Tally};

/// The table's sixteen slices then span a minute, and up to four seconds more.
const SLICE_MS: u64 = 4000;
/// Holds on to a caller with about one in a hundred of the answers, however many others there are.
const PLACES: usize = 256;

pub struct Suspects {
    tally: Tally,
}

impl Suspects {
    pub fn new(seed: u64) -> Self {
        // Names are kept whole, so that one can be passed on to a ban.
        let tally = Tally::new(seed, PLACES, MAX_CALLER_BYTES, SLICE_MS);
        Self { tally }
    }

    /// Counts one `null` or `reject` answer.
    pub fn note(&mut self, now: u64, caller: &[u8]) {
        self.tally.advance(now);
        self.tally.add(0, caller, 1);
    }

    /// The `n` callers with the most such answers in the last minute. No count is too high.
    pub fn top(&self, now: u64, n: usize) -> Vec<(Vec<u8>, u64)> {
        self.tally.top(now, n, History::total)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_are_exact_for_a_minute_and_then_go() {
        let mut suspects = Suspects::new(1);
        let long = vec![0xff; MAX_CALLER_BYTES];
        (0..300).for_each(|_| suspects.note(3999, &long));
        (0..7).for_each(|_| suspects.note(30_000, b"bob"));
        let bob = (b"bob".to_vec(), 7);
        assert_eq!(suspects.top(63_999, 9), [(long, 300), bob.clone()]);
        assert_eq!(suspects.top(64_000, 9), [bob]);
        assert_eq!(suspects.top(95_000, 9), []);
    }

    #[test]
    fn a_flood_of_callers_neither_hides_a_scraper_nor_smears_anyone() {
        let mut suspects = Suspects::new(2);
        for n in 0..500_000_u64 {
            suspects.note(n / 10, &n.to_be_bytes());
            if n >= 100_000 && n % 100 == 0 {
                suspects.note(n / 10, b"scraper");
            }
        }
        let top = suspects.top(50_000, usize::MAX);
        assert_eq!((&top[0].0[..], top.len()), (&b"scraper"[..], PLACES));
        assert!((3990..=4000).contains(&top[0].1), "{}", top[0].1);
        assert!(top[1..].iter().all(|(_, count)| *count == 1));
    }
}
