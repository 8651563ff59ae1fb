//! What `CG.READ` says on a primary, and how it is counted.

use cacheguard_harness::{Reply, Server};

use crate::conversation::*;
use crate::support::*;

#[test]
fn a_hit_is_the_bare_value_whatever_its_bytes() {
    let server = Server::start();
    let every_byte: Vec<u8> = (0..=255).collect();
    for mut client in [server.client(), server.resp3_client()] {
        for value in [&every_byte[..], b"", b"12345", b"ask", &[b'x'; 100_000]] {
            assert_eq!(client.call_args(&[b"SET", &every_byte[..], value]), "OK");
            let reply = client.call_args(&[b"CG.READ", &every_byte[..]]);
            assert_eq!(reply, Reply::Bulk(value.to_vec()));
        }
    }
}

#[test]
fn it_says_ask_until_the_key_holds_a_value_or_a_null() {
    check_in_every_way(
        "",
        "CG.READ k -> [ask, nil, nil]
        DBSIZE -> 0
        CG.GET k -> [load, nil, $t]
        CG.READ k -> [ask, nil, nil]
        CG.FILL k $t v -> 1
        CG.READ k -> v
        CG.SETNULL k EX 300 -> OK
        CG.READ k -> [null, nil, nil]
        CG.GET failing -> [load, nil, $t]
        CG.FAIL failing $t -> 1
        CG.READ failing -> [ask, nil, nil]
        RPUSH list item -> 1
        CG.READ list -> error: WRONGTYPE
        CG.READ list META -> error: WRONGTYPE",
    );
}

#[test]
fn a_stale_value_is_ask_when_cg_get_would_refresh_it_and_else_stale() {
    check_in_every_way(
        "p: STALE 1h MAXLOADS 1",
        "SET p:1 old EX 1000 -> OK
        SET p:2 old EX 1000 -> OK
        CG.READ p:1 -> [ask, old, nil]
        CG.GET p:1 -> [refresh, old, $t]
        CG.READ p:1 -> [stale, old, nil]
        CG.READ p:2 -> [stale, old, nil]
        CG.FAIL p:1 $t -> 1
        CG.READ p:1 -> [stale, old, nil]
        CG.READ p:2 -> [ask, old, nil]",
    );
}

#[test]
fn a_value_that_is_due_for_a_refresh_is_ask_until_someone_refreshes_it() {
    check_in_every_way(
        "p: TTL 1h AHEAD 20m",
        "SET p:1 v EX 1000 -> OK
        CG.READ p:1 -> [ask, v, nil]
        CG.GET p:1 -> [refresh, v, _]
        CG.READ p:1 -> v",
    );
}

#[test]
fn ask_never_carries_a_value_that_was_deleted_outright() {
    check_in_every_way(
        "p: STALE 1h",
        "CG.SET p:1 v -> OK
        CG.DEL p:1 SOFT -> 1
        CG.READ p:1 -> [ask, v, nil]
        CG.GET p:1 -> [refresh, v, $t]
        CG.DEL p:1 -> 1
        CG.READ p:1 -> [ask, nil, nil]
        CG.FILL p:1 $t v -> 0
        CG.READ p:1 -> [ask, nil, nil]",
    );
}

#[test]
fn it_checks_the_ban_the_signature_and_the_id_in_that_order_even_for_a_hit() {
    check_in_every_way(
        "p: IDRULE int",
        "CONFIG SET cacheguard.secret s3cret -> OK
        CG.POLICY SET p: SIGNED yes -> OK
        CG.BAN scraper 1h -> OK
        MSET p:1 v p:x v -> OK
        CG.SIGN p:1 -> $one
        CG.SIGN p:x -> $x
        CG.READ p:x CALLER scraper -> [reject, nil, banned]
        CG.READ p:x CALLER shopper -> [reject, nil, signature]
        CG.READ p:x SIG $one -> [reject, nil, signature]
        CG.READ p:x SIG $x -> [reject, nil, id]
        CG.READ p:1 sig $one caller shopper -> v
        CG.STATS p: .reject -> 4",
    );
}

#[test]
fn it_asks_the_allow_list_on_a_miss_and_leaves_an_audit_to_cg_get() {
    check_in_every_way(
        "p: ALLOW ids",
        "CG.BF.BEGIN ids BITMAP -> $build
        CG.BF.BULKADD ids 1 -> 1
        CG.BF.COMMIT ids $build -> OK
        CG.READ p:1 -> [ask, nil, nil]
        CG.READ p:2 -> [reject, nil, filter]
        SET p:3 v -> OK
        CG.READ p:3 -> v
        CG.POLICY SET p: AUDIT 1 -> OK
        CG.READ p:2 -> [ask, nil, nil]
        CG.READ p:2 -> [ask, nil, nil]
        CG.GET p:2 -> [load, nil, _]",
    );
}

