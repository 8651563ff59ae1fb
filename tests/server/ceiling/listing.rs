//! `CG.LOADS` and `CG.DROPLOADS`: an operator sees what is being loaded, and ends it.

use cacheguard_harness::{Reply, Server, wait_until};

use crate::conversation::*;
use crate::support::*;
use crate::topology::*;

#[test]
fn loads_are_listed_oldest_first_with_their_age_lease_and_waiters() {
    in_every_way("p: MAXLOADS 2", |server, talk| {
        talk.check("CG.LOADS -> []\nCG.GET p:old -> [load, nil, $t]");
        assert_eq!(
            status(&server.client().call("CG.GET p:old WAIT 30")),
            "busy"
        );
        talk.check("CG.GET p:new LEASE 900000 -> [load, nil, _]");
        let _parked = ["p:old", "p:old", "p:queued"].map(|key| park(server, key));
        talk.check(
            "CG.LOADS -> [[p:old, 29..100000, 500000..599971, 2], [p:new, 0..100000, 800000..900000, 0]]
            CG.LOADS p:n -> [[p:new, _, _, 0]]
            CG.LOADS p:n* -> [[p:new, _, _, 0]]
            CG.LOADS * -> [[p:old, _, _, 2], [p:new, _, _, 0]]
            CG.LOADS q: -> []",
        );
    });
}

#[test]
fn only_the_hundred_oldest_loads_of_the_prefix_are_listed() {
    let server = with_policies("").start();
    let mut client = server.client();
    let keys = numbered("a:", 150).chain(numbered("b:", 150));
    client.pipeline(keys.map(|key| format!("CG.GET {key}")));
    for (command, prefix) in [("CG.LOADS", "a:"), ("CG.LOADS b:", "b:")] {
        let loads = client.call(command);
        let listed: Vec<String> = loads
            .items()
            .iter()
            .map(|load| load.items()[0].text())
            .collect();
        assert_eq!(listed, numbered(prefix, 100).collect::<Vec<_>>());
    }
}

#[test]
fn a_void_load_is_listed_and_so_is_a_lapsed_one_that_still_has_a_place() {
    let server = with_policies("p: MAXLOADS 5").start();
    let mut client = server.client();
    lease(&mut client, "p:void");
    expect(&mut client, "DEL p:void", "1");
    token(&client.call("CG.GET p:lapsed LEASE 1"), "load");
    wait_until("the lease lapses", || {
        stat(&mut client, "leases_lapsed") == 1
    });
    Conversation::over(client).check(
        "CG.LOADS -> [[p:void, _, 500000..600000, 0], [p:lapsed, _, 0, 0]]
        CG.STATS .loads -> 2
        CG.DROPLOADS p: -> 2
        CG.STATS .places -> 0
        CG.LOADS -> []",
    );
}

#[test]
fn keys_of_any_bytes_and_of_every_database_are_listed_and_dropped() {
    let server = with_policies("").start();
    let key = b"\xff\0\r\n%s";
    for mut client in [server.client(), server.resp3_client()] {
        client.ok("SELECT 3");
        token(&client.call_args(&[&b"CG.GET"[..], key]), "load");
        client.ok("SELECT 0");
        let loads = client.call_args(&[b"CG.LOADS", &key[..2]]);
        let load = loads.items()[0].items();
        assert_eq!(load[0], Reply::Bulk(key.to_vec()));
        assert!(load[1..].iter().all(|number| number.int() >= 0));
        assert_eq!(client.call_args(&[b"CG.DROPLOADS", &key[..2]]), 1);
    }
}

#[test]
fn dropping_voids_the_loads_of_a_prefix_and_frees_their_places() {
    check_in_every_way(
        "p: MAXLOADS 3",
        "CG.GET p:a1 -> [load, nil, $cold]
        SET p:a2 old -> OK
        CG.GET p:a2 REFRESH -> [refresh, old, $warm]
        CG.GET p:b -> [load, nil, $kept]
        CG.DROPLOADS p:a -> 2
        CG.DROPLOADS p:a -> 0
        CG.STATS .places -> 1
        CG.GET p:a1 -> [load, nil, $new]
        CG.FILL p:a1 $cold v -> 0
        CG.FILL p:a2 $warm v -> 0
        GET p:a2 -> old
        CG.STATS .places -> 2
        CG.FILL p:b $kept v -> 1
        CG.DROPLOADS * -> 1",
    );
}

#[test]
fn the_readers_behind_a_dropped_load_go_on_at_once() {
    in_every_way("p: MAXLOADS 2", |server, talk| {
        talk.check("CG.GET p:a1 -> [load, nil, _]\nCG.GET p:a2 -> [load, nil, _]");
        let mut waiters = ["p:a1", "p:queued"].map(|key| (key, park(server, key)));
        talk.check("CG.DROPLOADS p:a -> 2");
        for (key, waiter) in &mut waiters {
            talk.hears(waiter, "[load, nil, $t]");
            talk.check(&format!("CG.FILL {key} $t v -> 1"));
        }
    });
}

#[test]
fn both_work_in_a_write_pause_and_the_lease_passes_on_after_it() {
    let primary = with_policies("").start();
    let replica = primary.replica(Server::builder());
    let mut talk = Conversation::over(primary.client());
    talk.check("CG.GET k -> [load, nil, _]");
    let mut waiter = park(&primary, "k");
    talk.check(
        "CLIENT PAUSE 600000 WRITE -> OK
        CG.LOADS -> [[k, _, _, 1]]
        CG.DROPLOADS k -> 1
        CG.LOADS -> []
        CLIENT UNPAUSE -> OK",
    );
    talk.hears(&mut waiter, "[load, nil, _]");
    primary.assert_mirrored_by(&replica);
    Conversation::over(replica.client()).check("CG.LOADS -> []\nCG.DROPLOADS * -> 0");
}

#[test]
fn a_bad_argument_is_named_and_drops_nothing() {
    check_in_every_way(
        "",
        "CG.GET k -> [load, nil, $t]
        CG.DROPLOADS -> error: number of arg
        CG.DROPLOADS k now -> error: number of arg
        CG.DROPLOADS *k -> error: *k
        CG.LOADS *k -> error: *k
        CG.LOADS k 10 -> error: arg
        CG.FILL k $t v -> 1",
    );
}
