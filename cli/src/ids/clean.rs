//! One cell as an id: without its padding and quotes, or refused if it looks damaged.

use anyhow::{Result, bail};

use crate::text::{is_full_width, is_invisible, printable};

/// Bytes of a cell that a message quotes.
const EXCERPT: usize = 60;

pub fn id(cell: &[u8]) -> Result<&[u8]> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b':');
    if cell.iter().all(is_plain) {
        return Ok(cell);
    }
    let doubt = match str::from_utf8(cell).map(bare) {
        Err(_) => "is not UTF-8; save the file as UTF-8",
        Ok(id) => match doubt(id) {
            Some(doubt) => doubt,
            None => return Ok(id.as_bytes()),
        },
    };
    bail!(
        "{} {doubt}, or add --verbatim if that is the id as it stands",
        excerpt(cell)
    )
}

/// Strips padding, one pair of quotes, and the byte order mark of a file joined to another.
pub fn bare(cell: &str) -> &str {
    let is_padding = |c: char| c.is_whitespace() || c == '\u{feff}';
    let cell = cell.trim_matches(is_padding);
    let inside = |quote: char| cell.strip_prefix(quote)?.strip_suffix(quote);
    let cell = inside('"').or_else(|| inside('\'')).unwrap_or(cell);
    cell.trim_matches(is_padding)
}

pub fn excerpt(cell: &[u8]) -> String {
    let more = if cell.len() > EXCERPT { "..." } else { "" };
    format!("'{}{more}'", printable(&cell[..cell.len().min(EXCERPT)]))
}

fn doubt(id: &str) -> Option<&'static str> {
    if is_reformatted_number(id) {
        Some("looks like a number that a spreadsheet reformatted; export the column as text")
    } else if is_spreadsheet_error(id) {
        Some("is a spreadsheet's error; mend the cell")
    } else if id.contains([',', ';', '\t', '|']) {
        Some("has a separator in it; choose a column with --column and --delimiter")
    } else if id.contains(['"', '“', '”', '‘']) || id.starts_with('\'') {
        Some("has a stray quote; remove it")
    } else if id.contains(char::is_whitespace) {
        Some("has a space in it; leave only ids in the input")
    } else if id.contains(is_invisible) {
        Some("has an invisible character in it; remove that")
    } else if id.contains(is_full_width) {
        Some("has a full-width character in it; type that in ASCII")
    } else {
        None
    }
}

/// Such as `#REF!`, `#NAME?`, `#N/A` or `####`.
fn is_spreadsheet_error(id: &str) -> bool {
    id.starts_with('#') && (id.ends_with(['!', '?', '#']) || id == "#N/A")
}

/// Such as `1001.0`, `1.23457E+11` or `1.001`.
fn is_reformatted_number(id: &str) -> bool {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_decimal = |text: &str| text.splitn(2, '.').all(is_digits);
    let is_scientific = id.split_once(['e', 'E']).is_some_and(|(left, right)| {
        is_decimal(left) && right.strip_prefix('+').is_some_and(is_digits)
    });
    let mut groups = id.split(['.', ',', '\'', '’', ' ', '\u{a0}', '\u{202f}']);
    let is_grouped = groups
        .next()
        .is_some_and(|first| is_digits(first) && first.len() <= 3)
        && groups.all(|group| is_digits(group) && group.len() == 3);
    is_scientific || !is_digits(id) && (is_decimal(id) || is_grouped)
}
