//! The two ways to read through the cache, behind the same three calls.

mod guarded;
mod plain;

use std::collections::HashMap;
use std::fmt;

use anyhow::Result;

pub use guarded::Guarded;
pub use plain::{ABSENT, Plain, TTL};

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    /// `GET` and `SETEX` on a server without the module.
    Stock,
    /// The same code, under a policy with `PLAIN yes`.
    PlainPolicy,
    /// The client library.
    Cacheguard,
    /// The library again, on a server where nothing has been set.
    NoPolicy,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Stock => "GET/SETEX",
            Self::PlainPolicy => "PLAIN yes",
            Self::Cacheguard => "cacheguard",
            Self::NoPolicy => "no policy",
        })
    }
}

/// What the database tells a loader, and the cache a reader.
pub enum Answer {
    Value(String),
    Absent,
    Failed,
}

impl From<Option<String>> for Answer {
    fn from(row: Option<String>) -> Self {
        row.map_or(Self::Absent, Self::Value)
    }
}

/// A loader's answer, and the tags to store a value with.
pub struct Loaded {
    pub answer: Answer,
    pub tags: Vec<String>,
}

impl From<Answer> for Loaded {
    fn from(answer: Answer) -> Self {
        Self {
            answer,
            tags: Vec::new(),
        }
    }
}

/// Values by key, without the absent rows. `None` if a query failed.
pub type Rows = Option<HashMap<String, String>>;

#[derive(Clone)]
pub enum Cache {
    Plain(Plain),
    Guarded(Guarded),
}

impl Cache {
    pub async fn read<F>(
        &self,
        key: &str,
        load: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<Answer>
    where
        F: Future<Output = Result<Loaded>> + Send + 'static,
    {
        match self {
            Self::Plain(cache) => cache.read(key, load).await,
            Self::Guarded(cache) => cache.read(key, load).await,
        }
    }

    /// `load` is given the keys that are missing.
    pub async fn read_many<F>(
        &self,
        keys: &[String],
        load: impl Fn(Vec<String>) -> F + Send + Sync + 'static,
    ) -> Result<Rows>
    where
        F: Future<Output = Result<Rows>> + Send + 'static,
    {
        match self {
            Self::Plain(cache) => cache.read_many(keys, load).await,
            Self::Guarded(cache) => cache.read_many(keys, load).await,
        }
    }

    pub async fn invalidate(&self, tag: &str) -> Result<()> {
        match self {
            Self::Plain(cache) => cache.invalidate(tag).await,
            Self::Guarded(cache) => cache.invalidate(tag).await,
        }
    }
}
