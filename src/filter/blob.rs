//! The newline-separated items of one argument.
//!
//! Ids are short, so a search for each newline (as with `memchr`) would cost as much as hashing.
//! This finds all the newlines of a block at once.

use super::kernel::newlines;

const BLOCK: usize = u64::BITS as usize;

/// Items are the exact bytes between newlines; a final newline is optional.
#[derive(Clone)]
pub struct Blob<'a> {
    bytes: &'a [u8],
    item_start: usize,
    block_start: usize,
    /// The current block's newlines from `item_start` on.
    newlines: u64,
}

impl<'a> Blob<'a> {
    /// With [`Self::MAX_ITEMS`], holds an ordinary command to about a tenth of a second.
    pub const MAX_BYTES: usize = 64 << 20;
    pub const MAX_ITEMS: usize = 1 << 22;

    /// `None` if the blob is past either limit.
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        let blob = Self {
            bytes,
            item_start: 0,
            block_start: 0,
            newlines: first_block(bytes),
        };
        // An item takes at least a byte, so a short blob needs no counting.
        let fits = bytes.len() <= Self::MAX_ITEMS
            || bytes.len() <= Self::MAX_BYTES && blob.clone().nth(Self::MAX_ITEMS).is_none();
        fits.then_some(blob)
    }
}

/// The newlines in the first block of `bytes`, with one more where the bytes end.
#[inline(always)]
fn first_block(bytes: &[u8]) -> u64 {
    match bytes.first_chunk() {
        Some(block) => newlines(block),
        None => short_block(bytes),
    }
}

#[cold]
fn short_block(bytes: &[u8]) -> u64 {
    let mut block = [b'\n'; BLOCK];
    block[..bytes.len()].copy_from_slice(bytes);
    newlines(&block)
}

impl<'a> Iterator for Blob<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        if self.item_start >= self.bytes.len() {
            return None;
        }
        while self.newlines == 0 {
            self.block_start += BLOCK;
            self.newlines = first_block(&self.bytes[self.block_start..]);
        }
        let end = self.block_start + self.newlines.trailing_zeros() as usize;
        self.newlines &= self.newlines - 1;
        let item = &self.bytes[self.item_start..end];
        self.item_start = end + 1;
        Some(item)
    }
}
