//! The module against a real server. Each file is one concern.

mod abuse;
mod bloom;
mod cluster;
mod docs;
mod fencing;
mod formats;
mod freshness;
mod installing;
mod lifetimes;
mod manners;
mod memory_limit;
mod overload;
mod pause;
mod persistence;
mod policies;
mod reading;
mod replication;
mod screening;
mod sentinel;
mod sharding;
mod support;
mod topology;
mod traffic;
mod watching;
