//! Whether a command costs the same with ten times the flights, policies or keys.

use std::io::ErrorKind;
use std::thread;

use cacheguard_harness::{Client, Reply};

use crate::callgrind::CountedServer;
use crate::setup::{Program, Setup};
use crate::table::{Table, whole};
use crate::timing::{cpu_ns_each, medians};
use crate::workload::{self, Ids, VALUE_BYTES, each, hit, miss_and_fill, write};

const COUNTED: [&str; 4] = ["`CG.GET` hit", "miss and fill", "`SET`", "an idle second"];
const KEYS_PER_COUNT: usize = 1280;
/// Clear of the keys that are counted.
const FIRST_FLIGHT: usize = 1_000_000;

const TIMED: [&str; 3] = ["`GET`", "`CG.GET` hit", "miss and fill"];
/// Short, so that ten million fit in little over a gigabyte.
const POPULATED_BYTES: usize = 64;
const RUNS: usize = 7;
const READS_PER_RUN: usize = 32_000;
/// So few that a million keys and all the fills do not outgrow their table.
const FILLS_PER_RUN: usize = 6400;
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
        &format!("tenfold growth, {}", program.name),
        ["before", "after", "ratio"],
    );
    compare(
        &table,
        "10,000 to 100,000 flights, instructions",
        COUNTED,
        flights,
    );
    compare(
        &table,
        "100 to 1,000 policies, instructions",
        COUNTED,
        policies,
    );
    compare(&table, "1 to 10 million keys, CPU ns", TIMED, keys);
}

fn compare<const N: usize>(
    table: &Table,
    change: &str,
    work: [&str; N],
    [before, after]: [[f64; N]; 2],
) {
    for (work, (before, after)) in work.iter().zip(before.into_iter().zip(after)) {
        table.row(
            &format!("{change}: {work}"),
            [
                whole(before),
                whole(after),
                format!("{:.2}", after / before),
            ],
        );
    }
}

fn flights(setup: &Setup, program: &Program) -> [[f64; 4]; 2] {
    // The misses that are counted need flights of their own.
    let builder = program.builder().config("cacheguard.max-flights 101000");
    let server = &mut CountedServer::start(setup, program, builder);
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

fn policies(setup: &Setup, program: &Program) -> [[f64; 4]; 2] {
    [100, 1000].map(|policies| {
        let server = &mut CountedServer::start(setup, program, program.builder());
        workload::set_policies(&mut server.client, policies);
        count(server, &format!("{policies}-policies"))
    })
}

/// The instructions of [`COUNTED`], after a pass that warms up.
fn count(server: &mut CountedServer, label: &str) -> [f64; 4] {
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
    let idle = server.count_idle(&format!("{label}-idle"));
    [hit, fill, set, idle].map(|cost| cost.instructions)
}

/// The CPU time of [`TIMED`]. What more keys cost is cache misses, which are no
/// instructions.
fn keys(program: &Program) -> [[f64; 3]; 2] {
    let mut servers = [1_000_000, 10_000_000].map(|keys| {
        let server = program.builder().start();
        let mut client = server.client();
        workload::set_policies(&mut client, 20);
        // In one command, which sizes the table first and so leaves no rehashing under way.
        client.send(format!("DEBUG POPULATE {keys} product {POPULATED_BYTES}"));
        // On a busy machine it takes longer than the client's timeout.
        while client
            .try_read()
            .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
        {}
        assert_eq!(client.call("DBSIZE"), keys as i64);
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
    let mut read = |pass: usize, command: &str, expected: fn(&Reply) -> bool| {
        let ids = pass * READS_PER_RUN..(pass + 1) * READS_PER_RUN;
        let scattered = |id| format!("{command} product:{}", id * STRIDE % keys);
        cpu_ns_each(client, |client| each(client, ids, scattered, expected))
    };
    let get = read(2 * run, "GET", |reply| {
        reply.bytes().len() == POPULATED_BYTES
    });
    let hit = read(2 * run + 1, "CG.GET", |reply| reply.items()[0] == "hit");
    let cold = run * FILLS_PER_RUN..(run + 1) * FILLS_PER_RUN;
    let value = workload::value(VALUE_BYTES);
    [
        get,
        hit,
        cpu_ns_each(client, |client| miss_and_fill(client, cold, &value)),
    ]
}
