//! Watching traffic: statistics, alerts, hot keys, suspects and bans.
//!
//! Times are monotonic milliseconds, given by the caller. Every table has a bound.

mod alert;
mod bans;
mod baseline;
mod hot_keys;
mod json;
mod load_times;
mod meter;
mod outcome;
mod suspects;
mod tally;
mod traffic;

pub use alert::{Alert, Level, Rates};
pub use bans::Bans;
pub use hot_keys::HotKeys;
pub(super) use json::json_line;
pub use meter::Meter;
pub use outcome::{Event, Status};
pub use suspects::Suspects;
pub(super) use traffic::Traffic;

/// The longest name of a caller: room for an address, a user id or an API key's digest.
pub const MAX_CALLER_BYTES: usize = 512;
