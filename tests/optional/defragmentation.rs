//! The server moves the module's values to compact its memory.

use cacheguard_harness::{Server, wait_until};
use libtest_mimic::Trial;

use crate::needs::{DEFRAGMENTATION, needing};
use crate::support::*;
use crate::topology::*;

pub fn tests() -> Vec<Trial> {
    needing!(
        DEFRAGMENTATION,
        active_defragmentation_moves_markers_and_changes_nothing,
        active_defragmentation_moves_filters_and_changes_none,
        active_defragmentation_moves_tagged_values_and_they_keep_their_tags,
    )
}

fn active_defragmentation_moves_markers_and_changes_nothing() {
    let server = Server::builder()
        .config("active-defrag-ignore-bytes 1")
        .config("active-defrag-threshold-lower 0")
        .config("active-defrag-cycle-min 25")
        .config("active-defrag-cycle-max 50")
        .start();
    let mut client = server.client();
    client.pipeline(numbered("absent", 20_000).map(|key| format!("CG.SETNULL {key} EX 300")));
    let gaps = numbered("absent", 20_000).filter(|key| !key.ends_with('0'));
    client.pipeline(gaps.map(|key| format!("DEL {key}")));
    let token = lease(&mut client, "k");
    let before = server.content();
    client.ok("CONFIG SET activedefrag yes");
    wait_until("markers have been moved", || {
        client.info_int("active_defrag_key_hits") > 100
    });
    assert_eq!(server.content(), before);
    assert_eq!(client.info_int("cacheguard_null_markers"), 2000);
    expect(&mut client, format!("CG.FILL k {token} v"), "1");
}

fn active_defragmentation_moves_filters_and_changes_none() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline((0..20_000).map(|n| format!("CG.BF.ADD f{n} {n}")));
    client.pipeline(
        (0..20_000)
            .filter(|n| n % 10 > 0)
            .map(|n| format!("DEL f{n}")),
    );
    let before = server.content();
    client.ok("CONFIG SET active-defrag-ignore-bytes 1 active-defrag-threshold-lower 0 active-defrag-cycle-min 25");
    client.ok("CONFIG SET activedefrag yes");
    wait_until("memory is moved", || {
        client.info_int("active_defrag_hits") > 1000
    });
    assert_eq!(server.content(), before);
}

fn active_defragmentation_moves_tagged_values_and_they_keep_their_tags() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline((0..20_000).map(|n| format!("CG.SET k{n} {n:0100} TAGS t{}", n % 20)));
    let gaps = (0..20_000).filter(|n| n % 10 > 0);
    client.pipeline(gaps.map(|n| format!("DEL k{n}")));
    let before = server.content();
    client.ok("CONFIG SET active-defrag-ignore-bytes 1 active-defrag-threshold-lower 0 active-defrag-cycle-min 25");
    client.ok("CONFIG SET activedefrag yes");
    wait_until("memory is moved", || {
        client.info_int("active_defrag_hits") > 2000
    });
    assert_eq!(server.content(), before);
    client.ok("CG.INVALIDATE TAGS t0");
    wait_until("the sweep is done", || client.call("DBSIZE") == 1000);
    expect(&mut client, "CG.PEEK k10", &format!("{:0100}", 10));
}
