//! Changes that reach more flights than one slice deals with. Inside `MULTI` no slice runs between
//! the commands, so those that follow the change meet flights that it has not reached.

use cacheguard_harness::{Client, Reply, Server, wait_until};

use crate::support::*;

const FLIGHTS: i64 = 6000;
const LAST: i64 = FLIGHTS - 1;

/// Gives the token of the last one.
fn open_flights(client: &mut Client, options: &str) -> String {
    let reads = (0..FLIGHTS).map(|id| format!("CG.GET k:{id} LEASE 600000 {options}"));
    token(client.pipeline(reads).last().unwrap(), "load")
}

fn in_one_transaction(client: &mut Client, commands: &[&str]) -> Vec<Reply> {
    let lines = ["MULTI"].iter().chain(commands).chain(&["EXEC"]);
    let replies = client.pipeline(lines.map(|line| line.to_string()));
    replies.last().unwrap().items().to_vec()
}

#[test]
fn a_flush_or_droploads_fences_every_fill_at_once() {
    for change in ["FLUSHALL", "FLUSHDB", "SWAPDB 1 0", "CG.DROPLOADS k:"] {
        let server = Server::start();
        let client = &mut server.client();
        // With no marker to lose, only the change itself can fence the fill.
        client.ok("CG.POLICY SET k: MARKERS no");
        let old = open_flights(client, "");
        let fill = format!("CG.FILL k:{LAST} {old} old");
        let read = format!("CG.GET k:{}", LAST - 1);
        let replies = in_one_transaction(client, &[change, &fill, &read]);
        assert_eq!(replies[1], 0, "{change}");
        let new = token(&replies[2], "load");
        let mut waiter = park(&server, &format!("k:{}", LAST - 1));
        expect(client, format!("CG.FILL k:{} {new} new", LAST - 1), "1");
        assert_eq!(waiter.read().items()[1], "new");
    }
}

#[test]
fn droploads_counts_each_load_once_and_frees_them_all() {
    let server = Server::start();
    let client = &mut server.client();
    open_flights(client, "");
    let replies = in_one_transaction(client, &["CG.DROPLOADS k:"; 20]);
    assert_eq!(replies[0], FLIGHTS);
    assert!(replies[1..].iter().all(|dropped| *dropped == 0));
    wait_until("the markers are deleted", || client.call("DBSIZE") == 0);
    assert_eq!(stat(client, "loads"), 0);
}

#[test]
fn a_new_ceiling_covers_loads_that_are_not_counted_yet() {
    let server = Server::start();
    let client = &mut server.client();
    let old = open_flights(client, "");
    let policy = format!("CG.POLICY SET k: MAXLOADS {LAST}");
    let fill = format!("CG.FILL k:{LAST} {old} v");
    let replies = in_one_transaction(client, &[&policy, "CG.GET k:new", &fill]);
    assert_eq!(
        (status(&replies[1]).as_str(), &replies[2]),
        ("busy", &Reply::Int(1))
    );
    wait_until("all are counted", || stat(client, "loads") == LAST);
    let mut waiter = park(&server, "k:new");
    client.ok(format!("CG.POLICY SET k: MAXLOADS {FLIGHTS}"));
    token(&waiter.read(), "load");
    assert_eq!(status(&client.call("CG.GET k:newer")), "busy");
}

#[test]
fn every_lease_of_a_closed_connection_ends() {
    let server = Server::start();
    let (mut holder, client) = (server.client(), &mut server.client());
    open_flights(&mut holder, "BOUND");
    let mut waiter = park(&server, &format!("k:{LAST}"));
    drop(holder);
    token(&waiter.read(), "load");
    assert_eq!(stat(client, "loads"), 1);
}
