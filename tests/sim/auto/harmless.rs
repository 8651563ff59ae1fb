//! The default ceiling protects a database with no policy, and harms nobody who did not need it.

use cacheguard::engine::watch::{Event, Level};

use super::database::{Database, Shape};
use super::shop::{Crowd, MS, SECOND, Shop, Spread};

const PEAK: Shape = Shape::Peak { waste: 0.1 };
const USUAL: Spread = Spread::LogNormal(0.4);
const BOUNDLESS: f64 = 1e6;

fn shop(policies: &str, shape: Shape, best: f64) -> Shop {
    Shop::new(1, 1, policies, Database::new(shape, best, 3600 * SECOND))
}

/// Readers that use a library, and load so many keys.
fn library(loads_left: u64, crowd: Crowd) -> Crowd {
    Crowd {
        has_inbox: true,
        loads_left,
        ..crowd
    }
}

#[test]
fn a_burst_on_a_large_service_takes_little_longer_than_it_must() {
    for shape in [Shape::Peak { waste: 0.0 }, PEAK] {
        for spread in [Spread::None, USUAL] {
            let time = |policies| {
                let mut shop = shop(policies, shape, 200.0);
                shop.add(2400, library(2400, Crowd::new("k:", 500 * MS, spread)));
                shop.run_out() as f64
            };
            let ratio = time("") / time("* MAXLOADS 200");
            println!("{ratio:.2} times the best for {shape:?}, {spread:?}");
            assert!(ratio <= 1.6);
        }
    }
}

#[test]
fn quick_loads_that_only_share_a_processor_all_get_a_place() {
    let mut shop = shop("", Shape::Peak { waste: 0.0 }, 1.0);
    shop.add(200, library(u64::MAX, Crowd::new("k:", 20, USUAL)));
    shop.run(20 * MS);
    assert_eq!(shop.database.queries(), 200);
}

#[test]
fn it_is_only_for_libraries_and_a_zero_turns_it_off() {
    for (policies, has_inbox, queries) in [
        ("", true, 32),
        ("k: TTL 1m", true, 32),
        ("* POOL db", true, 32),
        ("", false, 100),
        ("* MAXLOADS auto", false, 32),
        ("* MAXLOADS auto:40..50", false, 40),
        ("* MAXLOADS 0; k: TTL 1m", true, 100),
        ("k: POOL db; other: POOL db MAXLOADS 0", true, 100),
    ] {
        let mut shop = shop(policies, PEAK, BOUNDLESS);
        let crowd = Crowd::new("k:", SECOND, USUAL);
        shop.add(100, Crowd { has_inbox, ..crowd });
        assert_eq!(shop.database.queries(), queries, "{policies}");
    }
}

#[test]
fn slow_loads_of_one_prefix_do_not_hold_up_those_of_another() {
    let mut shop = shop("", PEAK, BOUNDLESS);
    shop.add(
        500,
        library(500, Crowd::new("report:", 60 * SECOND, Spread::None)),
    );
    shop.add(10, library(1000, Crowd::new("user:", MS, Spread::None)));
    shop.run(101 * MS);
    assert_eq!(shop.crowds[1].completed, 1000);
}

#[test]
fn nested_reads_that_have_lost_their_context_do_not_deadlock() {
    for policies in ["", "* MAXLOADS auto"] {
        for (readers, loads, seconds) in [(32, 32, 2), (1000, 1000, 8), (1000, 20_000, 20)] {
            let mut shop = shop(policies, PEAK, BOUNDLESS);
            let crowd = library(loads, Crowd::new("k:", 20 * MS, USUAL));
            shop.add(
                readers,
                Crowd {
                    nests: true,
                    ..crowd
                },
            );
            shop.run(seconds * SECOND);
            assert_eq!(shop.completed(), loads, "{readers} readers");
        }
    }
}

#[test]
fn a_database_that_hangs_gets_few_more_queries_and_none_more_once_it_answers() {
    let mut shop = shop("", PEAK, BOUNDLESS);
    shop.add(
        2000,
        library(2000, Crowd::new("k:", 60 * SECOND, Spread::None)),
    );
    shop.run(59 * SECOND);
    assert_eq!(shop.places(), [6 * 32]);
    shop.run(SECOND + MS);
    assert_eq!(shop.places(), [32]);
}

#[test]
fn a_ceiling_that_is_not_full_does_not_drift_upward() {
    let mut shop = shop("", PEAK, BOUNDLESS);
    shop.add(31, library(u64::MAX, Crowd::new("k:", 200 * MS, USUAL)));
    shop.run(120 * SECOND);
    assert_eq!(shop.places(), [32]);
    shop.resume(0, 0);
    shop.run(3600 * SECOND);
    shop.resume(0, 1);
    assert_eq!(shop.places(), [32]);
}

#[test]
fn it_comes_down_for_readers_that_overload_a_database_without_filling_it() {
    let mut shop = shop("", Shape::Peak { waste: 0.5 }, 30.0);
    shop.add(24, library(u64::MAX, Crowd::new("k:", 50 * MS, USUAL)));
    shop.run(SECOND);
    shop.database.best = 4.0;
    shop.run(60 * SECOND);
    assert!(shop.places()[0] <= 6, "{:?}", shop.places());
}

#[test]
fn prefixes_that_share_a_database_do_not_outbid_each_other_without_end() {
    let mut shop = shop("", PEAK, 20.0);
    for prefix in ["a:", "b:", "c:"] {
        shop.add(1, library(100, Crowd::new(prefix, 80 * MS, USUAL)));
    }
    shop.run_out();
    for prefix in ["a:", "b:", "c:"] {
        shop.add(1000, library(u64::MAX, Crowd::new(prefix, 80 * MS, USUAL)));
    }
    shop.run(120 * SECOND);
    let share = shop.completed() as f64 / (120.0 * 20.0 / 0.08);
    println!("{:.0}% of the best", 100.0 * share);
    assert!(share >= 0.6);
}

#[test]
fn an_alert_says_that_the_database_is_at_its_limit_with_no_baseline() {
    let state = |shop: &Shop| {
        let meter = shop.servers[0].engine().total_report().meter;
        (meter.level(), meter.event(Event::AtLimitMs))
    };
    for (best, level) in [(10.0, Level::Investigate), (BOUNDLESS, Level::Normal)] {
        let mut shop = shop("", PEAK, best);
        shop.add(300, library(u64::MAX, Crowd::new("k:", 200 * MS, USUAL)));
        shop.run(21 * SECOND);
        assert_eq!(state(&shop).0, level);
        shop.resume(0, 0);
        shop.run_out();
        shop.run(SECOND);
        let (_, at_limit) = state(&shop);
        assert_eq!(at_limit > 10_000, level != Level::Normal, "{at_limit}");
        shop.run(30 * SECOND);
        assert_eq!(state(&shop), (Level::Normal, at_limit));
    }
}

#[test]
fn a_ceiling_keeps_its_number_through_a_change_of_policies_and_within_new_bounds() {
    let mut shop = shop("* MAXLOADS auto", PEAK, 200.0);
    shop.add(1000, Crowd::new("k:", 200 * MS, USUAL));
    shop.run(4 * SECOND);
    let found = shop.places();
    assert!(found[0] > 100);
    shop.configure("* MAXLOADS auto TTL 1m");
    assert_eq!(shop.places(), found);
    shop.configure("* MAXLOADS auto:2..50");
    shop.run(SECOND);
    shop.peak = 0;
    shop.run(10 * SECOND);
    assert_eq!(shop.peak, 50);
}
