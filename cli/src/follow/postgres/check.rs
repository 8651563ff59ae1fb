//! What is wrong with a PostgreSQL server, its replicas or its tables, and the SQL that mends it.

use anyhow::Result;
use serde::Deserialize;

use super::catalog::{self, Catalog, Relation};
use super::slot::{self, Slot};
use super::sql::Sql;
use super::{publication, stream};
use crate::follow::source::{Column, Finding, Setup, Table};
use crate::text::printable;

const OLDEST_VERSION: u32 = 130_000;
/// `timestamptz`, `timetz` and `interval`, whose text no language has as its own.
const UNUSUAL_TYPES: [u32; 3] = [1184, 1266, 1186];

const READ: &str = "\
    SELECT current_setting('server_version_num')::int AS version,
        pg_is_in_recovery() AS is_replica, quote_ident(current_user) AS role,
        (SELECT system_identifier::text FROM pg_control_system()) AS system,
        current_setting('wal_level') AS wal_level,
        current_setting('max_wal_senders')::int AS senders,
        current_setting('max_replication_slots')::int AS slots,
        (SELECT count(*) FROM pg_replication_slots) AS slots_used,
        current_setting('max_slot_wal_keep_size', true) AS kept_log,
        current_setting('synchronous_commit') AS synchronous_commit,
        current_setting('synchronous_standby_names') AS synchronous_standbys,
        has_database_privilege(current_database(), 'CREATE') AS may_create";

#[derive(Deserialize)]
pub struct Settings {
    version: u32,
    is_replica: bool,
    role: String,
    pub system: String,
    wal_level: String,
    senders: u32,
    slots: u32,
    slots_used: u32,
    kept_log: Option<String>,
    synchronous_commit: String,
    synchronous_standbys: String,
    pub may_create: bool,
}

impl Settings {
    pub async fn read(sql: &mut Sql) -> Result<Self> {
        sql.row(READ, &[]).await
    }
}

pub async fn check(setup: &Setup, name: &str) -> Result<Vec<Finding>> {
    let mut sql = Sql::connect(&setup.primary, setup.timeout).await?;
    let settings = Settings::read(&mut sql).await?;
    if settings.version < OLDEST_VERSION {
        return Ok(vec![Finding::fatal(
            "the follower needs PostgreSQL 13 or later",
            "",
        )]);
    }
    if settings.is_replica {
        let problem =
            "--database is a replica; give the primary, and this one as --database-replica";
        return Ok(vec![Finding::fatal(problem, "")]);
    }
    let slot = Slot::read(&mut sql, name).await?;
    let mut findings = of_server(&settings, slot.as_ref(), name);
    if settings.senders > 0 {
        findings.extend(of_login(setup, &settings, name).await);
    }
    let tables = catalog::find_tables(&mut sql, &setup.tables).await?;
    let catalog = Catalog::read(&mut sql, name, &tables).await?;
    sql.close().await;
    findings.extend(of_tables(&setup.tables, &catalog));
    if !tables.contains(&String::new())
        && !catalog.is_published()
        && !publication::may_change(&catalog, settings.may_create)
    {
        findings.push(Finding::fatal(
            format!(
                "the publication {name} is missing or leaves changes out, and the role {} may not \
                 mend that; run this as the tables' owner, after any ALTER TABLE above",
                printable(&settings.role)
            ),
            printable(publication::statements(&catalog, name).join(" ")),
        ));
    }
    for (number, replica) in (1..).zip(&setup.replicas) {
        let connected = Sql::connect(replica, setup.timeout).await;
        let mut sql = connected.map_err(|error| error.context("--database-replica"))?;
        let other = Settings::read(&mut sql).await?;
        sql.close().await;
        if !other.is_replica || other.system != settings.system {
            let problem = format!("--database-replica {number} is not a standby of --database");
            findings.push(Finding::fatal(problem, ""));
        }
    }
    Ok(findings)
}

fn of_server(settings: &Settings, slot: Option<&Slot>, name: &str) -> Vec<Finding> {
    let at_restart =
        |setting: String| format!("ALTER SYSTEM SET {setting};  -- and restart PostgreSQL");
    let mut findings = Vec::new();
    if settings.wal_level != "logical" {
        findings.push(Finding::fatal(
            format!(
                "wal_level is {}, so the log has no rows",
                printable(&settings.wal_level)
            ),
            at_restart("wal_level = logical".to_owned()),
        ));
    }
    if settings.senders == 0 {
        let remedy = at_restart("max_wal_senders = 10".to_owned());
        findings.push(Finding::fatal("max_wal_senders is 0", remedy));
    }
    match slot {
        None if settings.slots_used >= settings.slots => findings.push(Finding::fatal(
            "no replication slot is free",
            at_restart(format!("max_replication_slots = {}", settings.slots + 4)),
        )),
        Some(slot) if !slot.is_suitable => findings.push(Finding::fatal(
            format!("the slot {name} is for another database or plugin; choose another --name, or remove it"),
            slot::removal(name),
        )),
        _ => {}
    }
    findings.extend(of_synchronous_standbys(
        &settings.synchronous_standbys,
        name,
    ));
    if settings.kept_log.as_deref() == Some("-1") {
        findings.push(Finding::warning(
            "while no follower runs, its slot keeps the log until the disk is full; \
             set a limit, and use --drop when you stop for good",
            "ALTER SYSTEM SET max_slot_wal_keep_size = '10GB';\nSELECT pg_reload_conf();",
        ));
    }
    if settings.synchronous_commit == "off" {
        findings.push(Finding::warning(
            "synchronous_commit is off, so changes are seen later, and a crash can undo commits \
             that are already cached; after one, send CG.RECONFIRM",
            "",
        ));
    }
    findings
}

