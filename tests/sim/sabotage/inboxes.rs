//! Inboxes.

use super::{assert_noticed, further_policy, host};
use crate::inboxes::Inboxes;
use crate::server::Fault;

#[test]
fn a_change_that_is_not_reported_leaves_an_old_copy() {
    for fault in [
        Fault::WithholdsDeletions,
        Fault::WithholdsStringEvents,
        Fault::WithholdsFlushEvents,
    ] {
        assert_noticed::<Inboxes>("an old copy", host(fault));
    }
}

#[test]
fn a_lease_that_is_not_renewed_lets_a_second_loader_start() {
    assert_noticed::<Inboxes>("a second loader", host(Fault::RenewsNothing));
}

#[test]
fn a_lost_lease_that_is_never_cancelled_is_noticed() {
    assert_noticed::<Inboxes>("nobody runs", host(Fault::IgnoresCancelsInPolls));
}

#[test]
fn a_poll_that_is_never_answered_is_noticed() {
    assert_noticed::<Inboxes>("never answered", host(Fault::LosesWakeUps));
}

#[test]
fn a_higher_ceiling_is_noticed() {
    assert_noticed::<Inboxes>("over the ceiling", further_policy("k: MAXLOADS 100"));
}
