//! The Bloom filter's CPU time and bytes per item, beside RedisBloom's.

use std::ops::Range;

use cacheguard_harness::{Client, Reply, Server};

use crate::setup::Setup;
use crate::table::Target::{AtLeast, AtMost};
use crate::table::{Table, whole};
use crate::timing::{cpu_ns_each, medians};

const RUNS: usize = 7;
const ITEMS_PER_RUN: usize = 320_000;
/// The items of one row. So many touch every page of a filter, and flush the CPU's caches.
const ITEMS_PER_ROW: usize = RUNS * ITEMS_PER_RUN;
const PIPELINE: usize = 16;

/// What a row does with its items.
#[derive(Clone, Copy, PartialEq)]
enum Use {
    Add,
    FindPresent,
    FindAbsent,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Arguments,
    Blob,
}

/// Our form and the items per command, and how many times the peer's speed we aim for. The peer
/// always gets as many items, as arguments.
const ROWS: &[(&str, Use, Form, usize, f64)] = &[
    ("`MADD` of 100", Use::Add, Form::Arguments, 100, 2.0),
    (
        "`MEXISTS` of 100, present",
        Use::FindPresent,
        Form::Arguments,
        100,
        1.5,
    ),
    (
        "`MEXISTS` of 100, absent",
        Use::FindAbsent,
        Form::Arguments,
        100,
        1.5,
    ),
    ("`BULKADD` of 1,000", Use::Add, Form::Blob, 1000, 10.0),
    (
        "`BULKEXISTS` of 1,000, present",
        Use::FindPresent,
        Form::Blob,
        1000,
        8.0,
    ),
    (
        "`BULKEXISTS` of 1,000, absent",
        Use::FindAbsent,
        Form::Blob,
        1000,
        8.0,
    ),
];

/// A server with one of the two modules.
struct FilterServer {
    prefix: &'static str,
    client: Client,
    _server: Server,
}

pub fn run(setup: &Setup) {
    // Redis 8.8 slows the peer's look-ups about fourfold by accident.
    let program = setup.preferring("Valkey");
    let ours = &mut FilterServer::new("CG.BF", program.builder().start());
    let start_peer = |module| FilterServer::new("BF", program.with(module).start());
    let mut peer = setup.peer.as_deref().map(start_peer);
    speed(&program.name, ours, peer.as_mut());
    size(ours, peer.as_mut());
    if peer.is_none() {
        println!(
            "RedisBloom's figures and the targets are left out: no `--peer PATH` was given.\n"
        );
    }
}

fn speed(server: &str, ours: &mut FilterServer, mut peer: Option<&mut FilterServer>) {
    let columns = ["cacheguard", "RedisBloom", "times its speed"];
    let shown = if peer.is_some() { columns.len() } else { 1 };
    let table = Table::new(
        &format!("CPU ns per item, {server}"),
        columns.into_iter().take(shown),
    );
    ours.prepare();
    peer.iter_mut().for_each(|peer| peer.prepare());
    for (row, &(title, purpose, form, batch, target)) in ROWS.iter().enumerate() {
        let first = if purpose == Use::FindPresent {
            0
        } else {
            (row + 1) * ITEMS_PER_ROW
        };
        let [our_ns, peer_ns] = medians(RUNS, |run| {
            let ids = first + run * ITEMS_PER_RUN..first + (run + 1) * ITEMS_PER_RUN;
            let our_ns = ours.time(purpose, form, batch, ids.clone());
            let peer_ns = peer
                .as_mut()
                .map(|peer| peer.time(purpose, Form::Arguments, batch, ids));
            [our_ns, peer_ns.unwrap_or(f64::NAN)]
        });
        let cells = [
            whole(our_ns),
            whole(peer_ns),
            AtLeast(target).beside(peer_ns / our_ns, 1),
        ];
        table.row(title, cells.into_iter().take(shown));
    }
}

fn size(ours: &mut FilterServer, mut peer: Option<&mut FilterServer>) {
    let columns = ["cacheguard", "RedisBloom", "times its size"];
    let shown = if peer.is_some() { columns.len() } else { 1 };
    let table = Table::new(
        "bytes per item, capacity 1,000,000",
        columns.into_iter().take(shown),
    );
    for (kind, option) in [("scaling", ""), ("`NONSCALING`", "NONSCALING")] {
        for rate in ["0.01", "0.001", "0.0001", "0.000001"] {
            let our_bytes = ours.bytes_per_item(rate, option);
            let mut cells = vec![format!("{our_bytes:.3}")];
            if let Some(peer) = &mut peer {
                let bytes = peer.bytes_per_item(rate, option);
                cells.extend([
                    format!("{bytes:.3}"),
                    AtMost(1.15).beside(our_bytes / bytes, 2),
                ]);
            }
            table.row(&format!("{rate}, {kind}"), cells);
        }
    }
}

impl FilterServer {
    fn new(prefix: &'static str, server: Server) -> Self {
        Self {
            prefix,
            client: server.client(),
            _server: server,
        }
    }

    /// Makes the large filter, with the items that count as present.
    fn prepare(&mut self) {
        self.client
            .ok(format!("{}.RESERVE large 0.01 100000000", self.prefix));
        self.time(Use::Add, Form::Arguments, 1000, 0..ITEMS_PER_ROW);
    }

    /// The server's CPU time per item, in nanoseconds.
    fn time(&mut self, purpose: Use, form: Form, batch: usize, ids: Range<usize>) -> f64 {
        let name = format!(
            "{}.{}{}",
            self.prefix,
            if form == Form::Blob { "BULK" } else { "M" },
            if purpose == Use::Add { "ADD" } else { "EXISTS" },
        );
        let items: Vec<String> = ids.map(|id| format!("product:{id:010}")).collect();
        let command = |items: &[String]| {
            let mut args = vec![name.clone(), "large".to_owned()];
            match form {
                Form::Arguments => args.extend_from_slice(items),
                Form::Blob => args.push(items.join("\n")),
            }
            args
        };
        let commands: Vec<Vec<String>> = items.chunks(batch).map(command).collect();
        let mut yeses = 0;
        let ns = cpu_ns_each(&mut self.client, |client| {
            for pipeline in commands.chunks(PIPELINE) {
                yeses += client
                    .pipeline_args(pipeline)
                    .iter()
                    .map(count_yeses)
                    .sum::<usize>();
            }
            items.len()
        });
        let (all, errors) = (items.len(), items.len() / 100);
        let expected = match purpose {
            Use::Add => all - errors..=all,
            Use::FindPresent => all..=all,
            Use::FindAbsent => 0..=errors,
        };
        assert!(
            expected.contains(&yeses),
            "{name} said yes to {yeses} of {all}"
        );
        ns
    }

    fn bytes_per_item(&mut self, rate: &str, option: &str) -> f64 {
        self.client.ok(format!(
            "{}.RESERVE sized {rate} 1000000 {option}",
            self.prefix
        ));
        let size = self
            .client
            .call(format!("{}.INFO sized", self.prefix))
            .field("Size");
        assert_eq!(self.client.call("DEL sized"), 1);
        size.int() as f64 / 1e6
    }
}

fn count_yeses(reply: &Reply) -> usize {
    match reply {
        Reply::Int(count) => *count as usize,
        Reply::Bulk(flags) => flags.iter().filter(|flag| **flag == b'1').count(),
        flags => flags.items().iter().map(count_yeses).sum(),
    }
}
