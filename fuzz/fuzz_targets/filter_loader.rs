//! Any header is refused, or gives a filter that works and whose own dump loads again.
#![no_main]

use cacheguard::filter::{Blob, Filter, Limits, MemoryBudget, with_checksum};

/// Keeps each run quick. Larger claims still reach the check that refuses them.
const LIMITS: fn() -> Limits = || Limits::free(1 << 18);

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    // A fuzzer would never guess the checksum, which stands before all the range checks.
    let header = with_checksum(input.to_vec());
    // With no limit, a header that lacks its chunks must still reserve nothing.
    let alone = Filter::from_dump([&header].into_iter());
    assert!(alone.is_err() || alone.is_ok_and(|filter| filter.bytes() == 0));
    let Ok(mut filter) = Filter::from_header(&header, &mut MemoryBudget::new(&LIMITS)) else {
        return;
    };
    assert_eq!(filter.header(), header);
    for index in 0..=filter.chunk_count() {
        assert!(filter.load_chunk(index, input).is_err());
        if let Some(mut chunk) = filter.chunk(index) {
            filter.load_chunk(index, &chunk).expect("its own chunk");
            chunk.pop();
            assert!(filter.load_chunk(index, &chunk).is_err());
        }
    }

    let ids = Blob::new(b"0\n1\n512\n70000\n4294967295").expect("a small blob");
    let added = filter
        .add(ids.clone(), &mut MemoryBudget::new(&LIMITS))
        .expect("offsets");
    assert!(ids.take(added.new.len()).all(|id| filter.contains(id)));
    assert!(i64::try_from(filter.summary().capacity()).is_ok());

    let copy = Filter::from_dump(filter.dump()).expect("its own dump");
    assert!(copy.dump().eq(filter.dump()));
});
