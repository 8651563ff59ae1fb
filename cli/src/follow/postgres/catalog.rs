//! What the catalogue says of the followed tables and of their publication.
//!
//! The log is silent when a partition is attached, detached or dropped, and when `ALTER TABLE`
//! rewrites a table. So the catalogue is read again and again, and compared.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Deserialize;

use super::sql::Sql;
use crate::follow::digest;
use crate::follow::source::Table;

const FIND_TABLE: &str = "\
    SELECT format('%I.%I', nspname, relname)
    FROM pg_class c JOIN pg_namespace s ON s.oid = relnamespace
    WHERE lower(relname::text COLLATE \"default\") = lower($1[2]) AND relkind NOT IN ('i', 'I')
      AND CASE $1[1] WHEN '' THEN pg_table_is_visible(c.oid)
          ELSE lower(nspname::text COLLATE \"default\") = lower($1[1]) END
    ORDER BY relname = $1[2] DESC, nspname = $1[1] DESC LIMIT 1";

/// One statement, so one snapshot. It locks no table. `$1` is the publication, then the tables.
const READ: &str = "\
    WITH RECURSIVE tree AS (
        SELECT n - 1 AS n, to_regclass(name)::oid AS top, to_regclass(name)::oid AS oid
        FROM unnest($1[2:]) WITH ORDINALITY AS wanted(name, n) WHERE name <> ''
        UNION SELECT n, top, inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid
    ), publication AS (SELECT xmin, * FROM pg_publication WHERE pubname = $1[1]
    ), members AS (SELECT r.* FROM pg_publication_rel r JOIN publication p ON prpubid = p.oid)
    SELECT (SELECT to_json(p) FROM (
        SELECT oid || ' ' || xmin AS version, puballtables AS has_all_tables,
            pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT pubviaroot AS has_all_changes,
            pg_has_role(pubowner, 'USAGE') AS is_owned,
            EXISTS (SELECT FROM members m WHERE prrelid NOT IN (SELECT oid FROM tree)) AS has_others,
            EXISTS (SELECT FROM members m WHERE coalesce(
                to_jsonb(m) ->> 'prqual', to_jsonb(m) ->> 'prattrs') IS NOT NULL) AS has_filters
        FROM publication) p) AS publication,
    (SELECT coalesce(json_agg(r ORDER BY r.table, r.oid), '[]') FROM (
        SELECT n AS table, c.oid::int8, c.oid = top AS is_top, relkind AS kind,
            format('%I.%I', nspname, relname) AS name, relispartition AS is_partition,
            relpersistence = 'p' AS is_logged, relfilenode::int8 AS file,
            pg_has_role(relowner, 'USAGE') AS is_owned, relreplident = 'f' AS logs_whole_rows,
            (SELECT min(m.oid::int8) FROM members m
             WHERE prrelid = c.oid OR prrelid = top AND relispartition) AS membership,
            ARRAY(SELECT attname FROM pg_index JOIN pg_attribute
                    ON attrelid = indrelid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
                  WHERE indrelid = c.oid AND indimmediate AND indisvalid AND CASE relreplident
                    WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident ELSE false END
                  ORDER BY attnum) AS identity,
            (SELECT coalesce(json_agg(a ORDER BY number), '[]') FROM (
                SELECT attname AS name, attnum AS number, atttypid::int8 AS type_oid,
                    attgenerated <> '' AS is_generated, atthasmissing AS was_filled,
                    ARRAY(SELECT e.oid || ' ' || enumlabel FROM pg_enum e
                          WHERE enumtypid = atttypid ORDER BY e.oid) AS labels
                FROM pg_attribute
                WHERE attrelid = c.oid AND c.oid = top AND attnum > 0 AND NOT attisdropped) a) AS columns
        FROM tree JOIN pg_class c USING (oid) JOIN pg_namespace s ON s.oid = relnamespace) r) AS relations";

#[derive(Deserialize, PartialEq)]
pub struct Catalog {
    pub publication: Option<Publication>,
    /// Each followed table, with its partitions and the tables that inherit from it.
    pub relations: Vec<Relation>,
}

#[derive(Deserialize, PartialEq)]
pub struct Publication {
    version: String,
    pub has_all_tables: bool,
    /// Of every kind, and each under its own partition's name.
    pub has_all_changes: bool,
    pub is_owned: bool,
    pub has_others: bool,
    /// For rows or for columns.
    pub has_filters: bool,
}

#[derive(Deserialize, PartialEq)]
pub struct Relation {
    /// An index into the setup's tables.
    pub table: usize,
    pub oid: u32,
    /// Whether it is the followed table itself.
    pub is_top: bool,
    /// `r` for a table that holds rows, and `p` for one that has partitions.
    pub kind: char,
    /// With its schema, as SQL spells it.
    pub name: String,
    pub is_partition: bool,
    pub is_logged: bool,
    file: u32,
    pub is_owned: bool,
    pub logs_whole_rows: bool,
    /// The row that puts it in the publication.
    membership: Option<u32>,
    /// The columns of the key whose old values are logged.
    pub identity: Vec<String>,
    /// Only for the followed table itself.
    pub columns: Vec<Attribute>,
}

#[derive(Deserialize, PartialEq)]
pub struct Attribute {
    pub name: String,
    number: u16,
    pub type_oid: u32,
    pub is_generated: bool,
    /// Whether it was added with a default, which the older rows show.
    was_filled: bool,
    /// Those of an enum.
    labels: Vec<String>,
}

/// The tables as SQL spells them. One that does not exist is empty.
pub async fn find_tables(sql: &mut Sql, tables: &[Table]) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for table in tables {
        let parts = [table.schema.as_deref().unwrap_or_default(), &table.name];
        let name: Option<String> = sql.value(FIND_TABLE, &parts).await?;
        names.push(name.unwrap_or_default());
    }
    Ok(names)
}

