//! Which allow-lists the `admit` templates fill, as the servers' policies have it.

use std::collections::BTreeMap;

use anyhow::Result;
use cacheguard_syntax::ListName;

use crate::fleet::Fleet;
use crate::follow::digest;
use crate::follow::record::KeptList;
use crate::follow::rules::{Action, Rules, Target};
use crate::follow::source::Finding;
use crate::policy::{Policies, Policy};
use crate::text::printable;
use crate::warm::list_key;

/// Stands for every column. Any value shows which part of a key the server takes for the id.
const SAMPLE: &str = "4294967291";

/// Where a key's id is.
#[derive(Clone, Copy, Debug)]
pub enum IdPlace {
    After(usize),
    /// As in `IDFIELD`.
    Field(i32),
}

impl IdPlace {
    pub fn id_of(self, key: &[u8]) -> Option<&[u8]> {
        let fields = || key.split(|byte| *byte == b':');
        match self {
            Self::After(prefix) => key.get(prefix..),
            Self::Field(n) if n > 0 => fields().nth(n as usize - 1),
            Self::Field(n) => fields().rev().nth(n.unsigned_abs() as usize - 1),
        }
    }
}

pub struct List {
    pub name: String,
    /// Indexes into the rules' targets.
    pub targets: Vec<(usize, IdPlace)>,
    /// The list and the id of each target's sample key.
    entries: Vec<(Vec<u8>, Vec<u8>)>,
}

impl List {
    pub fn kept(&self, rules: &Rules) -> KeptList {
        let source = |(target, place): &(usize, IdPlace)| {
            let Target {
                table, template, ..
            } = &rules.targets[*target];
            format!(
                "{} {:?} {place:?}\n",
                rules.table_name(*table),
                template.text
            )
        };
        KeptList {
            name: self.name.clone(),
            layout: digest(String::from_iter(self.targets.iter().map(source))),
        }
    }
}

/// A list that would reject real rows is left out, with a finding.
#[derive(Default)]
pub struct Plan {
    pub lists: Vec<List>,
    pub findings: Vec<Finding>,
}

impl Plan {
    pub fn read(rules: &Rules, fleet: &mut Fleet) -> Result<Self> {
        let mut plan = Self::default();
        if rules.targets_to(Action::Admit).next().is_none() {
            return Ok(plan);
        }
        let nodes = fleet.ask_primaries(Policies::read)?;
        let mut lists: BTreeMap<String, List> = BTreeMap::new();
        for (index, target) in rules.targets_to(Action::Admit) {
            let key = target.template.sample(SAMPLE);
            let (name, place, entry) = match locate(target, &nodes, list_key(fleet, &key)?) {
                Ok(found) => found,
                Err(problem) => {
                    let remedy = policy_line(rules, target, fleet.is_cluster());
                    let template = printable(&target.template.text);
                    let problem = format!("admit has \"{template}\", but {problem}");
                    plan.findings.push(Finding::fatal(problem, remedy));
                    continue;
                }
            };
            let list = lists.entry(name.clone()).or_insert(List {
                name,
                targets: Vec::new(),
                entries: Vec::new(),
            });
            list.targets.push((index, place));
            list.entries.push(entry);
        }
        for list in lists.into_values() {
            let findings = other_readers(&list, rules, &nodes[0], fleet)?;
            if !findings.iter().any(|finding| finding.is_fatal) {
                plan.lists.push(list);
            }
            plan.findings.extend(findings);
        }
        Ok(plan)
    }
}

type Entry = (Vec<u8>, Vec<u8>);

fn locate(
    target: &Target,
    nodes: &[Policies],
    entry: Option<Entry>,
) -> Result<(String, IdPlace, Entry), &'static str> {
    let key = target.template.sample(SAMPLE);
    let policy = nodes[0].of(&key);
    let is_alike =
        |other: &Policy| (&other.allow, &other.id_field) == (&policy.allow, &policy.id_field);
    if !nodes.iter().all(|node| is_alike(node.of(&key))) {
        return Err("the primaries have different policies for such keys");
    }
    let name = policy.allow.clone();
    let name = name.ok_or("no policy names an allow-list for such keys")?;
    let name = String::from_utf8(name).map_err(|_| "the name of their list is not UTF-8")?;
    let entry = entry.ok_or("such keys lack the field that their policy's IDFIELD names")?;
    let field = policy.id_field.as_deref();
    let field = field.and_then(|field| str::from_utf8(field).ok()?.parse().ok());
    let prefix = key.len().saturating_sub(entry.1.len());
    Ok((
        name,
        field.map_or(IdPlace::After(prefix), IdPlace::Field),
        entry,
    ))
}

fn policy_line(rules: &Rules, target: &Target, is_cluster: bool) -> String {
    let prefix = match target.template.prefix() {
        "" => "*".to_owned(),
        prefix => printable(prefix),
    };
    let slot = if is_cluster { ":{}" } else { "" };
    format!(
        "CG.POLICY SET {prefix} ALLOW ids:{}{slot}",
        rules.table_name(target.table)
    )
}

/// Other keys that are looked up in the list, and whose ids it may lack.
fn other_readers(
    list: &List,
    rules: &Rules,
    policies: &Policies,
    fleet: &mut Fleet,
) -> Result<Vec<Finding>> {
    let (mut findings, name) = (Vec::new(), printable(&list.name));
    let mut covered = Vec::new();
    for (index, _) in &list.targets {
        covered.push(policies.of(&rules.targets[*index].template.sample(SAMPLE)));
    }
    for (_, target) in rules.targets_to(Action::Delete) {
        let key = target.template.sample(SAMPLE);
        if !policies.of(&key).uses_list(&list.name) {
            continue;
        }
        covered.push(policies.of(&key));
        if list_key(fleet, &key)?.is_some_and(|entry| !list.entries.contains(&entry)) {
            let template = printable(&target.template.text);
            findings.push(Finding::fatal(
                format!("the list {name} would reject the keys \"{template}\"; add them to admit"),
                format!("admit = [..., \"{template}\"]"),
            ));
        }
    }
    let is_per_slot = ListName::parse("ALLOW", list.name.as_bytes())?.is_per_slot();
    for policy in policies
        .iter()
        .filter(|policy| policy.uses_list(&list.name))
    {
        let is_kin = |own: &&Policy| {
            own.prefix.starts_with(&policy.prefix) || policy.prefix.starts_with(&own.prefix)
        };
        if !covered.iter().any(is_kin) {
            let prefix = printable(policy.name());
            findings.push(Finding {
                // One list holds an id for every kind of key, but a slot's list only for one kind.
                is_fatal: is_per_slot,
                problem: format!(
                    "the policy {prefix} also uses the list {name}, which gets only the ids of \
                     admit; add its keys to admit, or give it a list of its own"
                ),
                remedy: format!("admit = [..., \"{prefix}{{id}}\"]"),
            });
        }
    }
    Ok(findings)
}
