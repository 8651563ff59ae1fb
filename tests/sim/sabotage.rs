//! The oracle notices when a promise is broken on purpose: by a server that fails the node,
//! or by giving the engine other policies than the oracle has.

use crate::layout::Layout;
use crate::requests::Requests;
use crate::seeds::{Sabotage, Simulation, run};
use crate::server::Fault;
use crate::tags::TaggedCluster;
use crate::world::World;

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
        policies: None,
    }
}

fn policies(change: fn(&mut Layout)) -> Sabotage {
    Sabotage {
        fault: None,
        policies: Some(change),
    }
}

#[test]
fn a_lease_that_ends_a_millisecond_early_makes_two_loaders() {
    let change = |layout: &mut Layout| {
        for declared in &mut layout.prefixes {
            declared.lease = declared.lease.map(|lease| lease - 1);
        }
    };
    assert_noticed::<World>("promise 1", policies(change));
}

#[test]
fn a_change_that_is_hidden_from_the_fill_lets_a_stale_fill_in() {
    assert_noticed::<World>("promise 2", host(Fault::HidesChangesFromFills));
}

#[test]
fn a_withheld_string_event_lets_a_stale_fill_in() {
    assert_noticed::<World>("promise 2", host(Fault::WithholdsStringEvents));
}

#[test]
fn a_withheld_flush_lets_a_stale_fill_in() {
    assert_noticed::<World>("promise 2", host(Fault::WithholdsFlushEvents));
}

#[test]
fn a_first_load_without_its_marker_is_unfenced() {
    let change = |layout: &mut Layout| layout.prefixes[1].markers = Some(false);
    assert_noticed::<World>("promise 2", policies(change));
}

#[test]
fn a_lost_wake_up_strands_a_reader() {
    assert_noticed::<World>("promise 3", host(Fault::LosesWakeUps));
}

#[test]
fn a_withheld_disconnect_strands_a_reader() {
    assert_noticed::<World>("promise 3", host(Fault::WithholdsDisconnects));
}

#[test]
fn a_timer_that_is_not_set_strands_a_reader() {
    assert_noticed::<World>("promise 3", host(Fault::ForgetsTheTimerAfterFills));
}

#[test]
fn one_load_too_many_breaks_the_ceiling() {
    let change = |layout: &mut Layout| {
        for declared in &mut layout.prefixes {
            declared.max_loads = declared.max_loads.map(|max| max + max.min(1));
        }
    };
    assert_noticed::<World>("promise 4", policies(change));
}

#[test]
fn a_place_freed_a_millisecond_early_breaks_the_ceiling() {
    let change = |layout: &mut Layout| {
        for declared in &mut layout.prefixes {
            declared.drain = declared.drain.map(|drain| drain.saturating_sub(1));
        }
    };
    assert_noticed::<World>("promise 4", policies(change));
}

#[test]
fn a_replica_that_takes_itself_for_a_primary_is_noticed() {
    assert_noticed::<World>("CG.READ says", host(Fault::WithholdsDemotions));
}

#[test]
fn one_audit_too_many_gets_past_the_gate() {
    let change = |layout: &mut Layout| {
        for declared in &mut layout.prefixes {
            declared.audit = declared.audit.map(|count| count + 1);
        }
    };
    assert_noticed::<World>("promise 5", policies(change));
}

#[test]
fn a_dry_run_that_rejects_is_noticed() {
    let change = |layout: &mut Layout| layout.prefixes[1].enforce = Some(true);
    assert_noticed::<World>("promise 5", policies(change));
}

#[test]
fn a_value_that_is_called_fresh_a_millisecond_too_long_is_noticed() {
    let change = |layout: &mut Layout| {
        for declared in &mut layout.prefixes {
            declared.stale = declared.stale.map(|stale| stale.saturating_sub(1));
        }
    };
    assert_noticed::<World>("META", policies(change));
}

#[test]
fn a_prefix_that_leaves_its_pool_breaks_the_ceiling() {
    let change = |layout: &mut Layout| layout.prefixes[3].pool = None;
    assert_noticed::<World>("promise 4", policies(change));
}

#[test]
fn a_reader_that_is_shed_a_millisecond_late_is_noticed() {
    let change = |layout: &mut Layout| {
        for declared in &mut layout.prefixes {
            declared.max_wait = declared.max_wait.map(|wait| wait + wait.min(1));
        }
    };
    assert_noticed::<World>("MAXWAIT", policies(change));
}

#[test]
fn without_within_nested_loads_wait_for_their_own_place() {
    assert_noticed::<Requests>("reached its deadline", host(Fault::IgnoresWithin));
    assert_noticed::<World>("promise 3", host(Fault::IgnoresWithin));
}

#[test]
fn within_for_anyone_breaks_the_ceiling() {
    assert_noticed::<Requests>("queries at once", host(Fault::GrantsWithinToAnyone));
    assert_noticed::<World>("promise 4", host(Fault::GrantsWithinToAnyone));
}

#[test]
fn a_void_token_that_loses_its_place_while_it_is_renewed_breaks_the_ceiling() {
    assert_noticed::<Requests>("queries at once", host(Fault::IgnoresVoidRenewals));
}

#[test]
fn one_round_leaves_an_old_value() {
    assert_noticed::<TaggedCluster>("promise 7", host(Fault::LeavesOutTheSecondRound));
}

#[test]
fn two_rounds_that_close_nothing_leave_an_old_value() {
    assert_noticed::<TaggedCluster>("promise 7", host(Fault::LeavesOutTheClosing));
}

#[test]
fn reopening_without_a_fence_lets_an_old_value_in() {
    assert_noticed::<TaggedCluster>("promise 7", host(Fault::LeavesOutTheSecondFence));
}

#[test]
fn with_no_fence_at_all_an_old_value_gets_in() {
    assert_noticed::<TaggedCluster>("promise 7", host(Fault::LeavesOutBothFences));
}

#[test]
fn a_restart_that_the_caller_does_not_see_leaves_an_old_value() {
    assert_noticed::<TaggedCluster>("promise 7", host(Fault::HidesRestarts));
}

#[test]
fn a_replica_that_misses_invalidations_serves_an_old_value() {
    assert_noticed::<TaggedCluster>("promise 7", host(Fault::IgnoresReplicatedTags));
}

#[test]
fn a_moved_value_that_is_not_judged_on_arrival_is_old() {
    assert_noticed::<TaggedCluster>("promise 7", host(Fault::TakesPayloadsForNew));
}
