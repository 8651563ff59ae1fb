//! `AGE` and unconfirmed values.

use super::{assert_noticed, further_policy, host};
use crate::recovery::Recovery;
use crate::server::Fault;

#[test]
fn without_age_a_transaction_stores_an_old_row() {
    assert_noticed::<Recovery>("an old value", host(Fault::IgnoresAge));
}

#[test]
fn an_age_that_is_a_millisecond_short_stores_an_old_row() {
    assert_noticed::<Recovery>("an old value", host(Fault::ShortensAge));
}

#[test]
fn an_age_that_is_a_millisecond_long_refuses_a_good_row() {
    assert_noticed::<Recovery>("refused for no cause", host(Fault::LengthensAge));
}

#[test]
fn a_snapshot_that_is_trusted_is_noticed() {
    assert_noticed::<Recovery>("primary trusts", host(Fault::WithholdsSnapshotEvents));
}

#[test]
fn a_failover_that_is_trusted_is_noticed() {
    assert_noticed::<Recovery>("primary trusts", host(Fault::HidesBrokenLinks));
}

#[test]
fn a_scan_that_skips_keys_confirms_them() {
    assert_noticed::<Recovery>("primary trusts", host(Fault::SkipsKeysInScans));
}

#[test]
fn a_replica_that_misses_the_beginning_of_a_doubt_serves_hits() {
    assert_noticed::<Recovery>("replica trusts", host(Fault::IgnoresBeginningsOfDoubts));
}

#[test]
fn a_new_replica_that_is_not_told_of_the_doubts_serves_hits() {
    assert_noticed::<Recovery>("replica trusts", host(Fault::WithholdsNewReplicas));
}

#[test]
fn a_replica_that_misses_the_end_of_a_doubt_keeps_it() {
    assert_noticed::<Recovery>("are left", host(Fault::IgnoresEndsOfDoubts));
}

#[test]
fn a_scan_that_never_ends_keeps_the_doubts() {
    assert_noticed::<Recovery>("do not go away", host(Fault::NeverEndsScans));
}

#[test]
fn more_than_sixteen_reloads_at_once_are_an_avalanche() {
    assert_noticed::<Recovery>("an avalanche: 17", further_policy("k: MAXLOADS 100"));
}

#[test]
fn fifteen_reloads_at_once_are_too_few() {
    assert_noticed::<Recovery>("nobody loads", further_policy("k: MAXLOADS 15"));
}

#[test]
fn a_confirmed_value_that_is_called_stale_is_noticed() {
    assert_noticed::<Recovery>("doubted for no cause", further_policy("k: AHEAD 100ms"));
}
