//! Server instructions per command, beside the plain commands, the Lua lock and another build of
//! the module. `count` takes the figures, and this file prints them.

mod count;

use crate::setup::Setup;
use crate::table::Target::{self, AtLeast, AtMost};
use crate::table::{Table, whole};
use count::{Costs, KEYS, ServerCosts};

/// Each row's title, and the label of its count.
const COUNTS: &[(&str, &str)] = &[
    ("`GET`, no module", "get"),
    ("`GET` of another key, with the filter", "get-other"),
    ("`GET` under `PLAIN`", "get-plain"),
    ("`CG.READ` hit, with the filter", "read-filter"),
    ("`SET` of another key, with the filter", "set-filter"),
    ("`SET ... EX` under `PLAIN`", "set-plain"),
    ("`CG.GET` hit", "hit"),
    ("`CG.GET` hit with `WAIT`", "hit-wait"),
    ("`CG.GET` hit with `BOUND`", "hit-bound"),
    ("`CG.READ` hit", "read"),
    ("`CG.READ` hit with `META`", "read-meta"),
    ("`GET` of 1,920 short keys, no module", "get-short"),
    ("`CG.READ` hit of those", "read-short"),
    ("`CG.PEEK`", "peek"),
    ("Lua hit", "lua-hit"),
    ("`CG.GET` hit, ten tags", "hit-tags"),
    ("the same, first after a `CG.INVALIDATE`", "hit-tags-again"),
    ("`CG.READ` hit, ten tags", "read-tags"),
    ("`CG.READ` hit with `META`, ten tags", "read-meta-tags"),
    ("`CG.GET` miss and `CG.FILL`", "fill"),
    ("miss and fill, `MARKERS no`", "fill-no-markers"),
    ("miss and fill, one tag", "fill-tag"),
    ("miss and fill, ten tags", "fill-tags"),
    ("Lua miss and fill", "lua-fill"),
    ("`SET`, no module", "set"),
    ("`SET`, module loaded", "set-module"),
    ("`SET`, another key in flight", "set-in-flight"),
    ("`GET` of 16 KB, no module", "get-16kb"),
    ("`CG.GET` hit of 16 KB", "hit-16kb"),
    ("`CG.GET` hit of 16 KB, one tag", "hit-tag-16kb"),
    ("`GET` of 64 KB, no module", "get-64kb"),
    ("`CG.GET` hit of 64 KB", "hit-64kb"),
    ("`CG.GET` hit of 64 KB, one tag", "hit-tag-64kb"),
];

/// Each target holds for the servers whose names begin so.
type Targets = &'static [(&'static str, Target)];

const HIT: Targets = &[("Redis 8", AtMost(1.4)), ("Redis 7.0", AtMost(1.6))];
const READ: Targets = &[("Redis 8", AtMost(1.2))];
const OTHER_GET: Targets = &[("Redis 8", AtMost(1.18))];
const PLAIN_GET: Targets = &[("Redis 8", AtMost(1.45))];
const LUA_HIT: Targets = &[("Redis 8", AtLeast(5.0))];
const LUA_FILL: Targets = &[("Redis 8", AtLeast(4.0))];
const SET: Targets = &[("Redis 8", AtMost(1.15))];
const TAGS: Targets = &[("", AtMost(1.1))];
/// A value that is copied costs about three times as much at four times the size.
const NO_COPY: Targets = &[("Valkey", AtMost(1.05))];
const UNCHANGED: Targets = &[("", AtMost(1.02))];

