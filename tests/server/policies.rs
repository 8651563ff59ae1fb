//! Policies and settings: inheritance, validation, and surviving a restart.

use cacheguard_harness::{Reply, Server, module_path};

use crate::support::*;

#[test]
fn the_defaults_are_those_of_the_manual() {
    let server = Server::start();
    let defaults = "{ttl: 5m, jitter: 10%, stale: 0, ahead: auto, nullttl: 30s, lease: 5s, backoff: 100ms, maxloads: 0, \
        pool: nil, maxwait: 0, drain: 10s, markers: yes, idrule: any, allow: nil, idfield: nil, audit: 0, signed: no, enforce: yes, hot: 100, \
        hotttl: nil, campaign: nil, campaignttl: nil, plain: no, plainwait: 900ms, absent: nil}";
    expect(
        &mut server.resp3_client(),
        "CG.POLICY GET anything",
        defaults,
    );
    let settings = server.client().call("CONFIG GET cacheguard.*");
    assert_eq!(settings.pairs().len(), 11, "{settings}");
    for (name, value) in [
        ("max-null-ttl", "300"),
        ("max-null-markers", "1000000"),
        ("max-flights", "100000"),
        ("max-tracking-bytes", "0"),
        ("max-filter-bytes", "524288000"),
        ("alert-window", "10"),
        ("bf-aliases", "no"),
        ("trust-snapshots", "no"),
        ("trust-failovers", "no"),
        ("plain-commands", "yes"),
        ("policies", ""),
    ] {
        assert_eq!(settings.field(&format!("cacheguard.{name}")), value);
    }
}

#[test]
fn each_field_comes_from_the_longest_prefix_that_sets_it() {
    let server = Server::start();
    let mut client = server.client();
    for policy in [
        "* JITTER 0 TTL 1m",
        "p:* TTL 2m STALE 1m",
        "p:hot: ttl 3m",
        "p: LEASE 1s",
    ] {
        client.ok(format!("CG.POLICY SET {policy}"));
    }
    expect(&mut client, "CG.POLICY LIST", "[*, p:, p:hot:]");
    for (key, life) in [("p", 60_000), ("p:ho", 180_000), ("p:hot:1", 240_000)] {
        expect_life(&mut client, format!("CG.SET {key} v"), key, life, life);
    }
    let fields = client.call("CG.POLICY GET p:hot:*");
    assert_eq!(
        ["ttl", "stale", "lease", "jitter"].map(|name| fields.field(name).text()),
        ["3m", "1m", "1s", "0"]
    );
    expect(&mut client, "CG.POLICY DEL p: STALE lease DRAIN", "2");
    expect(&mut client, "CG.POLICY DEL p:hot: TTL", "1");
    expect(&mut client, "CG.POLICY DEL *", "1");
    expect(&mut client, "CG.POLICY DEL *", "0");
    expect(
        &mut client,
        "CONFIG GET cacheguard.policies",
        "[cacheguard.policies, p: TTL 2m]",
    );
}

#[test]
fn what_get_gives_set_accepts() {
    let server = Server::builder().config("cacheguard.secret s").start();
    let mut client = server.client();
    client.ok("CG.POLICY SET a POOL db MAXLOADS 3 TTL never JITTER 2.5% STALE 90s AHEAD 0 IDRULE 1..99 ALLOW ids:{} IDFIELD -1 SIGNED yes HOTTTL 1d CAMPAIGN 1..2 CAMPAIGNTTL never ABSENT *");
    let fields = client.call("CG.POLICY GET a");
    let words: Vec<String> = fields.items().iter().map(Reply::text).collect();
    client.ok(format!("CG.POLICY SET b {}", words.join(" ")));
    assert_eq!(client.call("CG.POLICY GET b"), fields);
}

#[test]
fn a_bad_policy_is_named_and_changes_nothing_whichever_way_it_comes() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET p: TTL 1m");
    for (bad, cause) in [
        ("TTL 0", "TTL"),
        ("NULLTTL 0s", "NULLTTL"),
        ("LEASE 0", "LEASE"),
        ("TTL 30", "unit"),
        ("TTL 5M", "months"),
        ("JITTER 30", "JITTER"),
        ("NULLTTL 6m", "max-null-ttl"),
        ("SIGNED yes", "cacheguard.secret"),
        ("MARKERS maybe", "yes or no"),
        ("MAXLOADS -1", "MAXLOADS"),
        ("HOT 0", "HOT"),
        ("IDRULE 9..1", "IDRULE"),
        ("IDFIELD 0", "IDFIELD"),
        ("ALLOW {a}{}", "ALLOW"),
        ("CAMPAIGN 1700000000000..1800000000000", "Unix seconds"),
        ("COLOUR red", "COLOUR"),
        ("DRAIN", "DRAIN needs a value"),
    ] {
        let text = format!("p: STALE 1m {bad}");
        refuse(&mut client, format!("CG.POLICY SET {text}"), cause);
        for command in [
            &["CONFIG", "SET", "cacheguard.policies", &text][..],
            &["CG.POLICY", "CHECK", &text],
        ] {
            assert!(
                client.call_args(command).error().contains(cause),
                "{command:?}"
            );
        }
        expect(
            &mut client,
            "CONFIG GET cacheguard.policies",
            "[cacheguard.policies, p: TTL 1m]",
        );
    }
    for prefix in ["a*b", "a?", "a[bc]", "a**"] {
        refuse(
            &mut client,
            format!("CG.POLICY SET {prefix} TTL 1m"),
            "wildcard",
        );
    }
    refuse(&mut client, "CG.POLICY DEL p: TTL COLOUR", "COLOUR");
    assert_eq!(client.call("CG.POLICY GET p:").field("ttl"), "1m");
}

