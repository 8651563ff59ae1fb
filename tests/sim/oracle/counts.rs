//! `CG.STATS` agrees with what clients saw. A `CG.READ` that says `ask` is not counted.

use std::collections::HashMap;

use cacheguard::engine::watch::{Event as Counter, Meter, Status};

#[derive(Default)]
pub struct Counts {
    /// By the status of the final answer.
    reads: HashMap<&'static str, u64>,
    counters: HashMap<Counter, u64>,
}

impl Counts {
    pub(super) fn add_read(&mut self, status: &'static str) {
        *self.reads.entry(status).or_default() += 1;
    }

    pub(super) fn add(&mut self, counter: Counter, happened: bool) {
        if happened {
            *self.counters.entry(counter).or_default() += 1;
        }
    }

    pub fn check(&self, meter: &Meter) {
        for status in Status::ALL {
            let seen = self.reads.get(status.name()).copied().unwrap_or(0);
            assert_eq!(meter.status(status), seen, "CG.STATS {}", status.name());
        }
        for counter in Counter::ALL {
            let seen = self.counters.get(&counter).copied().unwrap_or(0);
            let agrees = match counter {
                Counter::Fill
                | Counter::FillRefused
                | Counter::GateOpen
                | Counter::FalseReject
                | Counter::WouldReject => meter.event(counter) == seen,
                // Clients cannot tell every case of the others.
                _ => meter.event(counter) >= seen,
            };
            let (name, counted) = (counter.name(), meter.event(counter));
            assert!(agrees, "CG.STATS {name} is {counted}, and {seen} were seen");
        }
    }
}
