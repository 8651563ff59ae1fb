//! `cacheguard warm`: builds an allow-list, and commits it only if every id is known to be in it.

mod build;
mod lists;
mod parse;
mod patterns;

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use crate::exit::Interrupt;
use crate::fleet::{self, Fleet};
use crate::ids::{self, Source};
use crate::text::{self, Output, Report, count, printable};
pub use build::{Build, Kind};
use lists::Pattern;
pub use lists::{Batcher, Lists};
pub use patterns::list_key;

const EXAMPLES: &str = "\
Examples:
  cacheguard warm ids:product --database mysql://app@db/shop --query 'SELECT id FROM product'
  cacheguard warm ids:product -- ./export-ids
  cacheguard warm ids:product ids.txt --bitmap
  cacheguard warm ids:product export.csv --column sku
  cacheguard warm 'ids:{}' ids.txt --keys 'product:*'      (one list per slot)

A query or a command after -- is the safest source: it starts once the build has begun, and nothing
is committed unless it succeeds. A file exported earlier lacks the rows inserted since.";

/// For a stream of unknown length with no earlier list. The filter grows if there are more.
const DEFAULT_IDS: u64 = 1_000_000;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The allow-list's key, as in the policy's ALLOW. With {} in it, each slot gets its own list
    list: String,
    #[command(flatten)]
    input: ids::Input,
    /// For a list with {}: a cache key with * for the id, such as 'product:*:price'. Repeat it for
    /// each kind of key [default: from the policies that name the list]
    #[arg(short, long, value_name = "PATTERN", value_parser = Pattern::parse)]
    keys: Vec<Pattern>,
    /// Build an exact bitmap, for dense integer ids below 2^32
    #[arg(long, conflicts_with_all = ["rate", "capacity"])]
    bitmap: bool,
    /// The share of absent ids that the Bloom filter may let through
    #[arg(long, default_value = "0.01", value_parser = parse_rate)]
    rate: f64,
    /// Ids to make room for [default: a quarter more than the file has lines, or the list has ids]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..1 << 40))]
    capacity: Option<u64>,
    /// Commit nothing if fewer ids are read [default: half of what the list holds now]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    min_ids: Option<u64>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    format: ids::Format,
    #[command(flatten)]
    connection: fleet::Options,
}

fn parse_rate(text: &str) -> Result<f64> {
    let rate = text.parse().ok().filter(|rate| 0.0 < *rate && *rate < 1.0);
    rate.context("give a number between 0 and 1, such as 0.01")
}

#[derive(Serialize)]
struct WarmReport {
    list: String,
    kind: &'static str,
    ids: u64,
    lists: u64,
    seconds: f64,
}

impl Report for WarmReport {
    fn lines(&self) -> Vec<String> {
        vec![format!(
            "Committed {}: {} in {}, {:.1} s.",
            self.list,
            count(self.ids, "id"),
            count(self.lists, self.kind),
            self.seconds
        )]
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let start = Instant::now();
    let source = Source::new(&args.input, &args.format, "ids", args.connection.timeout)?;
    let mut fleet = Fleet::open(&args.connection)?;
    fleet.ask_primaries(|_| Ok(()))?;
    let lists = patterns::choose_lists(&mut fleet, &args.list, &args.keys)?;
    let held = build::count_ids(&mut fleet, &lists)?;
    let lines = source.count_lines()?;
    let expected = lines.unwrap_or(if held > 0 { held } else { DEFAULT_IDS });
    let capacity = args.capacity.unwrap_or(expected + expected / 4);
    let kind = if args.bitmap {
        Kind::Bitmap
    } else {
        Kind::Bloom {
            rate: args.rate,
            capacity: lists.capacity_of_each(capacity),
        }
    };

    let interrupt = Interrupt::catch()?;
    let mut build = Build::new(&mut fleet, &lists);
    let fill = || {
        let begun = build.begin(kind);
        begun.with_context(|| match held {
            0 => "the build cannot begin",
            _ => "the build cannot begin beside the old list, which stays until the commit",
        })?;
        let bar = text::progress("ids", lines)?;
        let batcher = Batcher::new(&lists);
        let reader = source
            .start(move |items, sender| parse::send_batches(items, kind, batcher, &sender))?;
        let ids = reader.finish(&interrupt, |chunk| match chunk {
            Some(chunk) => {
                bar.set_position(chunk.ids_read);
                build.add(chunk.batches)
            }
            // This also keeps the connections from timing out while an export prints nothing.
            None => build.check_primaries(),
        })?;
        check_count(ids, held, args.min_ids)?;
        build.check_primaries()?;
        interrupt.check()?;
        anyhow::Ok(ids)
    };
    let ids = { fill }().context("nothing was committed")?;
    build.commit()?;
    if !args.bitmap && ids > capacity {
        text::note(format!(
            "cacheguard: note: the list outgrew its room for {}; \
             with a larger --capacity it would be smaller and faster",
            count(capacity, "id")
        ));
    }

    args.output.show(&WarmReport {
        list: printable(&args.list),
        kind: kind.name(),
        ids,
        lists: lists.names().len() as u64,
        seconds: start.elapsed().as_secs_f64(),
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Through a pipe, an export that failed halfway looks the same as a short table.
fn check_count(ids: u64, held: u64, min_ids: Option<u64>) -> Result<()> {
    ensure!(ids > 0, "the input has no ids");
    let found = count(ids, "id");
    match min_ids {
        Some(least) => ensure!(
            ids >= least,
            "the input has {found}, under --min-ids {least}"
        ),
        None => ensure!(
            ids >= held / 2,
            "the input has {found} and the list holds about {held}, so the export may be cut \
             short; if it is whole, add --min-ids {ids}"
        ),
    }
    Ok(())
}
