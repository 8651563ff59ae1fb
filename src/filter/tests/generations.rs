use super::*;

const NO_MEMORY: fn() -> Limits = || Limits::free(0);

#[test]
fn only_a_committed_list_rejects() {
    assert!(is_unusable(&reserve(params(0.01, 10, 2))));
    for kind in [bloom(10), Kind::Bitmap] {
        let mut list = Filter::first_build(kind, TOKEN, &mut MemoryBudget::unlimited()).unwrap();
        add(&mut list, 0..100);
        assert!(is_unusable(&list) && has_all(&list, 0..100));
        assert_eq!(list.commit(NonZeroU64::MAX).err(), Some(CommitError::Lost));
        drop(list.commit(TOKEN).unwrap());
        assert_eq!(
            [list.membership(b"99"), list.membership(b"100")],
            [Membership::Present, Membership::Absent]
        );
        assert_eq!(list.commit(TOKEN).err(), Some(CommitError::Lost));
    }
}

#[test]
fn a_rebuild_keeps_ids_added_meanwhile_and_forgets_the_rest() {
    for (old, new) in [(bloom(10), Kind::Bitmap), (Kind::Bitmap, bloom(10))] {
        let mut list = committed(old, 0..10);
        begin(&mut list, new);
        assert_eq!(add(&mut list, 9..11).new, [false, true]);
        assert!(has_all(&list, 0..11) && !is_unusable(&list));
        assert!(list.commit(TOKEN).unwrap().bytes() > 0);
        assert!(has_all(&list, 9..11));
        assert_eq!(list.membership(b"0"), Membership::Absent);
    }
}

#[test]
fn an_aborted_rebuild_leaves_the_old_list_with_the_new_ids() {
    let mut list = committed(bloom(10), 0..10);
    begin(&mut list, bloom(10));
    add(&mut list, 10..20);
    assert!(list.abort_rebuild().is_some() && list.abort_rebuild().is_none());
    assert!(has_all(&list, 0..20) && !is_unusable(&list));
    assert_eq!(list.commit(TOKEN).err(), Some(CommitError::Lost));
}

#[test]
fn a_list_that_refuses_an_id_stops_rejecting_until_it_is_rebuilt() {
    let mut list = committed(bloom(10), 0..8);
    let added = add_within(&mut list, 8..20, &mut MemoryBudget::new(&NO_MEMORY));
    assert_eq!(
        (added.new.len(), added.refused),
        (2, Some(Refusal::NoMemory))
    );
    assert!(is_unusable(&list) && !list.contains(b"10"));

    begin(&mut list, bloom(100));
    let added = add_within(&mut list, 0..20, &mut MemoryBudget::new(&NO_MEMORY));
    assert_eq!((added.new.len(), added.refused), (20, None));
    assert!(has_all(&list, 0..20));
    drop(list.commit(TOKEN).unwrap());
    assert!(has_all(&list, 0..20) && !is_unusable(&list));
}

#[test]
fn a_build_that_refused_an_id_cannot_replace_a_good_list() {
    let mut list = committed(bloom(100), 0..10);
    begin(&mut list, bloom(5));
    assert!(
        add_within(&mut list, 0..20, &mut MemoryBudget::new(&NO_MEMORY))
            .refused
            .is_some()
    );
    assert_eq!(list.commit(TOKEN).err(), Some(CommitError::RefusedId));
    assert!(has_all(&list, 0..20) && !is_unusable(&list));
}

#[test]
fn the_byte_limit_counts_both_generations() {
    let mut list = committed(bloom(1000), 0..10);
    let limits = Limits {
        filter_bytes: list.bytes() * 2 - 1,
        ..Limits::NONE
    };
    let refused = list.begin(bloom(1000), TOKEN, &mut MemoryBudget::new(&|| limits));
    assert_eq!(refused.err(), Some(Refusal::TooLarge));
    assert!(same(&list, &committed(bloom(1000), 0..10)));
}

