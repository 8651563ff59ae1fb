//! `cacheguard extend`: makes TTLs longer and spreads them, through `CG.EXPIRE ... GT FRESH`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cacheguard_syntax::number::parse_percent;
use clap::ArgGroup;
use serde::Serialize;

use crate::fleet::{self, Fleet, KeyState, Request};
use crate::ids;
use crate::policy::Policies;
use crate::text::{self, Output, Report, count, parse_duration, parse_positive_duration, span};

const EXAMPLES: &str = "\
Examples:
  cacheguard extend product: --ttl 6h --spread 2h --dry-run
  cacheguard extend product: --ttl 6h --spread 2h
  cacheguard extend --keys sale.csv --column key --ttl 3d

Stale and held values are left alone, since they may be out of date (CG.DEL SOFT or HOLD).";

/// Keys of a file that are looked at and extended together.
const PAGE: usize = 1000;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, group(ArgGroup::new("which").required(true)))]
pub struct Args {
    /// Extend the keys that start with this
    #[arg(group = "which", value_parser = text::parse_prefix)]
    #[arg(conflicts_with_all = ["column", "header", "escaped", "verbatim"])]
    prefix: Option<String>,
    /// Extend the keys in this file, one a line, or - for standard input
    #[arg(short, long, group = "which", value_name = "FILE")]
    keys: Option<PathBuf>,
    /// How long from now each key stays fresh, at least
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_duration)]
    ttl: Duration,
    /// Added at random: a duration, or a share of the TTL
    #[arg(long, value_name = "DURATION|N%", default_value = "10%", value_parser = Spread::parse)]
    spread: Spread,
    /// Count, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    format: ids::Format,
    #[command(flatten)]
    connection: fleet::Options,
}

#[derive(Clone, Copy)]
enum Spread {
    /// Hundredths of a percent of the TTL.
    Share(u32),
    Fixed(Duration),
}

impl Spread {
    fn parse(text: &str) -> Result<Self> {
        if text.ends_with('%') {
            return Ok(Self::Share(parse_percent("share", text.as_bytes())? as u32));
        }
        parse_duration(text).map(Self::Fixed)
    }

    fn of(self, ttl: Duration) -> Duration {
        match self {
            Self::Share(share) => ttl * share / 10_000,
            Self::Fixed(spread) => spread,
        }
    }
}

#[derive(Default, Serialize)]
struct ExtendReport {
    dry_run: bool,
    ttl_ms: u64,
    spread_ms: u64,
    /// In a dry run, the most that could be: some random TTLs would be shorter than the present one.
    extended: u64,
    already_longer: u64,
    no_ttl: u64,
    stale: u64,
    /// With tagged nulls. Only the server knows these, so a dry run counts them as extended.
    held: u64,
    missing: u64,
}

impl Report for ExtendReport {
    fn lines(&self) -> Vec<String> {
        let verb = if self.dry_run {
            "Would extend up to"
        } else {
            "Extended"
        };
        let mut lines = vec![format!(
            "{verb} {} to stay fresh for between {} and {}.",
            count(self.extended, "key"),
            span(self.ttl_ms / 1000),
            span((self.ttl_ms + self.spread_ms).div_ceil(1000)),
        )];
        let others = [
            (self.already_longer, "with a longer TTL already"),
            (self.no_ttl, "with no TTL"),
            (self.stale, "in the stale window"),
            (self.held, "under a HOLD, or with a tagged null"),
            (self.missing, "not cached"),
        ];
        let others = others.iter().filter(|(keys, _)| *keys > 0);
        lines.extend(
            others.map(|(keys, why)| format!("Left alone: {} {why}.", count(*keys, "key"))),
        );
        lines
    }
}

