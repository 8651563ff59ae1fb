//! One cell as an id: without its padding and quotes, or refused if it may not be the real one.

use std::borrow::Cow;

use anyhow::{Result, bail};

use super::escapes::may_be_escaped;
use crate::text::{is_invisible, printable};

/// Bytes of a cell that a message quotes.
const EXCERPT: usize = 60;

/// What is known of a cell.
#[derive(Clone, Copy)]
pub struct Origin {
    /// Nothing has shown yet that it is a single column.
    pub may_be_row: bool,
    /// The CSV parser has taken off its quotes, so any that are left belong to it.
    pub is_unquoted: bool,
    pub is_backslash_unclear: bool,
}

pub fn id(cell: &[u8], origin: Origin) -> Result<Cow<'_, [u8]>> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b':');
    if cell.iter().all(is_plain) {
        return Ok(cell.into());
    }
    let problem = match str::from_utf8(cell).map(|text| (text, undoubled(text))) {
        Err(_) => "is not UTF-8; save the file as UTF-8 text",
        Ok((_, id)) if is_reformatted_number(&id) => {
            "looks like a number that was reformatted; export the column as plain digits"
        }
        Ok((text, _)) if origin.may_be_row && has_columns(text.trim()) => {
            "has a separator in it; choose a column with --column and --delimiter"
        }
        Ok((text, id))
            if (origin.is_unquoted && text.starts_with('"'))
                || id
                    .trim_start_matches('=')
                    .starts_with(['"', '\'', '“', '‘']) =>
        {
            "has a stray quote; remove it"
        }
        Ok((_, id)) if id.contains(is_invisible) => {
            "has an invisible character in it; save the file as plain UTF-8 text"
        }
        Ok((_, id)) if has_lost_characters(&id) => {
            "may have lost characters in the export; use --database, or export as UTF-8 \
             (mysql --default-character-set=utf8mb4)"
        }
        Ok((_, id)) if origin.is_backslash_unclear && may_be_escaped(id.as_bytes()) => {
            "has a backslash; add --escaped if it comes from COPY, mysql or INTO OUTFILE"
        }
        Ok((_, Cow::Borrowed(id))) => return Ok(id.as_bytes().into()),
        Ok((_, Cow::Owned(id))) => return Ok(id.into_bytes().into()),
    };
    bail!(
        "{} {problem}, or add --verbatim if that is the id as it stands",
        excerpt(cell)
    )
}

/// Also the byte order mark of a file that is joined to another.
fn is_padding(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}

/// The cell without its padding and one pair of quotes, and the quote that it had.
fn split_quote(cell: &str) -> (&str, Option<&'static str>) {
    let cell = cell.trim_matches(is_padding);
    let inside = |quote| Some((cell.strip_prefix(quote)?.strip_suffix(quote)?, Some(quote)));
    let (text, quote) = inside("\"").or_else(|| inside("'")).unwrap_or((cell, None));
    (text.trim_matches(is_padding), quote)
}

pub fn unquoted(cell: &str) -> &str {
    split_quote(cell).0
}

/// As [`unquoted`]. CSV and SQL write a quote inside quotes twice.
fn undoubled(cell: &str) -> Cow<'_, str> {
    match split_quote(cell) {
        (text, Some(quote)) if text.contains(quote) => text.replace(&quote.repeat(2), quote).into(),
        (text, _) => text.into(),
    }
}

/// MySQL prints `?` for what the client's character set lacks. A `?` is a URL's if a `=` follows
/// it, or if it is the only one and ends a word of a path, as in `/app.js?v2`.
fn has_lost_characters(id: &str) -> bool {
    let mut parts = id.split('?');
    let path = parts.next().unwrap_or_default();
    let is_url = (path.starts_with('/') || path.contains("://"))
        && path.ends_with(|last: char| last.is_ascii_alphanumeric())
        && parts.clone().count() == 1;
    id.contains('\u{fffd}') || !(is_url || parts.all(|query| query.contains('=')))
}

pub fn excerpt(cell: &[u8]) -> String {
    let more = if cell.len() > EXCERPT { "..." } else { "" };
    format!("'{}{more}'", printable(&cell[..cell.len().min(EXCERPT)]))
}

/// Spaces and full-width commas are common in text, so they count only after a number. So do quoted
/// separators: a spreadsheet that did not know the separator puts quotes around the whole row.
fn has_columns(line: &str) -> bool {
    const SEPARATORS: [char; 4] = [',', ';', '\t', '|'];
    let is_gap = |c| SEPARATORS.contains(&c) || matches!(c, ' ' | '，');
    let text = unquoted(line);
    let is_quoted = line.starts_with('"') && !text.contains('"');
    text.split_once(is_gap)
        .is_some_and(|(first, _)| is_digits(first))
        || !is_quoted && text.contains(SEPARATORS)
}

/// Such as `1001.0`, `1.23457E+11`, `1,001` or `１２`.
fn is_reformatted_number(id: &str) -> bool {
    let is_float = id.split_once('.').is_some_and(|(whole, fraction)| {
        is_digits(whole) && is_digits(fraction) && fraction.trim_matches('0').is_empty()
    });
    let is_scientific = id.split_once(['e', 'E']).is_some_and(|(left, right)| {
        left.splitn(2, ['.', ',']).all(is_digits) && right.strip_prefix('+').is_some_and(is_digits)
    });
    // Four groups may be an IP address.
    let mut groups = id.splitn(3, ['.', ',', '\'', '’', ' ', '\u{a0}', '\u{202f}']);
    let is_grouped = groups
        .next()
        .is_some_and(|first| is_digits(first) && first.len() <= 3 && first != id)
        && groups.all(|group| is_digits(group) && group.len() == 3);
    let is_wide = !id.is_empty() && id.chars().all(|c| ('０'..='９').contains(&c));
    is_float || is_scientific || is_grouped || is_wide
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
