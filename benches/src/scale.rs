//! Whether a command costs the same with ten times the flights, policies or keys.

use std::thread;

use cacheguard_harness::Client;

use crate::callgrind::Counted;
use crate::setup::{Program, Setup};
use crate::table::{Table, whole};
use crate::timing::{cpu_ns_each, medians};
use crate::workload::{self, Ids, VALUE_BYTES, each, hit, miss_and_fill, write};

const COUNTED_COMMANDS: [&str; 3] = ["`CG.GET` hit", "miss and fill", "`SET`"];
const KEYS_PER_COUNT: usize = 1280;
/// Clear of the keys that are counted.
const FIRST_FLIGHT: usize = 1_000_000;

const TIMED_COMMANDS: [&str; 3] = ["`GET`", "`CG.GET` hit", "miss and fill"];
/// Keys are made so many at a time, well within the client's patience.
const PART: usize = 500_000;
const RUNS: usize = 7;
const KEYS_PER_RUN: usize = 32_000;
/// A prime, so that stepping by it visits keys in scattered order and none twice.
const STRIDE: usize = 1_000_003;

pub fn run(setup: &Setup) {
    let program = setup.preferring("Redis 8");
    let (flights, policies) = thread::scope(|scope| {
        let flights = scope.spawn(|| flights(setup, program));
        let policies = policies(setup, program);
        (flights.join().expect("the counts with flights"), policies)
    });
    let keys = keys(program);

    let table = Table::new(
        &format!("per command, {}", program.name),
        ["before", "after", "growth"],
    );
    for (change, commands, unit, [before, after]) in [
        (
            "10,000 to 100,000 flights",
            COUNTED_COMMANDS,
            "instructions",
            flights,
        ),
        (
            "100 to 1,000 policies",
            COUNTED_COMMANDS,
            "instructions",
            policies,
        ),
        ("1 to 10 million keys", TIMED_COMMANDS, "CPU ns", keys),
    ] {
        for (command, (before, after)) in commands.iter().zip(before.into_iter().zip(after)) {
            table.row(
                &format!("{change}: {command}, {unit}"),
                [
                    whole(before),
                    whole(after),
                    format!("{:.2}", after / before),
                ],
            );
        }
    }
}

fn flights(setup: &Setup, program: &Program) -> [[f64; 3]; 2] {
    // The misses that are counted need flights of their own.
    let builder = program.builder().config("cacheguard.max-flights 101000");
    let server = &mut Counted::start(setup, program, builder);
    workload::set_policies(&mut server.client, 20);
    let mut open = 0;
    [10_000, 100_000].map(|flights| {
        workload::open_flights(
            &mut server.client,
            FIRST_FLIGHT + open..FIRST_FLIGHT + flights,
        );
        open = flights;
        assert_eq!(server.client.info_int("cacheguard_flights"), flights as i64);
        count(server, &format!("{flights}-flights"))
    })
}

fn policies(setup: &Setup, program: &Program) -> [[f64; 3]; 2] {
    [100, 1000].map(|policies| {
        let server = &mut Counted::start(setup, program, program.builder());
        workload::set_policies(&mut server.client, policies);
        count(server, &format!("{policies}-policies"))
    })
}

/// The instructions of [`COUNTED_COMMANDS`], after a pass that warms up.
fn count(server: &mut Counted, label: &str) -> [f64; 3] {
    const KEYS: Ids = 0..KEYS_PER_COUNT;
    let value = &workload::value(VALUE_BYTES);
    let clear = |client: &mut Client| {
        each(
            client,
            KEYS,
            |id| format!("DEL {}", workload::key(id)),
            |reply| *reply == 1,
        )
    };
    miss_and_fill(&mut server.client, KEYS, value);
    clear(&mut server.client);
    let fill = server.count(&format!("{label}-fill"), |client| {
        miss_and_fill(client, KEYS, value)
    });
    let hit = server.count_warm(&format!("{label}-hit"), |client| {
        hit(client, KEYS, "", value)
    });
    let set = server.count_warm(&format!("{label}-set"), |client| {
        write(client, "SET", KEYS, value)
    });
    clear(&mut server.client);
    [hit, fill, set].map(|cost| cost.instructions)
}

/// The CPU time of [`TIMED_COMMANDS`]. What more keys cost is cache misses, which are no
/// instructions.
fn keys(program: &Program) -> [[f64; 3]; 2] {
    let mut servers = [1_000_000, 10_000_000].map(|keys| {
        let server = program.builder().start();
        let mut client = server.client();
        workload::set_policies(&mut client, 20);
        for part in 0..keys / PART {
            client.ok(format!("DEBUG POPULATE {PART} product:{part}"));
        }
        (client, keys, server)
    });
    let [a, b, c, d, e, f] = medians(RUNS, |run| {
        let [[a, b, c], [d, e, f]] = servers
            .each_mut()
            .map(|(client, keys, _)| time(client, *keys, run));
        [a, b, c, d, e, f]
    });
    [[a, b, c], [d, e, f]]
}

fn time(client: &mut Client, keys: usize, run: usize) -> [f64; 3] {
    let pass = |n: usize| (run * 2 + n) * KEYS_PER_RUN..(run * 2 + n + 1) * KEYS_PER_RUN;
    let scattered = |command: &str, id: usize| {
        let id = id * STRIDE % keys;
        format!("{command} product:{}:{}", id / PART, id % PART)
    };
    let value = workload::value(VALUE_BYTES);
    [
        cpu_ns_each(client, |client| {
            each(
                client,
                pass(0),
                |id| scattered("GET", id),
                |reply| reply.bytes().starts_with(b"value:"),
            )
        }),
        cpu_ns_each(client, |client| {
            each(
                client,
                pass(1),
                |id| scattered("CG.GET", id),
                |reply| reply.items()[0] == "hit",
            )
        }),
        cpu_ns_each(client, |client| {
            miss_and_fill(
                client,
                pass(0).start..pass(0).start + KEYS_PER_RUN / 5,
                &value,
            )
        }),
    ]
}
