//! How many lines a layer needs.
//!
//! Replicas size each new layer for themselves, so these functions are part of the format. They
//! use only integer arithmetic and the four operations that IEEE 754 rounds alike on every CPU.

use super::array::{LINE_BYTES, WORDS};

/// The tightest layer (the last one at the lowest rate) needs ten.
pub const MAX_SECTIONS: u8 = 16;

/// Aiming a tenth under the rate costs 2% more memory, and keeps a measured rate under it too.
const AIM: f64 = 0.9;

/// A further section costs a further cache miss per item, so it must save a twentieth.
const WORTH_A_SECTION: u64 = 20;

/// Covers the rounding in [`section_rate`], whose terms nearly cancel.
const ROUNDING: f64 = 1e-12;

/// An item sets one bit in each word of one line of each section.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub sections: u8,
    /// Lines in each section.
    pub lines: u32,
}

impl Shape {
    pub fn total_lines(self) -> u64 {
        u64::from(self.sections) * u64::from(self.lines)
    }

    pub fn bytes(self) -> u64 {
        self.total_lines() * LINE_BYTES
    }
}

/// The share of a scaling filter's error rate that goes to a layer: 1/2, 1/6, 1/12 and so on.
/// They add up to 1, and unlike halving they leave the hundredth layer a rate that needs few bits.
pub fn share(layer: usize) -> f64 {
    1.0 / ((layer + 1) * (layer + 2)) as f64
}

/// The shape that holds `capacity` items within `rate`, if the format has one.
pub fn shape(capacity: u64, rate: f64) -> Option<Shape> {
    // False positives are not counted as they are added, so a full layer has seen more items than
    // its capacity: the rate climbs ever faster, and averages under half its final value.
    let uncounted = (capacity as f64 * rate / 2.0) as u64;
    // Chance moves one layer's rate about as much as √capacity more items would. Allowing for three
    // times that holds nearly every small filter to the rate, not just their average.
    let items = capacity + uncounted + 3 * capacity.isqrt();

    let mut best: Option<Shape> = None;
    for sections in 1..=MAX_SECTIONS {
        let Some(lines) = fewest_lines(items, sections, rate * AIM) else {
            continue;
        };
        let next = Shape { sections, lines };
        if best.is_some_and(|best| next.bytes() > best.bytes() - best.bytes() / WORTH_A_SECTION) {
            break;
        }
        best = Some(next);
    }
    best
}

fn fewest_lines(items: u64, sections: u8, rate: f64) -> Option<u32> {
    let enough = |lines: u32| {
        let each = section_rate(items, lines);
        (0..sections).fold(1.0, |all, _| all * each) <= rate
    };
    // Past a line for each item, another section always does better.
    let (mut too_few, mut lines) = (0, u32::try_from(items).unwrap_or(u32::MAX));
    if !enough(lines) {
        return None;
    }
    while lines - too_few > 1 {
        let middle = too_few.midpoint(lines);
        if enough(middle) {
            lines = middle;
        } else {
            too_few = middle;
        }
    }
    Some(lines)
}

/// The chance that an absent item finds its eight bits set in a section.
///
/// It is exact, uneven loads of the lines included: by inclusion and exclusion over the sets of
/// `j` of those bits, each of which one item touches with chance `(1 - (63/64)^j) / lines`.
fn section_rate(items: u64, lines: u32) -> f64 {
    let (mut rate, mut signed_sets) = (ROUNDING, -1.0);
    for j in 1..=WORDS as u64 {
        signed_sets = -signed_sets * (WORDS as u64 + 1 - j) as f64 / j as f64;
        let touch = at_least_once(1.0 / f64::from(u64::BITS), j) / f64::from(lines);
        rate += signed_sets * at_least_once(touch, items);
    }
    rate
}

/// `1 - (1 - chance)^tries` by squaring, in a form that keeps a tiny chance's precision.
fn at_least_once(mut chance: f64, mut tries: u64) -> f64 {
    let mut total = 0.0;
    while tries > 0 {
        if tries % 2 == 1 {
            total += chance - total * chance;
        }
        chance *= 2.0 - chance;
        tries /= 2;
    }
    total
}
