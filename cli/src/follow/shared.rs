//! What the follower's threads have in common.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use super::feed::Progress;
use super::record::{KeptList, Store};
use super::rules::Rules;
use super::scout::Look;
use super::source::Setup;
use crate::exit::Interrupt;

/// How soon a thread that waits notices that it should end.
pub const GLANCE: Duration = Duration::from_millis(50);

/// What lasts as long as the process.
pub struct Follower {
    pub rules: Arc<Rules>,
    pub setup: Setup,
    pub store: Store,
    pub interrupt: Interrupt,
    pub changes: AtomicU64,
    pub gaps: AtomicU64,
    pub last_look: Mutex<Look>,
}

/// What lasts for one session.
pub struct Shared {
    pub follower: Arc<Follower>,
    state: Mutex<State>,
    has_ended: AtomicBool,
}

#[derive(Clone, Default)]
pub struct State {
    /// What every primary has confirmed.
    pub applied: Progress,
    pub lists: Vec<KeptList>,
    /// How often the lists have been deleted, which dooms a build that is under way.
    pub discards: u64,
    /// The lists that the last heartbeat named. No other list may begin to reject.
    pub announced: Option<Vec<KeptList>>,
    /// Whether each list has been built, or has failed to be.
    pub are_lists_settled: bool,
}

impl Shared {
    pub fn new(follower: Arc<Follower>) -> Self {
        Self {
            follower,
            state: Mutex::default(),
            has_ended: AtomicBool::new(false),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn advance(&self, progress: Progress) {
        let applied = &mut self.state().applied;
        applied.position = progress.position.or(applied.position.take());
        applied.complete_at = progress.complete_at.max(applied.complete_at);
    }

    pub fn end(&self) {
        self.has_ended.store(true, SeqCst);
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended.load(SeqCst)
    }

    /// Sleeps for that long at most. False if the session has ended.
    pub fn pause(&self, time: Duration, is_over: impl Fn(&State) -> bool) -> bool {
        let start = Instant::now();
        while !self.has_ended() && start.elapsed() < time && !is_over(&self.state()) {
            thread::sleep(GLANCE);
        }
        !self.has_ended()
    }
}
