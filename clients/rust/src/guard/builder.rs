//! A guard's settings.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::task::LocalKey;

use super::state::Hooks;
use crate::adapters::Adapter;
use crate::{CacheGuard, Error, Observer, Topology};

/// A refresh that runs in the background. See [`Builder::background_refresh`].
pub type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

pub(crate) struct Settings {
    pub key_prefix: String,
    pub fallback_loads: usize,
    pub breaker_timeout: Duration,
    pub max_load: Duration,
    pub wait_connections: usize,
    pub background_refresh: bool,
    pub max_refreshes: usize,
    pub local_bytes: usize,
    pub local_ttl: Duration,
    pub wrappers: Vec<Box<dyn Fn(Task) -> Task + Send + Sync>>,
    pub executor: Box<dyn Fn(Task) + Send + Sync>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            key_prefix: String::new(),
            fallback_loads: 0,
            breaker_timeout: Duration::from_secs(1),
            max_load: Duration::from_secs(60),
            wait_connections: 16,
            background_refresh: false,
            max_refreshes: 32,
            local_bytes: 0,
            local_ttl: Duration::from_secs(10),
            wrappers: Vec::new(),
            executor: Box::new(|task| drop(tokio::spawn(task))),
        }
    }
}

/// Sets a guard up. [`CacheGuard::builder`] gives one.
#[must_use]
pub struct Builder {
    topology: Topology,
    settings: Settings,
    hooks: Hooks,
}

impl Builder {
    pub(crate) fn new(topology: Topology) -> Self {
        let (settings, hooks) = Default::default();
        Self {
            topology,
            settings,
            hooks,
        }
    }

    /// Puts this before every key in Redis. Loaders, results and errors use keys without it;
    /// policies and `CG.SIGN` use keys with it. Tags get no prefix.
    pub fn key_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.settings.key_prefix = prefix.into();
        self
    }

    /// While a key's server is down, runs up to this many loads at a time, one per key, and stores
    /// nothing. With 0, the default, such reads fail.
    pub fn fallback_loads(mut self, loads: usize) -> Self {
        self.settings.fallback_loads = loads.min(Semaphore::MAX_PERMITS);
        self
    }

    /// With [`fallback_loads`](Self::fallback_loads), a server counts as down if it does not reply
    /// in this time, or in half of a read's timeout. The default is 1 s.
    pub fn breaker_timeout(mut self, timeout: Duration) -> Self {
        self.settings.breaker_timeout = timeout;
        self
    }

    /// How long a load's lease is renewed. After that another reader may load. The default is 60 s.
    pub fn max_load(mut self, limit: Duration) -> Self {
        self.settings.max_load = limit;
        self
    }

    /// The most connections to each primary, beside the one that readers share. The guard needs two:
    /// one for its inbox, and one to invalidate tags. With 1, tags use the shared one. With 0 and no
    /// local level, readers ask again and again in place of waiting. The default is 16.
    pub fn wait_connections(mut self, connections: usize) -> Self {
        self.settings.wait_connections = connections;
        self
    }

    /// With `true`, a reader that wins a refresh gets the old value at once, and its loader runs in
    /// another task, which has no task-locals but those of [`propagate`](Self::propagate). By
    /// default that reader runs its loader itself, and gets the new value.
    pub fn background_refresh(mut self, in_background: bool) -> Self {
        self.settings.background_refresh = in_background;
        self
    }

    /// How many background refreshes run at a time. Past that the old value is served, and a later
    /// read refreshes it. The default is 32.
    pub fn max_refreshes(mut self, refreshes: usize) -> Self {
        self.settings.max_refreshes = refreshes.min(Semaphore::MAX_PERMITS);
        self
    }

    /// Also keeps values and absent rows in the process, in up to this many bytes. The server says
    /// when one changes. With 0, the default, every read goes to Redis.
    pub fn local_bytes(mut self, bytes: usize) -> Self {
        self.settings.local_bytes = bytes;
        self
    }

    /// With [`local_bytes`](Self::local_bytes), the longest that a value is used without asking
    /// Redis. The default is 10 s.
    pub fn local_ttl(mut self, ttl: Duration) -> Self {
        self.settings.local_ttl = ttl;
        self
    }

    /// `report` hears of what no reader can, such as a refresh or a fill that failed. The default
    /// writes to standard error.
    pub fn on_error(mut self, report: impl Fn(Error) + Send + Sync + 'static) -> Self {
        self.hooks.on_error = Arc::new(report);
        self
    }

    /// Tells `observer` how each read ends, and lets it put a span around each load.
    pub fn observer(mut self, observer: impl Observer) -> Self {
        self.hooks.observer = Some(Arc::new(observer));
        self
    }

    /// Gives each background refresh a copy of its reader's value of this task-local.
    ///
    /// ```
    /// # fn example(client: redis::Client) {
    /// tokio::task_local!(static TENANT: String);
    /// let builder = cacheguard_client::CacheGuard::builder(client).background_refresh(true);
    /// let guard = builder.propagate(&TENANT).build();
    /// # }
    /// ```
    pub fn propagate<T: Clone + Send + 'static>(self, local: &'static LocalKey<T>) -> Self {
        self.wrap_background(move |task| match local.try_with(T::clone) {
            Ok(value) => Box::pin(local.scope(value, task)),
            Err(_) => task,
        })
    }

    /// Wraps each background refresh. `wrap` is called in the reader's task, so it can take any
    /// context from there. A later wrapper goes around the earlier ones.
    pub fn wrap_background(mut self, wrap: impl Fn(Task) -> Task + Send + Sync + 'static) -> Self {
        self.settings.wrappers.push(Box::new(wrap));
        self
    }

    /// Starts each background refresh, in place of [`tokio::spawn`]. The task needs a Tokio runtime.
    /// Dropping it hands its tokens back.
    pub fn executor(mut self, spawn: impl Fn(Task) + Send + Sync + 'static) -> Self {
        self.settings.executor = Box::new(spawn);
        self
    }

    /// Gives the guard. It connects when it is first used, and again whenever it has to.
    pub fn build(self) -> CacheGuard {
        CacheGuard::from_parts(Adapter::new(self.topology), self.settings, self.hooks)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").finish_non_exhaustive()
    }
}
