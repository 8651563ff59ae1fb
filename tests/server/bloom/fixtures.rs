//! Files in each format version, written by Redis 7.0. They must load for ever: never rewrite them.
//!
//! Those of version 1 hold the key `ids`, the committed Bloom list of 0 to 299 (rate 1e-6, first
//! capacity 50), with a bitmap being built beside it that has 290 to 299.
//!
//! Those of version 2 hold three committed lists of 0 to 299: the bitmap `exact`, the bitmap
//! `offered` that was offered a larger integer than it can hold, and the Bloom list `marked` that
//! has the mark of a snapshot.

use super::*;

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!(
        "{}/tests/fixtures/{name}",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap()
}

/// A line for each piece: its cursor, a space, and its bytes in hex.
fn pieces() -> Vec<(i64, Vec<u8>)> {
    let piece = |line: &str| {
        let (cursor, hex) = line.split_once(' ').unwrap();
        let bytes = (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
        (cursor.parse().unwrap(), bytes.collect())
    };
    String::from_utf8(fixture("filter-v1.scandump"))
        .unwrap()
        .lines()
        .map(piece)
        .collect()
}

fn assert_holds_the_list(client: &mut Client) {
    assert_eq!(scandump(client, "ids"), pieces());
    assert!(has_all(client, "ids", 0..300) && rejects(client, "ids"));
    assert_eq!(
        bulk(client, "CG.BF.BULKEXISTS", "ids", 300..400).bytes(),
        [b'0'; 100]
    );

    // Version 1 does not say whether the bitmap was offered an id that it cannot hold.
    let token = u64::from_le_bytes(pieces()[0].1[6..14].try_into().unwrap());
    client.ok(format!("CG.BF.COMMIT ids {token:x}"));
    assert!(rejects(client, "ids") && !rejects_large(client, "ids"));
}

#[test]
fn an_rdb_file_loads() {
    let server = Server::builder()
        .config("cacheguard.trust-snapshots yes")
        .file("dump.rdb", fixture("filter-v1.rdb"))
        .start();
    assert_holds_the_list(&mut server.client());
}

#[test]
fn an_aof_loads_both_as_it_was_logged_and_rewritten() {
    for name in ["filter-v1.aof", "filter-v1-rewritten.aof"] {
        let server = Server::builder()
            .config("appendonly yes")
            .file("appendonly.aof", fixture(name))
            .start();
        assert_holds_the_list(&mut server.client());
    }
}

#[test]
fn a_dump_payload_loads() {
    let (_server, mut client) = start();
    assert_eq!(
        restore(&mut client, "ids", &fixture("filter-v1.dump")),
        "OK"
    );
    assert_holds_the_list(&mut client);
}

#[test]
fn a_scandump_loads() {
    let (_server, mut client) = start();
    load(&mut client, "ids", &pieces());
    assert_holds_the_list(&mut client);
}

#[test]
fn version_2_loads_from_an_rdb_file_and_an_aof() {
    for (config, file, name) in [
        (
            "cacheguard.trust-snapshots yes",
            "dump.rdb",
            "filter-v2.rdb",
        ),
        ("appendonly yes", "appendonly.aof", "filter-v2.aof"),
    ] {
        let server = Server::builder()
            .config(config)
            .file(file, fixture(name))
            .start();
        let client = &mut server.client();
        for (list, rejected) in [
            ("exact", [true, true]),
            ("offered", [true, false]),
            ("marked", [false, false]),
        ] {
            assert!(has_all(client, list, 0..300) && !has_all(client, list, 300..301));
            assert_eq!(
                [rejects(client, list), rejects_large(client, list)],
                rejected,
                "{name} {list}"
            );
        }
    }
}
