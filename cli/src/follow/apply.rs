//! Sends each batch to Redis. Any reply that is an error ends the session, and the next one repeats
//! all that came after the saved position.

use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use redis::{Value, cmd};
use tokio::sync::mpsc::Receiver;

use super::batch::Batch;
use super::feed::Progress;
use super::log::{Burst, Pace, Repeats};
use super::rules::{Action, Target};
use super::shared::Shared;
use super::{lists, scout};
use crate::fleet::{Fleet, Request};

/// The server answers no other client while it takes a call's tags in.
const TAGS_IN_A_CALL: usize = 1000;

pub struct Applier<'a> {
    shared: &'a Shared,
    fleet: Fleet,
    repeats: Repeats,
    gaps: Burst,
}

impl<'a> Applier<'a> {
    pub fn new(shared: &'a Shared, fleet: Fleet) -> Self {
        Self {
            shared,
            fleet,
            repeats: Repeats::default(),
            gaps: Burst::default(),
        }
    }

    /// Ends when the source has ended, and all that it sent is applied.
    pub fn run(mut self, mut batches: Receiver<(Batch, Progress)>) -> Result<()> {
        let mut pace = Pace::start();
        while let Some((batch, progress)) = batches.blocking_recv() {
            if self.shared.has_ended() {
                break;
            }
            self.apply(&batch)?;
            self.shared
                .follower
                .changes
                .fetch_add(batch.changes, Relaxed);
            self.shared.advance(progress);
            if pace.is_due() {
                // A server with a `timeout` closes connections that are idle.
                self.fleet.ask_primaries(|_| Ok(()))?;
            }
        }
        Ok(())
    }

    fn apply(&mut self, batch: &Batch) -> Result<()> {
        if let Some(reason) = &batch.gap {
            self.cover_gap(reason)?;
        }
        let targets = &self.shared.follower.rules.targets;
        for (target, names) in targets.iter().zip(&batch.names) {
            let names = Vec::from_iter(names.iter().map(Vec::as_slice));
            match target.action {
                Action::Admit => self.admit(target, &names)?,
                Action::Delete => self.delete(target, &names)?,
                Action::InvalidateTag => self.invalidate(target, &names)?,
            }
        }
        Ok(())
    }

    /// The lists go before the position can pass the gap, so that no later session trusts them.
    fn cover_gap(&mut self, reason: &str) -> Result<()> {
        let reconfirm = cmd("CG.RECONFIRM");
        self.fleet
            .ask_primaries(|node| node.query::<()>(&reconfirm))?;
        scout::note_gap(self.shared, &self.fleet);
        lists::discard_all(self.shared, &mut self.fleet)?;
        self.shared.follower.gaps.fetch_add(1, Relaxed);
        self.gaps.say(format!(
            "A gap: {reason}. Each cached value is loaded again when it is next read."
        ));
        Ok(())
    }

    /// A list that cannot take an id must not hold up the other changes. It is built again.
    fn admit(&mut self, target: &Target, keys: &[&[u8]]) -> Result<()> {
        let requests = Vec::from_iter(keys.iter().map(|key| Request::new("CG.ADMIT", key)));
        let replies = self.fleet.route_each::<Value>(&requests)?;
        let Some(refusal) = replies.into_iter().find_map(Result::err) else {
            return Ok(());
        };
        lists::discard_all(self.shared, &mut self.fleet)?;
        self.delete(target, keys)?;
        let problem = format!("an id was not admitted, so the lists are built again: {refusal:#}");
        self.repeats.warn(problem);
        Ok(())
    }

    fn delete(&mut self, target: &Target, keys: &[&[u8]]) -> Result<()> {
        let request = |key: &&[u8]| Request::new("CG.DEL", key).arg(&target.options);
        let requests = Vec::from_iter(keys.iter().map(request));
        self.fleet.route::<u64>(&requests).map(drop)
    }

    fn invalidate(&mut self, target: &Target, tags: &[&[u8]]) -> Result<()> {
        tags.chunks(TAGS_IN_A_CALL).try_for_each(|tags| {
            let mut command = cmd("CG.INVALIDATE");
            command.arg(&target.options).arg("TAGS").arg(tags);
            let interrupt = &self.shared.follower.interrupt;
            self.fleet.run_on_any_primary(&command, interrupt)
        })
    }
}
