//! `cacheguard ban` and `unban`: a ban belongs to one node, so these reach all of them.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use redis::cmd;
use serde::Serialize;

use crate::exit;
use crate::fleet::{self, Fleet, Member, Node, Survey};
use crate::text::{Output, Report, count, parse_positive_duration, printable, span};

const EXAMPLES: &str = "\
Examples:
  cacheguard ban 203.0.113.7 15m
  cacheguard ban --list
  cacheguard unban 203.0.113.7

A caller is whatever the application passes to CG.GET as CALLER.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct BanArgs {
    /// Whom to ban, as `top` shows them among the suspects
    #[arg(required_unless_present = "list")]
    caller: Option<String>,
    /// For how long, such as 15m
    #[arg(required_unless_present = "list", value_parser = parse_positive_duration)]
    duration: Option<Duration>,
    /// Show the bans and the nodes that lack one, with exit code 3 if any does
    #[arg(long, conflicts_with = "caller")]
    list: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: fleet::Options,
}

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct UnbanArgs {
    /// Whose ban to lift
    caller: String,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: fleet::Options,
}

pub fn ban(args: BanArgs) -> Result<ExitCode> {
    let mut fleet = Fleet::open(&args.connection)?;
    let Some((caller, duration)) = args.caller.zip(args.duration) else {
        return list(&mut fleet, &args.output);
    };
    let survey = fleet.survey(|node| {
        let was_banned = bans(node)?
            .iter()
            .any(|(name, _)| name == caller.as_bytes());
        let duration = format!("{}ms", duration.as_millis());
        node.query::<()>(cmd("CG.BAN").arg(&caller).arg(duration))?;
        Ok(was_banned)
    });
    let done = format!("Banned for {}", humantime::format_duration(duration));
    Change::conclude(done, &caller, &survey, &args.output)
}

pub fn unban(args: UnbanArgs) -> Result<ExitCode> {
    let mut fleet = Fleet::open(&args.connection)?;
    let survey = fleet.survey(|node| node.query(cmd("CG.UNBAN").arg(&args.caller)));
    let done = if survey.answers.iter().any(|(_, was_banned)| *was_banned) {
        "Unbanned"
    } else {
        "Was not banned"
    };
    Change::conclude(done.to_owned(), &args.caller, &survey, &args.output)
}

/// Callers, and the milliseconds that each ban has left.
pub fn bans(node: &mut Node) -> Result<Vec<(Vec<u8>, u64)>> {
    node.query(&cmd("CG.BANS"))
}

#[derive(Serialize)]
struct Change {
    #[serde(skip)]
    done: String,
    caller: String,
    nodes: Vec<Before>,
    errors: Vec<String>,
}

#[derive(Serialize)]
struct Before {
    #[serde(flatten)]
    member: Member,
    was_banned: bool,
}

impl Change {
    fn conclude(
        done: String,
        caller: &str,
        survey: &Survey<bool>,
        output: &Output,
    ) -> Result<ExitCode> {
        let before = |(member, was_banned): &(Member, bool)| Before {
            member: member.clone(),
            was_banned: *was_banned,
        };
        output.show(&Self {
            done,
            caller: printable(caller),
            nodes: survey.answers.iter().map(before).collect(),
            errors: fleet::messages(&survey.failures),
        })?;
        Ok(exit::conclude(&survey.failures, false))
    }
}

impl Report for Change {
    fn lines(&self) -> Vec<String> {
        if self.nodes.is_empty() {
            return Vec::new();
        }
        let nodes = count(self.nodes.len() as u64, "node");
        let mut lines = vec![format!("{} on {nodes}: {}", self.done, self.caller)];
        if self.nodes.iter().any(|node| node.was_banned) {
            let others = self.nodes.iter().filter(|node| !node.was_banned);
            lines.extend(others.map(|node| format!("  {} differed: it had no ban", node.member)));
        }
        lines
    }
}

#[derive(Serialize)]
struct Listing {
    bans: Vec<Ban>,
    errors: Vec<String>,
}

#[derive(Serialize)]
struct Ban {
    caller: String,
    seconds_left: u64,
    missing_on: Vec<Member>,
}

fn list(fleet: &mut Fleet, output: &Output) -> Result<ExitCode> {
    let survey = fleet.survey(bans);
    let mut all: BTreeMap<&[u8], Ban> = BTreeMap::new();
    for (member, bans) in &survey.answers {
        for (caller, left_ms) in bans {
            let ban = all.entry(caller).or_insert_with(|| Ban {
                caller: printable(caller),
                seconds_left: 0,
                missing_on: survey.answers.iter().map(|(m, _)| m.clone()).collect(),
            });
            ban.seconds_left = ban.seconds_left.max(left_ms.div_ceil(1000));
            ban.missing_on.retain(|other| other != member);
        }
    }
    let differs = all.values().any(|ban| !ban.missing_on.is_empty());
    output.show(&Listing {
        bans: all.into_values().collect(),
        errors: fleet::messages(&survey.failures),
    })?;
    Ok(exit::conclude(&survey.failures, differs))
}

impl Report for Listing {
    fn lines(&self) -> Vec<String> {
        if self.bans.is_empty() && self.errors.is_empty() {
            return vec!["No bans.".to_owned()];
        }
        let mut lines = Vec::new();
        for ban in &self.bans {
            lines.push(format!("{}: {} left", ban.caller, span(ban.seconds_left)));
            lines.extend(
                ban.missing_on
                    .iter()
                    .map(|node| format!("  missing on {node}")),
            );
        }
        lines
    }
}
