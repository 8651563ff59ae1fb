//! The id inside a key, and the shapes that it may have.

use std::fmt;

use crate::engine::Error;

/// Enough for any 128-bit number, and for SQL's `DECIMAL(38)`.
const MAX_DIGITS: usize = 39;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum IdRule {
    #[default]
    Any,
    Int,
    Range(i128, i128),
    Uuid,
}

impl IdRule {
    pub fn parse(name: &str, text: &[u8]) -> Result<Self, Error> {
        let named = [("any", Self::Any), ("int", Self::Int), ("uuid", Self::Uuid)];
        let named = named
            .into_iter()
            .find(|(word, _)| text.eq_ignore_ascii_case(word.as_bytes()));
        let range = || {
            let (min, max) = str::from_utf8(text).ok()?.split_once("..")?;
            let (min, max) = (integer(min.as_bytes())?, integer(max.as_bytes())?);
            (min <= max).then_some(Self::Range(min, max))
        };
        let expected = "any, int, uuid, or MIN..MAX with MIN no greater than MAX";
        named
            .map(|(_, rule)| rule)
            .or_else(range)
            .ok_or_else(|| Error::invalid(name, text, expected))
    }

    pub(super) fn accepts(&self, id: Option<&[u8]>) -> bool {
        match (*self, id) {
            (Self::Any, _) => true,
            (_, None) => false,
            (Self::Int, Some(id)) => is_positive(id),
            (Self::Range(min, max), Some(id)) => {
                integer(id).is_some_and(|id| (min..=max).contains(&id))
            }
            (Self::Uuid, Some(id)) => {
                let fits = |(i, byte): (usize, &u8)| match i {
                    8 | 13 | 18 | 23 => *byte == b'-',
                    _ => byte.is_ascii_hexdigit(),
                };
                id.len() == 36 && id.iter().enumerate().all(fits)
            }
        }
    }
}

impl fmt::Display for IdRule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Any => f.write_str("any"),
            Self::Int => f.write_str("int"),
            Self::Range(min, max) => write!(f, "{min}..{max}"),
            Self::Uuid => f.write_str("uuid"),
        }
    }
}

fn is_positive(text: &[u8]) -> bool {
    text.len() <= MAX_DIGITS
        && matches!(text, [b'1'..=b'9', ..])
        && text.iter().all(u8::is_ascii_digit)
}

/// A canonical decimal. `007` and `+7` would be further cache keys for one row.
fn integer(text: &[u8]) -> Option<i128> {
    let canonical = text == b"0" || is_positive(text.strip_prefix(b"-").unwrap_or(text));
    str::from_utf8(text)
        .ok()
        .filter(|_| canonical)?
        .parse()
        .ok()
}

/// The key's `field`th part, or else all that follows its first `offset` bytes.
pub(super) fn extract(key: &[u8], offset: usize, field: Option<i32>) -> Option<&[u8]> {
    let mut parts = key.split(|byte| *byte == b':');
    match field {
        None => key.get(offset..),
        Some(n @ 1..) => parts.nth(n as usize - 1),
        Some(n) => parts.nth_back(n.unsigned_abs() as usize - 1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_takes_its_own_ids_only() {
        let uuid = "123e4567-E89B-12d3-a456-426614174000";
        for (rule, good, bad) in [
            (
                "int",
                &["1", "90", &"9".repeat(39)][..],
                &["", "0", "-1", "01", "+1", "1 ", "1e3", &"9".repeat(40)][..],
            ),
            ("-5..10", &["-5", "0", "10"], &["-6", "11", "-0", "010", ""]),
            (
                "UUID",
                &[uuid],
                &[
                    &uuid[1..],
                    "123e4567e89b12d3a456426614174000",
                    &uuid.replace('a', "g"),
                ],
            ),
        ] {
            let rule = IdRule::parse("IDRULE", rule.as_bytes()).unwrap();
            good.iter()
                .for_each(|id| assert!(rule.accepts(Some(id.as_bytes())), "{rule} {id}"));
            bad.iter()
                .for_each(|id| assert!(!rule.accepts(Some(id.as_bytes())), "{rule} {id}"));
            assert!(!rule.accepts(None));
        }
    }

    #[test]
    fn the_id_is_the_rest_of_the_key_or_one_of_its_fields() {
        let id = |field| extract(b"user:7:cart", 5, field);
        assert_eq!(id(None), Some(&b"7:cart"[..]));
        assert_eq!([id(Some(2)), id(Some(-2))], [Some(&b"7"[..]); 2]);
        assert_eq!([id(Some(4)), id(Some(-4)), id(Some(i32::MIN))], [None; 3]);
    }
}
