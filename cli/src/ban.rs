//! `cacheguard ban` and `unban`: a ban belongs to one node, so these reach all of them.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use redis::cmd;
use serde::Serialize;

use crate::exit;
use crate::fleet::{self, Fleet, Member, Node, Replies};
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
    let replies = fleet.ask_all(|node| {
        let was_banned = bans(node)?
            .iter()
            .any(|(name, _)| name == caller.as_bytes());
        let duration = format!("{}ms", duration.as_millis());
        node.query::<()>(cmd("CG.BAN").arg(&caller).arg(duration))?;
        Ok(was_banned)
    });
    let done = format!("Banned for {}", humantime::format_duration(duration));
    BanChange::report(done, &caller, &replies, &args.output)
}

pub fn unban(args: UnbanArgs) -> Result<ExitCode> {
    let mut fleet = Fleet::open(&args.connection)?;
    let replies = fleet.ask_all(|node| node.query(cmd("CG.UNBAN").arg(&args.caller)));
    let done = if replies.answers.iter().any(|(_, was_banned)| *was_banned) {
        "Unbanned"
    } else {
        "Was not banned"
    };
    BanChange::report(done.to_owned(), &args.caller, &replies, &args.output)
}

/// Callers, and the milliseconds that each ban has left.
pub fn bans(node: &mut Node) -> Result<Vec<(Vec<u8>, u64)>> {
    node.query(&cmd("CG.BANS"))
}

#[derive(Serialize)]
struct BanChange {
    #[serde(skip)]
    done: String,
    caller: String,
    nodes: Vec<NodeBefore>,
    errors: Vec<String>,
}

#[derive(Serialize)]
struct NodeBefore {
    #[serde(flatten)]
    member: Member,
    was_banned: bool,
}

impl BanChange {
    fn report(
        done: String,
        caller: &str,
        replies: &Replies<bool>,
        output: &Output,
    ) -> Result<ExitCode> {
        let before = |(member, was_banned): &(Member, bool)| NodeBefore {
            member: member.clone(),
            was_banned: *was_banned,
        };
        output.show(&Self {
            done,
            caller: printable(caller),
            nodes: replies.answers.iter().map(before).collect(),
            errors: fleet::messages(&replies.failures),
        })?;
        Ok(exit::conclude(&replies.failures, false))
    }
}

impl Report for BanChange {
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
struct BanList {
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
    let replies = fleet.ask_all(bans);
    let mut all: BTreeMap<&[u8], Ban> = BTreeMap::new();
    for (member, bans) in &replies.answers {
        for (caller, left_ms) in bans {
            let ban = all.entry(caller).or_insert_with(|| Ban {
                caller: printable(caller),
                seconds_left: 0,
                missing_on: replies.answers.iter().map(|(m, _)| m.clone()).collect(),
            });
            ban.seconds_left = ban.seconds_left.max(left_ms.div_ceil(1000));
            ban.missing_on.retain(|other| other != member);
        }
    }
    let differs = all.values().any(|ban| !ban.missing_on.is_empty());
    output.show(&BanList {
        bans: all.into_values().collect(),
        errors: fleet::messages(&replies.failures),
    })?;
    Ok(exit::conclude(&replies.failures, differs))
}

impl Report for BanList {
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
