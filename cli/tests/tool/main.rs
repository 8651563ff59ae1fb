//! The operator commands, run as a user runs them, against real servers.

mod ban;
mod connecting;
mod expiry;
mod migrating;
mod old_module;
mod policy;
mod purge;
mod run;
mod warm;
mod warm_per_slot;
mod watching;
