//! `CG.HOT`, and the longer TTLs of hot keys and campaigns.

use cacheguard_harness::{Client, Reply, Server};

use super::{expect_no_growth, ranking, read_times, reads};
use crate::support::{expect, expect_life, lease, server_time, token};

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;
/// Enough reads of `p:1` to turn it hot.
const HEAT: &str = "CG.MGET p:1 p:1 p:1";

fn with_hot_ttl(fields: &str) -> (Server, Client) {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET p: TTL 1m JITTER 0 HOT 3 HOTTTL 1h");
    if !fields.is_empty() {
        client.ok(format!("CG.POLICY SET p: {fields}"));
    }
    (server, client)
}

fn expiry(client: &mut Client) -> i64 {
    client.call("PEXPIRETIME p:1").int()
}

#[test]
fn the_most_read_keys_are_listed_in_order_whatever_their_bytes() {
    let server = Server::start();
    let client = &mut server.client();
    let long = [b'x'; 5000];
    for key in [&b"\0\xff\r\n"[..], b"", &long, b"k"] {
        client.call_args(&[b"SET", key, b"v"]);
    }
    client.ok("MULTI");
    client.call_args(&reads(&[(b"\0\xff\r\n", 20), (b"", 30), (&long, 10)]));
    client.call(format!("CG.MGET{}", " k".repeat(5)));
    client.call("CG.HOT 3");
    let cut = [&long[..125], b"..."].concat();
    assert_eq!(
        ranking(&client.call("EXEC").items()[2]),
        [(vec![], 30), (b"\0\xff\r\n".to_vec(), 20), (cut, 10)]
    );
}

#[test]
fn a_flood_of_keys_takes_no_memory_and_does_not_hide_a_hot_one() {
    let server = Server::start();
    // The list rejects every id, so the flood leaves no markers or flights.
    let client = &mut server.client();
    let build = client.call("CG.BF.BEGIN ids BITMAP").text();
    client.ok(format!("CG.BF.COMMIT ids {build}"));
    client.ok("CG.POLICY SET * ALLOW ids");
    expect_no_growth(&server, |client, round| {
        let batch = |n| (0..19).map(move |i| format!(" {round}-{n}-{i:0100}"));
        client.pipeline((0..500).map(|n| format!("CG.MGET star{}", String::from_iter(batch(n)))));
    });
    let client = &mut server.client();
    let hot = ranking(&client.call("CG.HOT 1000000"));
    assert_eq!(hot[0].0, b"star");
    assert!(hot.len() <= 1024, "{}", hot.len());
    assert_eq!(client.call("CG.HOT").items().len(), 10);
}

#[test]
fn a_value_is_extended_once_when_it_turns_hot_and_replicas_get_the_same_time() {
    let (primary, mut client) = with_hot_ttl("JITTER 10% STALE 5m");
    let client = &mut client;
    let replica = primary.replica(Server::builder());
    client.ok("SET p:1 v EX 600");
    client.ok("SET p:2 v EX 600");
    let changes = client.info_int("rdb_changes_since_last_save");
    read_times(client, "p:2", 2);
    expect_life(client, HEAT, "p:1", HOUR + 5 * MINUTE, HOUR + 11 * MINUTE);
    let extended = expiry(client);
    read_times(client, "p:1", 200);
    assert_eq!(expiry(client), extended);
    assert_eq!(client.info_int("rdb_changes_since_last_save"), changes + 1);
    primary.assert_mirrored_by(&replica);
}

#[test]
fn hotttl_never_removes_the_expiry_on_replicas_and_in_the_aof_too() {
    let mut primary = Server::builder()
        .config("appendonly yes\nappendfsync always")
        .config("cacheguard.policies \"p: HOT 3 HOTTTL never\"")
        .start();
    let replica = primary.replica(Server::builder());
    let client = &mut primary.client();
    client.ok("SET p:1 v EX 600");
    client.call(HEAT);
    assert_eq!(expiry(client), -1);
    primary.assert_mirrored_by(&replica);
    primary.restart();
    assert_eq!(expiry(&mut primary.client()), -1);
}

