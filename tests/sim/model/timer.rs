//! The timer, and the other ways in which a wait ends.

use cacheguard::engine::time::Ms;
use cacheguard::engine::{Outcome, WaiterId};

use super::{Event, Fault, Server, Version, seen};

/// The server's default `hz` is 10.
const CRON_PERIOD: Ms = 100;

impl Server {
    pub fn timer_is_due(&self) -> bool {
        (self.engine.next_wake()).is_some_and(|due| due <= self.now.mono)
    }

    /// One firing, which meets `budget` deadlines and wakes about as many waiters. While writes
    /// are `paused` no waiter's key is looked at.
    pub fn run_slice(&mut self, budget: usize, paused: bool) {
        self.engine.expire(self.now.mono, budget);
        for _ in 0..budget {
            let resumed = !paused && self.resume_one();
            if !self.answer_one() && !resumed {
                break;
            }
        }
    }

    /// Fires the timer for as long as it is due.
    pub fn settle(&mut self) {
        for _ in 0..10_000 {
            if !self.timer_is_due() {
                return self.events.push(Event::Settled);
            }
            self.run_slice(128, false);
        }
        panic!("promise 3: the timer spins");
    }

    /// Lets time pass on an idle server, whose timer and cron are punctual.
    pub fn pass(&mut self, span: Ms) {
        let end = self.now.mono + span;
        self.settle();
        while self.now.mono < end {
            let cron = (self.now.mono + 1).next_multiple_of(CRON_PERIOD);
            let next = self.engine.next_wake().unwrap_or(end).min(end).min(cron);
            self.skip(next - self.now.mono);
            self.settle();
            if next == cron {
                self.engine.tick(self.now);
            }
        }
    }

    /// The waiter's connection has closed.
    pub fn abandon(&mut self, waiter: WaiterId) {
        self.engine.abandon(waiter);
        self.events.push(Event::Left(waiter));
    }

    /// `CLIENT UNBLOCK`.
    pub fn interrupt(&mut self, waiter: WaiterId) {
        self.engine.interrupt(self.now, waiter);
        self.events.push(Event::Left(waiter));
    }

    fn resume_one(&mut self) -> bool {
        let Some((waiter, name)) = self.engine.next_to_resume() else {
            return false;
        };
        let key = self.keyspace.id(name);
        let entry = self.open(key);
        let decision = self.engine.resume(self.now, waiter, seen(&entry));
        self.apply_for_flight(key, decision.write, None);
        if let Outcome::Answer(answer) = decision.outcome {
            self.events.push(Event::Woken {
                waiter,
                answer,
                version: entry.and_then(|entry| entry.version()),
            });
        }
        true
    }

    fn answer_one(&mut self) -> bool {
        let Some(woken) = self.engine.next_answer(self.now) else {
            return false;
        };
        if self.fault != Some(Fault::LosesWakeUps) {
            self.events.push(Event::Woken {
                waiter: woken.waiter,
                answer: woken.answer,
                version: (woken.value)
                    .map(|bytes| Version::from_be_bytes(bytes[..].try_into().unwrap())),
            });
        }
        true
    }
}
