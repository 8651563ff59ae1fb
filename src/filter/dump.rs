//! A filter as a header and numbered chunks: the one encoding behind RDB, AOF and `SCANDUMP`.
//!
//! A chunk's checksum is keyed by the filter's layout and the chunk's number. So a chunk that is
//! damaged, misplaced, from another filter, or dumped after the filter grew is refused, and the
//! filter stays half loaded, which rejects nothing.

use std::ops::Range;

use bitvec::vec::BitVec;

use super::array::LINE_BYTES;
use super::budget::{MemoryBudget, Refusal};
use super::generation::Generation;
use super::header::{self, Header};
use super::kernel::hash_one;
use super::list::Filter;

/// Bytes of bits in a chunk: few enough to dump or load in a millisecond or two.
const CHUNK_BYTES: usize = 1 << 20;

/// A whole dump may claim this many times the bytes that have been read of it. So a header alone
/// reserves nothing, and a load holds at most an eighth more than the filter, plus one chunk.
const CLAIM_FACTOR: u64 = 8;

#[derive(Debug, PartialEq, Eq)]
pub enum LoadError {
    BadData,
    NoSuchChunk,
    /// The header has this version, which a later module wrote.
    NewerFormat(u8),
    Refused(Refusal),
}

impl Filter {
    pub fn header(&self) -> Vec<u8> {
        header::write(self)
    }

    /// A filter that is half loaded until it has been given every chunk.
    pub fn from_header(bytes: &[u8], budget: &mut MemoryBudget) -> Result<Self, LoadError> {
        Self::allocate(Header::parse(bytes)?, budget)
    }

    /// Reads a whole dump, of any size. It asks for no piece past the last.
    pub fn from_dump<P: AsRef<[u8]>>(
        mut pieces: impl Iterator<Item = P>,
    ) -> Result<Self, LoadError> {
        let mut next = || pieces.next().ok_or(LoadError::BadData);
        let header = Header::parse(next()?.as_ref())?;
        let (mut early, mut read) = (Vec::new(), 0);
        while read * CLAIM_FACTOR < header.bytes() {
            let chunk = next()?;
            match chunk.as_ref().len() as u64 {
                ..LINE_BYTES => return Err(LoadError::BadData),
                bytes => read += bytes,
            }
            early.push(chunk);
        }
        let mut filter = Self::allocate(header, &mut MemoryBudget::unlimited())?;
        let mut early = early.into_iter();
        for index in 0..filter.chunk_count() {
            filter.load_chunk(index, early.next().map_or_else(&mut next, Ok)?.as_ref())?;
        }
        Ok(filter)
    }

    fn allocate(header: Header, budget: &mut MemoryBudget) -> Result<Self, LoadError> {
        let mut filter = budget
            .take(header.bytes(), || header.allocate())
            .map_err(LoadError::Refused)?;
        let chunks = filter.chunk_count();
        filter.missing = (chunks > 0).then(|| Box::new(BitVec::repeat(true, chunks)));
        Ok(filter)
    }

    pub fn chunk_count(&self) -> usize {
        let arrays = self.generations().flat_map(Generation::arrays);
        arrays
            .map(|array| array.bytes().len().div_ceil(CHUNK_BYTES))
            .sum()
    }

    /// The header, then every chunk.
    pub fn dump(&self) -> impl Iterator<Item = Vec<u8>> {
        std::iter::once(self.header()).chain(self.chunks())
    }

    /// The dump without the marks of a snapshot, which a restart adds to unchanged contents.
    pub fn contents(&self) -> impl Iterator<Item = Vec<u8>> {
        std::iter::once(header::write_unmarked(self)).chain(self.chunks())
    }

    fn chunks(&self) -> impl Iterator<Item = Vec<u8>> {
        (0..).map_while(|index| self.chunk(index))
    }

    /// Bits, a byte that says whether they are all there, and a checksum. `None` past the end.
    pub fn chunk(&self, index: usize) -> Option<Vec<u8>> {
        let (array, range) = self.locate(index)?;
        let array = self.generations().flat_map(Generation::arrays).nth(array)?;
        let complete = self.missing.as_ref().is_none_or(|missing| !missing[index]);
        let mut chunk = Vec::with_capacity(range.len() + 1 + size_of::<u64>());
        chunk.extend(&array.bytes()[range]);
        chunk.push(complete.into());
        chunk.extend(self.checksum(index, &chunk));
        Some(chunk)
    }

    /// Merges a chunk in. Chunks may come in any order, twice, and between adds.
    pub fn load_chunk(&mut self, index: usize, chunk: &[u8]) -> Result<(), LoadError> {
        let (array, range) = self.locate(index).ok_or(LoadError::NoSuchChunk)?;
        let Some((body @ [bits @ .., complete @ (0 | 1)], checksum)) = chunk.split_last_chunk()
        else {
            return Err(LoadError::BadData);
        };
        if bits.len() != range.len() || *checksum != self.checksum(index, body) {
            return Err(LoadError::BadData);
        }
        let array = self
            .generations_mut()
            .flat_map(Generation::arrays_mut)
            .nth(array);
        array
            .ok_or(LoadError::NoSuchChunk)?
            .merge(range.start, bits);

        if let (Some(missing), 1) = (&mut self.missing, complete) {
            missing.set(index, false);
            self.missing.take_if(|missing| missing.not_any());
        }
        Ok(())
    }

    /// A chunk's array, and its bytes there.
    fn locate(&self, mut index: usize) -> Option<(usize, Range<usize>)> {
        for (number, array) in self.generations().flat_map(Generation::arrays).enumerate() {
            let len = array.bytes().len();
            let chunks = len.div_ceil(CHUNK_BYTES);
            if index < chunks {
                let start = index * CHUNK_BYTES;
                return Some((number, start..len.min(start + CHUNK_BYTES)));
            }
            index -= chunks;
        }
        None
    }

    fn checksum(&self, index: usize, body: &[u8]) -> [u8; 8] {
        let key = u128::from(header::layout_digest(self)) | (index as u128) << 64;
        hash_one(key.to_le_bytes(), body).to_le_bytes()
    }
}
