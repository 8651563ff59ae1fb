//! Leases, fences, ceilings and the gate.

use super::{assert_noticed, host, policies};
use crate::layout::Layout;
use crate::server::Fault;
use crate::world::World;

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
fn a_pass_that_only_releases_keeps_readers_waiting() {
    assert_noticed::<World>("promise 3", host(Fault::TakesPassForRelease));
}

#[test]
fn a_release_that_passes_makes_two_loaders() {
    assert_noticed::<World>("promise 1", host(Fault::TakesReleaseForPass));
}

#[test]
fn a_pass_that_lasts_a_millisecond_too_long_makes_two_loaders() {
    let change = |layout: &mut Layout| {
        for declared in &mut layout.prefixes {
            declared.null_ttl = declared.null_ttl.map(|ttl| ttl + 1);
        }
    };
    assert_noticed::<World>("promise 1", policies(change));
}
