//! `MAXWAIT`: when the database is slow, cold readers are turned away.

use std::collections::HashSet;

use cacheguard_harness::{Server, wait_until};

use crate::conversation::*;
use crate::support::*;
use crate::topology::*;

/// Makes a load that takes at least 100 ms, and gives how long the module thinks it took.
fn time_a_slow_load(server: &Server) -> i64 {
    let mut client = server.client();
    let token = lease(&mut client, "p:slow");
    assert_eq!(status(&client.call("CG.GET p:slow WAIT 100")), "busy");
    expect(&mut client, format!("CG.FILL p:slow {token} v"), "1");
    stat(&mut client, "load_ms_p50")
}

#[test]
fn a_reader_that_has_waited_that_long_for_a_place_is_shed_and_starts_no_backoff() {
    let server = with_policies("p: MAXLOADS 1 MAXWAIT 50ms").start();
    Conversation::over(server.client()).check(
        "CG.GET p:1 -> [load, nil, $t]
        CG.GET p:2 WAIT 600000 -> [failed, nil, 1..60000]
        CG.GET p:2 WAIT 600000 META -> [failed, nil, 1..60000, 0, []]
        CG.STATS p: .shed -> 2
        CG.STATS p: .failed -> 2
        CG.STATS p: .loads_failed -> 0
        CG.FILL p:1 $t v -> 1
        CG.GET p:2 -> [load, nil, _]",
    );
    assert_nobody_waits(&server);
}

#[test]
fn when_loads_are_slow_a_cold_reader_is_shed_at_once_with_a_jittered_pause() {
    in_every_way("p: MAXLOADS 1 MAXWAIT 10ms", |server, talk| {
        let usual = time_a_slow_load(server);
        talk.check("CG.GET p:held -> [load, nil, $t]");
        // A reader rightly waits for a load that is about to end, so let this one become overdue.
        server
            .client()
            .call(format!("CG.GET p:held WAIT {}", usual * 3 / 2));
        let keys = numbered("p:", 20);
        let pauses: HashSet<u64> = keys
            .map(|key| pause(&talk.call(&format!("CG.GET {key}")), "failed"))
            .collect();
        assert!(pauses.len() > 3 && !pauses.contains(&0), "{pauses:?}");
        talk.check(
            "CG.MGET p:1 p:slow -> [[failed, nil, _], [hit, v, nil]]
            CG.STATS .shed -> 21
            DBSIZE -> 2
            CG.FILL p:held $t v -> 1
            CG.GET p:1 -> [load, nil, _]",
        );
    });
}

#[test]
fn the_front_of_a_long_queue_waits_and_its_end_is_shed() {
    let server = with_policies("p: MAXLOADS 1").start();
    let mut client = server.client();
    let maxwait = 40 * time_a_slow_load(&server);
    client.ok(format!("CG.POLICY SET p: MAXWAIT {maxwait}ms"));
    let held = lease(&mut client, "p:held");
    let mut front = park(&server, "p:front");
    let mut crowd: Vec<_> = (0..100).map(|_| server.client()).collect();
    for (n, reader) in crowd.iter_mut().enumerate() {
        reader.send(format!("CG.GET p:{n} WAIT 600000"));
    }
    wait_until("each reader is parked or shed", || {
        let stats = client.call("CG.STATS");
        stats.field("waiters").int() + stats.field("shed").int() == 101
    });
    let waiters = stat(&mut client, "waiters");
    assert!((10..=80).contains(&waiters), "{waiters}");
    expect(&mut client, format!("CG.FILL p:held {held} v"), "1");
    token(&front.read(), "load");
}

#[test]
fn only_a_cold_reader_that_needs_a_place_is_shed() {
    let server = with_policies("p: MAXLOADS 1 MAXWAIT 10ms STALE 1h; free: MAXWAIT 10ms").start();
    time_a_slow_load(&server);
    let mut talk = Conversation::over(server.client());
    talk.check("CG.GET p:held -> [load, nil, $t]");
    let mut waiter = park(&server, "p:held");
    talk.check(
        "CG.GET p:held -> [busy, nil, _]
        CG.GET p:held WAIT 50 -> [busy, nil, _]
        SET p:stale old EX 1000 -> OK
        CG.GET p:stale -> [stale, old, nil]
        CG.GET p:part WITHIN $t -> [load, nil, _]
        CG.GET free:1 -> [load, nil, _]
        CG.GET free:1 WAIT 50 -> [busy, nil, _]
        CG.READ p:cold -> [ask, nil, nil]
        CG.FILL p:held $t v -> 1
        CG.STATS .shed -> 0",
    );
    talk.hears(&mut waiter, "[hit, v, nil]");
}

#[test]
fn a_queued_reader_is_no_longer_shed_once_its_key_is_being_loaded() {
    let server = with_policies("p: MAXLOADS 1").start();
    let mut talk = Conversation::over(server.client());
    talk.check("CG.GET p:1 -> [load, nil, $t]");
    let [mut first, mut second, mut other] = ["p:2", "p:2", "p:3"].map(|key| park(&server, key));
    talk.check("CG.FILL p:1 $t v -> 1");
    talk.hears(&mut first, "[load, nil, $t]");
    talk.check("CG.POLICY SET p: MAXWAIT 1ms -> OK");
    talk.hears(&mut other, "[failed, nil, _]");
    talk.check("CG.FILL p:2 $t v -> 1");
    talk.hears(&mut second, "[hit, v, nil]");
}

#[test]
fn time_spent_in_the_clients_own_queue_counts_toward_maxwait_only() {
    check_in_every_way(
        "p: MAXLOADS 1 MAXWAIT 1h; q: MAXLOADS 1",
        "CG.GET p:1 WAITED 7200000 -> [load, nil, _]
        CG.GET p:1 WAITED 7200000 -> [busy, nil, _]
        CG.GET p:2 WAITED 7200000 -> [failed, nil, 1..5000]
        CG.GET p:2 WAITED 1000 -> [busy, nil, _]
        CG.GET q:1 -> [load, nil, _]
        CG.GET q:2 WAITED 7200000 -> [busy, nil, _]
        CG.GET k WAITED -1 -> error: WAITED
        CG.GET k WAITED -> error: WAITED
        CG.STATS .shed -> 1",
    );
}

#[test]
fn without_maxwait_nobody_is_shed_however_slow_the_loads() {
    let server = with_policies("p: MAXLOADS 1 LEASE 10ms").start();
    time_a_slow_load(&server);
    Conversation::over(server.client()).check(
        "CG.GET p:1 LEASE 600000 -> [load, nil, _]
        CG.GET p:2 WAIT 50 -> [busy, nil, _]
        CG.STATS .shed -> 0",
    );
}

#[test]
fn a_reader_is_shed_on_time_during_a_write_pause() {
    let primary = with_policies("p: MAXLOADS 1").start();
    let replica = primary.replica(Server::builder());
    let mut admin = primary.client();
    lease(&mut admin, "p:1");
    admin.ok("CG.POLICY SET p: MAXWAIT 500ms");
    let mut waiter = primary.client();
    waiter.send("CG.GET p:2 WAIT 600000");
    wait_until("the server has the read", || {
        stat(&mut admin, "waiters") + stat(&mut admin, "shed") > 0
    });
    admin.ok("CLIENT PAUSE 600000 WRITE");
    assert_eq!(status(&waiter.read()), "failed");
    admin.ok("CLIENT UNPAUSE");
    primary.assert_mirrored_by(&replica);
}
