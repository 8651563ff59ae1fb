//! What cacheguard must achieve in each disaster.

use indicatif::HumanCount;
use serde::Serialize;

use super::cache::Side;
use super::disasters::sql_change::SECONDS_TO_FOLLOW;
use super::disasters::{Disaster, MAX_LOADS, PAGE_MAX_LOADS, RECONFIRMING_LOADS, SECONDS_AFTER};
use super::report::Outcome;
use super::size::Size;

/// Pauses that double from 100 ms allow six tries in five seconds. A fixed 100 ms would allow 50.
const MOST_TRIES_PER_KEY: u64 = 10;

#[derive(Serialize)]
pub struct Promise {
    pub target: String,
    pub measured: String,
    pub kept: bool,
}

/// Besides its own target, every promise needs every reader to get a right answer. The
/// exceptions are a cold page that is turned away while the database is slow, a read that finds the
/// server down, and a plain reader whose own query fails.
pub fn check(
    disaster: Disaster,
    side: Side,
    size: &Size,
    stock: &Outcome,
    guarded: &Outcome,
) -> Promise {
    let ratio = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
    let slow = guarded.slow_database.unwrap_or_default();
    let restart = guarded.restart.unwrap_or_default();
    let (target, mut measured, met) = match disaster {
        Disaster::Breakdown => (
            "exactly 1 query".to_owned(),
            HumanCount(guarded.queries).to_string(),
            guarded.queries == 1,
        ),
        Disaster::Penetration => (
            "under 1% reach the database".to_owned(),
            format!("{:.2}%", 100.0 * ratio(guarded.queries, guarded.reads)),
            guarded.queries * 100 < guarded.reads,
        ),
        Disaster::Avalanche => {
            let times = ratio(
                stock.peak_queries_per_second,
                guarded.peak_queries_per_second,
            );
            (
                "peak queries a second at least 5 times lower".to_owned(),
                // Rounded down, so that a near miss does not read as 5.0.
                format!("{:.1} times", (times * 10.0).floor() / 10.0),
                times >= 5.0,
            )
        }
        Disaster::Race => (
            "0 stale values left in the cache".to_owned(),
            HumanCount(guarded.wrong_answers).to_string(),
            guarded.wrong_answers == 0,
        ),
        // The ceiling's number depends on the machine, so it is shown and not judged.
        Disaster::ColdStart if side == Side::NoPolicy => (
            "each key loaded once, every reader answered".to_owned(),
            format!(
                "{} queries, at most {} at once",
                HumanCount(guarded.queries),
                HumanCount(guarded.peak_concurrent_queries)
            ),
            guarded.queries <= size.cold_keys,
        ),
        Disaster::ColdStart => (
            format!("at most {MAX_LOADS} queries at once, every reader answered"),
            HumanCount(guarded.peak_concurrent_queries).to_string(),
            guarded.peak_concurrent_queries <= MAX_LOADS,
        ),
        Disaster::Outage if side == Side::PlainPolicy => (
            format!("at most {MOST_TRIES_PER_KEY} tries a key, and only those reads fail"),
            format!(
                "{:.1} tries",
                ratio(guarded.failed_queries, size.outage_keys)
            ),
            guarded.failed_queries <= MOST_TRIES_PER_KEY * size.outage_keys,
        ),
        Disaster::Outage => (
            format!("stale values, at most {MOST_TRIES_PER_KEY} tries a key"),
            format!(
                "{} stale, {:.1} tries",
                HumanCount(guarded.stale_answers),
                ratio(guarded.failed_queries, size.outage_keys)
            ),
            guarded.stale_answers > 0
                && guarded.failed_queries <= MOST_TRIES_PER_KEY * size.outage_keys,
        ),
        Disaster::ComposedPages => (
            format!("at most {PAGE_MAX_LOADS} queries at once, every page served"),
            HumanCount(guarded.peak_concurrent_queries).to_string(),
            guarded.peak_concurrent_queries <= PAGE_MAX_LOADS,
        ),
        Disaster::SlowDatabase => (
            "p99 of cached pages at most twice the usual".to_owned(),
            format!(
                "{:.1} ms, usually {:.1}; {} of {} cold pages turned away",
                slow.cached_p99_ms, slow.usual_cached_p99_ms, slow.turned_away, slow.cold_pages
            ),
            slow.cached_p99_ms <= 2.0 * slow.usual_cached_p99_ms,
        ),
        Disaster::PriceChange => (
            "0 old prices left in the cache, at most 2 queries a search".to_owned(),
            format!(
                "{} old, {:.1} queries",
                HumanCount(guarded.wrong_answers),
                ratio(guarded.queries, size.searches)
            ),
            guarded.queries <= 2 * size.searches,
        ),
        Disaster::Restart => (
            format!(
                "0 old values after {SECONDS_AFTER} s, at most {RECONFIRMING_LOADS} queries at once"
            ),
            format!(
                "{} old, {} at once; {} old answers until then",
                HumanCount(guarded.wrong_answers),
                HumanCount(guarded.peak_concurrent_queries),
                HumanCount(restart.old_answers_meanwhile)
            ),
            guarded.peak_concurrent_queries <= RECONFIRMING_LOADS,
        ),
        Disaster::SqlChange => (
            format!("0 old prices after {SECONDS_TO_FOLLOW} s, and only changed ones reloaded"),
            format!(
                "{} old, {} reloaded",
                HumanCount(guarded.wrong_answers),
                HumanCount(guarded.queries.saturating_sub(2 * size.repriced))
            ),
            guarded.queries <= 3 * size.repriced,
        ),
    };
    let own_failures = match side {
        Side::PlainPolicy => guarded.failed_queries,
        _ => 0,
    };
    let excused = slow.turned_away + restart.failed_while_down + own_failures;
    let faults = guarded.wrong_answers + guarded.errors - excused;
    if faults > 0 {
        measured += &format!("; {} reads wrong or failed", HumanCount(faults));
    }
    Promise {
        target,
        measured,
        kept: met && faults == 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::drill::report::SlowDatabase;

    fn kept(disaster: Disaster, change: impl FnOnce(&mut Outcome)) -> bool {
        let stock = Outcome {
            peak_queries_per_second: 500,
            ..Outcome::default()
        };
        let mut just_enough = Outcome {
            reads: 101,
            queries: 1,
            peak_queries_per_second: 100,
            peak_concurrent_queries: if disaster == Disaster::ColdStart {
                16
            } else {
                6
            },
            stale_answers: 1,
            failed_queries: 1_000,
            ..Outcome::default()
        };
        change(&mut just_enough);
        check(
            disaster,
            Side::Cacheguard,
            &Size::new(100),
            &stock,
            &just_enough,
        )
        .kept
    }

    #[test]
    fn a_wrong_answer_or_an_error_breaks_any_promise() {
        for &disaster in <Disaster as clap::ValueEnum>::value_variants() {
            assert!(kept(disaster, |_| ()), "{disaster}");
            assert!(!kept(disaster, |o| o.wrong_answers = 1), "{disaster}");
            assert!(!kept(disaster, |o| o.errors = 1), "{disaster}");
        }
    }

    #[test]
    fn one_step_past_a_target_breaks_its_promise() {
        assert!(!kept(Disaster::Breakdown, |o| o.queries = 2));
        assert!(!kept(Disaster::Breakdown, |o| o.queries = 0));
        assert!(!kept(Disaster::Penetration, |o| o.reads = 100));
        assert!(!kept(Disaster::Avalanche, |o| o.peak_queries_per_second = 101));
        assert!(!kept(Disaster::ColdStart, |o| o.peak_concurrent_queries = 17));
        assert!(!kept(Disaster::Restart, |o| o.peak_concurrent_queries = 17));
        assert!(!kept(Disaster::Outage, |o| o.failed_queries = 1_001));
        assert!(!kept(Disaster::Outage, |o| o.stale_answers = 0));
        assert!(!kept(Disaster::SqlChange, |o| o.queries = 3_001));
        assert!(kept(Disaster::PriceChange, |o| o.queries = 2_000));
        assert!(!kept(Disaster::PriceChange, |o| o.queries = 2_001));
        assert!(!kept(Disaster::ComposedPages, |o| o
            .peak_concurrent_queries =
            7));
    }

    #[test]
    fn a_slow_database_may_fail_cold_pages_and_double_the_p99_of_cached_ones() {
        let kept_with = |cached_p99_ms, errors| {
            kept(Disaster::SlowDatabase, |outcome| {
                outcome.errors = errors;
                outcome.slow_database = Some(SlowDatabase {
                    usual_cached_p99_ms: 1.5,
                    cached_p99_ms,
                    cold_pages: 100,
                    turned_away: 90,
                });
            })
        };
        assert!(kept_with(3.0, 90));
        assert!(!kept_with(3.001, 90));
        assert!(!kept_with(3.0, 91));
    }
}
