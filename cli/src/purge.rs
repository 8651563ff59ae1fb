//! `cacheguard purge`: a server without the module cannot load a file that holds the module's types.

use std::process::ExitCode;

use anyhow::Result;
use redis::{Cmd, cmd};
use serde::Serialize;

use crate::exit;
use crate::fleet::{self, Fleet, Node, Scan};
use crate::text::{Output, Report, count};

const EXAMPLES: &str = "\
Examples:
  cacheguard purge --filters --dry-run
  cacheguard purge --filters

It covers every database of every primary, and leaves values with no tags alone. Stop the code that
calls CG.* first: the exit code is 3 if markers or tagged values come back.";

/// A key may have become a plain value since the scan saw it.
const DELETE_IF_TYPE: &str = "\
if redis.call('TYPE', KEYS[1]).ok ~= ARGV[1] then return 0 end
return redis.call('UNLINK', KEYS[1])";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Also remove every Bloom filter and allow-list, and take all unconfirmed values to be right
    #[arg(long)]
    filters: bool,
    /// Count, and remove nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: fleet::Options,
}

#[derive(Serialize)]
struct PurgeReport {
    dry_run: bool,
    markers: Counts,
    tagged_values: Counts,
    filters: Counts,
    #[serde(skip)]
    with_filters: bool,
}

#[derive(Serialize)]
struct Counts {
    removed: u64,
    left: u64,
}

impl Report for PurgeReport {
    fn lines(&self) -> Vec<String> {
        let filters = &self.filters;
        let verb = if self.dry_run {
            "Would remove"
        } else {
            "Removed"
        };
        let mut lines = vec![format!("{verb} {}.", self.list(|counts| counts.removed))];
        if self.came_back() {
            lines.push(format!(
                "{} are there now. Stop whatever still calls CG.*, and purge again.",
                self.list(|counts| counts.left)
            ));
        } else if filters.left > 0 {
            lines.push(format!(
                "Kept {}. To start without the module, add --filters.",
                count(filters.left, "filter")
            ));
        } else if !self.with_filters {
            lines.push("To start without the module, run this again with --filters.".to_owned());
        } else if !self.dry_run {
            lines.push(
                "To start without the module, rewrite the AOF and save the RDB on every node, and \
                 remove the loadmodule and cacheguard.* lines from its configuration."
                    .to_owned(),
            );
        }
        lines
    }
}

impl PurgeReport {
    /// Such as `3 markers, 2 tagged values and 1 filter`.
    fn list(&self, figure: fn(&Counts) -> u64) -> String {
        let tagged = match figure(&self.tagged_values) {
            0 => String::new(),
            values => format!(", {}", count(values, "tagged value")),
        };
        let markers = count(figure(&self.markers), "marker");
        format!(
            "{markers}{tagged} and {}",
            count(figure(&self.filters), "filter")
        )
    }

    fn came_back(&self) -> bool {
        self.markers.left + self.tagged_values.left > 0
            || self.with_filters && self.filters.left > 0
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut fleet = Fleet::open(&args.connection)?;
    fleet.ask_primaries(|_| Ok(()))?;
    let mut purge = |kind: &str, remove: bool| -> Result<Counts> {
        let mut on_primaries = |delete: bool| -> Result<u64> {
            let counts = fleet.ask_primaries(|node| count_or_delete(node, kind, delete))?;
            Ok(counts.iter().sum())
        };
        let removed = if remove {
            on_primaries(!args.dry_run)?
        } else {
            0
        };
        let left = if remove && args.dry_run {
            0
        } else {
            on_primaries(false)?
        };
        Ok(Counts { removed, left })
    };
    let report = PurgeReport {
        dry_run: args.dry_run,
        markers: purge(Scan::MARKER, true)?,
        tagged_values: purge(Scan::TAGGED, true)?,
        filters: purge(Scan::FILTER, args.filters)?,
        with_filters: args.filters,
    };
    if args.filters && !args.dry_run {
        // While values are unconfirmed, a rewritten AOF holds commands of the module.
        fleet.ask_primaries(|node| node.query::<()>(&cmd("CG.TRUST")))?;
    }
    args.output.show(&report)?;
    Ok(exit::conclude(&[], report.came_back()))
}

/// Counts or deletes the keys of one type in every database of a node.
fn count_or_delete(node: &mut Node, kind: &str, delete: bool) -> Result<u64> {
    let keyspace = node.info(&["keyspace"])?;
    let mut total = 0;
    for database in keyspace.keys().filter_map(|name| name.strip_prefix("db")) {
        node.query::<()>(cmd("SELECT").arg(database))?;
        let mut scan = Scan::of_type(kind);
        while let Some(keys) = scan.next_page(node)? {
            total += if delete {
                let script = |key| {
                    cmd("EVAL")
                        .arg(DELETE_IF_TYPE)
                        .arg(1)
                        .arg(key)
                        .arg(kind)
                        .take()
                };
                let commands: Vec<Cmd> = keys.iter().map(script).collect();
                node.query_all::<u64>(&commands)?.iter().sum()
            } else {
                keys.len() as u64
            };
        }
    }
    Ok(total)
}
