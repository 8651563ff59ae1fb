use super::*;

const HOT: u64 = 100;

/// A server on a virtual clock.
struct Node {
    keys: HotKeys,
    now: u64,
    samples: u64,
    turned_hot: Vec<u64>,
}

impl Node {
    fn new(seed: u64) -> Self {
        Self {
            keys: HotKeys::new(seed),
            now: 1_000_000 + seed * 137,
            samples: 0,
            turned_hot: Vec::new(),
        }
    }

    fn read(&mut self, id: impl FnOnce() -> u64) {
        if self.keys.due() {
            let id = id();
            self.samples += 1;
            if self.keys.sample(self.now, 0, &id.to_be_bytes(), HOT) {
                self.turned_hot.push(id);
            }
        }
    }

    /// Reads at an even pace. `id` is given the number of the read.
    fn run(&mut self, ms: u64, per_second: u64, mut id: impl FnMut(u64) -> u64) {
        for elapsed in 0..ms {
            for n in elapsed * per_second / 1000..(elapsed + 1) * per_second / 1000 {
                self.read(|| id(n));
            }
            self.now += 1;
            if self.now.is_multiple_of(100) {
                self.keys.tick(self.now);
            }
        }
    }

    fn top(&self, n: usize) -> Vec<(u64, u64)> {
        let top = self.keys.top(self.now, n).into_iter();
        top.map(|(name, rate)| (u64::from_be_bytes(name.try_into().unwrap()), rate))
            .collect()
    }

    fn is_hot(&self, id: u64) -> bool {
        self.keys.is_hot(self.now, 0, &id.to_be_bytes(), HOT)
    }
}

/// The ten keys found most read in eight seconds of a Zipf stream over keys 1 to a million.
fn zipf_top_ten(seed: u64, per_second: u64) -> Vec<u64> {
    let mut sum = 0.0;
    let cumulative = (1..=1_000_000).map(|rank| {
        sum += 1.0 / f64::from(rank);
        sum
    });
    let cumulative: Vec<f64> = cumulative.collect();
    let (mut node, mut rng) = (Node::new(seed), fastrand::Rng::with_seed(!seed));
    node.run(8000, per_second, |_| {
        let draw = rng.f64() * sum;
        cumulative.partition_point(|&below| below < draw) as u64 + 1
    });
    node.top(10).iter().map(|(id, _)| *id).collect()
}

#[test]
fn the_top_ten_of_a_zipf_stream_over_a_million_keys_are_found() {
    for seed in 0..5 {
        let mut found = zipf_top_ten(seed, 1_000_000);
        found.sort();
        assert_eq!(found, [1, 2, 3, 4, 5, 6, 7, 8, 9, 10], "seed {seed}");
    }
}

#[test]
fn in_a_slower_zipf_stream_only_keys_of_nearly_equal_rates_change_places() {
    for seed in 0..10 {
        let found = zipf_top_ten(seed, 100_000);
        assert!((1..=7).all(|id| found.contains(&id)), "{found:?}");
        assert!(found.iter().all(|id| *id <= 14), "{found:?}");
    }
}

#[test]
fn thin_traffic_is_counted_exactly_from_its_first_read() {
    let mut node = Node::new(1);
    [7, 8, 7, 9, 7, 8].iter().for_each(|id| node.read(|| *id));
    assert_eq!(node.top(2), [(7, 3), (8, 2)]);
    node.run(10_000, 500, |_| 1);
    assert_eq!((node.samples, node.top(9)), (5006, vec![(1, 500)]));
}

#[test]
fn heavy_traffic_is_sampled_and_its_rates_are_still_right() {
    for per_second in [20_000, 500_000] {
        let mut node = Node::new(2);
        node.run(10_000, per_second, |n| n % 4 / 3);
        assert!(node.samples < per_second * 10 / 25, "{}", node.samples);
        for ((_, rate), quarters) in node.top(2).into_iter().zip([3, 1]) {
            let expected = per_second * quarters / 4;
            assert!(rate.abs_diff(expected) < expected / 10, "{rate}");
        }
    }
}

#[test]
fn a_burst_is_sampled_before_the_clock_moves_and_counting_is_exact_again_after_it() {
    let mut node = Node::new(3);
    (0..100_000).for_each(|_| node.read(|| 1));
    assert!(node.samples < 5000, "{}", node.samples);
    assert!(node.top(1)[0].1.abs_diff(100_000) < 5000);
    node.run(1100, 0, |_| 0);
    (0..3).for_each(|_| node.read(|| 2));
    assert_eq!(node.top(2)[1], (2, 3));
}

#[test]
fn a_key_turns_hot_on_the_read_that_reaches_the_threshold() {
    let mut node = Node::new(4);
    node.run(5000, 1, |_| 1);
    node.run(1000, 0, |_| 1);
    (1..HOT).for_each(|_| node.read(|| 1));
    assert!(!node.is_hot(1) && node.turned_hot.is_empty());
    node.read(|| 1);
    assert!(node.is_hot(1) && node.turned_hot == [1]);
}

#[test]
fn a_key_turns_hot_once_while_it_hovers_and_again_after_it_has_cooled() {
    let mut node = Node::new(5);
    node.run(20_000, 90, |_| 1);
    assert!(node.turned_hot.is_empty());
    for per_second in [130, 70, 130, 60, 130] {
        node.run(10_000, per_second, |_| 1);
        assert!(node.is_hot(1));
    }
    assert_eq!(node.turned_hot, [1]);
    node.run(10_000, 30, |_| 1);
    assert!(!node.is_hot(1));
    node.run(2000, 130, |_| 1);
    assert_eq!(node.turned_hot, [1, 1]);
}

#[test]
fn a_hot_key_is_found_in_a_flood_of_keys_read_once_and_none_of_them_turns_hot() {
    for seed in 0..5 {
        let mut node = Node::new(seed);
        node.run(20_000, 400_000, |n| if n % 2000 == 0 { 0 } else { n });
        assert_eq!((node.top(1)[0].0, node.turned_hot), (0, vec![0]));
    }
}

#[test]
fn rates_fade_when_traffic_stops_even_without_a_tick() {
    let mut node = Node::new(6);
    node.run(10_000, 400, |_| 1);
    node.now += 5000;
    assert!((100..200).contains(&node.top(1)[0].1));
    node.now += 3000;
    assert!(node.top(1).is_empty() && !node.is_hot(1));
}

#[test]
fn a_key_is_hot_only_in_its_own_database() {
    let mut keys = HotKeys::new(7);
    assert!(keys.sample(0, 3, b"k", 1));
    assert!(keys.is_hot(0, 3, b"k", 1) && !keys.is_hot(0, 0, b"k", 1));
}
