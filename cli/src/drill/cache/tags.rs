//! Invalidating by tag. The plain side keeps a set of keys for each tag, as users write it by hand.

use anyhow::Result;
use redis::{Pipeline, cmd};

use super::{Cache, Side, TTL};

/// A script, so that no key is added to the set between reading it and deleting it.
const DELETE_TAGGED: &str = "
for _, key in ipairs(redis.call('SMEMBERS', KEYS[1])) do redis.call('DEL', key) end
redis.call('DEL', KEYS[1])";

fn set_key(tag: &str) -> String {
    format!("tag:{tag}")
}

/// Puts the key in the set of each tag, in one transaction with the write of its value.
pub(super) fn add_to_sets(writes: &mut Pipeline, key: &str, tags: &[String]) {
    for set in tags.iter().map(|tag| set_key(tag)) {
        writes.atomic().sadd(&set, key);
        writes.cmd("EXPIRE").arg((set, TTL.as_secs()));
    }
}

impl Cache {
    pub async fn invalidate(&mut self, tag: &str) -> Result<()> {
        let command = match self.side {
            Side::Plain => cmd("EVAL").arg((DELETE_TAGGED, 1, set_key(tag))).take(),
            Side::Cacheguard => cmd("CG.INVALIDATE").arg(("TAGS", tag)).take(),
        };
        Ok(command.exec_async(&mut self.connection).await?)
    }
}
