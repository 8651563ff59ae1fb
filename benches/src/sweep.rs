//! Invalidating a tag that a million values have: the call, and the sweep that deletes them.

use std::time::Instant;

use cacheguard_harness::{Client, Reply};

use crate::delays::{self, Delays};
use crate::setup::{Program, Setup};
use crate::table::Target::AtMost;
use crate::table::{Table, whole};
use crate::timing::percentile;
use crate::workload::{self, Ids, shared_tag, tags};

const RUNS: usize = 3;
const KEYS: Ids = 0..1_000_000;

/// In milliseconds.
struct Invalidation {
    call: f64,
    delays: Delays,
    total: f64,
}

pub fn run(setup: &Setup) {
    let repeat = |program| [(); RUNS].map(|()| invalidate(program));
    let runs: Vec<_> = setup.programs.iter().map(repeat).collect();
    let table = Table::new("a tag with 1,000,000 values, ms", setup.names());
    let row = |title, figure: fn(&Invalidation) -> f64, show: fn(f64) -> String| {
        let worst = runs
            .iter()
            .map(|runs| percentile(100, runs.iter().map(figure)));
        table.row(title, worst.map(show));
    };
    row(
        "server time of `CG.INVALIDATE`",
        |run| run.call,
        |ms| AtMost(1.0).beside(ms, 3),
    );
    let delay = |ms| AtMost(5.0).beside(ms, 1);
    row(delays::PING_TITLE, |run| run.delays.longest_ping, delay);
    row(delays::PASS_TITLE, |run| run.delays.longest_pass, delay);
    row("until the last key is deleted", |run| run.total, whole);
}

fn invalidate(program: &Program) -> Invalidation {
    let server = program.builder().start();
    let client = &mut server.client();
    workload::set_policies(client, 1);
    // Each value has a tag of its own too, so the sweep also frees a million tags.
    workload::set_values(client, KEYS, |id| tags(1, Some(id)));
    let (total, delays) = delays::during(&server, || {
        let start = Instant::now();
        client.ok(format!("CG.INVALIDATE TAGS {}", shared_tag(0)));
        let last = workload::key(KEYS.end - 1);
        assert_eq!(client.call(format!("CG.PEEK {last}")), Reply::Nil);
        workload::wait_until_empty(client);
        start.elapsed().as_secs_f64() * 1e3
    });
    Invalidation {
        call: command_ms(client),
        delays,
        total,
    }
}

/// The time that the server has spent in `CG.INVALIDATE`, by its own statistics.
fn command_ms(client: &mut Client) -> f64 {
    let info = client.call("INFO commandstats").text().to_lowercase();
    let microseconds = info
        .split_once("cmdstat_cg.invalidate:calls=1,usec=")
        .and_then(|(_, rest)| rest.split(',').next()?.parse::<f64>().ok());
    microseconds.expect("the time of one CG.INVALIDATE") / 1e3
}
