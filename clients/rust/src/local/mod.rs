//! The local level: replies to `CG.READ` that are kept in the process.
//!
//! A reply comes on a tracked connection (`session`), and the server pushes the key's name on the
//! same connection when it changes. `tracker` keeps one such connection to each primary, and `store`
//! holds the entries.

mod session;
mod store;
mod tracker;

use std::sync::LazyLock;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use redis::cmd;

use crate::Error;
use crate::protocol::{Reply, Status};
use crate::state::Core;
pub(crate) use session::Session;
pub(crate) use store::Store;

/// The server keeps the name of every tracked key, even of one that it rejects. So for this long
/// after a rejection, a key is tracked only once the shared connection has found it.
const WARY_TIME: Duration = Duration::from_secs(60);

/// Nanoseconds since a fixed point. Unlike an `Instant`, it fits in an atomic.
type Time = u64;

/// Never 0, which stands for "never". This is not Tokio's clock, which a test can pause.
fn now() -> Time {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    after(1, START.elapsed())
}

fn after(time: Time, duration: Duration) -> Time {
    time.saturating_add(duration.as_nanos().try_into().unwrap_or(Time::MAX))
}

impl Store {
    fn is_wary(&self) -> bool {
        now() < self.wary_until.load(Ordering::Relaxed)
    }

    fn note_rejection(&self, reply: &Reply) {
        if matches!(reply.status, Status::Rejected(_)) {
            let until = after(now(), WARY_TIME);
            self.wary_until.store(until, Ordering::Relaxed);
        }
    }
}

impl Core {
    /// Reads on the tracked connection to the key's primary, and keeps a fresh reply. `None` means
    /// that the key must be read as without a local level.
    pub async fn read_and_keep(&self, key: &str, stored_key: &str) -> Option<Result<Reply, Error>> {
        if self.local.as_ref()?.is_wary() {
            return None;
        }
        self.read_tracked(key, stored_key).await
    }

    /// Takes what the shared connection has read. It may read the key again, to keep it.
    pub async fn note_untracked(&self, key: &str, stored_key: &str, reply: &Reply) {
        let Some(store) = &self.local else { return };
        self.start_tracking(stored_key);
        store.note_rejection(reply);
        if matches!(reply.status, Status::Fresh) && store.is_wary() {
            Box::pin(self.read_tracked(key, stored_key)).await;
        }
    }

    async fn read_tracked(&self, key: &str, stored_key: &str) -> Option<Result<Reply, Error>> {
        let store = self.local.as_ref()?;
        let session = self.transport.primary(stored_key)?.session()?;
        let mut command = cmd("CG.READ");
        command.arg((stored_key, "META"));
        let sent = now();
        let reply = Reply::parse(session.send(&command).await.ok()?);
        Some(reply.map(|(reply, _)| {
            store.note_rejection(&reply);
            if matches!(reply.status, Status::Fresh) {
                store.keep(key, &reply, sent, &session.source);
            }
            reply
        }))
    }

    /// Drops the key's local entry when the result is dropped. Hold it while a write is sent, so
    /// that one that fails or is cancelled counts too.
    pub fn writing_key<'a>(&'a self, key: &'a str) -> impl Drop + 'a {
        OnDrop(move || self.local.iter().for_each(|store| store.drop_key(key)))
    }

    /// As [`writing_key`](Self::writing_key), for the entries that have one of these tags.
    pub fn writing_tags<'a>(&'a self, tags: &'a [Vec<u8>]) -> impl Drop + 'a {
        OnDrop(move || self.local.iter().for_each(|store| store.drop_tags(tags)))
    }
}

struct OnDrop<F: Fn()>(F);

impl<F: Fn()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
