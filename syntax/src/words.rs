//! The words of the setting `cacheguard.policies`.
//!
//! White space separates words and `;` separates policies. A word in double quotes may hold
//! either, and any byte as `\xHH`; `\\` and `\"` stand for themselves.

use crate::prefix::MAX_PREFIX_BYTES;
use crate::text::escape_all_but_text;
use crate::{Error, quote};

/// A prefix and every field twice over. Stops a hostile text from being split to its end.
const MAX_WORDS: usize = 100;
/// The longest prefix with its `*`.
const MAX_WORD_BYTES: usize = MAX_PREFIX_BYTES + 1;

/// The words up to the next `;`, which is taken too.
pub fn take_entry(rest: &mut &[u8]) -> Result<Vec<Vec<u8>>, Error> {
    let mut words = Vec::new();
    loop {
        *rest = rest.trim_ascii_start();
        let word = match **rest {
            [] => return Ok(words),
            [b';', ..] => {
                *rest = &rest[1..];
                return Ok(words);
            }
            [b'"', ..] => {
                let start = *rest;
                let word = take_quoted(rest)?;
                if rest.first().is_some_and(|next| !ends_word(*next)) {
                    let expected = "a space after the closing quote";
                    return Err(Error::invalid("quoted word", start, expected));
                }
                word
            }
            _ => {
                let len = rest
                    .iter()
                    .take(MAX_WORD_BYTES + 1)
                    .take_while(|b| !ends_word(**b))
                    .count();
                let (word, after) = rest.split_at(len);
                *rest = after;
                within_limit(word.to_vec())?
            }
        };
        words.push(word);
        if words.len() > MAX_WORDS {
            return Err(Error(format!(
                "policy {} has too many words: is a ; missing?",
                quote(&words[0])
            )));
        }
    }
}

/// The word in the double quotes that `rest` starts with.
pub fn take_quoted(rest: &mut &[u8]) -> Result<Vec<u8>, Error> {
    let start = *rest;
    let invalid = |expected| Error::invalid("quoted word", start, expected);
    let digit = |byte: &u8| {
        char::from(*byte)
            .to_digit(16)
            .ok_or_else(|| invalid(r"two hex digits after \x"))
    };
    let mut word = Vec::new();
    *rest = &rest[1..];
    while word.len() <= MAX_WORD_BYTES {
        let (byte, after) = match *rest {
            [] => return Err(invalid("a closing quote")),
            [b'"', after @ ..] => {
                *rest = after;
                break;
            }
            [b'\\', b'x', high, low, after @ ..] => {
                ((digit(high)? << 4 | digit(low)?) as u8, after)
            }
            [b'\\', byte @ (b'\\' | b'"'), after @ ..] => (*byte, after),
            [b'\\', ..] => return Err(invalid(r#"only the escapes \xHH, \\ and \""#)),
            [byte, after @ ..] => (*byte, after),
        };
        word.push(byte);
        *rest = after;
    }
    within_limit(word)
}

fn within_limit(word: Vec<u8>) -> Result<Vec<u8>, Error> {
    if word.len() > MAX_WORD_BYTES {
        return Err(Error(format!(
            "{} is longer than {MAX_PREFIX_BYTES} bytes",
            quote(&word)
        )));
    }
    Ok(word)
}

fn ends_word(byte: u8) -> bool {
    byte == b';' || byte.is_ascii_whitespace()
}

/// The bytes as one word of printable ASCII, in quotes if it needs them.
pub fn word(bytes: &[u8]) -> String {
    quoted_if_needed(bytes, || bytes.iter().copied().map(escape).collect())
}

/// As [`word`], for people: text beyond ASCII stays text.
pub fn readable_word(bytes: &[u8]) -> String {
    quoted_if_needed(bytes, || escape_all_but_text(bytes, escape))
}

fn quoted_if_needed(bytes: &[u8], escaped: impl FnOnce() -> String) -> String {
    if !bytes.is_empty() && bytes.iter().copied().all(is_plain) {
        return bytes.iter().copied().map(char::from).collect();
    }
    format!("\"{}\"", escaped())
}

fn is_plain(byte: u8) -> bool {
    byte.is_ascii_graphic() && !br#";"\"#.contains(&byte)
}

fn escape(byte: u8) -> String {
    match byte {
        _ if is_plain(byte) || byte == b' ' => char::from(byte).to_string(),
        _ => format!(r"\x{byte:02x}"),
    }
}
