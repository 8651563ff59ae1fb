//! What the filter's vector SipHash gains over the siphasher crate, in this process.

use std::hint::black_box;
use std::time::Instant;

use cacheguard::filter::HashKey;
use cacheguard::filter::kernel::{BATCH, Batch, Cpu, Job, Kernel, hash_one};

use crate::setup::Setup;
use crate::table::Table;
use crate::timing::medians;

const RUNS: usize = 101;
const ITEMS: usize = 1000 * BATCH;
const KEY: HashKey = *b"any sixteen byte";

/// The sum of the items' hashes.
struct SumOfHashes<'a>(&'a [Vec<u8>]);

impl Job for SumOfHashes<'_> {
    type Output = u64;

    #[inline(always)]
    fn run(self, kernel: impl Kernel) -> u64 {
        let (mut items, mut batch) = (self.0.iter().map(Vec::as_slice), Batch::default());
        let (mut hashes, mut sum) = ([0; BATCH], 0);
        while batch.refill(&mut items) > 0 {
            kernel.hash(black_box(KEY), &batch, &mut hashes);
            sum = hashes.into_iter().fold(sum, u64::wrapping_add);
        }
        sum
    }
}

fn timed(work: impl FnOnce() -> u64) -> (u64, f64) {
    let start = Instant::now();
    let sum = black_box(work());
    (sum, start.elapsed().as_secs_f64() * 1e9 / ITEMS as f64)
}

pub fn run(_: &Setup) {
    let table = Table::new("ns per hash", ["siphasher", "ours", "times its speed"]);
    for cpu in Cpu::all().filter(|cpu| !matches!(cpu, Cpu::Portable)) {
        for bytes in [8, 18, 36] {
            let items: Vec<Vec<u8>> = (0..ITEMS)
                .map(|id| format!("{id:0bytes$}").into())
                .collect();
            let [plain, vector] = medians(RUNS, |_| {
                let hashes = items.iter().map(|item| hash_one(black_box(KEY), item));
                let plain = timed(|| hashes.fold(0, u64::wrapping_add));
                let vector = timed(|| cpu.run(SumOfHashes(&items)));
                assert_eq!(plain.0, vector.0);
                [plain.1, vector.1]
            });
            let figures = [plain, vector, plain / vector].map(|figure| format!("{figure:.1}"));
            table.row(&format!("{}, items of {bytes} bytes", cpu.name()), figures);
        }
    }
}
