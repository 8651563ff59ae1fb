//! The two ways to read through the cache.

mod many;
mod tags;

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use redis::aio::MultiplexedConnection;
use redis::{Pipeline, cmd};

/// How long a loaded value is fresh on the plain side: the same as the module's default `TTL`.
pub const TTL: Duration = Duration::from_secs(300);

/// How long the plain side remembers an absent row: the same as the module's default `NULLTTL`.
const NULL_TTL: Duration = Duration::from_secs(30);

/// Longer than any load in the drill, so that a waiting reader asks only once.
const WAIT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Plain,
    Cacheguard,
}

impl fmt::Display for Side {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Plain => "GET/SETEX",
            Self::Cacheguard => "cacheguard",
        })
    }
}

/// What the database tells a loader, and the cache a reader.
pub enum Answer {
    Value(String),
    Absent,
    Failed,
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

pub struct Reading {
    pub answer: Answer,
    /// Whether the value was served past its freshness while another reader held the refresh.
    pub stale: bool,
    /// A token to pass to [`Cache::load_and_store`] once the answer has been handed on.
    pub refresh: Option<String>,
}

impl From<Answer> for Reading {
    fn from(answer: Answer) -> Self {
        Self {
            answer,
            stale: false,
            refresh: None,
        }
    }
}

#[derive(Clone)]
pub struct Cache {
    pub side: Side,
    pub connection: MultiplexedConnection,
    /// On a shared connection a waiting reader would hold up the fill that it waits for, so such
    /// readers retry on `busy` instead.
    pub shared: bool,
}

/// Runs a key's query. On cacheguard's side it is given the token.
pub trait Load: AsyncFn(Option<&str>) -> Result<Loaded> {}
impl<F: AsyncFn(Option<&str>) -> Result<Loaded>> Load for F {}

/// The status, value and detail that `CG.GET` gives.
type RawReply = (String, Option<String>, Option<String>);

/// What either side's cache says of a key.
enum GetReply {
    Answered(Reading),
    /// The plain side has no token.
    Load(Option<String>),
    Busy(Duration),
}

impl GetReply {
    /// The plain side caches an absent row as an empty string.
    fn from_plain(cached: Option<String>) -> Self {
        match cached {
            Some(value) if value.is_empty() => Self::Answered(Answer::Absent.into()),
            Some(value) => Self::Answered(Answer::Value(value).into()),
            None => Self::Load(None),
        }
    }

    fn parse((status, value, detail): RawReply) -> Result<Self> {
        Ok(match (status.as_str(), value, detail) {
            ("hit" | "stale" | "refresh", Some(value), refresh) => Self::Answered(Reading {
                answer: Answer::Value(value),
                stale: status == "stale",
                refresh,
            }),
            ("load", None, token @ Some(_)) => Self::Load(token),
            ("null" | "reject", None, _) => Self::Answered(Answer::Absent.into()),
            ("failed", None, _) => Self::Answered(Answer::Failed.into()),
            ("busy", None, Some(pause)) => {
                let pause = pause.parse().context("`busy` came without a pause")?;
                Self::Busy(Duration::from_millis(pause))
            }
            reply => bail!("CG.GET gave an unexpected reply: {reply:?}"),
        })
    }
}

impl Cache {
    /// On the plain side, this is cache-aside as it is usually written.
    pub async fn read(&mut self, key: &str, load: &impl Load) -> Result<Reading> {
        loop {
            match self.get(key).await? {
                GetReply::Answered(reading) => return Ok(reading),
                GetReply::Load(token) => {
                    let answer = self.load_and_store(key, token.as_deref(), load).await?;
                    return Ok(answer.into());
                }
                GetReply::Busy(pause) => tokio::time::sleep(pause).await,
            }
        }
    }

    async fn get(&mut self, key: &str) -> Result<GetReply> {
        let connection = &mut self.connection;
        if self.side == Side::Plain {
            let cached = cmd("GET").arg(key).query_async(connection).await?;
            return Ok(GetReply::from_plain(cached));
        }
        let wait = (!self.shared).then_some(("WAIT", WAIT.as_millis()));
        GetReply::parse(
            cmd("CG.GET")
                .arg((key, wait))
                .query_async(connection)
                .await?,
        )
    }

    pub async fn load_and_store(
        &mut self,
        key: &str,
        token: Option<&str>,
        load: &impl Load,
    ) -> Result<Answer> {
        let Loaded { answer, tags } = load(token).await?;
        let mut writes = Pipeline::new();
        add_write(&mut writes, key, token, &answer, &tags);
        self.send(&writes).await?;
        Ok(answer)
    }

    async fn send(&mut self, writes: &Pipeline) -> Result<()> {
        if !writes.is_empty() {
            writes.exec_async(&mut self.connection).await?;
        }
        Ok(())
    }
}

/// Adds what ends a load: a command that hands the token back, or `SETEX` if there is none.
fn add_write(
    writes: &mut Pipeline,
    key: &str,
    token: Option<&str>,
    answer: &Answer,
    tags: &[String],
) {
    match (token, answer) {
        (Some(token), Answer::Value(value)) => {
            let tags = (!tags.is_empty()).then_some(("TAGS", tags));
            writes.cmd("CG.FILL").arg((key, token, value, tags))
        }
        (Some(token), Answer::Absent) => writes.cmd("CG.FILLNULL").arg((key, token)),
        (Some(token), Answer::Failed) => writes.cmd("CG.FAIL").arg((key, token)),
        (None, Answer::Value(value)) => {
            tags::add_to_sets(writes, key, tags);
            writes.set_ex(key, value, TTL.as_secs())
        }
        (None, Answer::Absent) => writes.set_ex(key, "", NULL_TTL.as_secs()),
        (None, Answer::Failed) => writes,
    };
}
