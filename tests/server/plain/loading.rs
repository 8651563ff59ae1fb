//! One loader, the early refresh, lifetimes and the fence.

use cacheguard_harness::{Reply, wait_until};

use super::*;

#[test]
fn the_first_reader_loads_and_the_others_get_what_any_connection_sets() {
    let server = with_policies(PATIENT).start();
    let mut client = server.client();
    let writes = [
        "SET p:0 v",
        "SETEX p:1 60 v",
        "PSETEX p:2 60000 v",
        "SET p:3 v NX EX 60",
    ];
    for (n, write) in writes
        .into_iter()
        .chain(["MSET p:4 v", "CG.SET p:5 v"])
        .enumerate()
    {
        let key = format!("p:{n}");
        let _loader = loader(&server, &key);
        expect(&mut client, format!("EXISTS {key}"), "0");
        let (mut plain, mut library) = (waiter(&server, &key), park(&server, &key));
        client.ok(write);
        assert_eq!(plain.read(), "v", "{write}");
        assert_eq!(library.read().to_string(), "[hit, v, nil]");
    }
    let stats = client.call("CG.STATS p:");
    assert_eq!(
        ["load", "hit", "loads"].map(|name| stats.field(name).int()),
        [6, 12, 0]
    );
    assert_ne!(stats.field("load_ms_p50"), Reply::Nil);
}

#[test]
fn a_plain_reader_waits_for_a_librarys_load() {
    let server = with_policies(&format!("{PATIENT}; p:zero: ABSENT *")).start();
    let mut client = server.client();
    for (key, end, reply) in [
        ("p:1", "CG.FILL KEY TOKEN v TAGS t", "v"),
        ("p:2", "CG.FILLNULL KEY TOKEN", "nil"),
        ("p:zero:2", "CG.FILLNULL KEY TOKEN", "*"),
        ("p:3", "CG.FAIL KEY TOKEN", "nil"),
        ("p:4", "CG.PASS KEY TOKEN", "nil"),
    ] {
        let token = lease(&mut client, key);
        let mut reader = waiter(&server, key);
        expect(
            &mut client,
            end.replace("KEY", key).replace("TOKEN", &token),
            "1",
        );
        assert_eq!(reader.read().to_string(), reply, "{end}");
    }
}

#[test]
fn one_reader_refreshes_a_value_that_is_due_while_the_others_get_it() {
    let server = with_policies(&format!(
        "{PATIENT}; p:stale: STALE 1h; p:ahead: TTL 2h AHEAD 1h"
    ))
    .start();
    let mut client = server.client();
    for key in ["p:stale:1", "p:ahead:1", "p:unconfirmed:1"] {
        client.ok(format!("MSET {key} old"));
        client.call(format!("EXPIRE {key} 600"));
        client.ok("CG.RECONFIRM p:unconfirmed:");
        let batch = client.pipeline(["MULTI", &format!("GET {key}"), "EXEC"].map(String::from));
        assert_eq!(batch[2].to_string(), "[old]");
        assert_eq!(
            client.call_args(&["EVAL", "return redis.call('GET', KEYS[1])", "1", key]),
            "old"
        );
        expect(&mut client, format!("SET {key} other NX"), "nil");
        let _loader = loader(&server, key);
        expect(&mut client, format!("GET {key}"), "old");
        client.ok(format!("SET {key} new NX EX 86400"));
        expect(&mut client, format!("GET {key}"), "new");
    }
}

