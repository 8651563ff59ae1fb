//! SipHash-1-3 of several items at once, one in each lane of a vector.

// Only x86-64 has vector kernels so far.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

use siphasher::sip::SipHasher13;

use super::HashKey;

/// Items hashed together: two AVX-512 vectors.
pub const BATCH: usize = 16;

/// Whole words of the longest item hashed in a lane. A longer one would keep the others idle.
const MAX_WORDS: usize = 8;

/// With fewer items than this, idle lanes cost more than the busy ones save.
const MIN_ITEMS: usize = 4;

/// SipHash's initial state, from its specification.
const INITIAL: [&[u8; 8]; 4] = [b"somepseu", b"dorandom", b"lygenera", b"tedbytes"];

#[inline]
pub fn hash_one(key: HashKey, item: &[u8]) -> u64 {
    SipHasher13::new_with_key(&key).hash(item)
}

/// Arithmetic on vectors of 64-bit lanes.
pub trait Lanes: Copy {
    type Vector: Copy;
    const WIDTH: usize;

    fn splat(self, word: u64) -> Self::Vector;
    fn load(self, words: &[u64]) -> Self::Vector;
    fn store(self, vector: Self::Vector, words: &mut [u64]);
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn xor(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn rotate<const LEFT: i32>(self, a: Self::Vector) -> Self::Vector;
    /// `then` in the lanes where `a > b`, and `otherwise` in the rest. Both are small numbers.
    fn if_greater(
        self,
        a: Self::Vector,
        b: Self::Vector,
        then: Self::Vector,
        otherwise: Self::Vector,
    ) -> Self::Vector;
}

/// Up to [`BATCH`] items.
#[derive(Default)]
pub struct Batch<'a> {
    items: [&'a [u8]; BATCH],
    len: usize,
}

impl<'a> Batch<'a> {
    /// Replaces the items with the next ones, and gives their number.
    #[inline(always)]
    pub fn refill(&mut self, items: &mut impl Iterator<Item = &'a [u8]>) -> usize {
        let mut len = 0;
        while len < BATCH {
            let Some(item) = items.next() else { break };
            self.items[len] = item;
            len += 1;
        }
        self.len = len;
        len
    }

    pub fn hash_singly(&self, key: HashKey, hashes: &mut [u64; BATCH]) {
        for (hash, item) in hashes.iter_mut().zip(&self.items[..self.len]) {
            *hash = hash_one(key, item);
        }
    }

    #[inline(always)]
    pub fn hash_in_lanes<L: Lanes>(&self, cpu: L, key: HashKey, hashes: &mut [u64; BATCH]) {
        if self.len < MIN_ITEMS {
            return self.hash_singly(key, hashes);
        }
        // Row `w` holds word `w` of each item, so that a vector loads from adjacent words.
        let mut rows = [[0; BATCH]; MAX_WORDS];
        let (mut counts, mut tails) = ([0; BATCH], [0; BATCH]);
        let (mut shortest, mut longest) = (MAX_WORDS, 0);
        for (lane, item) in self.items[..self.len].iter().enumerate() {
            let words = item.as_chunks().0;
            if words.len() > MAX_WORDS {
                return self.hash_singly(key, hashes);
            }
            for (row, word) in rows.iter_mut().zip(words) {
                row[lane] = u64::from_le_bytes(*word);
            }
            counts[lane] = words.len() as u64;
            tails[lane] = last_word(item);
            shortest = shortest.min(words.len());
            longest = longest.max(words.len());
        }

        // One vector's rounds are a chain that leaves the CPU half idle, so two go side by side.
        for first in (0..BATCH).step_by(2 * L::WIDTH) {
            let mut pair = [
                (first, State::new(cpu, key)),
                (first + L::WIDTH, State::new(cpu, key)),
            ];
            for row in &rows[..shortest] {
                for (lane, state) in &mut pair {
                    state.absorb(cpu.load(&row[*lane..]));
                }
            }
            for (index, row) in rows[..longest].iter().enumerate().skip(shortest) {
                for (lane, state) in &mut pair {
                    let (before, index) = (state.v, cpu.splat(index as u64));
                    state.absorb(cpu.load(&row[*lane..]));
                    for (now, before) in state.v.iter_mut().zip(before) {
                        *now = cpu.if_greater(cpu.load(&counts[*lane..]), index, *now, before);
                    }
                }
            }
            for (lane, state) in &mut pair {
                state.absorb(cpu.load(&tails[*lane..]));
                state.v[2] = cpu.xor(state.v[2], cpu.splat(0xff));
            }
            for _ in 0..3 {
                for (_, state) in &mut pair {
                    state.round();
                }
            }
            for (
                lane,
                State {
                    v: [a, b, c, d], ..
                },
            ) in pair
            {
                cpu.store(cpu.xor(cpu.xor(a, b), cpu.xor(c, d)), &mut hashes[lane..]);
            }
        }
    }
}

/// The bytes after the last whole word, with the item's length in the top byte.
#[inline(always)]
fn last_word(item: &[u8]) -> u64 {
    let rest = item.len() % 8;
    let bytes = if let Some(last) = item.last_chunk() {
        u64::from_le_bytes(*last) >> 8 >> (56 - 8 * rest)
    } else if let (Some(first), Some(last)) = (item.first_chunk(), item.last_chunk()) {
        let (first, last) = (u32::from_le_bytes(*first), u32::from_le_bytes(*last));
        u64::from(first) | u64::from(last) << (8 * (rest - 4))
    } else {
        item.iter()
            .rfold(0, |word, &byte| word << 8 | u64::from(byte))
    };
    bytes | (item.len() as u64) << 56
}

struct State<L: Lanes> {
    cpu: L,
    v: [L::Vector; 4],
}

impl<L: Lanes> State<L> {
    #[inline(always)]
    fn new(cpu: L, key: HashKey) -> Self {
        let key = u128::from_le_bytes(key);
        let (k0, k1) = (key as u64, (key >> 64) as u64);
        let [a, b, c, d] = INITIAL.map(|text| u64::from_be_bytes(*text));
        let v = [
            cpu.splat(a ^ k0),
            cpu.splat(b ^ k1),
            cpu.splat(c ^ k0),
            cpu.splat(d ^ k1),
        ];
        Self { cpu, v }
    }

