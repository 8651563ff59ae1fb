//! The first piece of a dump: all of a filter but its bits. Numbers are little-endian.

use std::num::NonZeroU64;

use super::array::{Array, LINE_BYTES};
use super::bitmap::{self, Bitmap};
use super::bloom::{Bloom, Params};

use super::dump::LoadError;
use super::generation::{Generation, Health, Set};
use super::kernel::hash_one;
use super::layer::Layer;
use super::list::{Filter, FilterId};
use super::sizing::{MAX_SECTIONS, Shape};

const MAGIC: [u8; 4] = *b"CGBF";

/// Version 2 adds a byte of flags to each generation. It is written only if a flag is set, so that
/// a module that knows only version 1 can still read every other filter.
const WITHOUT_FLAGS: u8 = 1;
const WITH_FLAGS: u8 = 2;

const FROM_SNAPSHOT: u8 = 1;
const ONLY_OFFSETS: u8 = 2;

const BLOOM: u8 = 0;
const BITMAP: u8 = 1;

/// Two bitmaps with every segment take 2,200 bytes; anything much longer is not worth hashing.
const MAX_BYTES: usize = 4096;

/// Appends the checksum that ends a header.
pub fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(hash_one([0; 16], &bytes).to_le_bytes());
    bytes
}

pub fn write(filter: &Filter) -> Vec<u8> {
    write_with(filter, FROM_SNAPSHOT | ONLY_OFFSETS)
}

/// The header as it would be if the filter had not come from a snapshot.
pub fn write_unmarked(filter: &Filter) -> Vec<u8> {
    write_with(filter, ONLY_OFFSETS)
}

fn write_with(filter: &Filter, kept_flags: u8) -> Vec<u8> {
    let flags = |generation: &Generation| {
        let from_snapshot = u8::from(generation.from_snapshot) * FROM_SNAPSHOT;
        let only_offsets = u8::from(generation.only_offsets) * ONLY_OFFSETS;
        (from_snapshot | only_offsets) & kept_flags
    };
    let flagged = filter
        .generations()
        .any(|generation| flags(generation) != 0);
    let version = if flagged { WITH_FLAGS } else { WITHOUT_FLAGS };
    let mut out = MAGIC.to_vec();
    out.extend([version, filter.committed.into()]);
    out.extend(filter.token.map_or(0, NonZeroU64::get).to_le_bytes());
    out.push(filter.generations().count() as u8);
    for generation in filter.generations() {
        let count = match &generation.set {
            Set::Bloom(bloom) => bloom.vacant,
            Set::Bitmap(bitmap) => bitmap.count,
        };
        out.push(generation.health as u8);
        out.extend(flagged.then(|| flags(generation)));
        out.extend(count.to_le_bytes());
        write_layout(&generation.set, &mut out);
    }
    with_checksum(out)
}

/// A hash of the build's token and the layout of the bits. Only growth and builds change it.
pub fn layout_digest(filter: &Filter) -> u64 {
    let mut out = filter
        .token
        .map_or(0, NonZeroU64::get)
        .to_le_bytes()
        .to_vec();
    for generation in filter.generations() {
        write_layout(&generation.set, &mut out);
    }
    hash_one([0; 16], &out)
}

fn write_layout(set: &Set, out: &mut Vec<u8>) {
    match set {
        Set::Bloom(Bloom { params, layers, .. }) => {
            out.push(BLOOM);
            out.extend(params.rate.to_le_bytes());
            out.extend(params.capacity.to_le_bytes());
            out.extend(params.expansion.to_le_bytes());
            out.extend(params.key);
            out.extend((layers.len() as u16).to_le_bytes());
            for layer in layers {
                out.push(layer.shape.sections);
                out.extend(layer.shape.lines.to_le_bytes());
            }
        }
        Set::Bitmap(bitmap) => {
            out.push(BITMAP);
            out.extend((bitmap.used().count() as u16).to_le_bytes());
            out.extend(
                bitmap
                    .used()
                    .flat_map(|(number, _)| (number as u16).to_le_bytes()),
            );
        }
    }
}

/// A header that has been checked. Nothing is allocated for its bits yet.
pub struct Header {
    committed: bool,
    token: Option<NonZeroU64>,
    /// Each one's health, flags and layout.
    generations: Vec<(Health, u8, Layout)>,
}

enum Layout {
    Bloom {
        params: Params,
        shapes: Vec<Shape>,
        vacant: u64,
    },
    Bitmap {
        segments: Vec<usize>,
        count: u64,
    },
}

impl Layout {
    fn lines(&self) -> u64 {
        match self {
            Self::Bloom { shapes, .. } => shapes.iter().map(|shape| shape.total_lines()).sum(),
            Self::Bitmap { segments, .. } => {
                segments.iter().map(|&n| bitmap::segment_lines(n)).sum()
            }
        }
    }

    fn allocate(self) -> Option<Set> {
        Some(match self {
            Self::Bloom {
                params,
                shapes,
                vacant,
            } => {
                let mut layers = Vec::with_capacity(shapes.len());
                for shape in shapes {
                    layers.push(Layer {
                        shape,
                        array: Array::aligned(shape.total_lines())?,
                    });
                }
                Set::Bloom(Bloom {
                    params,
                    layers,
                    vacant,
                })
            }
            Self::Bitmap { segments, count } => {
                let mut bitmap = Bitmap {
                    segments: Vec::new(),
                    count,
                };
                for number in segments.into_iter().rev() {
                    bitmap.install(number, Array::packed(bitmap::segment_lines(number))?);
                }
                Set::Bitmap(bitmap)
            }
        })
    }
}

