//! Bytes per key, as `used_memory` counts them: names, tables and expiry times included.

use cacheguard_harness::{Client, Server, wait_until};

use crate::setup::{Program, Setup};
use crate::table::{Table, whole};
use crate::workload::{self, Ids, VALUE_BYTES, hit, miss_and_fill, write};

const KEYS: Ids = 0..100_000;
const LARGE_KEYS: Ids = 0..1000;

pub fn run(setup: &Setup) {
    let table = Table::new("bytes per key", setup.names());
    let row = |title: &str, work: &dyn Fn(&mut Client) -> usize| {
        table.row(
            title,
            setup
                .programs
                .iter()
                .map(|program| whole(bytes_each(program, work))),
        );
    };
    for (kind, keys, value) in [
        ("64 KB", LARGE_KEYS, workload::value(64 << 10)),
        ("200 bytes", KEYS, workload::value(VALUE_BYTES)),
        ("20 bytes", KEYS, workload::value(20)),
        ("an integer", KEYS, "1234567".to_owned()),
    ] {
        row(&format!("{kind}, `SET` with `EX`"), &|client| {
            write(client, "SET", keys.clone(), &format!("{value} EX 3600"))
        });
        row(&format!("{kind}, `CG.FILL` and then a hit"), &|client| {
            miss_and_fill(client, keys.clone(), &value);
            hit(client, keys.clone(), "", &value)
        });
    }
    row("a null marker", &|client| {
        write(client, "CG.SETNULL", KEYS, "EX 250")
    });
    row("a flight, with its loading marker", &|client| {
        workload::open_flights(client, KEYS)
    });
}

/// With one policy, and a fast cron so that its tables settle soon.
pub fn empty_server(program: &Program) -> Server {
    let server = program.builder().config("hz 100").start();
    workload::set_policies(&mut server.client(), 1);
    server
}

pub fn bytes_each(program: &Program, work: impl Fn(&mut Client) -> usize) -> f64 {
    let server = empty_server(program);
    let mut observer = server.client();
    let before = settled_memory(&mut observer);
    let count = work(&mut server.client());
    assert_eq!(observer.call("DBSIZE"), count as i64);
    (settled_memory(&mut observer) - before) as f64 / count as f64
}

/// Once other connections' buffers are gone, and no table is still moving into a larger one.
pub fn settled_memory(observer: &mut Client) -> i64 {
    wait_until("the server's memory settles", || {
        observer.info_int("connected_clients") == 1
            && !observer
                .call("DEBUG HTSTATS 0")
                .text()
                .contains("rehashing target")
    });
    observer.info_int("used_memory")
}
