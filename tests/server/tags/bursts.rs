//! Invalidations at the rate of a database's change log.

use cacheguard_harness::{Client, Server, wait_until};

use crate::support::*;

fn invalidate_rows(client: &mut Client, options: &str, rows: usize) {
    let call = |first| {
        let tags = String::from_iter((first..first + 1000).map(|row| format!(" row:{row}")));
        format!("CG.INVALIDATE {options} TAGS{tags}").replace("  ", " ")
    };
    client.pipeline((0..rows).step_by(1000).map(call));
}

fn small_server() -> Server {
    Server::builder().config("maxmemory 100mb").start()
}

#[test]
fn a_burst_during_loads_refuses_their_own_tags_and_hardly_any_other() {
    let server = small_server();
    let mut client = server.client();
    let tokens = Vec::from_iter((0..1000).map(|n| lease(&mut client, &format!("k{n}"))));
    invalidate_rows(&mut client, "", 100_000);
    let stored = tokens.iter().enumerate().map(|(n, token)| {
        let tag = if n < 100 { "row" } else { "other" };
        client
            .call(format!("CG.FILL k{n} {token} v TAGS {tag}:{}", n * 1000))
            .int()
    });
    let stored = Vec::from_iter(stored);
    assert_eq!(stored[..100], [0; 100]);
    assert!(stored.iter().sum::<i64>() >= 895);
    assert_eq!(stat(&mut client, "overflows"), 0);
}

#[test]
fn a_burst_of_holds_shortens_their_own_tags_and_hardly_any_other() {
    let server = small_server();
    let mut client = server.client();
    client.ok("CG.POLICY SET * TTL 10h");
    invalidate_rows(&mut client, "HOLD 600000", 100_000);
    let mut is_shortened = |tag: String| {
        let token = lease(&mut client, &tag);
        client.call(format!("CG.FILL {tag} {token} v TAGS {tag}"));
        client.call(format!("PTTL {tag}")).int() <= 600_000
    };
    assert!((0..100).all(|n| is_shortened(format!("row:{}", n * 1000))));
    assert!(
        (0..1000)
            .filter(|n| is_shortened(format!("other:{n}")))
            .count()
            < 5
    );
}

#[test]
fn a_tag_does_not_wait_for_the_sweep_of_the_burst_before_it() {
    const ROWS: usize = 30_000;
    let server = Server::start();
    let mut client = server.client();
    client.pipeline((0..ROWS).map(|n| format!("CG.SET k{n} v TAGS row:{n}")));
    client.ok("CG.SET last v TAGS last");
    let mut listener = server.client();
    client.ok("CONFIG SET notify-keyspace-events Eg");
    listener.call("SUBSCRIBE __keyevent@0__:del");
    client.ok("MULTI");
    invalidate_rows(&mut client, "", ROWS);
    client.call("CG.INVALIDATE TAGS last");
    client.call("EXEC");
    assert!((0..200).any(|_| listener.read().items()[2].text() == "last"));
    wait_until("all are swept", || client.call("DBSIZE").int() == 0);
}
