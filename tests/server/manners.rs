//! Being a good module: `COMMAND`, keyspace events, `WATCH` and client-side caching.

use cacheguard_harness::{Client, Reply, Server};

use crate::support::*;

#[test]
fn every_command_describes_itself_and_its_keys() {
    let server = Server::start();
    let mut client = server.client();
    let names = client.call("COMMAND LIST FILTERBY MODULE cacheguard");
    assert!(names.items().len() > 25);
    for name in names.items() {
        let docs = client
            .call(format!("COMMAND DOCS {name}"))
            .field(&name.text());
        assert!(docs.field("summary").text().ends_with('.'), "{name}");
    }
    for (command, keys) in [
        ("CG.GET k WAIT 5", "[[k, [RW, access, update]]]"),
        (
            "CG.MGET a b",
            "[[a, [RW, access, update]], [b, [RW, access, update]]]",
        ),
        ("CG.PEEK k", "[[k, [RO, access]]]"),
        ("CG.FILL k token value", "[[k, [RW, update]]]"),
    ] {
        expect(
            &mut client,
            format!("COMMAND GETKEYSANDFLAGS {command}"),
            keys,
        );
    }
}

#[test]
fn writes_raise_keyspace_events_and_reads_do_not() {
    let server = Server::builder()
        .config("notify-keyspace-events KA")
        .start();
    let (mut client, mut listener) = (server.client(), server.client());
    client.ok("CG.POLICY SET * STALE 1m AHEAD 0");
    listener.call("SUBSCRIBE __keyspace@0__:k");
    let token = lease(&mut client, "k");
    let fill = format!("CG.FILL k {token} v");
    for command in [
        "CG.GET k",
        &fill,
        &fill,
        "CG.GET k",
        "CG.PEEK k",
        "CG.SET k v NX",
        "CG.DEL k SOFT",
        "CG.GET k",
        "CG.SETNULL k",
        "CG.GET k",
        "CG.DEL k",
    ] {
        client.call(command);
    }
    let events = [(); 6].map(|()| listener.read().items()[2].text());
    assert_eq!(
        events,
        ["cg.loading", "set", "expire", "expire", "cg.null", "del"]
    );
}

fn trips_watch(server: &Server, action: impl FnOnce(&mut Client)) -> bool {
    let mut watcher = server.client();
    watcher.ok("WATCH k");
    action(&mut server.client());
    watcher.ok("MULTI");
    watcher.call("EXEC") == Reply::Nil
}

#[test]
fn only_a_command_that_changes_the_key_trips_watch() {
    let server = Server::start();
    for (command, trips) in [
        ("CG.GET k LEASE 600000", true),
        ("CG.GET k", false),
        ("CG.FILL k wrong-token v", false),
        ("CG.SET k v", true),
        ("CG.GET k", false),
        ("CG.GET k REFRESH", false),
        ("CG.SET k v NX", false),
        ("CG.EXPIRE k EX 1000", true),
        ("CG.SETNULL k", true),
        ("CG.DEL k", true),
        ("CG.DEL k", false),
    ] {
        assert_eq!(
            trips_watch(&server, |client| drop(client.call(command))),
            trips,
            "{command}"
        );
    }
}

#[test]
fn a_fill_invalidates_what_a_client_has_cached_from_cg_peek() {
    let server = Server::start();
    let (mut client, mut cacher) = (server.client(), server.resp3_client());
    let token = lease(&mut client, "k");
    cacher.ok("CLIENT TRACKING on");
    expect(&mut cacher, "CG.PEEK k", "nil");
    client.call("CG.GET k");
    expect(&mut cacher, "PING", "PONG");
    client.call(format!("CG.FILL k {token} v"));
    assert_eq!(cacher.read().to_string(), "[invalidate, [k]]");
}

#[test]
fn cg_peek_works_in_a_read_only_script_and_cg_get_does_not() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("SET k v");
    expect(
        &mut client,
        "EVAL_RO return(redis.call('CG.PEEK',KEYS[1])) 1 k",
        "v",
    );
    refuse(
        &mut client,
        "EVAL_RO return(redis.call('CG.GET',KEYS[1])) 1 k",
        "read-only",
    );
}
