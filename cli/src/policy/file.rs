//! A policy file: the text of `cacheguard.policies`, where a line end acts as `;` and `#` starts a
//! comment. The server checks the words; this only finds where each policy begins and ends.

use anyhow::{Context, Result, bail, ensure};
use cacheguard_syntax::words::{take_entry, take_quoted, word};

use crate::text::{is_invisible, printable};

#[derive(Debug)]
pub struct Entry {
    pub line: usize,
    /// The prefix, fields and values, with one space between them.
    pub text: String,
}

/// A line that starts with one of `fields` continues the policy above it.
pub fn parse(text: &str, fields: &[String]) -> Result<Vec<Entry>> {
    let mut entries: Vec<Entry> = Vec::new();
    for (line, content) in (1..).zip(text.replace("\r\n", "\n").split(['\r', '\n'])) {
        let is_field = |word: &str| fields.iter().any(|field| field.eq_ignore_ascii_case(word));
        let words = words(content).with_context(|| format!("line {line}"))?;
        for words in words.split(|word| *word == ";") {
            match (words.first(), entries.last_mut()) {
                (None, _) => {}
                (Some(first), Some(above)) if is_field(first) && words.len() % 2 == 0 => {
                    above.text = format!("{} {}", above.text, words.join(" "));
                }
                (Some(first), _) if is_field(first) => bail!(
                    "line {line}: {first} needs a prefix before it and a value after it; \
                     if it is a prefix itself, put it in double quotes"
                ),
                (Some(&"cacheguard.policies"), _) => {
                    bail!("line {line}: leave out cacheguard.policies and the quotes after it")
                }
                _ => entries.push(Entry {
                    line,
                    text: words.join(" "),
                }),
            }
        }
    }
    Ok(entries)
}

/// The policies of a text that the server wrote.
pub fn split(canonical: &str) -> Result<Vec<String>> {
    let (mut rest, mut entries) = (canonical.as_bytes(), Vec::new());
    while !rest.is_empty() {
        let words: Vec<String> = take_entry(&mut rest)?.iter().map(|w| word(w)).collect();
        entries.push(words.join(" "));
    }
    Ok(entries)
}

/// The words of a line, with their quotes, and each `;` as a word.
fn words(line: &str) -> Result<Vec<&str>> {
    let mut words = Vec::new();
    let mut rest = line;
    loop {
        rest = rest.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
        let length = match rest.chars().next() {
            None | Some('#') => return Ok(words),
            Some(';') => 1,
            Some('"') => quoted_length(rest)?,
            Some(_) => bare_length(rest)?,
        };
        let (word, after) = rest.split_at(length);
        words.push(word);
        rest = after;
    }
}

fn quoted_length(text: &str) -> Result<usize> {
    let mut rest = text.as_bytes();
    take_quoted(&mut rest)?;
    Ok(text.len() - rest.len())
}

/// The server would take a word processor's quote for part of a prefix, which then matches no key.
fn bare_length(text: &str) -> Result<usize> {
    let end = text.find(|c: char| c.is_whitespace() || c == ';');
    let word = &text[..end.unwrap_or(text.len())];
    ensure!(
        !word.starts_with(['\'', '‘', '“', '„', '`']),
        "only straight double quotes can quote {}",
        printable(word)
    );
    ensure!(
        !word.contains(is_invisible),
        "{} has an invisible character in it",
        printable(word)
    );
    ensure!(
        !word.contains(|c| ('！'..='～').contains(&c)),
        "{} has a full-width character in it; if that is meant, put the word in double quotes",
        printable(word)
    );
    Ok(word.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<String> {
        let entries = parse(text, &["ttl".into(), "stale".into()])?;
        let texts: Vec<String> = entries.into_iter().map(|entry| entry.text).collect();
        Ok(texts.join(" | "))
    }

    #[test]
    fn lines_semicolons_and_continuations_give_the_same_policies() {
        for text in [
            "a: TTL 1m STALE 5s; b: TTL 2m",
            "# shop\na: TTL 1m STALE 5s # hot; very\n\n  b:\tTTL\u{a0}2m;\n",
            "a: TTL 1m # hot\rSTALE 5s\r\nb: TTL 2m\r",
            "a:\n  TTL 1m\n  STALE 5s\nb:\n  TTL 2m\n",
        ] {
            assert_eq!(read(text).unwrap(), "a: TTL 1m STALE 5s | b: TTL 2m");
        }
    }

    #[test]
    fn quotes_keep_separators_and_comment_signs() {
        let text = r##""a; \"#" TTL 1m"##;
        assert_eq!(read(text).unwrap(), text);
    }

    #[test]
    fn a_servers_text_has_no_comments_and_only_double_quotes() {
        let policies = [r#""a\x3b b" TTL 1m"#, "#b TTL 2m", "'c TTL 3m"];
        assert_eq!(split(&policies.join("; ")).unwrap(), policies);
        assert_eq!(split("").unwrap(), [""; 0]);
    }

    #[test]
    fn what_would_become_a_prefix_by_accident_is_refused() {
        for (text, cause) in [
            (
                "a: TTL 1m\n“b:” TTL 1m",
                "line 2: only straight double quotes",
            ),
            ("\u{200b}a: TTL 1m", "invisible"),
            ("a： TTL 1m", "full-width"),
            ("\"a: TTL 1m", "a closing quote"),
            ("TTL 1m", "line 1: TTL needs a prefix"),
            ("cacheguard.policies \"a: TTL 1m\"", "leave out"),
        ] {
            let error = format!("{:#}", read(text).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
