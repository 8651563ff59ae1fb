//! Waiting must pay: a connection that may be needed for the `SET` does not wait for it.

use cacheguard_harness::Reply;

use super::*;

#[test]
fn a_reader_on_the_loaders_own_connection_waits_as_in_a_pool() {
    let server = with_policies(PATIENT).start();
    let mut newest = loader(&server, "p:1");
    start_waiting(&server, &mut newest, "p:1");
    server.client().ok("SET p:1 v");
    assert_eq!(newest.read(), "v");
}

#[test]
fn a_connection_that_sends_more_is_let_go_and_still_gets_the_early_refresh() {
    let server = with_policies(&format!("{PATIENT} STALE 1h")).start();
    let mut shared = loader(&server, "p:1");
    start_waiting(&server, &mut shared, "p:1");
    shared.send("SET p:1 v EX 600");
    assert_eq!(
        [shared.read().to_string(), shared.read().to_string()],
        ["nil", "OK"]
    );
    let _other = loader(&server, "p:2");
    expect(&mut shared, "GET p:2", "nil");
    shared.call("EXPIRE p:1 60");
    expect(&mut shared, "GET p:1", "nil");
    expect(&mut shared, "GET p:1", "v");
}

#[test]
fn so_is_one_whose_next_command_came_in_the_same_packet() {
    let server = with_policies(PATIENT).start();
    let mut shared = server.client();
    shared.ok("SET earlier command");
    let replies = shared.pipeline(["GET p:1", "GET p:1", "SET p:1 value"].map(String::from));
    assert_eq!(
        replies,
        [Reply::Nil, Reply::Nil, Reply::Simple("OK".into())]
    );
    let _loader = loader(&server, "p:2");
    let replies = server
        .client()
        .pipeline(["GET p:2", "PING"].map(String::from));
    assert_eq!(replies[0], Reply::Nil);
}

#[test]
fn a_connection_whose_wait_came_to_nothing_waits_for_no_other_key() {
    let server = with_policies(&format!("{PATIENT}; p:first: PLAINWAIT 50ms")).start();
    let (mut twice, mut pooled) = (loader(&server, "p:first:1"), server.client());
    expect(&mut twice, "GET p:first:1", "nil");
    let _loader = loader(&server, "p:first:2");
    pooled.send("GET p:first:2");
    assert_eq!(pooled.read(), Reply::Nil);
    for _ in 0..2 {
        expect(&mut twice, "GET p:2", "nil");
    }
    waiter(&server, "p:2");
}

#[test]
fn asking_twice_on_a_new_connection_each_time_stalls_once() {
    let server = with_policies("p: PLAIN yes PLAINWAIT 50ms LEASE 10m").start();
    let mut client = server.client();
    expect(&mut loader(&server, "p:1"), "GET p:1", "nil");
    wait_until("that connection has closed", || {
        client.info_int("connected_clients") == 1
    });
    client.ok("CG.POLICY SET p: PLAINWAIT 10m");
    let mut next = loader(&server, "p:2");
    expect(&mut next, "GET p:2", "nil");
    waiter(&server, "p:2");
}

#[test]
fn a_thread_that_asks_twice_loads_once_after_each_delete() {
    let server = with_policies("p: PLAIN yes PLAINWAIT 50ms LEASE 10m").start();
    let mut client = server.client();
    for round in 0..5 {
        (0..2).for_each(|_| expect(&mut client, "GET p:1", "nil"));
        client.ok(format!("SET p:1 {round}"));
        expect(&mut client, "GET p:1", &round.to_string());
        client.call("DEL p:1");
    }
}

#[test]
fn where_keys_are_often_left_unset_new_connections_stop_waiting_long() {
    let server = with_policies("p: PLAIN yes PLAINWAIT 50ms LEASE 10m").start();
    let _readers = ["p:1", "p:1", "p:2", "p:2"].map(|key| loader(&server, key));
    server.client().ok("CG.POLICY SET p: PLAINWAIT 10m");
    let _readers = ["p:3", "p:3"].map(|key| loader(&server, key));
}

#[test]
fn nobody_waits_for_a_load_that_usually_takes_longer_than_plainwait() {
    let server = with_policies("p: PLAIN yes PLAINWAIT 50ms LEASE 10m").start();
    let mut slow = loader(&server, "p:1");
    wait_until("the load is slow", || {
        slow.call("CG.LOADS").items()[0].items()[1].int() > 2000
    });
    slow.ok("SET p:1 v");
    let _readers = ["p:2", "p:2"].map(|key| loader(&server, key));
    assert_eq!(
        ["loads", "unleased"].map(|name| stat(&mut slow, name)),
        [2, 0]
    );
}
