//! Marks the allow-lists after a failover that may have lost their last ids.
//!
//! Finding the lists would take a scan of all keys. So the failovers are only counted, and each list
//! is marked when it is next opened, copied or saved.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::filter::Filter;

static COUNT: AtomicU32 = AtomicU32::new(0);

/// No list that exists now may reject an id until it is rebuilt.
pub fn distrust_lists() {
    COUNT.fetch_add(1, Ordering::Relaxed);
}

/// For a filter that has just been made, loaded or copied.
pub(super) fn exempt(filter: &mut Filter) {
    filter.failovers_seen = COUNT.load(Ordering::Relaxed);
}

/// # Safety
/// `filter` must be a live value of the server's, and every reference to it must have been made
/// after a call of this in the same command or callback.
pub(super) unsafe fn mark_if_due(filter: *mut Filter) {
    // SAFETY: the count changes in no command that opens a filter. So only the first call writes,
    // when there is no other reference.
    unsafe {
        if (*filter).failovers_seen != COUNT.load(Ordering::Relaxed) {
            (*filter).mark_from_snapshot();
            exempt(&mut *filter);
        }
    }
}
