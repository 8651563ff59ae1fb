//! Id rules and signed keys, which reject a read before its key is looked at.

use cacheguard_harness::Server;

use crate::support::*;

#[test]
fn an_id_rule_rejects_even_a_cached_key_and_writes_nothing() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET product: IDRULE int");
    client.ok("CG.POLICY SET product:1 TTL 1m");
    client.ok("CG.POLICY SET user: IDRULE 10..20 IDFIELD -2");
    client.ok("SET product:007 cached");
    for key in [
        "product:007",
        "product:",
        "product:-1",
        "product:1x",
        "user:9:cart",
        "user:21:cart",
        "user:15",
    ] {
        expect(&mut client, format!("CG.GET {key}"), "[reject, nil, id]");
    }
    expect(&mut client, "DBSIZE", "1");
    for key in ["product:7", "product:10", "user:10:cart", "user:eu:20:cart"] {
        lease(&mut client, key);
    }
}

#[test]
fn a_signed_key_needs_its_own_signature_from_any_listed_secret() {
    let server = Server::start();
    let mut client = server.client();
    refuse(&mut client, "CG.SIGN p:1", "cacheguard.secret");
    client.ok("CONFIG SET cacheguard.secret old");
    client.ok("CG.POLICY SET p: SIGNED yes");
    client.ok("SET p:1 v");
    let signature = client.call("CG.SIGN p:1");
    for read in [
        "CG.GET p:1".into(),
        "CG.GET p:1 SIG forged".into(),
        format!("CG.GET p:2 SIG {signature}"),
    ] {
        expect(&mut client, read, "[reject, nil, signature]");
    }
    expect(&mut client, "CG.MGET p:1", "[[reject, nil, signature]]");
    client.call_args(&["CONFIG", "SET", "cacheguard.secret", "new old"]);
    expect(
        &mut client,
        format!("CG.GET p:1 SIG {signature}"),
        "[hit, v, nil]",
    );
    assert_ne!(client.call("CG.SIGN p:1"), signature);
    client.ok("CONFIG SET cacheguard.secret new");
    expect(
        &mut client,
        format!("CG.GET p:1 SIG {signature}"),
        "[reject, nil, signature]",
    );
}

#[test]
fn the_checks_come_in_order_and_a_dry_run_counts_each_read_once() {
    let server = Server::builder().config("cacheguard.secret s").start();
    let mut client = server.client();
    client.ok("CG.POLICY SET p: SIGNED yes IDRULE int");
    client.ok("CG.BAN bot 1h");
    let signature = client.call("CG.SIGN p:x");
    expect(
        &mut client,
        "CG.GET p:x CALLER bot",
        "[reject, nil, banned]",
    );
    expect(&mut client, "CG.GET p:x", "[reject, nil, signature]");
    expect(
        &mut client,
        format!("CG.GET p:x SIG {signature}"),
        "[reject, nil, id]",
    );
    client.ok("CG.POLICY SET p: ENFORCE no");
    lease(&mut client, "p:x");
    expect(
        &mut client,
        "CG.GET p:x CALLER bot",
        "[reject, nil, banned]",
    );
    assert_eq!(
        [
            stat(&mut client, "would_reject"),
            stat(&mut client, "reject")
        ],
        [1, 4]
    );
}

#[test]
fn the_secret_shows_in_no_log_info_or_error() {
    let server = Server::builder()
        .config("cacheguard.secret first-hush")
        .config("loglevel debug")
        .start();
    let mut client = server.client();
    client.ok("CONFIG SET cacheguard.secret second-hush");
    let too_many = client.call_args(&[
        "CONFIG",
        "SET",
        "cacheguard.secret",
        &"third-hush ".repeat(9),
    ]);
    assert!(too_many.error().contains("at most 8"));
    let shown = ["INFO everything", "CONFIG GET *", "CG.STATS", "MODULE LIST"]
        .map(|command| client.call(command));
    assert!(!format!("{too_many} {shown:?} {}", server.log()).contains("hush"));
}

#[test]
fn cg_listkey_names_the_list_of_the_keys_slot_and_the_id() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET product: ALLOW products");
    client.ok("CG.POLICY SET user: ALLOW users:{} IDFIELD 3");
    expect(&mut client, "CG.LISTKEY product:42", "[products, 42]");
    expect(&mut client, "CG.LISTKEY user:{0}:7", "[users:{0}, 7]");
    expect(&mut client, "CG.LISTKEY user:7", "nil");
    expect(&mut client, "CG.LISTKEY other", "nil");
}
