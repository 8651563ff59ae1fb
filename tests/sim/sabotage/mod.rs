//! The oracle notices when a promise is broken on purpose: by a server that fails the node,
//! or by giving the engine other policies than the oracle has.

mod inboxes;
mod one_node;
mod plain;
mod recovery;
mod requests;
mod tags;

use crate::layout::Layout;
use crate::seeds::{Sabotage, Simulation, run};
use crate::server::Fault;

/// A test stops at the first seed that notices. The rarest fault takes about a hundred.
const SEEDS: u64 = 2000;

fn assert_noticed<S: Simulation>(promise: &str, sabotage: Sabotage) {
    let breaks =
        |seed: &u64| run::<S>(*seed, sabotage, false).is_err_and(|it| it.contains(promise));
    let seed = (0..SEEDS).find(breaks);
    let seed = seed.unwrap_or_else(|| panic!("no seed found {promise} broken"));
    let unbroken = run::<S>(seed, Sabotage::default(), false);
    assert_eq!(
        unbroken.err(),
        None,
        "seed {seed} fails without the sabotage"
    );
}

fn host(fault: Fault) -> Sabotage {
    Sabotage {
        fault: Some(fault),
        ..Sabotage::default()
    }
}

fn policies(change: fn(&mut Layout)) -> Sabotage {
    Sabotage {
        policies: Some(change),
        ..Sabotage::default()
    }
}

fn further_policy(further_policy: &'static str) -> Sabotage {
    Sabotage {
        further_policy,
        ..Sabotage::default()
    }
}
