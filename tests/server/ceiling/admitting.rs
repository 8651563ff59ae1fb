//! `CG.ADMIT`: a row was inserted.

use cacheguard_harness::Server;

use crate::conversation::*;

#[test]
fn it_adds_the_id_to_the_list_and_deletes_the_key() {
    for kind in ["BITMAP", "0.0001 1000"] {
        check_in_every_way(
            "p: ALLOW ids IDFIELD 2 STALE 1h",
            &format!(
                "CG.BF.BEGIN ids {kind} -> $build
                CG.BF.COMMIT ids $build -> OK
                CG.GET p:7:card -> [reject, nil, filter]
                CG.ADMIT p:7:card -> 1
                CG.GET p:7:card -> [load, nil, $t]
                CG.FILLNULL p:7:card $t -> 1
                CG.ADMIT p:7:card -> 1
                CG.GET p:7:card -> [load, nil, $t]
                CG.FILL p:7:card $t v -> 1
                CG.ADMIT p:7:card -> 1
                KEYS * -> [ids]
                CG.GET p:8:card -> [reject, nil, filter]"
            ),
        );
    }
}

#[test]
fn without_a_list_it_replies_0_and_still_acts_as_cg_del() {
    check_in_every_way(
        "bare: MARKERS no",
        "CG.SETNULL k EX 300 -> OK
        CG.ADMIT k -> 0
        DBSIZE -> 0
        CG.GET bare:1 -> [load, nil, $t]
        CG.ADMIT bare:1 -> 0
        CG.FILL bare:1 $t v -> 0
        CG.GET failing -> [load, nil, $t]
        CG.FAIL failing $t -> 1
        CG.ADMIT failing -> 0
        CG.GET failing -> [load, nil, _]",
    );
}

#[test]
fn a_load_that_found_no_row_before_the_commit_stores_no_null() {
    check_in_every_way(
        "p: ALLOW ids",
        "CG.BF.BEGIN ids BITMAP -> $build
        CG.BF.COMMIT ids $build -> OK
        CG.ADMIT p:7 -> 1
        CG.GET p:7 -> [load, nil, $t]
        CG.ADMIT p:7 -> 1
        CG.FILLNULL p:7 $t -> 0
        CG.GET p:7 -> [load, nil, _]",
    );
}

#[test]
fn an_id_admitted_during_a_rebuild_is_in_both_generations() {
    check_in_every_way(
        "p: ALLOW ids",
        "CG.BF.BEGIN ids BITMAP -> $build
        CG.BF.COMMIT ids $build -> OK
        CG.BF.BEGIN ids 0.0001 1000 -> $build
        CG.ADMIT p:7 -> 1
        CG.READ p:7 -> [ask, nil, nil]
        CG.BF.COMMIT ids $build -> OK
        CG.READ p:7 -> [ask, nil, nil]
        CG.READ p:8 -> [reject, nil, filter]",
    );
}

#[test]
fn a_list_that_it_has_to_create_rejects_nothing() {
    check_in_every_way(
        "p: ALLOW ids",
        "CG.ADMIT p:7 -> 1
        CG.BF.CARD ids -> 1
        CG.GET p:8 -> [load, nil, _]
        CG.STATS .gate_open -> 1",
    );
}

#[test]
fn a_list_that_has_no_room_for_the_id_does_not_hide_the_row() {
    in_every_way("p: ALLOW ids", |_, talk| {
        talk.check(
            "CG.BF.BEGIN ids BITMAP -> $build
            CG.BF.COMMIT ids $build -> OK
            CG.SETNULL p:4000000000 EX 300 -> OK
            CONFIG SET cacheguard.max-filter-bytes 1kb -> OK
            CG.ADMIT p:4000000000 -> error: max-filter-bytes
            CG.GET p:4000000000 -> [load, nil, _]",
        );
    });
}

#[test]
fn a_list_of_the_wrong_type_does_not_hide_the_row() {
    check_in_every_way(
        "p: ALLOW ids",
        "SET ids text -> OK
        CG.SETNULL p:7 EX 300 -> OK
        CG.ADMIT p:7 -> error: WRONGTYPE
        CG.GET p:7 -> [load, nil, _]",
    );
}

#[test]
fn a_bad_call_changes_nothing() {
    check_in_every_way(
        "p: ALLOW ids",
        "SET p:7 v -> OK
        CG.ADMIT -> error: number of arg
        CG.ADMIT p:7 SOFT -> error: number of arg
        KEYS * -> [p:7]",
    );
}

#[test]
fn a_replica_with_no_policy_and_the_aof_get_both_effects() {
    let mut primary = with_policies("p: ALLOW ids; q: ALLOW new")
        .config("appendonly yes")
        .config("appendfsync always")
        .start();
    let replica = primary.replica(Server::builder());
    Conversation::over(primary.client()).check(
        "CG.BF.BEGIN ids 0.0001 1000 -> $build
        CG.BF.COMMIT ids $build -> OK
        CG.SETNULL p:7 EX 300 -> OK
        CG.ADMIT p:7 -> 1
        CG.ADMIT q:7 -> 1",
    );
    primary.assert_mirrored_by(&replica);
    Conversation::over(replica.client()).check(
        "CG.BF.EXISTS ids 7 -> 1
        EXISTS p:7 -> 0
        CG.ADMIT p:8 -> error: READONLY",
    );
    let content = primary.content();
    primary.restart();
    assert_eq!(primary.content(), content);
}
