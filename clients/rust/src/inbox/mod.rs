//! The guard's inbox in each primary. Readers leave requests there, and one loop for each primary
//! collects the answers and the changed keys. While it runs, the server renews the guard's leases.

mod poll;
mod request;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::lock;
use crate::protocol::Reply;
pub(crate) use request::Request;

#[derive(Default)]
pub(crate) struct Inbox {
    name: OnceLock<String>,
    numbers_taken: AtomicU64,
    /// The requests that may have a place in a queue or a lease, and where their answers go.
    requests: Mutex<HashMap<u64, Option<oneshot::Sender<Reply>>>>,
    /// The current one of each primary that answers its polls.
    epochs: Mutex<HashMap<i64, Arc<Epoch>>>,
    refusal_was_reported: AtomicBool,
}

/// A time in which one primary has lost no news for this inbox.
#[derive(Default)]
pub(crate) struct Epoch {
    /// Until when its local copies may be used. Readers compare this themselves, so a poll loop
    /// that is not running cannot extend it.
    pub live_until: AtomicU64,
    pub ended: CancellationToken,
}

impl Inbox {
    /// It is drawn when first used, so that a guard that was built before a fork has one in each
    /// process.
    pub fn name(&self) -> &str {
        let random = || getrandom::u64().expect("the system gives random numbers");
        self.name
            .get_or_init(|| format!("{:016x}{:016x}", random(), random()))
    }

    /// Gives the first of so many consecutive request numbers.
    pub fn take_numbers(&self, count: usize) -> u64 {
        self.numbers_taken
            .fetch_add(count as u64, Ordering::Relaxed)
    }

    /// `None` if that epoch has ended, or if no poll has told of it yet.
    pub fn epoch(&self, id: Option<i64>) -> Option<Arc<Epoch>> {
        lock(&self.epochs).get(&id?).cloned()
    }
}
