//! The operator commands, run as a user runs them, against real servers.

mod ban;
mod connecting;
mod expiry;
mod invalidate;
mod metrics;
mod migrating;
mod old_module;
mod policy;
mod purge;
mod run;
mod top;
mod warm;
mod warm_per_slot;
