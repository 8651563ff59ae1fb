//! Steps that many stories share.

use cacheguard_harness::{Client, Reply, Server, wait_until};

/// For the tests of what a snapshot holds. Otherwise its values would be unconfirmed.
pub const TRUST_SNAPSHOTS: &str = "cacheguard.trust-snapshots yes";

/// The status of a `CG.GET` reply.
#[track_caller]
pub fn status(reply: &Reply) -> String {
    reply.items()[0].text()
}

/// The token in a reply, which must have this status.
#[track_caller]
pub fn token(reply: &Reply, expected: &str) -> String {
    assert_eq!(status(reply), expected, "{reply}");
    reply.items()[2].text()
}

/// The milliseconds in a reply, which must have this status.
#[track_caller]
pub fn pause(reply: &Reply, expected: &str) -> u64 {
    token(reply, expected).parse().unwrap()
}

/// Takes the lease on a cold key, for longer than any test runs.
#[track_caller]
pub fn lease(client: &mut Client, key: &str) -> String {
    token(&client.call(format!("CG.GET {key} LEASE 600000")), "load")
}

/// Parks one more reader, with `args` as its key and options.
#[track_caller]
pub fn park(server: &Server, args: &str) -> Client {
    let mut observer = server.client();
    let before = stat(&mut observer, "waiters");
    let mut reader = server.client();
    reader.send(format!("CG.GET {args} WAIT 600000"));
    wait_until("the reader is parked", || {
        stat(&mut observer, "waiters") > before
    });
    reader
}

/// One of the totals of `CG.STATS`.
#[track_caller]
pub fn stat(client: &mut Client, name: &str) -> i64 {
    client.call("CG.STATS").field(name).int()
}

/// Asserts a reply in its compact form, such as `[hit, v1, nil]`.
#[track_caller]
pub fn expect(client: &mut Client, command: impl AsRef<str>, reply: &str) {
    assert_eq!(
        client.call(&command).to_string(),
        reply,
        "{}",
        command.as_ref()
    );
}

/// Asserts that a command is refused with an error that contains `cause`.
#[track_caller]
pub fn refuse(client: &mut Client, command: impl AsRef<str>, cause: &str) {
    let reply = client.call(&command);
    let named = matches!(&reply, Reply::Error(error) if error.contains(cause));
    assert!(named, "{}: {reply}", command.as_ref());
}

/// The server's clock in Unix milliseconds.
pub fn server_time(client: &mut Client) -> i64 {
    let time = client.call("TIME");
    let [seconds, micros] = [0, 1].map(|i| time.items()[i].text().parse::<i64>().unwrap());
    seconds * 1000 + micros / 1000
}

/// Runs a write, and asserts that it gave `key` a life of `least` to `most` milliseconds. The
/// bounds allow for the time that the write took, however slow the machine.
#[track_caller]
pub fn expect_life(client: &mut Client, write: impl AsRef<str>, key: &str, least: i64, most: i64) {
    // Servers cache their clock for a moment.
    let before = server_time(client) - 2;
    let reply = client.call(&write);
    let after = server_time(client) + 2;
    let at = client.call(format!("PEXPIRETIME {key}")).int();
    let write = write.as_ref();
    assert!(
        (before + least..=after + most).contains(&at),
        "{write}: {reply}, life {}",
        at - before
    );
}
