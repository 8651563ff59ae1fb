//! `CG.STATS` and `INFO cacheguard`.

use std::time::{Duration, Instant};

use cacheguard_harness::{Client, Reply, Server, wait_until};

use super::read_times;
use crate::support::{expect, lease, park, refuse, stat, status, token};

/// The counters and gauges that are not 0.
fn counts(client: &mut Client, prefix: &str) -> String {
    let pairs = client.call(format!("CG.STATS {prefix}")).pairs();
    let counts = pairs.iter().filter_map(|(name, value)| match value {
        Reply::Int(count @ 1..) if !name.text().contains("_ms_") => Some(format!("{name}={count}")),
        _ => None,
    });
    counts.collect::<Vec<_>>().join(" ")
}

#[test]
fn a_new_server_has_every_field_and_nothing_to_report() {
    let server = Server::start();
    let expected = "{hit: 0, stale: 0, refresh: 0, load: 0, null: 0, busy: 0, failed: 0, \
        reject: 0, fills: 0, fills_refused: 0, leases_lapsed: 0, gate_open: 0, false_rejects: 0, \
        would_reject: 0, loads_failed: 0, shed: 0, overflows: 0, passes: 0, unleased: 0, over_ceiling: 0, \
        at_limit_ms: 0, loads: 0, waiters: 0, places: 0, \
        max_places: 0, level: normal, load_ms_p50: nil, load_ms_p90: nil, \
        load_ms_p99: nil, hit_rate: nil, null_ratio: nil, baseline_hit_rate: nil, \
        baseline_null_ratio: nil, ceiling: nil}";
    let totals = expected.replace(
        "ceiling: nil",
        "invalidations: 0, tagged_values: 0, unconfirmed: 0, inboxes: 0, local_copies: 0, \
        followers: 0, followers_behind: 0, follow_lag_ms: 0, follow_changes: 0, follow_gaps: 0, \
        slowest_follower: nil, ceiling: nil",
    );
    expect(&mut server.resp3_client(), "CG.STATS", &totals);
    expect(&mut server.resp3_client(), "CG.STATS *", expected);
    for empty in ["CG.HOT", "CG.SUSPECTS", "CG.BANS"] {
        expect(&mut server.client(), empty, "[]");
    }
}

#[test]
fn each_answer_is_counted_under_its_own_name() {
    let server = Server::start();
    let client = &mut server.client();
    client.ok("CG.POLICY SET p: STALE 1h IDRULE int LEASE 1h BACKOFF 5s");
    client.ok("SET p:1 fresh");
    client.ok("SET p:2 old EX 3000");
    client.ok("CG.SETNULL p:3 EX 300");
    read_times(client, "p:1", 2);
    read_times(client, "p:2", 4);
    read_times(client, "p:3", 5);
    read_times(client, "p:x", 6);
    let token = lease(client, "p:4");
    read_times(client, "p:4", 7);
    client.pipeline([format!("CG.FAIL p:4 {token}"), "CG.GET p:4".into()]);
    client.pipeline(["GET p:1".into(), "CG.PEEK p:1".into()]);
    assert_eq!(
        counts(client, "p:"),
        "hit=2 stale=3 refresh=1 load=1 null=5 busy=7 failed=1 reject=6 loads_failed=1 loads=1"
    );
}

#[test]
fn fills_lapses_open_gates_and_dry_runs_are_counted() {
    let server = Server::start();
    let client = &mut server.client();
    client.ok("CG.POLICY SET p: IDRULE int ALLOW absent-list ENFORCE no");
    let slow = token(&client.call("CG.GET p:x LEASE 1"), "load");
    wait_until("the lease lapses", || stat(client, "leases_lapsed") == 1);
    expect(client, format!("CG.FILL p:x {slow} v"), "1");
    expect(client, format!("CG.FILL p:x {slow} v"), "0");
    assert_eq!(
        counts(client, "p:"),
        "load=1 fills=1 fills_refused=1 leases_lapsed=1 gate_open=1 would_reject=1"
    );
}

