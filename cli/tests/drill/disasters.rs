use std::{fs, thread};

use serde_json::Value;

use crate::{Drill, both, under_plain};

fn run_only(disaster: &str) -> Value {
    Drill::new(&["--json", "--only", disaster]).run().kept()
}

#[test]
fn many_readers_of_one_expired_key_make_one_query() {
    let report = run_only("breakdown");
    assert_eq!(both(&report, "reads"), (100, 100));
    let (plain, guarded) = both(&report, "queries");
    assert!(plain > 1);
    assert_eq!((under_plain(&report, "queries"), guarded), (1, 1));
}

#[test]
fn the_allow_list_stops_absent_ids_and_the_plain_side_caches_the_repeated_ones() {
    let report = run_only("penetration");
    assert_eq!(both(&report, "reads"), (2_000, 2_000));
    assert_eq!(both(&report, "wrong_answers"), (0, 0));
    let (plain, guarded) = both(&report, "queries");
    assert!((1_010..2_000).contains(&plain), "{plain}");
    assert!(guarded < 20, "{guarded}");
    assert!(under_plain(&report, "queries") < 20);
}

/// How far the peak falls depends on the machine keeping time, so this checks only that the
/// exit code agrees with the counts.
#[test]
fn an_avalanche_reloads_each_key_once_and_is_judged_by_its_peaks() {
    let finished = Drill::new(&["--json", "--only", "avalanche"]).run();
    let report = finished.json();
    assert_eq!(both(&report, "reads"), (4_800, 4_800));
    assert_eq!(both(&report, "wrong_answers"), (0, 0));
    let (plain, guarded) = both(&report, "queries");
    assert!(plain >= 400);
    assert_eq!(guarded, 400);
    let (plain, guarded) = both(&report, "peak_queries_per_second");
    assert!(guarded < plain, "{guarded} against {plain}");
    let under_policy = under_plain(&report, "peak_queries_per_second");
    assert!(under_policy < plain, "{under_policy} against {plain}");
    assert_eq!(
        finished.code == Some(0),
        plain >= 5 * guarded.max(under_policy)
    );
}

#[test]
fn the_race_leaves_every_plain_key_stale_and_no_guarded_one() {
    let report = run_only("race");
    assert_eq!(both(&report, "wrong_answers"), (20, 0));
    assert_eq!(both(&report, "queries"), (20, 40));
    assert_eq!(under_plain(&report, "wrong_answers"), 0);
}

#[test]
fn a_cold_start_stays_under_the_ceiling_and_answers_everyone() {
    let report = run_only("cold-start");
    assert_eq!(both(&report, "reads"), (800, 800));
    assert_eq!(both(&report, "errors"), (0, 0));
    assert!((1..=16).contains(&both(&report, "peak_concurrent_queries").1));
    assert!((1..=100).contains(&both(&report, "queries").1));
    assert!((1..=16).contains(&under_plain(&report, "peak_concurrent_queries")));
    let with_no_policy = |name: &str| report["disasters"][0]["no_policy"][name].as_u64().unwrap();
    assert_eq!(["reads", "errors"].map(with_no_policy), [800, 0]);
    assert!((1..=100).contains(&with_no_policy("queries")));
}

#[test]
fn an_outage_fails_readers_unless_a_stale_window_covers_them() {
    // Side by side, since both mostly wait for the clock.
    let no_window =
        thread::spawn(|| Drill::new(&["--json", "--only", "outage", "--policy", "STALE 0"]).run());
    let report = run_only("outage");
    let (plain_failures, guarded_failures) = both(&report, "failed_queries");
    assert_eq!(both(&report, "errors"), (plain_failures, 0));
    assert!((2..=20).contains(&guarded_failures), "{guarded_failures}");
    assert!(plain_failures > guarded_failures);
    assert!((2..=20).contains(&under_plain(&report, "errors")));
    assert!(both(&report, "stale_answers").1 > 0);

    let no_window = no_window.join().unwrap();
    assert_eq!(no_window.code, Some(3));
    assert_eq!(no_window.json()["kept"], false);
    assert!(both(&no_window.json(), "errors").1 > 0);
}

#[test]
fn more_pages_than_places_are_all_served_under_one_ceiling() {
    let report = run_only("composed-pages");
    assert_eq!(both(&report, "reads"), (24, 24));
    assert_eq!(both(&report, "errors"), (0, 0));
    assert_eq!(both(&report, "wrong_answers"), (0, 0));
    assert!((1..=6).contains(&both(&report, "peak_concurrent_queries").1));
    // One query for each page's list, and at most one for its products.
    assert!((25..=48).contains(&both(&report, "queries").1));
}

