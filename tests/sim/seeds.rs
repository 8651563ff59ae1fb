//! Runs worlds, one for each seed.

use std::panic::{self, AssertUnwindSafe};
use std::time::Instant;

use crate::world::{Sabotage, Tally, World};

/// Many short worlds find more than a few long ones, and their events are few enough to read.
const STEPS_PER_SEED: u64 = 5000;
const DEFAULT_STEPS: u64 = 5_000_000;

/// Gives what happened, or what the oracle or the engine panicked with.
pub fn play(seed: u64, sabotage: Sabotage, verbose: bool) -> Result<Tally, String> {
    let played = panic::catch_unwind(AssertUnwindSafe(|| {
        let mut world = World::new(seed, sabotage, verbose);
        (0..STEPS_PER_SEED).for_each(|_| world.step());
        world.drain();
        world.tally
    }));
    played.map_err(|panic| match panic.downcast::<String>() {
        Ok(message) => *message,
        Err(panic) => panic.downcast_ref::<&str>().unwrap_or(&"?").to_string(),
    })
}

fn number_from(variable: &str) -> Option<u64> {
    let text = std::env::var(variable).ok()?;
    let number = text.parse();
    Some(number.unwrap_or_else(|_| panic!("{variable} must be a whole number, not {text:?}")))
}

#[test]
fn the_promises_hold_in_random_worlds() {
    let (first, steps) = (
        number_from("CACHEGUARD_SIM_SEED"),
        number_from("CACHEGUARD_SIM_STEPS"),
    );
    let replay = first.is_some() && steps.is_none();
    let steps = steps.unwrap_or(if replay { 1 } else { DEFAULT_STEPS });
    let seeds = steps.div_ceil(STEPS_PER_SEED);
    let (started, mut total) = (Instant::now(), Tally::new());
    for seed in (0..seeds).map(|n| n.wrapping_add(first.unwrap_or(0))) {
        let tally = play(seed, Sabotage::default(), replay).unwrap_or_else(|message| {
            panic!(
                "seed {seed} failed: {message}\n\
                 to see its events: CACHEGUARD_SIM_SEED={seed} cargo test --test sim random_worlds"
            )
        });
        for (kind, count) in tally {
            *total.entry(kind).or_default() += count;
        }
    }
    let (steps, elapsed) = (seeds * STEPS_PER_SEED, started.elapsed());
    println!("{steps} steps over {seeds} seeds in {elapsed:.1?}: {total:#?}");
    if steps >= DEFAULT_STEPS {
        // Seven statuses, parking, four ends of a wait, two of a fill, and renewals.
        assert_eq!(total.values().filter(|count| **count > 1000).count(), 15);
    }
}

#[test]
fn a_seed_always_plays_out_the_same() {
    for seed in 0..20 {
        let run = || play(seed, Sabotage::default(), false).expect("the promises hold");
        assert_eq!(run(), run(), "seed {seed}");
    }
}
