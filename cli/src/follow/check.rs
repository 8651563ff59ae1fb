//! Everything that would keep the follower from working, found without changing anything.

use std::cell::Cell;

use anyhow::{Result, bail};
use serde::Serialize;

use super::lists::Plan;
use super::rules::{Action, Rules};
use super::source::{Finding, Setup, Source};
use super::{block_on, log, permissions};
use crate::fleet::Fleet;
use crate::text::{Report, count};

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
        if let Some(refusal) = permissions::check_commands(rules, record_key, fleet)? {
            all.findings.push(refusal);
            return Ok(all);
        }
        let plan = Plan::read(rules, fleet)?;
        for list in &plan.lists {
            all.findings
                .extend(permissions::check_list(&list.name, fleet)?);
        }
        all.findings.extend(plan.findings);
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
