//! The short way to a hit on one key, which sets up nothing for a load or a wait.

use std::time::Duration;

use tokio::task::coop::consume_budget;
use tokio::time::{Instant, timeout};

use super::Response;
use crate::protocol::{Reply, Status};
use crate::state::Core;
use crate::transport::Role;
use crate::{BoxError, Codec, Error, Value};

pub(crate) enum FirstLook<T> {
    Hit(Option<T>),
    Miss(Box<Head>),
}

/// What has been done for a read of one key before its loop starts.
pub(crate) struct Head {
    pub(super) arrived: Instant,
    /// `None` if the key must be looked up again.
    pub(super) response: Option<Response>,
}

/// All these are for a read that has no caller and no signature, and is not nested.
impl Core {
    /// Lets other tasks run now and then. A loop of local hits would never wait, and on one thread
    /// no invalidation would arrive.
    pub async fn share_the_thread(&self) {
        if self.local.is_some() {
            consume_budget().await;
        }
    }

    /// Bytes that do not decode count as a miss, so that the server's copy is replaced.
    pub fn local_hit<R>(
        &self,
        key: &str,
        decode: impl FnOnce(Value) -> Result<R, BoxError>,
    ) -> Option<R> {
        let store = self.local.as_ref()?;
        let value = store.get(key)?;
        let is_null = value.is_none();
        let decoded = decode(value).ok()?;
        store.count(is_null);
        Some(decoded)
    }

    pub async fn first_look<T>(
        &self,
        key: &str,
        codec: &impl Codec<T>,
        limit: Duration,
    ) -> Result<FirstLook<T>, Error> {
        self.check_open()?;
        let arrived = Instant::now();
        let Ok(response) = timeout(limit, self.look_up_plain(key, limit)).await else {
            self.count(|stats| &mut stats.deadlines);
            return Err(Error::Deadline);
        };
        let response = match response {
            Some(Ok((reply, _))) if matches!(reply.status, Status::Fresh) => {
                if let Ok(value) = decode(codec, reply.value) {
                    self.count(|stats| match value {
                        Some(_) => &mut stats.hits,
                        None => &mut stats.nulls,
                    });
                    return Ok(FirstLook::Hit(value));
                }
                None
            }
            response => Some(response),
        };
        Ok(FirstLook::Miss(Box::new(Head { arrived, response })))
    }

    /// One `CG.READ`, which fills the local level if there is one.
    pub(super) async fn look_up_plain(&self, key: &str, limit: Duration) -> Response {
        let reply = async {
            let stored_key = self.stored_key(key);
            if let Some(reply) = self.read_and_keep(key, &stored_key).await {
                return Ok((reply?, None));
            }
            let mut command = redis::Cmd::with_capacity(2, "CG.READ".len() + stored_key.len());
            command.arg(("CG.READ", &*stored_key));
            let sent = self.transport.send(&stored_key, &command, Role::Any).await;
            let (reply, _) = Reply::parse(sent.map_err(Error::from_redis)?.0)?;
            self.note_untracked(key, &stored_key, &reply).await;
            Ok((reply, None))
        };
        self.through_breaker(key, limit, reply).await
    }
}

pub(crate) fn decode<T>(codec: &impl Codec<T>, value: Value) -> Result<Option<T>, BoxError> {
    value.map(|bytes| codec.decode_owned(bytes)).transpose()
}
