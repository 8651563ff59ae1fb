//! Why a request was refused, in words that are safe to send to a client or a log.

use std::fmt;

use crate::text::escape_all_but_text;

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

/// A user's bytes as short, printable text in quotes.
pub fn quote(bytes: &[u8]) -> String {
    // The server cuts a configuration error at 256 bytes, and the cause comes last.
    const SHOWN: usize = 48;
    let is_inside_character = |end: usize| bytes.get(end).is_some_and(|byte| byte >> 6 == 0b10);
    let end = (SHOWN - 3..=SHOWN).rfind(|end| !is_inside_character(*end));
    let shown = &bytes[..bytes.len().min(end.unwrap_or(SHOWN))];
    let more = if bytes.len() > SHOWN { "..." } else { "" };
    let text = escape_all_but_text(shown, |byte| byte.escape_ascii().to_string());
    format!("'{text}{more}'")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quoted_text_is_short_and_printable() {
        assert_eq!(quote(b"a\r\n\0\xff'"), r"'a\r\n\x00\xff\''");
        assert_eq!(quote(&[b'x'; 1000]), format!("'{}...'", "x".repeat(48)));
    }

    #[test]
    fn text_in_any_script_stays_text_and_is_cut_between_characters() {
        assert_eq!(quote("Zoë हिन्दी 商品".as_bytes()), "'Zoë हिन्दी 商品'");
        assert_eq!(
            quote("\u{202e}\u{85}".as_bytes()),
            r"'\xe2\x80\xae\xc2\x85'"
        );
        let long = format!("a{}", "商".repeat(20));
        assert_eq!(quote(long.as_bytes()), format!("'a{}...'", "商".repeat(15)));
    }
}
