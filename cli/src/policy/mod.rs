//! `cacheguard policy`: policies belong to one node, so this sets and compares them on all.

mod effective;
mod file;
mod save;
mod users;

use std::collections::HashMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use redis::cmd;
use serde::Serialize;

use crate::exit::{self, Fault};
use crate::fleet::{self, Fleet, Member, Node, Replies};
use crate::ids;
use crate::text::{Output, Report, count};
pub use effective::{Policies, Policy};
use file::Entry;
use users::Refused;

const SETTING: &str = "cacheguard.policies";
/// Room for thousands of policies. Anything longer is some other file.
const MAX_FILE_BYTES: u64 = 4 << 20;

const EXAMPLES: &str = "\
Examples:
  cacheguard policy check                      (do all nodes agree?)
  cacheguard policy check policies.txt         (what would apply change?)
  cacheguard policy apply policies.txt --save

The file has one policy a line:
  # Comments start with a hash sign.
  product: TTL 10m STALE 1m
  user:    POOL shop MAXLOADS 32 MAXWAIT 200ms";

#[derive(clap::Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Command {
    /// Replace the policies of every node, replicas included, with those of a file
    #[command(after_help = EXAMPLES)]
    Apply(ApplyArgs),
    /// Report the nodes that differ from a file, or from the other nodes, and the ACL users that
    /// PLAIN refuses, with exit code 3
    #[command(after_help = EXAMPLES)]
    Check {
        /// The policies, or - for standard input [default: what most nodes have]
        file: Option<PathBuf>,
        #[command(flatten)]
        output: Output,
        #[command(flatten)]
        connection: fleet::Options,
    },
}

#[derive(clap::Args)]
pub struct ApplyArgs {
    /// The policies, or - for standard input
    file: PathBuf,
    /// Also run CONFIG REWRITE on each node, so that the policies survive a restart
    #[arg(long)]
    save: bool,
    /// Save even where a module may be named on the server's command line
    #[arg(long, requires = "save")]
    force: bool,
    /// Accept a file with no policies, which removes them all
    #[arg(long)]
    allow_empty: bool,
    /// Apply even if PLAIN would make the commands of some ACL users fail
    #[arg(long)]
    allow_refused_users: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: fleet::Options,
}

pub fn run(command: Command) -> Result<ExitCode> {
    match command {
        Command::Apply(args) => apply(&mut Fleet::open(&args.connection)?, &args),
        Command::Check {
            file,
            output,
            connection,
        } => check(&mut Fleet::open(&connection)?, file.as_deref(), &output),
    }
}

fn apply(fleet: &mut Fleet, args: &ApplyArgs) -> Result<ExitCode> {
    let (path, save) = (&args.file, args.save);
    let wanted = validate(fleet, path).context("nothing was changed")?;
    ensure!(
        args.allow_empty || !wanted.is_empty(),
        "{path:?} has no policies; to remove all policies, add --allow-empty"
    );
    if !args.allow_refused_users {
        users::check_none_is_newly_refused(fleet, &wanted).context("nothing was changed")?;
    }
    if save && !args.force {
        save::check(fleet).context("nothing was changed")?;
    }
    let replies = fleet.ask_all(|node| {
        let before = Found::on(node, Some(&wanted))?;
        node.query::<()>(cmd("CONFIG").arg("SET").arg(SETTING).arg(wanted.join("; ")))?;
        if save {
            let saved = node.query::<()>(cmd("CONFIG").arg("REWRITE"));
            saved.context("the policies are applied but not saved")?;
        }
        Ok(before)
    });
    args.output
        .show(&Comparison::new(wanted, &replies, Some(save)))?;
    Ok(exit::conclude(&replies.failures, false))
}

fn check(fleet: &mut Fleet, path: Option<&Path>, output: &Output) -> Result<ExitCode> {
    let wanted = path.map(|path| validate(fleet, path)).transpose()?;
    let replies = fleet.ask_all(|node| Found::on(node, wanted.as_deref()));
    let wanted = wanted.unwrap_or_else(|| most_common(&replies));
    let comparison = Comparison::new(wanted, &replies, None);
    output.show(&comparison)?;
    let is_amiss = |node: &Difference| node.differs || !node.refused_users.is_empty();
    Ok(exit::conclude(
        &replies.failures,
        comparison.nodes.iter().any(is_amiss),
    ))
}

/// What a node has.
struct Found {
    policies: Vec<String>,
    /// Under the wanted policies, if there are any.
    refused_users: Refused,
}

impl Found {
    fn on(node: &mut Node, wanted: Option<&[String]>) -> Result<Self> {
        Ok(Self {
            policies: current(node)?,
            refused_users: users::refused(node, wanted)?,
        })
    }
}

