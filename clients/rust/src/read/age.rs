//! How old a caller's view of the database is.

use std::time::Duration;

use tokio::time::Instant;

use crate::guard::MAX_DURATION;

/// It is no `Instant`, which cannot lie before the machine's start on every system.
#[derive(Clone, Copy)]
pub(crate) struct Age {
    then: Duration,
    at: Instant,
}

impl Age {
    /// The older of a call's own view, which was `own` old at `start`, and that of the load around it.
    pub fn of_call(own: Option<Duration>, outer: Option<Self>, start: Instant) -> Option<Self> {
        let then = own.max(outer.map(|outer| outer.at(start)))?;
        Some(Self { then, at: start })
    }

    /// The words of `AGE`, rounded up.
    pub fn argument(self, now: Instant) -> (&'static str, String) {
        let micros = self.at(now).as_nanos().div_ceil(1000).max(1);
        ("AGE", format!("{}.{:03}", micros / 1000, micros % 1000))
    }

    fn at(self, now: Instant) -> Duration {
        self.then.saturating_add(now - self.at).min(MAX_DURATION)
    }
}
