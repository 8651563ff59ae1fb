//! Damaged payloads and bus messages do no harm.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use cacheguard_harness::{Reply, Server, wait_until};

use super::*;
use crate::support::*;

#[test]
fn a_damaged_payload_is_refused_or_is_a_sound_value() {
    let server = Server::start();
    let client = &mut server.client();
    client.ok("DEBUG SET-SKIP-CHECKSUM-VALIDATION 1");
    client.ok("CONFIG SET rdbcompression no");
    client.ok("CG.SET k value TAGS one two");
    let dump = client.call("DUMP k").bytes().to_vec();
    let (body, footer) = dump.split_at(dump.len() - 10);
    // The first ten bytes name the type, which is the server's to check. A cut in the last few
    // leaves a sound payload, since the server reads on into its footer.
    for len in 10..body.len() - "value".len() - 2 {
        let cut = [&body[..len], footer].concat();
        assert!(
            matches!(restore(client, "k", &cut), Reply::Error(_)),
            "{len}"
        );
    }
    let mut refused = 0;
    for (at, bits) in (10..body.len()).flat_map(|at| [1, 0x10, 0xff].map(|bits| (at, bits))) {
        let mut damaged = dump.clone();
        damaged[at] ^= bits;
        refused += usize::from(restore(client, "k", &damaged) != "OK");
        status(&client.call("CG.READ k META"));
    }
    assert!(refused > 50, "{refused}");
    client.call("DEL k");
    assert_eq!(stat(client, "tagged_values"), 0);
}

/// The header of a packet on the cluster bus, and where in it the length, type and sender stand.
const HEADER_BYTES: usize = 2256;
const LENGTH_AT: usize = 4;
const TYPE_AT: usize = 12;
const MODULE_PACKET: u16 = 9;

/// A packet that the node itself sent, to be sent back with a module's message in it.
fn packet_from(server: &Server) -> Vec<u8> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    (server.client()).ok(format!("CLUSTER MEET 127.0.0.1 1 {port}"));
    let mut header = vec![0; HEADER_BYTES];
    listener
        .accept()
        .unwrap()
        .0
        .read_exact(&mut header)
        .unwrap();
    header
}

fn with_message(header: &[u8], payload: &[u8]) -> Vec<u8> {
    let len = (payload.len() as u32).to_be_bytes();
    let mut packet = [header, &[0; 8], &len, &[167], payload].concat();
    let total = (packet.len() as u32).to_be_bytes();
    packet[LENGTH_AT..LENGTH_AT + 4].copy_from_slice(&total);
    packet[TYPE_AT..TYPE_AT + 2].copy_from_slice(&MODULE_PACKET.to_be_bytes());
    packet
}

#[test]
fn damaged_bus_messages_are_ignored_and_a_closure_without_its_call_ends_by_itself() {
    let cluster = cacheguard_harness::Cluster::start(Server::builder());
    let header = packet_from(&cluster.nodes[1]);
    let client = &mut cluster.nodes[0].client();
    client.ok("CG.SET {b}kept v TAGS k");
    client.ok("CG.SET {b}gone v TAGS g");
    let close = |tag: u8| [b"cgd1\x01", &[7; 16][..], &[0; 9], b"\x01\0\x01\0", &[tag]].concat();

    let sound = close(b'k');
    let mut payloads: Vec<Vec<u8>> = (0..sound.len()).map(|len| sound[..len].to_vec()).collect();
    payloads.push([&sound[..], b"\x09"].concat());
    payloads.push([b"cgd2", &sound[4..]].concat());
    payloads.push([b"cgd1\x02", &[0xff; 24][..], b"\x04", &[0; 24]].concat());
    let mut rng = fastrand::Rng::with_seed(1);
    for len in 0..200 {
        payloads.push(
            b"cgd1"
                .iter()
                .copied()
                .chain((0..len).map(|_| rng.u8(..5)))
                .collect(),
        );
    }
    payloads.push(close(b'g'));
    let bus = client.call("CONFIG GET cluster-port").field("cluster-port");
    let mut link = TcpStream::connect(format!("127.0.0.1:{bus}")).unwrap();
    for payload in &payloads {
        link.write_all(&with_message(&header, payload)).unwrap();
    }

    wait_for_tagged_values(client, 1);
    expect(client, "CG.READ {b}kept", "v");
    wait_until("the tag opens again", || {
        client.ok("CG.SET {b}gone new TAGS g");
        client.call("CG.PEEK {b}gone") == "new"
    });
}
