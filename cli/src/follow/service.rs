//! Stands by or follows, one session after another, until a signal comes.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::log::{self, Repeats};
use super::record::Claim;
use super::session::Session;
use super::shared::{Follower, GLANCE};
use super::source::Source;
use crate::fleet::Fleet;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// Under the lease, so that a follower whose database is down keeps its turn.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
const STANDBY_PAUSE: Duration = Duration::from_millis(250);

pub struct Service {
    follower: Arc<Follower>,
    /// The nodes that were last seen, so that they are found again when the URL's node is down.
    known: Fleet,
    pause: Duration,
    repeats: Repeats,
}

impl Service {
    pub fn new(follower: Follower, known: Fleet) -> Self {
        Self {
            follower: Arc::new(follower),
            known,
            pause: FIRST_PAUSE,
            repeats: Repeats::default(),
        }
    }

    pub fn run<S: Source>(mut self) {
        while let Err(error) = self.take_a_turn::<S>() {
            if self.follower.interrupt.check().is_ok() {
                self.repeats.warn(format!("will try again: {error:#}"));
            }
            if !self.sleep(self.pause) {
                break;
            }
            self.pause = LONGEST_PAUSE.min(2 * self.pause);
        }
        log::say("Stopped.");
    }

    /// Ends well only on a signal.
    fn take_a_turn<S: Source>(&mut self) -> Result<()> {
        // The old connections may be dead.
        self.known = self.known.duplicate();
        self.known.rediscover()?;
        let mut fleet = self.known.duplicate();
        let mut holder = None;
        let record = loop {
            match self.follower.store.take(&mut fleet)? {
                Claim::Taken(record) => break record,
                Claim::Held(about) if holder.as_ref() == Some(&about) => {}
                Claim::Held(about) => self.announce_standby(holder.insert(about)),
            }
            if !self.sleep(STANDBY_PAUSE) {
                return Ok(());
            }
        };
        let mut session = Session::start::<S>(&self.follower, fleet, record)?;
        let outcome = session.run();
        if session.was_ready {
            (self.pause, self.repeats) = (FIRST_PAUSE, Repeats::default());
        }
        outcome
    }

    fn announce_standby(&self, holder: &str) {
        let name = &self.follower.setup.name;
        log::say(format!("Standing by: another process follows as {name}."));
        if holder != self.follower.store.about {
            log::warn(
                "note: that process has other rules or another database URL; \
                 if both should run, give each its own --name",
            );
        }
    }

    /// False if a signal has come.
    fn sleep(&self, time: Duration) -> bool {
        let start = Instant::now();
        while self.follower.interrupt.check().is_ok() {
            if start.elapsed() >= time {
                return true;
            }
            thread::sleep(GLANCE);
        }
        false
    }
}