    #[inline(always)]
    fn round(&mut self) {
        let (cpu, [mut a, mut b, mut c, mut d]) = (self.cpu, self.v);
        a = cpu.add(a, b);
        c = cpu.add(c, d);
        b = cpu.xor(cpu.rotate::<13>(b), a);
        d = cpu.xor(cpu.rotate::<16>(d), c);
        a = cpu.add(cpu.rotate::<32>(a), d);
        c = cpu.add(c, b);
        b = cpu.xor(cpu.rotate::<17>(b), c);
        d = cpu.xor(cpu.rotate::<21>(d), a);
        self.v = [a, b, cpu.rotate::<32>(c), d];
    }

    #[inline(always)]
    fn absorb(&mut self, word: L::Vector) {
        self.v[3] = self.cpu.xor(self.v[3], word);
        self.round();
        self.v[0] = self.cpu.xor(self.v[0], word);
    }
}

#[cfg(test)]
mod tests {
    use std::array::from_fn;

    use super::*;

    /// AVX-512's width in plain arithmetic, so that a CPU without it still tests that layout.
    #[derive(Clone, Copy)]
    struct EightLanes;

    type Vector = [u64; 8];

    impl Lanes for EightLanes {
        type Vector = Vector;
        const WIDTH: usize = 8;

        fn splat(self, word: u64) -> Vector {
            [word; 8]
        }

        fn load(self, words: &[u64]) -> Vector {
            from_fn(|lane| words[lane])
        }

        fn store(self, vector: Vector, words: &mut [u64]) {
            words[..8].copy_from_slice(&vector);
        }

        fn add(self, a: Vector, b: Vector) -> Vector {
            from_fn(|lane| a[lane].wrapping_add(b[lane]))
        }

        fn xor(self, a: Vector, b: Vector) -> Vector {
            from_fn(|lane| a[lane] ^ b[lane])
        }

        fn rotate<const LEFT: i32>(self, a: Vector) -> Vector {
            a.map(|word| word.rotate_left(LEFT as u32))
        }

        fn if_greater(self, a: Vector, b: Vector, then: Vector, otherwise: Vector) -> Vector {
            from_fn(|lane| if a[lane] > b[lane] { then } else { otherwise }[lane])
        }
    }

    #[test]
    fn eight_lanes_hash_as_siphasher_does() {
        let mut rng = fastrand::Rng::with_seed(5);
        let bytes: [u8; 200] = from_fn(|_| rng.u8(..));
        for round in 0..1000 {
            let key = rng.u128(..).to_le_bytes();
            let mut items = (0..round % (BATCH + 1)).map(|at| &bytes[at..][..rng.usize(..72)]);
            let (mut batch, mut ours, mut theirs) = (Batch::default(), [0; BATCH], [0; BATCH]);
            let len = batch.refill(&mut items);
            batch.hash_in_lanes(EightLanes, key, &mut ours);
            batch.hash_singly(key, &mut theirs);
            assert_eq!(ours[..len], theirs[..len]);
        }
    }
}