#[test]
fn an_add_repeated_with_what_it_spent_has_the_same_effect() {
    let mut rng = fastrand::Rng::with_seed(6);
    for _ in 0..300 {
        let mut kind = || {
            if rng.bool() {
                bloom(rng.u64(1..200))
            } else {
                Kind::Bitmap
            }
        };
        let mut primary = committed(kind(), 0..5);
        begin(&mut primary, kind());
        let mut replica = primary.try_clone().unwrap();
        let limits = Limits {
            filter_bytes: rng.u64(..9000),
            free_bytes: rng.u64(..9000),
        };
        let find_limits = || limits;
        let mut budget = MemoryBudget::new(&find_limits);
        add_within(&mut primary, 0..1500, &mut budget);
        let repeat = Limits::free(budget.spent());
        add_within(&mut replica, 0..1500, &mut MemoryBudget::new(&|| repeat));
        assert!(same(&primary, &replica));
    }
}

#[test]
fn a_bitmap_is_exact_at_the_edges_of_its_segments() {
    let edges = (0..32).map(|bit| 1 << bit).chain([3 << 23, 511 << 23]);
    let mut list = committed(Kind::Bitmap, 0..0);
    let mut added = vec![u64::from(u32::MAX)];
    added.extend(edges.flat_map(|edge| [edge - 1, edge]));
    added
        .iter()
        .for_each(|&id| drop(add(&mut list, id..id + 1)));
    for near in added.iter().flat_map(|&id| id.saturating_sub(2)..id + 3) {
        assert_eq!(
            has_all(&list, near..near + 1),
            added.contains(&near),
            "{near}"
        );
    }
    assert!(list.bytes() < 32 << 20);
}

fn offer<'a>(list: &mut Filter, item: &'a [u8]) -> Result<Added, NotAnOffset<'a>> {
    list.add([b"50", item].into_iter(), &mut MemoryBudget::unlimited())
}

#[test]
fn a_bitmap_rejects_what_it_cannot_hold_until_it_is_offered_such_an_item() {
    for item in ["", "-1", "+1", "07", "1.0", " 1", "1\r", "4294967296", "x"].map(str::as_bytes) {
        let mut list = committed(Kind::Bitmap, 0..10);
        assert_eq!(list.membership(item), Membership::Absent);
        for changed in [true, false] {
            assert_eq!(offer(&mut list, item), Err(NotAnOffset { item, changed }));
        }
        assert!(matches!(list.membership(item), Membership::Unknown(_)) && !list.contains(item));
        assert_eq!(list.membership(b"50"), Membership::Absent);
    }
}

#[test]
fn an_item_that_a_bitmap_cannot_hold_is_never_rejected_however_a_rebuild_ends() {
    let kinds = [bloom(10), Kind::Bitmap];
    for (old, new) in kinds
        .into_iter()
        .flat_map(|old| kinds.map(|new| (old, new)))
    {
        for commit in [true, false] {
            let mut list = committed(old, 0..10);
            begin(&mut list, new);
            let taken = offer(&mut list, b"x").is_ok();
            assert_eq!(taken, old != Kind::Bitmap || new != Kind::Bitmap);
            assert_eq!(list.contains(b"x"), taken);
            assert_ne!(list.membership(b"x"), Membership::Absent);
            if !commit || list.commit(TOKEN).is_err() {
                drop(list.abort_rebuild().unwrap());
            }
            assert_ne!(list.membership(b"x"), Membership::Absent, "{old:?} {new:?}");
        }
    }
}

#[test]
fn a_snapshot_marks_both_generations_and_only_a_later_build_rejects_again() {
    assert_eq!(reserve(params(0.01, 10, 2)).mark_from_snapshot(), None);
    for kind in [bloom(10), Kind::Bitmap] {
        let mut list = committed(kind, 0..10);
        begin(&mut list, kind);
        add(&mut list, 0..10);
        let contents: Vec<_> = list.contents().collect();
        assert!(list.mark_from_snapshot().is_some() && list.mark_from_snapshot().is_none());
        assert!(is_unusable(&list) && list.contents().eq(contents));
        assert!(has_all(&list, 0..10) && !list.contains(b"10"));
        drop(list.commit(TOKEN).unwrap());
        assert!(is_unusable(&list));

        begin(&mut list, kind);
        let earlier = list.mark_from_snapshot().unwrap();
        list.reset_snapshot_marks(earlier);
        assert!(is_unusable(&list));
        drop(list.commit(TOKEN).unwrap());
        assert!(!is_unusable(&list));
    }
}
