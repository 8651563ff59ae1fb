//! Global state under the server's lock.

use std::cell::{RefCell, RefMut};

use super::Context;

/// Reached only by showing a [`Context`], which exists only inside a callback that holds the
/// server's lock. A thread-local would not do: another module's thread can take that lock too.
pub struct ServerCell<T>(RefCell<Option<T>>);

// SAFETY: every access needs a `Context`, and no borrow outlives it. The server's lock orders all
// such accesses. `T` may hold `Rc`s: their clones are also touched only under that lock.
unsafe impl<T> Sync for ServerCell<T> {}

impl<T> ServerCell<T> {
    pub const fn new() -> Self {
        Self(RefCell::new(None))
    }

    pub fn set(&self, _: &Context, value: T) {
        self.0.replace(Some(value));
    }

    /// The server calls back into us while we open a key or raise an event, so the borrow must end
    /// before either.
    #[inline]
    pub fn borrow<'a>(&'a self, _: &'a Context) -> RefMut<'a, T> {
        RefMut::map(self.0.borrow_mut(), |value| {
            value.as_mut().expect("set when the module loads")
        })
    }

    #[inline(always)]
    pub fn borrow_or_init<'a>(&'a self, _: &'a Context, init: impl FnOnce() -> T) -> RefMut<'a, T> {
        RefMut::map(self.0.borrow_mut(), |value| value.get_or_insert_with(init))
    }
}
