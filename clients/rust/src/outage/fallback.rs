//! The limits on loads that have no token: so many at a time, and one per key.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::Instant;

use crate::protocol::Inherited;
use crate::{Value, lock};

type Table = Mutex<HashMap<String, Weak<LocalKey>>>;

pub(crate) struct Fallback {
    /// Without `fallback_loads` only a server that refuses writes leads here, with no limit.
    slots: Option<Arc<Semaphore>>,
    keys: Arc<Table>,
}

/// A key that has readers here. It is forgotten when the last one leaves.
pub(crate) struct LocalKey {
    name: String,
    table: Arc<Table>,
    progress: watch::Sender<Progress>,
}

#[derive(Default)]
struct Progress {
    loads: usize,
    /// The latest load would not be cached, so there is nothing to wait for.
    is_passed: bool,
    /// The latest value, and when its load began.
    loaded: Option<(Instant, Value, Inherited)>,
}

impl Progress {
    fn is_busy(&self) -> bool {
        self.loads > 0 && !self.is_passed
    }

    /// A load that began before a reader came may lack a write that the reader has seen.
    fn answer(&self, arrived: Instant) -> Option<&(Instant, Value, Inherited)> {
        self.loaded.as_ref().filter(|(began, ..)| *began > arrived)
    }
}

/// The right to load one key.
pub(crate) struct Claim {
    key: Arc<LocalKey>,
    began: Instant,
}

impl Fallback {
    pub fn new(loads: usize) -> Self {
        Self {
            slots: (loads > 0).then(|| Arc::new(Semaphore::new(loads))),
            keys: Arc::default(),
        }
    }

    pub fn is_enabled(&self) -> bool {
        self.slots.is_some()
    }

    pub async fn slot(&self) -> Option<OwnedSemaphorePermit> {
        self.slots.clone()?.acquire_owned().await.ok()
    }

    pub fn key(&self, name: &str) -> Arc<LocalKey> {
        let mut table = lock(&self.keys);
        table.get(name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let key = Arc::new(LocalKey {
                name: name.to_owned(),
                table: self.keys.clone(),
                progress: watch::Sender::default(),
            });
            table.insert(name.to_owned(), Arc::downgrade(&key));
            key
        })
    }
}

impl LocalKey {
    pub fn is_busy(&self) -> bool {
        self.progress.borrow().is_busy()
    }

    pub fn answer(&self, arrived: Instant) -> Option<(Value, Inherited)> {
        let (_, value, meta) = self.progress.borrow().answer(arrived)?.clone();
        Some((value, meta))
    }

    pub async fn wait_until_answered(&self, arrived: Instant) {
        self.wait(|now| now.answer(arrived).is_some()).await;
    }

    pub async fn wait_until_answered_or_free(&self, arrived: Instant) {
        self.wait(|now| !now.is_busy() || now.answer(arrived).is_some())
            .await;
    }

    async fn wait(&self, condition: impl FnMut(&Progress) -> bool) {
        // It fails only without a sender, and `self` has one.
        let _ = self.progress.subscribe().wait_for(condition).await;
    }

    pub fn claim(self: &Arc<Self>) -> Option<Claim> {
        let claim = |now: &mut Progress| {
            let is_free = !now.is_busy();
            now.loads += usize::from(is_free);
            is_free
        };
        self.progress.send_if_modified(claim).then(|| Claim {
            key: self.clone(),
            began: Instant::now(),
        })
    }
}

impl Drop for LocalKey {
    fn drop(&mut self) {
        let mut table = lock(&self.table);
        // A new reader may have put another in its place already.
        if table.get(&self.name).is_some_and(|k| k.strong_count() == 0) {
            table.remove(&self.name);
        }
    }
}

impl Claim {
    pub fn key(&self) -> &str {
        &self.key.name
    }

    pub fn share(self, value: &Value, meta: &Inherited) {
        let loaded = Some((self.began, value.clone(), meta.clone()));
        self.key
            .progress
            .send_modify(|now| (now.loaded, now.is_passed) = (loaded, false));
    }

    /// Lets the key's other readers load side by side.
    pub fn pass(self) {
        self.key.progress.send_modify(|now| now.is_passed = true);
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.key.progress.send_modify(|now| now.loads -= 1);
    }
}
