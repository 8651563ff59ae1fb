//! The zeroed memory that holds a layer's or a bitmap segment's bits.
//!
//! It asks for no huge pages. They would speed up look-ups, but mapping one can stall a command.

use std::hint::black_box;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering};

use bytemuck::allocation::try_zeroed_slice_box;

/// One cache line. Its words are kept little-endian, so its bytes are the same on every CPU.
pub type Line = [u64; WORDS];

pub const WORDS: usize = 8;
pub const LINE_BYTES: u64 = size_of::<Line>() as u64;

pub const PAGE_BYTES: usize = 4096;

/// Atomic, since large filters are freed on other threads.
static ALL_BYTES: AtomicUsize = AtomicUsize::new(0);

/// What the bits of all the filters in this process take.
pub fn all_filters_bytes() -> usize {
    ALL_BYTES.load(Ordering::Relaxed)
}

/// Writes to a line, without changing it and without a separate read.
pub fn rewrite(line: &mut Line) {
    // SAFETY: the byte is ours alone while the line is borrowed, and needs no alignment.
    let byte = unsafe { AtomicU8::from_ptr(line.as_mut_ptr().cast()) };
    // Seeing the zero, the compiler would turn this into a read.
    byte.fetch_or(black_box(0), Ordering::Relaxed);
}

/// Moves allocations to less fragmented memory.
pub trait Relocator {
    /// Gives back the same content, perhaps at another address.
    fn relocate<T>(&mut self, allocation: Box<[T]>) -> Box<[T]>;
}

/// Runs `relocator` over a vector's buffer.
pub fn relocate_vec<T>(vector: &mut Vec<T>, relocator: &mut impl Relocator) {
    *vector = relocator.relocate(std::mem::take(vector).into()).into();
}

/// A run of lines. The default one is empty and owns no memory.
#[derive(Default)]
pub struct Array {
    words: Box<[u64]>,
    /// Words skipped to reach a cache-line boundary: the server's allocator only promises 8 bytes.
    start: u8,
    /// Words allocated beyond the lines, so that there is a boundary to reach.
    spare: u8,
}

impl Array {
    /// Zeroed lines that start on a cache-line boundary, or `None` if there is no such memory.
    pub fn aligned(lines: u64) -> Option<Self> {
        Self::zeroed(lines, WORDS as u8 - 1)
    }

    /// Zeroed lines with nothing spare, so that a power of two fills its allocator's size class.
    pub fn packed(lines: u64) -> Option<Self> {
        Self::zeroed(lines, 0)
    }

    /// Asks for zeroed memory rather than clearing it, so a large array is mapped as it is used.
    fn zeroed(lines: u64, spare: u8) -> Option<Self> {
        let words = usize::try_from(lines).ok()?.checked_mul(WORDS)?;
        let words = try_zeroed_slice_box(words.checked_add(spare.into())?).ok()?;
        let start = boundary(&words, spare);
        ALL_BYTES.fetch_add(size_of_val(&*words), Ordering::Relaxed);
        Some(Self {
            words,
            start,
            spare,
        })
    }

    pub fn try_clone(&self) -> Option<Self> {
        let mut copy = Self::zeroed(self.lines().len() as u64, self.spare)?;
        copy.merge(0, self.bytes());
        Some(copy)
    }

    /// Sets the bits that are set in `bits`, from byte `start` on. Empty pages are left unmapped.
    pub fn merge(&mut self, start: usize, bits: &[u8]) {
        const EMPTY_PAGE: [u8; PAGE_BYTES] = [0; _];
        let ours = self.bytes_mut()[start..].chunks_mut(EMPTY_PAGE.len());
        for (ours, theirs) in ours.zip(bits.chunks(EMPTY_PAGE.len())) {
            if theirs != EMPTY_PAGE {
                ours.iter_mut()
                    .zip(theirs)
                    .for_each(|(ours, theirs)| *ours |= theirs);
            }
        }
    }

    #[inline(always)]
    fn span(&self) -> std::ops::Range<usize> {
        self.start.into()..self.words.len() - usize::from(self.spare - self.start)
    }

    #[inline(always)]
    pub fn lines(&self) -> &[Line] {
        self.words[self.span()].as_chunks().0
    }

    #[inline(always)]
    pub fn lines_mut(&mut self) -> &mut [Line] {
        let span = self.span();
        self.words[span].as_chunks_mut().0
    }

    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self.lines())
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(self.lines_mut())
    }

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    pub fn allocated_bytes(&self) -> usize {
        size_of_val(&*self.words)
    }

    pub fn relocate(&mut self, relocator: &mut impl Relocator) {
        let span = self.span();
        self.words = relocator.relocate(std::mem::take(&mut self.words));
        self.start = boundary(&self.words, self.spare);
        if usize::from(self.start) != span.start {
            self.words.copy_within(span, self.start.into());
        }
    }
}

impl Drop for Array {
    fn drop(&mut self) {
        ALL_BYTES.fetch_sub(self.allocated_bytes(), Ordering::Relaxed);
    }
}

/// How many words lie before the first cache-line boundary, at most `spare`.
fn boundary(words: &[u64], spare: u8) -> u8 {
    let bytes = words.as_ptr().addr().wrapping_neg() % size_of::<Line>();
    spare.min((bytes / size_of::<u64>()) as u8)
}
