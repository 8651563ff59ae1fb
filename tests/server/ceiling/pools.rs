//! `POOL` on one server, and the other new fields of a policy.

use crate::conversation::*;
use crate::support::*;

#[test]
fn policies_that_name_one_pool_share_the_smallest_maxloads() {
    check_in_every_way(
        "a: POOL db MAXLOADS 5; b: POOL db MAXLOADS 3; c: POOL db; d: POOL db MAXLOADS 0; \
         z: POOL other MAXLOADS 7",
        "CG.GET a:1 -> [load, nil, $t]
        CG.GET c:1 -> [load, nil, _]
        CG.GET d:1 -> [load, nil, _]
        CG.GET a:2 -> [busy, nil, _]
        CG.GET b:1 -> [busy, nil, _]
        CG.GET c:2 -> [busy, nil, _]
        CG.GET z:1 -> [load, nil, _]
        CG.STATS a: .max_places -> 3
        CG.STATS b: .places -> 3
        CG.STATS b: .loads -> 0
        CG.STATS .places -> 4
        CG.STATS .max_places -> 10
        CG.FILL a:1 $t v -> 1
        CG.GET b:1 -> [load, nil, _]",
    );
}

#[test]
fn a_pool_is_inherited_together_with_maxloads() {
    check_in_every_way(
        "p: POOL db MAXLOADS 1; p:child: TTL 1m; p:own: MAXLOADS 2; p:free: MAXLOADS 0",
        "CG.GET p:1 -> [load, nil, _]
        CG.GET p:child:1 -> [busy, nil, _]
        CG.GET p:own:1 -> [load, nil, _]
        CG.GET p:free:1 -> [load, nil, _]
        CG.POLICY GET p:child: .pool -> db
        CG.POLICY GET p:own: .pool -> nil
        CG.STATS p:child: .places -> 1
        CG.STATS p:child: .ceiling -> p:
        CG.STATS p:free: .ceiling -> nil
        CG.STATS p:own: .max_places -> 2
        CG.STATS p:free: .places -> 0
        CG.STATS p:free: .max_places -> 0",
    );
}

#[test]
fn a_pool_with_no_maxloads_is_no_ceiling() {
    check_in_every_way(
        "p: POOL db",
        "CG.MGET p:1 p:2 -> [[load, nil, _], [load, nil, _]]
        CG.STATS p: .max_places -> 0
        CG.STATS p: .places -> 0",
    );
}

#[test]
fn the_prefixes_of_a_pool_wait_in_one_queue() {
    let server = with_policies("a: POOL db MAXLOADS 1; b: POOL db").start();
    let mut talk = Conversation::over(server.client());
    talk.check("CG.GET a:0 -> [load, nil, $t]");
    let mut loading = "a:0";
    for (key, mut waiter) in ["b:1", "a:1", "b:2"].map(|key| (key, park(&server, key))) {
        talk.check(&format!("CG.FILL {loading} $t v -> 1"));
        talk.hears(&mut waiter, "[load, nil, $t]");
        loading = key;
    }
}

#[test]
fn a_change_to_a_pool_applies_at_once_to_the_loads_under_way() {
    in_every_way("a: MAXLOADS 5; b: MAXLOADS 2", |server, talk| {
        talk.check(
            "CG.GET a:1 -> [load, nil, _]
            CG.GET b:1 -> [load, nil, $t]
            CG.POLICY SET a: POOL db -> OK
            CG.POLICY SET b: POOL db -> OK
            CG.STATS a: .places -> 2",
        );
        let mut waiter = park(server, "a:2");
        talk.check("CG.POLICY DEL b: POOL -> 1");
        talk.hears(&mut waiter, "[load, nil, _]");
        talk.check(
            "CG.FILL b:1 $t v -> 1
            CG.STATS a: .places -> 2
            CG.STATS b: .places -> 0",
        );
    });
}

#[test]
fn a_bad_pool_or_maxwait_is_named_and_changes_nothing() {
    let long = "x".repeat(2000);
    check_in_every_way(
        "",
        &format!(
            "CG.POLICY GET p: .pool -> nil
            CG.POLICY GET p: .maxwait -> 0
            CG.POLICY SET p: MAXLOADS 1 POOL {long} -> error: POOL
            CG.POLICY SET p: MAXLOADS 1 POOL -> error: POOL
            CG.POLICY SET p: MAXLOADS 1 MAXWAIT 5 -> error: MAXWAIT
            CG.POLICY SET p: MAXLOADS 1 MAXWAIT -1s -> error: MAXWAIT
            CG.POLICY SET p: MAXLOADS 1 MAXWAIT soon -> error: MAXWAIT
            CG.POLICY LIST -> [*]
            CG.POLICY SET p: pool Shop maxwait 2000ms -> OK
            CG.POLICY GET p:child: .pool -> Shop
            CG.POLICY GET p:child: .maxwait -> 2s"
        ),
    );
}

#[test]
fn a_longer_prefix_can_unset_an_inherited_allow_list_or_id_field() {
    check_in_every_way(
        "p: ALLOW ids; u: IDRULE int IDFIELD 2",
        r#"CG.BF.BEGIN ids BITMAP -> $build
        CG.BF.COMMIT ids $build -> OK
        CG.POLICY SET p:7 ALLOW "" -> OK
        CG.POLICY GET p:7 .allow -> nil
        CG.GET p:71 -> [load, nil, _]
        CG.GET p:81 -> [reject, nil, filter]
        CG.ADMIT p:71 -> 0
        CG.STATS .gate_open -> 0
        CG.POLICY DEL p:7 ALLOW -> 1
        CG.GET p:72 -> [reject, nil, filter]
        CG.POLICY SET u:cart: IDRULE int -> OK
        CG.GET u:cart:1 -> [reject, nil, id]
        CG.POLICY SET u:cart: IDFIELD "" -> OK
        CG.POLICY GET u:cart: .idfield -> nil
        CG.GET u:cart:1 -> [load, nil, _]
        CG.GET u:cart:x -> [reject, nil, id]"#,
    );
}