#[test]
fn a_setting_that_a_policy_relies_on_cannot_be_taken_away() {
    let server = Server::start();
    let mut client = server.client();
    let together = [
        "CONFIG",
        "SET",
        "cacheguard.policies",
        "p: SIGNED yes NULLTTL 1h",
        "cacheguard.secret",
        "s",
        "cacheguard.max-null-ttl",
        "3600",
    ];
    assert_eq!(client.call_args(&together), "OK");
    assert!(
        client
            .call_args(&["CONFIG", "SET", "cacheguard.secret", ""])
            .error()
            .contains("'p:'")
    );
    refuse(&mut client, "CONFIG SET cacheguard.max-null-ttl 60", "'p:'");
    refuse(
        &mut client,
        "CONFIG SET cacheguard.bf-aliases yes",
        "immutable",
    );
    client.ok("CONFIG REWRITE");
    let mut server = server;
    server.restart();
    assert_eq!(
        server.client().call("CG.POLICY GET p:").field("nullttl"),
        "1h"
    );
}

#[test]
fn policies_survive_a_rewrite_and_a_restart_whatever_bytes_they_hold() {
    let mut server = Server::start();
    let mut client = server.client();
    let every_byte: Vec<u8> = (0..=255).filter(|byte| !b"*?[".contains(byte)).collect();
    for prefix in [
        &every_byte[..],
        b"a b; TTL 1s",
        b"\"",
        b"'",
        b"\\x41",
        b"\xef\xbb\xbf",
        b"TTL",
        b"",
    ] {
        assert_eq!(
            client.call_args(&[
                b"CG.POLICY",
                &b"SET"[..],
                prefix,
                b"TTL",
                b"7m",
                b"ALLOW",
                b"a; \"\n\0"
            ]),
            "OK"
        );
    }
    let snapshot = |server: &Server| {
        let mut client = server.client();
        let fields = client.call_args(&[b"CG.POLICY", &b"GET"[..], &every_byte]);
        (
            client.call("CG.POLICY LIST"),
            fields,
            client.info("cacheguard_policies_digest").unwrap(),
        )
    };
    let before = snapshot(&server);
    assert_eq!(before.0.items().len(), 8);
    client.ok("CONFIG REWRITE");
    server.restart();
    assert_eq!(snapshot(&server), before);
    server.client().ok("CG.POLICY SET TTL TTL 8m");
    assert_ne!(snapshot(&server).2, before.2);
}

#[test]
fn a_bad_line_in_the_configuration_stops_the_start_and_says_why() {
    for (line, cause) in [
        ("cacheguard.policies \"p: TTL soon\"", "invalid TTL 'soon'"),
        ("cacheguard.policies \"p: SIGNED yes\"", "cacheguard.secret"),
    ] {
        let log = Server::builder().config(line).try_start().err().unwrap();
        assert!(log.contains(cause), "{log}");
    }
}

#[test]
fn the_module_loads_into_a_running_server_once_and_stays() {
    let server = Server::builder().without_module().start();
    let mut client = server.client();
    let path = module_path().to_str().unwrap();
    client
        .call_args(&["MODULE", "LOAD", path, "surplus"])
        .error();
    assert!(server.log().contains("takes no arguments"));
    client
        .call_args(&[
            "MODULE",
            "LOADEX",
            path,
            "CONFIG",
            "cacheguard.policies",
            "p: SIGNED yes",
        ])
        .error();
    assert_eq!(
        client.call_args(&[
            "MODULE",
            "LOADEX",
            path,
            "CONFIG",
            "cacheguard.policies",
            "p: TTL 1h"
        ]),
        "OK"
    );
    let token = lease(&mut client, "p:1");
    client.call_args(&["MODULE", "LOAD", path]).error();
    client.call("MODULE UNLOAD cacheguard").error();
    expect_life(
        &mut client,
        format!("CG.FILL p:1 {token} v"),
        "p:1",
        3_600_000,
        3_960_000,
    );
}
