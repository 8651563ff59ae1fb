#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]
#![warn(missing_docs, missing_debug_implementations)]

mod age;
mod breaker;
mod builder;
mod codec;
mod entry;
mod error;
mod fallback;
mod guard;
mod invalidate;
mod lease;
mod load;
mod local;
mod options;
mod page;
mod protocol;
mod read;
mod retry;
mod scope;
mod state;
mod stats;
mod transport;
mod waiters;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use builder::{Builder, Task};
#[cfg(feature = "json")]
pub use codec::Json;
pub use codec::{Codec, Raw};
pub use entry::Entry;
pub use error::{BoxError, Error};
pub use guard::CacheGuard;
pub use invalidate::{Admit, Invalidate};
pub use options::Options;
pub use page::Page;
pub use scope::{add_tags, dont_cache, in_current_load};
pub use stats::Stats;
pub use transport::{Cluster, Server, Topology};

/// A row's bytes. `None` stands for an absent row, and an empty value is a value.
pub type Value = Option<Vec<u8>>;

/// No code of the application's runs under this crate's locks, so none is left half updated.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
