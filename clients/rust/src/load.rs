//! One call of a loader, and the commands that end its tokens.

use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use redis::Cmd;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout};

use crate::fallback::Claim;
use crate::lease::Lease;
use crate::options::check_tags;
use crate::protocol::{self, Inherited, Reply, SHORT_LIFE, Status};
use crate::scope::Scope;
use crate::state::Core;
use crate::{BoxError, Error, Options, Value};

/// A reader that has its row waits no longer for Redis to store it.
const FILL_PATIENCE: Duration = Duration::from_secs(1);

/// Absent rows are left out.
pub(crate) type Rows = HashMap<String, Result<Vec<u8>, BoxError>>;
pub(crate) type Loader =
    Box<dyn Fn(Vec<String>) -> BoxFuture<'static, Result<Rows, BoxError>> + Send + Sync>;

/// What one read shares with its loads, which may outlive it.
pub(crate) struct Call {
    pub core: Core,
    pub loader: Loader,
    pub options: Options,
    pub tags: HashMap<String, Vec<Vec<u8>>>,
    pub arrived: Instant,
    /// The load that this read is nested in.
    pub outer: Option<Arc<Scope>>,
}

pub(crate) struct Loaded {
    pub row: Result<Value, BoxError>,
    pub meta: Inherited,
}

/// A row for each key, in order, or the failure of the whole loader.
pub(crate) type Outcome = Result<Vec<Loaded>, BoxError>;

impl Call {
    pub fn time_left(&self) -> Duration {
        self.options.timeout.saturating_sub(self.arrived.elapsed())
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
        let scope = Scope::new(&self.core, &keys, self.outer.clone(), token, false);
        let mut outcome = self.run_loader(keys, scope).await;

        let oldest = (0..leases.len()).min_by_key(|&index| leases[index].asked);
        let (oldest, mut endings) = (oldest.unwrap_or(0), Vec::new());
        for (index, lease) in leases.into_iter().enumerate() {
            let loaded = outcome.as_ref().ok().map(|rows| &rows[index]);
            endings.push(match loaded.map(|loaded| (&loaded.row, &loaded.meta)) {
                Some((Ok(value), meta)) => {
                    let reply = || Reply::fresh(value.clone());
                    self.core.waiters.publish(&lease.key, lease.asked, reply);
                    let command = self.fill_command(&lease, value, meta);
                    self.clone().fill(lease, command).boxed()
                }
                _ => self.clone().fail(lease).boxed(),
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
        for (index, loaded) in outcome.iter_mut().flatten().enumerate() {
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
        let scope = Scope::new(&self.core, &keys, self.outer.clone(), None, slot.is_some());
        let loading = self.run_loader(keys, scope);
        let (mut outcome, held) = self.hold_until_max_load((claims, slot), loading).await;
        let mut claims = held.into_iter().flat_map(|(claims, _)| claims);
        for loaded in outcome.iter_mut().flatten() {
            loaded.meta.short_lived = true;
            if let (Some(claim), Ok(value)) = (claims.next(), &loaded.row) {
                claim.share(value, &loaded.meta);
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
    pub fn report(&self, outcome: Outcome) {
        let errors = match outcome {
            Ok(rows) => rows.into_iter().filter_map(|l| l.row.err()).collect(),
            Err(error) => vec![error],
        };
        for error in errors {
            self.core.report(Error::Loader(error));
        }
    }

    async fn run_loader(&self, keys: Vec<String>, scope: Arc<Scope>) -> Outcome {
        let loading = AssertUnwindSafe(async { (self.loader)(keys.clone()).await });
        let (rows, inherited) = scope.enter(loading.catch_unwind()).await;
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
        let mut rows = checked.inspect_err(|_| self.core.count(|stats| &mut stats.load_errors))?;
        let loaded = keys.into_iter().map(|key| {
            let declared = self.tags.get(&key).into_iter().flatten();
            let meta = Inherited {
                tags: declared.chain(&inherited.tags).cloned().collect(),
                short_lived: inherited.short_lived,
            };
            let row = rows.remove(&key).transpose();
            Loaded { row, meta }
        });
        Ok(loaded.collect())
    }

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
        protocol::add_tags(&mut command, &meta.tags);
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

    async fn fail(self: Arc<Self>, lease: Lease) -> bool {
        let command = lease.command("CG.FAIL");
        if let Err(error) = lease.end(&command).await {
            self.core.report(error);
        }
        false
    }
}