/// Commits would wait for the follower, which waits for them to be visible.
pub fn of_synchronous_standbys(setting: &str, name: &str) -> Option<Finding> {
    let mut names = setting.split([',', '(', ')', '"', ' ']);
    let is_chosen = names.any(|word| word == "*" || word.eq_ignore_ascii_case(name));
    is_chosen.then(|| {
        Finding::fatal(
            format!(
                "synchronous_standby_names is '{}', so commits would wait for the follower and \
                 hang; name the real standbys there",
                printable(setting)
            ),
            "ALTER SYSTEM SET synchronous_standby_names = 'FIRST 1 (standby1, standby2)';\n\
             SELECT pg_reload_conf();",
        )
    })
}

async fn of_login(setup: &Setup, settings: &Settings, name: &str) -> Option<Finding> {
    let error = format!("{:#}", stream::try_login(setup, name).await.err()?);
    let (need, remedy) = match error.contains("max_wal_senders") {
        true => (
            "a free WAL sender",
            format!(
                "ALTER SYSTEM SET max_wal_senders = {};  -- and restart PostgreSQL",
                settings.senders + 4
            ),
        ),
        false => (
            "a role with REPLICATION, and a connection with no pooler",
            format!("ALTER ROLE {} REPLICATION;", printable(&settings.role)),
        ),
    };
    let problem = format!("the log cannot be read, which needs {need}: {error}");
    Some(Finding::fatal(problem, remedy))
}

pub fn of_tables(tables: &[Table], catalog: &Catalog) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (index, table) in tables.iter().enumerate() {
        let Some(top) = catalog.top(index) else {
            let schema = table.schema.as_ref().map(|schema| format!("{schema}."));
            let name = printable(schema.unwrap_or_default() + &table.name);
            findings.push(Finding::fatal(format!("there is no table {name}"), ""));
            continue;
        };
        let mut columns = Vec::new();
        for column in &table.columns {
            let names = top.columns.iter().map(|column| &*column.name);
            let found = catalog::find_column(names, &column.name);
            findings.extend(of_column(top, column, found));
            columns.extend(found.map(|found| (&*top.columns[found].name, column.is_spelt)));
        }
        let relations = catalog.relations.iter().filter(|r| r.table == index);
        findings.extend(relations.filter_map(|relation| of_relation(relation, &columns)));
    }
    findings
}

fn of_column(top: &Relation, column: &Column, found: Option<usize>) -> Option<Finding> {
    let (table, name) = (printable(&top.name), printable(&column.name));
    let Some(found) = found.map(|found| &top.columns[found]) else {
        let all = Vec::from_iter(top.columns.iter().map(|column| printable(&column.name)));
        let problem = format!("{table} has no column {name}; it has {}", all.join(", "));
        return Some(Finding::fatal(problem, ""));
    };
    if found.is_generated {
        let problem = format!(
            "the column {name} of {table} is generated, so the log lacks it; \
             name the columns that it is made from"
        );
        return Some(Finding::fatal(problem, ""));
    }
    (column.is_spelt && UNUSUAL_TYPES.contains(&found.type_oid)).then(|| {
        let problem = format!(
            "the column {name} of {table} goes into keys and tags as PostgreSQL prints it, such as \
             2030-01-31 12:00:00+00; see that the application spells it that way"
        );
        Finding::warning(problem, "")
    })
}

/// Each of `columns` comes with whether it is spelt.
fn of_relation(relation: &Relation, columns: &[(&str, bool)]) -> Option<Finding> {
    let name = printable(&relation.name);
    let whole_rows = format!("ALTER TABLE {name} REPLICA IDENTITY FULL;");
    let lacking = |wanted: bool| {
        let is_logged = |column: &str| relation.identity.iter().any(|key| key == column);
        let mut all = columns.iter();
        let found = all.find(|(column, is_spelt)| *is_spelt == wanted && !is_logged(column));
        found.map(|(column, _)| printable(column))
    };
    Some(match relation.kind {
        'p' => return None,
        'r' if !relation.is_logged => Finding::fatal(
            format!("{name} is unlogged, so its changes are not in the log"),
            format!("ALTER TABLE {name} SET LOGGED;"),
        ),
        'r' if relation.logs_whole_rows => return None,
        'r' if relation.identity.is_empty() => Finding::fatal(
            format!(
                "{name} has no primary key or other replica identity, so once it is published, \
                 every UPDATE and DELETE on it fails"
            ),
            whole_rows,
        ),
        'r' => match (lacking(true), lacking(false)) {
            (Some(column), _) => Finding::fatal(
                format!("the log lacks the old value of {column} in {name}"),
                whole_rows,
            ),
            (None, Some(column)) => Finding::warning(
                format!(
                    "the log lacks the old value of {column} in {name}, so every update counts"
                ),
                whole_rows,
            ),
            (None, None) => return None,
        },
        _ => Finding::fatal(
            format!(
                "{name} is a view or a foreign table, so it has no log; name the tables behind it"
            ),
            "",
        ),
    })
}
