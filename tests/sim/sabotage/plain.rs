//! Plain commands.

use super::{assert_noticed, further_policy, host};
use crate::plain::PlainWorld;
use crate::server::Fault;

#[test]
fn a_fresh_value_that_is_withheld_is_a_wrong_reply() {
    assert_noticed::<PlainWorld>("a wrong reply", further_policy("k: AHEAD 100ms"));
}

#[test]
fn a_placeholder_that_the_application_does_not_know_is_a_wrong_reply() {
    assert_noticed::<PlainWorld>("a wrong reply", further_policy("k: ABSENT ________"));
}

#[test]
fn an_error_without_maxwait_is_a_wrong_reply() {
    assert_noticed::<PlainWorld>("a wrong reply", further_policy("k: MAXWAIT 5ms"));
}

#[test]
fn a_wait_or_a_lease_in_multi_is_a_wrong_reply() {
    assert_noticed::<PlainWorld>("a wrong reply", host(Fault::HidesTransactions));
}

#[test]
fn readers_that_never_wait_are_a_stampede() {
    assert_noticed::<PlainWorld>("a stampede", further_policy("k: PLAINWAIT 0"));
}

#[test]
fn a_wait_that_is_a_millisecond_too_long_is_noticed() {
    assert_noticed::<PlainWorld>("PLAINWAIT", further_policy("k: PLAINWAIT 101ms"));
}

#[test]
fn a_connection_that_sends_more_unseen_is_held_up() {
    assert_noticed::<PlainWorld>("held up", host(Fault::HidesSenders));
}

#[test]
fn a_connection_that_is_not_remembered_waits_in_vain_again() {
    assert_noticed::<PlainWorld>("no lesson", host(Fault::ForgetsConnections));
}

#[test]
fn a_withheld_delete_lets_an_old_set_in() {
    assert_noticed::<PlainWorld>("was kept", host(Fault::WithholdsPlainDeletes));
}

#[test]
fn a_withheld_flush_lets_an_old_set_in() {
    assert_noticed::<PlainWorld>("was kept", host(Fault::WithholdsFlushEvents));
}

#[test]
fn a_fence_that_ends_with_the_lease_lets_an_old_set_in() {
    assert_noticed::<PlainWorld>("was kept", further_policy("k: DRAIN 0"));
}

#[test]
fn a_set_that_is_dropped_with_no_delete_is_noticed() {
    assert_noticed::<PlainWorld>("dropped for no cause", host(Fault::DeletesBeforeSets));
}

#[test]
fn one_query_too_many_breaks_the_ceiling() {
    assert_noticed::<PlainWorld>("too many queries", further_policy("k: MAXLOADS 3"));
}

#[test]
fn a_value_that_is_withheld_after_exists_is_noticed() {
    assert_noticed::<PlainWorld>("after EXISTS", host(Fault::WithholdsExists));
}
