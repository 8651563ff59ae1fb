//! The server's CPU time for a read with no pipelining, which is how most applications send them.

use cacheguard_harness::Client;

use crate::setup::{Program, Setup};
use crate::table::{Table, whole};
use crate::timing::{cpu_ns_each, medians};
use crate::workload::{self, Ids, VALUE_BYTES, key, value, write};

const KEYS: Ids = 0..3200;
const RUNS: usize = 31;
/// Each row's title, its command, and what sets its server up. The first has no module.
const READS: [(&str, &str, &str); 5] = [
    ("`GET`, no module", "GET", ""),
    ("`GET` of another key", "GET", ""),
    (
        "`GET` under `PLAIN`",
        "GET",
        "CG.POLICY SET product: PLAIN yes",
    ),
    ("`CG.READ`", "CG.READ", ""),
    (
        "`CG.READ`, `plain-commands no`",
        "CG.READ",
        "CONFIG SET cacheguard.plain-commands no",
    ),
];

pub fn run(setup: &Setup) {
    let times: Vec<_> = setup.programs.iter().map(measure).collect();
    let table = Table::new("CPU ns for a read, and over `GET`", setup.names());
    for (row, (title, ..)) in READS.iter().enumerate() {
        let cell = |ns: &[f64; 5]| format!("{} ({:.2})", whole(ns[row]), ns[row] / ns[0]);
        table.row(title, times.iter().map(cell).collect::<Vec<_>>());
    }
}

/// The servers take turns, so that all meet the same noise.
fn measure(program: &Program) -> [f64; 5] {
    let value = &value(VALUE_BYTES);
    let mut servers: [_; 5] = std::array::from_fn(|row| {
        let server = match row {
            0 => program.builder().without_module().start(),
            _ => program.builder().start(),
        };
        let mut client = server.client();
        match READS[row].2 {
            _ if row == 0 => {}
            "" => workload::use_the_filter_elsewhere(&mut client),
            line => client.ok(line),
        }
        write(&mut client, "SET", KEYS, &format!("{value} EX 3600"));
        (server, client)
    });
    let read_each = |client: &mut Client, command: &str| {
        KEYS.for_each(|id| {
            assert_eq!(
                client.call(format!("{command} {}", key(id))),
                value.as_str()
            )
        });
        KEYS.len()
    };
    medians(RUNS, |_| {
        std::array::from_fn(|row| {
            cpu_ns_each(&mut servers[row].1, |client| {
                read_each(client, READS[row].1)
            })
        })
    })
}
