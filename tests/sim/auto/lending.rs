//! A pool's primaries lend each other places, and never use more than it has.

use cacheguard::engine::Settings;
use fastrand::Rng;

use super::database::{Database, Shape};
use super::shop::{Crowd, MS, SECOND, Shop, Spread};

/// Its queries never slow each other down, and are cut off at `LEASE + DRAIN`.
fn pool(seed: u64, nodes: usize, max_loads: &str) -> Shop {
    let database = Database::new(Shape::Peak { waste: 0.0 }, 1e6, 1990 * MS);
    Shop::new(seed, nodes, &policies(max_loads, 1), database)
}

fn policies(max_loads: &str, ttl: u64) -> String {
    format!("* POOL db MAXLOADS {max_loads} LEASE 1500ms DRAIN 500ms BACKOFF 0 TTL {ttl}m")
}

fn on(node: usize, cost: u64) -> Crowd {
    Crowd {
        node,
        ..Crowd::new("k:", cost, Spread::LogNormal(0.5))
    }
}

#[test]
fn one_cold_shard_has_most_of_the_pool_within_a_second_and_gives_it_back() {
    for (nodes, size) in [(3, 10), (3, 100), (8, 64)] {
        let mut shop = pool(1, nodes, &size.to_string());
        let shares = shop.places();
        for node in [0, 1] {
            shop.add(200, on(node, 50 * MS));
            shop.run(SECOND);
            assert_eq!(shop.places()[node], size + 1 - nodes as u64);
            assert!(shop.database.queries() as u64 * 5 >= size * 4);
            shop.crowds[node].loads_left = 0;
            shop.run_out();
        }
        shop.run(2 * SECOND);
        assert_eq!(shop.places(), shares);
        let sent = shop.bus.sent;
        shop.run(10 * SECOND);
        assert_eq!(shop.bus.sent, sent, "an idle pool sends nothing");
    }
}

#[test]
fn a_lender_that_turns_cold_gets_its_share_back_and_two_borrowers_divide_the_rest() {
    let mut shop = pool(1, 3, "30");
    shop.add(200, on(0, 50 * MS));
    shop.run(SECOND);
    shop.add(200, on(1, 50 * MS));
    shop.run(SECOND);
    assert!(matches!(shop.places()[..], [14 | 15, 14 | 15, 1]));
    shop.add(200, on(2, 50 * MS));
    shop.run(SECOND);
    assert_eq!(shop.places(), [10, 10, 10]);
}

#[test]
fn a_loan_ends_by_itself_when_the_borrower_is_not_heard() {
    let mut shop = pool(1, 3, "30");
    shop.add(200, on(0, 50 * MS));
    shop.run(SECOND);
    shop.bus.muted = Some(0);
    shop.run(1100 * MS);
    assert_eq!(shop.places(), [10, 1, 1]);
    shop.run(3 * SECOND);
    assert_eq!(shop.places(), [10, 10, 10]);
}

/// Cold keys move between the shards while the bus misbehaves. Gives by how many queries the pool
/// was passed, and whether a node ever had more than its share.
fn random_world(seed: u64, damage: Option<fn(&mut [u8])>) -> (usize, bool) {
    let mut rng = Rng::with_seed(seed);
    let (nodes, size) = (rng.usize(2..=5), rng.usize(1..=24));
    let max_loads = match rng.u8(..4) {
        0 => format!("auto:1..{size}"),
        _ => size.to_string(),
    };
    let mut shop = pool(seed, nodes, &max_loads);
    let (shares, mut has_borrowed) = (shop.places(), false);
    shop.bus.damage = damage;
    for node in 0..nodes {
        let cost = rng.choice([40, 200, 1500]).unwrap() * MS;
        let loads_left = 0;
        shop.add(
            rng.usize(1..40),
            Crowd {
                loads_left,
                ..on(node, cost)
            },
        );
    }
    for _ in 0..40 {
        let node = rng.usize(..nodes);
        match rng.u8(..10) {
            0..3 => shop.resume(node, rng.choice([3, 50, u64::MAX]).unwrap()),
            3..6 => shop.resume(node, 0),
            6 => shop.bus.muted = rng.bool().then_some(node),
            7 => shop.servers[node]
                .configure(&policies(&max_loads, rng.u64(1..9)), Settings::default()),
            _ => {
                shop.bus.longest_delay = rng.choice([1, 1, 150, 3000]).unwrap() * MS;
                shop.bus.drops = rng.choice([0, 0, 30, 100]).unwrap();
                shop.bus.repeats = rng.choice([0, 30]).unwrap();
            }
        }
        shop.run(rng.u64(..1500) * MS);
        has_borrowed |= shop
            .places()
            .iter()
            .zip(&shares)
            .any(|(now, own)| now > own);
    }
    (0..nodes).for_each(|node| shop.resume(node, 0));
    shop.run_out();
    shop.run(15 * SECOND);
    if !max_loads.starts_with("auto") {
        assert_eq!(shop.places(), shares, "seed {seed}: every loan has ended");
    }
    (shop.peak.saturating_sub(size.max(nodes)), has_borrowed)
}

#[test]
fn the_pool_is_never_passed_whatever_the_bus_does() {
    let mut with_loans = 0;
    for seed in 0..120 {
        let (excess, has_borrowed) = random_world(seed, None);
        assert_eq!(excess, 0, "seed {seed}: promise 4");
        with_loans += u32::from(has_borrowed);
    }
    assert!(with_loans >= 60, "only {with_loans} worlds had loans");
}

#[test]
fn a_borrower_that_hides_its_running_loads_is_noticed() {
    // The format is described in `engine/ceiling/message.rs`.
    let hide_held = |payload: &mut [u8]| payload[4 + 5 * 8..][..8].fill(0);
    assert!((0..50).any(|seed| random_world(seed, Some(hide_held)).0 > 0));
}
