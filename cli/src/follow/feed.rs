//! Gathers a source's changes into batches, and hands each on once its commits are visible.

use std::time::Instant;

use anyhow::Result;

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

pub struct Feed {}

impl Feed {
    /// A committed change to one of the setup's tables. An insert has no old row, and a delete no
    /// new one.
    pub fn change(&mut self, _table: usize, _old: Option<&[Value]>, _new: Option<&[Value]>) {
        unimplemented!()
    }

    /// The log cannot say what changed. The reason is a clause, such as `product was truncated`.
    pub fn gap(&mut self, _reason: impl Into<String>) {
        unimplemented!()
    }

    /// Whether to call [`Self::send`] now, even in the middle of a transaction. Otherwise call it
    /// when the log has nothing more ready.
    pub fn is_full(&self) -> bool {
        unimplemented!()
    }

    /// Awaits `visible`, and then hands on the changes and gaps given since the last call. It waits
    /// while Redis is behind.
    ///
    /// `visible` must end only when readers of the primary and of every replica see each transaction
    /// that those came from, an unfinished one too. After a new position, that is all before it.
    pub async fn send(
        &mut self,
        _progress: Progress,
        _visible: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        unimplemented!()
    }

    /// The last position that Redis has saved. The database may free its log up to there.
    pub fn saved(&self) -> Option<Position> {
        unimplemented!()
    }
}
