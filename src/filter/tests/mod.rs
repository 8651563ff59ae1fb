mod accuracy;
mod dumps;
mod generations;
mod kernels;

use std::num::NonZeroU64;
use std::ops::Range;

use super::*;

const TOKEN: NonZeroU64 = NonZeroU64::new(7).unwrap();

fn params(rate: f64, capacity: u64, expansion: u16) -> Params {
    Params {
        rate,
        capacity,
        expansion,
        key: *b"a fixed hash key",
    }
}

fn reserve(params: Params) -> Filter {
    Filter::reserve(params, &mut MemoryBudget::unlimited()).unwrap()
}

fn bloom(capacity: u64) -> Kind {
    Kind::Bloom(params(1e-6, capacity, 2))
}

/// The ids in decimal, one a line.
fn lines(ids: Range<u64>) -> Vec<u8> {
    ids.flat_map(|id| format!("{id}\n").into_bytes()).collect()
}

fn add_within(filter: &mut Filter, ids: Range<u64>, budget: &mut MemoryBudget) -> Added {
    filter.add(Blob::new(&lines(ids)).unwrap(), budget).unwrap()
}

fn add(filter: &mut Filter, ids: Range<u64>) -> Added {
    add_within(filter, ids, &mut MemoryBudget::unlimited())
}

fn has_all(filter: &Filter, ids: Range<u64>) -> bool {
    !filter
        .contains_each(Blob::new(&lines(ids)).unwrap())
        .contains(&false)
}

fn committed(kind: Kind, ids: Range<u64>) -> Filter {
    let mut filter = Filter::first_build(kind, TOKEN, &mut MemoryBudget::unlimited()).unwrap();
    add(&mut filter, ids);
    drop(filter.commit(TOKEN).unwrap());
    filter
}

fn begin(filter: &mut Filter, kind: Kind) {
    drop(
        filter
            .begin(kind, TOKEN, &mut MemoryBudget::unlimited())
            .unwrap(),
    );
}

fn is_unusable(filter: &Filter) -> bool {
    matches!(filter.membership(b"123456789"), Membership::Unknown(_))
}

fn same(a: &Filter, b: &Filter) -> bool {
    a.dump().eq(b.dump())
}
