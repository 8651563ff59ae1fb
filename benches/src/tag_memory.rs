//! What tags add to `used_memory`, and whether it returns when the values go.

use std::thread;
use std::time::Duration;

use cacheguard_harness::Client;

use crate::memory::{bytes_each, empty_server, settled_memory};
use crate::setup::{Program, Setup};
use crate::table::{Table, whole};
use crate::workload::{self, Ids, each, key, set_values, shared_tag, tags, write};

const MILLION: Ids = 0..1_000_000;

/// Removes every value.
type Removal = fn(&mut Client);

const REMOVALS: &[(&str, Removal)] = &[
    ("expired", |client| for_every_key(client, "PEXPIRE", "1")),
    ("evicted", |client| {
        client.ok("CONFIG SET maxmemory-policy allkeys-random maxmemory 1");
        workload::wait_until_empty(client);
        client.ok("CONFIG SET maxmemory 0");
    }),
    ("overwritten by strings, which are then deleted", |client| {
        write(client, "SET", MILLION, "plain");
        for_every_key(client, "DEL", "");
    }),
    ("flushed", |client| client.ok("FLUSHALL ASYNC")),
    ("invalidated", |client| {
        client.ok(format!("CG.INVALIDATE TAGS {}", shared_tag(0)));
    }),
];

pub fn run(setup: &Setup) {
    sizes(setup, 0..100_000);
    sizes(setup, MILLION);
    let table = Table::new("KB left of 1,000,000 tagged values", setup.names());
    for (title, remove) in REMOVALS {
        let left = |program| whole(bytes_left(program, *remove) / 1e3);
        table.row(title, setup.programs.iter().map(left));
    }
}

fn sizes(setup: &Setup, keys: Ids) {
    let options: [fn(usize) -> String; 4] = [
        |_| String::new(),
        |_| tags(1, None),
        |_| tags(10, None),
        |id| tags(0, Some(id)),
    ];
    let figures = |program| {
        let [untagged, one, ten, own] = options
            .map(|options| bytes_each(program, |client| set_values(client, keys.clone(), options)));
        [untagged, one, (ten - one) / 9.0, own - one]
    };
    let figures: Vec<[f64; 4]> = setup.programs.iter().map(figures).collect();
    let heading = format!("bytes, with {} values", whole(keys.len() as f64));
    let table = Table::new(&heading, setup.names());
    let titles = [
        "a value with no tags",
        "a value with one tag, which all share",
        "each further tag on a value",
        "each distinct tag",
    ];
    for (row, title) in titles.into_iter().enumerate() {
        table.row(title, figures.iter().map(|bytes| whole(bytes[row])));
    }
}

fn for_every_key(client: &mut Client, command: &str, rest: &str) {
    let command = |id| format!("{command} {} {rest}", key(id));
    each(client, MILLION, command, |reply| *reply == 1);
}

/// How much more memory the server uses than before it had the values.
fn bytes_left(program: &Program, remove: Removal) -> f64 {
    let server = empty_server(program);
    let observer = &mut server.client();
    let before = settled_memory(observer);
    set_values(&mut server.client(), MILLION, |id| tags(1, Some(id)));
    remove(&mut server.client());
    workload::wait_until_empty(observer);
    // Values are freed on another thread, and tables shrink on a timer.
    let mut least = i64::MAX;
    loop {
        let now = settled_memory(observer);
        if now >= least {
            return (now - before) as f64;
        }
        least = now;
        thread::sleep(Duration::from_secs(2));
    }
}
