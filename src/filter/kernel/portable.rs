//! The kernel for any CPU, and the definition of what the others must do.

use super::{BATCH, Batch, HashKey, Kernel, Line};

#[derive(Clone, Copy)]
pub struct Portable;

#[inline(always)]
fn mask(bits: u64, word: usize) -> u64 {
    (1u64 << ((bits >> (8 * word)) % 64)).to_le()
}

impl Kernel for Portable {
    #[inline(always)]
    fn hash(self, key: HashKey, batch: &Batch, hashes: &mut [u64; BATCH]) {
        batch.hash_singly(key, hashes);
    }

    #[inline(always)]
    fn test(self, line: &Line, bits: u64) -> bool {
        let mut missing = 0;
        for (index, word) in line.iter().enumerate() {
            missing |= mask(bits, index) & !word;
        }
        missing == 0
    }

    #[inline(always)]
    fn set(self, line: &mut Line, bits: u64) -> bool {
        let present = self.test(line, bits);
        for (index, word) in line.iter_mut().enumerate() {
            *word |= mask(bits, index);
        }
        present
    }
}
