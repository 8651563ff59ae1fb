//! The operator commands, run as a user runs them, against real servers.

mod ban;
mod connecting;
mod databases;
mod discovery;
mod expiry;
mod invalidate;
mod metrics;
mod migrating;
mod old_module;
mod policy;
mod purge;
mod run;
mod tls;
mod top;
mod warm;
mod warm_per_slot;
