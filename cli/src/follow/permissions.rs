//! Whether the nodes have every command that the follower sends, and let its user send them.

use anyhow::Result;
use redis::{Cmd, Value, cmd};

use super::rules::{Action, Rules};
use super::source::Finding;
use crate::fleet::{Fleet, Node};
use crate::text::printable;

/// The ACL rules for the commands, and one use of each that the tool has not made by now.
const ALWAYS: (&str, &[&str]) = (
    "+info +cluster|shards +asking +select +multi +discard +eval +time +hmget +hset +unlink \
     +cg.del +cg.invalidate +cg.reconfirm +cg.heartbeat",
    &[
        "EVAL return 1 KEY",
        "TIME",
        "HMGET KEY a",
        "HSET KEY a b",
        "UNLINK KEY",
        "CG.RECONFIRM",
        "CG.HEARTBEAT a LAG 0",
    ],
);
const FOR_LISTS: (&str, &[&str]) = (
    "+type +cg.admit +cg.policy +cg.listkey +cg.bf.debug +cg.bf.card +cg.bf.begin +cg.bf.add \
     +cg.bf.bulkadd +cg.bf.commit +cg.bf.abort",
    &[
        "CG.POLICY LIST",
        "TYPE KEY",
        "CG.LISTKEY KEY",
        "CG.BF.DEBUG KEY",
        "CG.BF.CARD KEY",
        "CG.BF.BEGIN KEY BITMAP",
        "CG.BF.ADD KEY 1",
        "CG.BF.BULKADD KEY 1",
        "CG.BF.COMMIT KEY 1",
        "CG.BF.ABORT KEY",
    ],
);

pub fn check_commands(
    rules: &Rules,
    record_key: &str,
    fleet: &mut Fleet,
) -> Result<Option<Finding>> {
    let has_lists = rules.targets_to(Action::Admit).next().is_some();
    let (mut acl, mut commands) = (Vec::new(), Vec::new());
    for (rule, lines) in [ALWAYS].into_iter().chain(has_lists.then_some(FOR_LISTS)) {
        acl.push(rule.to_owned());
        commands.extend(
            lines
                .iter()
                .map(|line| command(line, record_key.as_bytes())),
        );
    }
    acl.push(format!("~{record_key}"));
    for target in &rules.targets {
        let line = match target.action {
            Action::Admit => "CG.ADMIT KEY",
            Action::Delete => "CG.DEL KEY",
            Action::InvalidateTag => "CG.INVALIDATE TAGS KEY",
        };
        commands.push(command(line, &target.template.sample("1")));
        let pattern = format!("~{}*", printable(target.template.prefix()));
        if target.action != Action::InvalidateTag && !acl.contains(&pattern) {
            acl.push(pattern);
        }
    }
    try_on_primaries(fleet, &commands, &acl.join(" "))
}

pub fn check_list(name: &str, fleet: &mut Fleet) -> Result<Option<Finding>> {
    let begin = command(
        "CG.BF.BEGIN KEY BITMAP",
        name.replace("{}", "{1}").as_bytes(),
    );
    let acl = format!("~{}", printable(name.replace("{}", "{*}")));
    try_on_primaries(fleet, &[begin], &acl)
}

fn command(line: &str, key: &[u8]) -> Cmd {
    let mut command = Cmd::new();
    for word in line.split(' ') {
        command.arg(if word == "KEY" { key } else { word.as_bytes() });
    }
    command
}

fn try_on_primaries(fleet: &mut Fleet, commands: &[Cmd], acl: &str) -> Result<Option<Finding>> {
    let finding = |node: &mut Node, command: &Cmd| {
        let refusal = format!("{:#}", queue(node, command).err()?);
        if refusal.contains("NOPERM") {
            return Some(Finding::fatal(refusal, format!("ACL SETUSER <user> {acl}")));
        }
        // Any other refusal is a redirection, or will pass.
        let problem = format!("{refusal}; the module must be as new as the tool");
        refusal
            .contains("unknown command")
            .then(|| Finding::fatal(problem, ""))
    };
    let found = fleet.ask_primaries(|node| Ok(commands.iter().find_map(|c| finding(node, c))))?;
    Ok(found.into_iter().flatten().next())
}

/// In a transaction that never runs, which checks the command's name and the user's rights.
fn queue(node: &mut Node, command: &Cmd) -> Result<()> {
    node.query::<()>(&cmd("MULTI"))?;
    let queued = node.query::<Value>(command);
    node.query::<()>(&cmd("DISCARD"))?;
    queued.map(drop)
}
