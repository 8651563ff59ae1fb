//! Watching traffic.
