use super::*;
use Level::{Investigate, Normal, Watch};

/// Hits, misses and nulls in one window.
type Traffic = [u64; 3];

const CALM: Traffic = [1000, 50, 20];

fn read(meter: &mut Meter, traffic: Traffic) {
    for (status, reads) in [Status::Hit, Status::Load, Status::Null]
        .iter()
        .zip(traffic)
    {
        (0..reads).for_each(|_| meter.count(*status));
    }
}

/// Plays equal windows, and gives the levels that they announce.
fn play(meter: &mut Meter, windows: usize, traffic: Traffic, campaign: bool) -> Vec<Level> {
    let alerts = (0..windows).filter_map(|_| {
        read(meter, traffic);
        meter.close_window(10_000, campaign)
    });
    alerts.map(|alert| alert.level).collect()
}

fn used_to(traffic: Traffic) -> Meter {
    let mut meter = Meter::default();
    assert_eq!(play(&mut meter, 5, traffic, false), []);
    meter
}

#[track_caller]
fn assert_near(share: Option<f64>, expected: f64) {
    assert!((share.unwrap() - expected).abs() < 1e-9, "{share:?}");
}

#[test]
fn an_attack_raises_the_level_within_two_windows_wherever_in_one_it_starts() {
    for percent in 0..=100 {
        let mut meter = used_to(CALM);
        play(&mut meter, 1, [1000, 50, 20 + 2 * percent], false);
        play(&mut meter, 1, [1000, 50, 220], false);
        assert_eq!(meter.level(), Investigate, "{percent}% of a window");
    }
}

#[test]
fn the_level_holds_for_as_long_as_the_attack_lasts_and_then_returns_to_normal() {
    for (attack, level) in [([1000, 50, 70], Watch), ([1000, 900, 20], Investigate)] {
        let mut meter = used_to(CALM);
        let baseline = meter.rates().baseline_hit_rate;
        assert_eq!(play(&mut meter, 10_000, attack, false), [level]);
        assert_eq!(meter.rates().baseline_hit_rate, baseline);
        assert_eq!(play(&mut meter, 2, CALM, false), [Normal]);
    }
}

#[test]
fn an_attack_in_pulses_is_one_alert() {
    let mut meter = used_to(CALM);
    assert_eq!(play(&mut meter, 1, [1000, 50, 900], false), [Investigate]);
    for _ in 0..20 {
        assert_eq!(play(&mut meter, 1, CALM, false), []);
        assert_eq!(play(&mut meter, 1, [1000, 50, 900], false), []);
    }
}

#[test]
fn the_level_returns_to_normal_when_all_traffic_stops() {
    let mut meter = used_to(CALM);
    assert_eq!(play(&mut meter, 1, [0, 1000, 0], false), [Investigate]);
    assert_eq!(play(&mut meter, 2, [0, 0, 0], false), [Normal]);
    assert_eq!(meter.rates().hit_rate, None);
}

#[test]
fn traffic_that_grows_twentyfold_with_the_same_mix_raises_nothing() {
    for mix in [CALM, [1000, 0, 0], [0, 500, 500], [3, 900, 100]] {
        let grown = mix.map(|reads| reads * 20);
        assert_eq!(play(&mut used_to(mix), 50, grown, false), [], "{mix:?}");
    }
}

#[test]
fn levels_lie_past_3_and_5_times_the_baseline_and_past_10_and_50_in_a_campaign() {
    for (campaign, multiple, level) in [
        (false, 2.9, Normal),
        (false, 3.1, Watch),
        (false, 4.9, Watch),
        (false, 5.1, Investigate),
        (true, 9.9, Normal),
        (true, 10.1, Watch),
        (true, 49.0, Watch),
        (true, 51.0, Investigate),
    ] {
        let times = |usual: f64| (usual * multiple) as u64;
        for traffic in [[1000, times(50.0), 20], [1000, 50, times(20.0)]] {
            let mut meter = used_to(CALM);
            play(&mut meter, 1, traffic, campaign);
            assert_eq!(meter.level(), level, "{traffic:?}, campaign: {campaign}");
        }
    }
}

#[test]
fn a_campaign_does_not_blunt_the_alerts_after_it() {
    let mut meter = used_to(CALM);
    assert_eq!(play(&mut meter, 1000, [1000, 400, 20], true), []);
    assert_eq!(play(&mut meter, 1, [1000, 400, 20], false), [Investigate]);
}

