//! How long another client is held up: while many readers are woken with a large value, and by the work
//! that grows with the number of flights.

use std::time::Instant;

use cacheguard_harness::{Client, Server, wait_until};

use crate::delays::{self, Delays};
use crate::setup::{Program, Setup};
use crate::table::Target::AtMost;
use crate::table::{Table, whole};
use crate::timing::{cpu_ns_each, medians, percentile};
use crate::workload::{self, is_hit, wait_command};

const RUNS: usize = 3;
const WAITERS: usize = 5000;
/// The default of `cacheguard.max-flights`.
const FLIGHTS: usize = 100_000;
const VALUE_BYTES: usize = 100_000;

/// In milliseconds.
struct Wake {
    delays: Delays,
    total: f64,
}

pub fn run(setup: &Setup) {
    waking(setup);
    full_table(setup);
}

fn full_table(setup: &Setup) {
    let work = [
        "the slowest 64 misses on the way there",
        "`CG.POLICY SET`",
        "`FLUSHALL ASYNC`",
    ];
    let times: Vec<[f64; 3]> = setup
        .programs
        .iter()
        .map(|program| medians(RUNS, |_| with_flights(program)))
        .collect();
    let table = Table::new("100,000 open flights, server CPU ms", setup.names());
    for (row, title) in work.into_iter().enumerate() {
        table.row(
            title,
            times.iter().map(|ns| format!("{:.1}", ns[row] / 1e6)),
        );
    }
}

fn with_flights(program: &Program) -> [f64; 3] {
    let server = program.builder().start();
    let client = &mut server.client();
    let opening = workload::batches(0..FLIGHTS).map(|ids| {
        cpu_ns_each(client, |client| {
            workload::open_flights(client, ids);
            1
        })
    });
    let slowest = percentile(100, opening);
    let [policy, flush] = ["CG.POLICY SET product: TTL 1h", "FLUSHALL ASYNC"].map(|command| {
        cpu_ns_each(client, |client| {
            client.ok(command);
            1
        })
    });
    [slowest, policy, flush]
}

fn waking(setup: &Setup) {
    let runs: Vec<Vec<Wake>> = setup
        .programs
        .iter()
        .map(|program| {
            let server = program.builder().start();
            let mut waiters = workload::connect(&server, WAITERS);
            (0..RUNS)
                .map(|id| wake(&server, &mut waiters, id))
                .collect()
        })
        .collect();
    let worst = |figure: fn(&Wake) -> f64| {
        runs.iter()
            .map(move |runs| percentile(100, runs.iter().map(figure)))
    };
    let table = Table::new("waking 5,000 readers with 100 KB, ms", setup.names());
    let check = |ms| AtMost(20.0).beside(ms, 1);
    table.row(
        delays::PING_TITLE,
        worst(|wake| wake.delays.longest_ping).map(check),
    );
    table.row(
        delays::PASS_TITLE,
        worst(|wake| wake.delays.longest_pass).map(check),
    );
    table.row(
        "until the last reader has the value",
        worst(|wake| wake.total).map(whole),
    );
}

fn wake(server: &Server, waiters: &mut [Client], id: usize) -> Wake {
    let value = workload::value(VALUE_BYTES);
    let mut loader = server.client();
    let fill = workload::lease(&mut loader, id, &value);
    waiters
        .iter_mut()
        .for_each(|waiter| waiter.send(wait_command(id)));
    wait_until("the readers are waiting", || {
        loader.info_int("blocked_clients") == WAITERS as i64
    });
    let (total, delays) = delays::during(server, || {
        let start = Instant::now();
        assert_eq!(loader.call(fill), 1);
        waiters
            .iter_mut()
            .for_each(|waiter| assert!(is_hit(&waiter.read(), &value)));
        start.elapsed().as_secs_f64() * 1e3
    });
    Wake { delays, total }
}
