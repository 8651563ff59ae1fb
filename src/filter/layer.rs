//! One layer of a Bloom filter, and where in it an item's bits lie.

use super::array::{Array, LINE_BYTES, PAGE_BYTES, rewrite};
use super::kernel::{Kernel, prefetch};
use super::sizing::Shape;

const LINES_PER_PAGE: u64 = PAGE_BYTES as u64 / LINE_BYTES;

/// With this many items for each page, all but 2% of the pages have one.
const ITEMS_TO_MAP_A_PAGE: u64 = 4;

pub struct Layer {
    pub shape: Shape,
    pub array: Array,
}

/// An item's place in one section.
#[derive(Clone, Copy)]
struct Place {
    section_start: usize,
    /// Chooses the line. The next number in its sequence chooses the bits.
    number: u64,
}

impl Place {
    #[inline(always)]
    fn first(hash: u64) -> Self {
        Self {
            section_start: 0,
            number: hash,
        }
    }

    #[inline(always)]
    fn line(self, shape: Shape) -> usize {
        self.section_start + ((u128::from(self.number) * u128::from(shape.lines)) >> 64) as usize
    }

    #[inline(always)]
    fn bits(self) -> u64 {
        mix(self.number)
    }

    #[inline(always)]
    fn next(self, shape: Shape) -> Self {
        Self {
            section_start: self.section_start + shape.lines as usize,
            number: mix(self.bits()),
        }
    }
}

/// One step of SplitMix64, which stretches the hash over as many lines as an item needs.
#[inline(always)]
fn mix(number: u64) -> u64 {
    let z = number.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

// Each loop treats the first section apart, so that a layer with no other has no branch that
// depends on an answer.
impl Layer {
    #[inline(always)]
    pub fn prefetch(&self, hashes: &[u64]) {
        let (shape, lines) = (self.shape, self.array.lines());
        for &hash in hashes {
            let mut place = Place::first(hash);
            prefetch(&lines[place.line(shape)]);
            for _ in 1..shape.sections {
                place = place.next(shape);
                prefetch(&lines[place.line(shape)]);
            }
        }
    }

    /// Before an add to a layer with so few `items` that its pages may be unmapped, writes to each
    /// line needed. Reading first would fault twice: for a shared page of zeros, then for its copy.
    pub fn map_pages(&mut self, items: u64, hashes: &[u64]) {
        let (shape, lines) = (self.shape, self.array.lines_mut());
        if items >= u64::from(shape.lines) / LINES_PER_PAGE * ITEMS_TO_MAP_A_PAGE {
            return;
        }
        for &hash in hashes {
            let mut place = Place::first(hash);
            for _ in 0..shape.sections {
                rewrite(&mut lines[place.line(shape)]);
                place = place.next(shape);
            }
        }
    }

    /// Sets `found` for each hash that is here.
    #[inline(always)]
    pub fn find(&self, kernel: impl Kernel, hashes: &[u64], found: &mut [bool]) {
        let (shape, lines) = (self.shape, self.array.lines());
        for (&hash, found) in hashes.iter().zip(found) {
            let mut place = Place::first(hash);
            let mut here = kernel.test(&lines[place.line(shape)], place.bits());
            for _ in 1..shape.sections {
                if !here {
                    break;
                }
                place = place.next(shape);
                here = kernel.test(&lines[place.line(shape)], place.bits());
            }
            *found |= here;
        }
    }

    /// Adds each hash not yet `found`, sets `found` for those that were here, and counts the rest.
    #[inline(always)]
    pub fn add(&mut self, kernel: impl Kernel, hashes: &[u64], found: &mut [bool]) -> u64 {
        let (shape, lines) = (self.shape, self.array.lines_mut());
        let mut new = 0;
        for (&hash, found) in hashes.iter().zip(found) {
            if *found {
                continue;
            }
            let mut place = Place::first(hash);
            *found = kernel.set(&mut lines[place.line(shape)], place.bits());
            for _ in 1..shape.sections {
                place = place.next(shape);
                *found &= kernel.set(&mut lines[place.line(shape)], place.bits());
            }
            new += u64::from(!*found);
        }
        new
    }
}