fn current(node: &mut Node) -> Result<Vec<String>> {
    let setting: HashMap<String, String> = node.query(cmd("CONFIG").arg("GET").arg(SETTING))?;
    file::split(
        setting
            .get(SETTING)
            .context("CONFIG GET gives no policies")?,
    )
}

/// A tie goes to the first node, which is a primary.
fn most_common(replies: &Replies<Found>) -> Vec<String> {
    let all = || replies.answers.iter().map(|(_, found)| &found.policies);
    let votes = |policies: &&Vec<String>| all().filter(|other| other == policies).count();
    all().rev().max_by_key(votes).cloned().unwrap_or_default()
}

/// The file's policies in canonical form, if every node that can be asked accepts them.
fn validate(fleet: &mut Fleet, path: &Path) -> Result<Vec<String>> {
    let mut text = String::new();
    let mut input = ids::decoded(ids::open(path)?).take(MAX_FILE_BYTES);
    let read = input.read_to_string(&mut text);
    ensure!(input.limit() > 0, "{path:?} is over 4 MiB");
    read.with_context(|| format!("cannot read {path:?}"))?;
    let mut replies = fleet.ask_all(|node| {
        let entries = file::parse(&text, &effective::field_names(node)?)?;
        canonical(node, &entries)
    });
    let refusal = replies
        .failures
        .iter()
        .position(|error| !error.is::<Fault>());
    match (refusal, replies.answers.pop()) {
        (None, Some((_, policies))) => Ok(policies),
        _ => Err(replies.failures.swap_remove(refusal.unwrap_or(0))),
    }
}

fn canonical(node: &mut Node, entries: &[Entry]) -> Result<Vec<String>> {
    let mut check = |entries: &[Entry]| -> Result<String> {
        node.query(cmd("CG.POLICY").arg("CHECK").arg(file::join(entries)))
    };
    let refusal = match check(entries) {
        Ok(text) => return file::split(&text),
        Err(refusal) => refusal,
    };
    // The line to report is the first at which the text so far is refused for the same reason.
    let lengths: Vec<usize> = (1..=entries.len()).collect();
    let accepted = lengths.partition_point(|&length| {
        !check(&entries[..length]).is_err_and(|error| error.to_string() == refusal.to_string())
    });
    Err(match entries.get(accepted) {
        Some(entry) => refusal.context(format!("line {}", entry.line)),
        None => refusal,
    })
}

#[derive(Serialize)]
struct Comparison {
    policies: Vec<String>,
    nodes: Vec<Difference>,
    errors: Vec<String>,
    /// Only after `apply`, whose `nodes` describe the state before it.
    #[serde(skip_serializing_if = "Option::is_none")]
    saved: Option<bool>,
}

#[derive(Serialize)]
struct Difference {
    #[serde(flatten)]
    member: Member,
    differs: bool,
    missing: Vec<String>,
    extra: Vec<String>,
    #[serde(skip_serializing_if = "Refused::is_empty")]
    refused_users: Refused,
}

impl Comparison {
    fn new(policies: Vec<String>, replies: &Replies<Found>, saved: Option<bool>) -> Self {
        let without = |these: &[String], those: &[String]| -> Vec<String> {
            let only_here = these.iter().filter(|policy| !those.contains(policy));
            only_here.cloned().collect()
        };
        let difference = |(member, found): &(Member, Found)| Difference {
            member: member.clone(),
            differs: found.policies != policies,
            missing: without(&policies, &found.policies),
            extra: without(&found.policies, &policies),
            refused_users: found.refused_users.clone(),
        };
        Self {
            nodes: replies.answers.iter().map(difference).collect(),
            errors: fleet::messages(&replies.failures),
            policies,
            saved,
        }
    }
}

impl Report for Comparison {
    fn lines(&self) -> Vec<String> {
        if self.nodes.is_empty() {
            return Vec::new();
        }
        let mut lines = self.policies.clone();
        if lines.is_empty() {
            lines.push("No policies.".to_owned());
        }
        lines.push(String::new());
        let [same, other] = match self.saved {
            Some(_) => ["unchanged", "changed"],
            None => ["same", "differs"],
        };
        for node in &self.nodes {
            let result = if node.differs { other } else { same };
            lines.push(format!("{}: {result}", node.member));
            lines.extend(node.extra.iter().map(|policy| format!("  - {policy}")));
            lines.extend(node.missing.iter().map(|policy| format!("  + {policy}")));
            let refused = node.refused_users.iter().map(users::describe);
            lines.extend(refused.map(|user| format!("  ! {user}")));
        }
        let nodes = count(self.nodes.len() as u64, "node");
        lines.extend(self.saved.map(|saved| match saved {
            true => format!("Applied and saved on {nodes}."),
            false => format!("Applied on {nodes} until the next restart; --save makes it last."),
        }));
        lines
    }
}
