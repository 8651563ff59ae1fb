//! The module against a real server. Each file is one concern.

mod bloom;
mod memory_limit;
mod pause;
mod persistence;
mod reading;
mod replication;
mod sentinel;
mod support;
mod topology;
mod traffic;
