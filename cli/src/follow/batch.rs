//! The keys and tags that some changes invalidate, each once.

use std::collections::HashSet;

use cacheguard_syntax::MAX_TAG_BYTES;

use super::rules::{Action, Rules, Target};
use super::source::Value;
use crate::text::printable;

/// A full batch takes Redis some milliseconds, and hides the wait for its commits' visibility.
const MAX_NAMES: usize = 4096;
const MAX_BYTES: usize = 1 << 20;
/// So that rows which give the same few names are not held back for long.
const MAX_CHANGES: u64 = 16_384;

pub struct Batch {
    /// For each of the rules' targets.
    pub names: Vec<HashSet<Vec<u8>>>,
    /// Why the log cannot say what changed. One reason is enough.
    pub gap: Option<String>,
    pub changes: u64,
    count: usize,
    bytes: usize,
    scratch: Vec<u8>,
}

impl Batch {
    pub fn new(rules: &Rules) -> Self {
        Self {
            names: vec![HashSet::new(); rules.targets.len()],
            gap: None,
            changes: 0,
            count: 0,
            bytes: 0,
            scratch: Vec::new(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.count >= MAX_NAMES || self.bytes >= MAX_BYTES || self.changes >= MAX_CHANGES
    }

    pub fn add(
        &mut self,
        rules: &Rules,
        table: usize,
        old: Option<&[Value]>,
        new: Option<&[Value]>,
    ) {
        self.changes += 1;
        let targets = rules.targets.iter().enumerate();
        for (index, target) in targets.filter(|(_, target)| target.table == table) {
            let mut needs_old = target.action != Action::Admit;
            if let (Some(old), Some(new)) = (old, new) {
                let is_same = |n: usize| old[n] == new[n] && old[n] != Value::Missing;
                let watched = target.watched.as_ref();
                if watched.is_some_and(|watched| watched.iter().copied().all(is_same)) {
                    continue;
                }
                needs_old &= !target.template.columns().all(is_same);
            }
            let old = old.filter(|_| needs_old);
            for row in [old, new].into_iter().flatten() {
                self.add_row(rules, index, row);
            }
        }
    }

    fn add_row(&mut self, rules: &Rules, index: usize, row: &[Value]) {
        let target = &rules.targets[index];
        let mut columns = target.template.columns();
        if let Some(column) = columns.find(|column| row[*column] == Value::Missing) {
            self.gap.get_or_insert_with(|| {
                let column = printable(&rules.tables[target.table].columns[column].name);
                let table = rules.table_name(target.table);
                format!("the log has a change to {table} without its column {column}")
            });
            return;
        }
        let names = &mut self.names[index];
        names_of(target, row, &mut self.scratch, &mut |name| {
            if !names.contains(name) {
                names.insert(name.to_vec());
                self.count += 1;
                self.bytes += name.len();
            }
        });
    }
}

/// `scratch` is room to work in.
pub fn names_of(
    target: &Target,
    row: &[Value],
    scratch: &mut Vec<u8>,
    take: &mut dyn FnMut(&[u8]),
) {
    let template = &target.template;
    match target.action {
        // A null is no id.
        Action::Admit if template.columns().any(|column| row[column] == Value::Null) => {}
        Action::Admit | Action::Delete => template.fill(row, scratch, take),
        // No value can have a longer tag.
        Action::InvalidateTag => template.fill(row, scratch, &mut |tag| {
            if tag.len() <= MAX_TAG_BYTES {
                take(tag);
            }
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::follow::source::Kind;

    /// A row is its price, its id and its kind. `?` is missing, and `-` is null.
    fn batch(old: &str, new: &str) -> (String, Option<String>) {
        let rules = "[[table]]\nname = 't'\ncolumns = ['price']\n\
                     admit = ['a:{id}']\nkeys = ['k:{id}']\ntags = ['t:{kind}']";
        let rules = Rules::parse(rules).unwrap();
        let row = |text: &str| {
            let value = |word: &str| match word {
                "?" => Value::Missing,
                "-" => Value::Null,
                _ => Value::Known(Kind::Text, word.as_bytes().to_vec().into()),
            };
            (!text.is_empty()).then(|| Vec::from_iter(text.split(' ').map(value)))
        };
        let mut batch = Batch::new(&rules);
        batch.add(&rules, 0, row(old).as_deref(), row(new).as_deref());
        let mut names = Vec::from_iter(batch.names.iter().flatten().map(printable));
        names.sort();
        (names.join(" "), batch.gap)
    }

    #[test]
    fn a_change_gives_the_names_of_the_old_row_and_of_the_new() {
        for (old, new, names) in [
            ("", "5 1 x", "a:1 k:1 t:x"),
            ("5 1 x", "", "k:1 t:x"),
            ("5 1 x", "6 1 x", "k:1 t:x"),
            ("5 1 x", "5 1 x", ""),
            ("? 1 x", "? 1 x", "k:1 t:x"),
            ("5 1 x", "5 1 y", "t:x t:y"),
            ("5 1 x", "5 2 x", "a:2 k:1 k:2"),
            ("", "5 - x", "k:<nil> k:None k:null t:x"),
            ("", &format!("5 1 {}", "x".repeat(511)), "a:1 k:1"),
        ] {
            assert_eq!(batch(old, new), (names.to_owned(), None), "{old} to {new}");
        }
    }

    #[test]
    fn a_name_whose_column_is_missing_is_a_gap() {
        let gap = "the log has a change to t without its column kind";
        assert_eq!(batch("5 1 ?", "6 1 x").1.unwrap(), gap);
    }
}
