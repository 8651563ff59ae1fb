//! Sends invalidations, and goes on sending those that fail until they land.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use redis::{Cmd, cmd};
use tokio::time::{Instant, timeout};

use crate::guard::Core;
use crate::{Error, Worker, lock};

const MAX_QUEUED: usize = 10_000;
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// Longer than the 2 s for which `CG.INVALIDATE` waits for other nodes.
const RETRY_TIMEOUT: Duration = Duration::from_secs(3);
const RETRIES_AT_ONCE: usize = 64;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Invalidation {
    pub target: Target,
    pub soft: bool,
    pub hold: Option<Duration>,
}

impl Invalidation {
    fn is_of_a_key(&self) -> bool {
        !matches!(self.target, Target::Tags(_))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Target {
    Key(String),
    NewRow(String),
    Tags(Arc<[Vec<u8>]>),
}

#[derive(Default)]
pub(crate) struct RetryQueue(Mutex<Queue>);

#[derive(Default)]
struct Queue {
    /// Each with the number of its latest failure.
    entries: HashMap<Invalidation, u64>,
    failures: u64,
    worker: Worker,
}

impl Core {
    /// Sends them, and queues those that may succeed later. Keys go first, or a value that a tag has
    /// dropped could be rebuilt from one of them. So if a key is queued, the tags are queued too.
    pub async fn invalidate(self, all: Vec<Invalidation>, limit: Duration) -> Result<(), Error> {
        let (start, mut outcome) = (Instant::now(), Ok(()));
        let (keys, tags): (Vec<_>, Vec<_>) = all.into_iter().partition(Invalidation::is_of_a_key);
        let mut is_key_queued = false;
        for step in [keys, tags] {
            let left = limit.saturating_sub(start.elapsed());
            let sent = join_all(step.iter().map(|what| self.send_invalidation(what, left))).await;
            for (what, sent) in step.into_iter().zip(sent) {
                let is_key = what.is_of_a_key();
                if sent.as_ref().is_err_and(Error::is_temporary) || (is_key_queued && !is_key) {
                    is_key_queued |= is_key;
                    self.queue(what);
                }
                outcome = outcome.and(sent);
            }
        }
        outcome
    }

    /// Tries everything in the queue, oldest first. Tags follow keys, and stay while a key does.
    pub async fn retry_once(&self) {
        let queued: BTreeMap<u64, Invalidation> = (lock(&self.retries.0).entries.iter())
            .map(|(what, &number)| (number, what.clone()))
            .collect();
        // The keys of a shard that is down must not hold up the other shards' keys.
        let unreachable = Mutex::new(Vec::new());
        let retry = async |number: u64, what: Invalidation, stays: bool| {
            let shard = match &what.target {
                Target::Key(key) | Target::NewRow(key) => {
                    let node = self.adapter.primary(&self.stored_key(key));
                    node.map(|node| Arc::as_ptr(&node).addr())
                }
                Target::Tags(_) => None,
            };
            if lock(&unreachable).contains(&shard) {
                return;
            }
            match self.send_invalidation(&what, RETRY_TIMEOUT).await {
                Err(error) if error.is_temporary() => return lock(&unreachable).push(shard),
                Err(error) => self.report(error),
                Ok(()) => {}
            }
            let entries = &mut lock(&self.retries.0).entries;
            // If it has failed again meanwhile, this attempt may have come before that write.
            if !stays && entries.get(&what) == Some(&number) {
                entries.remove(&what);
            }
        };
        let (keys, tags): (Vec<_>, Vec<_>) = queued.into_iter().partition(|it| it.1.is_of_a_key());
        for step in [keys, tags] {
            let stays = !std::mem::take(&mut *lock(&unreachable)).is_empty();
            let retries = step
                .into_iter()
                .map(|(number, what)| retry(number, what, stays));
            let retries = stream::iter(Vec::from_iter(retries)).buffer_unordered(RETRIES_AT_ONCE);
            retries.collect::<()>().await;
        }
    }

    pub async fn retry_for_the_last_time(&self) {
        self.retry_once().await;
        let lost = std::mem::take(&mut lock(&self.retries.0).entries).len();
        if lost > 0 {
            let message = format!("the guard was closed with {lost} invalidations not sent");
            self.report(Error::Invalid(message));
        }
    }

    fn queue(&self, what: Invalidation) {
        let mut queue = lock(&self.retries.0);
        if queue.entries.len() >= MAX_QUEUED && !queue.entries.contains_key(&what) {
            drop(queue);
            let message = format!("an invalidation is lost: {MAX_QUEUED} wait to be retried");
            return self.report(Error::Invalid(message));
        }
        queue.failures += 1;
        let number = queue.failures;
        queue.entries.insert(what, number);
        queue.worker.start(|| self.clone().retry_until_empty());
    }

    async fn retry_until_empty(self) {
        let closed = &self.closed;
        while timeout(RETRY_INTERVAL, closed.cancelled()).await.is_err() {
            closed.run_until_cancelled(self.retry_once()).await;
            let mut queue = lock(&self.retries.0);
            if queue.entries.is_empty() {
                queue.worker = Worker::default();
                return;
            }
        }
        // The guard's last clone was dropped, so no `close` will do this.
        if self.check_open().is_ok() {
            self.retry_for_the_last_time().await;
        }
    }

    async fn send_invalidation(&self, what: &Invalidation, limit: Duration) -> Result<(), Error> {
        let with_options = |mut command: Cmd| {
            command.arg(what.soft.then_some("SOFT"));
            command.arg(what.hold.map(|hold| ("HOLD", hold.as_millis())));
            command
        };
        let sent = async {
            let (key, command) = match &what.target {
                Target::Key(key) => (key, with_options(self.command("CG.DEL", key))),
                Target::NewRow(key) => (key, self.command("CG.ADMIT", key)),
                Target::Tags(tags) => {
                    let mut command = with_options(cmd("CG.INVALIDATE"));
                    command.arg(("TAGS", &tags[..]));
                    let _writing = self.writing_tags(tags);
                    let apart = self.settings.wait_connections > usize::from(self.has_inbox);
                    let sent = self.adapter.send_keyless(&command, apart).await;
                    return sent.map_err(Error::from_redis);
                }
            };
            let _writing = self.writing_key(key);
            self.send(key, &command, Duration::MAX).await
        };
        let sent = timeout(limit, sent).await.or(Err(Error::Deadline))?;
        sent.map(drop)
    }
}
