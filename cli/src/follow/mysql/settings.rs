//! The server's settings and the user's privileges that following needs, each with its remedy.

use anyhow::Result;

use super::connection::{Connection, Refusal, Variables};
use super::stream::{LogStream, Purpose};
use super::visibility::{Servers, all_gtids, shows};
use crate::follow::source::{Finding, Setup};
use crate::text::printable;

const WEEK_IN_SECONDS: u32 = 604_800;
const ROW_SETTINGS: [(&str, &str, &str); 3] = [
    (
        "binlog_format",
        "ROW",
        "the log may hold statements in place of rows",
    ),
    ("binlog_row_image", "FULL", "the log leaves columns out"),
    (
        "binlog_row_metadata",
        "FULL",
        "the log does not name its columns",
    ),
];
/// `gtid_mode` moves only one step at a time.
const GTID_MODES: [&str; 4] = ["OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"];

pub fn of_log(variables: &Variables) -> Vec<Finding> {
    if variables.get("binlog_row_metadata").is_none() {
        let version = printable(variables.get("version").unwrap_or_default());
        let problem = format!("version {version} is too old; it takes MySQL 8.0 or MariaDB 10.5");
        return vec![Finding::fatal(problem, "")];
    }
    if variables.is("log_bin", "OFF") {
        let mut lines = vec!["log_bin = binlog".to_owned()];
        lines.extend(ROW_SETTINGS.map(|(name, value, _)| format!("{name} = {value}")));
        lines.push(format!("binlog_expire_logs_seconds = {WEEK_IN_SECONDS}"));
        if !variables.is_mariadb() {
            lines.extend(["gtid_mode = ON", "enforce_gtid_consistency = ON"].map(str::to_owned));
        }
        return vec![Finding::fatal(
            "the binary log is off",
            after_restart(&lines.join("\n")),
        )];
    }
    let mut findings = Vec::new();
    for (name, wanted, effect) in ROW_SETTINGS {
        if let Some(value) = variables.get(name).filter(|value| *value != wanted) {
            let problem = format!("{name} is {}, so {effect}", printable(value));
            let mut remedy = set(variables, name, wanted);
            if name != "binlog_row_metadata" {
                remedy += "\n-- Connections that are open keep the old value, so restart the applications.";
            }
            findings.push(Finding::fatal(problem, remedy));
        }
    }
    if let Some(mode) = variables.get("gtid_mode").filter(|mode| *mode != "ON") {
        let mut remedy = vec![
            "-- With replicas, take each step on all servers before the next.".to_owned(),
            set(variables, "enforce_gtid_consistency", "ON"),
        ];
        let steps = GTID_MODES.iter().skip_while(|step| **step != mode).skip(1);
        remedy.extend(steps.map(|step| set(variables, "gtid_mode", step)));
        let problem = format!(
            "gtid_mode is {}, so nothing says when a commit is visible",
            printable(mode)
        );
        findings.push(Finding::fatal(problem, remedy.join("\n")));
    }
    if variables
        .get("binlog_storage_engine")
        .is_some_and(|engine| !engine.is_empty())
    {
        let problem = "a binary log that is kept inside a storage engine cannot be followed";
        findings.push(Finding::fatal(
            problem,
            "# Remove binlog_storage_engine from my.cnf, and restart.",
        ));
    }
    let has_size_limit = variables
        .get("max_binlog_total_size")
        .is_some_and(|size| size != "0");
    if variables.is("binlog_expire_logs_seconds", "0") && !has_size_limit {
        let remedy = set(
            variables,
            "binlog_expire_logs_seconds",
            &WEEK_IN_SECONDS.to_string(),
        );
        findings.push(Finding::warning(
            "the binary log never expires, and may fill the disk",
            remedy,
        ));
    }
    findings
}

fn set(variables: &Variables, name: &str, value: &str) -> String {
    match variables.is_mariadb() {
        true => format!("SET GLOBAL {name} = {value}; -- and in my.cnf: {name} = {value}"),
        false => format!("SET PERSIST {name} = {value};"),
    }
}

fn after_restart(lines: &str) -> String {
    format!("# Put this in my.cnf, and restart the server.\n[mysqld]\n{lines}")
}

/// Whether the user may read the log, and whether it has the changes to these schemas.
pub async fn of_access(
    primary: &mut Connection,
    setup: &Setup,
    schemas: &[&str],
) -> Result<Vec<Finding>> {
    let grant = format!(
        "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {};",
        primary.account().await?
    );
    let refused = vec![Finding::fatal(
        "the user may not read the binary log",
        grant,
    )];
    let Some(end) = Refusal::allow(primary.log_end().await, Refusal::NO_PRIVILEGE)? else {
        return Ok(refused);
    };
    let tried = async {
        let start = (&end.file, end.offset.try_into().unwrap_or(u32::MAX));
        let mut stream = LogStream::open(setup, &primary.instance, start, Purpose::Try).await?;
        Refusal::allow(stream.wait_until_accepted().await, Refusal::LOG_UNREADABLE)
    };
    if Refusal::allow(tried.await, Refusal::NO_PRIVILEGE)?.is_none() {
        return Ok(refused);
    }
    let mut findings = Vec::new();
    for &schema in schemas {
        let is_in = |list: &str| list.split(',').any(|listed| listed == schema);
        let name = printable(schema);
        let remedy = match end.only.is_empty() {
            true if is_in(&end.ignored) => {
                format!("# Remove binlog_ignore_db = {name} from my.cnf, and restart.")
            }
            false if !is_in(&end.only) => after_restart(&format!("binlog_do_db = {name}")),
            _ => continue,
        };
        findings.push(Finding::fatal(
            format!("the binary log leaves out the schema {name}"),
            remedy,
        ));
    }
    if findings.is_empty() && !(end.only.is_empty() && end.ignored.is_empty()) {
        findings.push(Finding::warning(
            "the binary log leaves out some schemas, and with them a TRUNCATE or an ALTER TABLE \
             that is sent while one of those is in use",
            "# Remove binlog_do_db and binlog_ignore_db from my.cnf, and restart.",
        ));
    }
    if primary.hides_replicated_changes().await? {
        let name = if primary.variables.is_mariadb() {
            "slave"
        } else {
            "replica"
        };
        findings.push(Finding::fatal(
            "--database is a replica that does not log what it replicates; name the primary, or turn that on",
            after_restart(&format!("log_{name}_updates = ON")),
        ));
    }
    Ok(findings)
}

pub async fn of_replicas(servers: &mut Servers) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let is_mariadb = servers.primary.variables.is_mariadb();
    let gtids = all_gtids(&mut servers.primary).await?;
    for (name, replica) in &mut servers.replicas {
        if replica.variables.is_mariadb() != is_mariadb {
            let problem = format!("{name} and --database must both be MySQL, or both MariaDB");
            findings.push(Finding::fatal(problem, ""));
        } else if replica.variables.is("gtid_mode", "OFF") {
            let remedy = after_restart("gtid_mode = ON\nenforce_gtid_consistency = ON");
            findings.push(Finding::fatal(
                format!("gtid_mode is OFF on {name}"),
                remedy,
            ));
        } else if !shows(replica, &gtids).await? {
            let problem = format!(
                "{name} is behind --database, or is not its replica; each invalidation waits for it"
            );
            findings.push(Finding::warning(problem, ""));
        }
    }
    Ok(findings)
}
