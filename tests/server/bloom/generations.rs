//! `BEGIN`, `COMMIT` and `ABORT`.

use super::*;

#[test]
fn a_first_build_answers_look_ups_and_aborting_it_deletes_the_key() {
    let (_server, mut client) = start();
    for kind in KINDS {
        let token = begin(&mut client, "ids", kind);
        check(
            &mut client,
            "
            CG.BF.ADD ids 1 -> 1
            CG.BF.MEXISTS ids 1 2 -> [1, 0]
            CG.BF.ABORT ids -> 1
            EXISTS ids -> 0
            CG.BF.ABORT ids -> 0",
        );
        assert!(
            client
                .call(format!("CG.BF.COMMIT ids {token}"))
                .error()
                .contains("lost")
        );
    }
}

#[test]
fn a_rebuild_is_invisible_until_it_is_committed() {
    let (_server, mut client) = start();
    for kind in KINDS {
        build(&mut client, "ids", kind, 1..3);
        client.call("PEXPIREAT ids 99999999999999");
        let token = begin(&mut client, "ids", kind);
        check(
            &mut client,
            &format!(
                "
            CG.BF.MADD ids 2 3 -> [0, 1]
            CG.BF.MEXISTS ids 1 2 3 -> [1, 1, 1]
            CG.BF.COMMIT ids {token} -> OK
            CG.BF.MEXISTS ids 1 2 3 -> [0, 1, 1]
            CG.BF.CARD ids -> 2
            CG.BF.ABORT ids -> 0
            PEXPIRETIME ids -> 99999999999999"
            ),
        );
    }
}

#[test]
fn a_build_that_was_replaced_aborted_or_deleted_cannot_be_committed() {
    let (_server, mut client) = start();
    for interference in [
        &["BEGIN ids BITMAP"][..],
        &["ABORT ids"],
        &["ABORT ids", "ADD ids 1"],
    ] {
        let token = begin(&mut client, "ids", BLOOM);
        for command in interference {
            client.call(format!("CG.BF.{command}"));
        }
        assert!(
            client
                .call(format!("CG.BF.COMMIT ids {token}"))
                .error()
                .contains("lost")
        );
        assert!(!rejects(&mut client, "ids"));
    }
    let token = begin(&mut client, "ids", BLOOM);
    client.call("DEL ids");
    client.call("CG.BF.ADD ids 1");
    for token in [&token, "junk", "0"] {
        assert!(
            client
                .call(format!("CG.BF.COMMIT ids {token}"))
                .error()
                .contains("lost")
        );
    }
}

#[test]
fn a_full_filter_can_be_rebuilt() {
    let (_server, mut client) = start();
    client.ok("CG.BF.RESERVE ids 0.01 3 NONSCALING");
    let token = begin(&mut client, "ids", BLOOM);
    assert_eq!(add(&mut client, "ids", 0..500), 500);
    assert!(has_all(&mut client, "ids", 0..500));
    client.ok(format!("CG.BF.COMMIT ids {token}"));
    assert!(has_all(&mut client, "ids", 0..500) && rejects(&mut client, "ids"));
}

#[test]
fn a_bitmap_takes_only_canonical_integers_and_is_small_whatever_they_are() {
    let (_server, mut client) = start();
    build(&mut client, "ids", "bitmap", 0..0);
    for id in ["x", "-1", "07", "4294967296"] {
        let reply = client.call(format!("CG.BF.MADD ids 5 {id}"));
        assert!(reply.error().contains(&format!("'{id}'")), "{reply}");
    }
    check(
        &mut client,
        "
        CG.BF.MADD ids 0 4294967295 0 -> [1, 1, 0]
        CG.BF.MEXISTS ids 0 4294967295 4294967294 5 x -> [1, 1, 0, 0, 0]
        CG.BF.CARD ids -> 2",
    );
    assert!(client.call("MEMORY USAGE ids").int() < 2 << 20 && rejects(&mut client, "ids"));
}

#[test]
fn a_bitmap_that_could_not_hold_an_item_does_not_replace_a_bloom_filter() {
    let (primary, mut client) = start();
    let replica = primary.replica(Server::builder());
    // The second is an export with CRLF line ends, which would leave the bitmap empty.
    for blob in ["1\n2\nx", "1\r\n2\r\n"] {
        build(&mut client, "ids", BLOOM, 1..3);
        let token = begin(&mut client, "ids", "BITMAP");
        client.call_args(&["CG.BF.BULKADD", "ids", blob]).int();
        let reply = client.call(format!("CG.BF.COMMIT ids {token}"));
        assert!(reply.error().contains("a bitmap cannot hold"), "{reply}");
        let found = client.call_args(&["CG.BF.BULKEXISTS", "ids", blob]);
        assert!(!found.bytes().contains(&b'0'), "{found}");
        assert!(has_all(&mut client, "ids", 1..3) && rejects(&mut client, "ids"));
        primary.assert_mirrored_by(&replica);
    }
}

#[test]
fn begin_names_a_bad_argument_and_keeps_the_build_under_way() {
    let (_server, mut client) = start();
    let token = begin(&mut client, "ids", BLOOM);
    check(&mut client, &format!("
        CG.BF.BEGIN ids x 10 -> (error) ERR bad error rate
        CG.BF.BEGIN ids 0.1 x -> (error) ERR bad capacity
        CG.BF.BEGIN ids 0.1 -> (error) ERR expected a rate and a capacity, or BITMAP
        CG.BF.BEGIN ids 1e-9 1000000000 -> (error) ERR filter would be larger than cacheguard.max-filter-bytes
        CG.BF.COMMIT ids {token} -> OK"));
}
