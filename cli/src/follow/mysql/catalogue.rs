//! What the server says of the followed tables and their columns.

use anyhow::{Result, bail};

use super::binlog::{Spelling, Use, Watched, Watchlist, same_but_for_case};
use super::cascades;
use super::columns::{Column, time_zone};
use super::connection::{Connection, literal, quoted};
use crate::follow::source::{Finding, Setup, Table};
use crate::text::printable;

/// The engines that keep their own rows, which are logged under the table's own name.
const ENGINES: [&str; 5] = ["InnoDB", "MyISAM", "Aria", "RocksDB", "MEMORY"];

/// A table in the server's own spelling.
#[derive(Clone, PartialEq)]
pub struct Name {
    pub schema: String,
    pub table: String,
}

impl Name {
    pub fn sql(&self) -> String {
        format!("{}.{}", quoted(&self.schema), quoted(&self.table))
    }

    pub fn shown(&self) -> String {
        printable(format!("{}.{}", self.schema, self.table))
    }

    fn condition(&self) -> String {
        let (schema, table) = (literal(&self.schema), literal(&self.table));
        format!("table_schema = {schema} AND table_name = {table}")
    }

    pub async fn grant(&self, primary: &mut Connection) -> Result<String> {
        let (table, account) = (printable(self.sql()), primary.account().await?);
        Ok(format!("GRANT SELECT ON {table} TO {account};"))
    }
}

/// One of the setup's tables. If it is missing, it has the name that the rules give it.
pub struct Described {
    pub name: Name,
    is_present: bool,
    pub spellings: Vec<Spelling>,
    pub findings: Vec<Finding>,
}

pub async fn describe(primary: &mut Connection, setup: &Setup, table: &Table) -> Result<Described> {
    let schema = table.schema.clone().or(setup.primary.database_name());
    let mut described = Described {
        name: Name {
            schema: schema.unwrap_or_default(),
            table: table.name.clone(),
        },
        is_present: false,
        spellings: vec![Spelling::Unknown; table.columns.len()],
        findings: Vec::new(),
    };
    let Described {
        name,
        is_present,
        spellings,
        findings,
    } = &mut described;
    if name.schema.is_empty() {
        let table = printable(&table.name);
        let problem = format!(
            "{table} has no schema; write it as shop.{table}, or end --database with /shop"
        );
        findings.push(Finding::fatal(problem, ""));
        return Ok(described);
    }
    let Some((found, engine)) = find(primary, name).await? else {
        let problem = format!("there is no table {} that the user may read", name.shown());
        let remedy = format!("-- If it exists:\n{}", name.grant(primary).await?);
        findings.push(Finding::fatal(problem, remedy));
        return Ok(described);
    };
    (*name, *is_present) = (found, !engine.is_empty());
    let shown = name.shown();
    if engine.is_empty() {
        let problem =
            format!("{shown} is a view, and the log has only tables; follow those that it reads");
        findings.push(Finding::fatal(problem, ""));
    } else if !ENGINES
        .iter()
        .any(|known| known.eq_ignore_ascii_case(&engine))
    {
        let engine = printable(engine);
        let problem = format!(
            "{shown} has the engine {engine}, whose rows may change with no word in this log"
        );
        findings.push(Finding::warning(problem, ""));
    }
    let select = format!(
        "SELECT column_name, data_type, column_type, character_set_name, numeric_scale \
         FROM information_schema.columns WHERE {} ORDER BY ordinal_position",
        name.condition()
    );
    let columns = Vec::from_iter(primary.table(&select).await?.into_iter().map(Column::new));
    findings.extend(columns.iter().find_map(|column| column.check_format(name)));
    let zone = time_zone(setup.primary.parameter("timezone"), &primary.variables);
    for (wanted, spelling) in table.columns.iter().zip(spellings) {
        let is_it = |column: &&Column| same_but_for_case(&column.name, wanted.name.as_bytes());
        match columns.iter().find(is_it) {
            None => {
                let names = Vec::from_iter(columns.iter().map(|column| &*column.name));
                let (wanted, names) = (printable(&wanted.name), printable(names.join(", ")));
                findings.push(Finding::fatal(
                    format!("{shown} has no column {wanted}, only {names}"),
                    "",
                ));
            }
            Some(_) if !wanted.is_spelt => *spelling = Spelling::Compared,
            Some(column) => {
                *spelling = column.spelling(zone);
                findings.extend(column.check_spelling(name, *spelling));
            }
        }
    }
    Ok(described)
}

/// Also gives its engine, which is empty for a view.
async fn find(primary: &mut Connection, name: &Name) -> Result<Option<(Name, String)>> {
    let in_any_case = format!(
        "LOWER(table_schema) = LOWER({}) AND LOWER(table_name) = LOWER({})",
        literal(&name.schema),
        literal(&name.table)
    );
    // The second may have to look at every table of the server.
    for condition in [name.condition(), in_any_case] {
        let select = format!(
            "SELECT table_schema, table_name, engine FROM information_schema.tables WHERE {condition}"
        );
        let mut found = primary.table(&select).await?;
        found.retain(|[schema, table, _]| {
            same_but_for_case(schema, name.schema.as_bytes())
                && same_but_for_case(table, name.table.as_bytes())
        });
        if let Ok([[schema, table, engine]]) = <[_; 1]>::try_from(found) {
            return Ok(Some((Name { schema, table }, engine)));
        }
    }
    Ok(None)
}

pub struct Catalogue {
    pub watchlist: Watchlist,
    pub findings: Vec<Finding>,
    /// Whether the user may see every foreign key that leads to a followed table.
    knows_cascades: bool,
}

pub async fn read(primary: &mut Connection, setup: &Setup) -> Result<Catalogue> {
    let mut watchlist = Watchlist {
        tables: Vec::new(),
        ignores_case: !primary.variables.is("lower_case_table_names", "0"),
    };
    let (mut findings, mut present) = (Vec::new(), Vec::new());
    for (index, table) in setup.tables.iter().enumerate() {
        let described = describe(primary, setup, table).await?;
        let names = table.columns.iter().map(|column| column.name.clone());
        watch(&mut watchlist, &described.name).uses.push(Use {
            table: index,
            columns: names.zip(described.spellings).collect(),
        });
        if described.is_present {
            present.push(described.name);
        }
        findings.extend(described.findings);
    }
    let of_cascades = cascades::watch_parents(primary, &mut watchlist, present).await?;
    let knows_cascades = !of_cascades.iter().any(|finding| finding.is_fatal);
    findings.extend(of_cascades);
    Ok(Catalogue {
        watchlist,
        findings,
        knows_cascades,
    })
}

/// A table or a column may be missing for a while, as during a migration. Until the next DDL brings
/// it back, each change that needs it is a gap, and the other tables are followed as before.
pub async fn watchlist(primary: &mut Connection, setup: &Setup) -> Result<Watchlist> {
    let catalogue = read(primary, setup).await?;
    if !catalogue.knows_cascades {
        bail!("the user may not read a table that a followed one refers to");
    }
    Ok(catalogue.watchlist)
}

/// Adds it if it is not there.
pub fn watch<'a>(watchlist: &'a mut Watchlist, name: &Name) -> &'a mut Watched {
    let known = watchlist.find(name.schema.as_bytes(), name.table.as_bytes());
    let index = known.unwrap_or_else(|| {
        watchlist.tables.push(Watched {
            schema: name.schema.clone(),
            name: name.table.clone(),
            ..Watched::default()
        });
        watchlist.tables.len() - 1
    });
    &mut watchlist.tables[index]
}
