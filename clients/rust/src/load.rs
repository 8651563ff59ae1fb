//! One call of a loader, and the commands that end its tokens.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use redis::Cmd;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout};

use crate::age::Age;
use crate::fallback::Claim;
use crate::lease::Lease;
use crate::options::check_tags;
use crate::protocol::{self, Inherited, Reply, SHORT_LIFE, Status};
use crate::scope::Scope;
use crate::state::Core;
use crate::{BoxError, Error, Options, Value, lock};

/// A reader that has its row waits no longer for Redis to store it.
const FILL_PATIENCE: Duration = Duration::from_secs(1);

/// Absent rows are left out.
pub(crate) type Rows = HashMap<String, Row>;
pub(crate) type Loader =
    Box<dyn Fn(Vec<String>) -> BoxFuture<'static, Result<Rows, BoxError>> + Send + Sync>;

/// What one read shares with its loads, of which only a background refresh outlives it.
pub(crate) struct Call {
    pub core: Core,
    pub loader: Loader,
    pub options: Options,
    pub tags: HashMap<String, Vec<Vec<u8>>>,
    pub arrived: Instant,
    pub age: Option<Age>,
    /// The timeout does not count this.
    pub time_in_loader: Mutex<Duration>,
    /// The load that this read is nested in.
    pub outer: Option<Arc<Scope>>,
}

/// What a loader gave for one key.
pub(crate) enum Row {
    Bytes(Value),
    /// The loader's own value, which needs no encoding since it is not cached.
    Uncached(Box<dyn Any + Send>),
    Failed(BoxError),
    Unencodable(BoxError),
}

pub(crate) struct Loaded {
    pub row: Row,
    pub meta: Inherited,
}

pub(crate) struct Outcome {
    /// A row for each key, in order, or the failure of the whole loader.
    pub rows: Result<Vec<Loaded>, BoxError>,
    /// The loader called `dont_cache`.
    pub is_uncached: bool,
}

/// How the load of one key ends.
enum Ending<'a> {
    Fill(&'a Value, &'a Inherited),
    Pass,
    Fail,
}

impl Outcome {
    fn ending(&self, index: usize) -> Ending<'_> {
        let loaded = self.rows.as_ref().ok().map(|rows| &rows[index]);
        match loaded.map(|loaded| (&loaded.row, &loaded.meta)) {
            _ if self.is_uncached => Ending::Pass,
            Some((Row::Bytes(value), meta)) => Ending::Fill(value, meta),
            Some((Row::Uncached(_) | Row::Unencodable(_), _)) => Ending::Pass,
            Some((Row::Failed(_), _)) | None => Ending::Fail,
        }
    }
}

impl Call {
    pub fn time_left(&self) -> Duration {
        let waited = self
            .arrived
            .elapsed()
            .saturating_sub(*lock(&self.time_in_loader));
        self.options.timeout.saturating_sub(waited)
    }

    /// Bounds a wait for Redis or for another reader.
    pub async fn in_time<F: Future>(&self, wait: F) -> Result<F::Output, Error> {
        self.check_deadline()?;
        timeout(self.time_left(), wait)
            .await
            .map_err(|_| Error::Deadline)
    }

    pub fn check_deadline(&self) -> Result<(), Error> {
        if self.time_left().is_zero() {
            return Err(Error::Deadline);
        }
        Ok(())
    }

    /// The nearest load around this read that belongs to the same guard.
    pub fn enclosing(&self) -> Option<&Scope> {
        self.outer.as_ref()?.nearest_of(&self.core)
    }

    /// `CG.READ` or `CG.GET`, with the options that both take.
    pub fn command(&self, name: &str, key: &str) -> Cmd {
        let mut command = self.core.command(name, key);
        command
            .arg(self.options.caller.as_ref().map(|name| ("CALLER", name)))
            .arg(self.options.signatures.get(key).map(|sig| ("SIG", sig)))
            .arg(self.outer.as_ref().map(|_| "META"));
        command
    }

    /// Loads and fills. The oldest lease is ended last, since the others are `WITHIN` it.
    pub async fn load(self: Arc<Self>, leases: Vec<Lease>) -> Outcome {
        let keys: Vec<String> = leases.iter().map(|lease| lease.key.clone()).collect();
        let tokens = leases.iter().rev().map(|lease| lease.token.as_str());
        let token = tokens.max_by_key(|token| protocol::ceilings(token));
        let scope = Scope::new(&self, &keys, token, false);
        // Every token has arrived by now.
        let age = self.age.map(|age| age.argument(Instant::now()));
        let mut outcome = self.run_loader(keys, scope).await;

        let oldest = (0..leases.len()).min_by_key(|&index| leases[index].asked);
        let (oldest, mut endings) = (oldest.unwrap_or(0), Vec::new());
        for (index, lease) in leases.into_iter().enumerate() {
            endings.push(match outcome.ending(index) {
                Ending::Fill(value, meta) => {
                    // Only the server can tell whether an older view has missed a change.
                    if self.age.is_none() {
                        let reply = || Reply::fresh(value.clone());
                        self.core.waiters.publish(&lease.key, lease.asked, reply);
                    }
                    let mut command = self.fill_command(&lease, value, meta);
                    command.arg(&age);
                    protocol::add_tags(&mut command, &meta.tags);
                    self.clone().fill(lease, command).boxed()
                }
                Ending::Pass => self.clone().end_unfilled(lease, "CG.PASS").boxed(),
                Ending::Fail => self.clone().end_unfilled(lease, "CG.FAIL").boxed(),
            });
        }
        // In a task of its own, so that the fills are sent whatever becomes of the reader.
        let ended = self.core.background.spawn(async move {
            let last = endings.remove(oldest);
            let mut lasting = join_all(endings).await;
            lasting.insert(oldest, last.await);
            lasting
        });
        let ended = timeout(FILL_PATIENCE.min(self.time_left() / 2), ended).await;
        let lasting = ended.ok().and_then(Result::ok).unwrap_or_default();
        for (index, loaded) in outcome.rows.iter_mut().flatten().enumerate() {
            loaded.meta.short_lived |= lasting.get(index) != Some(&true);
        }
        outcome
    }

