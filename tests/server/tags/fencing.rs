//! No fill from before an invalidation is stored after it.

use cacheguard_harness::Server;

use super::*;
use crate::support::*;
use crate::topology::numbered;

#[test]
fn a_fill_is_fenced_by_its_own_tags_and_by_when_its_token_was_granted() {
    let server = Server::start();
    let client = &mut server.client();
    for options in ["", "SOFT"] {
        client.ok("FLUSHALL");
        let [value, null, other] = ["value", "null", "other"].map(|key| lease(client, key));
        client.ok(format!("CG.INVALIDATE {options} TAGS a"));
        let later = lease(client, "later");
        expect(client, format!("CG.FILL value {value} v TAGS b a"), "0");
        expect(client, format!("CG.FILL value {value} v TAGS b"), "0");
        expect(client, format!("CG.FILLNULL null {null} TAGS a"), "0");
        expect(client, format!("CG.FILL other {other} v TAGS b"), "1");
        expect(client, format!("CG.FILL later {later} v TAGS a"), "1");
        expect(client, "TYPE value", "cg-marker");
        assert_eq!(stat(client, "loads"), 0);
        let again = lease(client, "value");
        expect(client, format!("CG.FILL value {again} v TAGS a"), "1");
    }
}

#[test]
fn a_fenced_fill_answers_only_earlier_waiters_and_none_waits_for_more_than_two_loads() {
    let server = Server::start();
    let client = &mut server.client();
    client.ok("CG.POLICY SET * MAXLOADS 1");
    let first = lease(client, "k");
    let [mut second, mut early] = ["k LEASE 600000", "k META"].map(|args| park(&server, args));
    client.ok("CG.INVALIDATE TAGS a");
    expect(client, format!("CG.FILL k {first} one TAGS a"), "0");
    let second = token(&second.read(), "load");

    client.ok("CG.INVALIDATE TAGS a");
    let [mut third, mut late] = ["k LEASE 600000", "k META"].map(|args| park(&server, args));
    expect(client, format!("CG.FILL k {second} two TAGS a"), "0");
    assert_eq!(early.read().to_string(), "[hit, two, nil, 0, [a]]");
    let third = token(&third.read(), "load");

    client.ok("CG.POLICY SET * TTL never");
    expect(client, format!("CG.FILL k {third} three TAGS a b"), "1");
    assert_eq!(late.read().to_string(), "[hit, three, nil, -1, [a, b]]");
}

#[test]
fn a_waiter_of_a_void_flight_gets_no_value_from_before_an_invalidation() {
    let server = Server::start();
    let client = &mut server.client();
    let old = lease(client, "k");
    client.ok("CG.INVALIDATE TAGS a");
    let mut waiter = park(&server, "k");
    expect(client, "CG.DEL k", "1");
    expect(client, format!("CG.FILL k {old} old TAGS a"), "0");
    token(&waiter.read(), "load");
}

#[test]
fn a_refresh_during_which_its_tag_is_invalidated_is_not_stored() {
    let server = Server::start();
    let client = &mut server.client();
    client.ok("CG.POLICY SET * STALE 1h");
    for (options, left) in [("", ASK), ("SOFT", "[ask, old, nil]")] {
        client.ok("CG.SET k old EX 1 JITTER 0 TAGS a");
        let token = token(&client.call("CG.GET k REFRESH LEASE 600000"), "refresh");
        client.ok(format!("CG.INVALIDATE {options} TAGS a"));
        expect(client, format!("CG.FILL k {token} outdated TAGS a"), "0");
        expect(client, "CG.READ k", left);
    }
}

#[test]
fn what_is_loaded_with_a_held_tag_is_fresh_only_until_the_hold_ends() {
    let server = Server::start();
    let client = &mut server.client();
    client.ok("CG.POLICY SET * TTL 1h NULLTTL 5m");
    client.ok("CG.INVALIDATE HOLD 120000 TAGS a");
    for (key, fill, tag, ttl) in [
        ("held", "CG.FILL held {} v", "a", 60..=120),
        ("null", "CG.FILLNULL null {}", "a", 60..=120),
        ("free", "CG.FILL free {} v", "b", 3500..=4000),
    ] {
        let fill = fill.replace("{}", &lease(client, key));
        expect(client, format!("{fill} TAGS {tag}"), "1");
        assert!(
            ttl.contains(&client.call(format!("TTL {key}")).int()),
            "{key}"
        );
    }
}

#[test]
fn a_full_record_forgets_no_fence_and_counts_what_it_refuses_in_doubt() {
    let server = Server::builder()
        .config("cacheguard.max-tracking-bytes 1mb")
        .start();
    let client = &mut server.client();
    let [fenced, doubted] = ["fenced", "doubted"].map(|key| lease(client, key));
    client.ok("CG.INVALIDATE TAGS first");
    for batch in ["a", "b", "c", "d", "e"] {
        let tags: String = numbered(&format!(" {batch}"), 10_000).collect();
        client.ok(format!("CG.INVALIDATE TAGS{tags}"));
    }
    expect(client, format!("CG.FILL fenced {fenced} v TAGS first"), "0");
    let innocent: String = numbered(" innocent", 50).collect();
    expect(
        client,
        format!("CG.FILL doubted {doubted} v TAGS{innocent}"),
        "0",
    );
    assert_eq!(stat(client, "overflows"), 2);
    let later = lease(client, "later");
    expect(
        client,
        format!("CG.FILL later {later} v TAGS first{innocent}"),
        "1",
    );
}

#[test]
fn holds_that_do_not_fit_do_not_make_other_values_expire_together() {
    let server = Server::builder()
        .config("cacheguard.max-tracking-bytes 1mb")
        .start();
    let client = &mut server.client();
    client.ok("CG.POLICY SET * TTL 1d");
    for batch in ["a", "b", "c", "d", "e"] {
        let tags: String = numbered(&format!(" {batch}"), 10_000).collect();
        client.ok(format!("CG.INVALIDATE HOLD 3600000 TAGS{tags}"));
    }
    let minutes = numbered("other", 200).map(|key| {
        let token = lease(client, &key);
        expect(client, format!("CG.FILL {key} {token} v TAGS {key}"), "1");
        client.call(format!("TTL {key}")).int() / 60
    });
    let held: std::collections::BTreeSet<i64> = minutes.filter(|left| *left <= 60).collect();
    assert!(
        held.len() > 20 && held.iter().all(|left| *left >= 28),
        "{held:?}"
    );
}
