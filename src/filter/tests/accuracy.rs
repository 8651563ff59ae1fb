use super::super::generation::Set;
use super::super::sizing;
use super::*;

const RATES: [f64; 6] = [1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6];

/// Consecutive numbers as items, which is as regular as ids get.
fn numbers(ids: Range<u64>) -> Vec<[u8; 8]> {
    ids.map(u64::to_le_bytes).collect()
}

/// A filter that has counted `items` new ones.
fn filled(params: Params, items: u64) -> Filter {
    let (mut filter, mut next) = (reserve(params), 0);
    while let more @ 1.. = items - filter.summary().items {
        let ids = numbers(next..next + more);
        let ids = ids.iter().map(|id| &id[..]);
        assert_eq!(
            filter
                .add(ids.clone(), &mut MemoryBudget::unlimited())
                .unwrap()
                .refused,
            None
        );
        assert!(
            !filter.contains_each(ids).contains(&false),
            "a false negative"
        );
        next += more;
    }
    filter
}

/// This very filter's rate, from its bits: no number of probes could be as precise.
fn rate_of_bits(filter: &Filter) -> f64 {
    let Set::Bloom(bloom) = &filter.current.set else {
        unreachable!()
    };
    let line_rate = |line: &[u64; 8]| -> f64 {
        line.iter()
            .map(|word| f64::from(word.count_ones()) / 64.0)
            .product()
    };
    let layer_rates = bloom.layers.iter().map(|layer| {
        let sections = layer.array.lines().chunks(layer.shape.lines as usize);
        sections
            .map(|lines| lines.iter().map(line_rate).sum::<f64>() / lines.len() as f64)
            .product::<f64>()
    });
    layer_rates.sum()
}

#[test]
fn each_filter_keeps_its_rate_at_capacity_and_grown_a_hundredfold() {
    let mut rng = fastrand::Rng::with_seed(1);
    for rate in [0.25].into_iter().chain(RATES) {
        for capacity in [1, 2, 10, 33, 100, 250, 1000] {
            for (expansion, times) in [(0, 1), (2, 1), (2, 100), (1, 100), (7, 100)] {
                let key = rng.u128(..).to_le_bytes();
                let params = Params {
                    key,
                    ..params(rate, capacity, expansion)
                };
                let found = rate_of_bits(&filled(params, capacity * times));
                assert!(found <= rate, "{found} for {params:?} at {times} times");
            }
        }
    }
}

#[test]
fn hardly_any_small_filter_is_unlucky_enough_to_miss_its_rate() {
    let mut rng = fastrand::Rng::with_seed(2);
    for rate in RATES {
        let misses = (1..=1000).filter(|&capacity| {
            let key = rng.u128(..).to_le_bytes();
            rate_of_bits(&filled(
                Params {
                    key,
                    ..params(rate, capacity, 0)
                },
                capacity,
            )) > rate
        });
        assert!(misses.count() <= 5, "at {rate}");
    }
}

#[test]
fn probes_find_the_rate_that_the_bits_predict() {
    for rate in RATES {
        let filter = filled(params(rate, 100_000, 0), 100_000);
        let batches = (30.0 / rate / 1e6).ceil().max(2.0) as u64;
        let mut hits = 0;
        for batch in 1..=batches {
            let absent = numbers(batch << 32..(batch << 32) + 1_000_000);
            let found = filter.contains_each(absent.iter().map(|id| &id[..]));
            hits += found.iter().filter(|&&found| found).count();
        }
        let predicted = rate_of_bits(&filter);
        assert!(
            predicted <= rate && predicted > 0.75 * rate,
            "{predicted} for {rate}"
        );
        let expected = predicted * batches as f64 * 1e6;
        assert!(
            (hits as f64 - expected).abs() < 4.0 * expected.sqrt(),
            "{hits}, not {expected}"
        );
    }
}

#[test]
fn a_million_items_take_at_most_15_percent_more_than_in_redisbloom() {
    let theirs = [
        (1e-2, 1.379, 1.198),
        (1e-3, 1.978, 1.797),
        (1e-4, 2.577, 2.396),
        (1e-6, 3.775, 3.594),
    ];
    for (rate, scaling, fixed) in theirs {
        for (expansion, bytes) in [(2, scaling), (0, fixed)] {
            let ours = reserve(params(rate, 1_000_000, expansion)).memory() as f64 / 1e6;
            assert!(
                ours <= 1.15 * bytes,
                "{ours} at {rate}, expansion {expansion}"
            );
        }
    }
}

#[test]
fn the_smallest_filter_takes_under_300_bytes() {
    assert!(reserve(params(0.01, 1, 2)).memory() < 300);
}

#[test]
fn sizing_never_changes_since_replicas_repeat_it() {
    let shapes = [
        (1, 0.25),
        (100, 5e-3),
        (1000, 1e-4),
        (1_000_000, 5e-7),
        (1 << 30, 1e-18),
    ]
    .map(|(capacity, rate)| sizing::shape(capacity, rate).unwrap())
    .map(|shape| (shape.sections, shape.lines));
    assert_eq!(
        shapes,
        [(1, 1), (1, 3), (2, 22), (3, 20_890), (6, 33_085_455)]
    );
}

#[test]
fn expansion_1_turns_to_doubling_before_layers_slow_it_down() {
    let filter = filled(params(1e-4, 1, 1), 100_000);
    assert_eq!(filter.summary().parts.len(), 128 + 16);
    assert!(rate_of_bits(&filter) <= 1e-4);
}

#[test]
fn bits_past_2_to_the_32_are_used() {
    let mut filter = reserve(params(0.01, 700_000_000, 2));
    add(&mut filter, 0..100);
    assert!(has_all(&filter, 0..100) && !filter.contains(b"100"));
    let high = &filter.current.arrays().next().unwrap().bytes()[1 << 29..][..32 << 20];
    assert!(high.iter().any(|&byte| byte != 0));
}
