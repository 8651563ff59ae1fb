//! Format 1 of all that a tagged value stores beside its bytes. Numbers are little-endian.
//!
//! | bytes | field |
//! | --- | --- |
//! | 1 | the format, 1 |
//! | 1 | 0 for a value, 1 for a null |
//! | 1 | 0 for valid, 1 for stale, 2 for invalid |
//! | 8 | when it turned stale, in Unix milliseconds, or 0 |
//! | 8 | when this was written, in Unix milliseconds |
//! | 2 | how many tags follow: none if it is invalid |
//! | 2 + n | for each tag, its length and its bytes |

use super::message::{Input, put_tags};
use super::{MAX_TAGS_PER_VALUE, TagList, TagSet, Validity};
use crate::engine::time::Ms;

const FORMAT: u8 = 1;
/// The year 5138, which keeps sums of times from overflowing.
const LATEST: Ms = 100_000_000_000_000;

#[derive(Debug, PartialEq, Eq)]
pub struct Header<'a> {
    pub is_null: bool,
    pub validity: Validity,
    pub made_at: Ms,
    pub tags: TagList<'a>,
}

impl<'a> Header<'a> {
    pub fn encode(tags: &TagSet, is_null: bool, made_at: Ms) -> Vec<u8> {
        let (state, since, kept) = match tags.validity() {
            Validity::Valid => (0, 0, usize::MAX),
            Validity::StaleSince(since) => (1, since, usize::MAX),
            Validity::Invalid => (2, 0, 0),
        };
        let mut bytes = Vec::with_capacity(128);
        bytes.extend([FORMAT, is_null.into(), state]);
        bytes.extend(since.to_le_bytes());
        bytes.extend(made_at.to_le_bytes());
        put_tags(&mut bytes, tags.names().take(kept));
        bytes
    }

    /// `None` if it is damaged, or of another format.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let mut input = Input(bytes);
        let [FORMAT, is_null @ (0 | 1), state] = input.array()? else {
            return None;
        };
        let (since, made_at, tags) = (input.number()?, input.number()?, input.tags()?);
        let validity = match (state, since, tags.len()) {
            (0, 0, 1..=MAX_TAGS_PER_VALUE) => Validity::Valid,
            (1, ..LATEST, 1..=MAX_TAGS_PER_VALUE) => Validity::StaleSince(since),
            (2, 0, 0) => Validity::Invalid,
            _ => return None,
        };
        (input.0.is_empty() && made_at < LATEST).then_some(Self {
            is_null: is_null == 1,
            validity,
            made_at,
            tags,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;
    use crate::engine::KeyRef;
    use crate::engine::tags::Index;

    #[test]
    fn a_header_reads_back_and_no_part_of_one_does() {
        let (index, key) = (Rc::new(Index::default()), KeyRef { db: 0, name: b"k" });
        let names: [&[u8]; 2] = [b"product:7", b""];
        for validity in [Validity::Valid, Validity::StaleSince(5), Validity::Invalid] {
            let tags = index.add(key, names.into_iter(), validity, None);
            let bytes = Header::encode(&tags, true, 9);
            let header = Header::decode(&bytes).unwrap();
            assert_eq!(
                (header.is_null, header.validity, header.made_at),
                (true, validity, 9)
            );
            assert_eq!(header.tags[..] == names, validity != Validity::Invalid);
            assert!((0..bytes.len()).all(|len| Header::decode(&bytes[..len]).is_none()));
            assert_eq!(Header::decode(&[&bytes[..], &[0]].concat()), None);
        }
    }
}
