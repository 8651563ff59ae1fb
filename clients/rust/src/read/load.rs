//! One call of a loader, and the commands that end its tokens.

use std::any::Any;
use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, timeout};

use super::{Call, Response, Scope};
use crate::guard::check_tags;
use crate::inbox::Request;
use crate::local::now;
use crate::outage::fallback::Claim;
use crate::protocol::{self, Inherited, SHORT_LIFE, Status};
use crate::stats::Count;
use crate::{BoxError, Error, Value, lock};

/// A reader that has its row waits no longer for Redis to store it.
const FILL_PATIENCE: Duration = Duration::from_secs(1);
/// The policy's `LEASE` is not known here, so the first renewal comes early and names its own time.
const FIRST_RENEWAL: Duration = Duration::from_millis(200);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
const RENEWED_FOR: Duration = Duration::from_secs(3);

/// Absent rows are left out.
pub(super) type Rows = HashMap<String, Row>;
pub(super) type Loader =
    Box<dyn Fn(Vec<String>) -> BoxFuture<'static, Result<Rows, BoxError>> + Send + Sync>;

/// What a loader gave for one key.
pub(super) enum Row {
    Bytes(Value),
    /// The loader's own value, which needs no encoding since it is not cached.
    Uncached(Box<dyn Any + Send>),
    Failed(BoxError),
    Unencodable(BoxError),
}

pub(super) struct Loaded {
    pub row: Row,
    pub meta: Inherited,
}

pub(super) struct Loading {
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

impl Loading {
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
    /// Loads and fills. `within` is the position of the lease whose token names all their places.
    pub(super) async fn load(self: Arc<Self>, leases: Vec<Request>, within: usize) -> Loading {
        let keys: Vec<String> = leases.iter().map(|lease| lease.key.clone()).collect();
        let scope = Scope::new(&self, &keys, leases.get(within), false);
        // Every token has arrived by now.
        let age = self.age.map(|age| age.argument(Instant::now()));
        let mut outcome = tokio::select! {
            biased;
            outcome = self.run_loader(keys, scope) => outcome,
            never = self.renew(&leases), if leases.iter().any(|it| !it.is_polled) => match never {},
        };

        let end = |(index, lease)| match outcome.ending(index) {
            Ending::Fill(value, meta) => {
                (self
                    .clone()
                    .fill(lease, value.clone(), meta.clone(), age.clone()))
                .boxed()
            }
            Ending::Pass => self.clone().end_unfilled(lease, "CG.PASS").boxed(),
            Ending::Fail => self.clone().end_unfilled(lease, "CG.FAIL").boxed(),
        };
        // Last to first, since the later tokens are within the earlier ones.
        let endings = join_all(leases.into_iter().enumerate().rev().map(end));
        // In a task of its own, so that the fills are sent whatever becomes of the reader.
        let ended = self.core.background.spawn(endings);
        let ended = timeout(FILL_PATIENCE.min(self.time_left() / 2), ended).await;
        let mut lasting = ended.ok().and_then(Result::ok).unwrap_or_default();
        for loaded in outcome.rows.iter_mut().flatten() {
            loaded.meta.short_lived |= lasting.pop() != Some(true);
        }
        outcome
    }

    /// The server renews only the leases of an inbox that is polled, and a guard on the application's
    /// connection cannot poll. This goes on after a reply of 0, since a void token holds its place.
    async fn renew(&self, leases: &[Request]) -> Infallible {
        let granted = Instant::now();
        sleep(FIRST_RENEWAL).await;
        while let Some(left) = self.core.settings.max_load.checked_sub(granted.elapsed()) {
            // A renewal that fails costs at most a second loader.
            let renewals = leases.iter().map(|lease| async move {
                let mut command = lease.command("CG.RENEW");
                command.arg(left.min(RENEWED_FOR).as_millis());
                self.core.send(&lease.key, &command, RENEWAL_INTERVAL).await
            });
            tokio::join!(join_all(renewals), sleep(RENEWAL_INTERVAL));
        }
        std::future::pending().await
    }

    /// Loads with no token, and stores nothing.
    pub(super) async fn load_without_redis(
        self: Arc<Self>,
        claims: Vec<Claim>,
        slot: Option<OwnedSemaphorePermit>,
    ) -> Loading {
        let keys: Vec<String> = claims.iter().map(|claim| claim.key().to_owned()).collect();
        let scope = Scope::new(&self, &keys, None, slot.is_some());
        let loading = self.run_loader(keys, scope);
        let (mut outcome, held) = self.core.hold_until_max_load((claims, slot), loading).await;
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

    /// Tells `on_error` of the failures of a load that has no reader.
    pub(super) fn report(&self, keys: Vec<String>, outcome: Loading) {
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

    async fn run_loader(&self, keys: Vec<String>, scope: Arc<Scope>) -> Loading {
        let began = Instant::now();
        let loading = AssertUnwindSafe(async { (self.loader)(keys.clone()).await });
        let loading = loading.catch_unwind();
        let loading = loading.map(|rows| rows.unwrap_or_else(|_| Err("it panicked".into())));
        let (rows, inherited) = scope.enter(self.core.in_load_span(&keys, loading)).await;
        *lock(&self.time_in_loader) += began.elapsed();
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
        Loading {
            rows: checked
                .map(|mut rows| keys.iter().map(|key| loaded(&mut rows, key)).collect())
                .inspect_err(|_| self.core.count(Count::LoadErrors)),
            is_uncached: scope.is_uncached(),
        }
    }

    /// Says whether an outer load may count on the value for more than a second.
    async fn fill(
        self: Arc<Self>,
        mut lease: Request,
        value: Value,
        meta: Inherited,
        age: Option<(&'static str, String)>,
    ) -> bool {
        let (core, ttl) = (&self.core, self.options.ttl);
        let mut command = lease.command(value.as_ref().map_or("CG.FILLNULL", |_| "CG.FILL"));
        command.arg(&value);
        if meta.short_lived {
            let ttl = ttl.map_or(SHORT_LIFE, |ttl| ttl.min(SHORT_LIFE));
            command.arg(("PX", ttl.as_millis(), "JITTER", 0));
        } else if let (Some(ttl), Some(_)) = (ttl, &value) {
            command.arg(("PX", ttl.as_millis()));
        }
        let keep = core.keep_option(&lease.key, &self.options);
        command.arg((age, keep.map(|keep| ("INBOX", core.inbox.name(), keep))));
        protocol::add_tags(&mut command, &meta.tags);

        let sent = now();
        let filled = lease.end(&command).await.and_then(protocol::parse_fill);
        let (is_stored, watch) = filled.map_err(|e| core.report(e)).unwrap_or_default();
        if !core.keep(&lease.key, &value, &meta.tags, watch, sent) {
            drop(core.writing_key(&lease.key));
        }
        if !is_stored {
            core.count(Count::FillsRefused);
        }
        if !is_stored || self.outer.is_none() {
            return is_stored;
        }
        // Only the server knows what the policy or a hold has made of its lifetime.
        let read = timeout(FILL_PATIENCE, core.look_up(&lease.key, &self.options, true)).await;
        matches!(read, Ok(Response::Reply(reply))
            if matches!(reply.status, Status::Fresh) && !reply.meta.short_lived)
    }

    async fn end_unfilled(self: Arc<Self>, mut lease: Request, name: &str) -> bool {
        if let Err(error) = lease.end(&lease.command(name)).await {
            self.core.report(error);
        }
        false
    }
}