#[test]
fn only_a_relative_ttl_is_lengthened() {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let sale = format!(
        "p:sale: CAMPAIGN {}..{} CAMPAIGNTTL 1h JITTER 0",
        now - 10,
        now + 1000
    );
    let server = with_policies(&format!("{PATIENT} STALE 10s JITTER 50%; {sale}")).start();
    let mut client = server.client();
    for write in [
        "SET p:1 v EX 100",
        "set p:1 v px 100000 xx",
        "SETEX p:1 100 v",
        "PSETEX p:1 100000 v",
    ] {
        expect_life(&mut client, write, "p:1", 110_000, 160_000);
    }
    client.pipeline((0..20).map(|n| format!("SETEX p:{n} 1000 v")));
    let ttls = client.pipeline((0..20).map(|n| format!("TTL p:{n}")));
    assert!(
        ttls.iter()
            .any(|ttl| ttl.int().abs_diff(ttls[0].int()) > 10)
    );
    expect_life(
        &mut client,
        "SETEX p:sale:1 100 v",
        "p:sale:1",
        3_610_000,
        3_610_000,
    );
    expect_life(
        &mut client,
        "SET p:lock v NX EX 100",
        "p:lock",
        100_000,
        100_000,
    );
    client.ok("SET p:1 v PXAT 4102444800000");
    expect(&mut client, "SET p:1 w KEEPTTL GET", "v");
    expect(&mut client, "PEXPIRETIME p:1", "4102444800000");
    client.ok("SET p:1 v");
    expect(&mut client, "TTL p:1", "-1");
}

#[test]
fn a_hot_key_is_counted_and_gets_hotttl_when_it_is_set() {
    let server = with_policies(&format!("{PATIENT} HOT 1 HOTTTL 1h")).start();
    let mut client = server.client();
    wait_until("the key is hot when it is set", || {
        client.ok("SETEX p:1 100 v");
        let ttl = client.call("TTL p:1").int();
        client.pipeline((0..500).map(|_| "GET p:1".into()));
        ttl > 3000
    });
    assert_eq!(client.call("CG.HOT").items()[0].items()[0], "p:1");
}

#[test]
fn a_set_that_answers_a_load_from_before_a_delete_is_not_kept() {
    let server = with_policies(PATIENT).start();
    let mut client = server.client();
    for delete in [
        "DEL other p:1",
        "UNLINK p:1",
        "CG.DEL p:1",
        "FLUSHDB",
        "CG.RECONFIRM p:",
    ] {
        let mut slow = loader(&server, "p:1");
        assert!(!matches!(
            client.call(delete),
            Reply::Error(_) | Reply::Int(1)
        ));
        slow.ok("SETEX p:1 60 old");
        loader(&server, "p:1").ok("SETEX p:1 60 new");
        expect(&mut client, "GET p:1", "new");
        expect(&mut client, "DEL p:1", "1");
    }
    assert_eq!(stat(&mut client, "fills_refused"), 5);
}

#[test]
fn the_old_value_is_not_kept_when_a_newer_load_ends_first() {
    let server = with_policies(PATIENT).start();
    let mut client = server.client();
    let mut slow = loader(&server, "p:1");
    let [mut second, mut third] = [(); 2].map(|()| waiter(&server, "p:1"));
    client.call("DEL p:1");
    assert_eq!(second.read(), Reply::Nil);
    second.ok("SET p:1 new");
    assert_eq!(third.read(), Reply::Nil);
    third.ok("SET p:1 new");
    expect(&mut client, "GET p:1", "new");
    slow.ok("SET p:1 old");
    loader(&server, "p:1").ok("SET p:1 new");
    expect(&mut client, "GET p:1", "new");
}

#[test]
fn a_hold_limits_the_life_of_what_a_plain_reader_loads() {
    let server = with_policies(PATIENT).start();
    let mut client = server.client();
    client.call("CG.DEL p:1 HOLD 100000");
    loader(&server, "p:1").ok("SET p:1 v");
    assert!((1..=100).contains(&client.call("TTL p:1").int()));
}

#[test]
fn when_no_set_comes_the_waiters_get_nil_and_the_key_passes() {
    let server = with_policies("p: PLAIN yes PLAINWAIT 300ms LEASE 10m").start();
    let _loaders = [(); 5].map(|()| loader(&server, "p:1"));
    let mut client = server.client();
    client.ok("CG.POLICY SET p: PLAINWAIT 10m");
    loader(&server, "p:1");
    assert_ne!(lease(&mut client, "p:1"), lease(&mut client, "p:1"));
}

