//! Bulk commands that are done in slices, while the server serves others.

use cacheguard_harness::{Client, Reply, Server, wait_for, wait_until};

use super::*;

const IDS: Range<u64> = 0..150_000;
/// It grows many layers, so a large blob takes many slices.
const SLOW_FILTER: &str = "CG.BF.RESERVE ids 1e-9 1000 EXPANSION 1";

fn blob(ids: Range<u64>) -> String {
    ids.map(|id| format!("{id}\n")).collect()
}

/// A client whose add is half done, and held there by a pause of writes.
fn held_add(server: &Server) -> Client {
    let (mut observer, mut adder) = (server.client(), server.client());
    wait_for("an add is paused before it ends", || {
        observer.call("DEL ids");
        observer.ok(SLOW_FILTER);
        adder.send_args(&["CG.BF.BULKADD", "ids", &blob(IDS)]);
        wait_until("the add begins", || observer.call("CG.BF.CARD ids") != 0);
        observer.ok("CLIENT PAUSE 600000 WRITE");
        if observer.call("CG.BF.CARD ids").int() < IDS.end as i64 / 2 {
            return Some(());
        }
        observer.ok("CLIENT UNPAUSE");
        adder.read();
        None
    });
    adder
}

#[test]
fn a_sliced_blob_gives_the_replies_and_the_replica_of_a_whole_one() {
    let (server, mut client) = start();
    let replica = server.replica(Server::builder());
    client.ok("SELECT 3");
    client.ok(SLOW_FILTER);
    assert_eq!(client.call("COPY ids whole"), 1);
    for (command, ids) in [("CG.BF.BULKADD", 0..60_000), ("CG.BF.BULKEXISTS", IDS)] {
        let sliced = bulk(&mut client, command, "ids", ids.clone());
        client.ok("MULTI");
        bulk(&mut client, command, "whole", ids);
        assert_eq!(client.call("EXEC").items(), [sliced]);
    }
    let digests = client.call("DEBUG DIGEST-VALUE ids whole");
    assert_eq!(digests.items()[0], digests.items()[1]);
    server.assert_mirrored_by(&replica);
    let absent = bulk(&mut client, "CG.BF.BULKEXISTS", "none", IDS);
    assert!(absent.bytes() == vec![b'0'; IDS.count()]);
}

#[test]
fn an_add_waits_out_a_pause_while_reads_go_on_and_ends_without_its_client() {
    let (server, mut client) = start();
    let replica = server.replica(Server::builder());
    drop(held_add(&server));
    wait_until("the client has gone", || {
        client.info_int("blocked_clients") == 0
    });
    assert!(!has_all(&mut client, "ids", IDS));
    client.ok("CLIENT UNPAUSE");
    wait_until("the last id is added", || {
        has_all(&mut client, "ids", IDS.end - 10..IDS.end)
    });
    assert!(has_all(&mut client, "ids", IDS));
    server.assert_mirrored_by(&replica);
}

#[test]
fn an_add_that_cannot_be_finished_says_so() {
    let (server, mut client) = start();
    let mut adder = held_add(&server);
    let replace = ["CLIENT UNPAUSE", "RENAME ids moved", "CG.BF.ADD ids new"];
    client.pipeline(replace.map(String::from));
    let error = adder.read();
    assert!(error.error().starts_with("TRYAGAIN the filter was deleted"));
    assert_eq!(client.call("CG.BF.CARD ids"), 1);

    let mut adder = held_add(&server);
    let clients = client.call("CLIENT LIST").text();
    let blocked = clients.lines().find(|line| line.contains(" flags=b "));
    let id = blocked.and_then(|line| line.strip_prefix("id=")?.split(' ').next());
    assert_eq!(client.call(format!("CLIENT UNBLOCK {}", id.unwrap())), 1);
    let error = adder.read();
    assert!(
        error
            .error()
            .starts_with("TRYAGAIN the client was unblocked")
    );
    assert_eq!(adder.call("PING"), "PONG");
}

#[test]
fn a_writable_replica_takes_a_large_blob() {
    let server = Server::start();
    let replica = server.replica(Server::builder().config("replica-read-only no"));
    let mut client = replica.client();
    client.ok(SLOW_FILTER);
    add(&mut client, "ids", IDS).int();
    assert!(has_all(&mut client, "ids", IDS));
}

#[test]
fn a_bitmap_takes_nothing_of_a_large_blob_whose_last_item_is_no_integer() {
    let (_server, mut client) = start();
    build(&mut client, "ids", "BITMAP", 0..1);
    let reply = client.call_args(&["CG.BF.BULKADD", "ids", &(blob(IDS) + "seven")]);
    assert!(matches!(&reply, Reply::Error(error) if error.contains("seven")));
    assert_eq!(client.call("CG.BF.CARD ids"), 1);
    assert_eq!(add(&mut client, "ids", IDS), IDS.end as i64 - 1);
}

#[test]
fn the_old_generation_gets_a_whole_blob_that_the_new_one_has_no_room_for() {
    let (_server, mut client) = start();
    build(&mut client, "ids", "1e-9 200000", 0..1);
    begin(&mut client, "ids", "1e-9 100");
    let size = client.call("CG.BF.INFO ids SIZE").items()[0].int();
    client.ok(format!("CONFIG SET cacheguard.max-filter-bytes {size}"));
    assert!(
        add(&mut client, "ids", IDS)
            .error()
            .contains("max-filter-bytes")
    );
    assert!(has_all(&mut client, "ids", IDS));
}
