//! A policy file: the text of `cacheguard.policies`, where a line end acts as `;` and `#` starts a
//! comment. This finds the prefixes and the fields, and the server checks their values.

use anyhow::{Context, Result, bail, ensure};
use cacheguard_syntax::words::{readable_word, take_entry, take_quoted};

use crate::text::{is_invisible, printable};

/// What one line says of one policy.
#[derive(Debug)]
pub struct Entry<'a> {
    pub line: usize,
    /// `None` if it continues the policy above it.
    prefix: Option<&'a str>,
    /// Each field, and then its value.
    fields: Vec<&'a str>,
}

/// The entries as the server reads them.
pub fn join(entries: &[Entry]) -> String {
    let mut words = Vec::new();
    for entry in entries {
        words.extend(entry.prefix.into_iter().flat_map(|prefix| [";", prefix]));
        words.extend(&entry.fields);
    }
    words.get(1..).unwrap_or_default().join(" ")
}

/// A line that starts with one of `fields` continues the policy above it.
pub fn parse<'a>(text: &'a str, fields: &[String]) -> Result<Vec<Entry<'a>>> {
    let is_field = |word: &str| fields.iter().any(|field| field.eq_ignore_ascii_case(word));
    let mut entries: Vec<Entry> = Vec::new();
    for (line, content) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let mut read = || {
            for words in words(content)?.split(|word| *word == ";") {
                entries.extend(entry(line, words, entries.is_empty(), is_field)?);
            }
            anyhow::Ok(())
        };
        read().with_context(|| format!("line {line}"))?;
    }
    for pair in entries.windows(2) {
        if let (Some(prefix), [], Some(next)) = (pair[0].prefix, &*pair[0].fields, pair[1].prefix) {
            bail!(
                "line {}: '{}' sets no field, since '{}' on line {} begins another policy",
                pair[0].line,
                printable(prefix),
                printable(next),
                pair[1].line
            );
        }
    }
    Ok(entries)
}

fn entry<'a>(
    line: usize,
    words: &[&'a str],
    is_first: bool,
    is_field: impl Fn(&str) -> bool,
) -> Result<Option<Entry<'a>>> {
    // Only at the start of a line do quotes make a field's name a prefix.
    let names_a_field = |word: &str| is_field(word.trim_matches('"'));
    let (prefix, fields) = match words {
        [] => return Ok(None),
        ["cacheguard.policies", ..] => {
            bail!("leave out cacheguard.policies and the quotes after it")
        }
        [first, rest @ ..] if is_field(first) => {
            let looks_like_prefix =
                rest.len() % 2 == 0 && rest.first().is_some_and(|w| is_field(w));
            ensure!(
                !is_first && !looks_like_prefix,
                "{first} needs a prefix before it and a value after it; \
                 if it is a prefix itself, put it in double quotes"
            );
            (None, words)
        }
        // Either may be a stray word, or a field that is misspelt.
        [first, second, ..] if words.len().is_multiple_of(2) && !names_a_field(second) => bail!(
            "neither '{}' nor '{}' is a policy field, and only one can be the prefix",
            printable(first),
            printable(second)
        ),
        [prefix, fields @ ..] => (Some(*prefix), fields),
    };
    for start in (words.len() - fields.len()..words.len()).step_by(2) {
        ensure!(
            names_a_field(words[start]),
            "'{}', after {}, is no policy field",
            printable(words[start]),
            printable(words[start.saturating_sub(2)..start].join(" "))
        );
        ensure!(start + 1 < words.len(), "{} needs a value", words[start]);
    }
    Ok(Some(Entry {
        line,
        prefix,
        fields: fields.to_vec(),
    }))
}

/// The policies of a text that the server wrote.
pub fn split(canonical: &str) -> Result<Vec<String>> {
    let (mut rest, mut entries) = (canonical.as_bytes(), Vec::new());
    while !rest.is_empty() {
        let words: Vec<String> = take_entry(&mut rest)?
            .iter()
            .map(|w| readable_word(w))
            .collect();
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
        Ok(join(&parse(text, &["ttl".into(), "stale".into()])?))
    }

    #[test]
    fn lines_semicolons_and_continuations_give_the_same_policies() {
        for text in [
            "a: TTL 1m STALE 5s; b: TTL 2m",
            "# shop\na: TTL 1m STALE 5s # hot; very\n\n  b:\tTTL\u{a0}2m;\n",
            "a: TTL 1m # hot\rSTALE 5s\r\nb: TTL 2m\r",
            "a:\n  TTL 1m\n  STALE 5s\nb:\n  TTL 2m\n",
        ] {
            assert_eq!(read(text).unwrap(), "a: TTL 1m STALE 5s ; b: TTL 2m");
        }
    }

    #[test]
    fn quotes_keep_separators_and_comment_signs() {
        let text = r##""a; \"#" TTL 1m"##;
        assert_eq!(read(text).unwrap(), text);
    }

    #[test]
    fn a_servers_text_has_no_comments_and_only_double_quotes() {
        let policies = [
            r#""a\x3b b" TTL 1m"#,
            "#b TTL 2m",
            "'c TTL 3m",
            r#""ë" TTL 4m"#,
        ];
        assert_eq!(split(&policies.join("; ")).unwrap(), policies);
        assert_eq!(split("").unwrap(), [""; 0]);
    }

    #[test]
    fn a_stray_word_is_named_with_its_line() {
        for (text, cause) in [
            (
                "a:\n TTL 1m\n STALE 5s Zoë",
                "line 3: 'Zoë', after STALE 5s,",
            ),
            ("a: TTL 1m oops\n STALE 5s", "line 1: 'oops', after TTL 1m,"),
            ("a: TTL 1m\r\nb: TLL 1m", "line 2: 'TLL', after b:,"),
            ("a:\r\r TLL 1m", "line 3: neither 'TLL' nor '1m'"),
            (
                "a: TTL 1m\noops b: TTL 1m",
                "line 2: neither 'oops' nor 'b:'",
            ),
            ("a:\n oops\n TTL 1m", "'oops' on line 2 begins another"),
            ("a: TTL 1m\n STALE", "line 2: STALE needs a value"),
            ("a: TTL 1m\nstale TTL 1m", "line 2: stale needs a prefix"),
        ] {
            let error = format!("{:#}", read(text).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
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
