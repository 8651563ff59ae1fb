//! `MAXLOADS auto`, and the default for the libraries' loads. How well it finds its number is tested
//! on a virtual clock.

use cacheguard_harness::{Client, Reply, wait_for, wait_until};
use tinyjson::JsonValue;

use crate::conversation::*;
use crate::inboxes::{polling, request};
use crate::support::*;

/// How many of `count` requests for cold keys get a lease. They never wait.
fn leases(client: &mut Client, prefix: &str, first: u64, count: u64, options: &str) -> usize {
    let ask = |n| format!("CG.GET {prefix}{n} INBOX app REQUEST {n} {options}");
    let replies = client.pipeline((first..first + count).map(ask));
    let is_lease = |reply: &&Reply| status(reply) == "load";
    replies.iter().filter(is_lease).count()
}

#[test]
fn auto_and_its_bounds_are_shown_and_a_mistake_is_named() {
    let server = with_policies("a: POOL db MAXLOADS auto; b: POOL db MAXLOADS 20").start();
    Conversation::over(server.client()).check(
        "CG.STATS a: .max_places -> 20
        CG.POLICY SET p: MAXLOADS AUTO -> OK
        CG.POLICY GET p:child: .maxloads -> auto
        CG.STATS p: .max_places -> 32
        CG.POLICY SET p: MAXLOADS auto:40..80 -> OK
        CG.STATS p: .max_places -> 40
        CG.POLICY SET p: MAXLOADS auto:9..3 -> error: with MIN from 1 to MAX
        CG.POLICY SET p: MAXLOADS auto:0..3 -> error: MAXLOADS",
    );
    for (prefix, max_loads) in [("a:", "auto:1..20"), ("p:", "auto:40..80")] {
        let policy = server.client().call(format!("CG.POLICY GET {prefix}"));
        assert_eq!(policy.field("maxloads"), max_loads);
    }
}

#[test]
fn each_prefix_has_32_places_for_a_library_and_none_are_needed_by_other_loads() {
    let server = with_policies("free: MAXLOADS 0; user: TTL 1m").start();
    let (mut client, _poller) = (server.client(), polling(&server));
    let reply = request(&mut client, 0, "other:0");
    assert_eq!(reply.items()[6], 0, "nested reads need not take turns");
    let outer = token(&reply, "load");
    assert_eq!(leases(&mut client, "product:", 100, 50, ""), 32);
    assert_eq!(leases(&mut client, "user:", 200, 50, ""), 32);
    assert_eq!(leases(&mut client, "free:", 300, 50, ""), 50);
    let within = format!("WITHIN {outer}");
    assert_eq!(leases(&mut client, "product:", 400, 50, &within), 50);
    assert_eq!(leases(&mut client, "page:", 500, 50, "LOAD 500"), 50);
    lease(&mut client, "product:by-hand");
    Conversation::over(client).check(
        "CG.STATS user: .places -> 32
        CG.STATS user: .max_places -> 32
        CG.STATS user: .ceiling -> user:
        CG.STATS free: .ceiling -> nil
        CG.STATS * .places -> 34
        CG.STATS * .max_places -> 96
        CG.STATS .max_places -> 128",
    );
}

#[test]
fn a_nested_read_takes_the_lease_of_a_key_that_waits_for_a_place() {
    let server = with_policies("").start();
    let (mut client, _poller) = (server.client(), polling(&server));
    let outer = token(&request(&mut client, 0, "p:0"), "load");
    assert_eq!(leases(&mut client, "p:", 1, 500, "WAIT 600000"), 31);
    let reply = request(&mut client, 1000, &format!("p:250 WITHIN {outer}"));
    assert_eq!(status(&reply), "load");
}

#[test]
fn it_grows_while_every_place_is_held_and_no_load_ends() {
    let server = with_policies("").start();
    let (mut client, _poller) = (server.client(), polling(&server));
    assert_eq!(leases(&mut client, "p:", 0, 60, "WAIT 600000"), 32);
    wait_until("every reader loads", || stat(&mut client, "loads") == 60);
    assert_eq!(stat(&mut client, "max_places"), 64);
}

#[test]
fn it_comes_down_while_every_load_fails_and_raises_an_alert() {
    let server = with_policies("p: MAXLOADS auto BACKOFF 0").start();
    let (mut client, mut subscriber) = (server.client(), server.client());
    client.ok("CONFIG SET cacheguard.alert-window 1");
    subscriber.call("SUBSCRIBE cacheguard:alerts");
    wait_for("the database is at its limit", || {
        let replies = client.pipeline((0..40).map(|n| format!("CG.GET p:{n}")));
        let leased = (replies.iter().enumerate()).filter(|(_, reply)| status(reply) == "load");
        client.pipeline(leased.map(|(n, reply)| format!("CG.FAIL p:{n} {}", token(reply, "load"))));
        let stats = client.call("CG.STATS p:");
        (stats.field("level") != "normal" && stats.field("max_places") == 4).then_some(())
    });
    assert!(stat(&mut client, "at_limit_ms") >= 100);
    let alert: JsonValue = subscriber.read().items()[2].text().parse().unwrap();
    assert_eq!(alert["prefix"], "p:".to_owned().into());
    assert!(*alert["at_limit"].get::<f64>().unwrap() >= 0.1);
}

#[test]
fn max_wait_sheds_under_the_default_ceiling() {
    let server = with_policies("p: MAXWAIT 10ms").start();
    let (mut client, _poller) = (server.client(), polling(&server));
    assert_eq!(leases(&mut client, "p:", 0, 33, "WAIT 600000"), 32);
    wait_until("the last one is shed", || stat(&mut client, "shed") == 1);
}
