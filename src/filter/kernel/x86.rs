//! The AVX2 and AVX-512 kernels.

use std::arch::x86_64::*;

use bytemuck::{cast, cast_slice, pod_read_unaligned};

use super::siphash::Lanes;
use super::{BATCH, Batch, HashKey, Job, Kernel, Line};

/// Runs intrinsics that take no pointers, in a method of the kernel that they belong to.
macro_rules! simd {
    ($($code:tt)*) => {
        // SAFETY: a kernel's value comes only from its `detect`, so the CPU has its instructions,
        // and these touch no memory.
        unsafe { $($code)* }
    };
}

/// What the two kernels do alike, apart from the names of their instructions.
macro_rules! plain_lanes {
    ($vector:ty, $splat:ident, $add:ident, $xor:ident) => {
        type Vector = $vector;
        const WIDTH: usize = size_of::<$vector>() / size_of::<u64>();

        #[inline(always)]
        fn splat(self, word: u64) -> $vector {
            simd!($splat(word as i64))
        }

        #[inline(always)]
        fn load(self, words: &[u64]) -> $vector {
            pod_read_unaligned(cast_slice(&words[..Self::WIDTH]))
        }

        #[inline(always)]
        fn store(self, vector: $vector, words: &mut [u64]) {
            words[..Self::WIDTH].copy_from_slice(cast_slice(&[vector]));
        }

        #[inline(always)]
        fn add(self, a: $vector, b: $vector) -> $vector {
            simd!($add(a, b))
        }

        #[inline(always)]
        fn xor(self, a: $vector, b: $vector) -> $vector {
            simd!($xor(a, b))
        }
    };
}

#[inline(always)]
pub fn newlines(block: &[u8; 64]) -> u64 {
    let mut mask = 0;
    for (index, bytes) in cast::<_, [__m128i; 4]>(*block).into_iter().enumerate() {
        // SAFETY: every x86-64 CPU has SSE2, and these touch no memory.
        let found = unsafe { _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(b'\n' as i8))) };
        mask |= (found as u64) << (16 * index);
    }
    mask
}

#[derive(Clone, Copy, Debug)]
pub struct Avx2(());

impl Avx2 {
    pub fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2");
        present.then_some(Self(()))
    }

    pub fn run<J: Job>(self, job: J) -> J::Output {
        #[target_feature(enable = "avx2,bmi1,bmi2")]
        fn enabled<J: Job>(kernel: Avx2, job: J) -> J::Output {
            job.run(kernel)
        }
        // SAFETY: `detect` found these features.
        unsafe { enabled(self, job) }
    }

    /// The masks for the two halves of a line.
    #[inline(always)]
    fn masks(self, bits: u64) -> [__m256i; 2] {
        [self.half_mask(bits), self.half_mask(bits >> 32)]
    }

    #[inline(always)]
    fn half_mask(self, bits: u64) -> __m256i {
        simd! {
            let numbers = _mm256_cvtepu8_epi64(_mm_cvtsi32_si128(bits as i32));
            _mm256_sllv_epi64(self.splat(1), _mm256_and_si256(numbers, self.splat(63)))
        }
    }
}

impl Kernel for Avx2 {
    #[inline(always)]
    fn hash(self, key: HashKey, batch: &Batch, hashes: &mut [u64; BATCH]) {
        batch.hash_in_lanes(self, key, hashes);
    }

    #[inline(always)]
    fn test(self, line: &Line, bits: u64) -> bool {
        let ([a, b], [low, high]) = (cast::<_, [__m256i; 2]>(*line), self.masks(bits));
        simd!(_mm256_testc_si256(a, low) & _mm256_testc_si256(b, high) != 0)
    }

    #[inline(always)]
    fn set(self, line: &mut Line, bits: u64) -> bool {
        let present = self.test(line, bits);
        let ([a, b], [low, high]) = (cast::<_, [__m256i; 2]>(*line), self.masks(bits));
        *line = cast(simd!([_mm256_or_si256(a, low), _mm256_or_si256(b, high)]));
        present
    }
}

impl Lanes for Avx2 {
    plain_lanes!(
        __m256i,
        _mm256_set1_epi64x,
        _mm256_add_epi64,
        _mm256_xor_si256
    );

    #[inline(always)]
    fn rotate<const LEFT: i32>(self, a: __m256i) -> __m256i {
        // The compiler turns a rotation by whole bytes into one shuffle.
        let (left, right) = (self.splat(LEFT as u64), self.splat(64 - LEFT as u64));
        simd!(_mm256_or_si256(
            _mm256_sllv_epi64(a, left),
            _mm256_srlv_epi64(a, right)
        ))
    }

    #[inline(always)]
    fn if_greater(self, a: __m256i, b: __m256i, then: __m256i, otherwise: __m256i) -> __m256i {
        simd!(_mm256_blendv_epi8(
            otherwise,
            then,
            _mm256_cmpgt_epi64(a, b)
        ))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Avx512(());

impl Avx512 {
    pub fn detect() -> Option<Self> {
        // VBMI2 is not used. It marks the CPUs (Ice Lake, Zen 4 and later) on which 512-bit
        // instructions do not lower the clock for the rest of the server.
        let present =
            is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512vbmi2");
        Avx2::detect().and(present.then_some(Self(())))
    }

    pub fn run<J: Job>(self, job: J) -> J::Output {
        #[target_feature(enable = "avx512f,bmi1,bmi2")]
        fn enabled<J: Job>(kernel: Avx512, job: J) -> J::Output {
            job.run(kernel)
        }
        // SAFETY: `detect` found these features.
        unsafe { enabled(self, job) }
    }

    #[inline(always)]
    fn mask(self, bits: u64) -> __m512i {
        simd! {
            let numbers = _mm512_cvtepu8_epi64(_mm_cvtsi64_si128(bits as i64));
            // A rotation takes its count modulo 64.
            _mm512_rolv_epi64(self.splat(1), numbers)
        }
    }
}

impl Kernel for Avx512 {
    #[inline(always)]
    fn hash(self, key: HashKey, batch: &Batch, hashes: &mut [u64; BATCH]) {
        batch.hash_in_lanes(self, key, hashes);
    }

    #[inline(always)]
    fn test(self, line: &Line, bits: u64) -> bool {
        let (line, mask) = (cast(*line), self.mask(bits));
        simd!(_mm512_testn_epi64_mask(line, mask) == 0)
    }

    #[inline(always)]
    fn set(self, line: &mut Line, bits: u64) -> bool {
        let present = self.test(line, bits);
        let (before, mask) = (cast(*line), self.mask(bits));
        *line = cast(simd!(_mm512_or_si512(before, mask)));
        present
    }

    #[inline(always)]
    fn prefetches_each_batch(self) -> bool {
        true
    }
}

impl Lanes for Avx512 {
    plain_lanes!(
        __m512i,
        _mm512_set1_epi64,
        _mm512_add_epi64,
        _mm512_xor_si512
    );

    #[inline(always)]
    fn rotate<const LEFT: i32>(self, a: __m512i) -> __m512i {
        simd!(_mm512_rol_epi64::<LEFT>(a))
    }

    #[inline(always)]
    fn if_greater(self, a: __m512i, b: __m512i, then: __m512i, otherwise: __m512i) -> __m512i {
        simd!(_mm512_mask_blend_epi64(
            _mm512_cmpgt_epi64_mask(a, b),
            otherwise,
            then
        ))
    }
}
