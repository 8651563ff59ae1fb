use super::*;

fn load(pieces: impl IntoIterator<Item = Vec<u8>>) -> Result<Filter, LoadError> {
    let mut pieces = pieces.into_iter();
    let budget = &mut MemoryBudget::new(&|| Limits::free(16 << 20));
    let mut filter = Filter::from_header(&pieces.next().unwrap(), budget)?;
    for (index, chunk) in pieces.enumerate() {
        filter.load_chunk(index, &chunk)?;
    }
    Ok(filter)
}

/// A grown, committed Bloom list with a bitmap being built beside it.
fn rebuilding() -> Filter {
    let mut list = committed(bloom(10), 0..50);
    begin(&mut list, Kind::Bitmap);
    add(&mut list, 1020..1030);
    list
}

fn from_snapshot() -> Filter {
    let mut list = rebuilding();
    list.mark_from_snapshot();
    list
}

#[test]
fn a_header_has_the_oldest_version_that_can_describe_it() {
    let lists = [
        committed(bloom(10), 0..5),
        committed(Kind::BitmapV1, 0..5),
        committed(Kind::Bitmap, 0..5),
        from_snapshot(),
    ];
    assert_eq!(lists.map(|list| list.header()[4]), [1, 1, 2, 2]);
    let newer = with_checksum(b"CGBF\x03".to_vec());
    assert_eq!(load([newer]).err(), Some(LoadError::NewerFormat(3)));
}

#[test]
fn a_whole_dump_is_read_to_its_last_piece_and_no_further() {
    let pieces: Vec<Vec<u8>> = committed(Kind::Bitmap, 0..70_000).dump().collect();
    let mut rest = pieces.iter().chain(&pieces);
    assert!(Filter::from_dump(&mut rest).is_ok());
    assert_eq!(rest.count(), pieces.len());
    for end in 0..pieces.len() {
        assert_eq!(
            Filter::from_dump(pieces[..end].iter()).err(),
            Some(LoadError::BadData)
        );
    }
}

#[test]
fn a_loaded_dump_equals_its_source_and_grows_alike() {
    let sources = [
        reserve(params(0.01, 1_000_000, 0)),
        reserve(params(Params::MIN_RATE, 1, 1)),
        reserve(params(Params::MAX_RATE, 3, 2)),
        committed(Kind::Bitmap, 0..0),
        committed(Kind::BitmapV1, 0..10),
        rebuilding(),
        from_snapshot(),
    ];
    for mut source in sources {
        let mut copy = Filter::from_dump(source.dump()).unwrap();
        assert_eq!(add(&mut source, 0..5000), add(&mut copy, 0..5000));
        assert!(same(&source, &copy) && same(&source, &load(source.dump()).unwrap()));
        assert_eq!(
            (source.why_unusable(), source.memory()),
            (copy.why_unusable(), copy.memory())
        );
    }
}

#[test]
fn a_header_may_hold_any_shape_that_sizing_gives() {
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..2000 {
        let rate = Params::MAX_RATE / 10f64.powf(rng.f64() * 17.0 * f64::from(rng.u8(..2)));
        let capacity = rng.u64(1..=1 << rng.clone().u8(..22));
        let header = reserve(params(rate, capacity, rng.u16(..3))).header();
        assert!(
            Filter::from_header(&header, &mut MemoryBudget::unlimited()).is_ok(),
            "{rate} {capacity}"
        );
    }
}

#[test]
fn a_half_loaded_filter_answers_maybe_even_through_a_dump_of_its_own() {
    let source = rebuilding();
    let mut half = load(source.dump().take(2)).unwrap();
    assert_eq!(add(&mut half, 1000..1001).refused, None);
    let mut half = load(half.dump()).unwrap();
    assert!(is_unusable(&half) && half.contains(b"never added"));
    assert_eq!(half.commit(TOKEN).err(), Some(CommitError::HalfLoaded));

    for index in (0..source.chunk_count()).rev() {
        half.load_chunk(index, &source.chunk(index).unwrap())
            .unwrap();
    }
    assert!(!is_unusable(&half) && has_all(&half, 0..50) && half.contains(b"1000"));
}

#[test]
fn a_half_loaded_filter_does_not_grow_and_a_rebuild_repairs_it() {
    let mut half = load(committed(bloom(10), 0..10).dump().take(1)).unwrap();
    assert_eq!(add(&mut half, 10..11).refused, Some(Refusal::HalfLoaded));
    begin(&mut half, bloom(10));
    assert!(is_unusable(&half) && has_all(&half, 0..10));
    add(&mut half, 0..11);
    drop(half.commit(TOKEN).unwrap());
    assert!(!is_unusable(&half) && has_all(&half, 0..11));
}

#[test]
fn a_chunk_from_another_place_or_layout_is_refused() {
    let mut source = committed(Kind::Bitmap, 0..1024);
    let mut copy = load([source.header()]).unwrap();
    let second = source.chunk(1).unwrap();
    assert_eq!(copy.load_chunk(0, &second), Err(LoadError::BadData));
    assert_eq!(copy.load_chunk(2, &second), Err(LoadError::NoSuchChunk));
    add(&mut source, 5000..5001);
    assert_eq!(
        copy.load_chunk(0, &source.chunk(0).unwrap()),
        Err(LoadError::BadData)
    );
}

#[test]
fn any_changed_or_missing_byte_is_noticed() {
    let pieces: Vec<Vec<u8>> = rebuilding().dump().collect();
    for piece in 0..pieces.len() {
        for at in 0..pieces[piece].len() {
            let (mut changed, mut cut) = (pieces.clone(), pieces.clone());
            changed[piece][at] ^= 1;
            cut[piece].truncate(at);
            assert!(
                load(changed).is_err() && load(cut).is_err(),
                "piece {piece}, byte {at}"
            );
        }
    }
}

#[test]
fn a_wrong_header_with_a_right_checksum_is_refused_or_usable() {
    let header = rebuilding().header();
    let mut refused = 0;
    for at in 0..header.len() - 8 {
        for byte in [0, 1, 2, 17, 0x7f, 0x80, 0xff] {
            let mut body = header[..header.len() - 8].to_vec();
            body[at] = byte;
            let header = with_checksum(body);
            let Ok(mut filter) = load([header.clone()]) else {
                refused += 1;
                continue;
            };
            assert_eq!(filter.header(), header);
            add(&mut filter, 0..100);
            assert!(filter.summary().capacity() > 0 && load(filter.dump()).is_ok());
        }
    }
    assert!(refused > 200, "{refused}");
}
