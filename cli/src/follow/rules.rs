//! The rules file: which keys and tags a change to each table invalidates.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use encoding_rs_io::DecodeReaderBytes;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::source::{Column, Table};
use super::template::Template;
use crate::text::{parse_duration, printable};

const MAX_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    #[serde(default)]
    table: Vec<WrittenRule>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct WrittenRule {
    name: Spanned<String>,
    #[serde(default)]
    keys: Vec<Spanned<String>>,
    #[serde(default)]
    tags: Vec<Spanned<String>>,
    #[serde(default)]
    admit: Vec<Spanned<String>>,
    #[serde(default)]
    soft: bool,
    hold: Option<Spanned<toml::Value>>,
    columns: Option<Spanned<Vec<String>>>,
}

/// In the order in which a batch does them. A value that is built from another one has its tags, so
/// tags go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Admit,
    Delete,
    InvalidateTag,
}

/// One template of a rule.
#[derive(Debug)]
pub struct Target {
    pub action: Action,
    pub template: Template,
    /// An index into the tables.
    pub table: usize,
    /// An update counts only if it changes one of these. `None` stands for all the table's columns.
    pub watched: Option<Vec<usize>>,
    /// `SOFT` and `HOLD`, as the commands take them.
    pub options: Vec<String>,
}

#[derive(Debug)]
pub struct Rules {
    pub tables: Vec<Table>,
    /// By action, and then as they are written.
    pub targets: Vec<Target>,
    /// Of what the file says, whatever its layout and comments.
    pub hash: String,
}

impl Rules {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let mut text = String::new();
            let mut file = DecodeReaderBytes::new(File::open(path)?).take(MAX_BYTES + 1);
            file.read_to_string(&mut text)?;
            ensure!(text.len() as u64 <= MAX_BYTES, "it is over 1 MiB");
            Self::parse(&text)
        };
        read().with_context(|| format!("cannot use the rules in {path:?}"))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let line = |at: usize| {
            let ends = text.bytes().take(at).filter(|byte| *byte == b'\n');
            format!("line {}", 1 + ends.count())
        };
        let written: Written = toml::from_str(text).map_err(|error| {
            let problem = anyhow!(printable(error.message().trim()));
            problem.context(line(error.span().unwrap_or_default().start))
        })?;
        ensure!(
            !written.table.is_empty(),
            "there is no rule; begin each with [[table]]"
        );
        let mut rules = Self {
            tables: Vec::new(),
            targets: Vec::new(),
            hash: super::digest(serde_json::to_vec(&written.table)?),
        };
        for rule in &written.table {
            rules.add(rule, line)?;
        }
        rules.targets.sort_by_key(|target| target.action);
        Ok(rules)
    }

    fn add(&mut self, rule: &WrittenRule, line: impl Fn(usize) -> String) -> Result<()> {
        let rules_line = || line(rule.name.span().start);
        let table = self.table(rule.name.get_ref()).with_context(rules_line)?;
        let mut options = Vec::from_iter(rule.soft.then(|| "SOFT".to_owned()));
        if let Some(hold) = &rule.hold {
            let ms = parse_hold(hold.get_ref()).with_context(|| line(hold.span().start))?;
            options.extend(
                ["HOLD".to_owned(), ms.to_string()]
                    .into_iter()
                    .filter(|_| ms > 0),
            );
        }
        let columns = &mut self.tables[table].columns;
        let mut compared = None;
        if let Some(names) = &rule.columns {
            ensure!(
                !names.get_ref().is_empty(),
                "{}: columns is empty; leave it out, and every change counts",
                line(names.span().start)
            );
            let names = names.get_ref().iter();
            compared = Some(Vec::from_iter(
                names.map(|name| index(columns, name, false)),
            ));
        }
        let earlier = self.targets.len();
        for (action, texts) in [
            (Action::Admit, &rule.admit),
            (Action::Delete, &rule.keys),
            (Action::InvalidateTag, &rule.tags),
        ] {
            for text in texts {
                let template = parse_template(action, text.get_ref(), columns);
                let template = template.with_context(|| {
                    let (line, text) = (line(text.span().start), printable(text.get_ref()));
                    format!("{line}: \"{text}\"")
                })?;
                // A row whose key changes has left the old key, whatever `columns` says.
                let others = match action {
                    Action::Admit => Some(Vec::new()),
                    _ => compared.clone(),
                };
                self.targets.push(Target {
                    watched: others.map(|others| template.columns().chain(others).collect()),
                    options: options.clone(),
                    action,
                    template,
                    table,
                });
            }
        }
        ensure!(
            self.targets.len() > earlier,
            "{}: the rule has no keys, tags or admit",
            rules_line()
        );
        Ok(())
    }

    fn table(&mut self, text: &str) -> Result<usize> {
        let (schema, name) = parse_table_name(text)?;
        let is_it = |table: &Table| table.schema == schema && table.name == name;
        Ok(self.tables.iter().position(is_it).unwrap_or_else(|| {
            self.tables.push(Table {
                schema,
                name,
                columns: Vec::new(),
            });
            self.tables.len() - 1
        }))
    }

    pub fn targets_to(&self, action: Action) -> impl Iterator<Item = (usize, &Target)> {
        let all = self.targets.iter().enumerate();
        all.filter(move |(_, target)| target.action == action)
    }

    /// For messages.
    pub fn table_name(&self, table: usize) -> String {
        let Table { schema, name, .. } = &self.tables[table];
        let schema = schema.as_ref().map(|schema| format!("{schema}."));
        printable(schema.unwrap_or_default() + name)
    }
}

