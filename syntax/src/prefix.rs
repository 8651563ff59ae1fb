//! The start of a key, as policies and scans name it.

use crate::Error;

pub const MAX_PREFIX_BYTES: usize = 1024;

/// A policy's prefix as a user writes it, less its trailing `*`.
pub fn parse_prefix(text: &[u8]) -> Result<&[u8], Error> {
    parse(text, b"*?[", "no wildcard (*, ? or [) but one trailing *")
}

/// The same for keys to look at. They need no policy of their own, so `[` may be part of them.
pub fn parse_key_prefix(text: &[u8]) -> Result<&[u8], Error> {
    parse(text, b"*?", "no wildcard (* or ?) but one trailing *")
}

fn parse<'a>(text: &'a [u8], wildcards: &[u8], expected: &str) -> Result<&'a [u8], Error> {
    let prefix = text.strip_suffix(b"*").unwrap_or(text);
    if prefix.len() > MAX_PREFIX_BYTES {
        let expected = format!("at most {MAX_PREFIX_BYTES} bytes");
        return Err(Error::invalid("prefix", text, &expected));
    }
    if prefix.iter().any(|byte| wildcards.contains(byte)) {
        return Err(Error::invalid("prefix", text, expected));
    }
    Ok(prefix)
}

/// A prefix as it is shown to users: the empty one is `*`.
pub fn show_prefix(prefix: &[u8]) -> &[u8] {
    if prefix.is_empty() { b"*" } else { prefix }
}