#[test]
fn a_parked_reader_counts_once_as_what_it_finally_got() {
    let server = Server::start();
    let client = &mut server.client();
    let token = lease(client, "k");
    let mut readers = [park(&server, "k"), park(&server, "k")];
    assert_eq!(counts(client, ""), "load=1 loads=1 waiters=2");
    expect(client, format!("CG.FILL k {token} v"), "1");
    for reader in &mut readers {
        assert_eq!(status(&reader.read()), "hit");
    }
    assert_eq!(counts(client, ""), "hit=2 load=1 fills=1");
}

#[test]
fn a_key_counts_under_its_longest_prefix_and_totals_outlive_policies() {
    let server = Server::start();
    let client = &mut server.client();
    client.ok("CG.POLICY SET a: TTL 1m");
    client.ok("CG.POLICY SET a:b: TTL 1m");
    client.ok("MSET a:1 v a:b:1 v other v");
    for (key, times) in [("a:1", 1), ("a:b:1", 2), ("other", 4)] {
        read_times(client, key, times);
    }
    let hits = ["a:", "a:b:*", "*", ""].map(|prefix| counts(client, prefix));
    assert_eq!(hits, ["hit=1", "hit=2", "hit=4", "hit=7"]);

    client.ok("CG.POLICY SET a: TTL 2m");
    expect(client, "CG.POLICY DEL a:b:", "1");
    client.ok("FLUSHALL");
    let hits = ["a:", "*", ""].map(|prefix| counts(client, prefix));
    assert_eq!(hits, ["hit=1", "hit=4", "hit=7"]);
    refuse(client, "CG.STATS a:b:", "a:b:");
}

#[test]
fn load_times_are_measured_from_token_to_fill() {
    let server = Server::start();
    let client = &mut server.client();
    let start = Instant::now();
    let token = lease(client, "k");
    // The load itself.
    std::thread::sleep(Duration::from_millis(64));
    expect(client, format!("CG.FILL k {token} v"), "1");
    let longest = start.elapsed().as_millis() as i64 + 1;
    for field in ["load_ms_p50", "load_ms_p90", "load_ms_p99"] {
        let ms = stat(client, field);
        assert!((60..=longest * 17 / 16).contains(&ms), "{field}: {ms}");
    }
}

#[test]
fn rates_are_doubles_in_resp3_and_text_in_resp2_and_info_has_the_same_totals() {
    let server = Server::builder()
        .config("cacheguard.alert-window 3600")
        .start();
    let client = &mut server.client();
    client.ok("SET k v");
    client.ok("CG.SETNULL gone EX 300");
    read_times(client, "k", 5);
    read_times(client, "gone", 2);
    lease(client, "cold");
    let typed = server.resp3_client().call("CG.STATS");
    assert_eq!(typed.field("hit_rate"), Reply::Double(0.625));
    assert_eq!(client.call("CG.STATS").field("null_ratio"), "0.25");

    for (name, value) in typed.pairs() {
        let expected = (value != Reply::Nil).then(|| value.to_string());
        assert_eq!(client.info(&format!("cacheguard_{name}")), expected);
    }
    let info = client.call("INFO cacheguard").text();
    for line in ["flights:1", "null_markers:1", "policies:0", "panics:0"] {
        assert!(info.contains(&format!("cacheguard_{line}\r\n")), "{info}");
    }
}

#[test]
fn bad_arguments_are_named() {
    let server = Server::start();
    let client = &mut server.client();
    for (command, cause) in [
        ("CG.STATS a b", "wrong number"),
        ("CG.STATS a*b", "a*b"),
        ("CG.HOT -1", "-1"),
        ("CG.HOT 1 2", "wrong number"),
        ("CG.SUSPECTS many", "many"),
        ("CG.BAN eve 60", "unit"),
        ("CG.BAN eve 0", "duration"),
        ("CG.BAN eve 99999999999999999999d", "at most"),
        ("CG.GET k CALLER", "CALLER"),
        ("CG.POLICY SET p: HOT 0", "HOT"),
        ("CG.POLICY SET p: CAMPAIGN 9..1", "CAMPAIGN"),
    ] {
        refuse(client, command, cause);
    }
    expect(client, "CG.BANS", "[]");
    expect(client, format!("CG.HOT {}", u64::MAX), "[]");
    assert_eq!(counts(client, ""), "");
}
