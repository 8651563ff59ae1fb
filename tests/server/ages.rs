//! `AGE`: writes from a transaction that began before a change.

use cacheguard_harness::{Client, Cluster, Server, wait_until};

use crate::support::*;

/// The server counts back from when a command arrives, which is later than when it was made.
const MARGIN_MS: u128 = 250;

/// An `AGE` that reaches back to the call that made this, and no further than the server's start.
struct Transaction(std::time::Instant);

impl Transaction {
    fn begin() -> Self {
        let began = std::time::Instant::now();
        wait_until("earlier changes are out of reach", || {
            began.elapsed().as_millis() > 2 * MARGIN_MS
        });
        Self(std::time::Instant::now())
    }

    fn age(&self) -> u128 {
        self.0.elapsed().as_millis() + MARGIN_MS
    }

    /// Loads the key, and gives the reply to its fill.
    fn load(&self, client: &mut Client, key: &str, tags: &str) -> i64 {
        let token = token(&client.call(format!("CG.GET {key} REFRESH")), "load");
        (client.call(format!(
            "CG.FILL {key} {token} old AGE {} {tags}",
            self.age()
        )))
        .int()
    }
}

#[test]
fn a_load_from_before_a_reported_change_is_not_stored() {
    let server = Server::start();
    let mut client = server.client();
    let transaction = Transaction::begin();
    for (key, change) in [
        ("a", "CG.DEL a"),
        ("b", "CG.SET b v"),
        ("c", "CG.SETNULL c"),
        ("d", "CG.ADMIT d"),
        ("e", "CG.INVALIDATE TAGS e"),
    ] {
        client.call(change);
        client.call(format!("DEL {key}"));
        assert_eq!(
            transaction.load(&mut client, key, &format!("TAGS {key}")),
            0
        );
        expect(&mut client, format!("EXISTS {key}"), "0");
    }
    assert_eq!(transaction.load(&mut client, "other", "TAGS other"), 1);
    assert_eq!(Transaction::begin().load(&mut client, "a", "TAGS e"), 1);
}

#[test]
fn a_fill_that_is_too_old_answers_no_waiter_and_passes_its_lease_on() {
    let server = Server::start();
    let mut client = server.client();
    let transaction = Transaction::begin();
    client.call("CG.DEL k");
    let old = lease(&mut client, "k");
    let [mut first, mut second] = [park(&server, "k"), park(&server, "k")];
    let age = transaction.age();
    expect(&mut client, format!("CG.FILLNULL k {old} AGE {age}"), "0");
    let new = token(&first.read(), "load");
    expect(&mut client, format!("CG.FILL k {new} new"), "1");
    assert_eq!(second.read().to_string(), "[hit, new, nil]");
}

#[test]
fn of_two_racing_sets_the_later_one_deletes_the_key() {
    let server = Server::start();
    let mut client = server.client();
    let transaction = Transaction::begin();
    for late in ["CG.SET k older", "CG.SETNULL k"] {
        client.ok("CG.SET k newer");
        client.ok(format!("{late} AGE {}", transaction.age()));
        expect(&mut client, "EXISTS k", "0");
    }
    client.ok(format!("CG.SET k alone AGE {}", Transaction::begin().age()));
    expect(&mut client, "GET k", "alone");
    refuse(&mut client, "CG.SET k v AGE -1", "AGE");
}

#[test]
fn a_flush_a_promotion_and_the_time_before_the_start_count_as_changes() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.SET k v AGE 3600000");
    expect(&mut client, "EXISTS k", "0");
    for changes in [
        &["FLUSHDB"][..],
        &["REPLICAOF 127.0.0.1 0", "REPLICAOF NO ONE"],
    ] {
        let transaction = Transaction::begin();
        changes.iter().for_each(|change| client.ok(change));
        assert_eq!(transaction.load(&mut client, "fresh", ""), 0);
    }
}

#[test]
fn a_change_on_the_node_that_had_the_slot_before_still_counts() {
    let cluster = Cluster::start(Server::builder());
    let from = cluster.owner("k");
    let to = (from + 1) % 3;
    let transaction = Transaction::begin();
    cluster.call("CG.DEL k");
    cluster.move_slot(cluster.slot("k"), from, to);
    let mut client = cluster.nodes[to].client();
    assert_eq!(transaction.load(&mut client, "k", ""), 0);
    wait_until("a later transaction's load is stored", || {
        assert_eq!(transaction.load(&mut client, "k", ""), 0);
        Transaction::begin().load(&mut client, "k", "") == 1
    });
}

#[test]
fn a_write_that_began_just_after_a_change_is_stored() {
    let server = Server::start();
    let mut client = server.client();
    Transaction::begin();
    for change in ["CG.SET k a", "CG.DEL k", "CG.INVALIDATE TAGS t"].repeat(50) {
        client.call(change);
        client.ok("CG.SET k b AGE 0.001 TAGS t");
        expect(&mut client, "GET k", "b");
    }
    refuse(&mut client, "CG.SET k v AGE 0.0001", "three decimals");
}

#[test]
fn a_fence_stops_a_write_as_a_tag_does_and_is_not_stored() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET * MARKERS no");
    let transaction = Transaction::begin();
    let token = lease(&mut client, "loading");
    client.ok("CG.INVALIDATE TAGS cleared");
    expect(
        &mut client,
        format!("CG.FILL loading {token} v FENCE cleared"),
        "0",
    );
    for tag in ["cleared", "other"] {
        client.ok(format!(
            "CG.SET {tag} v AGE {} FENCE {tag}",
            transaction.age()
        ));
    }
    client.ok("CG.INVALIDATE TAGS other");
    expect(&mut client, "MGET cleared other", "[nil, v]");
}

#[test]
fn sets_of_what_was_only_loaded_do_not_outdate_each_other() {
    let server = Server::start();
    let mut client = server.client();
    let transaction = Transaction::begin();
    for write in ["CG.SETNULL k", "CG.SET k a", "CG.SET k b"] {
        client.ok(format!("{write} AGE {} LOADED", transaction.age()));
    }
    expect(&mut client, "GET k", "b");
    client.call("CG.DEL k");
    client.ok(format!("CG.SET k old AGE {} LOADED", transaction.age()));
    expect(&mut client, "EXISTS k", "0");
}
