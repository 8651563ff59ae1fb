//! Turns the cells of the log into the rows that the rules ask for.

use std::borrow::Cow;
use std::collections::HashMap;

use super::catalog::{Catalog, find_column};
use super::pgoutput::{Cell, Change, Column, Old};
use crate::follow::source::{Kind, Table, Value};

/// The built-in types whose values have more than one spelling.
const KINDS: [(u32, &str, Kind); 6] = [
    (16, "bool", Kind::Boolean),
    (17, "bytea", Kind::Binary),
    (700, "float4", Kind::Fractional),
    (701, "float8", Kind::Fractional),
    (1042, "bpchar", Kind::Padded),
    (1700, "numeric", Kind::Fractional),
];

pub fn kind_of(type_oid: u32) -> Kind {
    let found = KINDS.iter().find(|(oid, ..)| *oid == type_oid);
    found.map_or(Kind::Text, |(.., kind)| *kind)
}

/// `text` is what the server prints.
pub fn value(kind: Kind, text: &[u8]) -> Value<'_> {
    if kind != Kind::Binary {
        return Value::Known(kind, Cow::Borrowed(text));
    }
    let bytes = text
        .strip_prefix(b"\\x")
        .and_then(|hex| hex::decode(hex).ok());
    bytes.map_or(Value::Missing, |bytes| {
        Value::Known(kind, Cow::Owned(bytes))
    })
}

/// The tables that the log has described, each as it was at that place in the log.
pub struct Relations<'a> {
    tables: &'a [Table],
    /// The followed tables that each one is, or is a part of.
    followed: HashMap<u32, Vec<usize>>,
    described: HashMap<u32, Described>,
    domains: HashMap<u32, Kind>,
}

struct Described {
    columns: Vec<Column>,
    /// For each followed table that it has had a change for, where its columns are.
    places: HashMap<usize, Vec<Option<Place>>>,
}

#[derive(Clone, Copy)]
struct Place {
    cell: usize,
    kind: Kind,
    is_key: bool,
}

impl<'a> Relations<'a> {
    pub fn new(tables: &'a [Table]) -> Self {
        Self {
            tables,
            followed: HashMap::new(),
            described: HashMap::new(),
            domains: HashMap::new(),
        }
    }

    pub fn set_followed(&mut self, catalog: &Catalog) {
        self.followed.clear();
        for relation in &catalog.relations {
            self.followed
                .entry(relation.oid)
                .or_default()
                .push(relation.table);
        }
    }

    pub fn followed(&self, oid: u32) -> &[usize] {
        self.followed.get(&oid).map_or(&[], Vec::as_slice)
    }

    pub fn describe(&mut self, oid: u32, columns: Vec<Column>) {
        let places = HashMap::new();
        self.described.insert(oid, Described { columns, places });
    }

    /// The schema of a built-in type is sent as empty.
    pub fn describe_type(&mut self, oid: u32, schema: &[u8], name: &[u8]) {
        let found = KINDS.iter().find(|(_, base, _)| base.as_bytes() == name);
        let found = found.filter(|_| schema.is_empty());
        self.domains.extend(found.map(|(.., kind)| (oid, *kind)));
    }

    /// Gives the table, the old row and the new one. False if it is of no followed table.
    pub fn for_each(
        &mut self,
        change: &Change,
        mut take: impl FnMut(usize, Option<&[Value]>, Option<&[Value]>),
    ) -> bool {
        let (Some(tables), Some(Described { columns, places })) = (
            self.followed.get(&change.oid),
            self.described.get_mut(&change.oid),
        ) else {
            return false;
        };
        for &table in tables {
            let places = places.entry(table).or_insert_with(|| {
                let place = |name: &str| {
                    let cell = find_column(columns.iter().map(|column| &*column.name), name)?;
                    let Column {
                        type_oid, is_key, ..
                    } = columns[cell];
                    let kind = self
                        .domains
                        .get(&type_oid)
                        .copied()
                        .unwrap_or(kind_of(type_oid));
                    Some(Place { cell, kind, is_key })
                };
                self.tables[table]
                    .columns
                    .iter()
                    .map(|column| place(&column.name))
                    .collect()
            });
            let row = |cell: for<'c> fn(&Change<'c>, Place) -> Option<Cell<'c>>| {
                let at = |place: Place| match cell(change, place)? {
                    Cell::Null => Some(Value::Null),
                    Cell::Unchanged => None,
                    Cell::Text(text) => Some(value(place.kind, text)),
                };
                let values = places.iter().map(|place| place.and_then(at));
                Vec::from_iter(values.map(|value| value.unwrap_or(Value::Missing)))
            };
            let old = (change.old != Old::Absent).then(|| row(old_cell));
            let new = change.new.is_some().then(|| row(new_cell));
            take(table, old.as_deref(), new.as_deref());
        }
        true
    }
}

fn old_cell<'a>(change: &Change<'a>, place: Place) -> Option<Cell<'a>> {
    let cells = match &change.old {
        Old::Whole(cells) => cells,
        Old::Key(cells) if place.is_key => cells,
        Old::SameKey if place.is_key => change.new.as_ref()?,
        _ => return None,
    };
    cells.get(place.cell).copied()
}

fn new_cell<'a>(change: &Change<'a>, place: Place) -> Option<Cell<'a>> {
    match change.new.as_ref()?.get(place.cell)? {
        Cell::Unchanged => old_cell(change, place),
        cell => Some(*cell),
    }
}
