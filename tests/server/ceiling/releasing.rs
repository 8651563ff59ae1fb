//! `CG.RELEASE`: a cancelled loader hands its token back. And how real failures are counted.

use cacheguard_harness::{Server, wait_until};

use crate::conversation::*;
use crate::support::*;

#[test]
fn a_release_frees_the_place_and_the_key_with_no_backoff() {
    check_in_every_way(
        "p: MAXLOADS 1 STALE 1h",
        "CG.GET p:1 -> [load, nil, $t]
        CG.RELEASE p:1 $t -> 1
        CG.STATS .places -> 0
        CG.STATS .loads -> 0
        CG.STATS .loads_failed -> 0
        CG.GET p:1 -> [load, nil, $next]
        CG.RELEASE p:1 $t -> 0
        CG.RENEW p:1 $t -> 0
        CG.FILL p:1 $t v -> 0
        CG.STATS .places -> 1
        CG.FILL p:1 $next old -> 1
        CG.RELEASE p:1 $next -> 0
        CG.DEL p:1 SOFT -> 1
        CG.GET p:1 -> [refresh, old, $t]
        CG.RELEASE p:1 $t -> 1
        CG.GET p:1 -> [refresh, old, _]",
    );
}

#[test]
fn the_lease_passes_to_the_oldest_waiter_and_the_others_get_its_row() {
    in_every_way("p: MAXLOADS 1", |server, talk| {
        talk.check("CG.GET p:1 -> [load, nil, $t]");
        let [mut oldest, others @ ..] = [(); 4].map(|()| park(server, "p:1"));
        talk.check("CG.RELEASE p:1 $t -> 1");
        talk.hears(&mut oldest, "[load, nil, $t]");
        talk.check("CG.FILL p:1 $t v -> 1");
        for mut other in others {
            talk.hears(&mut other, "[hit, v, nil]");
        }
    });
}

#[test]
fn a_void_token_replies_0_but_frees_its_place_and_fails_no_waiter() {
    in_every_way("p: MAXLOADS 1", |server, talk| {
        talk.check("CG.GET p:1 -> [load, nil, $t]");
        let mut waiter = park(server, "p:1");
        talk.check("DEL p:1 -> 1\nCG.RELEASE p:1 $t -> 0");
        talk.hears(&mut waiter, "[load, nil, $t]");
        talk.check("CG.FILL p:1 $t v -> 1");
    });
}

#[test]
fn a_lapsed_token_frees_its_own_place_and_leaves_the_next_lease_alone() {
    let server = with_policies("p: MAXLOADS 2").start();
    Conversation::over(server.client()).check(
        "CG.GET p:1 LEASE 10 -> [load, nil, $slow]
        CG.GET p:1 WAIT 600000 -> [load, nil, $t]
        CG.STATS .places -> 2
        CG.RELEASE p:1 $slow -> 1
        CG.STATS .places -> 1
        CG.GET p:1 -> [busy, nil, _]
        CG.FILL p:1 $t v -> 1",
    );
}

#[test]
fn a_wrong_token_key_or_argument_releases_nothing() {
    check_in_every_way(
        "p: MAXLOADS 1",
        r#"CG.GET p:1 -> [load, nil, $t]
        CG.RELEASE p:1 nonsense -> 0
        CG.RELEASE p:1 "" -> 0
        CG.RELEASE p:2 $t -> 0
        CG.RELEASE p:1 -> error: number of arg
        CG.RELEASE p:1 $t now -> error: number of arg
        CG.STATS .places -> 1
        CG.FILL p:1 $t v -> 1"#,
    );
}

#[test]
fn a_release_works_when_memory_is_full_and_the_replica_follows() {
    let primary = with_policies("").start();
    let replica = primary.replica(Server::builder());
    let mut talk = Conversation::over(primary.client());
    talk.check("CG.GET alone -> [load, nil, $alone]\nCG.GET awaited -> [load, nil, $awaited]");
    let mut waiter = park(&primary, "awaited LEASE 900000");
    talk.check(
        "CONFIG SET maxmemory 1 -> OK
        CG.RELEASE alone $alone -> 1
        CG.RELEASE awaited $awaited -> 1",
    );
    talk.hears(&mut waiter, "[load, nil, _]");
    primary.assert_mirrored_by(&replica);
}

#[test]
fn each_failure_of_a_known_token_is_counted_although_nobody_waits() {
    in_every_way("p: STALE 1h", |server, talk| {
        talk.check(
            "CG.GET p:cold -> [load, nil, $t]
            CG.FAIL p:cold $t -> 1
            CG.FAIL p:cold $t -> 0
            CG.FAIL p:cold nonsense -> 0
            CG.STATS p: .loads_failed -> 1
            SET p:stale old EX 1000 -> OK
            CG.GET p:stale -> [refresh, old, $t]
            CG.FAIL p:stale $t -> 1
            CG.GET p:void -> [load, nil, $t]
            DEL p:void -> 1
            CG.FAIL p:void $t -> 0
            CG.GET lapsed LEASE 1 -> [load, nil, $t]",
        );
        let mut client = server.client();
        wait_until("the lease lapses", || {
            stat(&mut client, "leases_lapsed") == 1
        });
        talk.check(
            "CG.FAIL lapsed $t -> 1
            CG.STATS p: .loads_failed -> 3
            CG.STATS .failed -> 0",
        );
        assert_eq!(client.info_int("cacheguard_loads_failed"), 4);
    });
}
