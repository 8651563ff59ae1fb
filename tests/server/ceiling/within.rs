//! `WITHIN`: a page, or a load made of other loads, takes one place.

use cacheguard_harness::wait_until;

use crate::conversation::*;
use crate::support::*;
use crate::topology::numbered;

#[test]
fn a_page_of_64_keys_takes_one_place() {
    in_every_way("p: MAXLOADS 1", |_, talk| {
        talk.check("CG.GET p:first -> [load, nil, $page]");
        for key in numbered("p:", 63) {
            talk.check(&format!("CG.GET {key} WITHIN $page -> [load, nil, ${key}]"));
        }
        talk.check("CG.STATS p: .places -> 1\nCG.STATS p: .loads -> 64");
        for key in numbered("p:", 63) {
            talk.check(&format!("CG.FILL {key} ${key} v -> 1"));
        }
        talk.check(
            "CG.GET p:other -> [busy, nil, _]
            CG.FILL p:first $page v -> 1
            CG.STATS p: .places -> 0
            CG.GET p:other -> [load, nil, _]",
        );
    });
}

#[test]
fn a_place_is_inherited_at_any_depth_and_through_keys_of_other_ceilings() {
    check_in_every_way(
        "p: MAXLOADS 1; q: MAXLOADS 1",
        "CG.GET p:1 -> [load, nil, $t]
        CG.GET p:2 within $t -> [load, nil, $t]
        CG.GET uncapped WITHIN $t -> [load, nil, $t]
        CG.GET q:1 WITHIN $t -> [load, nil, $t]
        CG.GET p:3 WITHIN $t -> [load, nil, $t]
        CG.GET q:2 WITHIN $t -> [load, nil, $t]
        CG.STATS p: .places -> 1
        CG.STATS q: .places -> 1",
    );
}

#[test]
fn ceilings_are_the_same_by_their_pool_or_by_the_prefix_that_sets_maxloads() {
    check_in_every_way(
        "a: POOL db MAXLOADS 1; b: POOL db; p: MAXLOADS 1; p:child: TTL 1m; p:own: MAXLOADS 1; \
         db MAXLOADS 1",
        "CG.GET a:1 -> [load, nil, $a]
        CG.GET p:1 -> [load, nil, $p]
        CG.GET p:own:1 -> [load, nil, $own]
        CG.GET db1 -> [load, nil, $named-like-the-pool]
        CG.GET uncapped -> [load, nil, $none]
        CG.GET b:1 WITHIN $p -> [busy, nil, _]
        CG.GET b:1 WITHIN $named-like-the-pool -> [busy, nil, _]
        CG.GET b:1 WITHIN $none -> [busy, nil, _]
        CG.GET b:1 WITHIN $a -> [load, nil, _]
        CG.GET p:child:1 WITHIN $own -> [busy, nil, _]
        CG.GET p:child:1 WITHIN $p -> [load, nil, _]
        CG.GET p:own:2 WITHIN $p -> [busy, nil, _]",
    );
}

#[test]
fn a_token_from_another_server_says_which_ceilings_it_is_under() {
    let here = with_policies("a: POOL db MAXLOADS 1; p: MAXLOADS 1").start();
    let there = with_policies("other: MAXLOADS 9; p: MAXLOADS 5; z: POOL db MAXLOADS 3").start();
    let [pool, prefix, other] =
        ["z:1", "p:1", "other:1"].map(|key| lease(&mut there.client(), key));
    Conversation::over(here.client()).check(&format!(
        "CG.GET a:1 -> [load, nil, _]
        CG.GET p:1 -> [load, nil, _]
        CG.GET a:2 WITHIN {other} -> [busy, nil, _]
        CG.GET a:2 WITHIN {pool} -> [load, nil, _]
        CG.GET p:2 WITHIN {other} -> [busy, nil, _]
        CG.GET p:2 WITHIN {prefix} -> [load, nil, _]"
    ));
}

#[test]
fn a_token_grows_with_its_ceilings_and_not_with_its_depth() {
    let server = with_policies("p: MAXLOADS 1; q: MAXLOADS 1").start();
    let mut client = server.client();
    let mut outer = lease(&mut client, "uncapped");
    assert_eq!(outer.len(), 32);
    for (key, digits) in [
        ("p:1", 40),
        ("p:2", 40),
        ("q:1", 48),
        ("p:3", 48),
        ("free", 48),
    ] {
        outer = lease(&mut client, &format!("{key} WITHIN {outer}"));
        assert_eq!(outer.len(), digits, "{key}");
        assert!(outer.bytes().all(|digit| digit.is_ascii_hexdigit()));
    }
}

#[test]
fn a_token_that_cannot_be_read_is_ignored() {
    in_every_way("p: MAXLOADS 1", |_, talk| {
        talk.check("CG.GET p:1 WITHIN nonsense -> [load, nil, $t]\nCG.STATS .places -> 1");
        let real = talk.named("$t").to_owned();
        let (longer, huge) = (format!("{real}0"), "f".repeat(100_000));
        for bad in [
            "\"\"",
            &real[1..],
            &longer,
            &huge,
            &"é".repeat(20),
            &"z".repeat(40),
        ] {
            talk.check(&format!("CG.GET p:2 WITHIN {bad} -> [busy, nil, _]"));
        }
        talk.check(
            "CG.GET p:2 WITHIN -> error: WITHIN
            CG.GET p:2 WITHIN $t WITHIN $t -> error: WITHIN
            EXISTS p:2 -> 0",
        );
    });
}

