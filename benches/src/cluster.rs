//! `CG.INVALIDATE` on three primaries, beside `DEL`. Each call removes one value.
//!
//! One thread runs all the clients, and each has one call under way at a time.

use std::time::Instant;

use cacheguard_harness::{Client, Cluster, Reply, Server};

use crate::setup::{Program, Setup};
use crate::table::{Table, whole};
use crate::timing::{medians, percentile};
use crate::workload::{self, VALUE_BYTES, each, own_tag, tags};

const RUNS: usize = 3;
const CALLS_ALONE: usize = 1000;
const CLIENTS: usize = 50;
const CALLS_TOGETHER: usize = 50_000;

#[derive(Clone, Copy)]
enum Command {
    Del,
    Invalidate,
}

struct Calls {
    latencies_ms: Vec<f64>,
    per_second: f64,
    bus_messages_each: f64,
}

pub fn run(setup: &Setup) {
    let table = Table::new(
        "three primaries",
        [
            "one client: p50, ms",
            "p99, ms",
            "bus messages a call",
            "50 clients: calls a second",
            "bus messages a call",
        ],
    );
    for program in &setup.programs {
        for (name, command) in [
            ("`DEL`", Command::Del),
            ("`CG.INVALIDATE`", Command::Invalidate),
        ] {
            let [p50, p99, messages, rate, batched] = measure(program, command);
            let two_places = [p50, p99, messages].map(|figure| format!("{figure:.2}"));
            let together = [whole(rate), format!("{batched:.2}")];
            table.row(
                &format!("{name}, {}", program.name),
                two_places.into_iter().chain(together),
            );
        }
    }
}

fn measure(program: &Program, command: Command) -> [f64; 5] {
    let cluster = Cluster::start(program.builder());
    medians(RUNS, |_| {
        let alone = call(&cluster, command, 1, CALLS_ALONE);
        let together = call(&cluster, command, CLIENTS, CALLS_TOGETHER);
        [
            percentile(50, alone.latencies_ms.clone()),
            percentile(99, alone.latencies_ms),
            alone.bus_messages_each,
            together.per_second,
            together.bus_messages_each,
        ]
    })
}

/// Writes `calls` values and then removes them. The clients are spread over the primaries, and
/// each removes values of its own primary.
fn call(cluster: &Cluster, command: Command, clients: usize, calls: usize) -> Calls {
    let nodes = cluster.nodes.len();
    let prefixes: Vec<String> = (0..nodes).map(|node| prefix_on(cluster, node)).collect();
    let key = |id: usize| format!("{}{id}", prefixes[id % clients % nodes]);
    let mut connections: Vec<Client> = (0..clients)
        .map(|index| cluster.nodes[index % nodes].client())
        .collect();
    let value = workload::value(VALUE_BYTES);
    for (index, client) in connections.iter_mut().enumerate() {
        let set = |round| {
            let id = round * clients + index;
            let options = match command {
                Command::Del => String::new(),
                Command::Invalidate => tags(0, Some(id)),
            };
            format!("CG.SET {} {value} {options}", key(id))
        };
        each(client, 0..calls / clients, set, |reply| *reply == "OK");
    }
    let stored = |node: &Server| node.client().call("DBSIZE").int();
    assert_eq!(cluster.nodes.iter().map(stored).sum::<i64>(), calls as i64);

    let messages_before = bus_messages(cluster);
    let start = Instant::now();
    let (mut sent_at, mut latencies_ms) = (vec![start; clients], Vec::new());
    for id in 0..calls + clients {
        let (client, sent_at) = (&mut connections[id % clients], &mut sent_at[id % clients]);
        if id >= clients {
            command.check(&client.read());
            latencies_ms.push(sent_at.elapsed().as_secs_f64() * 1e3);
        }
        if id < calls {
            *sent_at = Instant::now();
            client.send(match command {
                Command::Del => format!("DEL {}", key(id)),
                Command::Invalidate => format!("CG.INVALIDATE TAGS {}", own_tag(id)),
            });
        }
    }
    let per_second = calls as f64 / start.elapsed().as_secs_f64();
    for node in &cluster.nodes {
        workload::wait_until_empty(&mut node.client());
    }
    Calls {
        latencies_ms,
        per_second,
        bus_messages_each: (bus_messages(cluster) - messages_before) / calls as f64,
    }
}

impl Command {
    fn check(self, reply: &Reply) {
        match self {
            Self::Del => assert_eq!(*reply, 1),
            Self::Invalidate => assert_eq!(*reply, "OK"),
        }
    }
}

/// A hash tag that puts a key on this node.
fn prefix_on(cluster: &Cluster, node: usize) -> String {
    (0..)
        .map(|n| format!("product:{{{n}}}:"))
        .find(|prefix| cluster.owner(prefix) == node)
        .expect("an endless search")
}

/// How many messages the nodes have sent for the module. A node that has sent none gives no field.
fn bus_messages(cluster: &Cluster) -> f64 {
    let sent = cluster.nodes.iter().filter_map(|node| {
        let info = node.client().call("CLUSTER INFO").text();
        let (_, rest) = info.split_once("cluster_stats_messages_module_sent:")?;
        rest.lines().next()?.parse::<f64>().ok()
    });
    sent.fold(0.0, |sum, count| sum + count)
}
