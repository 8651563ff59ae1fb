use super::*;
use crate::engine::tags::SweepStep;

/// The worst that the invalidations after a value was stored have made of it. The index may take
/// it to be stale since an earlier call than that, but never since a later one.
fn assert_agrees(set: &TagSet, expected: Validity) {
    match (set.validity(), expected) {
        (Validity::StaleSince(at), Validity::StaleSince(latest)) => assert!(at <= latest),
        (found, expected) => assert_eq!(found, expected),
    }
}

#[test]
fn validity_is_right_at_every_stage_of_a_sweep_and_nothing_is_left() {
    const NAMES: [&[u8]; 4] = [b"a", b"b", b"", b"\xff"];
    for seed in 0..30 {
        let (mut rng, index) = (fastrand::Rng::with_seed(seed), Rc::new(Index::default()));
        let mut values: Vec<(TagSet, Validity)> = Vec::new();
        for now in 0..400 {
            match rng.u8(..10) {
                0..4 => {
                    for _ in 0..rng.usize(1..60) {
                        let names = NAMES.into_iter().filter(|_| rng.bool());
                        let key = KeyRef { db: 0, name: b"k" };
                        let set = index.add(key, names, Validity::Valid, None);
                        values.push((set, Validity::Valid));
                    }
                }
                4 => values.retain(|_| rng.u8(..4) > 0),
                5 | 6 => {
                    let (name, since) = (NAMES[rng.usize(..4)], rng.bool().then_some(now));
                    index.invalidate(name, since);
                    for (set, expected) in &mut values {
                        if set.names().any(|own| own == name) {
                            let effect = since.map_or(Validity::Invalid, Validity::StaleSince);
                            *expected = expected.and(effect);
                        }
                    }
                }
                _ => drop(index.sweep_step(now, false)),
            }
            (values.iter()).for_each(|(set, expected)| assert_agrees(set, *expected));
        }
        while let Some(SweepStep::Marked) = index.sweep_step(0, false) {}
        for (set, expected) in &values {
            assert_agrees(set, *expected);
            let queued = index
                .tables
                .borrow()
                .to_remove
                .contains_key(&set.entry.number);
            assert_eq!(queued, *expected != Validity::Valid);
        }
        values.clear();
        while index.sweep_step(0, false).is_some() {}
        assert_eq!((index.values(), index.records()), (0, 0));
    }
}

#[test]
fn values_that_go_together_leave_their_tags_in_slices_and_are_not_swept() {
    let (index, key) = (Rc::new(Index::default()), KeyRef { db: 0, name: b"k" });
    let add = |_| index.add(key, [&b"a"[..]].into_iter(), Validity::Valid, None);
    drop(Vec::from_iter((0..5000).map(add)));
    assert_eq!(index.values(), 0);
    assert_eq!(index.tables.borrow().members.len(), 5000 - UNLINKED_AT_ONCE);
    index.invalidate(b"a", None);
    let steps = std::iter::from_fn(|| index.sweep_step(0, true));
    assert!(
        steps
            .map(|step| assert!(matches!(step, SweepStep::Marked)))
            .count()
            > 100
    );
    assert_eq!(index.records(), 0);
}
