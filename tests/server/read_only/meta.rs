//! `META`: every reply has five elements, and says how long it may be used again.

use cacheguard_harness::{Reply, Server};

use crate::conversation::*;
use crate::support::*;

#[test]
fn fresh_lasts_until_a_refresh_falls_due() {
    for read in ["CG.READ", "CG.GET"] {
        check_in_every_way(
            "plain: TTL 1h; stale: TTL 1h STALE 1h; ahead: TTL 1h STALE 1h AHEAD 10m",
            &format!(
                "CG.SET plain:1 v -> OK
                {read} plain:1 META -> [hit, v, nil, 3500000..3600000, []]
                CG.SET stale:1 v -> OK
                {read} stale:1 META -> [hit, v, nil, 3500000..3600000, []]
                CG.SET ahead:1 v -> OK
                {read} ahead:1 META -> [hit, v, nil, 2900000..3000000, []]
                SET ahead:endless v -> OK
                {read} ahead:endless meta CALLER shopper -> [hit, v, nil, -1, []]
                CG.SETNULL stale:null EX 300 -> OK
                {read} stale:null META -> [null, nil, nil, 200000..300000, []]"
            ),
        );
    }
}

#[test]
fn fresh_is_0_for_what_is_stale_or_due_and_for_every_other_status() {
    check_in_every_way(
        "p: TTL 1h STALE 1h AHEAD 20m IDRULE int",
        "SET p:1 stale EX 1000 -> OK
        CG.READ p:1 META -> [ask, stale, nil, 0, []]
        CG.GET p:1 META -> [refresh, stale, _, 0, []]
        CG.GET p:1 META -> [stale, stale, nil, 0, []]
        CG.READ p:1 META -> [stale, stale, nil, 0, []]
        SET p:2 due EX 4000 -> OK
        CG.READ p:2 META -> [ask, due, nil, 0, []]
        CG.GET p:2 META -> [refresh, due, _, 0, []]
        CG.GET p:2 META -> [hit, due, nil, 0, []]
        CG.READ p:2 META -> [hit, due, nil, 0, []]
        CG.READ p:3 META -> [ask, nil, nil, 0, []]
        CG.GET p:3 META -> [load, nil, $t, 0, []]
        CG.GET p:3 META -> [busy, nil, 1..100, 0, []]
        CG.GET p:3 META WAIT 1 -> [busy, nil, 1..100, 0, []]
        CG.FAIL p:3 $t -> 1
        CG.GET p:3 META -> [failed, nil, 1..600000, 0, []]
        SET p:4 endless -> OK
        CG.GET p:4 META REFRESH -> [refresh, endless, _, 0, []]
        CG.GET p:x META -> [reject, nil, id, 0, []]
        CG.READ p:x META -> [reject, nil, id, 0, []]",
    );
}

#[test]
fn fresh_ends_with_a_hold() {
    check_in_every_way(
        "p: TTL 1h STALE 1h",
        "CG.DEL p:1 HOLD 300000 -> 0
        CG.GET p:1 -> [load, nil, $t]
        CG.FILL p:1 $t v -> 1
        CG.READ p:1 META -> [hit, v, nil, 200000..300000, []]",
    );
}

#[test]
fn a_waiter_learns_how_long_the_fill_that_answers_it_is_fresh() {
    let server =
        with_policies("p: TTL 1h STALE 1h; p:endless TTL never; p:bare MARKERS no").start();
    let mut talk = Conversation::over(server.client());
    for (key, ending, answer) in [
        (
            "p:value",
            "CG.FILL @ $t v -> 1",
            "[hit, v, nil, 3500000..3600000, []]",
        ),
        (
            "p:short",
            "CG.FILL @ $t v EX 200 -> 1",
            "[hit, v, nil, 100000..200000, []]",
        ),
        ("p:endless", "CG.FILL @ $t v -> 1", "[hit, v, nil, -1, []]"),
        (
            "p:null",
            "CG.FILLNULL @ $t EX 300 -> 1",
            "[null, nil, nil, 200000..300000, []]",
        ),
        (
            "p:void",
            "DEL @ -> 1\nCG.FILL @ $t v -> 0",
            "[hit, v, nil, 0, []]",
        ),
        ("p:bare", "CG.FILLNULL @ $t -> 0", "[null, nil, nil, 0, []]"),
        ("p:failed", "CG.FAIL @ $t -> 1", "[failed, nil, _, 0, []]"),
        (
            "p:full",
            "CONFIG SET maxmemory 1 -> OK\nCG.FILL @ $t v -> 0",
            "[hit, v, nil, 0, []]",
        ),
    ] {
        talk.check(&format!("CG.GET {key} -> [load, nil, $t]"));
        let (mut with, mut without) = (park(&server, &format!("{key} META")), park(&server, key));
        talk.check(&ending.replace('@', key));
        talk.hears(&mut with, answer);
        talk.hears(&mut without, "[_, _, _]");
    }
}

#[test]
fn a_waiter_to_whom_the_lease_passes_gets_five_elements() {
    let server = with_policies("").start();
    Conversation::over(server.client()).check(
        "CG.GET k LEASE 20 -> [load, nil, _]
        CG.GET k META WAIT 600000 -> [load, nil, _, 0, []]",
    );
}

#[test]
fn the_elements_have_the_same_types_in_resp2_and_resp3() {
    let server = Server::start();
    server.client().ok("SET k v");
    let bulk = |text: &str| Reply::Bulk(text.into());
    let hit = [
        bulk("hit"),
        bulk("v"),
        Reply::Nil,
        Reply::Int(-1),
        Reply::Array(vec![]),
    ];
    for mut client in [server.client(), server.resp3_client()] {
        assert_eq!(client.call("CG.READ k META").items(), hit);
        assert_eq!(client.call("CG.GET k META").items(), hit);
        assert_eq!(
            client.call("CG.READ cold").items(),
            [bulk("ask"), Reply::Nil, Reply::Nil]
        );
    }
}
