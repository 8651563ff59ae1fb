//! One tracked connection, and whether the entries that came on it may be served.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use redis::aio::MultiplexedConnection;
use redis::{Client, Cmd, ProtocolVersion, PushInfo, PushKind, RedisResult, Value, cmd};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::{Store, Time};
use crate::error::timed_out;
use crate::transport::{connect_with, connection_config};

pub(crate) struct Session {
    connection: MultiplexedConnection,
    pub(super) source: Arc<Source>,
}

/// What an entry knows of its session.
#[derive(Default)]
pub(super) struct Source {
    /// Readers compare this themselves, so a tracker that is not running cannot extend it.
    live_until: AtomicU64,
    refused_until: AtomicU64,
    /// The same as `ended`, which takes a lock.
    has_ended: AtomicBool,
    pub ended: CancellationToken,
    /// Asks for a heartbeat now.
    pub doubted: Notify,
}

impl Session {
    /// It speaks RESP3 whatever the client does, so that replies and pushes come in one order.
    pub(super) async fn open(
        client: &Client,
        store: Arc<Store>,
        prefix: String,
    ) -> RedisResult<Self> {
        let info = client.get_connection_info().clone();
        let settings = info.redis_settings().clone();
        let settings = settings.set_protocol(ProtocolVersion::RESP3);
        let client = Client::open(info.set_redis_settings(settings))?;

        let source = Arc::<Source>::default();
        let pushed_to = source.clone();
        let config = connection_config().set_push_sender(move |push| {
            apply(push, &store, &prefix, &pushed_to);
            Ok::<(), Infallible>(())
        });
        let connection = connect_with(&client, &config).await?;
        let session = Self { connection, source };
        session.send(cmd("CLIENT").arg(("TRACKING", "ON"))).await?;
        Ok(session)
    }

    /// It fails when the session ends, so a silent connection holds no reader for long.
    pub(super) async fn send(&self, command: &Cmd) -> RedisResult<Value> {
        let mut connection = self.connection.clone();
        let reply = command.query_async(&mut connection);
        let reply = self.source.ended.run_until_cancelled(reply).await;
        reply.unwrap_or_else(|| Err(timed_out()))
    }

    /// None of its entries is served after this.
    pub fn end(&self) {
        self.source.end();
    }

    /// The node has redirected a command. Its entries wait until a heartbeat shows which have moved.
    pub fn doubt(&self) {
        self.source.live_until.store(0, Ordering::SeqCst);
        self.source.doubted.notify_one();
    }
}

impl Source {
    pub fn is_live(&self, now: Time) -> bool {
        now < self.live_until.load(Ordering::SeqCst) && !self.has_ended.load(Ordering::SeqCst)
    }

    /// Whether the reply to a read that was sent at this time may be kept.
    pub fn accepts(&self, sent: Time) -> bool {
        sent > self.refused_until.load(Ordering::SeqCst) && !self.has_ended.load(Ordering::SeqCst)
    }

    pub fn stay_live_until(&self, time: Time) {
        self.live_until.store(time, Ordering::SeqCst);
    }

    pub fn refuse_reads_sent_until(&self, time: Time) {
        self.refused_until.fetch_max(time, Ordering::SeqCst);
    }

    fn end(&self) {
        self.has_ended.store(true, Ordering::SeqCst);
        self.ended.cancel();
    }
}

/// Runs in the connection's own task, before it reads the next reply.
fn apply(push: PushInfo, store: &Store, prefix: &str, source: &Arc<Source>) {
    match (push.kind, push.data.first()) {
        (PushKind::Invalidate, Some(Value::Array(names))) => {
            let keys = names.iter().filter_map(|name| match name {
                Value::BulkString(name) => str::from_utf8(name).ok()?.strip_prefix(prefix),
                _ => None,
            });
            keys.for_each(|key| store.drop_key(key));
        }
        // A flush names no keys.
        (PushKind::Invalidate, _) => store.drop_from(source, |_| true),
        (PushKind::Disconnection, _) => source.end(),
        _ => {}
    }
}
