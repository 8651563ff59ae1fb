//! Invalidations in a cluster.

use super::{assert_noticed, host};
use crate::server::Fault;
use crate::tags::TaggedCluster;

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
