//! Gathers a source's changes into batches, and hands each on once its commits are visible.

use std::sync::Arc;
use std::time::Instant;
use std::{env, mem};

use anyhow::{Result, anyhow};
use tokio::sync::{mpsc, watch};

use super::batch::Batch;
use super::rules::Rules;
use super::source::{Position, Value};

/// How far the log has been read.
#[derive(Clone, Default)]
pub struct Progress {
    /// The end of the last transaction whose changes have all been given, if it is known.
    pub position: Option<Position>,
    /// Every commit made before this moment has been given. To find one, note the time, ask the
    /// server where its log ends, and read up to there.
    pub complete_at: Option<Instant>,
}

pub struct Feed {
    rules: Arc<Rules>,
    batch: Batch,
    batches: mpsc::Sender<(Batch, Progress)>,
    saved: watch::Receiver<Option<Position>>,
    skips_visibility: bool,
}

impl Feed {
    pub fn new(
        rules: Arc<Rules>,
        batches: mpsc::Sender<(Batch, Progress)>,
        saved: watch::Receiver<Option<Position>>,
    ) -> Self {
        Self {
            batch: Batch::new(&rules),
            rules,
            batches,
            saved,
            // Lets the tests see their checker fail. A release build has no such switch.
            skips_visibility: cfg!(debug_assertions)
                && env::var_os("CACHEGUARD_SABOTAGE").is_some_and(|part| part == "visibility"),
        }
    }

    /// A committed change to one of the setup's tables. An insert has no old row, and a delete no
    /// new one.
    pub fn change(&mut self, table: usize, old: Option<&[Value]>, new: Option<&[Value]>) {
        self.batch.add(&self.rules, table, old, new);
    }

    /// The log cannot say what changed. The reason is a clause, such as `product was truncated`.
    pub fn gap(&mut self, reason: impl Into<String>) {
        self.batch.gap.get_or_insert_with(|| reason.into());
    }

    /// Whether to call [`Self::send`] now, even in the middle of a transaction. Otherwise call it
    /// when the log has nothing more ready.
    pub fn is_full(&self) -> bool {
        self.batch.is_full()
    }

    /// Awaits `visible`, and then hands on the changes and gaps given since the last call. It waits
    /// while Redis is behind.
    ///
    /// `visible` must end only when readers of the primary and of every replica see each transaction
    /// that those came from, an unfinished one too. After a new position, that is all before it.
    pub async fn send(
        &mut self,
        progress: Progress,
        visible: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        if !self.skips_visibility {
            visible.await?;
        }
        // A source that is behind never has to wait, and its other futures must still run.
        tokio::task::yield_now().await;
        let batch = mem::replace(&mut self.batch, Batch::new(&self.rules));
        let sent = self.batches.send((batch, progress)).await;
        sent.map_err(|_| anyhow!("nothing applies the changes any more"))
    }

    /// The last position that Redis has saved. The database may free its log up to there.
    pub fn saved(&self) -> Option<Position> {
        self.saved.borrow().clone()
    }
}
