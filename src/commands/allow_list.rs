//! Allow-lists as the gate uses them.

use crate::filter::Verdict;
use crate::host::{Context, Str};

/// What the list at `list` says about `id`.
pub fn judge(_ctx: &Context, _list: &Str, _id: &[u8]) -> Verdict {
    Verdict::Open("the list does not exist")
}

/// Adds `id` to the list if the list exists and lacks it. True if it did lack it.
pub fn heal(_ctx: &Context, _list: &Str, _id: &[u8]) -> bool {
    false
}