/// Latencies depend on the machine, so this checks what causes them: the workers that are in a
/// query. Of the latencies it checks only that the exit code agrees with them.
#[test]
fn a_slow_database_turns_cold_pages_away_and_so_leaves_workers_free() {
    let finished = Drill::new(&["--json", "--only", "slow-database"]).run();
    let report = finished.json();
    assert_eq!(both(&report, "reads"), (300, 300));
    assert_eq!(both(&report, "wrong_answers"), (0, 0));
    let (plain, guarded) = both(&report, "peak_concurrent_queries");
    assert!((9..=32).contains(&plain), "{plain}");
    assert!((1..=8).contains(&guarded), "{guarded}");

    // Each of the 150 cold pages makes a query or fails, and no cached page does either.
    let (queries, errors) = (both(&report, "queries"), both(&report, "errors"));
    assert_eq!((queries.0, errors.0), (150, 0));
    assert_eq!(queries.1 + errors.1, 150);
    assert!((1..=8).contains(&under_plain(&report, "peak_concurrent_queries")));
    let is_met = |side: &str| {
        let outcome = &report["disasters"][0][side];
        let slow = &outcome["slow_database"];
        let figure = |name: &str| slow[name].as_f64().unwrap();
        assert!((1.0..=100.0).contains(&figure("turned_away")), "{slow}");
        figure("cached_p99_ms") <= 2.0 * figure("usual_cached_p99_ms")
            && slow["turned_away"] == outcome["errors"]
    };
    let met = is_met("cacheguard") & is_met("plain_policy");
    assert_eq!(finished.code, Some(if met { 0 } else { 3 }), "{report}");
}

#[test]
fn sets_of_keys_miss_the_prices_that_change_during_a_load_and_tags_miss_none() {
    let report = run_only("price-change");
    assert_eq!(both(&report, "reads"), (60, 60));
    assert_eq!(both(&report, "wrong_answers"), (10, 0));
    assert_eq!(both(&report, "queries"), (30, 40));
}

#[test]
fn a_restart_brings_old_values_back_and_only_cacheguard_reloads_them() {
    let report = run_only("restart");
    assert_eq!(both(&report, "reads"), (280, 280));
    assert_eq!(both(&report, "wrong_answers"), (8, 0));
    assert_eq!(both(&report, "queries"), (0, 40));
    assert_eq!(under_plain(&report, "wrong_answers"), 0);
}

#[test]
fn searches_that_are_never_stored_do_not_meet_the_target() {
    let args = ["--json", "--only", "price-change", "--policy", "MARKERS no"];
    let finished = Drill::new(&args).run();
    assert_eq!(both(&finished.json(), "queries"), (30, 60));
    assert_eq!(finished.code, Some(3));
}

#[test]
fn a_policy_that_breaks_a_promise_shows_in_the_table_and_the_exit_code() {
    let args = ["--only", "penetration,breakdown", "--policy", "ENFORCE no"];
    let finished = Drill::new(&args).run();
    assert_eq!(finished.code, Some(3));
    for line in [
        "cacheguard  kept    exactly 1 query: 1\n",
        "penetration  PLAIN yes   BROKEN  under 1% reach the database: ",
        "cacheguard  BROKEN  under 1% reach the database: 50.50%\n",
    ] {
        assert!(
            finished.stdout.contains(line),
            "{}{}",
            finished.stdout,
            finished.stderr
        );
    }
}

#[test]
fn the_picture_and_the_timeline_show_the_counted_queries() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("drill.svg");
    let svg = path.to_str().unwrap();
    let args = [
        "--json", "--only", "race", "--svg", svg, "--policy", "TTL 1m",
    ];
    let report = Drill::new(&args).run().kept();
    let timeline = report["disasters"][0]["cacheguard"]["queries_per_100ms"].as_array();
    assert_eq!(
        timeline
            .unwrap()
            .iter()
            .filter_map(Value::as_u64)
            .sum::<u64>(),
        40
    );
    let picture = fs::read_to_string(path).unwrap();
    for text in [
        "GET/SETEX: 20 left stale",
        "PLAIN yes: 0 left stale",
        "cacheguard: 0 left stale",
        "&quot;TTL 1m&quot;",
    ] {
        assert!(picture.contains(text), "{picture}");
    }
}
