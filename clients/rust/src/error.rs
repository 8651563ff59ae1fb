//! What can go wrong, and what each of Redis's errors means for a reader.

use std::io;
use std::time::Duration;

use futures_util::FutureExt;
use redis::{ErrorKind, RedisError};

/// The error of a loader or a [`Codec`](crate::Codec).
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call failed.
///
/// With the `serde` feature it can be sent to another process. A [`BoxError`] arrives as its
/// message, and a [`RedisError`] as its code and message.
#[derive(Debug, thiserror::Error)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub enum Error {
    /// The server refused to look the key up.
    #[error("the read of {key:?} was rejected: {reason}")]
    Rejected {
        /// Without the key prefix.
        key: String,
        /// `banned`, `signature`, `id` or `filter`.
        reason: String,
    },
    /// Another reader's load failed, or the queue for the database is too long.
    #[error("the last load of {key:?} failed; retry in {retry_after:?}")]
    LoadFailed {
        /// Without the key prefix.
        key: String,
        /// When a load may be allowed again.
        retry_after: Duration,
    },
    /// The call's timeout passed.
    #[error("the cache gave no answer before the deadline")]
    Deadline,
    /// This call's own loader failed or panicked.
    #[error("the loader failed: {0}")]
    Loader(#[cfg_attr(feature = "serde", serde(with = "as_message"))] BoxError),
    /// A bad argument, or a reply that this library does not know.
    #[error("{0}")]
    Invalid(String),
    /// Redis is unreachable, or replied with an error.
    #[error(transparent)]
    Redis(
        #[from]
        #[cfg_attr(feature = "serde", serde(with = "as_code_and_message"))]
        RedisError,
    ),
    /// A loader read the key that it is loading, and would have waited for itself.
    #[error("{key:?} was read by its own loader")]
    RecursiveLoad {
        /// Without the key prefix.
        key: String,
    },
    /// The server does not know this library's commands.
    #[error(
        "the server has no cacheguard module, or one that is too old: CG.READ and inboxes need 0.2.0"
    )]
    UnsupportedServer,
    /// The codec could not decode a cached value, or encode one that was loaded or is to be set.
    #[error("the codec failed on the value of {key:?}: {source}")]
    Codec {
        /// Without the key prefix.
        key: String,
        /// The codec's error.
        #[cfg_attr(feature = "serde", serde(with = "as_message"))]
        source: BoxError,
    },
    /// [`CacheGuard::close`](crate::CacheGuard::close) has been called.
    #[error("the guard is closed")]
    Closed,
}

impl Error {
    pub(crate) fn from_redis(error: RedisError) -> Self {
        let unknown = |detail: &str| {
            let starts = [
                "unknown command",
                "unknown option 'AGE'",
                "unknown option 'INBOX'",
            ];
            starts.iter().any(|start| detail.starts_with(start))
        };
        if error.detail().is_some_and(unknown) {
            Self::UnsupportedServer
        } else {
            Self::Redis(error)
        }
    }

    /// An id rule or an allow-list says that there is no such row.
    pub(crate) fn means_absent(&self) -> bool {
        matches!(self, Self::Rejected { reason, .. } if reason == "id" || reason == "filter")
    }

    /// The key's server cannot be reached, or serves nothing for now.
    pub(crate) fn is_outage(&self) -> bool {
        matches!(self, Self::Redis(error) if is_outage(error))
    }

    /// The server still answers reads.
    pub(crate) fn is_refused_write(&self) -> bool {
        matches!(self.code(), Some("READONLY" | "MISCONF" | "NOREPLICAS"))
    }

    /// The same command may succeed later.
    pub(crate) fn is_temporary(&self) -> bool {
        matches!(self, Self::Deadline)
            || self.is_outage()
            || self.is_refused_write()
            || matches!(
                self.code(),
                Some("TRYAGAIN" | "MOVED" | "ASK" | "OOM" | "UNBLOCKED")
            )
            // It has no code of its own, and redis-rs may wrap it while it connects.
            || matches!(self, Self::Redis(e) if e.to_string().contains("max number of clients"))
    }

    pub(crate) fn code(&self) -> Option<&str> {
        match self {
            Self::Redis(error) => error.code(),
            _ => None,
        }
    }
}

pub(crate) fn is_outage(error: &RedisError) -> bool {
    matches!(
        error.kind(),
        ErrorKind::Io
            | ErrorKind::MasterNameNotFoundBySentinel
            | ErrorKind::NoValidReplicasFoundBySentinel
            | ErrorKind::ClusterConnectionNotFound
    ) || matches!(
        error.code(),
        Some("LOADING" | "CLUSTERDOWN" | "MASTERDOWN" | "BUSY")
    )
}

/// Bounds a wait for Redis. An `async fn` would hold `reply` twice.
pub(crate) fn within<T, E: From<RedisError>>(
    limit: Duration,
    reply: impl Future<Output = Result<T, E>>,
) -> impl Future<Output = Result<T, E>> {
    let late = || io::Error::new(io::ErrorKind::TimedOut, "Redis did not reply in time");
    let reply = tokio::time::timeout(limit, reply);
    reply.map(move |reply| reply.unwrap_or_else(|_| Err(RedisError::from(late()).into())))
}

/// The error that a server would send as `-CODE message`.
pub(crate) fn server_error(code: &str, message: &str) -> RedisError {
    let line = format!("{code} {message}").replace(['\r', '\n'], " ");
    let reply = redis::parse_redis_value(format!("-{line}\r\n").as_bytes());
    let error = reply.and_then(redis::Value::extract_error).err();
    error.unwrap_or_else(|| io::Error::other(line).into())
}

#[cfg(feature = "serde")]
mod as_message {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::BoxError;

    pub fn serialize<S: Serializer>(error: &BoxError, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(error)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<BoxError, D::Error> {
        String::deserialize(from).map(Into::into)
    }
}

#[cfg(feature = "serde")]
mod as_code_and_message {
    use redis::RedisError;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(error: &RedisError, to: S) -> Result<S::Ok, S::Error> {
        let detail = error.code().and(error.detail());
        let message = detail.map_or_else(|| error.to_string(), str::to_owned);
        (error.code(), message).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<RedisError, D::Error> {
        Ok(match <(Option<String>, String)>::deserialize(from)? {
            (Some(code), message) => super::server_error(&code, &message),
            (None, message) => std::io::Error::other(message).into(),
        })
    }
}
