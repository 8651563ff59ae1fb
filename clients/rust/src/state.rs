//! What all the calls of one guard share.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use redis::{Cmd, cmd};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::builder::{Settings, Task};
use crate::error::timed_out;
use crate::fallback::Fallback;
use crate::local::Store;
use crate::retry::RetryQueue;
use crate::transport::{Role, Transport};
use crate::waiters::Waiters;
use crate::{Error, Stats, lock};

pub(crate) type OnError = Arc<dyn Fn(Error) + Send + Sync>;

pub(crate) struct State {
    pub settings: Settings,
    pub transport: Transport,
    pub local: Option<Arc<Store>>,
    pub waiters: Waiters,
    pub fallback: Fallback,
    pub retries: RetryQueue,
    pub refreshes: Arc<Semaphore>,
    pub stats: Mutex<Stats>,
    /// What `drain` waits for.
    pub background: TaskTracker,
    /// Cancelled by `close`, and when the guard's last clone is dropped.
    pub closed: CancellationToken,
}

/// The state, and where one clone of the guard reports its errors.
#[derive(Clone)]
pub(crate) struct Core {
    pub state: Arc<State>,
    pub on_error: OnError,
}

impl std::ops::Deref for Core {
    type Target = State;

    fn deref(&self) -> &State {
        &self.state
    }
}

impl Core {
    pub fn new(transport: Transport, settings: Settings) -> Self {
        let on_error = settings.on_error.clone();
        let (bytes, ttl) = (settings.local_bytes, settings.local_ttl);
        let state = Arc::new(State {
            transport,
            local: (bytes > 0 && !ttl.is_zero()).then(|| Arc::new(Store::new(bytes, ttl))),
            waiters: Waiters::default(),
            fallback: Fallback::new(settings.fallback_loads),
            retries: RetryQueue::default(),
            refreshes: Arc::new(Semaphore::new(settings.max_refreshes)),
            stats: Mutex::default(),
            background: TaskTracker::new(),
            closed: CancellationToken::new(),
            settings,
        });
        Self { state, on_error }
    }

    pub fn report(&self, error: Error) {
        (self.on_error)(error);
    }

    pub fn count(&self, field: impl FnOnce(&mut Stats) -> &mut u64) {
        *field(&mut lock(&self.stats)) += 1;
    }

    pub fn check_open(&self) -> Result<(), Error> {
        if self.closed.is_cancelled() {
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
        let mut command = cmd(name);
        command.arg(&*self.stored_key(key));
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
        let sent = self.transport.send(&key, command, Role::Primary);
        match tokio::time::timeout(limit, sent).await {
            Ok(reply) => Ok(reply.map_err(Error::from_redis)?.0),
            Err(_) => Err(timed_out().into()),
        }
    }

    /// Runs a refresh on the application's executor, with the context of the task that calls this.
    pub fn spawn_refresh(&self, load: impl Future<Output = ()> + Send + 'static) {
        #[cfg(feature = "tracing")]
        let load = tracing::Instrument::in_current_span(load);
        let wrappers = self.settings.wrappers.iter();
        let task: Task = wrappers.fold(load.boxed(), |task, wrap| wrap(task));
        (self.settings.executor)(self.background.track_future(task).boxed());
    }
}
