//! The foreign keys in what `SHOW CREATE TABLE` gives. In MariaDB, a user who may only read a table
//! sees them nowhere else.

use super::words::{Token, Tokens, clauses, take_name};

#[derive(Debug, PartialEq)]
pub struct ForeignKey {
    pub columns: Vec<String>,
    /// `None` for the table's own.
    pub parent_schema: Option<String>,
    pub parent: String,
    pub parent_columns: Vec<String>,
    pub on_delete: Action,
    pub on_update: Action,
}

/// What a change of the parent does to the rows that refer to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Nothing,
    Cascade,
    /// To null, or to the default.
    Set,
}

pub fn foreign_keys(definition: &str) -> Vec<ForeignKey> {
    let tokens: Vec<Token> = Tokens::new(definition.as_bytes()).collect();
    let mut parts = tokens.splitn(2, |token| *token == Token::Mark(b'('));
    clauses(parts.nth(1).unwrap_or_default())
        .filter_map(foreign_key)
        .collect()
}

fn foreign_key(clause: &[Token]) -> Option<ForeignKey> {
    let start = clause.iter().position(|token| token.is("FOREIGN"))?;
    let mut parts = clause[start + 1..].splitn(2, |token| token.is("REFERENCES"));
    let (own, mut rest) = (parts.next()?, parts.next()?);
    let (schema, parent) = take_name(&mut rest)?;
    let action = |change| {
        let words = rest
            .windows(3)
            .find(|words| words[0].is("ON") && words[1].is(change));
        match words.map(|words| &words[2]) {
            Some(word) if word.is("CASCADE") => Action::Cascade,
            Some(word) if word.is("SET") => Action::Set,
            _ => Action::Nothing,
        }
    };
    Some(ForeignKey {
        columns: names_in_parentheses(own),
        parent_schema: schema.map(text),
        parent: text(parent),
        parent_columns: names_in_parentheses(rest),
        on_delete: action("DELETE"),
        on_update: action("UPDATE"),
    })
}

fn names_in_parentheses(tokens: &[Token]) -> Vec<String> {
    let inside = tokens
        .iter()
        .skip_while(|token| **token != Token::Mark(b'('));
    let inside = inside.take_while(|token| **token != Token::Mark(b')'));
    inside.filter_map(Token::name).map(text).collect()
}

fn text(name: &[u8]) -> String {
    String::from_utf8_lossy(name).into_owned()
}