#[test]
fn a_loader_that_closes_its_connection_lets_the_waiters_go() {
    let server = with_policies(PATIENT).start();
    let first = loader(&server, "p:1");
    let mut waiters = [(); 3].map(|()| waiter(&server, "p:1"));
    drop(first);
    assert!(waiters.iter_mut().all(|waiter| waiter.read() == Reply::Nil));
}

#[test]
fn nothing_waits_in_a_transaction_a_script_or_mget_or_after_client_unblock() {
    let server = with_policies(PATIENT).start();
    let (_loader, mut client) = (loader(&server, "p:1"), server.client());
    let batch = client.pipeline(["MULTI", "GET p:1", "EXEC"].map(String::from));
    assert_eq!(batch[2].to_string(), "[nil]");
    let script = ["EVAL_RO", "return redis.call('GET', KEYS[1])", "1", "p:1"];
    assert_eq!(client.call_args(&script), Reply::Nil);
    expect(&mut client, "MGET p:1", "[nil]");
    let id = client.call("CLIENT ID");
    start_waiting(&server, &mut client, "p:1");
    expect(&mut server.client(), format!("CLIENT UNBLOCK {id}"), "1");
    assert_eq!(client.read(), Reply::Nil);
}

#[test]
fn a_get_that_follows_exists_gives_the_value_and_a_marker_does_not_exist() {
    let server = with_policies(&format!("{PATIENT} STALE 1h")).start();
    let mut client = server.client();
    client.ok("MSET p:1 v");
    client.call("EXPIRE p:1 600");
    let replies = client.pipeline(["EXISTS p:1", "GET p:1"].map(String::from));
    assert_eq!(Reply::Array(replies).to_string(), "[1, v]");
    lease(&mut client, "p:2");
    expect(&mut client, "EXISTS p:2", "0");
}

#[test]
fn a_value_whose_ttl_came_by_expire_is_not_reloaded_on_each_read() {
    let server = with_policies(&format!("{PATIENT} STALE 1h")).start();
    let mut client = loader(&server, "p:1");
    client.ok("SET p:1 v");
    client.call("EXPIRE p:1 600");
    expect(&mut client, "GET p:1", "v");
    client.call("CG.DEL p:1 SOFT");
    expect(&mut client, "GET p:1", "nil");
}

#[test]
fn reading_back_an_add_that_was_not_kept_takes_no_lease() {
    let server = with_policies(PATIENT).start();
    let mut client = loader(&server, "p:1");
    client.call("DEL p:1");
    let replies = client.pipeline(["SET p:1 old NX", "GET p:1"].map(String::from));
    assert_eq!(Reply::Array(replies).to_string(), "[OK, nil]");
    assert_eq!(stat(&mut client, "loads"), 0);
}

#[test]
fn after_an_absent_row_is_inserted_nobody_waits_for_a_set_that_has_come() {
    let server = with_policies(PATIENT).start();
    let _not_found = loader(&server, "p:1");
    server.client().call("DEL p:1");
    let mut first = loader(&server, "p:1");
    first.ok("SET p:1 v");
    loader(&server, "p:1").ok("SET p:1 v");
    expect(&mut server.client(), "GET p:1", "v");
}

#[test]
fn a_writers_set_after_its_delete_does_not_let_an_old_add_in() {
    let server = with_policies(PATIENT).start();
    let (mut slow, mut writer) = (loader(&server, "p:1"), server.client());
    writer.call("DEL p:1");
    writer.ok("SET p:1 new EX 600");
    slow.call("SET p:1 old EX 600 NX");
    expect(&mut writer, "MGET p:1", "[nil]");
}

#[test]
fn an_unconfirmed_value_whose_reader_sets_nothing_is_served_no_more() {
    let server = with_policies(PATIENT).start();
    let mut client = server.client();
    client.ok("SET p:1 deleted");
    client.ok("CG.RECONFIRM");
    loader(&server, "p:1");
    wait_until("the lease has ended", || stat(&mut client, "loads") == 0);
    (0..3).for_each(|_| expect(&mut client, "GET p:1", "nil"));
    client.ok("SET p:1 new NX");
    expect(&mut client, "GET p:1", "new");
}
