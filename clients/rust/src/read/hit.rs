//! The short way to a hit on one key, which sets up nothing for a load or a wait.

use std::sync::atomic::Ordering;

use tokio::task::coop::consume_budget;
use tokio::time::{Instant, timeout};

use super::Response;
use crate::guard::Core;
use crate::protocol::{Reply, Status};
use crate::stats::Count;
use crate::{BoxError, Codec, Error, Options, Outcome, Value};

/// After so many misses in a row, reads begin with `CG.GET`, which saves a miss one round trip.
const MISSES_IN_A_RUN: u8 = 2;

pub(crate) enum FirstLook<T> {
    Hit(Option<T>),
    /// `None` if the key must be looked up again.
    Miss(Option<Box<Head>>),
}

/// What has been done for a read of one key before its rules start.
pub(crate) struct Head {
    pub(super) arrived: Instant,
    /// That of `CG.READ`, or `None` if it was skipped.
    pub(super) response: Option<Response>,
}

impl Core {
    /// Lets other tasks run now and then. A loop of local hits would never wait, and on one thread
    /// no poll would be answered.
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
        let value = self.local.as_ref()?.get(key)?;
        let count = value
            .as_ref()
            .map_or(Count::LocalNulls, |_| Count::LocalValues);
        decode(value).ok().inspect(|_| self.count(count))
    }

    /// For a read that has no caller and no signature, and is not nested.
    pub async fn first_look<T>(
        &self,
        key: &str,
        codec: &impl Codec<T>,
        options: &Options,
    ) -> Result<FirstLook<T>, Error> {
        let arrived = Instant::now();
        let miss = |response| Ok(FirstLook::Miss(Some(Box::new(Head { arrived, response }))));
        if self.misses.load(Ordering::Relaxed) >= MISSES_IN_A_RUN {
            return miss(None);
        }
        let Ok(response) = timeout(options.timeout, self.look_up(key, options, false)).await else {
            self.count(Count::Deadlines);
            self.record(key, Outcome::Deadline);
            return Err(Error::Deadline);
        };
        let Response::Reply(reply) = response else {
            return miss(Some(response));
        };
        self.note_if_found(&reply);
        if !matches!(reply.status, Status::Fresh) {
            return miss(Some(Response::Reply(reply)));
        }
        Ok(
            decode(codec, reply.value).map_or(FirstLook::Miss(None), |value| {
                self.record(key, value.as_ref().map_or(Outcome::Null, |_| Outcome::Hit));
                FirstLook::Hit(value)
            }),
        )
    }

    /// Counts the misses in a row. A hit after a hit writes nothing.
    pub(super) fn note_if_found(&self, reply: &Reply) {
        let before = self.misses.load(Ordering::Relaxed);
        let misses = match (&reply.status, &reply.value) {
            (Status::Ask, None) => before.saturating_add(1),
            (Status::Lease { .. } | Status::Queued | Status::Busy(_), None) => before,
            _ => 0,
        };
        if misses != before {
            self.misses.store(misses, Ordering::Relaxed);
        }
    }
}

pub(crate) fn decode<T>(codec: &impl Codec<T>, value: Value) -> Result<Option<T>, BoxError> {
    value.map(|bytes| codec.decode_owned(bytes)).transpose()
}
