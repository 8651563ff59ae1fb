//! The one way from the server into the module's commands and hooks.

use super::Context;
use super::guard::guard;

/// What the module does around every callback. `commands` implements it for [`Context`].
pub trait Callbacks {
    fn after_callback(&self);
    fn after_panic(&self);
}

impl Context {
    /// Runs a callback's work. `None` if it panicked.
    #[inline(always)]
    pub(super) fn callback<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        let result = guard(|| {
            let result = work();
            self.after_callback();
            result
        });
        if result.is_none() {
            self.recover();
        }
        result
    }

    #[cold]
    fn recover(&self) {
        guard(|| {
            self.after_panic();
            self.after_callback();
        });
    }
}
