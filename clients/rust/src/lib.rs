#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]
#![warn(missing_docs, missing_debug_implementations)]

mod adapters;
mod codec;
mod error;
mod guard;
mod inbox;
mod local;
mod observer;
mod outage;
mod protocol;
mod read;
mod stats;
mod testing;

use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::task::AbortHandle;

pub use adapters::{Cluster, Server, Topology};
#[cfg(feature = "json")]
pub use codec::Json;
pub use codec::{Codec, Raw};
pub use error::{BoxError, Error};
pub use guard::{Admit, Builder, CacheGuard, Entry, Invalidate, Options, Page, Task};
pub use observer::{LoadSpan, Observer, Outcome};
pub use read::{add_tags, dont_cache, in_current_load};
pub use stats::Stats;

/// A row's bytes. `None` stands for an absent row, and an empty value is a value.
pub type Value = Option<Vec<u8>>;

/// No code of the application's runs under this crate's locks, so none is left half updated.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A task of which at most one runs. It also ends if its runtime stops, and is then started again.
#[derive(Default)]
struct Worker(Option<AbortHandle>);

impl Worker {
    fn start<F: Future<Output: Send> + Send + 'static>(&mut self, work: impl FnOnce() -> F) {
        if self.0.as_ref().is_none_or(AbortHandle::is_finished) {
            self.0 = Some(tokio::spawn(work()).abort_handle());
        }
    }
}

/// Runs its closure however its owner ends, as when a future is dropped.
struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