#[test]
fn its_answers_count_as_those_of_cg_get_do() {
    check_in_every_way(
        "p: STALE 1h",
        "SET p:fresh v -> OK
        SET p:stale v EX 1000 -> OK
        CG.SETNULL p:null EX 300 -> OK
        CG.GET p:stale -> [refresh, v, _]
        CG.READ p:fresh -> v
        CG.READ p:stale -> [stale, v, nil]
        CG.READ p:null CALLER guesser -> [null, nil, nil]
        CG.STATS p: .hit -> 1
        CG.STATS p: .stale -> 1
        CG.STATS p: .null -> 1
        CG.SUSPECTS -> [[guesser, 1]]",
    );
}

#[test]
fn an_ask_counts_nowhere_so_with_the_cg_get_after_it_it_is_one_read() {
    in_every_way(
        "dry: IDRULE int ENFORCE no; open: ALLOW missing; p: STALE 1h",
        |server, talk| {
            let before = server.client().call("CG.STATS");
            talk.check(
                "SET p:stale v EX 1000 -> OK
            CG.READ p:stale -> [ask, v, nil]
            CG.READ dry:x -> [ask, nil, nil]
            CG.READ open:1 CALLER guesser -> [ask, nil, nil]
            CG.HOT -> []
            CG.SUSPECTS -> []",
            );
            assert_eq!(server.client().call("CG.STATS"), before);
            talk.check(
                "CG.GET dry:x -> [load, nil, _]
            CG.GET open:1 -> [load, nil, _]
            CG.STATS .load -> 2
            CG.STATS .would_reject -> 1
            CG.STATS .gate_open -> 1",
            );
        },
    );
}

#[test]
fn a_key_that_turns_hot_is_ask_so_that_cg_get_can_extend_it() {
    let server = with_policies("p: HOT 3 HOTTTL 1h").start();
    let mut client = server.client();
    client.ok("SET p:1 v EX 600");
    let asked = (0..5000)
        .map(|_| client.call("CG.READ p:1"))
        .find(|reply| *reply != "v");
    assert_eq!(asked.expect("an ask").to_string(), "[ask, v, nil]");
    Conversation::over(client).check(
        "TTL p:1 -> 500..600
        CG.GET p:1 -> [hit, v, nil]
        TTL p:1 -> 3500..3600
        CG.READ p:1 -> v
        CG.HOT -> [[p:1, _]]",
    );
}

#[test]
fn it_writes_nothing_whatever_it_finds() {
    let server = with_policies("p: STALE 1h HOT 1 HOTTTL never").start();
    let mut client = server.client();
    client.ok("SET p:fresh v EX 7200");
    client.ok("SET p:stale v EX 1000");
    client.ok("CG.SETNULL p:null EX 300");
    lease(&mut client, "p:loading");
    let (content, changes) = (
        server.content(),
        client.info_int("rdb_changes_since_last_save"),
    );
    for key in ["p:fresh", "p:stale", "p:null", "p:loading", "p:missing"] {
        client.ok(format!("WATCH {key}"));
        client.call(format!("CG.READ {key}"));
        client.call(format!("CG.READ {key} META"));
    }
    client.ok("MULTI");
    expect(&mut client, "EXEC", "[]");
    assert_eq!(server.content(), content);
    assert_eq!(client.info_int("rdb_changes_since_last_save"), changes);
    assert_eq!(client.info_int("cacheguard_flights"), 1);
}

#[test]
fn a_bad_argument_is_named_and_is_no_read() {
    let long = "x".repeat(513);
    check_in_every_way(
        "",
        &format!(
            "SET k v -> OK
            CG.READ -> error: number of arg
            CG.READ k WAIT 10 -> error: WAIT
            CG.READ k BOUND -> error: BOUND
            CG.READ k WITHIN token -> error: WITHIN
            CG.READ k CALLER -> error: CALLER
            CG.READ k CALLER {long} -> error: CALLER
            CG.READ k SIG -> error: SIG
            CG.READ k SIG a SIG b -> error: SIG
            CG.READ k META META -> error: META
            CG.GET cold META META -> error: META
            CG.GET cold META yes -> error: yes
            CG.STATS .hit -> 0
            KEYS * -> [k]"
        ),
    );
}
