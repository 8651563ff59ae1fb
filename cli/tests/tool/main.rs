//! The operator commands, run as a user runs them, against real servers.

mod ban;
mod certificates;
mod connecting;
mod database_logins;
mod databases;
mod discovery;
mod expiry;
mod invalidate;
mod metrics;
mod migrating;
mod policy;
mod purge;
mod run;
mod tls;
mod top;
mod warm;
mod warm_per_slot;
