//! Ids that a bitmap cannot hold.

use super::*;
use crate::support::{refuse, stat, token};
use crate::topology::rewrite_aof;

const LARGE: u64 = 123_456_789_012;

#[test]
fn random_large_integers_are_rejected() {
    let (_server, mut client) = start();
    client.ok("CG.POLICY SET p: IDRULE int ALLOW ids");
    build(&mut client, "ids", "BITMAP", 1..4);
    let mut rng = fastrand::Rng::with_seed(4);
    let ids = std::iter::repeat_with(|| rng.u64(100_000_000_000..1_000_000_000_000));
    client.pipeline(ids.take(10_000).map(|id| format!("CG.GET p:{id}")));
    assert_eq!(stat(&mut client, "reject"), 10_000);
}

#[test]
fn any_offer_of_such_an_id_lets_them_all_through_until_a_rebuild() {
    let (_server, mut client) = start();
    for offer in ["ADD ids", "MADD ids 5", "INSERT ids ITEMS", "BULKADD ids"] {
        build(&mut client, "ids", "BITMAP", 1..4);
        assert!(rejects_large(&mut client, "ids"));
        refuse(
            &mut client,
            format!("CG.BF.{offer} {LARGE}"),
            "only integers",
        );
        assert!(!rejects_large(&mut client, "ids") && rejects(&mut client, "ids"));
        assert_eq!(client.call("CG.BF.CARD ids"), 3);
    }
    assert_eq!(stat(&mut client, "gate_open"), 4);

    let token = begin(&mut client, "ids", "BITMAP");
    refuse(
        &mut client,
        format!("CG.BF.ADD ids {LARGE}"),
        "only integers",
    );
    client.ok(format!("CG.BF.COMMIT ids {token}"));
    assert!(!rejects_large(&mut client, "ids"));
}

#[test]
fn an_audit_that_finds_such_a_row_counts_as_an_offer() {
    let (_server, mut client) = start();
    client.ok("CG.POLICY SET p: ALLOW ids AUDIT 1");
    build(&mut client, "ids", "BITMAP", 1..4);
    let token = token(
        &client.call(format!("CG.GET p:{LARGE} LEASE 600000")),
        "load",
    );
    assert_eq!(client.call(format!("CG.FILL p:{LARGE} {token} row")), 1);
    assert_eq!(stat(&mut client, "false_rejects"), 1);
    client.ok("CG.POLICY SET p: AUDIT 0");
    assert!(!rejects_large(&mut client, "ids"));
}

#[test]
fn replicas_and_the_aof_know_which_bitmaps_had_such_an_offer() {
    let mut primary = Server::builder()
        .config("appendonly yes\nappendfsync always\naof-use-rdb-preamble no")
        .start();
    let streamed = primary.replica(Server::builder());
    let mut client = primary.client();
    build(&mut client, "exact", "BITMAP", 1..4);
    build(&mut client, "offered", "BITMAP", 1..4);
    refuse(
        &mut client,
        format!("CG.BF.ADD offered {LARGE}"),
        "only integers",
    );
    let knows = |server: &Server| {
        let mut client = server.client();
        client.ok("REPLICAOF NO ONE");
        assert!(rejects_large(&mut client, "exact") && !rejects_large(&mut client, "offered"));
    };
    for replica in [streamed, primary.replica(Server::builder())] {
        primary.assert_mirrored_by(&replica);
        knows(&replica);
    }
    for _ in 0..2 {
        primary.restart();
        knows(&primary);
        rewrite_aof(&primary);
    }
}
