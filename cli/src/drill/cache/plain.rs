//! Cache-aside as it is usually written. An absent row is cached as a placeholder, and each tag
//! has a set of its keys.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use redis::aio::MultiplexedConnection;
use redis::{Pipeline, cmd};

use super::{Answer, Loaded, Rows};

/// How long a loaded value is fresh: the same as the module's default `TTL`.
pub const TTL: Duration = Duration::from_secs(300);

/// How long an absent row is remembered: the same as the module's default `NULLTTL`.
const NULL_TTL: Duration = Duration::from_secs(30);

pub const ABSENT: &str = "*";

/// A script, so that no key is added to the set between reading it and deleting it.
const DELETE_TAGGED: &str = "
for _, key in ipairs(redis.call('SMEMBERS', KEYS[1])) do redis.call('DEL', key) end
redis.call('DEL', KEYS[1])";

#[derive(Clone)]
pub struct Plain(pub MultiplexedConnection);

impl Plain {
    pub async fn read<F>(&self, key: &str, load: impl Fn() -> F) -> Result<Answer>
    where
        F: Future<Output = Result<Loaded>>,
    {
        let connection = &mut self.0.clone();
        let cached: Option<String> = match cmd("GET").arg(key).query_async(connection).await {
            // Under `MAXWAIT`. It fails the request, as any error of the cache would.
            Err(error) if error.code() == Some("OVERLOADED") => return Ok(Answer::Failed),
            reply => reply?,
        };
        if let Some(value) = cached {
            return Ok(Some(value).filter(|value| value != ABSENT).into());
        }
        let Loaded { answer, tags } = load().await?;
        let mut writes = Pipeline::new();
        for set in tags.iter().map(|tag| set_key(tag)) {
            writes.atomic().sadd(&set, key);
            writes.cmd("EXPIRE").arg((set, TTL.as_secs()));
        }
        match &answer {
            Answer::Value(value) => add_write(&mut writes, key, Some(value)),
            Answer::Absent => add_write(&mut writes, key, None),
            Answer::Failed => return Ok(answer),
        }
        writes.exec_async(connection).await?;
        Ok(answer)
    }

    pub async fn read_many<F>(
        &self,
        keys: &[String],
        load: impl Fn(Vec<String>) -> F,
    ) -> Result<Rows>
    where
        F: Future<Output = Result<Rows>>,
    {
        let connection = &mut self.0.clone();
        let cached: Vec<Option<String>> = cmd("MGET").arg(keys).query_async(connection).await?;
        let (mut rows, mut missing) = (HashMap::new(), Vec::new());
        for (key, cached) in keys.iter().cloned().zip(cached) {
            match cached {
                Some(value) if value == ABSENT => {}
                Some(value) => _ = rows.insert(key, value),
                None => missing.push(key),
            }
        }
        if !missing.is_empty() {
            let Some(loaded) = load(missing.clone()).await? else {
                return Ok(None);
            };
            let mut writes = Pipeline::new();
            for key in &missing {
                add_write(&mut writes, key, loaded.get(key));
            }
            writes.exec_async(connection).await?;
            rows.extend(loaded);
        }
        Ok(Some(rows))
    }

    pub async fn invalidate(&self, tag: &str) -> Result<()> {
        let script = cmd("EVAL").arg((DELETE_TAGGED, 1, set_key(tag))).take();
        Ok(script.exec_async(&mut self.0.clone()).await?)
    }
}

fn add_write(writes: &mut Pipeline, key: &str, value: Option<&String>) {
    match value {
        Some(value) => writes.set_ex(key, value, TTL.as_secs()),
        None => writes.set_ex(key, ABSENT, NULL_TTL.as_secs()),
    };
}

fn set_key(tag: &str) -> String {
    format!("tag:{tag}")
}
