//! What a statement in the log means for the followed tables.
//!
//! Only what is known to leave their rows alone is harmless. DML is a gap whichever table it names,
//! because a trigger, a view or a function may take it to any other.

use anyhow::Result;

use super::bytes::Bytes;
use super::watched::{Watched, Watchlist, same_but_for_case};
use super::words::{Name, Token, Tokens, clauses, skip, take_name};

#[derive(Debug, PartialEq)]
pub enum Meaning {
    Begin,
    /// A rollback is logged only if some of its changes stay.
    End,
    XaStart,
    /// These three have the transaction's id.
    XaEnd(String),
    XaCommit(String),
    XaRollback(String),
    Harmless,
    /// A watched table's definition has changed, and with a reason its rows may have too.
    Altered(Option<String>),
    Gap(String),
}

pub const LOGGED_AS_STATEMENT: &str = "a change was logged as a statement, not as rows";

/// The session's schema and the rest of a query event, which is the statement.
pub fn parse_event(body: &[u8]) -> Result<(&[u8], &[u8])> {
    let mut body = Bytes(body);
    let _thread_and_duration = body.take(8)?;
    let schema_length = body.byte()?;
    let _error = body.take(2)?;
    let _variables = body.prefixed(2)?;
    let schema = body.take(schema_length.into())?;
    let _nul = body.take(1)?;
    Ok((schema, body.0))
}

pub fn meaning(sql: &[u8], schema: &[u8], watchlist: &Watchlist) -> Meaning {
    // The server writes these itself, always in this form.
    let xid = |verb: &[u8]| Some(String::from_utf8_lossy(sql.strip_prefix(verb)?).into_owned());
    match sql {
        b"BEGIN" => Meaning::Begin,
        b"COMMIT" | b"ROLLBACK" => Meaning::End,
        _ if sql.starts_with(b"XA START ") => Meaning::XaStart,
        _ => (xid(b"XA END ").map(Meaning::XaEnd))
            .or_else(|| xid(b"XA COMMIT ").map(Meaning::XaCommit))
            .or_else(|| xid(b"XA ROLLBACK ").map(Meaning::XaRollback))
            .unwrap_or_else(|| {
                Statement {
                    sql,
                    schema,
                    watchlist,
                }
                .meaning()
            }),
    }
}

struct Statement<'a> {
    sql: &'a [u8],
    schema: &'a [u8],
    watchlist: &'a Watchlist,
}

