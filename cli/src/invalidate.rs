//! `cacheguard invalidate`: `CG.DEL` for a list of keys, or `CG.INVALIDATE` for a list of tags.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cacheguard_syntax::MAX_TAG_BYTES;
use indicatif::HumanCount;
use redis::{Cmd, cmd};
use serde::Serialize;

use crate::exit::Interrupt;
use crate::fleet::{self, Feature, Fleet, ReplicationIds, Request};
use crate::ids::{self, Source};
use crate::text::{self, Output, Report, count, parse_duration};

const EXAMPLES: &str = "\
Examples:
  cacheguard invalidate keys.txt
  echo tenant:42 | cacheguard invalidate --tags -
  cacheguard invalidate --tags --soft --hold 2s -- \\
      mysql -N -e \"SELECT CONCAT('product:', id) FROM product WHERE brand = 7\" shop

Run it after the change is committed. It reads the whole input first, so a bad line or a failed
export invalidates nothing. Running it again is harmless.";

/// Keys or tags that are sent together. A call may have ten times as many tags, but the server
/// answers no other client while it takes one in.
const BATCH: usize = 1000;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The keys or tags, one a line unless --column is given, or - [default: standard input]
    file: Option<PathBuf>,
    /// Run this export, and read the keys or tags that it prints
    #[arg(last = true, conflicts_with = "file")]
    command: Vec<OsString>,
    /// The input has tags, not keys: invalidate every value that has one of them
    #[arg(long)]
    tags: bool,
    /// Make values stale instead, where their policy has a STALE window
    #[arg(long)]
    soft: bool,
    /// What is loaded within this time is fresh only until it ends, for a database replica that lags
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    hold: Option<Duration>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    format: ids::Format,
    #[command(flatten)]
    connection: fleet::Options,
}

impl Args {
    /// The options that `CG.DEL` and `CG.INVALIDATE` both take.
    fn options(&self) -> Vec<String> {
        let mut words = Vec::from_iter(self.soft.then(|| "SOFT".to_owned()));
        if let Some(hold) = self.hold.filter(|hold| hold.as_millis() > 0) {
            words.extend(["HOLD".to_owned(), hold.as_millis().to_string()]);
        }
        words
    }
}

#[derive(Serialize)]
#[serde(untagged)]
enum InvalidateReport {
    Keys { keys: u64, cached: u64 },
    Tags { tags: u64 },
}

impl Report for InvalidateReport {
    fn lines(&self) -> Vec<String> {
        vec![match *self {
            Self::Keys { keys: 0, .. } | Self::Tags { tags: 0 } => {
                "Invalidated nothing: the export found none.".to_owned()
            }
            Self::Keys { keys, cached } => format!(
                "Invalidated {}, {} of them cached.",
                count(keys, "key"),
                HumanCount(cached)
            ),
            Self::Tags { tags } => format!("Invalidated {}.", count(tags, "tag")),
        }]
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (noun, plural) = if args.tags {
        ("tag", "tags")
    } else {
        ("key", "keys")
    };
    let source = Source::new(args.file.as_deref(), &args.command, plural)?;
    // Fail before a long export runs, not after it.
    open(&args)?;
    let interrupt = Interrupt::catch()?;
    let names = read(source, &args, plural, &interrupt).context("nothing was invalidated")?;

    // The first connections may have timed out meanwhile, and the nodes may have changed.
    let mut fleet = open(&args)?;
    let before = ReplicationIds::read(&mut fleet)?;
    let (options, total) = (args.options(), names.len() as u64);
    let bar = text::progress(plural, Some(total))?;
    let mut cached = 0;
    for batch in names.chunks(BATCH) {
        let mut send = || {
            interrupt.check()?;
            match args.tags {
                true => fleet.run_on_any_primary(&tags_command(batch, &options), &interrupt)?,
                false => cached += delete_keys(&mut fleet, batch, &options)?,
            }
            anyhow::Ok(())
        };
        send().with_context(|| {
            let (done, all) = (HumanCount(bar.position()), count(total, noun));
            format!("stopped after {done} of {all}, so run this again")
        })?;
        bar.inc(batch.len() as u64);
    }
    bar.finish_and_clear();
    before.check(&mut fleet)?;

    args.output.show(&match args.tags {
        true => InvalidateReport::Tags { tags: total },
        false => InvalidateReport::Keys {
            keys: total,
            cached,
        },
    })?;
    Ok(ExitCode::SUCCESS)
}

fn open(args: &Args) -> Result<Fleet> {
    let mut fleet = Fleet::open(&args.connection)?;
    match args.tags {
        true => fleet.require(&Feature::TAGS)?,
        false => drop(fleet.ask_primaries(|_| Ok(()))?),
    }
    Ok(fleet)
}

fn read(source: Source, args: &Args, plural: &str, interrupt: &Interrupt) -> Result<Vec<Vec<u8>>> {
    let bar = text::progress(&format!("{plural} read"), source.count_lines()?)?;
    let (format, is_tags, thread_bar) = (args.format.clone(), args.tags, bar.clone());
    let reader = source.start(move |input, _open_until_the_end: SyncSender<()>| {
        ids::read_distinct(input, &format, |name| {
            ensure!(
                !is_tags || name.len() <= MAX_TAG_BYTES,
                "the tag {} is over {MAX_TAG_BYTES} bytes",
                ids::excerpt(name)
            );
            thread_bar.inc(1);
            Ok(())
        })
    })?;
    let names = reader.finish(interrupt, |_| Ok(()));
    bar.finish_and_clear();
    let names = names?;
    // Only a command's exit status tells "no row changed" from an export that failed.
    ensure!(
        !names.is_empty() || !args.command.is_empty(),
        "the input has no {plural}; if an export may find none, give its command after --"
    );
    Ok(names)
}

/// Gives how many of them existed.
fn delete_keys(fleet: &mut Fleet, keys: &[Vec<u8>], options: &[String]) -> Result<u64> {
    let request = |key: &Vec<u8>| Request::new("CG.DEL", key).arg(options);
    let requests: Vec<Request> = keys.iter().map(request).collect();
    Ok(fleet.route::<u64>(&requests)?.iter().sum())
}

/// Any one primary takes the call, and passes it on to the others.
fn tags_command(tags: &[Vec<u8>], options: &[String]) -> Cmd {
    let mut command = cmd("CG.INVALIDATE");
    command.arg(options).arg("TAGS").arg(tags).take()
}
