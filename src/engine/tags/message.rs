//! What nodes send each other about an invalidation. Numbers are little-endian.
//!
//! A payload is `cgd1` and then any number of messages. Each is a byte for its kind, its call (two
//! numbers of 8 bytes), and then:
//!
//! | kind | rest |
//! | --- | --- |
//! | 1, close | 1 byte for `SOFT`, 8 for `HOLD`, 2 for the count of tags, and each with 2 for its length |
//! | 2, closed | 8 bytes: the sender's run |
//! | 3, reopen | nothing |
//! | 4, reopened | 8 bytes: the sender's run. It is also a replica's answer to a close |

use std::rc::Rc;

use super::{Invalidation, TagList};
use crate::engine::time::MAX_DURATION;

/// Modules share the bus, so a payload says whose it is. The digit is the protocol's version.
pub(super) const MAGIC: &[u8] = b"cgd1";

/// One attempt at one call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::engine) struct CallId {
    /// The nonce of the engine that took the call.
    pub origin: u64,
    pub attempt: u64,
}

/// A *run* changes whenever a node may have lost a closure or an invalidation: at a restart, a load
/// of its data, and a change of role.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(in crate::engine) enum Message {
    Close(CallId, Rc<Invalidation>),
    Closed(CallId, u64),
    Reopen(CallId),
    Reopened(CallId, u64),
}

impl Message {
    pub(super) fn append_to(&self, bytes: &mut Vec<u8>) {
        let (kind, call) = match self {
            Self::Close(call, _) => (1, call),
            Self::Closed(call, _) => (2, call),
            Self::Reopen(call) => (3, call),
            Self::Reopened(call, _) => (4, call),
        };
        bytes.push(kind);
        bytes.extend(call.origin.to_le_bytes());
        bytes.extend(call.attempt.to_le_bytes());
        match self {
            Self::Close(_, invalidation) => {
                bytes.push(invalidation.soft.into());
                bytes.extend(invalidation.hold.to_le_bytes());
                put_tags(bytes, invalidation.tags.iter().map(|tag| &**tag));
            }
            Self::Closed(_, run) | Self::Reopened(_, run) => bytes.extend(run.to_le_bytes()),
            Self::Reopen(_) => {}
        }
    }

    /// All of a payload's messages, or `None` if any part of it is damaged or not ours.
    pub fn decode_all(payload: &[u8]) -> Option<Vec<Self>> {
        let (mut input, mut messages) = (Input(payload.strip_prefix(MAGIC)?), Vec::new());
        while let Some([kind]) = input.array() {
            let call = CallId {
                origin: input.number()?,
                attempt: input.number()?,
            };
            messages.push(match kind {
                1 => Self::Close(call, Rc::new(input.invalidation()?)),
                2 => Self::Closed(call, input.number()?),
                3 => Self::Reopen(call),
                4 => Self::Reopened(call, input.number()?),
                _ => return None,
            });
        }
        Some(messages)
    }
}

/// The tags must be within the limits of a [`TagList`].
pub(super) fn put_tags<'a>(bytes: &mut Vec<u8>, tags: impl ExactSizeIterator<Item = &'a [u8]>) {
    bytes.extend((tags.len() as u16).to_le_bytes());
    for tag in tags {
        bytes.extend((tag.len() as u16).to_le_bytes());
        bytes.extend(tag);
    }
}

/// The bytes that are still to be read.
pub(super) struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    pub fn number(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    fn length(&mut self) -> Option<usize> {
        Some(u16::from_le_bytes(self.array()?).into())
    }

    pub fn tags(&mut self) -> Option<TagList<'a>> {
        let tags = (0..self.length()?).map(|_| {
            let len = self.length()?;
            self.0.split_off(..len)
        });
        match tags.collect::<Option<Vec<_>>>()? {
            tags if tags.is_empty() => Some(TagList::default()),
            tags => TagList::new(tags.into_iter()).ok(),
        }
    }

    fn invalidation(&mut self) -> Option<Invalidation> {
        let [soft @ (0 | 1)] = self.array()? else {
            return None;
        };
        Some(Invalidation {
            soft: soft == 1,
            hold: self.number().filter(|hold| *hold <= MAX_DURATION)?,
            tags: self.tags().filter(|tags| !tags.is_empty())?.to_owned(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_read_back_and_damage_never_panics() {
        let call = CallId {
            origin: 1,
            attempt: 2,
        };
        let invalidation = Invalidation {
            tags: [b"a"[..].into(), b"\0\xff"[..].into()].into(),
            soft: true,
            hold: 500,
        };
        let messages = vec![
            Message::Close(call, Rc::new(invalidation)),
            Message::Closed(call, 3),
            Message::Reopen(call),
            Message::Reopened(call, 4),
        ];
        let mut payload = MAGIC.to_vec();
        (messages.iter()).for_each(|message| message.append_to(&mut payload));
        assert_eq!(Message::decode_all(&payload).as_ref(), Some(&messages));

        let whole =
            (0..payload.len()).filter(|len| Message::decode_all(&payload[..*len]).is_some());
        assert_eq!(whole.count(), messages.len(), "only at a message's end");
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..10_000 {
            let mut damaged = payload.clone();
            damaged[rng.usize(..payload.len())] ^= rng.u8(1..);
            assert_ne!(Message::decode_all(&damaged).as_ref(), Some(&messages));
        }
    }
}
