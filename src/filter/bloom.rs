//! A Bloom filter that grows in layers. Only the newest layer takes items; the others are full.

use super::array::Array;
use super::budget::{MemoryBudget, Refusal};
use super::kernel::{BATCH, Batch, Cpu, Job, Kernel, Portable, hash_one};
use super::layer::Layer;
use super::sizing;

/// The SipHash key.
pub type HashKey = [u8; 16];

/// Every look-up visits every layer, so past this many each is at least twice the one before.
const EVEN_LAYERS: usize = 128;

/// More than a layer of 2^32 lines a section can hold; it keeps sums of capacities from overflow.
const MAX_LAYER_CAPACITY: u64 = 1 << 40;

/// Items whose lines are all prefetched before the first is read.
const BURST: usize = 8 * BATCH;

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

pub struct Bloom {
    pub params: Params,
    /// Oldest first, and never empty.
    pub layers: Vec<Layer>,
    /// New items that the newest layer can still take.
    pub vacant: u64,
}

impl Bloom {
    pub fn new(params: Params, budget: &mut MemoryBudget) -> Result<Self, Refusal> {
        let mut bloom = Self {
            params,
            layers: Vec::new(),
            vacant: 0,
        };
        bloom.grow(budget)?;
        Ok(bloom)
    }

    #[cold]
    fn grow(&mut self, budget: &mut MemoryBudget) -> Result<(), Refusal> {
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
        let array = budget.take(shape.bytes(), || Array::aligned(shape.total_lines()))?;
        self.layers.reserve_exact(1);
        self.layers.push(Layer { shape, array });
        self.vacant = capacity;
        Ok(())
    }

    pub fn contains(&self, item: &[u8]) -> bool {
        let mut found = [false];
        find(
            &self.layers,
            Portable,
            &[hash_one(self.params.key, item)],
            &mut found,
        );
        found[0]
    }

    #[inline(always)]
    fn prefetch(&self, hashes: &[u64]) {
        for layer in self.layers.iter().rev().take(PREFETCHED_LAYERS) {
            layer.prefetch(hashes);
        }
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
        budget: &mut MemoryBudget,
        new: &mut Vec<bool>,
    ) -> Result<(), Refusal> {
        cpu.run(Pipeline {
            step: (self, budget),
            items,
            answers: new,
        })
    }
}

/// Sets `found` for each hash that one of the layers has.
#[inline(always)]
fn find(layers: &[Layer], kernel: impl Kernel, hashes: &[u64], found: &mut [bool]) {
    for layer in layers.iter().rev() {
        layer.find(kernel, hashes, found);
    }
}

/// What a [`Pipeline`] does with each burst of hashes.
trait Step {
    type Error;

    fn bloom(&self) -> &Bloom;
    fn answer(
        &mut self,
        kernel: impl Kernel,
        hashes: &[u64],
        answers: &mut Vec<bool>,
    ) -> Result<(), Self::Error>;
}

/// Looks up.
impl Step for &Bloom {
    type Error = std::convert::Infallible;

    fn bloom(&self) -> &Bloom {
        self
    }

    #[inline(always)]
    fn answer(
        &mut self,
        kernel: impl Kernel,
        hashes: &[u64],
        answers: &mut Vec<bool>,
    ) -> Result<(), Self::Error> {
        let start = answers.len();
        answers.resize(start + hashes.len(), false);
        find(&self.layers, kernel, hashes, &mut answers[start..]);
        Ok(())
    }
}

/// Adds.
impl Step for (&mut Bloom, &mut MemoryBudget<'_>) {
    type Error = Refusal;

    fn bloom(&self) -> &Bloom {
        self.0
    }

    #[inline(always)]
    fn answer(
        &mut self,
        kernel: impl Kernel,
        mut hashes: &[u64],
        answers: &mut Vec<bool>,
    ) -> Result<(), Refusal> {
        let (bloom, budget) = self;
        while !hashes.is_empty() {
            // Never more together than the layer can take, so that batching changes no bit.
            let (now, later) = hashes.split_at(bloom.vacant.clamp(1, hashes.len() as u64) as usize);
            let full = bloom.layers.len() - usize::from(bloom.vacant > 0);
            let found = &mut [false; BURST][..now.len()];
            find(&bloom.layers[..full], kernel, now, found);
            if bloom.vacant == 0 && !found[0] {
                bloom.grow(budget)?;
            }
            if let Some(newest) = bloom.layers.get_mut(full) {
                let capacity = bloom.params.capacities().nth(full).unwrap_or(bloom.vacant);
                newest.map_pages(capacity - bloom.vacant, now);
                bloom.vacant -= newest.add(kernel, now, found);
            }
            answers.extend(found.iter().map(|found| !found));
            hashes = later;
        }
        Ok(())
    }
}

/// Hashes a burst of items, prefetches all their lines, and only then reads them.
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
        let (mut items, mut batch, mut hashes) = (self.items, Batch::default(), [0; BURST]);
        loop {
            let mut count = 0;
            for hashes in hashes.as_chunks_mut().0 {
                let taken = batch.refill(&mut items);
                kernel.hash(key, &batch, hashes);
                if kernel.prefetches_each_batch() {
                    self.step.bloom().prefetch(&hashes[..taken]);
                }
                count += taken;
                if taken < BATCH {
                    break;
                }
            }
            if !kernel.prefetches_each_batch() {
                self.step.bloom().prefetch(&hashes[..count]);
            }
            self.step.answer(kernel, &hashes[..count], self.answers)?;
            if count < BURST {
                return Ok(());
            }
        }
    }
}
