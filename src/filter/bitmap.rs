//! An exact set of integers below 2^32, with the id as the offset of its bit.
//!
//! The bits lie in segments, each allocated when its first id arrives. They double in size up to
//! a limit, so a small list is small, a stray high id is cheap, and growing never copies.

use bitvec::order::Lsb0;
use bitvec::view::BitView;

use super::array::{Array, LINE_BYTES};
use super::budget::{MemoryBudget, Refusal};

/// The first two segments hold 2^9 ids each: one line.
const SMALLEST: u32 = 9;
/// No segment holds more than 2^23 ids: 1 MiB.
const LARGEST: u32 = 23;

pub const SEGMENTS: usize = locate(u32::MAX).0 + 1;

/// The id that an item spells, if it is a canonical decimal: `007` is not the row `7`.
pub fn offset(item: &[u8]) -> Option<u32> {
    match item {
        [b'0'] | [b'1'..=b'9', ..] => str::from_utf8(item).ok()?.parse().ok(),
        _ => None,
    }
}

/// Whether a bitmap can hold the item.
pub fn is_offset(item: &[u8]) -> bool {
    offset(item).is_some()
}

/// An id's segment, and its bit there.
const fn locate(id: u32) -> (usize, usize) {
    let (segment, bit) = match id.checked_ilog2() {
        Some(LARGEST..) => (LARGEST - SMALLEST + (id >> LARGEST), id % (1 << LARGEST)),
        Some(log @ SMALLEST..) => (log - SMALLEST + 1, id - (1 << log)),
        _ => (0, id),
    };
    (segment as usize, bit as usize)
}

pub fn segment_lines(segment: usize) -> u64 {
    1 << segment.saturating_sub(1).min((LARGEST - SMALLEST) as usize)
}

#[derive(Default)]
pub struct Bitmap {
    /// As far as the highest one in use. Those with no ids are empty.
    pub segments: Vec<Array>,
    pub count: u64,
}

impl Bitmap {
    pub fn contains(&self, id: u32) -> bool {
        let (segment, bit) = locate(id);
        let segment = self.segments.get(segment).filter(|array| !array.is_empty());
        segment.is_some_and(|array| array.bytes().view_bits::<Lsb0>()[bit])
    }

    /// Says whether the id was new.
    pub fn add(&mut self, id: u32, budget: &mut MemoryBudget) -> Result<bool, Refusal> {
        let (segment, bit) = locate(id);
        if self.segments.get(segment).is_none_or(Array::is_empty) {
            let lines = segment_lines(segment);
            let array = budget.take(lines * LINE_BYTES, || Array::packed(lines))?;
            self.install(segment, array);
        }
        let bits = self.segments[segment].bytes_mut().view_bits_mut::<Lsb0>();
        let new = !bits.replace(bit, true);
        // A loaded count need not match the bits, and must stay within what a header may say.
        self.count = (self.count + u64::from(new)).min(1 << u32::BITS);
        Ok(new)
    }

    pub fn install(&mut self, segment: usize, array: Array) {
        if let Some(more) = (segment + 1).checked_sub(self.segments.len()) {
            self.segments.reserve_exact(more);
            self.segments.resize_with(segment + 1, Array::default);
        }
        self.segments[segment] = array;
    }

    /// The segments in use, with their numbers.
    pub fn used(&self) -> impl Iterator<Item = (usize, &Array)> {
        self.segments
            .iter()
            .enumerate()
            .filter(|(_, array)| !array.is_empty())
    }
}
