//! One generation of a list: a Bloom filter or a bitmap, and whether it has all its ids.

use super::array::{Array, Relocator, WORDS, relocate_vec};
use super::bitmap::{self, Bitmap};
use super::bloom::{Bloom, Params};
use super::budget::{MemoryBudget, Refusal};
use super::kernel::Cpu;
use super::layer::Layer;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Bloom(Params),
    Bitmap,
    /// A bitmap begun by a module that knew only format 1, which does not report the items that a
    /// bitmap could not hold.
    BitmapV1,
}

/// Whether a generation has every id that was added. From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    /// It took every id that it was offered.
    Complete,
    /// It refused an id. Look-ups are right, but it cannot be committed or reject reads.
    RefusedId,
    /// It lacks an id that the caller believes added, so every look-up answers "maybe".
    LostId,
}

pub enum Set {
    Bloom(Bloom),
    Bitmap(Bitmap),
}

pub struct Generation {
    pub set: Set,
    pub health: Health,
    /// It was loaded from a snapshot, and may lack the ids that were added after that was saved.
    pub from_snapshot: bool,
    /// It is a bitmap, and is known never to have been offered an item that it cannot hold.
    pub only_offsets: bool,
}

/// A Bloom layer or a bitmap segment, for display.
#[derive(Debug, PartialEq)]
pub struct Part {
    pub bytes: u64,
    pub capacity: u64,
    /// Of a layer: its items, bits per item and error rate.
    pub bloom: Option<(u64, u64, f64)>,
}

/// A generation, for display.
#[derive(Debug, PartialEq)]
pub struct Summary {
    pub items: u64,
    /// `None` unless it is a Bloom filter that grows.
    pub expansion: Option<u16>,
    pub parts: Vec<Part>,
}

impl Summary {
    pub fn capacity(&self) -> u64 {
        self.parts.iter().map(|part| part.capacity).sum()
    }
}

impl Generation {
    pub fn new(kind: Kind, budget: &mut MemoryBudget) -> Result<Self, Refusal> {
        let set = match kind {
            Kind::Bloom(params) => Set::Bloom(Bloom::new(params, budget)?),
            Kind::Bitmap | Kind::BitmapV1 => Set::Bitmap(Bitmap::default()),
        };
        Ok(Self {
            set,
            health: Health::Complete,
            from_snapshot: false,
            only_offsets: kind == Kind::Bitmap,
        })
    }

    pub fn is_bitmap(&self) -> bool {
        matches!(self.set, Set::Bitmap(_))
    }

    /// `None` for an item that a bitmap cannot hold.
    pub fn contains(&self, item: &[u8]) -> Option<bool> {
        match &self.set {
            Set::Bloom(bloom) => Some(bloom.contains(item)),
            Set::Bitmap(bitmap) => bitmap::offset(item).map(|id| bitmap.contains(id)),
        }
    }

    /// Whether each item was new, as far as the first one refused. A bitmap passes over the
    /// items that it cannot hold, and gives `new_elsewhere(index)` for them.
    pub fn add_each<'a>(
        &mut self,
        mut items: impl Iterator<Item = &'a [u8]>,
        budget: &mut MemoryBudget,
        new_elsewhere: impl Fn(usize) -> bool,
    ) -> (Vec<bool>, Option<Refusal>) {
        let mut new = Vec::with_capacity(items.size_hint().0);
        let outcome = match &mut self.set {
            Set::Bloom(bloom) => bloom.add_each(Cpu::best(), items, budget, &mut new),
            Set::Bitmap(bitmap) => items.try_for_each(|item| {
                new.push(match bitmap::offset(item) {
                    Some(id) => bitmap.add(id, budget)?,
                    None => new_elsewhere(new.len()),
                });
                Ok(())
            }),
        };
        (new, outcome.err())
    }

    /// The arrays that hold bits, in the order of the dump.
    pub fn arrays(&self) -> impl Iterator<Item = &Array> {
        let (layers, segments): (&[Layer], &[Array]) = match &self.set {
            Set::Bloom(bloom) => (&bloom.layers, &[]),
            Set::Bitmap(bitmap) => (&[], &bitmap.segments),
        };
        let layers = layers.iter().map(|layer| &layer.array);
        layers.chain(segments).filter(|array| !array.is_empty())
    }

    pub fn arrays_mut(&mut self) -> impl Iterator<Item = &mut Array> {
        let (layers, segments): (&mut [Layer], &mut [Array]) = match &mut self.set {
            Set::Bloom(bloom) => (&mut bloom.layers, &mut []),
            Set::Bitmap(bitmap) => (&mut [], &mut bitmap.segments),
        };
        let layers = layers.iter_mut().map(|layer| &mut layer.array);
        layers.chain(segments).filter(|array| !array.is_empty())
    }

    /// The bytes of bits, which are the same on every server.
    pub fn bytes(&self) -> u64 {
        self.arrays().map(|array| array.bytes().len() as u64).sum()
    }

    pub fn heap_bytes(&self) -> usize {
        let table = match &self.set {
            Set::Bloom(bloom) => size_of_val(&*bloom.layers),
            Set::Bitmap(bitmap) => size_of_val(&*bitmap.segments),
        };
        table + self.arrays().map(Array::allocated_bytes).sum::<usize>()
    }

    pub fn summary(&self) -> Summary {
        match &self.set {
            Set::Bloom(Bloom {
                params,
                layers,
                vacant,
            }) => {
                let numbered = layers.iter().zip(params.capacities()).enumerate();
                let parts = numbered.map(|(index, (layer, capacity))| {
                    let items = capacity
                        - if index + 1 == layers.len() {
                            *vacant
                        } else {
                            0
                        };
                    let bits = u64::from(layer.shape.sections) * WORDS as u64;
                    Part {
                        bytes: layer.shape.bytes(),
                        capacity,
                        bloom: Some((items, bits, params.layer_rate(index))),
                    }
                });
                Summary {
                    items: params.capacities().take(layers.len()).sum::<u64>() - vacant,
                    expansion: Some(params.expansion).filter(|&times| times > 0),
                    parts: parts.collect(),
                }
            }
            Set::Bitmap(bitmap) => {
                let sizes = self.arrays().map(|array| array.bytes().len() as u64);
                let parts = sizes.map(|bytes| Part {
                    bytes,
                    capacity: bytes * 8,
                    bloom: None,
                });
                Summary {
                    items: bitmap.count,
                    expansion: None,
                    parts: parts.collect(),
                }
            }
        }
    }

    pub fn try_clone(&self) -> Option<Self> {
        let set = match &self.set {
            Set::Bloom(bloom) => {
                let layers = bloom.layers.iter().map(|layer| {
                    Some(Layer {
                        array: layer.array.try_clone()?,
                        ..*layer
                    })
                });
                Set::Bloom(Bloom {
                    layers: layers.collect::<Option<_>>()?,
                    ..*bloom
                })
            }
            Set::Bitmap(bitmap) => {
                let segments = bitmap.segments.iter().map(Array::try_clone);
                Set::Bitmap(Bitmap {
                    segments: segments.collect::<Option<_>>()?,
                    ..*bitmap
                })
            }
        };
        Some(Self { set, ..*self })
    }

    pub fn relocate(&mut self, relocator: &mut impl Relocator) {
        match &mut self.set {
            Set::Bloom(bloom) => relocate_vec(&mut bloom.layers, relocator),
            Set::Bitmap(bitmap) => relocate_vec(&mut bitmap.segments, relocator),
        }
        self.arrays_mut()
            .for_each(|array| array.relocate(relocator));
    }
}
