//! The two ways to read through the cache.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use redis::aio::MultiplexedConnection;
use redis::cmd;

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

pub struct Reading {
    pub answer: Answer,
    /// Whether the value was served past its freshness while another reader held the refresh.
    pub stale: bool,
    /// A token to pass to [`Cache::refresh`] once the answer has been handed on.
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

impl Cache {
    pub async fn read(
        &mut self,
        key: &str,
        load: &impl AsyncFn() -> Result<Answer>,
    ) -> Result<Reading> {
        match self.side {
            Side::Plain => self.read_plain(key, load).await.map(Reading::from),
            Side::Cacheguard => self.read_guarded(key, load).await,
        }
    }

    /// Cache-aside as it is usually written, with absent rows cached as empty strings.
    async fn read_plain(
        &mut self,
        key: &str,
        load: &impl AsyncFn() -> Result<Answer>,
    ) -> Result<Answer> {
        let cached: Option<String> = cmd("GET")
            .arg(key)
            .query_async(&mut self.connection)
            .await?;
        match cached {
            Some(value) if value.is_empty() => return Ok(Answer::Absent),
            Some(value) => return Ok(Answer::Value(value)),
            None => {}
        }
        let answer = load().await?;
        let (ttl, value) = match &answer {
            Answer::Value(value) => (TTL, value.as_str()),
            Answer::Absent => (NULL_TTL, ""),
            Answer::Failed => return Ok(answer),
        };
        cmd("SETEX")
            .arg((key, ttl.as_secs(), value))
            .exec_async(&mut self.connection)
            .await?;
        Ok(answer)
    }

    async fn read_guarded(
        &mut self,
        key: &str,
        load: &impl AsyncFn() -> Result<Answer>,
    ) -> Result<Reading> {
        let mut get = cmd("CG.GET");
        get.arg(key);
        if !self.shared {
            get.arg(("WAIT", WAIT.as_millis()));
        }
        loop {
            let (status, value, detail): (String, Option<String>, Option<String>) =
                get.query_async(&mut self.connection).await?;
            let answer = match (status.as_str(), value, detail) {
                ("hit" | "stale" | "refresh", Some(value), refresh) => {
                    return Ok(Reading {
                        answer: Answer::Value(value),
                        stale: status == "stale",
                        refresh,
                    });
                }
                ("load", None, Some(token)) => self.refresh(key, &token, load).await?,
                ("null" | "reject", None, _) => Answer::Absent,
                ("failed", None, _) => Answer::Failed,
                ("busy", None, Some(pause)) => {
                    let pause = pause.parse().context("`busy` came without a pause")?;
                    tokio::time::sleep(Duration::from_millis(pause)).await;
                    continue;
                }
                reply => bail!("CG.GET gave an unexpected reply: {reply:?}"),
            };
            return Ok(answer.into());
        }
    }

    /// Loads the row and hands the token back.
    pub async fn refresh(
        &mut self,
        key: &str,
        token: &str,
        load: &impl AsyncFn() -> Result<Answer>,
    ) -> Result<Answer> {
        let answer = load().await?;
        let (command, value) = match &answer {
            Answer::Value(value) => ("CG.FILL", Some(value)),
            Answer::Absent => ("CG.FILLNULL", None),
            Answer::Failed => ("CG.FAIL", None),
        };
        cmd(command)
            .arg((key, token, value))
            .exec_async(&mut self.connection)
            .await?;
        Ok(answer)
    }
}