    /// Loads with no token, and stores nothing.
    pub async fn load_without_redis(
        self: Arc<Self>,
        claims: Vec<Claim>,
        slot: Option<OwnedSemaphorePermit>,
    ) -> Outcome {
        let keys: Vec<String> = claims.iter().map(|claim| claim.key().to_owned()).collect();
        let scope = Scope::new(&self, &keys, None, slot.is_some());
        let loading = self.run_loader(keys, scope);
        let (mut outcome, held) = self.hold_until_max_load((claims, slot), loading).await;
        for loaded in outcome.rows.iter_mut().flatten() {
            loaded.meta.short_lived = true;
        }
        for (index, claim) in held.into_iter().flat_map(|(claims, _)| claims).enumerate() {
            match outcome.ending(index) {
                Ending::Fill(value, meta) if self.age.is_none() => claim.share(value, meta),
                Ending::Fill(..) | Ending::Pass => claim.pass(),
                Ending::Fail => {}
            }
        }
        outcome
    }

    /// Drops `held` if the load hangs, so that another load can have it.
    pub async fn hold_until_max_load<H, F: Future>(
        &self,
        held: H,
        load: F,
    ) -> (F::Output, Option<H>) {
        let mut load = pin!(load);
        if let Ok(output) = timeout(self.core.settings.max_load, &mut load).await {
            return (output, Some(held));
        }
        drop(held);
        (load.await, None)
    }

    /// Tells `on_error` of the failures of a load that has no reader.
    pub fn report(&self, keys: Vec<String>, outcome: Outcome) {
        let rows = match outcome.rows {
            Ok(rows) => rows,
            Err(error) => return self.core.report(Error::Loader(error)),
        };
        for (key, loaded) in keys.into_iter().zip(rows) {
            match loaded.row {
                Row::Failed(error) => self.core.report(Error::Loader(error)),
                Row::Unencodable(source) => self.core.report(Error::Codec { key, source }),
                Row::Bytes(_) | Row::Uncached(_) => {}
            }
        }
    }

    async fn run_loader(&self, keys: Vec<String>, scope: Arc<Scope>) -> Outcome {
        let began = Instant::now();
        let loading = AssertUnwindSafe(async { (self.loader)(keys.clone()).await });
        let (rows, inherited) = scope.enter(loading.catch_unwind()).await;
        *lock(&self.time_in_loader) += began.elapsed();
        let rows = rows.unwrap_or_else(|_| Err("it panicked".into()));
        let checked = rows.and_then(|rows| {
            check_tags(&inherited.tags)?;
            // Rows filed under the wrong names would all be cached as absent.
            let asked: HashSet<&String> = keys.iter().collect();
            match rows.keys().find(|key| !asked.contains(key)) {
                Some(key) => {
                    Err(format!("it returned {key:?}, which is not one of its keys").into())
                }
                None => Ok(rows),
            }
        });
        let loaded = |rows: &mut Rows, key: &String| {
            let declared = self.tags.get(key).into_iter().flatten();
            let meta = Inherited {
                tags: declared.chain(&inherited.tags).cloned().collect(),
                short_lived: inherited.short_lived,
            };
            let row = rows.remove(key).unwrap_or(Row::Bytes(None));
            Loaded { row, meta }
        };
        Outcome {
            rows: checked
                .map(|mut rows| keys.iter().map(|key| loaded(&mut rows, key)).collect())
                .inspect_err(|_| self.core.count(|stats| &mut stats.load_errors)),
            is_uncached: scope.is_uncached(),
        }
    }

    /// Without its `AGE` and its tags.
    fn fill_command(&self, lease: &Lease, value: &Value, meta: &Inherited) -> Cmd {
        let mut command = lease.command(value.as_ref().map_or("CG.FILLNULL", |_| "CG.FILL"));
        command.arg(value);
        let ttl = self.options.ttl;
        if meta.short_lived {
            let ttl = ttl.map_or(SHORT_LIFE, |ttl| ttl.min(SHORT_LIFE));
            command.arg(("PX", ttl.as_millis(), "JITTER", 0));
        } else if let (Some(ttl), Some(_)) = (ttl, value) {
            command.arg(("PX", ttl.as_millis()));
        }
        command
    }

    /// Says whether an outer load may count on the value for more than a second.
    async fn fill(self: Arc<Self>, lease: Lease, command: Cmd) -> bool {
        let (core, key) = (&self.core, lease.key.clone());
        let writing = core.writing_key(&key);
        let stored = lease.end(&command).await;
        drop(writing);
        if !matches!(stored, Ok(true)) {
            core.count(|stats| &mut stats.fills_refused);
            stored.err().into_iter().for_each(|e| core.report(e));
            return false;
        }
        if self.outer.is_none() {
            return true;
        }
        // Only the server knows what the policy or a hold has made of its lifetime.
        let read = self.command("CG.READ", &key);
        let reply = core.send(&key, &read, FILL_PATIENCE).await;
        reply.and_then(Reply::parse).is_ok_and(|(reply, _)| {
            matches!(reply.status, Status::Fresh) && !reply.meta.short_lived
        })
    }

    async fn end_unfilled(self: Arc<Self>, lease: Lease, name: &str) -> bool {
        let command = lease.command(name);
        if let Err(error) = lease.end(&command).await {
            self.core.report(error);
        }
        false
    }
}
