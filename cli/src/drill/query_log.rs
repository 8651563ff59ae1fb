//! Records the database's queries. A query counts from when it is asked, so one that waits for a
//! pooled connection is load too: otherwise the pool's size would hide every peak.

use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

/// The timeline's step: fine enough to show a stampede's shape.
pub const STEP: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct QueryLog(Mutex<Queries>);

#[derive(Default)]
struct Queries {
    /// When each query was asked, in order, from the start of the run.
    asked: Vec<Duration>,
    open: u64,
    peak_open: u64,
}

/// A query is open until this is dropped.
pub struct OpenQuery<'a>(&'a QueryLog);

impl Drop for OpenQuery<'_> {
    fn drop(&mut self) {
        self.0.queries().open -= 1;
    }
}

impl QueryLog {
    pub fn ask(&self, now: Duration) -> OpenQuery<'_> {
        let mut queries = self.queries();
        queries.asked.push(now);
        queries.open += 1;
        queries.peak_open = queries.peak_open.max(queries.open);
        OpenQuery(self)
    }

    pub fn count(&self) -> u64 {
        self.queries().asked.len() as u64
    }

    pub fn peak_concurrent(&self) -> u64 {
        self.queries().peak_open
    }

    /// The most queries in any one second, wherever that second begins.
    pub fn peak_per_second(&self) -> u64 {
        let asked = &self.queries().asked;
        let in_second_from = |(index, &start): (usize, &Duration)| {
            asked[index..].partition_point(|&time| time < start + Duration::from_secs(1))
        };
        asked
            .iter()
            .enumerate()
            .map(in_second_from)
            .max()
            .unwrap_or(0) as u64
    }

    /// Queries asked in each step up to `now`.
    pub fn timeline(&self, now: Duration) -> Vec<u64> {
        let step_of = |time: Duration| (time.as_nanos() / STEP.as_nanos()) as usize;
        let mut steps = vec![0; step_of(now) + 1];
        for &time in &self.queries().asked {
            steps[step_of(time)] += 1;
        }
        steps
    }

    fn queries(&self) -> MutexGuard<'_, Queries> {
        self.0.lock().expect("no panic")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked_at(times: &[u64]) -> QueryLog {
        let log = QueryLog::default();
        for &ms in times {
            log.ask(Duration::from_millis(ms));
        }
        log
    }

    #[test]
    fn a_peak_that_straddles_two_clock_seconds_counts_whole() {
        assert_eq!(
            asked_at(&[0, 900, 950, 1_050, 1_100, 1_900]).peak_per_second(),
            4
        );
        assert_eq!(asked_at(&[]).peak_per_second(), 0);
    }

    #[test]
    fn the_timeline_holds_every_query_and_the_quiet_end() {
        let timeline = asked_at(&[0, 99, 100, 350]).timeline(Duration::from_millis(520));
        assert_eq!(timeline, [2, 1, 0, 1, 0, 0]);
    }

    #[test]
    fn a_query_is_concurrent_until_it_is_answered() {
        let log = QueryLog::default();
        let both = (log.ask(Duration::ZERO), log.ask(Duration::ZERO));
        drop(both);
        log.ask(Duration::ZERO);
        assert_eq!((log.count(), log.peak_concurrent()), (3, 2));
    }
}
