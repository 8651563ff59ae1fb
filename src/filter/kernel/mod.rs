//! The few operations that differ by instruction set, and the choice among them at run time.
//!
//! Code that is generic over a [`Kernel`] is inlined into [`Cpu::run`], where the instructions
//! are enabled. Hence the `#[inline(always)]`, and loops where a closure would read better.

mod portable;
mod siphash;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use portable::Portable;
pub use siphash::{BATCH, Batch, hash_one};

use super::array::Line;
use super::bloom::HashKey;

/// An instruction set. Having a value of the type proves that this CPU runs it.
pub trait Kernel: Copy {
    /// SipHash-1-3 of each item. What follows the batch's last item is unspecified.
    fn hash(self, key: HashKey, batch: &Batch, hashes: &mut [u64; BATCH]);

    /// Whether the line has all eight bits: in word `w`, the one that byte `w` of `bits` names.
    fn test(self, line: &Line, bits: u64) -> bool;

    /// Sets those bits, and says whether they were all set before.
    fn set(self, line: &mut Line, bits: u64) -> bool;

    /// Whether to prefetch a batch's lines as soon as it is hashed, or many batches' back to back.
    ///
    /// In a large filter each line needs a walk of the page tables. On Zen 3 walks overlap only
    /// with those that start close by: spread among the hashing, they take twice as long. On Zen 4
    /// a long run of them stalls the core, and a batch at a time makes a bulk command 15% faster.
    #[inline(always)]
    fn prefetches_each_batch(self) -> bool {
        false
    }
}

/// Work to be compiled once for each kernel.
pub trait Job {
    type Output;

    fn run(self, kernel: impl Kernel) -> Self::Output;
}

#[derive(Clone, Copy, Debug)]
pub enum Cpu {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512),
}

impl Cpu {
    /// The kernels that this CPU runs, fastest first.
    pub fn all() -> impl Iterator<Item = Self> {
        [
            #[cfg(target_arch = "x86_64")]
            x86::Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            x86::Avx2::detect().map(Self::Avx2),
            Some(Self::Portable),
        ]
        .into_iter()
        .flatten()
    }

    pub fn best() -> Self {
        Self::all().next().unwrap_or(Self::Portable)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => "AVX2",
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => "AVX-512",
        }
    }

    pub fn run<J: Job>(self, job: J) -> J::Output {
        match self {
            Self::Portable => job.run(Portable),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(kernel) => kernel.run(job),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(kernel) => kernel.run(job),
        }
    }
}

/// Starts loading a line that will be needed soon.
#[inline(always)]
pub fn prefetch(line: &Line) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has SSE, and a prefetch changes nothing that a program can see.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(line.as_ptr().cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: every AArch64 CPU has PRFM, which changes nothing that a program can see.
    unsafe {
        std::arch::asm!(
            "prfm pldl1keep, [{}]",
            in(reg) line.as_ptr(),
            options(nostack, readonly, preserves_flags),
        );
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let _ = line;
}

/// A set bit for each newline, the first byte's lowest.
#[inline(always)]
pub fn newlines(block: &[u8; 64]) -> u64 {
    #[cfg(target_arch = "x86_64")]
    return x86::newlines(block);
    #[cfg(not(target_arch = "x86_64"))]
    block
        .iter()
        .rfold(0, |mask, &byte| mask << 1 | u64::from(byte == b'\n'))
}