#[test]
fn nothing_is_judged_until_five_windows_of_real_traffic_have_been_seen() {
    let mut meter = Meter::default();
    play(&mut meter, 20, [99, 0, 0], false);
    play(&mut meter, 4, CALM, false);
    assert_eq!(meter.rates().baseline_hit_rate, None);
    assert_eq!(play(&mut meter, 1, [1000, 5000, 0], false), []);
    assert!(meter.rates().baseline_hit_rate.is_some());
}

#[test]
fn stray_misses_and_thin_traffic_raise_nothing() {
    for traffic in [[100, 6, 6], [10_000, 200, 0], [0, 99, 0], [0, 0, 99]] {
        let mut meter = used_to([1000, 0, 0]);
        assert_eq!(play(&mut meter, 10, traffic, false), [], "{traffic:?}");
    }
}

#[test]
fn chance_raises_nothing_in_a_day_of_light_traffic() {
    let mut rng = fastrand::Rng::with_seed(1);
    for miss_percent in [1, 3, 20, 90] {
        let mut meter = Meter::default();
        for _ in 0..8640 {
            let misses = (0..110).filter(|_| rng.u8(..100) < miss_percent).count() as u64;
            assert_eq!(play(&mut meter, 1, [110 - misses, misses, 0], false), []);
        }
    }
}

#[test]
fn the_baseline_forgets_a_cold_start() {
    let mut meter = used_to([100, 900, 0]);
    assert_eq!(play(&mut meter, 180, CALM, false), []);
    assert_eq!(play(&mut meter, 1, [1000, 400, 20], false), [Investigate]);
}

#[test]
fn every_status_counts_as_a_hit_a_miss_or_a_null() {
    let mut meter = Meter::default();
    Status::ALL.iter().for_each(|status| meter.count(*status));
    assert_near(meter.rates().hit_rate, 3.0 / 8.0);
    assert_near(meter.rates().null_ratio, 2.0 / 8.0);
}

#[test]
fn an_alert_gives_the_figures_of_its_window() {
    let mut meter = used_to(CALM);
    read(&mut meter, [1000, 100, 900]);
    let alert = meter.close_window(10_000, false).unwrap();
    assert_eq!((alert.previous, alert.reads), (Normal, 2000));
    assert_near(Some(alert.miss_multiple), 2.0);
    assert_near(Some(alert.null_multiple), 45.0);
    assert_near(alert.rates.null_ratio, 0.45);
    assert_near(alert.rates.baseline_null_ratio, 20.0 / 1070.0);
}

#[test]
fn totals_weigh_rates_by_traffic_and_take_the_worst_level() {
    let (mut large, mut small) = (used_to([3000, 0, 0]), used_to([900, 0, 100]));
    play(&mut small, 1, [200, 0, 800], false);
    (0..3).for_each(|_| large.record_load(2));
    small.record_load(10);
    small.note(Event::Fill);

    let mut total = Meter::default();
    for meter in [&Meter::default(), &small, &large] {
        total.absorb(meter);
    }
    assert_eq!(total.status(Status::Hit), 19_700);
    assert_eq!((total.event(Event::Fill), total.level()), (1, Investigate));
    assert_near(total.rates().hit_rate, 0.8);
    assert_near(total.rates().baseline_null_ratio, 0.025);
    assert_eq!(total.load_percentile(99), Some(10));
    assert_eq!(total.typical_load(), Some(4));
}

#[test]
fn a_retired_meter_keeps_its_counts_and_sways_no_alert() {
    let mut deleted = used_to(CALM);
    play(&mut deleted, 1, [0, 5000, 0], false);
    read(&mut deleted, [0, 5000, 0]);
    deleted.record_load(7);
    let retired = deleted.retire();
    assert_eq!(retired.rates(), Rates::default());

    let mut heir = used_to(CALM);
    heir.absorb(&retired);
    assert_eq!(heir.status(Status::Load), 10_500);
    assert_eq!(heir.typical_load(), Some(7));
    assert_eq!(play(&mut heir, 3, CALM, false), []);
}

#[test]
fn an_idle_meter_is_small() {
    assert!(size_of::<Meter>() <= 312);
    assert_eq!(Meter::default().load_percentile(50), None);
}
