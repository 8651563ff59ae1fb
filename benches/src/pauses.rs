//! The longest pass of the server's event loop during the module's largest jobs.

use cacheguard_harness::{Client, Server, wait_until};

use crate::delays;
use crate::setup::{Program, Setup};
use crate::table::Target::AtMost;
use crate::table::{Table, whole};
use crate::timing::medians;
use crate::workload::{each, key};

const RUNS: usize = 3;
/// The default of `cacheguard.max-flights`.
const DEFAULT_FLIGHTS: usize = 100_000;
const LARGEST_BLOB_ITEMS: usize = 1 << 22;

const WITH_FLIGHTS: [&str; 5] = [
    "opening them",
    "`CG.POLICY SET` with a new ceiling",
    "closing their `BOUND` connection",
    "`FLUSHALL`, under `MARKERS no`",
    "`CG.DROPLOADS`",
];
const WITH_BLOB: [&str; 4] = [
    "`BULKADD`, one layer",
    "`BULKEXISTS`, one layer",
    "`BULKADD`, over 128 layers",
    "`BULKEXISTS`, over 128 layers",
];

pub fn run(setup: &Setup) {
    for (flights, runs) in [(DEFAULT_FLIGHTS, RUNS), (10 * DEFAULT_FLIGHTS, 1)] {
        let title = format!(
            "longest pass with {} flights, CPU ms",
            whole(flights as f64)
        );
        let measure = |program: &Program| medians(runs, |_| with_flights(program, flights));
        print(
            setup,
            &title,
            WITH_FLIGHTS,
            measure,
            flights == DEFAULT_FLIGHTS,
        );
    }
    let title = "longest pass with the largest blob, CPU ms";
    print(setup, title, WITH_BLOB, with_blob, true);
}

fn print<const N: usize>(
    setup: &Setup,
    title: &str,
    rows: [&str; N],
    measure: impl Fn(&Program) -> [f64; N],
    has_target: bool,
) {
    let figures: Vec<[f64; N]> = setup.programs.iter().map(measure).collect();
    let table = Table::new(title, setup.names());
    let show = |ms: f64| match has_target {
        true => AtMost(10.0).beside(ms, 1),
        false => format!("{ms:.1}"),
    };
    for (row, title) in rows.into_iter().enumerate() {
        table.row(title, figures.iter().map(|ms| show(ms[row])));
    }
}

fn longest_pass(server: &Server, work: impl FnOnce() + Send) -> f64 {
    delays::during(server, work).1.longest_pass
}

fn with_flights(program: &Program, flights: usize) -> [f64; 5] {
    let builder = program.builder();
    let server = &builder
        .config(format!("cacheguard.max-flights {flights}"))
        .config("cacheguard.max-tracking-bytes 4gb")
        .start();
    let (mut holder, client) = (server.client(), &mut server.client());
    let open = |client: &mut Client, options: &str| {
        let read = |id| format!("CG.GET {} LEASE 3600000 {options}", key(id));
        each(client, 0..flights, read, |reply| reply.items()[0] == "load");
    };
    let wait_for_loads = |client: &mut Client, loads: usize| {
        wait_until("the job is done", || {
            client.call("CG.STATS").field("loads") == loads as i64
        });
    };
    let opening = longest_pass(server, || open(&mut holder, "BOUND"));
    let policy = longest_pass(server, || {
        client.ok(format!("CG.POLICY SET product: MAXLOADS {flights} DRAIN 0"));
        wait_for_loads(client, flights);
    });
    let closing = longest_pass(server, || {
        drop(holder);
        wait_for_loads(client, 0);
    });
    let flush = |client: &mut Client| {
        client.ok("FLUSHALL");
        wait_until("the flights end", || {
            client.info_int("cacheguard_flights") == 0
        });
    };
    flush(client);
    // With no markers, the server has no keys of its own to free.
    client.ok("CG.POLICY SET product: MARKERS no");
    open(&mut server.client(), "BOUND");
    wait_for_loads(client, 0);
    let flushing = longest_pass(server, || flush(client));
    client.ok("CG.POLICY SET product: MARKERS yes");
    open(client, "");
    let dropping = longest_pass(server, || {
        assert_eq!(client.call("CG.DROPLOADS product:"), flights as i64);
        wait_until("the markers go", || client.call("DBSIZE") == 0);
    });
    [opening, policy, closing, flushing, dropping]
}

fn with_blob(program: &Program) -> [f64; 4] {
    let server = &program.builder().start();
    let client = &mut server.client();
    // Sixteen bytes each, so the blob is at both of its limits.
    let items = (0..LARGEST_BLOB_ITEMS).map(|id| format!("{id:015}\n"));
    let blob: String = items.collect();
    client.ok("CG.BF.RESERVE one 0.01 10000000");
    client.ok("CG.BF.RESERVE many 0.01 100 EXPANSION 1");
    let mut measure = |key: &str| {
        let add = longest_pass(server, || {
            assert!(client.call_args(&["CG.BF.BULKADD", key, &blob]).int() > 0);
        });
        let exists = longest_pass(server, || {
            let found = client.call_args(&["CG.BF.BULKEXISTS", key, &blob]);
            assert!(found.bytes() == vec![b'1'; LARGEST_BLOB_ITEMS]);
        });
        [add, exists]
    };
    let ([a, b], [c, d]) = (measure("one"), measure("many"));
    [a, b, c, d]
}
