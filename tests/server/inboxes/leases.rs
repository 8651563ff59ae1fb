//! The leases of an inbox: renewed while it polls, and ended when they are not wanted.

use cacheguard_harness::{Cluster, Server, wait_until};

use super::*;
use crate::support::*;

fn age_of_the_load(client: &mut Client) -> i64 {
    client.call("CG.LOADS").items()[0].items()[1].int()
}

#[test]
fn a_lease_lasts_while_its_inbox_polls_and_lapses_when_that_stops() {
    let server = Server::start();
    let (mut client, mut poller) = (server.client(), polling(&server));
    token(&request(&mut client, 7, "k LEASE 1000"), "load");
    while age_of_the_load(&mut client) < 2500 {
        assert_eq!(poller.next(RUNNING).to_string(), "[7]");
    }
    assert_eq!(status(&client.call("CG.GET k")), "busy");
    assert_eq!(status(&client.call("CG.GET k WAIT 600000")), "load");
}

#[test]
fn it_is_renewed_no_longer_than_the_poll_says() {
    let server = Server::start();
    let (mut client, mut poller) = (server.client(), Poller::open(&server));
    token(&request(&mut client, 7, "k LEASE 100"), "load");
    wait_until("the lease lapses", || {
        poller.client.call("CG.POLL app 20 RENEW 300");
        status(&client.call("CG.GET k")) == "load"
    });
}

#[test]
fn a_request_that_is_sent_again_gets_its_token_again() {
    let server = Server::start();
    let mut client = server.client();
    let _poller = polling(&server);
    let first = token(&request(&mut client, 1, "k"), "load");
    assert_eq!(token(&request(&mut server.client(), 1, "k"), "load"), first);
    client.call("DEL k");
    assert_eq!(token(&request(&mut client, 1, "k"), "load"), first);
    let second = token(&request(&mut client, 2, "k"), "load");
    expect(&mut client, format!("CG.FILL k {first} old"), "0");
    expect(&mut client, format!("CG.FILL k {second} new"), "1");
}

#[test]
fn it_ends_with_the_polling_connection_and_not_with_the_one_that_asked() {
    let server = Server::start();
    let (mut client, mut asker) = (server.client(), server.client());
    let token = token(&request(&mut asker, 1, "k LEASE 600000"), "load");
    let poller = polling(&server);
    let before = client.info_int("connected_clients");
    drop(asker);
    wait_until("the asker has gone", || {
        client.info_int("connected_clients") < before
    });
    let mut waiter = park(&server, "k");
    drop(poller);
    assert_eq!(status(&waiter.read()), "load");
    expect(&mut client, format!("CG.FILL k {token} v"), "1");
}

#[test]
fn before_the_first_poll_it_ends_with_the_connection_that_asked() {
    let server = Server::start();
    let mut asker = server.client();
    token(&request(&mut asker, 1, "k LEASE 600000"), "load");
    let mut waiter = park(&server, "k");
    drop(asker);
    assert_eq!(status(&waiter.read()), "load");
}

#[test]
fn a_new_connection_takes_the_inbox_over_with_its_leases() {
    let server = Server::start();
    let (mut client, old) = (server.client(), polling(&server));
    token(&request(&mut client, 1, "k LEASE 600000"), "load");
    wait_until("the poll has arrived", || {
        client.info_int("blocked_clients") == 1 || age_of_the_load(&mut client) > 200
    });
    let mut new = polling(&server);
    assert_ne!(new.epoch, old.epoch);
    drop(old);
    for _ in 0..2 {
        assert_eq!(new.next(RUNNING).to_string(), "[1]");
    }
    assert_eq!(status(&client.call("CG.GET k")), "busy");
}

#[test]
fn a_place_is_freed_where_it_was_taken_after_the_slot_has_moved() {
    let cluster = Cluster::start(Server::builder());
    let from = cluster.owner("k");
    let mut client = cluster.nodes[from].client();
    client.ok("CG.POLICY SET * MAXLOADS 1 LEASE 10m");
    let mut poller = polling(&cluster.nodes[from]);
    let token = token(&request(&mut client, 5, "k"), "load");
    cluster.move_slot(cluster.slot("k"), from, (from + 1) % 3);
    poller.next_epoch();
    assert_eq!(cluster.call(format!("CG.FILL k {token} v")).int(), 0);
    assert_eq!(poller.next(RUNNING).to_string(), "[5]");
    assert_eq!(stat(&mut client, "places"), 1);
    poller.client.read();
    poller.client.call("CG.POLL app 0 CANCEL 5");
    assert_eq!(stat(&mut client, "places"), 0);
}
