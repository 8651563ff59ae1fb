//! Allow-lists as the gate uses them.

use super::bloom::{Items, offer};
use crate::filter::Membership;
use crate::host::{Context, OwnedStr, Str};

/// What the list at `list` says about `id`. For eviction, this counts as a use of the list.
pub fn look_up(ctx: &Context, list: &Str, id: &[u8]) -> Membership {
    match ctx.read_key(list).filter() {
        Ok(Some(filter)) => filter.membership(id),
        Ok(None) => Membership::Unknown("the list does not exist"),
        Err(_) => Membership::Unknown("the list's key holds another type"),
    }
}

/// Adds `id` to the list if the list exists and lacks it. True if it did lack it. A bitmap that
/// cannot hold the id stops rejecting all such ids.
pub fn add_missing(ctx: &Context, list: &Str, id: &[u8]) -> bool {
    match offer(ctx, list, &Items::Separate(&[&OwnedStr::new(id)]), None) {
        Ok(Some(Ok(added))) => added.new != [false],
        Ok(Some(Err(not_held))) => not_held.changed,
        Ok(None) | Err(_) => false,
    }
}
