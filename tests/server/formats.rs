//! What earlier versions have saved must still load, and what is damaged must not.

use cacheguard_harness::{Client, Reply, Server};

use crate::conversation::Conversation;
use crate::support::*;
use crate::topology::rewrite_aof;

const RDB: &[u8] = include_bytes!("../fixtures/markers-v1.rdb");
const AOF: &[u8] = include_bytes!("../fixtures/markers-v1.aof");
const SETTINGS: &str = include_str!("../fixtures/settings-v1.conf");

/// The start of a `DUMP`: a module's value, and the type `cg-marker`, whose last ten bits are the
/// format.
const HEADER: &[u8] = b"\x07\x81\x72\x0f\xa6\x6a\xb9\x1e\xac\x01";
/// The server's version number and checksum end a `DUMP`.
const FOOTER_BYTES: usize = 10;

/// The `DUMP` of a marker with this code, less its footer.
fn payload(code: u64) -> Vec<u8> {
    let number = match u8::try_from(code) {
        Ok(small @ ..64) => vec![small],
        _ => [&[0x81][..], &code.to_be_bytes()].concat(),
    };
    [HEADER, b"\x02", &number, b"\x00"].concat()
}

/// The checksum would hide any damage from the module, so these servers ignore it.
fn trusting_client(server: &Server) -> Client {
    let mut client = server.client();
    client.ok("DEBUG SET-SKIP-CHECKSUM-VALIDATION 1");
    client
}

fn restore(client: &mut Client, key: &str, payload: &[u8]) -> Reply {
    let dump = [payload, b"\x0a\0\0\0\0\0\0\0\0\0"].concat();
    client.call_args(&[b"RESTORE", key.as_bytes(), b"0", &dump, b"REPLACE"])
}

#[track_caller]
fn assert_holds_the_fixture(server: &Server) {
    let mut client = server.client();
    for (key, code, expiry) in [
        ("absent", 1, "4102444800000"),
        ("loading", 1234567890123456789 * 2 + 2, "4102444800001"),
        ("lowest", 2, "-1"),
        ("highest", 1 << 63, "-1"),
    ] {
        let dump = client.call(format!("DUMP {key}"));
        let dump = dump.bytes();
        assert_eq!(dump[..dump.len() - FOOTER_BYTES], payload(code), "{key}");
        expect(&mut client, format!("PEXPIRETIME {key}"), expiry);
    }
    assert_eq!(client.info_int("cacheguard_null_markers"), 1);
    expect(
        &mut client,
        "CG.MGET absent value",
        "[[null, nil, nil], [hit, v, nil]]",
    );
}

#[test]
fn markers_of_format_1_load_from_an_rdb_file() {
    let builder = Server::builder().config(TRUST_SNAPSHOTS);
    let server = builder.file("dump.rdb", RDB).start();
    assert_holds_the_fixture(&server);
    for key in ["loading", "lowest", "highest"] {
        lease(&mut server.client(), key);
    }
}

#[test]
fn markers_of_format_1_load_from_an_aof_and_are_rewritten_alike() {
    let mut server = Server::builder()
        .config("appendonly yes")
        .config("aof-use-rdb-preamble no")
        .file("appendonly.aof", AOF)
        .start();
    assert_holds_the_fixture(&server);
    rewrite_aof(&server);
    server.restart();
    assert_holds_the_fixture(&server);
}

#[test]
fn the_settings_of_version_1_load_and_survive_a_rewrite() {
    let mut server = Server::builder().config(SETTINGS).start();
    for _ in 0..2 {
        let mut client = server.client();
        for (name, value) in [
            ("max-null-ttl", "600"),
            ("max-null-markers", "5000"),
            ("max-flights", "2000"),
            ("max-filter-bytes", "67108864"),
            ("alert-window", "30"),
            ("bf-aliases", "no"),
            ("secret", "new old"),
        ] {
            let name = format!("cacheguard.{name}");
            assert_eq!(
                client.call(format!("CONFIG GET {name}")).field(&name),
                value
            );
        }
        expect(&mut client, "CG.POLICY LIST", r"[*, a b;\xff, product:]");
        let policy = client.call("CG.POLICY GET product:");
        let (_, fields) = SETTINGS.trim_end().rsplit_once("product: ").unwrap();
        let fields: Vec<&str> = fields.trim_end_matches('"').split(' ').collect();
        for field in fields.chunks(2) {
            assert_eq!(policy.field(&field[0].to_lowercase()), field[1]);
        }
        client.ok("CONFIG REWRITE");
        server.restart();
    }
}

