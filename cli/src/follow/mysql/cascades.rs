//! InnoDB carries out a foreign key's `CASCADE` and `SET NULL` below the log, in MariaDB and in MySQL
//! before 9.6. So each change to a parent that may reach a followed table is a gap.

use anyhow::Result;

use super::binlog::{Action, ForeignKey, Watched, Watchlist, foreign_keys, same_but_for_case};
use super::catalogue::{Name, watch};
use super::connection::{Connection, Refusal};
use crate::follow::source::Finding;
use crate::text::printable;

/// `pending` are the followed tables that exist.
pub async fn watch_parents(
    primary: &mut Connection,
    watchlist: &mut Watchlist,
    mut pending: Vec<Name>,
) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    let are_logged = primary.variables.is("innodb_native_foreign_keys", "OFF");
    // A table comes up again only when more of its changes turn out to matter, so a cycle ends.
    while let Some(child) = pending.pop() {
        let show = format!("SHOW CREATE TABLE {}", child.sql());
        let shown = Refusal::allow(primary.table(&show).await, Refusal::NO_TABLE);
        let Some(shown) = Refusal::allow(shown, Refusal::NO_PRIVILEGE)? else {
            let problem = format!("the user may not see the foreign keys of {}", child.shown());
            findings.push(Finding::fatal(problem, child.grant(primary).await?));
            continue;
        };
        let definitions = shown.iter().flatten().filter(|_| !are_logged);
        for key in definitions.flat_map(|[_, definition]| foreign_keys(definition)) {
            let (by_delete, by_update) = reach(watch(watchlist, &child), &key);
            if by_delete.is_none() && by_update.is_none() {
                continue;
            }
            let name = Name {
                schema: key.parent_schema.unwrap_or_else(|| child.schema.clone()),
                table: key.parent,
            };
            let parent = watch(watchlist, &name);
            let before = (parent.delete_reaches.is_some(), parent.update_reaches.len());
            if let (None, Some(followed)) = (&parent.delete_reaches, by_delete) {
                findings.push(warning(&name, &followed));
                parent.delete_reaches = Some(followed);
            }
            for column in key.parent_columns {
                if let (None, Some(followed)) = (update_reach(parent, &column), &by_update) {
                    parent.update_reaches.push((column, followed.clone()));
                }
            }
            if before != (parent.delete_reaches.is_some(), parent.update_reaches.len()) {
                pending.push(name);
            }
        }
    }
    Ok(findings)
}

/// The followed tables that a delete and an update of the key's parent may change through `child`.
fn reach(child: &Watched, key: &ForeignKey) -> (Option<String>, Option<String>) {
    let itself = (!child.uses.is_empty()).then_some(&child.name);
    let by_deleting = itself.or(child.delete_reaches.as_ref());
    let by_updating = itself.or(key
        .columns
        .iter()
        .find_map(|column| update_reach(child, column)));
    let by_delete = match key.on_delete {
        Action::Nothing => None,
        Action::Cascade => by_deleting,
        Action::Set => by_updating,
    };
    let by_update = by_updating.filter(|_| key.on_update != Action::Nothing);
    (by_delete.cloned(), by_update.cloned())
}

fn update_reach<'a>(table: &'a Watched, column: &str) -> Option<&'a String> {
    let mut columns = table.update_reaches.iter();
    let found = columns.find(|(known, _)| same_but_for_case(known, column.as_bytes()));
    found.map(|(_, followed)| followed)
}

fn warning(parent: &Name, followed: &str) -> Finding {
    let problem = format!(
        "a delete in {} can cascade to {}, which this server does not log, so each such delete is \
         a gap; to avoid that, make the foreign key RESTRICT and delete the other rows first",
        parent.shown(),
        printable(followed)
    );
    Finding::warning(problem, "")
}
