//! Real servers for tests: on loopback and free ports, each killed by its own process id.
//!
//! `CACHEGUARD_SERVER` names the server program (default: `redis-server` on the `PATH`).
//! `CACHEGUARD_MODULE` names the module (default: a debug build of this checkout, made on demand).
//! `CACHEGUARD_TEST_HOOKS_MODULE` names one with the feature `test-hooks` (default: likewise).
//! `CACHEGUARD_MYSQL` names the directory that has MySQL's `bin/` (default: where `scripts/test` puts it).

mod builder;
mod client;
mod cluster;
mod database;
mod module;
mod ports;
mod reply;
mod reshard;
mod server;

use std::time::{Duration, Instant};

pub use builder::{Builder, server_program};
pub use client::Client;
pub use cluster::Cluster;
pub use database::{Database, Door, Session, database_program};
pub use module::module_path;
pub use ports::free_port;
pub use reply::Reply;
pub use server::Server;

/// Long enough for a failover on a loaded machine. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` gives a value, and fails the test if it never does.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Polls until `condition` holds, and fails the test if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
