//! Why a request was refused, in words that are safe to send to a client or a log.

use std::fmt;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error(pub String);

impl Error {
    /// `name` is the argument or field at fault, `expected` what it should have been.
    pub fn invalid(name: &str, given: &[u8], expected: &str) -> Self {
        Self(format!(
            "invalid {name} {}: expected {expected}",
            quote(given)
        ))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// A user's bytes as short, printable ASCII in quotes.
pub fn quote(bytes: &[u8]) -> String {
    // The server cuts a configuration error at 256 characters, and the cause comes last.
    const SHOWN: usize = 48;
    let more = if bytes.len() > SHOWN { "..." } else { "" };
    format!("'{}{more}'", bytes[..bytes.len().min(SHOWN)].escape_ascii())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_is_short_and_printable() {
        assert_eq!(quote(b"a\r\n\0\xff'"), r"'a\r\n\x00\xff\''");
        assert_eq!(quote(&[b'x'; 1000]), format!("'{}...'", "x".repeat(48)));
    }
}
