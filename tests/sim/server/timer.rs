//! The server's timer and cron, and the other ways in which a wait ends.

use cacheguard::engine::time::Ms;
use cacheguard::node::{ClientId, events, timer, waiters};

use super::{Event, Server};

/// The server's default `hz` is 10.
const CRON_PERIOD: Ms = 100;

impl Server {
    /// When the timer that the node has set will fire.
    pub fn timer_due(&self) -> Option<Ms> {
        self.timer.map(|(due, _)| due)
    }

    /// Fires the timer if it is due, for a slice of this cost. Writes are `paused` meanwhile.
    pub fn run_slice(&mut self, cost: usize, paused: bool) -> bool {
        let fires = self
            .timer
            .take_if(|(due, _)| *due <= self.now.mono)
            .is_some();
        if fires {
            self.paused = paused;
            self.callback(0, |host| timer::run(host, cost));
            self.paused = false;
            if paused {
                self.events.push(Event::Paused);
            }
        }
        fires
    }

    /// Fires the timer for as long as it is due.
    pub fn settle(&mut self) {
        for _ in 0..10_000 {
            if !self.run_slice(timer::SLICE_COST, false) {
                return self.events.push(Event::Settled);
            }
        }
        panic!("promise 3: the timer spins");
    }

    pub fn cron(&mut self) {
        self.callback(0, |host| events::cron(host));
    }

    /// Lets time pass on an idle server, whose timer and cron are punctual.
    pub fn pass(&mut self, span: Ms) {
        let end = self.now.mono + span;
        self.settle();
        while self.now.mono < end {
            let cron = (self.now.mono + 1).next_multiple_of(CRON_PERIOD);
            let next = self.timer_due().unwrap_or(end).min(end).min(cron);
            self.skip(next - self.now.mono);
            self.settle();
            if next == cron {
                self.cron();
            }
        }
    }

    /// The waiter's connection has closed.
    pub fn abandon(&mut self, waiter: ClientId) {
        self.callback(0, |host| waiters::abandoned(host, waiter));
        self.events.push(Event::Left {
            waiter,
            answered: false,
        });
    }

    /// `CLIENT UNBLOCK`.
    pub fn interrupt(&mut self, waiter: ClientId) {
        self.callback(0, |host| waiters::interrupted(host, waiter));
        self.events.push(Event::Left {
            waiter,
            answered: true,
        });
    }
}
