//! A Bloom filter that grows in layers. Only the newest layer takes items; the others are full.

use super::array::Array;
use super::kernel::{BATCH, Batch, Cpu, Job, Kernel, Portable, hash_one, prefetch};
use super::room::{Refusal, Room};
use super::sizing::{self, Shape};

/// The SipHash key.
pub type HashKey = [u8; 16];

/// Every look-up visits every layer, so past this many each is at least twice the one before.
const EVEN_LAYERS: usize = 128;

/// More than a layer of 2^32 lines a section can hold; it keeps sums of capacities from overflow.
const MAX_LAYER_CAPACITY: u64 = 1 << 40;

/// Items hashed and prefetched ahead of the one being tested: enough to cover a miss to memory.
const AHEAD: usize = 32;

/// Older layers than these are small enough to stay cached, or too many to prefetch.
const PREFETCHED_LAYERS: usize = 8;

/// All that decides a filter's layers and bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Params {
    /// The false-positive rate of the whole filter.
    pub rate: f64,
    /// Of the first layer.
    pub capacity: u64,
    /// Each layer's capacity over the last one's; 0 for a filter that does not grow.
    pub expansion: u16,
    pub key: HashKey,
}

impl Params {
    pub const MAX_CAPACITY: u64 = 1 << 30;
    pub const MAX_EXPANSION: u16 = 1 << 15;
    /// A lower rate would buy nothing: an item's hash has only 64 bits.
    pub const MIN_RATE: f64 = 1e-18;
    /// As in RedisBloom, a higher rate is treated as this one.
    pub const MAX_RATE: f64 = 0.25;

    pub fn in_range(&self) -> bool {
        (Self::MIN_RATE..=Self::MAX_RATE).contains(&self.rate)
            && (1..=Self::MAX_CAPACITY).contains(&self.capacity)
            && self.expansion <= Self::MAX_EXPANSION
    }

    /// The capacity of each layer that the filter may ever have.
    pub(super) fn capacities(&self) -> impl Iterator<Item = u64> + use<> {
        let expansion = u64::from(self.expansion);
        (1..).scan(self.capacity, move |next: &mut u64, layers: usize| {
            let capacity = Some(*next).filter(|n| (1..=MAX_LAYER_CAPACITY).contains(n))?;
            *next *= if expansion == 1 && layers >= EVEN_LAYERS {
                2
            } else {
                expansion
            };
            Some(capacity)
        })
    }

    pub(super) fn layer_rate(&self, layer: usize) -> f64 {
        match self.expansion {
            0 => self.rate,
            _ => self.rate * sizing::share(layer),
        }
    }
}

pub struct Layer {
    pub shape: Shape,
    pub array: Array,
}

/// The lines and bits of one item, section by section.
struct Places {
    state: u64,
    lines: usize,
    section_start: usize,
    end: usize,
}

impl Iterator for Places {
    type Item = (usize, u64);

    #[inline(always)]
    fn next(&mut self) -> Option<(usize, u64)> {
        if self.section_start == self.end {
            return None;
        }
        if self.section_start > 0 {
            self.state = mix(self.state);
        }
        let within = ((u128::from(self.state) * self.lines as u128) >> 64) as usize;
        let line = self.section_start + within;
        self.section_start += self.lines;
        self.state = mix(self.state);
        Some((line, self.state))
    }
}

