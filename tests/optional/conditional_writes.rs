//! Writes that compare a key's value first, on markers and tagged values. The tagged value is
//! `old`, so each condition would hold if it were a string.

use libtest_mimic::Trial;

use crate::needs::{DELEX, DELIFEQ, needing};
use crate::other_types::{deletes_and_fences, fails_and_fences_nothing};

pub fn tests() -> Vec<Trial> {
    let mut tests = needing!(DELEX, the_conditions_of_redis_fail_and_fence_nothing);
    tests.extend(needing!(
        DELIFEQ,
        the_conditions_of_valkey_fail_and_fence_nothing
    ));
    tests
}

fn the_conditions_of_redis_fail_and_fence_nothing() {
    for condition in ["IFEQ old", "IFNE other"] {
        fails_and_fences_nothing(&format!("SET k new {condition}"), "WRONGTYPE");
        fails_and_fences_nothing(&format!("DELEX k {condition}"), "ERR Key should be");
    }
    deletes_and_fences("DELEX k");
}

fn the_conditions_of_valkey_fail_and_fence_nothing() {
    fails_and_fences_nothing("SET k new IFEQ old", "WRONGTYPE");
    fails_and_fences_nothing("DELIFEQ k old", "WRONGTYPE");
}
