//! The ways in which an application may write a column's value in a key or a tag.
//!
//! The follower cannot know which one is in use. Invalidating a key that nobody reads costs little,
//! and missing the right one leaves an old value, so it takes them all.

use super::source::{Kind, Value};

/// None, as Python, JavaScript and Java, and Go write it.
const NONE: [&str; 3] = ["None", "null", "<nil>"];
const TRUE: [&str; 4] = ["t", "true", "True", "1"];
const FALSE: [&str; 4] = ["f", "false", "False", "0"];
const UUID_BYTES: usize = 16;

#[derive(Clone, Copy)]
pub enum Spelling<'a> {
    /// A language's own word for none, true or false, which no library escapes.
    Word(&'a [u8]),
    Text(&'a [u8]),
}

/// A missing value has none.
pub fn for_each(value: &Value, take: &mut dyn FnMut(Spelling)) {
    let words: &[&str] = match value {
        Value::Missing => &[],
        Value::Null => &NONE,
        Value::Known(Kind::Boolean, bytes) if **bytes == *b"t" => &TRUE,
        Value::Known(Kind::Boolean, _) => &FALSE,
        Value::Known(kind, bytes) => {
            take(Spelling::Text(bytes));
            let others = other_texts(*kind, bytes);
            let others = others.iter().filter(|other| **other != **bytes);
            return others.for_each(|other| take(Spelling::Text(other)));
        }
    };
    for word in words {
        take(Spelling::Word(word.as_bytes()));
    }
}

fn other_texts(kind: Kind, bytes: &[u8]) -> Vec<Vec<u8>> {
    match kind {
        Kind::Padded => vec![without_last(b' ', bytes).to_vec()],
        Kind::Fractional if bytes.contains(&b'.') && !bytes.contains(&b'e') => {
            match without_last(b'0', bytes) {
                [whole @ .., b'.'] => vec![whole.to_vec(), [whole, b".0"].concat()],
                shortest => vec![shortest.to_vec()],
            }
        }
        Kind::Binary => {
            let hex = hex::encode(bytes);
            let uuid = (bytes.len() == UUID_BYTES)
                .then(|| [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]))
                .map(|parts| parts.join("-"));
            let all = [hex.to_ascii_uppercase(), hex].into_iter().chain(uuid);
            all.map(String::into_bytes).collect()
        }
        _ => Vec::new(),
    }
}

fn without_last(filler: u8, bytes: &[u8]) -> &[u8] {
    let last = bytes.iter().rposition(|byte| *byte != filler);
    &bytes[..last.map_or(0, |last| last + 1)]
}
