//! The task that keeps a tracked connection to one primary, and sends its heartbeats.
//!
//! A server pushes nothing when it becomes a replica or loses a slot, so the heartbeat asks.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use redis::{ErrorKind, RedisError, RedisResult, Value, cmd};
use tokio::time::{Instant, sleep, timeout};

use super::{OnDrop, Session, Store, after, now};
use crate::Error;
use crate::error::{is_outage, timed_out};
use crate::state::Core;
use crate::transport::{CONNECT_TIMEOUT, Node, SLOTS, slot};

const HEARTBEAT: Duration = Duration::from_millis(500);
/// Entries are served for this long after the last heartbeat that was answered was sent.
const SILENCE: Duration = Duration::from_millis(1500);
/// Between sessions. It doubles while they fail at once.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// The first and last slot of each range, and the id of its primary. Empty outside a cluster.
type Owners = Vec<(u16, u16, String)>;

struct Tracker {
    core: Core,
    store: Arc<Store>,
    /// The task ends when the node leaves the cluster.
    node: Weak<Node>,
}

impl Core {
    /// Starts the tracker of the key's primary, unless it runs.
    pub fn start_tracking(&self, stored_key: &str) {
        let Some(store) = &self.local else { return };
        let Some(node) = self.transport.primary(stored_key) else {
            return;
        };
        node.start_tracker(|| {
            let tracker = Tracker {
                core: self.clone(),
                store: store.clone(),
                node: Arc::downgrade(&node),
            };
            let closed = self.closed.clone();
            tokio::spawn(closed.run_until_cancelled_owned(tracker.run())).abort_handle()
        });
    }
}

impl Tracker {
    async fn run(self) {
        let mut pause = SHORTEST_PAUSE;
        while self.node.strong_count() > 0 {
            let began = Instant::now();
            // Readers meet an outage themselves, and hear of it.
            if let Some(refusal) = self.track().await.err().filter(is_refusal) {
                self.report_once(&refusal);
            }
            if began.elapsed() > LONGEST_PAUSE {
                pause = SHORTEST_PAUSE;
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Runs one session until it ends.
    async fn track(&self) -> RedisResult<()> {
        let Some(node) = self.node.upgrade() else {
            return Ok(());
        };
        let link = node.link().await?;
        drop(node);
        let prefix = self.core.settings.key_prefix.clone();
        let opening = Session::open(link.client(), self.store.clone(), prefix);
        let opened = timeout(CONNECT_TIMEOUT, opening).await;
        let session = Arc::new(opened.map_err(|_| timed_out())??);
        let source = &session.source;
        let _ends = OnDrop(|| {
            session.end();
            self.store.drop_from(source, |_| true);
        });

        let mut known: Option<Owners> = None;
        loop {
            let sent = now();
            let asked = timeout(SILENCE - HEARTBEAT, self.ask_owners(&session)).await;
            let (Some(node), Ok(owners)) = (self.node.upgrade(), asked) else {
                return Ok(());
            };
            let Some(owners) = owners? else {
                node.was_demoted(&link);
                return Ok(());
            };
            match known {
                None => node.adopt(&session, &link),
                Some(known) if known != owners => self.drop_moved(&session, &known, &owners),
                Some(_) => {}
            }
            known = Some(owners);
            source.stay_live_until(after(sent, SILENCE));
            drop(node);
            tokio::select! {
                () = sleep(HEARTBEAT) => {}
                () = source.doubted.notified() => {}
                () = source.ended.cancelled() => return Ok(()),
            }
        }
    }

    /// The heartbeat. `None` means that the server is a replica outside a cluster.
    async fn ask_owners(&self, session: &Session) -> RedisResult<Option<Owners>> {
        if !self.core.transport.is_cluster() {
            // Unlike `ROLE` and `INFO`, it is allowed to every user.
            let hello = session.send(&cmd("HELLO")).await?;
            let hello: HashMap<String, Value> = redis::from_redis_value(hello)?;
            let role = hello.get("role").map(redis::from_redis_value_ref::<String>);
            return Ok((role.transpose()?.as_deref() == Some("master")).then(Vec::new));
        }
        let slots = session.send(cmd("CLUSTER").arg("SLOTS")).await?;
        let ranges: Vec<Vec<Value>> = redis::from_redis_value(slots)?;
        let owners = ranges.iter().map(|range| {
            let primary = range.get(2).and_then(Value::as_sequence);
            let ([first, last, ..], Some([_, _, id, ..])) = (&range[..], primary) else {
                return Err((ErrorKind::Parse, "CLUSTER SLOTS names no node").into());
            };
            let number = redis::from_redis_value_ref::<u16>;
            Ok((
                number(first)?,
                number(last)?,
                redis::from_redis_value_ref(id)?,
            ))
        });
        owners.collect::<RedisResult<_>>().map(Some)
    }

    fn drop_moved(&self, session: &Session, before: &Owners, after: &Owners) {
        let (before, after) = (by_slot(before), by_slot(after));
        self.store.drop_from(&session.source, |key| {
            let slot = usize::from(slot(&self.core.stored_key(key)));
            before[slot] != after[slot]
        });
    }

    fn report_once(&self, error: &RedisError) {
        if !self
            .store
            .refusal_was_reported
            .swap(true, Ordering::Relaxed)
        {
            let message =
                format!("the local level is off while the server refuses tracking: {error}");
            self.core.report(Error::Invalid(message));
        }
    }
}

fn by_slot(owners: &Owners) -> Vec<Option<&str>> {
    let mut slots = vec![None; SLOTS.into()];
    for (first, last, id) in owners {
        if let Some(range) = slots.get_mut(usize::from(*first)..=usize::from(*last)) {
            range.fill(Some(id.as_str()));
        }
    }
    slots
}

fn is_refusal(error: &RedisError) -> bool {
    error.code().is_some() && !is_outage(error)
}
