//! `CG.PASS`: loads whose results the application does not cache.

use cacheguard_harness::{Server, wait_until};

use crate::support::*;

#[test]
fn after_a_pass_every_waiter_and_reader_loads_side_by_side() {
    let server = Server::start();
    let mut client = server.client();
    let first = lease(&mut client, "k");
    let mut waiters: Vec<_> = (0..100).map(|_| park(&server, "k")).collect();
    expect(&mut client, format!("CG.PASS k {first}"), "1");
    expect(&mut client, format!("CG.PASS k {first}"), "0");
    let mut tokens: Vec<_> = (waiters
        .iter_mut()
        .map(|waiter| token(&waiter.read(), "load")))
    .collect();
    tokens.push(lease(&mut client, "k"));
    for token in tokens {
        expect(&mut client, format!("CG.PASS k {token}"), "1");
    }
    expect(&mut client, "EXISTS k", "0");
    assert_eq!(
        (stat(&mut client, "passes"), stat(&mut client, "loads")),
        (102, 0)
    );
    assert_ne!(lease(&mut client, "k"), lease(&mut client, "k"));
}

#[test]
fn a_fill_a_write_or_nullttl_ends_it() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET short: NULLTTL 50ms");
    for key in ["filled", "written", "deleted", "short:1"] {
        let token = lease(&mut client, key);
        expect(&mut client, format!("CG.PASS {key} {token}"), "1");
    }
    let [one, other] = [(); 2].map(|()| lease(&mut client, "filled"));
    expect(&mut client, format!("CG.FILL filled {other} v"), "1");
    expect(&mut client, format!("CG.FILL filled {one} older"), "0");
    client.ok("SET written v");
    expect(&mut client, "DEL filled written", "2");
    client.call("CG.DEL deleted");
    for key in ["filled", "written", "deleted"] {
        lease(&mut client, key);
        assert_eq!(status(&client.call(format!("CG.GET {key}"))), "busy");
    }
    wait_until("readers wait for each other again", || {
        status(&client.call("CG.GET short:1")) == "busy"
    });
}

#[test]
fn loads_side_by_side_are_fenced_and_obey_the_ceiling() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET * MAXLOADS 5");
    let first = lease(&mut client, "k");
    let mut waiters: Vec<_> = (0..6).map(|_| park(&server, "k")).collect();
    expect(&mut client, format!("CG.PASS k {first}"), "1");
    let tokens: Vec<_> = (waiters[..5]
        .iter_mut()
        .map(|waiter| token(&waiter.read(), "load")))
    .collect();
    assert_eq!(
        (stat(&mut client, "places"), stat(&mut client, "waiters")),
        (5, 1)
    );
    expect(&mut client, format!("CG.PASS k {}", tokens[0]), "1");
    let last = token(&waiters[5].read(), "load");
    expect(&mut client, "DEL k", "1");
    for token in tokens[1..].iter().chain([&last]) {
        expect(&mut client, format!("CG.FILL k {token} old"), "0");
    }
    assert_eq!(stat(&mut client, "places"), 0);
}

#[test]
fn a_failure_among_them_still_starts_a_backoff() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET * BACKOFF 10m");
    for end in ["CG.PASS", "CG.FAIL"] {
        let token = lease(&mut client, "k");
        expect(&mut client, format!("{end} k {token}"), "1");
    }
    assert_eq!(status(&client.call("CG.GET k")), "failed");
}
