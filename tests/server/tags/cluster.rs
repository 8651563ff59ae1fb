//! One call reaches every primary, whatever the cluster is going through.

use cacheguard_harness::{Client, Cluster, Reply, Server, wait_until};

use super::*;
use crate::sharding::*;
use crate::support::*;
use crate::tag_traffic::{invalidate, with_tag_traffic};

/// Keys of the first, second and third primary.
const KEYS: [&str; 3] = ["{b}k", "{c}k", "{a}k"];

fn with_values(cluster: &Cluster) -> [Client; 3] {
    std::array::from_fn(|n| {
        let mut client = cluster.nodes[n].client();
        client.ok(format!("CG.SET {} old TAGS a", KEYS[n]));
        client
    })
}

#[track_caller]
fn assert_tryagain_names(cluster: &Cluster, reply: &Reply, node: usize) {
    let error = reply.error();
    assert!(
        error.starts_with("TRYAGAIN") && error.contains(&cluster.id(node)),
        "{error}"
    );
}

#[track_caller]
fn wait_until_stored(client: &mut Client, key: &str) {
    wait_until("the tag is open", || {
        client.ok(format!("CG.SET {key} new TAGS a"));
        client.call(format!("CG.PEEK {key}")) == "new"
    });
}

#[test]
fn any_primary_takes_a_call_for_all_and_their_replicas_follow() {
    let cluster = steady(Server::builder());
    for taker in 0..3 {
        let mut clients = with_values(&cluster);
        let loads = [0, 1, 2].map(|n| lease(&mut clients[n], &format!("{}{taker}", KEYS[n])));
        invalidate(&mut clients[taker], "TAGS a");
        for ((client, key), token) in clients.iter_mut().zip(KEYS).zip(loads) {
            expect(client, format!("CG.READ {key}"), ASK);
            expect(
                client,
                format!("CG.FILL {key}{taker} {token} old TAGS a"),
                "0",
            );
            wait_until_stored(client, key);
        }
    }
    let mut clients = with_values(&cluster);
    let in_multi = together(&mut clients[0], &["CG.INVALIDATE TAGS a", "CG.PEEK {b}k"]);
    assert_eq!(in_multi, "[OK, nil]");
    (clients.iter_mut()).for_each(|client| wait_for_tagged_values(client, 0));
    assert_sound(&cluster, AS_FORMED);
}

#[test]
fn a_paused_primary_holds_up_the_reply_and_confirms_when_its_pause_ends() {
    let cluster = steady(Server::builder());
    let [mut taker, mut other, mut paused] = with_values(&cluster);
    paused.ok("CLIENT PAUSE 600000 WRITE");
    let observer = &mut cluster.nodes[0].client();
    // The write follows the call at once, while the tag is surely closed.
    observer.ok("SET {b}plain old");
    let closed = [
        "CG.INVALIDATE TAGS a",
        "CG.SET {b}plain v TAGS a",
        "EXISTS {b}plain",
    ];
    assert_eq!(together(observer, &closed), "[OK, OK, 0]");
    wait_for_tagged_values(&mut other, 0);

    assert_tryagain_names(&cluster, &taker.call("CG.INVALIDATE TAGS a"), 2);
    expect(&mut paused, "CG.READ {a}k", "old");
    wait_until_stored(&mut other, KEYS[1]);
    paused.ok("CLIENT UNPAUSE");
    // What was stored meanwhile may be built from the paused node's value, so the call starts over.
    wait_for_tagged_values(&mut paused, 0);
    wait_for_tagged_values(&mut other, 0);
    invalidate(&mut taker, "TAGS a");
    assert_sound(&cluster, AS_FORMED);
}

#[test]
fn a_replica_that_is_promoted_during_a_call_gets_it_again() {
    let mut cluster = steady(Server::builder());
    let [mut taker, _, mut doomed] = with_values(&cluster);
    cluster.nodes[2].wait_for_replica(&cluster.nodes[5]);
    let doomed_id = cluster.id(2);
    doomed.ok("CLIENT PAUSE 600000 WRITE");
    taker.send("CG.INVALIDATE TAGS a");
    cluster.nodes[2].kill();
    assert!(taker.read().error().contains(&doomed_id));

    let heir = &mut cluster.nodes[5].client();
    assert_eq!(stat(heir, "tagged_values"), 1);
    heir.ok("CLUSTER FAILOVER TAKEOVER");
    wait_for_tagged_values(heir, 0);
    // The dead primary serves no slots now, and stops counting once it is known to have failed.
    set_node_timeout(&cluster.nodes[..2], 1500);
    invalidate(&mut taker, "TAGS a");
    wait_until_stored(heir, KEYS[2]);
}

#[test]
fn a_caller_that_leaves_or_is_unblocked_does_not_stop_its_call() {
    let cluster = Cluster::start(Server::builder());
    let [mut taker, _, mut paused] = with_values(&cluster);
    paused.ok("CG.SET {a}other old TAGS b");
    paused.ok("CLIENT PAUSE 600000 WRITE");
    let (mut leaver, observer) = (cluster.nodes[0].client(), &mut cluster.nodes[0].client());
    let id = taker.call("CLIENT ID");
    taker.send("CG.INVALIDATE TAGS a");
    leaver.send("CG.INVALIDATE TAGS b");
    wait_until("both calls are taken", || {
        stat(observer, "invalidations") == 2
    });
    drop(leaver);
    observer.call(format!("CLIENT UNBLOCK {id}"));
    assert!(taker.read().error().starts_with("TRYAGAIN"));
    paused.ok("CLIENT UNPAUSE");
    wait_for_tagged_values(&mut paused, 0);
    crate::topology::assert_nobody_waits(&cluster.nodes[0]);
}

#[test]
fn no_old_value_is_served_while_slots_move_key_by_key() {
    let cluster = steady(Server::builder());
    with_tag_traffic(&cluster, |run_for| {
        for (tag, from, to) in [("{f}", 0, 2), ("{b}", 0, 1), ("{f}", 2, 1), ("{b}", 1, 0)] {
            cluster.move_slot(cluster.slot(tag), from, to);
            run_for(5);
        }
    });
    assert_sound(&cluster, AS_FORMED);
}