/// One step of SplitMix64, which stretches the hash over as many lines as an item needs.
#[inline(always)]
fn mix(state: u64) -> u64 {
    let z = state.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

impl Layer {
    #[inline(always)]
    fn places(&self, hash: u64) -> Places {
        Places {
            state: hash,
            lines: self.shape.lines as usize,
            section_start: 0,
            end: self.shape.total_lines() as usize,
        }
    }

    #[inline(always)]
    fn test(&self, kernel: impl Kernel, hash: u64) -> bool {
        let mut present = true;
        let mut places = self.places(hash);
        // In this order a one-section layer has no branch that depends on the answer.
        while let Some((line, bits)) = places.next()
            && present
        {
            present = kernel.test(&self.array.lines()[line], bits);
        }
        present
    }

    #[inline(always)]
    fn set(&mut self, kernel: impl Kernel, hash: u64) -> bool {
        let mut present = true;
        for (line, bits) in self.places(hash) {
            present &= kernel.set(&mut self.array.lines_mut()[line], bits);
        }
        present
    }
}

pub struct Bloom {
    pub params: Params,
    /// Oldest first, and never empty.
    pub layers: Vec<Layer>,
    /// New items that the newest layer can still take.
    pub vacant: u64,
}

impl Bloom {
    pub fn new(params: Params, room: &mut Room) -> Result<Self, Refusal> {
        let mut bloom = Self {
            params,
            layers: Vec::new(),
            vacant: 0,
        };
        bloom.grow(room)?;
        Ok(bloom)
    }

    #[cold]
    fn grow(&mut self, room: &mut Room) -> Result<(), Refusal> {
        let index = self.layers.len();
        if index > 0 && self.params.expansion == 0 {
            return Err(Refusal::Full);
        }
        let capacity = self
            .params
            .capacities()
            .nth(index)
            .ok_or(Refusal::TooLarge)?;
        let shape =
            sizing::shape(capacity, self.params.layer_rate(index)).ok_or(Refusal::TooLarge)?;
        let array = room.take(shape.bytes(), || Array::aligned(shape.total_lines()))?;
        self.layers.reserve_exact(1);
        self.layers.push(Layer { shape, array });
        self.vacant = capacity;
        Ok(())
    }

    pub fn contains(&self, item: &[u8]) -> bool {
        any_has(&self.layers, Portable, hash_one(self.params.key, item))
    }

    /// Appends to `found` whether each item is present.
    pub fn contains_each<'a>(
        &self,
        cpu: Cpu,
        items: impl Iterator<Item = &'a [u8]>,
        found: &mut Vec<bool>,
    ) {
        let Ok(()) = cpu.run(Pipeline {
            step: self,
            items,
            answers: found,
        });
    }

    /// Appends to `new` whether each item was new, as far as the first one refused.
    pub fn add_each<'a>(
        &mut self,
        cpu: Cpu,
        items: impl Iterator<Item = &'a [u8]>,
        room: &mut Room,
        new: &mut Vec<bool>,
    ) -> Result<(), Refusal> {
        cpu.run(Pipeline {
            step: (self, room),
            items,
            answers: new,
        })
    }

    #[inline(always)]
    fn prefetch(&self, hashes: &[u64]) {
        for layer in self.layers.iter().rev().take(PREFETCHED_LAYERS) {
            let lines = layer.array.lines();
            for &hash in hashes {
                for (line, _) in layer.places(hash) {
                    prefetch(&lines[line]);
                }
            }
        }
    }
}

#[inline(always)]
fn any_has(layers: &[Layer], kernel: impl Kernel, hash: u64) -> bool {
    let mut present = false;
    for layer in layers.iter().rev() {
        if present {
            break;
        }
        present = layer.test(kernel, hash);
    }
    present
}

/// What a [`Pipeline`] does with each hash.
trait Step {
    type Error;

    fn bloom(&self) -> &Bloom;
    fn answer(&mut self, kernel: impl Kernel, hash: u64) -> Result<bool, Self::Error>;
}

/// Looks up.
impl Step for &Bloom {
    type Error = std::convert::Infallible;

    fn bloom(&self) -> &Bloom {
        self
    }

    #[inline(always)]
    fn answer(&mut self, kernel: impl Kernel, hash: u64) -> Result<bool, Self::Error> {
        Ok(any_has(&self.layers, kernel, hash))
    }
}

/// Adds.
impl Step for (&mut Bloom, &mut Room<'_>) {
    type Error = Refusal;

    fn bloom(&self) -> &Bloom {
        self.0
    }

    #[inline(always)]
    fn answer(&mut self, kernel: impl Kernel, hash: u64) -> Result<bool, Refusal> {
        let (bloom, room) = self;
        let full = bloom.layers.len() - usize::from(bloom.vacant > 0);
        if any_has(&bloom.layers[..full], kernel, hash) {
            return Ok(false);
        }
        if bloom.vacant == 0 {
            bloom.grow(room)?;
        }
        let new = !bloom.layers[full].set(kernel, hash);
        bloom.vacant -= u64::from(new);
        Ok(new)
    }
}

/// Hashes items and prefetches their lines some way ahead of the step that reads them.
struct Pipeline<'v, S, I> {
    step: S,
    items: I,
    answers: &'v mut Vec<bool>,
}

impl<'a, S: Step, I: Iterator<Item = &'a [u8]>> Job for Pipeline<'_, S, I> {
    type Output = Result<(), S::Error>;

    #[inline(always)]
    fn run(mut self, kernel: impl Kernel) -> Self::Output {
        let key = self.step.bloom().params.key;
        let mut batch = Batch::default();
        let mut ring = [0; 2 * AHEAD];
        let (mut hashed, mut answered) = (0, 0);
        loop {
            let count = batch.refill(&mut self.items);
            let hashes = kernel.hash(key, &batch);
            self.step.bloom().prefetch(&hashes[..count]);
            ring[hashed % (2 * AHEAD)..][..BATCH].copy_from_slice(&hashes);
            hashed += count;

            let last = count < BATCH;
            let ready = if last {
                hashed
            } else {
                hashed.saturating_sub(AHEAD)
            };
            while answered < ready {
                let answer = self.step.answer(kernel, ring[answered % ring.len()])?;
                self.answers.push(answer);
                answered += 1;
            }
            if last {
                return Ok(());
            }
        }
    }
}
