//! `MAXLOADS auto` completes at least 85% as many loads as the best fixed number, search included.

use cacheguard::engine::time::Micros;
use fastrand::Rng;

use super::database::{Database, Shape};
use super::shop::{Crowd, MS, SECOND, Shop, Spread};

/// What happens to the database in the middle third of a run.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Incident {
    None,
    LosesCapacity,
    FailsEverything,
    /// There is none, but until the run starts there is no ceiling either.
    OverloadedBefore,
}

#[derive(Debug, Clone, Copy)]
struct Case {
    shape: Shape,
    best: u64,
    cost: Micros,
    spread: Spread,
    /// Each prefix's cost, as a multiple.
    prefixes: &'static [(&'static str, f64)],
    incident: Incident,
    nodes: usize,
    /// How many of those have cold keys.
    cold_nodes: usize,
}

const USUAL: Case = Case {
    shape: Shape::Peak { waste: 0.1 },
    best: 10,
    cost: 80 * MS,
    spread: Spread::LogNormal(0.4),
    prefixes: &[("a:", 1.0)],
    incident: Incident::None,
    nodes: 1,
    cold_nodes: 1,
};

impl Case {
    /// Time for 10,000 loads and for 200 in each place: a second at least, and 30 in a cluster.
    fn span(&self) -> Micros {
        let slowdown = if self.shape == Shape::Curve { 3 } else { 1 };
        let least = if self.nodes > 1 { 30 * SECOND } else { SECOND };
        (slowdown * self.cost * (10_000 / self.best).max(200)).max(least)
    }

    fn database<Q>(&self) -> Database<Q> {
        Database::new(self.shape, self.best as f64, self.timeout())
    }

    fn timeout(&self) -> Micros {
        (60 * self.cost).max(SECOND)
    }

    /// The database's best number in each part of a run, and whether it is down.
    fn parts(&self) -> Vec<(f64, bool)> {
        let well = (self.best as f64, false);
        match self.incident {
            Incident::LosesCapacity => vec![well, (well.0 / 8.0, false), well],
            Incident::FailsEverything => vec![well, (well.0, true), well],
            Incident::None | Incident::OverloadedBefore => vec![well],
        }
    }

    /// The loads completed, each weighted by its prefix's cost so that the mix does not matter.
    fn completed_under_auto(&self, seed: u64) -> f64 {
        let policies = |max_loads| format!("* POOL db MAXLOADS {max_loads} LEASE 1h BACKOFF 0");
        let is_overloaded = self.incident == Incident::OverloadedBefore;
        let first = policies(if is_overloaded { "0" } else { "auto" });
        let mut shop = Shop::new(seed, self.nodes, &first, self.database());
        let readers = (4 * self.best as usize + 100) / self.cold_nodes;
        for node in 0..self.cold_nodes {
            for (prefix, multiple) in self.prefixes {
                let cost = (self.cost as f64 * multiple) as Micros;
                let crowd = Crowd::new(prefix, cost, self.spread);
                shop.add(readers / self.prefixes.len(), Crowd { node, ..crowd });
            }
        }
        if is_overloaded {
            shop.run(2 * self.timeout());
            shop.crowds[0].completed = 0;
            shop.configure(&policies("auto"));
        }
        for part in self.parts() {
            (shop.database.best, shop.database.down) = part;
            shop.run(self.span());
        }
        let work = |crowd: &Crowd| (crowd.completed * crowd.cost) as f64;
        shop.crowds.iter().map(work).sum::<f64>() / self.cost as f64
    }

    /// The same with exactly so many queries always running, which no ceiling could beat.
    fn completed_under(&self, fixed: u64, seed: u64) -> f64 {
        let (mut database, mut rng) = (self.database(), Rng::with_seed(seed));
        let (mut now, mut completed) = (0, 0.0);
        for part in self.parts() {
            (database.best, database.down) = part;
            let end = now + self.span();
            while now < end {
                while database.queries() < fixed as usize {
                    let (_, multiple) = rng.choice(self.prefixes).expect("there is one");
                    let cost = self.cost as f64 * multiple * self.spread.draw(&mut rng);
                    database.start(*multiple, cost as Micros);
                }
                let ended;
                (now, ended) = database.run(end);
                if let Some((multiple, true)) = ended {
                    completed += multiple;
                }
            }
        }
        completed
    }

    #[track_caller]
    fn check(self) {
        // Each shape peaks at `best`. With less capacity for a while, a lower number might win.
        let mut fixed = vec![self.best];
        if self.incident == Incident::LosesCapacity {
            fixed.extend([self.best * 3 / 4, self.best / 2, self.best / 8]);
        }
        // A small database's run has few loads, so chance would decide it.
        let seeds = || 1..=if self.best == 2 { 4 } else { 1 };
        let under = |fixed: &u64| seeds().map(|seed| self.completed_under(*fixed, seed)).sum();
        let auto: f64 = seeds().map(|seed| self.completed_under_auto(seed)).sum();
        let share = auto / fixed.iter().map(under).fold(0.0, f64::max);
        println!("{:.0}% for {self:?}", 100.0 * share);
        assert!(share >= 0.85, "{share:.2} for {self:?}");
    }
}

#[test]
fn it_finds_the_number_of_small_and_large_databases_with_quick_and_slow_loads() {
    for best in [2, 10, 64, 500] {
        for cost in [MS, 80 * MS, 2 * SECOND] {
            Case {
                best,
                cost,
                ..USUAL
            }
            .check();
        }
    }
}

#[test]
fn it_finds_the_number_however_the_database_suffers_beyond_it() {
    let (flat, steep) = (Shape::Peak { waste: 0.0 }, Shape::Peak { waste: 0.5 });
    for shape in [flat, steep, Shape::Curve, Shape::Refusing] {
        for best in [10, 64] {
            Case {
                shape,
                best,
                ..USUAL
            }
            .check();
        }
    }
}

#[test]
fn it_finds_the_number_when_load_times_have_heavy_tails_or_none() {
    for spread in [Spread::None, Spread::LogNormal(1.5), Spread::Pareto] {
        for best in [2, 10, 64, 500] {
            Case {
                spread,
                best,
                ..USUAL
            }
            .check();
        }
    }
}

#[test]
fn it_finds_the_number_for_prefixes_of_unlike_cost() {
    for best in [2, 10, 64, 500] {
        Case {
            prefixes: &[("a:", 0.02), ("b:", 0.3), ("c:", 2.7)],
            best,
            ..USUAL
        }
        .check();
    }
}

#[test]
fn it_follows_a_database_through_an_incident() {
    for incident in [
        Incident::LosesCapacity,
        Incident::FailsEverything,
        Incident::OverloadedBefore,
    ] {
        for best in [10, 64] {
            Case {
                incident,
                best,
                ..USUAL
            }
            .check();
        }
    }
}

#[test]
fn a_pool_finds_one_number_for_its_cluster_wherever_the_cold_keys_are() {
    for (nodes, cold_nodes) in [(3, 3), (3, 1), (6, 6)] {
        for (best, cost) in [(10, 5 * MS), (10, 80 * MS), (64, 80 * MS), (64, 2 * SECOND)] {
            Case {
                nodes,
                cold_nodes,
                best,
                cost,
                ..USUAL
            }
            .check();
        }
    }
}
