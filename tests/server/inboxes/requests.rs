//! Readers that wait in an inbox.

use cacheguard_harness::{Reply, Server, wait_until};

use super::*;
use crate::support::*;

#[test]
fn a_fill_answers_all_requests_for_its_key_with_one_copy_of_the_value() {
    let server = Server::start();
    for (client, key) in [(server.client(), "two"), (server.resp3_client(), "three")] {
        let mut poller = Poller::on(client);
        poller.begin();
        let (mut client, epoch) = (server.client(), poller.epoch);
        let token = lease(&mut client, key);
        let reply = request(&mut client, 1, &format!("{key} WAIT 600000"));
        assert_eq!(
            reply.to_string(),
            format!("[queued, nil, nil, 0, [], {epoch}, 0]")
        );
        queue(&mut client, 2, key);
        expect(&mut client, format!("CG.FILL {key} {token} v TAGS t"), "1");
        let answers = poller.next(ANSWERS);
        let [numbers, reply] = answers.items()[0].items() else {
            panic!("{answers}");
        };
        assert_eq!(numbers.to_string(), "[1, 2]");
        let fresh = reply.items()[3].int();
        assert!(fresh > 0);
        assert_eq!(
            reply.to_string(),
            format!("[hit, v, nil, {fresh}, [t], {epoch}, 0]")
        );
    }
}

#[test]
fn thousands_of_requests_wait_on_one_connection_and_get_places_in_order() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET * MAXLOADS 1");
    let mut poller = polling(&server);
    let first = lease(&mut client, "first");
    let ask = |n| format!("CG.GET k{n} INBOX app REQUEST {n} WAIT 600000");
    let replies = client.pipeline((0..5000).map(ask));
    assert!(replies.iter().all(|reply| status(reply) == "queued"));
    assert_eq!(status(&client.call(ask(0))), "queued", "it keeps its rank");
    assert_eq!(stat(&mut client, "waiters"), 5000);
    expect(&mut client, "CG.CANCEL k1 app 1", "1");
    expect(&mut client, "CG.CANCEL k1 app 1", "0");
    expect(&mut client, format!("CG.FILL first {first} v"), "1");
    for number in [0, 2, 3] {
        let answer = poller.next(ANSWERS).items()[0].clone();
        assert_eq!(answer.items()[0].to_string(), format!("[{number}]"));
        assert_eq!(answer.items()[1].items()[6].int(), 1, "it has a place");
        let token = token(&answer.items()[1], "load");
        expect(&mut client, format!("CG.FILL k{number} {token} v"), "1");
    }
    drop(poller);
    wait_until("the requests end with their inbox", || {
        ["waiters", "places", "inboxes"].map(|name| stat(&mut client, name)) == [0; 3]
    });
}

#[test]
fn a_wait_ends_in_busy_and_nothing_is_queued_for_an_inbox_that_nobody_polls() {
    let server = Server::start();
    let mut client = server.client();
    lease(&mut client, "k");
    let reply = request(&mut client, 1, "k WAIT 600000");
    assert_eq!((&*status(&reply), &reply.items()[5]), ("busy", &Reply::Nil));
    expect(&mut client, "CG.POLL app", "nil");
    let mut poller = polling(&server);
    assert_eq!(client.call("CG.POLL app").int(), poller.epoch);
    assert_eq!(status(&request(&mut client, 1, "k WAIT 5")), "queued");
    assert_eq!(status(&poller.next(ANSWERS).items()[0].items()[1]), "busy");
}

#[test]
fn an_inbox_that_is_not_polled_loses_its_requests_and_comes_back_with_a_new_epoch() {
    let server = Server::start();
    let mut client = server.client();
    lease(&mut client, "k");
    let mut poller = polling(&server);
    queue(&mut client, 1, "k");
    // This ends the poll, and no other follows.
    assert_eq!(status(&request(&mut client, 2, "k WAIT 1")), "queued");
    wait_until("it stalls", || stat(&mut client, "waiters") == 0);
    expect(&mut client, "CG.POLL app", "nil");
    poller.next_epoch();
    queue(&mut client, 1, "k");
}

#[test]
fn the_requests_of_one_load_share_a_place() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET * MAXLOADS 2");
    client.ok("SET warm v");
    let page = [(10, "warm"), (11, "a"), (12, "b"), (13, "c")];
    let placed = page.map(|(n, key)| request(&mut client, n, &format!("{key} LOAD 10")));
    assert_eq!(
        placed.each_ref().map(status),
        ["hit", "load", "load", "load"]
    );
    assert_eq!(placed.map(|reply| reply.items()[6].int()), [0, 1, 0, 0]);
    assert_eq!(request(&mut client, 14, "d LOAD 14").items()[6].int(), 1);
    assert_eq!(status(&request(&mut client, 15, "e LOAD 15")), "busy");
}