#[test]
fn heat_never_shortens_a_life_nor_revives_what_should_end() {
    for setup in [
        &["SET p:1 v EX 86400"][..],
        &["SET p:1 v"],
        &["SET p:1 v", "CG.DEL p:1 SOFT"],
        &["CG.DEL p:1 HOLD 600000", "SET p:1 v EX 600"],
        &["CG.SETNULL p:1 EX 300"],
    ] {
        let (_server, mut client) = with_hot_ttl("STALE 5m");
        client.pipeline(setup.iter().map(|line| line.to_string()));
        let before = expiry(&mut client);
        assert_ne!(before, -2, "{setup:?}");
        client.call(HEAT);
        assert_eq!(expiry(&mut client), before, "{setup:?}");
    }
}

#[test]
fn the_extension_leaves_a_refresh_that_is_under_way_its_fill() {
    for hot_ttl in ["1h", "never"] {
        let (_server, mut client) = with_hot_ttl(&format!("HOTTTL {hot_ttl}"));
        let client = &mut client;
        client.ok("SET p:1 old EX 600");
        let before = expiry(client);
        let token = token(&client.call("CG.GET p:1 REFRESH"), "refresh");
        client.call(HEAT);
        assert_ne!(expiry(client), before);
        expect(client, format!("CG.FILL p:1 {token} new"), "1");
        expect(client, "GET p:1", "new");
    }
}

#[test]
fn the_extension_does_not_excuse_a_change_made_before_it() {
    let (_server, mut client) = with_hot_ttl("");
    let client = &mut client;
    client.ok("SET p:1 old EX 600");
    let token = token(&client.call("CG.GET p:1 REFRESH"), "refresh");
    client.ok("SET other new EX 600");
    client.ok("RENAME other p:1");
    expect_life(client, HEAT, "p:1", HOUR, HOUR);
    expect(client, format!("CG.FILL p:1 {token} outdated"), "0");
}

#[test]
fn the_extension_is_announced_like_any_expire() {
    let (server, mut client) = with_hot_ttl("");
    client.ok("SET p:1 v EX 600");
    client.ok("CONFIG SET notify-keyspace-events KA");
    let (mut listener, mut watcher) = (server.client(), server.client());
    listener.call("SUBSCRIBE __keyspace@0__:p:1");
    watcher.ok("WATCH p:1");
    client.call(HEAT);
    assert_eq!(listener.read().items()[2], "expire");
    watcher.ok("MULTI");
    assert_eq!(watcher.call("EXEC"), Reply::Nil);
}

#[test]
fn a_hot_key_is_filled_with_hotttl_unless_the_fill_gives_its_own() {
    // One read keeps a key this hot for eight seconds, however slow the machine.
    let (_server, mut client) = with_hot_ttl("HOT 1");
    let client = &mut client;
    for (key, options, life) in [("p:1", "", HOUR), ("p:2", "EX 120", 2 * MINUTE)] {
        let fill = format!("CG.FILL {key} {} v {options}", lease(client, key));
        expect_life(client, fill, key, life, life);
    }
    expect_life(client, "CG.SET p:3 v", "p:3", MINUTE, MINUTE);
    client.ok("SELECT 1");
    expect_life(client, "CG.SET p:1 v", "p:1", MINUTE, MINUTE);
}

#[test]
fn the_longest_of_ttl_hotttl_and_campaignttl_that_applies_wins() {
    let (_server, mut client) = with_hot_ttl("HOT 1");
    let client = &mut client;
    let now = server_time(client) / 1000;
    let span = |from: i64, until: i64| format!("{}..{}", now + from, now + until);
    for (campaign, ttl, cold, hot) in [
        (span(-600, 600), "10m", 10 * MINUTE, HOUR),
        (span(-600, 600), "2h", 2 * HOUR, 2 * HOUR),
        (span(-600, 600), "1s", MINUTE, HOUR),
        (span(-600, -300), "2h", MINUTE, HOUR),
        (span(300, 600), "2h", MINUTE, HOUR),
    ] {
        client.ok(format!(
            "CG.POLICY SET p: CAMPAIGN {campaign} CAMPAIGNTTL {ttl}"
        ));
        client.call(HEAT);
        expect_life(client, "CG.SET p:1 v", "p:1", hot, hot);
        expect_life(client, "CG.SET p:2 v", "p:2", cold, cold);
    }
}
