//! How a read finds the load that it is part of: a task-local, set while a loader is polled.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use tokio::sync::Semaphore;

use super::{Age, Call};
use crate::guard::{Core, owned_tags};
use crate::inbox::Request;
use crate::protocol::Inherited;
use crate::{OnDrop, lock};

tokio::task_local! {
    static CURRENT: Option<Arc<Scope>>;
}

/// Adds tags to the value that is being loaded, or in a page's loader to every value.
///
/// Outside a loader it does nothing. A tag of more than 512 bytes fails the load.
pub fn add_tags(tags: impl IntoIterator<Item = impl AsRef<[u8]>>) {
    if let Some(scope) = Scope::current() {
        scope.inherit(Inherited {
            tags: owned_tags(tags).collect(),
            short_lived: false,
        });
    }
}

/// Keeps the result of this load, or of its whole page, out of the cache.
///
/// Only the loader's own caller gets the value or the error. No backoff starts, and the key's other
/// readers run their own loaders, side by side. Call it before you return what is no failure of the
/// database and holds only for this caller, such as a refusal. Outside a loader it does nothing.
pub fn dont_cache() {
    if let Some(scope) = Scope::current() {
        scope.is_uncached.store(true, Ordering::Relaxed);
    }
}

/// Keeps a future part of the current load when a loader spawns it.
///
/// Tokio gives a new task no task-locals, so without this its reads would need places of their own
/// and pass on no tags. Futures that a loader awaits or joins itself need nothing.
///
/// ```
/// # async fn example(read: impl Future<Output = ()> + Send + 'static) {
/// let task = tokio::spawn(cacheguard_client::in_current_load(read));
/// # }
/// ```
pub fn in_current_load<F: Future>(future: F) -> impl Future<Output = F::Output> {
    CURRENT.scope(Scope::current(), future)
}

/// One call of a loader.
pub(crate) struct Scope {
    guard: Core,
    keys: HashSet<String>,
    parent: Option<Arc<Scope>>,
    /// What nested reads send as `WITHIN`.
    pub token: Option<String>,
    /// Whether this load, or one around it, has one of `fallback_loads`.
    pub has_fallback_slot: bool,
    /// A place or a slot runs one query at a time, so the nested reads that share it take turns.
    pub turns: Option<Semaphore>,
    pub age: Option<Age>,
    is_uncached: AtomicBool,
    has_ended: AtomicBool,
    inherited: Mutex<Inherited>,
}

impl Scope {
    /// `lease` is the one whose token names all the places of this load.
    pub(super) fn new(
        call: &Call,
        keys: &[String],
        lease: Option<&Request>,
        has_fallback_slot: bool,
    ) -> Arc<Self> {
        let outer = call.enclosing();
        let token = lease.map(|it| &it.token).or(outer.map(|it| &it.token));
        let is_limited = has_fallback_slot
            || lease.is_some_and(|lease| lease.is_placed)
            || outer.is_some_and(|outer| outer.turns.is_some());
        Arc::new(Self {
            guard: call.core.clone(),
            keys: keys.iter().cloned().collect(),
            token: token.cloned().flatten(),
            has_fallback_slot: has_fallback_slot || outer.is_some_and(|o| o.has_fallback_slot),
            turns: is_limited.then(|| Semaphore::new(1)),
            age: call.age,
            is_uncached: AtomicBool::new(false),
            has_ended: AtomicBool::new(false),
            inherited: Mutex::default(),
            parent: call.outer.clone(),
        })
    }

    pub fn current() -> Option<Arc<Self>> {
        let scope = CURRENT.try_with(Clone::clone).ok().flatten();
        scope.filter(|scope| scope.is_running())
    }

    /// Runs the loader, and gives what it has inherited.
    pub async fn enter<F: Future>(self: &Arc<Self>, loader: F) -> (F::Output, Inherited) {
        let _ends = OnDrop(|| self.has_ended.store(true, Ordering::Relaxed));
        let output = CURRENT.scope(Some(self.clone()), loader).await;
        (output, std::mem::take(&mut lock(&self.inherited)))
    }

    /// Whether the loader has called [`dont_cache`].
    pub fn is_uncached(&self) -> bool {
        self.is_uncached.load(Ordering::Relaxed)
    }

    pub fn inherit(&self, from: Inherited) {
        let mut inherited = lock(&self.inherited);
        inherited.tags.extend(from.tags);
        inherited.short_lived |= from.short_lived;
    }

    /// Another guard may use another server, where this one's tokens and keys mean nothing.
    pub fn nearest_of(&self, core: &Core) -> Option<&Self> {
        self.running_loads(core).next()
    }

    pub fn is_loading(&self, core: &Core, key: &str) -> bool {
        self.running_loads(core).any(|load| load.keys.contains(key))
    }

    fn running_loads(&self, core: &Core) -> impl Iterator<Item = &Self> + use<'_> {
        let guard = core.state.clone();
        std::iter::successors(Some(self), |scope| scope.parent.as_deref())
            .filter(move |scope| Arc::ptr_eq(&scope.guard.state, &guard) && scope.is_running())
    }

    fn is_running(&self) -> bool {
        !self.has_ended.load(Ordering::Relaxed)
    }
}
