//! Counting and logging what did not fit in a table.

use super::policy::{PolicyState, show_prefix};
use super::quote;
use super::time::Ms;
use super::watch::Event;

const LOG_INTERVAL: Ms = 60_000;

#[derive(Debug, Clone, Copy)]
pub(super) enum Table {
    Flights,
    Requests,
    NullMarkers,
    Backoffs,
    Passes,
    OwedSets,
    Holds,
    Invalidations,
    RefreshDelays,
}

impl Table {
    /// Its name, what happens when it is full, and the settings that bound it.
    fn describe(self) -> [&'static str; 3] {
        const BYTES: &str = "max-tracking-bytes";
        match self {
            Self::Flights => [
                "flights",
                "lapsed ones are dropped, and then cold readers are busy",
                "max-flights and max-tracking-bytes",
            ],
            Self::Requests => ["queued requests", "readers are busy, and ask again", BYTES],
            Self::NullMarkers => [
                "null markers",
                "nulls are not stored",
                "max-null-markers and max-tracking-bytes",
            ],
            Self::Backoffs => ["backoffs", "the oldest end early", BYTES],
            Self::Passes => ["passes", "the oldest end early", BYTES],
            Self::OwedSets => [
                "plain loads",
                "a delete no longer stops the oldest from being stored",
                BYTES,
            ],
            Self::Holds => ["holds", "some also apply to other keys there", BYTES],
            Self::Invalidations => [
                "recent invalidations",
                "some fills with other tags are refused or held",
                BYTES,
            ],
            Self::RefreshDelays => [
                "refresh delays",
                "some keys there are not refreshed ahead",
                BYTES,
            ],
        }
    }
}

/// One log line a minute for each table.
#[derive(Default)]
pub(super) struct OverflowLog {
    next_at: [Ms; Table::RefreshDelays as usize + 1],
    /// How many invalidations were given up since the last line about that, and when the next may be.
    given_up: (u64, Ms),
    pub lines: Vec<String>,
}

impl OverflowLog {
    pub fn given_up(&mut self, now: Ms, count: u64) {
        let (total, next_at) = &mut self.given_up;
        *total += count;
        if *total > 0 && now >= *next_at {
            *next_at = now + LOG_INTERVAL;
            self.lines.push(format!(
                "gave up on {} invalidations that some primary has not confirmed: it may hold old values",
                std::mem::take(total)
            ));
        }
    }

    #[cold]
    pub fn record(&mut self, now: Ms, policy: &mut PolicyState, table: Table) {
        policy.meter.note(Event::Overflow);
        let next_at = &mut self.next_at[table as usize];
        if now >= *next_at {
            *next_at = now + LOG_INTERVAL;
            let [name, effect, settings] = table.describe();
            self.lines.push(format!(
                "the table of {name} is full under policy {}: {effect} (see {settings})",
                quote(show_prefix(&policy.prefix))
            ));
        }
    }
}
