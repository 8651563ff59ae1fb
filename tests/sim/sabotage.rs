//! The oracle notices when a promise is broken on purpose: by a server that fails the node,
//! or by giving the engine other policies than the oracle has.

use crate::layout::Layout;
use crate::seeds::play;
use crate::server::Fault;
use crate::world::Sabotage;

/// A tenth of the default run.
const SEEDS: u64 = 100;

fn assert_noticed(promise: &str, sabotage: Sabotage) {
    let mut failures = (0..SEEDS).filter_map(|seed| play(seed, sabotage, false).err());
    assert!(
        failures.any(|message| message.contains(promise)),
        "no seed found {promise} broken"
    );
}

fn host(fault: Fault) -> Sabotage {
    Sabotage {
        fault: Some(fault),
        policies: None,
    }
}

fn policies(spoil: fn(&mut Layout)) -> Sabotage {
    Sabotage {
        fault: None,
        policies: Some(spoil),
    }
}

#[test]
fn a_lease_that_ends_a_millisecond_early_makes_two_loaders() {
    let spoil = |layout: &mut Layout| {
        for declared in &mut layout.0 {
            declared.lease = declared.lease.map(|lease| lease - 1);
        }
    };
    assert_noticed("promise 1", policies(spoil));
}

#[test]
fn a_change_that_is_hidden_from_the_fill_lets_a_stale_fill_in() {
    assert_noticed("promise 2", host(Fault::HidesChangesFromFills));
}

#[test]
fn a_withheld_string_event_lets_a_stale_fill_in() {
    assert_noticed("promise 2", host(Fault::WithholdsStringEvents));
}

#[test]
fn a_withheld_flush_lets_a_stale_fill_in() {
    assert_noticed("promise 2", host(Fault::WithholdsFlushEvents));
}

#[test]
fn a_first_load_without_its_marker_is_unfenced() {
    let spoil = |layout: &mut Layout| layout.0[1].markers = Some(false);
    assert_noticed("promise 2", policies(spoil));
}

#[test]
fn a_lost_wake_up_strands_a_reader() {
    assert_noticed("promise 3", host(Fault::LosesWakeUps));
}

#[test]
fn a_withheld_disconnect_strands_a_reader() {
    assert_noticed("promise 3", host(Fault::WithholdsDisconnects));
}

#[test]
fn a_timer_that_is_not_set_strands_a_reader() {
    assert_noticed("promise 3", host(Fault::ForgetsTheTimerAfterFills));
}

#[test]
fn one_load_too_many_breaks_the_ceiling() {
    let spoil = |layout: &mut Layout| {
        for declared in &mut layout.0 {
            declared.max_loads = declared.max_loads.map(|max| max + max.min(1));
        }
    };
    assert_noticed("promise 4", policies(spoil));
}

#[test]
fn a_place_freed_a_millisecond_early_breaks_the_ceiling() {
    let spoil = |layout: &mut Layout| {
        for declared in &mut layout.0 {
            declared.drain = declared.drain.map(|drain| drain.saturating_sub(1));
        }
    };
    assert_noticed("promise 4", policies(spoil));
}