#[test]
fn within_changes_no_answer_but_the_wait_for_a_place() {
    check_in_every_way(
        "p: MAXLOADS 1 STALE 1h IDRULE int",
        "CG.GET p:1 -> [load, nil, $t]
        CG.GET p:1 WITHIN $t -> [busy, nil, _]
        CG.GET p:x WITHIN $t -> [reject, nil, id]
        SET p:2 v -> OK
        CG.GET p:2 WITHIN $t -> [hit, v, nil]
        SET p:3 old EX 1000 -> OK
        CG.GET p:3 -> [stale, old, nil]
        CG.GET p:3 WITHIN $t -> [refresh, old, $inner]
        CG.FAIL p:3 $inner -> 1
        CG.GET p:3 WITHIN $t -> [stale, old, nil]
        CG.GET p:4 WITHIN $t -> [load, nil, $inner]
        DEL p:4 -> 1
        CG.FILL p:4 $inner v -> 0
        CG.STATS .places -> 1",
    );
}

#[test]
fn it_takes_a_free_lease_ahead_of_the_waiters_that_need_a_place_and_its_fill_answers_them() {
    in_every_way("p: MAXLOADS 1", |server, talk| {
        talk.check("CG.GET p:page -> [load, nil, $page]");
        let (mut other, mut same) = (park(server, "p:other"), park(server, "p:part"));
        talk.check(
            "CG.GET p:part WITHIN $page -> [load, nil, $part]
            CG.FILL p:part $part v -> 1",
        );
        talk.hears(&mut same, "[hit, v, nil]");
        talk.check("CG.STATS .waiters -> 1\nCG.FILL p:page $page v -> 1");
        talk.hears(&mut other, "[load, nil, _]");
    });
}

#[test]
fn a_lease_that_comes_free_goes_to_the_parked_reader_that_needs_no_place() {
    let server = with_policies("p: MAXLOADS 1").start();
    let mut talk = Conversation::over(server.client());
    talk.check(
        "CG.GET p:page -> [load, nil, $page]\nCG.GET p:part WITHIN $page -> [load, nil, $t]",
    );
    let mut older = park(&server, "p:part");
    let mut inner = park(&server, &format!("p:part WITHIN {}", talk.named("$page")));
    talk.check("CG.RELEASE p:part $t -> 1");
    talk.hears(&mut inner, "[load, nil, $t]");
    talk.check(
        "CG.GET p:deeper WITHIN $t -> [load, nil, _]
        CG.FILL p:part $t v -> 1
        CG.STATS .places -> 1",
    );
    talk.hears(&mut older, "[hit, v, nil]");
}

#[test]
fn a_key_with_two_void_loads_does_not_make_a_part_wait_for_a_place() {
    check_in_every_way(
        "p: MAXLOADS 3",
        "CG.GET p:page -> [load, nil, $page]
        CG.GET p:part -> [load, nil, _]
        DEL p:part -> 1
        CG.GET p:part -> [load, nil, _]
        DEL p:part -> 1
        CG.GET p:part WITHIN $page -> [load, nil, _]",
    );
}

#[test]
fn renewing_a_void_token_replies_0_and_keeps_its_place() {
    let server = with_policies("p: MAXLOADS 1 DRAIN 0; q: MAXLOADS 1 DRAIN 0").start();
    let mut client = server.client();
    let script = "local token = redis.call('CG.GET', 'p:1', 'LEASE', 500)[3]
        redis.call('CG.GET', 'q:1', 'LEASE', 600)
        redis.call('DEL', 'p:1', 'q:1')
        return {token, redis.call('CG.RENEW', 'p:1', token, 600000)}";
    let reply = client.call_args(&["EVAL", script, "0"]);
    assert_eq!(reply.items()[1], 0);
    wait_until("the token that was not renewed loses its place", || {
        client.call("CG.STATS q:").field("places") == 0
    });
    Conversation::over(client).check(&format!(
        "CG.GET p:2 -> [busy, nil, _]
        CG.FILL p:1 {} v -> 0
        CG.GET p:2 -> [load, nil, _]",
        reply.items()[0]
    ));
}

#[test]
fn loads_that_wait_for_each_other_across_ceilings_are_shed_after_one_lease() {
    let server = with_policies("p: MAXLOADS 1 LEASE 100ms; q: MAXLOADS 1 LEASE 100ms").start();
    let mut client = server.client();
    let [p, q, uncapped] = ["p:1", "q:1", "uncapped"].map(|key| lease(&mut client, key));
    let mut ordinary = park(&server, "p:ordinary");
    let mut talk = Conversation::over(server.client());
    for (key, outer) in [("q:2", &p), ("p:2", &q), ("p:3", &uncapped)] {
        let start = server_time(&mut client);
        talk.check(&format!(
            "CG.GET {key} WITHIN {outer} WAIT 600000 -> [failed, nil, 1..600000]"
        ));
        assert!(server_time(&mut client) - start >= 95);
    }
    talk.check(&format!("CG.STATS .shed -> 3\nCG.FILL p:1 {p} v -> 1"));
    talk.hears(&mut ordinary, "[load, nil, _]");
}