#[test]
fn another_user_gets_another_inbox_of_the_same_name() {
    let server = Server::start();
    let (mut client, mut other) = (server.client(), server.client());
    client.ok("ACL SETUSER other on >secret ~* +@all");
    other.ok("AUTH other secret");
    let mut poller = polling(&server);
    let token = lease(&mut client, "k");
    queue(&mut client, 1, "k");
    expect(&mut other, "CG.POLL app", "nil");
    expect(&mut other, "CG.CANCEL k app 1", "0");
    let mut others = Poller::on(other);
    expect(&mut client, format!("CG.FILL k {token} v"), "1");
    poller.next(ANSWERS);
    let mail = others.client.call("CG.POLL app 0");
    assert_eq!(mail.items()[ANSWERS].to_string(), "[]");
}

#[test]
fn requests_past_the_budget_are_busy() {
    let server = Server::builder()
        .config("cacheguard.max-tracking-bytes 1mb")
        .start();
    let mut client = server.client();
    let _poller = polling(&server);
    lease(&mut client, "k");
    let replies =
        client.pipeline((0..2000).map(|n| format!("CG.GET k INBOX app REQUEST {n} WAIT 600000")));
    let queued = replies.iter().filter(|reply| status(reply) == "queued");
    assert!((100..1000).contains(&queued.count()));
    assert_eq!(status(&replies[1999]), "busy");
    lease(&mut client, "another");
}

#[test]
fn a_poll_never_blocks_in_multi_and_ends_when_it_is_unblocked() {
    let server = Server::start();
    let (mut client, mut poller) = (server.client(), Poller::open(&server));
    let id = poller.client.call("CLIENT ID").int();
    let commands = ["MULTI", "CG.POLL app 10000", "EXEC"];
    let replies = poller.client.pipeline(commands.map(String::from));
    poller.epoch = replies[2].items()[0].items()[0].int();
    poller.begin();
    wait_until("it is unblocked", || {
        client.call(format!("CLIENT UNBLOCK {id}")).int() == 1
    });
    assert_eq!(poller.client.read().items().len(), 4);
}

#[test]
fn a_replica_has_no_inboxes() {
    let server = Server::start();
    server.client().ok("SET k v");
    let replica = server.replica(Server::builder());
    let mut client = replica.client();
    refuse(&mut client, "CG.POLL app 0", "READONLY");
    expect(
        &mut client,
        "CG.READ k INBOX app KEEP 1000",
        "[hit, v, nil, 0, [], nil, 0]",
    );
}

#[test]
fn bad_arguments_are_named_and_change_nothing() {
    let server = Server::start();
    let mut client = server.client();
    let long = format!("CG.POLL {} 0", "n".repeat(65));
    let many = format!("CG.POLL app 0 CANCEL{}", " 1".repeat(16_385));
    for (command, cause) in [
        ("CG.GET k INBOX app", "INBOX needs REQUEST"),
        ("CG.GET k REQUEST 1", "REQUEST needs INBOX"),
        ("CG.GET k LOAD 1", "LOAD needs INBOX"),
        ("CG.GET k INBOX app REQUEST 9223372036854775808", "REQUEST"),
        ("CG.READ k KEEP 5", "KEEP needs INBOX"),
        ("CG.READ k INBOX app KEEP 0", "KEEP"),
        ("CG.FILL k token v INBOX app", "INBOX needs KEEP"),
        ("CG.POLL app 10001", "10000"),
        ("CG.POLL app 0 CANCEL", "CANCEL takes"),
        ("CG.POLL app 0 CANCEL 1 x", "request"),
        ("CG.CANCEL k app -1", "request"),
        (&long, "inbox name"),
        (&many, "CANCEL takes"),
    ] {
        refuse(&mut client, command, cause);
    }
    let script = "return redis.call('CG.GET', KEYS[1], 'INBOX', 'app', 'REQUEST', 1)";
    let reply = client.call_args(&["EVAL", script, "1", "k"]);
    assert!(reply.error().contains("in a script"), "{reply}");
    assert_eq!(
        (stat(&mut client, "inboxes"), client.call("DBSIZE").int()),
        (0, 0)
    );
}
