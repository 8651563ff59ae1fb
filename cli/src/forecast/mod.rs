//! `cacheguard forecast`: when a prefix's keys will expire.

mod timeline;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use indicatif::HumanCount;
use serde::Serialize;

use crate::exit;
use crate::fleet::{self, Fleet, KeyState};
use crate::text::{self, Output, Report, count, printable, span, table};
use timeline::{Bucket, Timeline};

const EXAMPLES: &str = "\
Examples:
  cacheguard forecast product:
  cacheguard forecast product: --horizon 2h --limit 500
  cacheguard forecast '*' --json

The exit code is 3 if an avalanche is coming. `cacheguard extend` spreads one out.";

/// With the heading and the last lines, they fit a terminal of 80 by 40.
const BARS: u64 = 30;
const BAR_WIDTH: u64 = 40;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Look at the keys that start with this, or at all for '*'
    #[arg(value_parser = text::parse_prefix)]
    prefix: String,
    /// How far ahead to look [default: until 99% have expired]
    #[arg(long, value_name = "DURATION", value_parser = text::parse_positive_duration)]
    horizon: Option<Duration>,
    /// Reloads a second that the database can take; any more is an avalanche [default: a second
    /// with 100 or more, and over 5 times the average before it]
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: fleet::Options,
}

#[derive(Serialize)]
struct Forecast {
    prefix: String,
    keys: u64,
    no_ttl: u64,
    /// Keys that expire after the last bucket.
    later: u64,
    buckets: Vec<Bucket>,
    avalanche: Option<Bucket>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut fleet = Fleet::open(&args.connection)?;
    fleet.ask_primaries(|_| Ok(()))?;
    let horizon = args.horizon.map(|horizon| horizon.as_secs().max(1));
    let (mut timeline, mut keys, mut no_ttl) = (Timeline::default(), 0, 0);
    let (start, bar) = (Instant::now(), text::progress("keys", None)?);
    fleet.scan(&args.prefix, |fleet, page| {
        // Times count from the start of the scan, so keys that expire together get the same second.
        let elapsed_ms = start.elapsed().as_millis() as u64;
        for state in fleet.key_states(page)? {
            match state {
                KeyState::Missing | KeyState::Internal => continue,
                KeyState::NoTtl => no_ttl += 1,
                KeyState::Expiring { left_ms, .. } => {
                    let second = (elapsed_ms + left_ms) / 1000;
                    if horizon.is_none_or(|horizon| second < horizon) {
                        timeline.add(second);
                    }
                }
            }
            keys += 1;
        }
        bar.set_position(keys);
        Ok(())
    })?;
    bar.finish_and_clear();

    let mut buckets = timeline.histogram(horizon.unwrap_or(timeline.horizon()), BARS);
    if let Some((last, horizon)) = buckets.last_mut().zip(horizon) {
        last.until_seconds = horizon;
    }
    let forecast = Forecast {
        prefix: printable(&args.prefix),
        keys,
        no_ttl,
        later: keys - no_ttl - buckets.iter().map(|bucket| bucket.keys).sum::<u64>(),
        buckets,
        avalanche: timeline.avalanche(args.limit),
    };
    args.output.show(&forecast)?;
    Ok(exit::conclude(&[], forecast.avalanche.is_some()))
}

impl Report for Forecast {
    fn lines(&self) -> Vec<String> {
        let mut lines = vec![format!(
            "{}*: {}, {} of them with no TTL",
            self.prefix,
            count(self.keys, "key"),
            HumanCount(self.no_ttl)
        )];
        if self.keys > self.no_ttl {
            lines.push(String::new());
            lines.extend(self.chart());
            lines.push(String::new());
        }
        lines.push(match &self.avalanche {
            None => "No avalanche in sight.".to_owned(),
            Some(burst) => format!(
                "Avalanche in {}: {} expire within {}, up to {} a second.\n\
                 Spread them with `cacheguard extend`.",
                span(burst.from_seconds),
                count(burst.keys, "key"),
                span(burst.until_seconds - burst.from_seconds),
                HumanCount(burst.peak_per_second)
            ),
        });
        lines
    }
}

impl Forecast {
    fn chart(&self) -> Vec<String> {
        let number = |n: u64| HumanCount(n).to_string();
        let mut rows = vec![["from", "keys", "peak/s"].map(String::from).to_vec()];
        rows.extend(self.buckets.iter().map(|bucket| {
            let figures = [bucket.keys, bucket.peak_per_second].map(number);
            [&[span(bucket.from_seconds)][..], &figures].concat()
        }));
        if self.later > 0 {
            rows.push(vec!["later".to_owned(), number(self.later)]);
        }
        let mut lines = table(&rows, 1);
        let most = self.buckets.iter().map(|bucket| bucket.keys).max();
        let bars = lines[1..].iter_mut().zip(&self.buckets);
        for (line, bucket) in bars.filter(|(_, bucket)| bucket.keys > 0) {
            let width = (bucket.keys * BAR_WIDTH).div_ceil(most.unwrap_or(1));
            *line += &format!("  {}", "█".repeat(width as usize));
            if self.avalanche.as_ref().is_some_and(|burst| {
                burst.from_seconds < bucket.until_seconds
                    && bucket.from_seconds < burst.until_seconds
            }) {
                *line += " < avalanche";
            }
        }
        lines
    }
}