impl Header {
    pub fn parse(bytes: &[u8]) -> Result<Self, LoadError> {
        let body = checked_body(bytes).ok_or(LoadError::BadData)?;
        match *body {
            [version, ..] if version > WITH_FLAGS => Err(LoadError::NewerFormat(version)),
            _ => parse(body).ok_or(LoadError::BadData),
        }
    }

    /// The bytes of bits that it describes.
    pub fn bytes(&self) -> u64 {
        let lines = self.generations.iter().map(|(.., layout)| layout.lines());
        lines.sum::<u64>() * LINE_BYTES
    }

    /// The filter that it describes, with no bit set.
    pub fn allocate(self) -> Option<Filter> {
        let mut generations = Vec::new();
        for (health, flags, layout) in self.generations {
            generations.push(Generation {
                set: layout.allocate()?,
                health,
                from_snapshot: flags & FROM_SNAPSHOT != 0,
                only_offsets: flags & ONLY_OFFSETS != 0,
            });
        }
        let mut generations = generations.into_iter();
        Some(Filter {
            id: FilterId::next(),
            failovers_seen: 0,
            current: generations.next()?,
            next: generations.next().map(Box::new),
            token: self.token,
            committed: self.committed,
            missing: None,
        })
    }
}

/// What lies between the magic bytes and the checksum, if both are right.
fn checked_body(bytes: &[u8]) -> Option<&[u8]> {
    let (body, _) = bytes.split_last_chunk::<8>()?;
    require(bytes.len() <= MAX_BYTES && with_checksum(body.to_vec()) == bytes)?;
    body.strip_prefix(&MAGIC)
}

fn parse(body: &[u8]) -> Option<Header> {
    let mut reader = Reader(body);
    let flagged = reader.byte().filter(|&version| version >= WITHOUT_FLAGS)? == WITH_FLAGS;
    let committed = reader.byte().filter(|&flag| flag <= 1)? == 1;
    let token = NonZeroU64::new(u64::from_le_bytes(reader.take()?));
    let count = reader.byte()?;
    require(match count {
        1 => !(committed && token.is_some()),
        2 => token.is_some(),
        _ => false,
    })?;
    let generations: Vec<_> = (0..count)
        .map(|_| reader.generation(flagged))
        .collect::<Option<_>>()?;
    require(flagged == generations.iter().any(|&(_, flags, _)| flags != 0))?;
    reader.0.is_empty().then_some(Header {
        committed,
        token,
        generations,
    })
}

fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*taken)
    }

    fn byte(&mut self) -> Option<u8> {
        self.take().map(u8::from_le_bytes)
    }

    /// A count, and then that many of something.
    fn list<T>(&mut self, one: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        (0..u16::from_le_bytes(self.take()?))
            .map(|_| one(self))
            .collect()
    }

    fn generation(&mut self, flagged: bool) -> Option<(Health, u8, Layout)> {
        let healths = [Health::Complete, Health::RefusedId, Health::LostId];
        let health = *healths.get(usize::from(self.byte()?))?;
        let flags = if flagged { self.byte()? } else { 0 };
        let count = u64::from_le_bytes(self.take()?);
        let (layout, valid_flags) = match self.byte()? {
            BLOOM => (self.bloom(count)?, FROM_SNAPSHOT),
            BITMAP => (self.bitmap(count)?, FROM_SNAPSHOT | ONLY_OFFSETS),
            _ => return None,
        };
        (flags & !valid_flags == 0).then_some((health, flags, layout))
    }

    fn bloom(&mut self, vacant: u64) -> Option<Layout> {
        let params = Params {
            rate: f64::from_le_bytes(self.take()?),
            capacity: u64::from_le_bytes(self.take()?),
            expansion: u16::from_le_bytes(self.take()?),
            key: self.take()?,
        };
        require(params.in_range())?;
        let shapes = self.list(|reader| {
            let (sections, lines) = (reader.byte()?, u32::from_le_bytes(reader.take()?));
            require((1..=MAX_SECTIONS).contains(&sections) && lines > 0)?;
            Some(Shape { sections, lines })
        })?;
        require(vacant <= params.capacities().nth(shapes.len().checked_sub(1)?)?)?;
        // Sizing gives an item at least four bits, and a section at most a line for each item it
        // allows for. So a few bytes of header cannot claim a huge layer for a small filter.
        let plausible = |(shape, capacity): (&Shape, u64)| {
            capacity <= shape.bytes() * 2 && u64::from(shape.lines) <= capacity * 4
        };
        require(shapes.iter().zip(params.capacities()).all(plausible))?;
        Some(Layout::Bloom {
            params,
            shapes,
            vacant,
        })
    }

    fn bitmap(&mut self, count: u64) -> Option<Layout> {
        let segments = self.list(|reader| Some(usize::from(u16::from_le_bytes(reader.take()?))))?;
        require(segments.is_sorted_by(|a, b| a < b))?;
        require(segments.last().is_none_or(|&last| last < bitmap::SEGMENTS))?;
        require(count <= 1 << u32::BITS)?;
        Some(Layout::Bitmap { segments, count })
    }
}
