//! Nested and renewed loads under a ceiling.

use super::{assert_noticed, host};
use crate::requests::Requests;
use crate::server::Fault;
use crate::world::World;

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
