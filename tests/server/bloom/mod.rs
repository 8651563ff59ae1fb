//! `CG.BF.*`, and the gate that asks the lists.

mod bitmaps;
mod cluster;
mod contract;
mod durability;
mod fixtures;
mod gate;
mod generations;
mod hostile;
mod large_blobs;
mod limits;
mod snapshots;

use std::ops::Range;

use cacheguard_harness::{Client, Reply, Server};

fn start() -> (Server, Client) {
    let server = Server::start();
    let client = server.client();
    (server, client)
}

/// Runs a conversation: each line is a command, ` -> `, and its reply in compact form.
#[track_caller]
fn check(client: &mut Client, conversation: &str) {
    for line in conversation
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
    {
        let (command, reply) = line.split_once(" -> ").expect("an arrow");
        assert_eq!(client.call(command).to_string(), reply, "{command}");
    }
}

fn bulk(client: &mut Client, command: &str, key: &str, ids: Range<u64>) -> Reply {
    let blob: String = ids.map(|id| format!("{id}\n")).collect();
    client.call_args(&[command, key, &blob])
}

fn add(client: &mut Client, key: &str, ids: Range<u64>) -> Reply {
    bulk(client, "CG.BF.BULKADD", key, ids)
}

#[track_caller]
fn has_all(client: &mut Client, key: &str, ids: Range<u64>) -> bool {
    bulk(client, "CG.BF.BULKEXISTS", key, ids.clone()).bytes() == vec![b'1'; ids.count()]
}

/// So low that no test meets a false positive.
const BLOOM: &str = "1e-12 100";
const KINDS: [&str; 2] = [BLOOM, "BITMAP"];

#[track_caller]
fn begin(client: &mut Client, key: &str, kind: &str) -> String {
    client.call(format!("CG.BF.BEGIN {key} {kind}")).text()
}

#[track_caller]
fn build(client: &mut Client, key: &str, kind: &str, ids: Range<u64>) {
    let token = begin(client, key, kind);
    add(client, key, ids).int();
    client.ok(format!("CG.BF.COMMIT {key} {token}"));
}

/// What `SCANDUMP` gives, less the final pair.
fn scandump(client: &mut Client, key: &str) -> Vec<(i64, Vec<u8>)> {
    let mut pieces: Vec<(i64, Vec<u8>)> = Vec::new();
    loop {
        let cursor = pieces.last().map_or(0, |piece| piece.0);
        let reply = client.call(format!("CG.BF.SCANDUMP {key} {cursor}"));
        match (reply.items()[0].int(), reply.items()[1].bytes()) {
            (0, []) => return pieces,
            (cursor, data) => pieces.push((cursor, data.to_vec())),
        }
    }
}

fn loadchunk(client: &mut Client, key: &str, (cursor, data): &(i64, Vec<u8>)) -> Reply {
    client.call_args(&[
        b"CG.BF.LOADCHUNK",
        key.as_bytes(),
        cursor.to_string().as_bytes(),
        data,
    ])
}

#[track_caller]
fn load(client: &mut Client, key: &str, pieces: &[(i64, Vec<u8>)]) {
    for piece in pieces {
        assert_eq!(loadchunk(client, key, piece), "OK");
    }
}

fn restore(client: &mut Client, key: &str, payload: &[u8]) -> Reply {
    client.call_args(&[b"RESTORE", key.as_bytes(), b"0", payload, b"REPLACE"])
}

/// The status of a read of `p:<id>`.
#[track_caller]
fn read(client: &mut Client, id: impl std::fmt::Display) -> String {
    client.call(format!("CG.GET p:{id}")).items()[0].text()
}

/// Whether `list` turns away an id that no test adds.
#[track_caller]
fn rejects(client: &mut Client, list: &str) -> bool {
    rejects_id(client, list, 4_000_000_000)
}

/// The same for an id that no bitmap can hold.
#[track_caller]
fn rejects_large(client: &mut Client, list: &str) -> bool {
    rejects_id(client, list, 1 << 32)
}

#[track_caller]
fn rejects_id(client: &mut Client, list: &str, id: u64) -> bool {
    client.ok(format!("CG.POLICY SET p: ALLOW {list}"));
    let status = read(client, id);
    client.call(format!("DEL p:{id}"));
    status == "reject"
}