impl Statement<'_> {
    fn meaning(&self) -> Meaning {
        let mut tokens = Tokens::new(self.sql).peekable();
        let mut verb = tokens.next();
        let is = |token: Option<&Token>, keywords| token.is_some_and(|token| token.is(keywords));
        if is(verb.as_ref(), "SET") && is(tokens.peek(), "STATEMENT") {
            verb = tokens.find(|token| token.is("FOR")).and(tokens.next());
        }
        let Some(verb) = verb else {
            return Meaning::Harmless;
        };
        if verb.is("CREATE ALTER DROP RENAME TRUNCATE REPAIR") {
            return self.of_ddl(&verb, &tokens.collect::<Vec<_>>());
        }
        // The rest of it may be a gigabyte of values.
        let start: Vec<Token> = tokens.take(5).collect();
        let is_harmless = verb.is("SAVEPOINT ROLLBACK RELEASE GRANT REVOKE FLUSH OPTIMIZE")
            || verb.is("SET") && is(start.first(), "PASSWORD DEFAULT")
            // MariaDB also has `ANALYZE UPDATE`.
            || verb.is("ANALYZE") && is(start.first(), "TABLE TABLES")
            || verb.is("INSERT REPLACE DELETE") && self.is_of_amazon_rds(&start);
        match is_harmless {
            true => Meaning::Harmless,
            false => Meaning::Gap(LOGGED_AS_STATEMENT.to_owned()),
        }
    }

    /// It writes its own tables with statements every few minutes.
    fn is_of_amazon_rds(&self, mut rest: &[Token]) -> bool {
        skip(&mut rest, "INTO FROM");
        take_name(&mut rest).is_some_and(|(schema, name)| {
            schema.unwrap_or(self.schema) == b"mysql" && name.starts_with(b"rds_")
        })
    }

    fn of_ddl(&self, verb: &Token, all: &[Token]) -> Meaning {
        let mut rest = all;
        skip(&mut rest, "OR REPLACE ONLINE IGNORE");
        let has = |keyword| {
            all[..all.len() - rest.len()]
                .iter()
                .any(|token| token.is(keyword))
        };
        let (replaces, ignores) = (has("REPLACE"), has("IGNORE"));
        let is_about = |keywords| rest.first().is_some_and(|token| token.is(keywords));
        let (is_schema, is_table) = (is_about("DATABASE SCHEMA"), is_about("TABLE TABLES"));
        if !is_schema && !is_table && !verb.is("TRUNCATE") {
            return Meaning::Harmless;
        }
        rest = &rest[usize::from(is_schema || is_table)..];
        skip(&mut rest, "IF NOT EXISTS");
        let gap = |table: Option<&Watched>, what: &str| match table {
            Some(table) => Meaning::Altered(Some(format!("{} was {what}", table.name))),
            None => Meaning::Harmless,
        };
        if is_schema {
            let name = rest.first().and_then(Token::name);
            let name = name.filter(|_| verb.is("DROP") || replaces);
            let mut tables = self.watchlist.tables.iter();
            let inside = name.and_then(|name| tables.find(|table| may_be(&table.schema, name)));
            return gap(inside, "dropped");
        }
        if !verb.is("CREATE ALTER") {
            let what = [
                ("TRUNCATE", "truncated"),
                ("DROP", "dropped"),
                ("RENAME", "renamed"),
            ];
            let what = what.into_iter().find(|(keyword, _)| verb.is(keyword));
            return gap(
                self.any_watched(rest),
                what.map_or("repaired", |(_, what)| what),
            );
        }
        let target = take_name(&mut rest).and_then(|name| self.watched(name));
        if verb.is("CREATE") {
            // If the table had rows before, it was dropped, and that was a gap.
            let fills = replaces || rest.iter().any(|token| token.is("SELECT"));
            return match target {
                Some(_) if !fills => Meaning::Altered(None),
                _ => gap(target, "created anew"),
            };
        }
        // The second table of `RENAME TO` or `EXCHANGE PARTITION ... WITH TABLE`.
        let introduced = (0..rest.len()).filter(|&at| rest[at].is("RENAME TABLE"));
        let mut others = introduced.filter_map(|at| {
            let mut after = &rest[at + 1..];
            skip(&mut after, "TO AS");
            self.watched(take_name(&mut after)?)
        });
        // Where a string with a backslash ends depends on the session's mode and character set.
        let is_clear = !ignores && !self.sql.contains(&b'\\');
        match (others.next(), target) {
            (None, Some(_)) if is_clear && clauses(rest).all(keeps_rows) => Meaning::Altered(None),
            (other, _) => gap(other.or(target), "altered"),
        }
    }

    fn any_watched(&self, mut tokens: &[Token]) -> Option<&Watched> {
        while !tokens.is_empty() {
            if let Some(found) = take_name(&mut tokens).and_then(|name| self.watched(name)) {
                return Some(found);
            }
        }
        None
    }

    fn watched(&self, (schema, name): Name) -> Option<&Watched> {
        let schema = schema.unwrap_or(self.schema);
        let mut tables = self.watchlist.tables.iter();
        tables.find(|table| may_be(&table.name, name) && may_be(&table.schema, schema))
    }
}

/// A statement is in its client's character set, so a name that is not UTF-8 may be any that is not
/// ASCII. Case is ignored because a table that is missing is known only as the rules spell it.
fn may_be(known: &str, given: &[u8]) -> bool {
    same_but_for_case(known, given) || !known.is_ascii() && str::from_utf8(given).is_err()
}

/// Whether this clause of an `ALTER TABLE` leaves every row, and each value that it has.
fn keeps_rows(clause: &[Token]) -> bool {
    let [first, rest @ ..] = clause else {
        return true;
    };
    let then = |keywords| rest.first().is_some_and(|token| token.is(keywords));
    // Partitions follow the other clauses with no comma. A new primary key replaces nulls.
    let is_risky = |token: &Token| token.is("PARTITION PARTITIONING PRIMARY");
    if first.is("ADD") && then("PARTITION") {
        return true;
    }
    !rest.iter().any(is_risky)
        && (first.is("ADD ALTER ALGORITHM LOCK FORCE ENABLE DISABLE")
            || first.is("COMMENT AUTO_INCREMENT") && rest.len() <= 2
            || first.is("DROP RENAME") && then("INDEX KEY CHECK"))
}
