//! Bloom filters and exact bitmaps, and the allow-lists made of them.
//!
//! A [`Filter`] is what one key holds: a generation that answers look-ups, one being built, or
//! both. Every change is a function of its arguments and of the bytes that its [`MemoryBudget`]
//! granted, so a replica that is told those ends up with the same bits. docs/filters.md gives the
//! format.

mod array;
mod bitmap;
mod blob;
mod bloom;
mod budget;
mod dump;
mod generation;
mod header;
pub mod kernel;
mod layer;
mod list;
mod sizing;
mod snapshot;

#[cfg(test)]
mod tests;

pub use array::{PAGE_BYTES, Relocator, all_filters_bytes};
pub use bitmap::is_offset;
pub use blob::Blob;
pub use bloom::{HashKey, Params};
pub use budget::{Limits, MemoryBudget, Refusal};
pub use dump::LoadError;
pub use generation::{Kind, Part, Summary};
pub use header::with_checksum;
pub use list::{Added, CommitError, Filter, FilterId, Membership, NotAnOffset, OldGeneration};
pub use snapshot::SnapshotMarks;