/// The place of a name, or else of the same name in another letter case.
pub fn find_column<'a>(
    mut names: impl Iterator<Item = &'a str> + Clone,
    wanted: &str,
) -> Option<usize> {
    let exact = names.clone().position(|name| name == wanted);
    exact.or_else(|| names.position(|name| name.to_lowercase() == wanted.to_lowercase()))
}

impl Catalog {
    pub async fn read(sql: &mut Sql, publication: &str, tables: &[String]) -> Result<Self> {
        let names = [publication]
            .into_iter()
            .chain(tables.iter().map(String::as_str));
        sql.row(READ, &Vec::from_iter(names)).await
    }

    pub fn top(&self, table: usize) -> Option<&Relation> {
        self.relations.iter().find(|r| r.table == table && r.is_top)
    }

    /// Whether the publication gives every change to them.
    pub fn is_published(&self) -> bool {
        self.publication.as_ref().is_some_and(|publication| {
            let has_all = self.relations.iter().all(|r| r.membership.is_some());
            publication.has_all_changes
                && !publication.has_filters
                && (publication.has_all_tables || has_all)
        })
    }

    pub fn publishes_others(&self) -> bool {
        let publication = self.publication.as_ref();
        publication.is_some_and(|publication| publication.has_all_tables || publication.has_others)
    }

    /// It changes if the log may have left changes out for a while.
    pub fn publication_hash(&self) -> String {
        let members = BTreeSet::from_iter(self.relations.iter().filter_map(|r| r.membership));
        let version = self.publication.as_ref().map(|p| &*p.version);
        digest(format!("{} {members:?}", version.unwrap_or_default()))
    }

    pub fn tables_hash(&self) -> String {
        let facts = self.facts().into_iter();
        digest(String::from_iter(
            facts.map(|(table, fact)| format!("{table} {fact}\n")),
        ))
    }

    /// A table whose rows may differ in the later catalogue, new partitions aside.
    pub fn first_altered(&self, later: &Self) -> Option<usize> {
        let (before, after) = (self.facts(), later.facts());
        before.difference(&after).next().map(|(table, _)| *table)
    }

    /// While each of these stays true, no row has changed without the log saying so.
    fn facts(&self) -> BTreeSet<(usize, String)> {
        let mut facts = BTreeSet::new();
        for relation in &self.relations {
            let mut add =
                |fact: String| facts.insert((relation.table, format!("{} {fact}", relation.oid)));
            let filled = relation.columns.iter().filter(|column| column.was_filled);
            add(format!("file {} {}", relation.file, filled.count()));
            for column in &relation.columns {
                add(format!(
                    "column {} {} {}",
                    column.number, column.type_oid, column.name
                ));
                for label in &column.labels {
                    add(format!("label {label}"));
                }
            }
        }
        facts
    }
}
