//! Noticing that every place is held and no load ends.
//!
//! The loads may be waiting for readers in the queue: nested reads that have lost their context. They
//! may also be stuck in the database. So the limit grows, but each time after twice as long, and only
//! by what it was at first.

use crate::engine::time::Micros;

/// A stall lasts this long, and at least so many typical load times.
const LEAST_STALL: Micros = 1_000_000;
const LOAD_TIMES: Micros = 4;

#[derive(Debug, Clone, Copy)]
struct Stall {
    since: Micros,
    /// The limit before it.
    limit: u64,
    /// How often the limit has grown for it.
    steps: u32,
}

#[derive(Debug, Clone, Default)]
pub struct Stalls {
    current: Option<Stall>,
    /// When a load last began or ended, or the limit last grew for want of that.
    progress_at: Micros,
    /// How long a load took that was mistaken for a stall.
    patience: Micros,
}

impl Stalls {
    pub fn is_stalled(&self) -> bool {
        self.current.is_some()
    }

    pub fn load_started(&mut self, now: Micros) {
        if self.current.is_none() {
            self.progress_at = now;
        }
    }

    /// Gives the limit to go back to, if this ends a stall in which the further places were no help.
    pub fn load_ended(&mut self, now: Micros, started: Micros, failed: bool) -> Option<u64> {
        self.progress_at = now;
        let stall = (self.current.take()).filter(|stall| failed || started < stall.since)?;
        self.patience = now.saturating_sub(started);
        Some(stall.limit)
    }

    /// Many loads have been completed since the last call.
    pub fn lose_patience(&mut self) {
        self.patience /= 2;
    }

    /// Every place is held, and readers wait. Gives the new limit, if it is time to grow.
    pub fn readers_wait(&mut self, now: Micros, limit: u64, typical: Micros) -> Option<u64> {
        let patience = LEAST_STALL.max(LOAD_TIMES * typical).max(self.patience);
        let mut stall = self.current.unwrap_or(Stall {
            since: now,
            limit,
            steps: 0,
        });
        if now < self.progress_at + (patience << stall.steps) {
            return None;
        }
        stall.steps += 1;
        (self.progress_at, self.current) = (now, Some(stall));
        Some(limit + stall.limit)
    }
}
