//! `cacheguard invalidate`: `CG.DEL` for a list of keys, or `CG.INVALIDATE` for a list of tags.

use std::mem;
use std::process::ExitCode;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use cacheguard_syntax::MAX_TAG_BYTES;
use indicatif::{HumanCount, ProgressBar};
use redis::{Cmd, cmd};
use serde::Serialize;

use crate::exit::Interrupt;
use crate::fleet::{self, Fleet, ReplicationIds, Request};
use crate::ids::{self, Source};
use crate::text::{self, Output, Report, count, parse_duration};

const EXAMPLES: &str = "\
Examples:
  cacheguard invalidate keys.txt
  echo tenant:42 | cacheguard invalidate --tags -
  cacheguard invalidate --tags --soft --hold 2s --database mysql://app@db/shop \\
      --query \"SELECT CONCAT('product:', id) FROM product WHERE brand = 7\"

Run it after the change is committed. Running it again is harmless. A query's rows are invalidated
as they arrive. Other input is read whole first, so a bad line invalidates nothing.";

/// Keys or tags that are sent together. A call may have ten times as many tags, but the server
/// answers no other client while it takes one in.
const BATCH: usize = 1000;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    input: ids::Input,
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
    fn noun(&self) -> &'static str {
        if self.tags { "tag" } else { "key" }
    }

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
    let plural = format!("{}s", args.noun());
    let source = Source::new(&args.input, &args.format, &plural, args.connection.timeout)?;
    // Fail before a long export runs, not after it.
    let fleet = open(&args)?;
    let interrupt = Interrupt::catch()?;
    let run = if let Source::Database(_) = source {
        let mut run = Run::new(&args, fleet, &interrupt, text::progress(&plural, None)?)?;
        let streamed = run.stream(source);
        streamed.with_context(|| match run.bar.position() {
            0 => "stopped at the start".to_owned(),
            done => format!(
                "stopped after {}, so run this again",
                count(done, args.noun())
            ),
        })?;
        run
    } else {
        let names = read(source, &args, &plural, &interrupt).context("nothing was invalidated")?;
        let total = names.len() as u64;
        let bar = text::progress(&plural, Some(total))?;
        // The first connections may have timed out meanwhile, and the nodes may have changed.
        let mut run = Run::new(&args, open(&args)?, &interrupt, bar)?;
        let sent = names.chunks(BATCH).try_for_each(|batch| run.send(batch));
        sent.with_context(|| {
            let (done, all) = (HumanCount(run.bar.position()), count(total, args.noun()));
            format!("stopped after {done} of {all}, so run this again")
        })?;
        run
    };
    args.output.show(&run.finish()?)?;
    Ok(ExitCode::SUCCESS)
}

struct Run<'a> {
    args: &'a Args,
    fleet: Fleet,
    interrupt: &'a Interrupt,
    before: ReplicationIds,
    /// Its position is the number of keys or tags that are done.
    bar: ProgressBar,
    cached: u64,
}

impl<'a> Run<'a> {
    fn new(
        args: &'a Args,
        mut fleet: Fleet,
        interrupt: &'a Interrupt,
        bar: ProgressBar,
    ) -> Result<Self> {
        Ok(Self {
            before: ReplicationIds::read(&mut fleet)?,
            args,
            fleet,
            interrupt,
            bar,
            cached: 0,
        })
    }

    fn send(&mut self, batch: &[Vec<u8>]) -> Result<()> {
        self.interrupt.check()?;
        let options = self.args.options();
        match self.args.tags {
            true => self
                .fleet
                .run_on_any_primary(&tags_command(batch, &options), self.interrupt)?,
            false => self.cached += delete_keys(&mut self.fleet, batch, &options)?,
        }
        self.bar.inc(batch.len() as u64);
        Ok(())
    }

    /// Sends each batch as it arrives, so that a result of any size takes little memory.
    fn stream(&mut self, source: Source) -> Result<()> {
        let is_tags = self.args.tags;
        let reader = source.start(move |items, sender| {
            let mut batch = Vec::new();
            items.for_each_name(|name| {
                batch.push(checked(name, is_tags)?);
                if batch.len() < BATCH {
                    return Ok(());
                }
                let sent = sender.send(mem::take(&mut batch));
                sent.map_err(|_| anyhow!("the run ended"))
            })?;
            Ok(batch)
        })?;
        let last = reader.finish(self.interrupt, |batch| match batch {
            Some(batch) => self.send(&batch),
            // This also keeps the connections from timing out while the query gives nothing.
            None => self.before.check(&mut self.fleet),
        })?;
        last.chunks(BATCH).try_for_each(|batch| self.send(batch))
    }

    fn finish(mut self) -> Result<InvalidateReport> {
        let (done, cached) = (self.bar.position(), self.cached);
        self.bar.finish_and_clear();
        self.before.check(&mut self.fleet)?;
        Ok(match self.args.tags {
            true => InvalidateReport::Tags { tags: done },
            false => InvalidateReport::Keys { keys: done, cached },
        })
    }
}

fn open(args: &Args) -> Result<Fleet> {
    let mut fleet = Fleet::open(&args.connection)?;
    fleet.ask_primaries(|_| Ok(()))?;
    Ok(fleet)
}

/// All the keys or tags, sorted and each once.
fn read(source: Source, args: &Args, plural: &str, interrupt: &Interrupt) -> Result<Vec<Vec<u8>>> {
    let bar = text::progress(&format!("{plural} read"), source.count_lines()?)?;
    let (is_tags, thread_bar) = (args.tags, bar.clone());
    let is_export = matches!(source, Source::Export(..));
    let reader = source.start(move |items, _open_until_the_end: SyncSender<()>| {
        let mut names = Vec::new();
        items.for_each_name(|name| {
            names.push(checked(name, is_tags)?);
            thread_bar.inc(1);
            Ok(())
        })?;
        names.sort_unstable();
        names.dedup();
        Ok(names)
    })?;
    let names = reader.finish(interrupt, |_| Ok(()));
    bar.finish_and_clear();
    let names = names?;
    // Only a command's exit status tells "no row changed" from an export that failed.
    ensure!(
        !names.is_empty() || is_export,
        "the input has no {plural}; if an export may find none, give its command after --"
    );
    Ok(names)
}

fn checked(name: &[u8], is_tag: bool) -> Result<Vec<u8>> {
    ensure!(
        !is_tag || name.len() <= MAX_TAG_BYTES,
        "the tag {} is over {MAX_TAG_BYTES} bytes",
        ids::excerpt(name)
    );
    Ok(name.to_vec())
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
