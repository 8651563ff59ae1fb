//! Damaged payloads and random arguments.

use super::*;

fn rebuilding(client: &mut Client) {
    build(client, "ids", "0.01 4", 0..10);
    begin(client, "ids", "BITMAP");
    add(client, "ids", 0..20);
}

#[test]
fn a_damaged_restore_payload_is_an_error_or_the_same_filter() {
    let (_server, mut client) = start();
    rebuilding(&mut client);
    let digest = client.call("DEBUG DIGEST-VALUE ids");
    // The server's own checksum would stop every one of them before the module saw it.
    client.ok("DEBUG SET-SKIP-CHECKSUM-VALIDATION 1");
    client.ok("CONFIG SET rdbcompression no");
    let payload = client.call("DUMP ids").bytes().to_vec();
    // Before: the type and the module's id. After: the RDB version and the checksum.
    let (start, end) = (10, payload.len() - 10);
    let mut refused = 0;
    for at in start..end {
        let mut flipped = payload.clone();
        flipped[at] ^= 1 << (at % 6);
        for damaged in [flipped, [&payload[..at], &payload[end..]].concat()] {
            if restore(&mut client, "copy", &damaged) == "OK" {
                assert_eq!(client.call("DEBUG DIGEST-VALUE copy"), digest, "byte {at}");
            } else {
                refused += 1;
            }
        }
    }
    assert!(refused >= 2 * (end - start) - 4, "{refused}");

    let mut later_version = payload.clone();
    later_version[start - 1] += 1;
    restore(&mut client, "copy", &later_version).error();
    assert_eq!(restore(&mut client, "copy", &payload), "OK");
}

#[test]
fn a_damaged_chunk_is_an_error_and_leaves_the_gate_open() {
    let (_server, mut client) = start();
    rebuilding(&mut client);
    for piece in scandump(&mut client, "ids") {
        for at in 0..piece.1.len() {
            let mut flipped = piece.1.clone();
            flipped[at] ^= 0x10;
            for damaged in [flipped, piece.1[..at].to_vec()] {
                let reply = loadchunk(&mut client, "copy", &(piece.0, damaged));
                assert_eq!(reply.error(), "ERR received bad data");
            }
        }
        assert!(!rejects(&mut client, "copy"));
        load(&mut client, "copy", &[piece]);
    }
    assert!(rejects(&mut client, "copy"));
}

#[test]
fn random_commands_harm_neither_a_primary_nor_its_replica() {
    let primary = Server::builder()
        .config("cacheguard.max-filter-bytes 16kb")
        .start();
    let replica = primary.replica(Server::builder());
    let mut client = primary.client();
    let commands = [
        "RESERVE",
        "ADD",
        "MADD",
        "INSERT",
        "EXISTS",
        "MEXISTS",
        "INFO",
        "CARD",
        "SCANDUMP",
        "LOADCHUNK",
        "DEBUG",
        "BULKADD",
        "BULKEXISTS",
        "BEGIN",
        "COMMIT",
        "ABORT",
        "REPLAY",
    ];
    let words = "0|1|2|3|100|700|-1|0.01|0.5|1e-320|nan|inf|32768|1073741824|4294967295|9223372036854775807|\
        -9223372036854775808||\0|%s\r\n\u{100}|1\n2\n3\n|sixteen-byte-key|BITMAP|ITEMS|CAPACITY|ERROR|EXPANSION|\
        NONSCALING|NOCREATE|SIZE|ADD|BULKADD|BEGIN|RESERVE|NONOFFSET|SNAPSHOT";
    let words: Vec<&str> = words.split('|').collect();
    let mut rng = fastrand::Rng::with_seed(11);
    // A reply's token, or its cursor and chunk, is likely to be sent back.
    let (mut token, mut piece) = (Vec::new(), Vec::new());
    for _ in 0..20_000 {
        let (command, key) = (rng.choice(commands).unwrap(), format!("k{}", rng.u8(..4)));
        let mut args = vec![
            format!("CG.BF.{command}").into_bytes(),
            key.clone().into_bytes(),
        ];
        match command {
            "COMMIT" if rng.bool() => args.push(token.clone()),
            "LOADCHUNK" if rng.bool() => args.extend(piece.clone()),
            _ => args.extend(
                (0..rng.usize(..7).min(rng.usize(..7)))
                    .map(|_| rng.choice(&words).unwrap().as_bytes().to_vec()),
            ),
        }
        match (command, client.call_args(&args)) {
            ("BEGIN", Reply::Bulk(new)) => token = new,
            ("SCANDUMP", Reply::Array(pair)) => {
                piece = vec![pair[0].to_string().into(), pair[1].bytes().to_vec()]
            }
            _ => {}
        }
        if rng.u8(..100) == 0 {
            primary.wait_for_replica(&replica);
            assert_eq!(
                client.call("DEBUG DIGEST"),
                replica.client().call("DEBUG DIGEST")
            );
            client.call(format!("DEL {key}"));
        }
    }
    assert_eq!(client.info_int("cacheguard_panics"), 0);
    let before = primary.content();
    client.ok("DEBUG RELOAD");
    assert_eq!(primary.content(), before);
}

/// The most address space that the server has ever had, in KiB.
#[cfg(target_os = "linux")]
fn peak_address_space(server: &Server) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let (_, rest) = status.split_once("VmPeak:").unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
#[cfg(target_os = "linux")]
fn a_restore_payload_reserves_no_memory_for_chunks_that_it_lacks() {
    let (server, mut client) = start();
    client.ok("DEBUG SET-SKIP-CHECKSUM-VALIDATION 1");
    client.ok("CONFIG SET rdbcompression no");
    client.ok("CG.BF.RESERVE small 0.01 10");
    let small = scandump(&mut client, "small").remove(0).1;
    let payload = client.call("DUMP small").bytes().to_vec();
    let start = payload
        .windows(small.len())
        .position(|bytes| bytes == small)
        .unwrap();
    let end = start + small.len();

    let before = peak_address_space(&server);
    // 4 GiB, which most systems would grant, and 4 TiB.
    for lines in [1u32 << 22, u32::MAX] {
        let mut body = small[..small.len() - 8].to_vec();
        let shape = body.len() - 5;
        body[33..41].copy_from_slice(&(1u64 << 30).to_le_bytes());
        body[shape] = 16;
        body[shape + 1..].copy_from_slice(&lines.to_le_bytes());
        let header = cacheguard::filter::with_checksum(body);
        let valid = loadchunk(&mut client, "huge", &(1, header.clone()));
        assert!(valid.error().contains("max-filter-bytes"), "{valid}");
        // With no chunk, and with the small filter's.
        for rest in [&payload[payload.len() - 11..], &payload[end..]] {
            let reply = restore(
                &mut client,
                "huge",
                &[&payload[..start], &header, rest].concat(),
            );
            assert!(reply.error().contains("Bad data format"), "{reply}");
        }
    }
    assert!(peak_address_space(&server) - before < 1 << 20);
    assert!(!server.log().contains("cannot load a filter"));
}
