//! The backslash escapes of PostgreSQL's `COPY`, and of MySQL's client and `INTO OUTFILE`.

use anyhow::{Result, bail};

use super::excerpt;

/// The cell with its escapes read. `None` if no database would have written it so.
fn unescaped(cell: &[u8]) -> Option<Vec<u8>> {
    if cell == br"\N" {
        return Some(Vec::new());
    }
    let (mut bytes, mut id) = (cell.iter(), Vec::with_capacity(cell.len()));
    while let Some(&byte) = bytes.next() {
        id.push(match byte {
            b'\\' => match *bytes.next()? {
                b'0' => 0,
                b'b' => 0x08,
                b't' => b'\t',
                b'n' => b'\n',
                b'v' => 0x0b,
                b'f' => 0x0c,
                b'r' => b'\r',
                same @ (b'\\' | b'\t' | b'"' | b'\'' | b',' | b';' | b'|') => same,
                _ => return None,
            },
            _ => byte,
        });
    }
    Some(id)
}

/// `INTO OUTFILE` writes a backslash before a real line break or separator, where the cell then
/// seems to end.
fn is_cut_short(cell: &[u8]) -> bool {
    cell.strip_suffix(br"\").and_then(unescaped).is_some()
}

/// For `--escaped`. A null gives nothing.
pub fn read(cell: &[u8]) -> Result<Vec<u8>> {
    let problem = match unescaped(cell) {
        Some(id) => return Ok(id),
        None if is_cut_short(cell) => "goes on past a line break or a separator; use --database",
        None => "has a backslash that starts no escape; leave out --escaped",
    };
    bail!("{} {problem}", excerpt(cell))
}

/// Whether the cell has a backslash and could be escaped text. `CORP\alice` could not. Nor could
/// `C:\temp` or `CORP\bob`, unless an id had a tab after a drive letter, or a backspace.
pub fn may_be_escaped(cell: &[u8]) -> bool {
    let is_windows_path = match cell {
        [drive, b':', b'\\', rest @ ..] => drive.is_ascii_alphabetic() && !rest.starts_with(br"\"),
        _ => false,
    };
    let could_be_id = |id: Vec<u8>| !id.iter().any(|byte| matches!(byte, 0x08 | 0x0b | 0x0c));
    cell.contains(&b'\\')
        && !is_windows_path
        && (unescaped(cell).is_some_and(could_be_id) || is_cut_short(cell))
}

/// Whether the text has a backslash before a letter that no database escapes. Then none of its
/// backslashes is an escape: a list with `CORP\alice` also means `CORP\tom` as it stands.
pub fn has_plain_backslash(text: &[u8]) -> bool {
    let mut bytes = text.iter();
    while bytes.any(|&byte| byte == b'\\') {
        let is_plain = |next: &u8| next.is_ascii_alphabetic() && !b"btnvfrN".contains(next);
        if bytes.next().is_some_and(is_plain) {
            return true;
        }
    }
    false
}
