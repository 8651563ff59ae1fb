//! Tags: invalidating every value that was built from a row.
//!
//! | part | job |
//! | --- | --- |
//! | `tagging` | joins the others |
//! | `index` | which stored values have which tags, and which of them are still valid |
//! | `sweep` | finding the keys of invalidated values, a few at a time |
//! | `record` | recent invalidations, which fence fills and values that arrive |
//! | `spill` | those of them that the record has no room for |
//! | `closures` | this node's side of an invalidation that spans a cluster |
//! | `calls` | the side of the node that took the call |
//! | `bus`, `message` | what the two sides send each other |
//! | `header` | the stored form of a value's tags |

mod bus;
mod calls;
mod closures;
mod header;
mod index;
mod message;
mod record;
mod spill;
mod sweep;
mod tagging;

use std::borrow::Cow;

pub use calls::{Primaries, Primary};
pub use header::Header;
pub use index::{TagSet, Validity};

pub(super) use index::bytes_for;
pub(super) use tagging::Tags;

use bus::Bus;
pub use cacheguard_syntax::MAX_TAG_BYTES;
use calls::Calls;
use closures::Closures;
use index::Index;
use message::{CallId, Message};
use record::Record;
use sweep::SweepStep;

use super::time::Ms;
use super::{Error, quote};

pub const MAX_TAGS_PER_CALL: usize = 10_000;
/// A write with more stores nothing. It is no error, since a loader may learn its tags as it runs.
pub const MAX_TAGS_PER_VALUE: usize = 4096;

/// The tags of a call, in the order given and without repeats.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TagList<'a>(Vec<&'a [u8]>);

impl<'a> TagList<'a> {
    pub fn new(given: impl ExactSizeIterator<Item = &'a [u8]>) -> Result<Self, Error> {
        if !(1..=MAX_TAGS_PER_CALL).contains(&given.len()) {
            let cause = format!("TAGS needs from 1 to {MAX_TAGS_PER_CALL} tags");
            return Err(Error(cause));
        }
        let mut tags: Vec<&[u8]> = given.collect();
        if let Some(long) = tags.iter().find(|tag| tag.len() > MAX_TAG_BYTES) {
            return Err(Error(format!(
                "the tag {} is longer than {MAX_TAG_BYTES} bytes",
                quote(long)
            )));
        }
        if tags.len() > 1 {
            let mut seen = hashbrown::HashSet::with_capacity(tags.len());
            tags.retain(|tag| seen.insert(*tag));
        }
        Ok(Self(tags))
    }

    /// With one more, if there is one.
    #[inline]
    pub fn and(&self, tag: Option<&'a [u8]>) -> Cow<'_, Self> {
        tag.map_or(Cow::Borrowed(self), |tag| {
            Cow::Owned(Self([&self.0[..], &[tag]].concat()))
        })
    }

    pub fn to_owned(&self) -> Box<[Box<[u8]>]> {
        self.0.iter().copied().map(Box::from).collect()
    }
}

impl<'a> std::ops::Deref for TagList<'a> {
    type Target = [&'a [u8]];

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

/// What `CG.INVALIDATE` asks for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Invalidation {
    pub tags: Box<[Box<[u8]>]>,
    pub soft: bool,
    pub hold: Ms,
}

impl Invalidation {
    /// About what it takes in memory.
    fn bytes(&self) -> usize {
        200 + self.tags.iter().map(|tag| 32 + tag.len()).sum::<usize>()
    }
}
