//! How long another client is held up: while many readers are woken with a large value, and by the work
//! that grows with the number of flights.

use std::sync::OnceLock;
use std::thread;
use std::time::Instant;

use cacheguard_harness::{Client, Server, wait_until};

use crate::setup::{Program, Setup};
use crate::table::Target::AtMost;
use crate::table::{Table, whole};
use crate::timing::{cpu_ns_each, cpu_seconds, medians, percentile};
use crate::workload::{self, is_hit, wait_command};

const RUNS: usize = 3;
const WAITERS: usize = 5000;
/// The default of `cacheguard.max-flights`.
const FLIGHTS: usize = 100_000;
const VALUE_BYTES: usize = 100_000;
/// How many samples are asked for in advance, so that the server never waits for the sampler.
const SAMPLES_AHEAD: usize = 500;

/// In milliseconds.
struct Wake {
    longest_ping: f64,
    longest_pass: f64,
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
        "another client's slowest `PING`",
        worst(|wake| wake.longest_ping).map(check),
    );
    table.row(
        "most server CPU time in one event-loop pass",
        worst(|wake| wake.longest_pass).map(check),
    );
    table.row(
        "until the last reader has the value",
        worst(|wake| wake.total).map(whole),
    );
}

fn wake(server: &Server, waiters: &mut [Client], id: usize) -> Wake {
    let value = workload::value(VALUE_BYTES);
    let [mut loader, mut pinger, mut sampler] = [(); 3].map(|()| server.client());
    let fill = workload::lease(&mut loader, id, &value);
    waiters
        .iter_mut()
        .for_each(|waiter| waiter.send(wait_command(id)));
    wait_until("the readers are waiting", || {
        loader.info_int("blocked_clients") == WAITERS as i64
    });
    (0..SAMPLES_AHEAD).for_each(|_| ask_for_sample(&mut sampler));
    let first_sample = read_sample(&mut sampler);
    let cpu_at_end = OnceLock::new();
    thread::scope(|scope| {
        let readers = scope.spawn(|| {
            let start = Instant::now();
            assert_eq!(loader.call(fill), 1);
            waiters
                .iter_mut()
                .for_each(|waiter| assert!(is_hit(&waiter.read(), &value)));
            let total = start.elapsed();
            cpu_at_end.get_or_init(|| cpu_seconds(&loader.call("INFO cpu")));
            total.as_secs_f64() * 1e3
        });
        let going = || !readers.is_finished();
        let (longest_ping, longest_pass) = thread::scope(|scope| {
            let ping = scope.spawn(|| longest_ping(&mut pinger, going));
            let end = || (!going()).then(|| cpu_at_end.get().copied().unwrap_or(0.0));
            let pass = longest_pass(&mut sampler, first_sample, end);
            (ping.join().expect("the pings"), pass)
        });
        Wake {
            longest_ping,
            longest_pass,
            total: readers.join().expect("the readers' answers"),
        }
    })
}

fn longest_ping(client: &mut Client, going: impl Fn() -> bool) -> f64 {
    let mut longest = 0.0_f64;
    while going() {
        let start = Instant::now();
        assert_eq!(client.call("PING"), "PONG");
        longest = longest.max(start.elapsed().as_secs_f64());
    }
    longest * 1e3
}

/// A `BLPOP` times out in the first event-loop pass after its millisecond, and the `INFO` behind
/// it then runs. So the server samples its own CPU time in every long pass, however little of the
/// machine we get. The gap between two samples is at least a pass, and may be several short ones.
fn ask_for_sample(client: &mut Client) {
    client.send("BLPOP nothing 0.001");
    client.send("INFO cpu");
}

fn read_sample(client: &mut Client) -> f64 {
    client.read();
    cpu_seconds(&client.read())
}

/// `end` gives the server's CPU time when the last reader had its answer, once that is known.
fn longest_pass(client: &mut Client, mut previous: f64, end: impl Fn() -> Option<f64>) -> f64 {
    let mut longest = 0.0_f64;
    while end().is_none_or(|end| previous < end) {
        ask_for_sample(client);
        let sample = read_sample(client);
        longest = longest.max(sample - previous);
        previous = sample;
    }
    longest * 1e3
}
