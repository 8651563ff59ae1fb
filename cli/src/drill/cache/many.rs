//! Reading many keys at once, with one query for those that are missing.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use redis::{Pipeline, cmd};

use super::{Answer, Cache, GetReply, RawReply, Reading, Side};

/// Takes positions in the list of keys, and gives an answer for each.
pub trait LoadMany: AsyncFn(&[usize]) -> Result<Vec<Answer>> {}
impl<F: AsyncFn(&[usize]) -> Result<Vec<Answer>>> LoadMany for F {}

impl Cache {
    /// Gives an answer for each key, in order. `within` is the token of the load that needs them,
    /// and the plain side has none.
    pub async fn read_many(
        &mut self,
        keys: &[String],
        within: Option<&str>,
        load: &impl LoadMany,
    ) -> Result<Vec<Answer>> {
        let mut answers = HashMap::new();
        loop {
            let unanswered: Vec<usize> = (0..keys.len())
                .filter(|index| !answers.contains_key(index))
                .collect();
            if unanswered.is_empty() {
                let in_order = (0..keys.len()).filter_map(|index| answers.remove(&index));
                return Ok(in_order.collect());
            }
            let names = unanswered.iter().map(|&index| keys[index].as_str());
            let replies = self.get_many(names.collect(), within).await?;
            let (mut missing, mut tokens, mut pause) = (Vec::new(), Vec::new(), None::<Duration>);
            for (index, reply) in unanswered.into_iter().zip(replies) {
                match reply {
                    GetReply::Load(token)
                    | GetReply::Answered(Reading {
                        refresh: token @ Some(_),
                        ..
                    }) => {
                        missing.push(index);
                        tokens.push(token);
                    }
                    GetReply::Answered(reading) => _ = answers.insert(index, reading.answer),
                    GetReply::Busy(hint) => pause = Some(pause.map_or(hint, |old| old.min(hint))),
                }
            }
            // A reader never waits while it holds these keys' tokens, so two that need each
            // other's keys both go on.
            if !missing.is_empty() {
                let loaded = load(&missing).await?;
                let mut writes = Pipeline::new();
                for ((index, token), answer) in missing.into_iter().zip(tokens).zip(loaded) {
                    super::add_write(&mut writes, &keys[index], token.as_deref(), &answer, &[]);
                    answers.insert(index, answer);
                }
                self.send(&writes).await?;
            } else if let Some(pause) = pause {
                tokio::time::sleep(pause).await;
            }
        }
    }

    async fn get_many(&mut self, keys: Vec<&str>, within: Option<&str>) -> Result<Vec<GetReply>> {
        if self.side == Side::Plain {
            let values: Vec<Option<String>> = cmd("MGET")
                .arg(keys)
                .query_async(&mut self.connection)
                .await?;
            return Ok(values.into_iter().map(GetReply::from_plain).collect());
        }
        let mut reads = Pipeline::new();
        for key in keys {
            let within = within.map(|token| ("WITHIN", token));
            reads.cmd("CG.GET").arg((key, within));
        }
        let replies: Vec<RawReply> = reads.query_async(&mut self.connection).await?;
        replies.into_iter().map(GetReply::parse).collect()
    }
}
