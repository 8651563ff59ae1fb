//! The calls that an application makes.

mod builder;
mod entry;
mod invalidate;
mod options;
mod page;
mod state;

use std::collections::HashMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use redis::aio::ConnectionLike;
use tokio_util::sync::DropGuard;

use crate::adapters::Adapter;
use crate::local::Store;
use crate::{BoxError, Error, Observer, Stats, Topology, Value, testing};
use builder::Settings;
pub use builder::{Builder, Task};
pub use entry::Entry;
pub use invalidate::{Admit, Invalidate};
pub use options::Options;
pub(crate) use options::{DEFAULT_TIMEOUT, MAX_DURATION, check_duration, check_tags, owned_tags};
pub use page::Page;
pub(crate) use state::Core;
use state::Hooks;

/// Reads through the cache. Make one, and share it or its clones in the process.
///
/// `C` is the connection that was given to [`new`](Self::new). Other guards are plain `CacheGuard`.
#[derive(Clone)]
pub struct CacheGuard<C = ()> {
    core: Core,
    _closes_when_dropped: Arc<DropGuard>,
    connection: PhantomData<fn() -> C>,
}

impl CacheGuard {
    /// Starts a guard that opens its own connections: to a [`redis::Client`]'s server, to the one
    /// that Sentinel names, or to a [`Cluster`](crate::Cluster).
    pub fn builder(servers: impl Into<Topology>) -> Builder {
        Builder::new(servers.into())
    }

    /// A guard with no Redis, for an application's unit tests.
    ///
    /// It has no policies: values live for 5 minutes and nulls for 30 s, on Tokio's clock. A failed
    /// load starts no backoff, and `soft` and `hold` change nothing.
    pub fn in_memory() -> Self {
        Self::from_parts(testing::adapter(), Settings::default(), Hooks::default())
    }
}

impl<C: ConnectionLike + Clone + Send + Sync + 'static> CacheGuard<C> {
    /// A guard on one of the application's connections, with the default settings.
    ///
    /// It can open no other, so the readers of a busy key ask again and again, in place of waiting
    /// in the server's queue. Prefer [`CacheGuard::builder`].
    pub fn new(connection: C) -> Self {
        Self::from_parts(
            Adapter::borrowed(connection),
            Settings::default(),
            Hooks::default(),
        )
    }
}

impl<C> CacheGuard<C> {
    fn from_parts(adapter: Adapter, settings: Settings, hooks: Hooks) -> Self {
        let core = Core::new(adapter, settings, hooks);
        Self {
            _closes_when_dropped: Arc::new(core.closed.clone().drop_guard()),
            core,
            connection: PhantomData,
        }
    }

    /// As [`Builder::on_error`], for this clone of the guard and those made from it.
    #[must_use]
    pub fn on_error(mut self, report: impl Fn(Error) + Send + Sync + 'static) -> Self {
        Arc::make_mut(&mut self.core.hooks).on_error = Arc::new(report);
        self
    }

    /// As [`Builder::observer`], for this clone of the guard and those made from it.
    #[must_use]
    pub fn observer(mut self, observer: impl Observer) -> Self {
        Arc::make_mut(&mut self.core.hooks).observer = Some(Arc::new(observer));
        self
    }

    /// Starts a read or a write of one key, which may have tags and a codec.
    pub fn entry(&self, key: impl Into<String>) -> Entry<'_> {
        Entry::new(&self.core, key.into())
    }

    /// Starts a read of many keys, which may have tags and a codec. Repeated keys count once.
    pub fn page(&self, keys: impl IntoIterator<Item = impl AsRef<str>>) -> Page<'_> {
        Page::new(&self.core, keys)
    }

    /// [`Entry::get_or_load`] for bytes with no tags.
    pub async fn get_or_load<F>(
        &self,
        key: &str,
        loader: impl Fn(String) -> F + Send + Sync + 'static,
        options: Options,
    ) -> Result<Value, Error>
    where
        F: Future<Output = Result<Value, BoxError>> + Send + 'static,
    {
        self.entry(key).options(options).get_or_load(loader).await
    }

    /// [`Page::get_or_load`] for bytes with no tags.
    pub async fn get_or_load_many<F>(
        &self,
        keys: &[impl AsRef<str>],
        loader: impl Fn(Vec<String>) -> F + Send + Sync + 'static,
        options: Options,
    ) -> Result<HashMap<String, Value>, Error>
    where
        F: Future<Output = Result<HashMap<String, Vec<u8>>, BoxError>> + Send + 'static,
    {
        let page = self.page(keys).options(options);
        page.get_or_load(loader).await
    }

    /// [`Entry::set`] for bytes with no tags.
    pub async fn set(&self, key: &str, value: Value, options: Options) -> Result<(), Error> {
        self.entry(key).options(options).set(value).await
    }

    /// Deletes these keys, and keeps loads that are under way from storing them. Await it after
    /// the database's commit.
    pub fn invalidate(&self, keys: impl IntoIterator<Item = impl AsRef<str>>) -> Invalidate<'_> {
        Invalidate::new(&self.core).keys(keys)
    }

    /// As [`invalidate`](Self::invalidate), for every value that has one of these tags.
    pub fn invalidate_tags(
        &self,
        tags: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Invalidate<'_> {
        Invalidate::new(&self.core).tags(tags)
    }

    /// Says that the key's row was inserted: adds its id to its allow-list, and deletes the key.
    /// Await it before the commit, and again after.
    pub fn admit(&self, key: impl Into<String>) -> Admit<'_> {
        Admit::new(&self.core, key.into())
    }

    /// The counts so far, for this guard and its clones.
    pub fn stats(&self) -> Stats {
        let local_bytes = self.core.local.as_ref().map_or(0, Store::bytes);
        self.core.counters.stats(local_bytes)
    }

    /// Waits for the refreshes and fills that run in the background, or until a refresh has had
    /// [`max_load`](Builder::max_load). Call it, or [`close`](Self::close), before the runtime stops.
    pub async fn drain(&self) {
        self.core.background.close();
        self.core.background.wait().await;
    }

    /// Drains, tries once more the invalidations that have not landed, and closes the guard's own
    /// connections. Later calls, on any clone, give [`Error::Closed`].
    pub async fn close(&self) {
        self.drain().await;
        self.core.is_closed.store(true, Ordering::Relaxed);
        self.core.closed.cancel();
        self.core.local.iter().for_each(Store::clear);
        // Calls that came meanwhile may have invalidations that fail.
        self.drain().await;
        self.core.retry_for_the_last_time().await;
        // The reads that were waiting have ended, and may have had tokens to hand back.
        self.drain().await;
        self.core.adapter.close();
    }
}

impl<C> fmt::Debug for CacheGuard<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheGuard")
            .field("key_prefix", &self.core.settings.key_prefix)
            .finish_non_exhaustive()
    }
}
