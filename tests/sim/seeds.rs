//! Runs each kind of random world, one world for each seed.

use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use crate::inboxes::Inboxes;
use crate::layout::Layout;
use crate::plain::PlainWorld;
use crate::recovery::Recovery;
use crate::requests::Requests;
use crate::server::Fault;
use crate::tags::TaggedCluster;
use crate::world::World;

/// Many short worlds find more than a few long ones, and their events are few enough to read.
const STEPS_PER_SEED: u64 = 5000;
const DEFAULT_STEPS: u64 = 2_000_000;

/// How often each kind of thing happened, to show that a run has tested something.
pub type Tally = BTreeMap<&'static str, u64>;

/// A way to break a promise on purpose.
#[derive(Clone, Copy, Default)]
pub struct Sabotage {
    pub fault: Option<Fault>,
    /// Makes the engine's policies differ from the oracle's.
    pub policies: Option<fn(&mut Layout)>,
    /// Likewise in a world with no layout, whose policy is for `k` and whose keys begin with `k:`.
    pub further_policy: &'static str,
}

/// A kind of random world. It panics when a promise is broken.
pub trait Simulation {
    /// The end of its test's name.
    const TEST: &str;
    /// How many kinds of thing it tallies. A run of the default length must see each one often.
    const KINDS: usize;

    fn new(seed: u64, sabotage: Sabotage, verbose: bool) -> Self;
    fn step(&mut self);
    /// Lets everything under way end, after which the nodes must have kept nothing.
    fn finish(self) -> Tally;
}

/// Gives what happened, or what the oracle or the engine panicked with.
pub fn run<S: Simulation>(seed: u64, sabotage: Sabotage, verbose: bool) -> Result<Tally, String> {
    let result = panic::catch_unwind(AssertUnwindSafe(|| {
        let mut world = S::new(seed, sabotage, verbose);
        (0..STEPS_PER_SEED).for_each(|_| world.step());
        world.finish()
    }));
    result.map_err(|panic| match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(panic) => panic.downcast_ref::<&str>().unwrap_or(&"?").to_string(),
    })
}

fn number_from(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    let number = text.parse();
    Some(number.unwrap_or_else(|_| panic!("{variable} must be a whole number, not {text:?}")))
}

fn run_many<S: Simulation>() {
    let (first, steps) = (
        number_from("CACHEGUARD_SIM_SEED"),
        number_from("CACHEGUARD_SIM_STEPS"),
    );
    let replay = first.is_some() && steps.is_none();
    let steps = steps.unwrap_or(if replay { 1 } else { DEFAULT_STEPS });
    let seeds = steps.div_ceil(STEPS_PER_SEED);
    let (name, started, mut total) = (S::TEST, Instant::now(), Tally::new());
    for seed in (0..seeds).map(|n| n.wrapping_add(first.unwrap_or(0))) {
        let tally = run::<S>(seed, Sabotage::default(), replay).unwrap_or_else(|message| {
            panic!(
                "seed {seed} failed: {message}\nto see its events: \
                 CACHEGUARD_SIM_SEED={seed} cargo test --test sim random_worlds_of_{name}"
            )
        });
        for (kind, count) in tally {
            *total.entry(kind).or_default() += count;
        }
    }
    let (steps, elapsed) = (seeds * STEPS_PER_SEED, started.elapsed());
    println!("{name}: {steps} steps over {seeds} seeds in {elapsed:.1?}: {total:#?}");
    if steps >= DEFAULT_STEPS {
        let frequent = total.values().filter(|count| **count >= 30).count();
        assert_eq!(frequent, S::KINDS, "some things are too rare to be tested");
    }
}

#[test]
fn the_promises_hold_in_random_worlds_of_one_node() {
    run_many::<World>();
}

#[test]
fn the_promises_hold_in_random_worlds_of_requests() {
    run_many::<Requests>();
}

#[test]
fn the_promises_hold_in_random_worlds_of_tags() {
    run_many::<TaggedCluster>();
}

#[test]
fn the_promises_hold_in_random_worlds_of_recovery() {
    run_many::<Recovery>();
}

#[test]
fn the_promises_hold_in_random_worlds_of_plain_commands() {
    run_many::<PlainWorld>();
}

#[test]
fn the_promises_hold_in_random_worlds_of_inboxes() {
    run_many::<Inboxes>();
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for run in [
        run::<World>,
        run::<Requests>,
        run::<TaggedCluster>,
        run::<Recovery>,
        run::<PlainWorld>,
        run::<Inboxes>,
    ] {
        for seed in 0..10 {
            let tally = || run(seed, Sabotage::default(), false).expect("the promises hold");
            assert_eq!(tally(), tally(), "seed {seed}");
        }
    }
}
