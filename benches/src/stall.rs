//! How long another client is held up: while many readers are woken with a large value.

use std::time::Instant;

use cacheguard_harness::{Client, Server, wait_until};

use crate::delays::{self, Delays};
use crate::setup::Setup;
use crate::table::Target::AtMost;
use crate::table::{Table, whole};
use crate::timing::percentile;
use crate::workload::{self, is_hit, wait_command};

const RUNS: usize = 3;
const WAITERS: usize = 5000;
const VALUE_BYTES: usize = 100_000;

/// In milliseconds.
struct Wake {
    delays: Delays,
    total: f64,
}

pub fn run(setup: &Setup) {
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
    let check = |ms| AtMost(10.0).beside(ms, 1);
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