/// Each row's title, the labels of the two counts that it divides, and its targets.
#[rustfmt::skip]
const RATIOS: &[(&str, &str, &str, Targets)] = &[
    ("`GET` of another key over `GET`", "get-other", "get", OTHER_GET),
    ("`GET` under `PLAIN` over `GET`", "get-plain", "get", PLAIN_GET),
    ("`CG.READ` hit with the filter over `GET`", "read-filter", "get", &[]),
    ("`SET` with the filter over no module", "set-filter", "set", &[]),
    ("`CG.GET` hit over `GET`", "hit", "get", HIT),
    ("the same with `BOUND`", "hit-bound", "get", &[]),
    ("`CG.READ` hit over `GET`", "read", "get", READ),
    ("the same on 1,920 short keys", "read-short", "get-short", READ),
    ("the same with `META`", "read-meta", "get", &[]),
    ("`CG.GET` hit with ten tags over none", "hit-tags", "hit", TAGS),
    ("the same, first after a `CG.INVALIDATE`", "hit-tags-again", "hit", TAGS),
    ("`CG.READ` hit with ten tags over none", "read-tags", "read", TAGS),
    ("miss and fill with one tag over none", "fill-tag", "fill", &[]),
    ("miss and fill with ten tags over none", "fill-tags", "fill", &[]),
    ("Lua hit over ours", "lua-hit", "hit", LUA_HIT),
    ("Lua miss and fill over ours", "lua-fill", "fill", LUA_FILL),
    ("the same with `MARKERS no`", "lua-fill", "fill-no-markers", &[]),
    ("`SET` with the module over without", "set-module", "set", SET),
    ("the same with another key in flight", "set-in-flight", "set", SET),
    ("16 KB hit over `GET`", "hit-16kb", "get-16kb", &[]),
    ("64 KB hit over `GET`", "hit-64kb", "get-64kb", &[]),
    ("64 KB hit with a tag over `GET`", "hit-tag-64kb", "get-64kb", &[]),
    ("64 KB hit with a tag over 16 KB", "hit-tag-64kb", "hit-tag-16kb", NO_COPY),
];

/// The counts in which the module must allocate nothing.
const NO_ALLOCATIONS: &[&str] = &[
    "get-other",
    "hit",
    "hit-bound",
    "read",
    "read-meta",
    "hit-tags",
    "read-meta-tags",
];

pub fn run(setup: &Setup) {
    let count = |program| ServerCosts::count(setup, program);
    let servers: Vec<ServerCosts> = setup.programs.iter().map(count).collect();
    // Leaves the row out if a build lacks the commands for its figure.
    let row = |table: &Table, title, cell: &dyn Fn(&ServerCosts) -> Option<String>| {
        if let Some(cells) = servers.iter().map(cell).collect::<Option<Vec<_>>>() {
            table.row(title, cells);
        }
    };

    let table = Table::new("instructions per command", setup.names());
    for (title, label) in COUNTS {
        row(&table, title, &|server| {
            instructions(&server.costs, label).map(whole)
        });
    }
    drop(table);

    let table = Table::new("in proportion", setup.names());
    for (title, above, below, targets) in RATIOS {
        row(&table, title, &|server| {
            let ratio = instructions(&server.costs, above)? / instructions(&server.costs, below)?;
            Some(with_target(ratio, 2, server.name, targets))
        });
    }
    drop(table);

    let hits = KEYS.len() as f64;
    let heading = format!("our allocations in {} hits", whole(hits));
    let table = Table::new(&heading, setup.names());
    for (title, label) in COUNTS.iter().filter(|row| NO_ALLOCATIONS.contains(&row.1)) {
        row(&table, title, &|server| {
            Some(AtMost(0.0).beside(server.costs.get(*label)?.allocations * hits, 0))
        });
    }
    drop(table);

    if setup.baseline.is_some() {
        let table = Table::new("this build over the baseline", setup.names());
        for (title, label) in COUNTS {
            row(&table, title, &|server| {
                let before = instructions(&server.baseline, label)?;
                let ratio = instructions(&server.costs, label)? / before;
                Some(with_target(ratio, 3, server.name, UNCHANGED))
            });
        }
    }
}

fn instructions(costs: &Costs, label: &str) -> Option<f64> {
    costs.get(label).map(|cost| cost.instructions)
}

fn with_target(ratio: f64, decimals: usize, server: &str, targets: Targets) -> String {
    match targets.iter().find(|(name, _)| server.starts_with(name)) {
        Some((_, target)) => target.beside(ratio, decimals),
        None => format!("{ratio:.decimals$}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A misspelt label would leave its row out without a word.
    #[test]
    fn every_label_names_a_row_of_counts() {
        let divided = RATIOS.iter().flat_map(|row| [&row.1, &row.2]);
        for label in divided.chain(NO_ALLOCATIONS) {
            assert!(COUNTS.iter().any(|row| row.1 == *label), "{label}");
        }
    }
}
