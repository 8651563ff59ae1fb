//! The rules.

pub mod watch;