#[test]
fn the_settings_of_version_2_load_and_survive_a_rewrite() {
    let settings = include_str!("../fixtures/settings-v2.conf");
    let mut server = Server::builder().config(settings).start();
    for _ in 0..2 {
        Conversation::over(server.client()).check(
            r"CONFIG GET cacheguard.max-tracking-bytes -> [_, 33554432]
            CONFIG GET cacheguard.trust-snapshots -> [_, yes]
            CG.POLICY GET product: .allow -> ids
            CG.POLICY GET product: .idfield -> 2
            CG.POLICY GET product:list: .allow -> nil
            CG.POLICY GET product:list: .idfield -> nil
            CG.POLICY GET product:list: .pool -> shop
            CG.POLICY GET product:list: .maxwait -> 250ms
            CG.POLICY GET user: .pool -> a b;\xff
            CG.STATS .max_places -> 28
            CONFIG REWRITE -> OK",
        );
        server.restart();
    }
}

#[test]
fn a_marker_of_a_later_format_stops_the_start_and_says_why() {
    let mut rdb = RDB.to_vec();
    let start = rdb.windows(9).position(|id| id == &HEADER[1..]).unwrap();
    rdb[start + 8] += 1;
    let refused = Server::builder().file("dump.rdb", rdb).try_start();
    let log = refused.err().unwrap();
    assert!(
        log.contains("marker of format 2: upgrade the module"),
        "{log}"
    );
}

#[test]
fn a_payload_that_is_no_marker_is_refused_and_changes_nothing() {
    let server = Server::start();
    let mut client = trusting_client(&server);
    client.ok("SET k v");
    let bodies: [&[u8]; 7] = [
        // Nothing; a string; a float; a double; an unknown opcode.
        b"\x00",
        b"\x05\x01x\x00",
        b"\x03\0\0\x80\x3f\x00",
        b"\x04\0\0\0\0\0\0\xf0\x3f\x00",
        b"\x09\x01\x00",
        // A null marker with more behind it, and one with no end.
        b"\x02\x01\x02\x01\x00",
        b"\x02\x01",
    ];
    let codes = [0, 3, 63, (1 << 63) + 1, (1 << 63) + 2, u64::MAX];
    let misshapen = bodies.map(|body| [HEADER, body].concat());
    for payload in misshapen.into_iter().chain(codes.map(payload)) {
        let reply = restore(&mut client, "k", &payload);
        assert!(reply.error().contains("Bad data format"), "{payload:?}");
    }
    expect(&mut client, "GET k", "v");
    assert_eq!(client.info_int("cacheguard_null_markers"), 0);
}

#[test]
fn whatever_the_damage_to_a_payload_the_server_lives_and_its_replica_agrees() {
    let primary = Server::start();
    let replica = primary.replica(Server::builder());
    trusting_client(&replica);
    let mut client = trusting_client(&primary);
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut taken, mut nulls) = (0, 0);
    for round in 0..1500 {
        let codes = [1, 2, rng.u64(1 << 40..1 << 62) * 2];
        let mut payload = payload(codes[round % 3]);
        // Mostly past the header, and never the first byte: the server's own types are its affair.
        let from = if rng.u8(..8) == 0 { 1 } else { HEADER.len() };
        let at = rng.usize(from..payload.len());
        match rng.u8(..5) {
            0 => payload.truncate(at),
            1 => payload.insert(at, rng.u8(..)),
            2 => drop(payload.remove(at)),
            3 => payload[at] = rng.u8(..),
            _ => payload[at] ^= 1 << rng.u8(..8),
        }
        let key = format!("k{round}");
        let restored = restore(&mut client, &key, &payload) == "OK";
        let kind = if restored { "cg-marker" } else { "none" };
        expect(&mut client, format!("TYPE {key}"), kind);
        if restored {
            taken += 1;
            nulls += i64::from(status(&client.call(format!("CG.GET {key}"))) == "null");
        }
    }
    assert!((50..1000).contains(&taken), "{taken}");
    assert_eq!(client.info_int("cacheguard_null_markers"), nulls);
    primary.assert_mirrored_by(&replica);
    client.ok("DEBUG RELOAD");
}