fn parse_template(action: Action, text: &str, columns: &mut Vec<Column>) -> Result<Template> {
    let is_key = action != Action::InvalidateTag;
    let template = Template::parse(text, is_key, |name| index(columns, name, true))?;
    if template.columns().next().is_none() {
        ensure!(
            action != Action::Admit,
            "it names no column, so it has no id to admit"
        );
        ensure!(
            !text.ends_with('*'),
            "* is no wildcard here; name a column, as in product:{{id}}, or give those keys a tag"
        );
    }
    Ok(template)
}

fn parse_hold(value: &toml::Value) -> Result<u128> {
    let text = value.as_str();
    let text = text.context("write hold in quotes and with a unit, such as \"2s\"")?;
    Ok(parse_duration(text)?.as_millis())
}

fn index(columns: &mut Vec<Column>, name: &str, is_spelt: bool) -> usize {
    let found = columns.iter().position(|column| column.name == name);
    let index = found.unwrap_or_else(|| {
        let name = name.to_owned();
        columns.push(Column { name, is_spelt });
        columns.len() - 1
    });
    columns[index].is_spelt |= is_spelt;
    index
}

/// Either part may be in SQL's quotes, and may then hold a dot.
fn parse_table_name(text: &str) -> Result<(Option<String>, String)> {
    let (mut parts, mut part, mut quote) = (Vec::new(), String::new(), None);
    for character in text.chars() {
        match character {
            '"' | '`' if quote.is_none() => quote = Some(character),
            _ if quote == Some(character) => quote = None,
            '.' if quote.is_none() => parts.push(std::mem::take(&mut part)),
            _ => part.push(character),
        }
    }
    if parts.len() > 1 || quote.is_some() || part.is_empty() || parts.contains(&String::new()) {
        bail!("write the table's name as name or schema.name");
    }
    Ok((parts.pop(), part))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: &str = "[[table]]\nname = 'shop.\"a.b\"'\ntags = ['c:{kind}']\nkeys = ['p:{id}']\n\
                         columns = ['price']\nsoft = true\nhold = '2s'\n";

    #[test]
    fn a_rule_gives_its_table_columns_and_options() {
        let rules = Rules::parse(RULES).unwrap();
        let table = &rules.tables[0];
        assert_eq!(
            (table.schema.as_deref(), &*table.name),
            (Some("shop"), "a.b")
        );
        let columns = table.columns.iter().map(|c| (&*c.name, c.is_spelt));
        let expected = [("price", false), ("id", true), ("kind", true)];
        assert_eq!(Vec::from_iter(columns), expected);
        let key = &rules.targets[0];
        assert_eq!(
            (key.action, &key.watched),
            (Action::Delete, &Some(vec![1, 0]))
        );
        assert_eq!(key.options, ["SOFT", "HOLD", "2000"]);
    }

    #[test]
    fn only_what_the_file_says_changes_its_hash() {
        let hash = |text: &str| Rules::parse(text).unwrap().hash;
        let laid_out = format!("# Prices\n\n{}", RULES.replace('\n', "  \r\n\r\n"));
        assert_eq!(hash(RULES), hash(&laid_out));
        assert_ne!(hash(RULES), hash(&RULES.replace("p:", "q:")));
    }

    #[test]
    fn a_wrong_rule_is_refused_with_its_line() {
        for (from, to, message) in [
            ("keys", "Keys", "line 4: unknown field `Keys`"),
            ("['p:{id}']", "'p:{id}'", "line 4: invalid type"),
            ("p:{id}", "p:{id", "line 4: \"p:{id\": a brace"),
            ("p:{id}", "p:*", "line 4: \"p:*\": * is no wildcard"),
            ("keys = ['p:{id}']", "admit = ['p']", "no id to admit"),
            ("['price']", "[]", "line 5: columns is empty"),
            ("'2s'", "2000", "line 7: write hold in quotes"),
            ("shop.", "a.b.", "line 2: write the table's name"),
            ("[[table]]", "[[tables]]", "line 1: unknown field `tables`"),
            (
                RULES,
                "[[table]]\nname = 'a'",
                "line 2: the rule has no keys",
            ),
            (RULES, "", "there is no rule"),
        ] {
            let error = Rules::parse(&RULES.replace(from, to)).unwrap_err();
            assert!(format!("{error:#}").contains(message), "{error:#}");
        }
    }
}
