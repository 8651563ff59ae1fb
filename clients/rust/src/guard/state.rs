//! What all the calls of one guard share.

use std::borrow::Cow;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use redis::Cmd;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::builder::{Settings, Task};
use crate::adapters::{Adapter, Role};
use crate::error::within;
use crate::inbox::Inbox;
use crate::local::Store;
use crate::outage::fallback::Fallback;
use crate::outage::retry::RetryQueue;
use crate::stats::{Count, Counters};
use crate::{Error, Observer};

/// Room for a command's name and its usual options, so that it is built with no second allocation.
const COMMAND_WORDS: usize = 12;
const COMMAND_BYTES: usize = 128;

pub(crate) struct State {
    pub settings: Settings,
    pub adapter: Adapter,
    pub local: Option<Store>,
    pub inbox: Inbox,
    /// Whether the guard may open a connection to poll on.
    pub has_inbox: bool,
    /// How many of the latest reads were misses.
    pub misses: AtomicU8,
    pub fallback: Fallback,
    pub retries: RetryQueue,
    pub refreshes: Arc<Semaphore>,
    pub counters: Counters,
    /// What `drain` waits for.
    pub background: TaskTracker,
    /// Cancelled by `close`, and when the guard's last clone is dropped.
    pub closed: CancellationToken,
    /// For readers, since `closed` takes a lock.
    pub is_closed: AtomicBool,
}

#[derive(Clone)]
pub(crate) struct Hooks {
    pub on_error: Arc<dyn Fn(Error) + Send + Sync>,
    pub observer: Option<Arc<dyn Observer>>,
}

impl Default for Hooks {
    fn default() -> Self {
        Self {
            on_error: Arc::new(|error| eprintln!("cacheguard: {error}")),
            observer: None,
        }
    }
}

/// The state, and the hooks of one clone of the guard.
#[derive(Clone)]
pub(crate) struct Core {
    pub state: Arc<State>,
    pub hooks: Arc<Hooks>,
}

impl std::ops::Deref for Core {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl Core {
    pub fn new(adapter: Adapter, settings: Settings, hooks: Hooks) -> Self {
        let (bytes, ttl) = (settings.local_bytes, settings.local_ttl);
        let local = (bytes > 0 && !ttl.is_zero()).then(|| Store::new(bytes, ttl));
        let state = Arc::new(State {
            has_inbox: !matches!(adapter, Adapter::Borrowed(_))
                && (settings.wait_connections > 0 || local.is_some()),
            adapter,
            local,
            inbox: Inbox::default(),
            misses: AtomicU8::new(0),
            fallback: Fallback::new(settings.fallback_loads),
            retries: RetryQueue::default(),
            refreshes: Arc::new(Semaphore::new(settings.max_refreshes)),
            counters: Counters::default(),
            background: TaskTracker::new(),
            closed: CancellationToken::new(),
            is_closed: AtomicBool::new(false),
            settings,
        });
        let hooks = Arc::new(hooks);
        Self { state, hooks }
    }

    pub fn report(&self, error: Error) {
        (self.hooks.on_error)(error);
    }

    pub fn count(&self, count: Count) {
        self.counters.add(count as usize);
    }

    pub fn check_open(&self) -> Result<(), Error> {
        if self.is_closed.load(Ordering::Relaxed) {
            return Err(Error::Closed);
        }
        Ok(())
    }

    /// The key as Redis knows it.
    pub fn stored_key<'a>(&self, key: &'a str) -> Cow<'a, str> {
        match self.settings.key_prefix.as_str() {
            "" => key.into(),
            prefix => [prefix, key].concat().into(),
        }
    }

    pub fn command(&self, name: &str, key: &str) -> Cmd {
        let mut command = Cmd::with_capacity(COMMAND_WORDS, COMMAND_BYTES + key.len());
        command.arg((name, &*self.stored_key(key)));
        command
    }

    /// Sends a command that does not block to the key's primary.
    pub async fn send(
        &self,
        key: &str,
        command: &Cmd,
        limit: Duration,
    ) -> Result<redis::Value, Error> {
        let key = self.stored_key(key);
        let sent = within(limit, self.adapter.send(&key, command, Role::Primary));
        sent.await.map_err(Error::from_redis)
    }

    /// Runs a refresh on the application's executor, with the context of the task that calls this.
    /// With `max_refreshes` running, it is dropped.
    pub fn spawn_refresh(&self, load: impl Future<Output = ()> + Send + 'static) {
        let Ok(permit) = self.refreshes.clone().try_acquire_owned() else {
            return;
        };
        self.count(Count::Refreshes);
        #[cfg(feature = "tracing")]
        let load = tracing::Instrument::in_current_span(load);
        let wrappers = self.settings.wrappers.iter();
        let task: Task = wrappers.fold(load.boxed(), |task, wrap| wrap(task));
        let (core, held) = (self.clone(), (permit, self.background.token()));
        let task = async move { drop(core.hold_until_max_load(held, task).await) };
        (self.settings.executor)(task.boxed());
    }

    /// Drops `held` if the load hangs, so that nothing else waits for it.
    pub async fn hold_until_max_load<H, F: Future>(
        &self,
        held: H,
        load: F,
    ) -> (F::Output, Option<H>) {
        let mut load = pin!(load);
        if let Ok(output) = timeout(self.settings.max_load, &mut load).await {
            return (output, Some(held));
        }
        drop(held);
        (load.await, None)
    }
}
