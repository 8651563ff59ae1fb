//! Tags, and promise 7. Each file is one concern.

mod basics;
mod bursts;
mod cluster;
mod damage;
mod fencing;
mod memory;
mod storage;

use cacheguard_harness::{Client, Reply, wait_until};

const ASK: &str = "[ask, nil, nil]";

/// Runs commands with no sweep between them, and gives their replies.
#[track_caller]
fn together(client: &mut Client, commands: &[&str]) -> String {
    let lines = ["MULTI"].iter().chain(commands).chain(&["EXEC"]);
    let replies = client.pipeline(lines.map(|line| line.to_string()));
    replies.last().unwrap().to_string()
}

#[track_caller]
fn wait_for_tagged_values(client: &mut Client, count: i64) {
    wait_until("the sweep is done", || {
        client.info_int("cacheguard_tagged_values") == count
    });
}

fn restore(client: &mut Client, key: &str, dump: &[u8]) -> Reply {
    client.call_args(&[b"RESTORE", key.as_bytes(), b"0", dump, b"REPLACE"])
}
