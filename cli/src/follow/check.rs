//! Everything that would keep the follower from working, found without changing anything.

use std::cell::Cell;

use anyhow::{Result, bail};
use redis::{Cmd, Value, cmd};
use serde::Serialize;

use super::lists::Plan;
use super::rules::{Action, Rules};
use super::source::{Finding, Setup, Source};
use super::{block_on, log};
use crate::fleet::{Fleet, Node};
use crate::text::{Report, count, printable};

const ALWAYS: &str = "+info +cluster|shards +asking +select +multi +discard +eval +time +hmget +hset \
                      +unlink +cg.del +cg.invalidate +cg.reconfirm +cg.heartbeat";
const FOR_LISTS: &str = " +type +cg.admit +cg.policy +cg.listkey +cg.bf.debug +cg.bf.card \
                         +cg.bf.begin +cg.bf.add +cg.bf.bulkadd +cg.bf.commit +cg.bf.abort";

#[derive(Serialize)]
pub struct Findings {
    pub findings: Vec<Finding>,
}

impl Findings {
    pub fn gather<S: Source>(
        rules: &Rules,
        setup: &Setup,
        record_key: &str,
        fleet: &mut Fleet,
    ) -> Result<Self> {
        let mut all = Self {
            findings: block_on(S::check(setup))?,
        };
        if all.problems() == 0 {
            all.findings.extend(try_exports::<S>(rules, setup));
        }
        let commands = commands(rules, record_key);
        let refusals = fleet.ask_primaries(|node| first_refusal(node, &commands))?;
        match refusals.into_iter().flatten().next() {
            Some(refusal) => all.findings.push(explain(refusal, rules, record_key)),
            None => all.findings.extend(Plan::read(rules, fleet)?.findings),
        }
        Ok(all)
    }

    pub fn problems(&self) -> u64 {
        self.findings.iter().filter(|found| found.is_fatal).count() as u64
    }
}

impl Report for Findings {
    fn lines(&self) -> Vec<String> {
        let last = match self.problems() {
            0 => "The follower can start.".to_owned(),
            problems => format!(
                "Mend {} before the follower starts.",
                count(problems, "problem")
            ),
        };
        self.findings
            .iter()
            .map(log::describe)
            .chain([last])
            .collect()
    }
}

/// Reads the first row of each table that a list is built from.
fn try_exports<S: Source>(rules: &Rules, setup: &Setup) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (_, target) in rules.targets_to(Action::Admit) {
        let mut columns = Vec::from_iter(target.template.columns());
        columns.sort_unstable();
        columns.dedup();
        let has_row = Cell::new(false);
        let export = S::export(setup, target.table, &columns, |_| {
            has_row.set(true);
            bail!("one row is enough")
        });
        // A query that waits for a lock has been allowed to run.
        let exported = block_on(async {
            let in_time = tokio::time::timeout(setup.timeout, export).await;
            in_time.unwrap_or(Ok(()))
        });
        if let Some(error) = exported.err().filter(|_| !has_row.get()) {
            let table = rules.table_name(target.table);
            let finding = Finding::fatal(format!("admit must read {table}: {error:#}"), "");
            if !findings.contains(&finding) {
                findings.push(finding);
            }
        }
    }
    findings
}

/// One of each kind that the follower will send.
fn commands(rules: &Rules, record_key: &str) -> Vec<Cmd> {
    let with_key = |line: &str, key: &[u8]| {
        let mut words = line.split(' ');
        let mut command = cmd(words.next().unwrap_or_default());
        for word in words {
            command.arg(if word == "KEY" { key } else { word.as_bytes() });
        }
        command
    };
    let mut lines = vec![
        "EVAL return 1 KEY",
        "TIME",
        "HMGET KEY a",
        "HSET KEY a b",
        "UNLINK KEY",
    ];
    lines.extend(["CG.RECONFIRM", "CG.HEARTBEAT a LAG 0"]);
    let mut commands = Vec::new();
    for target in &rules.targets {
        let line = match target.action {
            Action::Admit => "CG.ADMIT KEY",
            Action::Delete => "CG.DEL KEY",
            Action::InvalidateTag => "CG.INVALIDATE TAGS KEY",
        };
        commands.push(with_key(line, &target.template.sample("1")));
    }
    if rules.targets_to(Action::Admit).next().is_some() {
        lines.extend([
            "TYPE KEY",
            "CG.BF.DEBUG KEY",
            "CG.BF.CARD KEY",
            "CG.BF.BEGIN KEY BITMAP",
        ]);
        lines.extend([
            "CG.BF.BULKADD KEY 1",
            "CG.BF.COMMIT KEY 1",
            "CG.BF.ABORT KEY",
        ]);
    }
    commands.extend(
        lines
            .iter()
            .map(|line| with_key(line, record_key.as_bytes())),
    );
    commands
}

/// Queues the commands in a transaction that never runs, which checks their names and the ACL.
fn first_refusal(node: &mut Node, commands: &[Cmd]) -> Result<Option<String>> {
    let mut refusal = None;
    for command in commands {
        // One at a time, since the keys of a cluster's transaction must share a slot.
        if let Err(error) = node.query::<()>(&cmd("MULTI")) {
            return Ok(Some(error.to_string()));
        }
        let queued = node
            .query::<Value>(command)
            .err()
            .map(|error| error.to_string());
        let discarded = node.query::<()>(&cmd("DISCARD"));
        if let Err(error) = discarded {
            return Ok(Some(error.to_string()));
        }
        let is_refusal =
            |text: &String| text.contains("NOPERM") || text.contains("unknown command");
        refusal = refusal.or(queued.filter(is_refusal));
    }
    Ok(refusal)
}

fn explain(refusal: String, rules: &Rules, record_key: &str) -> Finding {
    if !refusal.contains("NOPERM") {
        let problem =
            format!("{refusal}; the module must be as new as the tool, with no command renamed");
        return Finding::fatal(problem, "");
    }
    let mut remedy = format!("ACL SETUSER <user> {ALWAYS}");
    if rules.targets_to(Action::Admit).next().is_some() {
        remedy += FOR_LISTS;
    }
    let keys = rules.targets.iter();
    let keys = keys.filter(|target| target.action != Action::InvalidateTag);
    let mut patterns =
        Vec::from_iter(keys.map(|key| format!(" ~{}*", printable(key.template.prefix()))));
    patterns.dedup();
    Finding::fatal(
        refusal,
        format!("{remedy} ~{record_key}{}", patterns.concat()),
    )
}
