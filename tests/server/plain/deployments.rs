//! Replicas, the AOF, a cluster, a write pause, client tracking and I/O threads.

use cacheguard_harness::{Cluster, Reply};

use super::*;

#[test]
fn a_replica_and_the_aof_get_the_effects_and_a_replica_withholds_nothing() {
    let builder = with_policies(&format!("{PATIENT} STALE 1h"));
    let mut primary = builder
        .clone()
        .config("appendonly yes\nappendfsync always")
        .start();
    let replica = primary.replica(builder);
    let mut client = primary.client();
    client.pipeline((0..20).map(|n| format!("SETEX p:{n} 1000 v")));
    client.call_args(&[
        "EVAL",
        "redis.call('SET', KEYS[1], 'v', 'EX', 100)",
        "1",
        "p:script",
    ]);
    client.pipeline(
        [
            "DEL p:1 p:2",
            "GET p:1",
            "DEL p:1",
            "SET p:1 old",
            "EXPIRE p:3 600",
        ]
        .map(String::from),
    );
    primary.assert_mirrored_by(&replica);
    for _ in 0..2 {
        expect(&mut replica.client(), "GET p:3", "v");
        expect(&mut replica.client(), "GET p:1", "nil");
    }
    refuse(&mut replica.client(), "SET p:1 v", "READONLY");
    let content = primary.content();
    primary.restart();
    assert_eq!(primary.content(), content);
}

#[test]
fn in_a_cluster_waiters_get_the_value_and_a_moved_key_is_redirected() {
    let cluster = Cluster::start(with_policies(PATIENT));
    let owner = cluster.owner("p:1");
    let (node, other) = (&cluster.nodes[owner], (owner + 1) % 3);
    let mut first = loader(node, "p:1");
    let mut waiters = [(); 3].map(|()| waiter(node, "p:1"));
    first.ok("SETEX p:1 600 v");
    assert!(waiters.iter_mut().all(|waiter| waiter.read() == "v"));
    refuse(&mut first, "DEL p:1 p:2", "CROSSSLOT");
    cluster.move_slot(cluster.slot("p:1"), owner, other);
    for line in ["GET p:1", "SET p:1 v", "DEL p:1"] {
        refuse(&mut first, line, "MOVED");
    }
    assert_eq!(cluster.call("GET p:1"), "v");
}

#[test]
fn during_a_write_pause_nobody_waits_and_no_value_is_withheld() {
    let primary = with_policies(&format!("{PATIENT} STALE 1h")).start();
    let _replica = primary.replica(Server::builder());
    let mut client = primary.client();
    client.pipeline(["SET p:stale v", "EXPIRE p:stale 600"].map(String::from));
    let (_loader, mut early) = (loader(&primary, "p:1"), waiter(&primary, "p:1"));
    client.ok("CLIENT PAUSE 600000 WRITE");
    expect(&mut client, "GET p:1", "nil");
    expect(&mut client, "GET p:stale", "v");
    assert_eq!(early.read(), Reply::Nil);
    client.ok("CLIENT UNPAUSE");
}

#[test]
fn a_tracking_client_does_not_wait_and_hears_of_each_change() {
    let server = with_policies(&format!("{PATIENT} IDRULE int ABSENT *")).start();
    let (mut first, mut tracking) = (loader(&server, "p:1"), server.resp3_client());
    tracking.ok("CLIENT TRACKING ON");
    expect(&mut tracking, "GET p:junk", "nil");
    for (value, change) in [("nil", "SET p:1 v"), ("v", "DEL p:1")] {
        expect(&mut tracking, "GET p:1", value);
        first.call(change);
        assert_eq!(tracking.read().to_string(), "[invalidate, [p:1]]");
    }
}

#[test]
fn long_pipelines_work_with_io_threads() {
    let server = with_policies("p: PLAIN yes PLAINWAIT 0")
        .config("io-threads 2\nio-threads-do-reads yes")
        .start();
    let mut client = server.client();
    let round = |n| {
        [
            format!("GET p:{n}"),
            format!("SETEX p:{n} 60 {n}"),
            format!("GET p:{n}"),
            format!("DEL p:{n}"),
        ]
    };
    let replies = client.pipeline((0..2000).flat_map(round));
    for (n, replies) in replies.chunks(4).enumerate() {
        assert_eq!(
            Reply::Array(replies.into()).to_string(),
            format!("[nil, OK, {n}, 1]")
        );
    }
}
