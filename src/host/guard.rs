//! No panic crosses into the server: every callback runs inside [`guard`].

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

use super::log_warning;

static PANICS: AtomicU64 = AtomicU64::new(0);

/// How many panics have been caught. Each one is a bug of ours.
pub fn panics() -> u64 {
    PANICS.load(Ordering::Relaxed)
}

/// Runs `work`, or logs its panic and gives `None`.
#[inline(always)]
pub(super) fn guard<T>(work: impl FnOnce() -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(work)).map_err(report).ok()
}

#[cold]
fn report(panic: Box<dyn Any + Send>) {
    PANICS.fetch_add(1, Ordering::Relaxed);
    let message = panic
        .downcast_ref::<String>()
        .map(String::as_str)
        .or_else(|| panic.downcast_ref().copied());
    log_warning(&format!(
        "the module panicked and carried on; please report this: {}",
        message.unwrap_or("no message")
    ));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_is_caught_and_counted() {
        let before = panics();
        assert_eq!(guard(|| 1), Some(1));
        assert_eq!(guard(|| -> u8 { panic!("with a NUL \0 and %s") }), None);
        assert_eq!(panics(), before + 1);
    }
}
