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
    /// With [`Self::MAX_ITEMS`], holds an ordinary command that is not sliced to about a tenth of
    /// a second.
    pub const MAX_BYTES: usize = 64 << 20;
    pub const MAX_ITEMS: usize = 1 << 22;

    /// `None` if the blob is past either limit.
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        // An item takes at least a byte, so a short blob needs no counting.
        let fits = bytes.len() <= Self::MAX_ITEMS
            || bytes.len() <= Self::MAX_BYTES && count_items(bytes) <= Self::MAX_ITEMS;
        fits.then(|| Self::unchecked(bytes))
    }

    fn unchecked(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            item_start: 0,
            block_start: 0,
            newlines: first_block(bytes),
        }
    }

    /// The first `items` items of these bytes as a blob, or fewer if they take `length` bytes.
    pub fn first_part(bytes: &'a [u8], items: usize, length: usize) -> Self {
        let mut blob = Self::unchecked(bytes);
        for _ in 0..items {
            if blob.item_start >= length || blob.next().is_none() {
                break;
            }
        }
        Self::unchecked(&bytes[..blob.item_start.min(bytes.len())])
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }
}

fn count_items(bytes: &[u8]) -> usize {
    let ended = bytes.strip_suffix(b"\n").unwrap_or(bytes);
    // Sums of one byte each are the form that compiles to vector code.
    let in_block = |block: &[u8]| {
        block
            .iter()
            .map(|byte| u8::from(*byte == b'\n'))
            .sum::<u8>()
    };
    let newlines: usize = ended.chunks(224).map(in_block).map(usize::from).sum();
    newlines + usize::from(!bytes.is_empty())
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_and_the_count_agree_with_the_whole() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let bytes: Vec<u8> = (0..rng.usize(..600))
                .map(|_| b"ab\n"[rng.usize(..3)])
                .collect();
            let whole: Vec<&[u8]> = Blob::new(&bytes).unwrap().collect();
            assert_eq!(count_items(&bytes), whole.len());
            let (mut rest, mut items) = (&bytes[..], Vec::new());
            while !rest.is_empty() {
                let part = Blob::first_part(rest, rng.usize(1..20), rng.usize(1..40));
                rest = &rest[part.bytes().len()..];
                items.extend(part);
            }
            assert_eq!(items, whole);
        }
    }
}
