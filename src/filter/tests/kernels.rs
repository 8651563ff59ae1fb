use siphasher::sip::SipHasher13;

use super::super::array::Array;
use super::super::bloom::Bloom;
use super::super::kernel::{BATCH, Batch, Cpu, Job, Kernel};
use super::*;

fn random_items(rng: &mut fastrand::Rng, count: usize, longest: usize) -> Vec<Vec<u8>> {
    (0..count)
        .map(|_| (0..rng.usize(..=longest)).map(|_| rng.u8(..)).collect())
        .collect()
}

struct Hash<'a>(HashKey, &'a Batch<'a>);

impl Job for Hash<'_> {
    type Output = [u64; BATCH];

    fn run(self, kernel: impl Kernel) -> Self::Output {
        let mut hashes = [0; BATCH];
        kernel.hash(self.0, self.1, &mut hashes);
        hashes
    }
}

#[test]
fn every_kernel_hashes_as_siphasher_does() {
    let mut rng = fastrand::Rng::with_seed(3);
    let mut batch;
    for round in 0..3000 {
        let key = rng.u128(..).to_le_bytes();
        let items = random_items(&mut rng, round % (BATCH + 1), round % 90);
        batch = Batch::default();
        batch.refill(&mut items.iter().map(Vec::as_slice));
        let expected: Vec<u64> = items
            .iter()
            .map(|item| SipHasher13::new_with_key(&key).hash(item))
            .collect();
        for cpu in Cpu::all() {
            assert_eq!(
                cpu.run(Hash(key, &batch))[..items.len()],
                expected,
                "{cpu:?}"
            );
        }
    }
}

#[test]
fn every_kernel_sets_the_same_bits_and_gives_the_same_answers() {
    let items = random_items(&mut fastrand::Rng::with_seed(4), 20_000, 40);
    let items = items.iter().map(Vec::as_slice);
    for rate in [0.2, 1e-3, 1e-9] {
        let run = |cpu| {
            let budget = &mut MemoryBudget::unlimited();
            let (mut bloom, mut answers) =
                (Bloom::new(params(rate, 500, 2), budget).unwrap(), vec![]);
            bloom
                .add_each(cpu, items.clone().take(9_999), budget, &mut answers)
                .unwrap();
            bloom.contains_each(cpu, items.clone(), &mut answers);
            assert!(
                items
                    .clone()
                    .map(|item| bloom.contains(item))
                    .eq(answers[9_999..].to_vec())
            );
            let bits: Vec<_> = bloom
                .layers
                .iter()
                .map(|l| l.array.bytes().to_vec())
                .collect();
            (answers, bits)
        };
        let portable = run(Cpu::Portable);
        assert!(Cpu::all().all(|cpu| run(cpu) == portable), "at {rate}");
    }
}

#[test]
fn a_batch_equals_its_items_added_one_by_one() {
    let [mut batched, mut single] = [(); 2].map(|()| reserve(params(0.1, 5, 2)));
    let one_by_one: Vec<bool> = (0..999)
        .map(|id| add(&mut single, id..id + 1).new[0])
        .collect();
    assert_eq!(add(&mut batched, 0..999).new, one_by_one);
    assert!(same(&batched, &single));
}

#[test]
fn a_blob_is_split_at_newlines_and_nowhere_else() {
    let mut rng = fastrand::Rng::with_seed(5);
    for len in 0..600 {
        let alphabet = &b"\na\r\0\x8abcdefghijklmnopqrstuvwxyz"[..rng.usize(1..30)];
        let blob: Vec<u8> = (0..len).map(|_| *rng.choice(alphabet).unwrap()).collect();
        let expected = blob.split_inclusive(|&byte| byte == b'\n');
        let expected = expected.map(|line| line.strip_suffix(b"\n").unwrap_or(line));
        assert!(
            Blob::new(&blob).unwrap().eq(expected),
            "{}",
            blob.escape_ascii()
        );
    }
}

#[test]
fn a_blob_past_a_limit_is_refused() {
    let mut blob = vec![b'\n'; Blob::MAX_ITEMS];
    assert!(Blob::new(&blob).is_some());
    blob.push(b'a');
    assert!(Blob::new(&blob).is_none());
    assert!(Blob::new(&vec![0; Blob::MAX_BYTES + 1]).is_none());
}

#[test]
fn lines_stay_aligned_and_intact_when_their_memory_moves() {
    struct Elsewhere(Vec<Vec<u8>>);
    impl Relocator for Elsewhere {
        fn relocate<T>(&mut self, allocation: Box<[T]>) -> Box<[T]> {
            self.0.push(vec![0; size_of_val(&*allocation)]);
            let mut moved = Vec::with_capacity(allocation.len());
            moved.extend(allocation);
            moved.into()
        }
    }
    let (mut array, mut relocator) = (Array::aligned(3).unwrap(), Elsewhere(vec![]));
    let content: Vec<u8> = (0..192).collect();
    array.bytes_mut().copy_from_slice(&content);
    for _ in 0..50 {
        array.relocate(&mut relocator);
        assert_eq!(
            (array.bytes().as_ptr().addr() % 64, array.bytes()),
            (0, &content[..])
        );
    }
}