impl ExtendReport {
    fn extend(&mut self, fleet: &mut Fleet, policies: &[Policies], keys: &[Vec<u8>]) -> Result<()> {
        let mut short = Vec::new();
        for (key, state) in keys.iter().zip(fleet.key_states(keys)?) {
            let enough_ms = self.ttl_ms + self.spread_ms;
            if !self.count_if_left_alone(state, stale_ms(policies, key), enough_ms) {
                short.push(key.clone());
            }
        }
        if self.dry_run {
            self.extended += short.len() as u64;
            return Ok(());
        }

        let sent_at = Instant::now();
        let requests: Vec<Request> = short.iter().map(|key| self.request(key)).collect();
        let mut declined = Vec::new();
        for (key, is_extended) in short.into_iter().zip(fleet.route::<bool>(&requests)?) {
            match is_extended {
                true => self.extended += 1,
                false => declined.push(key),
            }
        }
        // The reply does not say why, so look again. A key that is fresh and too short is held,
        // or is a tagged null.
        let states = fleet.key_states(&declined)?;
        let elapsed_ms = sent_at.elapsed().as_millis() as u64 + 1;
        for (key, state) in declined.iter().zip(states) {
            let enough_ms = self.ttl_ms.saturating_sub(elapsed_ms);
            if !self.count_if_left_alone(state, stale_ms(policies, key), enough_ms) {
                self.held += 1;
            }
        }
        Ok(())
    }

    /// False, and not counted, for a key that is fresh for less than `enough_ms`.
    fn count_if_left_alone(&mut self, state: KeyState, stale_ms: u64, enough_ms: u64) -> bool {
        let counter = match state {
            KeyState::Missing | KeyState::Internal => &mut self.missing,
            KeyState::NoTtl => &mut self.no_ttl,
            KeyState::Expiring { left_ms, is_value } => {
                match left_ms.saturating_sub(if is_value { stale_ms } else { 0 }) {
                    0 => &mut self.stale,
                    fresh_ms if fresh_ms >= enough_ms => &mut self.already_longer,
                    _ => return false,
                }
            }
        };
        *counter += 1;
        true
    }

    fn request(&self, key: &[u8]) -> Request {
        let lifetime = ("PX", self.ttl_ms, "JITTER", self.spread_ms);
        Request::new("CG.EXPIRE", key)
            .arg(lifetime)
            .arg(&["GT", "FRESH"])
    }
}

/// The key's stale window, or the longest one if the primaries' policies differ.
fn stale_ms(policies: &[Policies], key: &[u8]) -> u64 {
    let longest = policies.iter().map(|node| node.of(key).stale).max();
    longest.unwrap_or_default().as_millis() as u64
}

pub fn run(args: Args) -> Result<ExitCode> {
    let listed = args
        .keys
        .as_deref()
        .map(|path| read_keys(path, &args.format));
    let listed = listed.transpose().context("nothing was changed")?;
    let mut fleet = Fleet::open(&args.connection)?;
    let policies = fleet.ask_primaries(Policies::read)?;
    let mut report = ExtendReport {
        dry_run: args.dry_run,
        ttl_ms: args.ttl.as_millis() as u64,
        spread_ms: args.spread.of(args.ttl).as_millis() as u64,
        ..ExtendReport::default()
    };
    let bar = text::progress("keys", listed.as_ref().map(|keys| keys.len() as u64))?;
    let mut visit = |fleet: &mut Fleet, keys: &[Vec<u8>]| {
        bar.inc(keys.len() as u64);
        report.extend(fleet, &policies, keys)
    };
    match listed {
        Some(keys) => keys
            .chunks(PAGE)
            .try_for_each(|keys| visit(&mut fleet, keys))?,
        None => fleet.scan(&args.prefix.unwrap_or_default(), visit)?,
    }
    bar.finish_and_clear();
    args.output.show(&report)?;
    Ok(ExitCode::SUCCESS)
}

/// Reads all the keys before any is changed, so that a bad line changes nothing.
fn read_keys(path: &Path, format: &ids::Format) -> Result<Vec<Vec<u8>>> {
    // A key listed twice would get the longer of two random TTLs, which skews the spread.
    let mut keys = Vec::new();
    ids::Items::Text(ids::open(path)?, format.clone()).for_each_name(|key| {
        keys.push(key.to_vec());
        Ok(())
    })?;
    keys.sort_unstable();
    keys.dedup();
    ensure!(!keys.is_empty(), "the input has no keys");
    Ok(keys)
}
