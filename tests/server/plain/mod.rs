//! `GET`, `SET` and `DEL` under a policy with `PLAIN yes`, and beside one.

mod access;
mod ceilings;
mod deployments;
mod gate;
mod loading;
mod patience;
mod unguarded;

use cacheguard_harness::{Builder, Client, Server, wait_until};

use crate::support::*;

/// A wait that only a failing test would see the end of.
const PATIENT: &str = "p: PLAIN yes PLAINWAIT 10m LEASE 10m";

fn with_policies(policies: &str) -> Builder {
    Server::builder().config(format!("cacheguard.policies {policies:?}"))
}

/// Sends a `GET` that has to wait.
#[track_caller]
fn start_waiting(server: &Server, reader: &mut Client, key: &str) {
    let mut observer = server.client();
    let before = stat(&mut observer, "waiters");
    reader.send(format!("GET {key}"));
    wait_until("the reader waits", || {
        stat(&mut observer, "waiters") > before
    });
}

#[track_caller]
fn waiter(server: &Server, key: &str) -> Client {
    let mut reader = server.client();
    start_waiting(server, &mut reader, key);
    reader
}

/// A reader that has got nil. Its connection must stay open for as long as it loads.
#[track_caller]
fn loader(server: &Server, key: &str) -> Client {
    let mut reader = server.client();
    expect(&mut reader, format!("GET {key}"), "nil");
    reader
}
