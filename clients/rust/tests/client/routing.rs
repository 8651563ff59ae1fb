//! How the guard reaches a cluster's nodes, and the primary that Sentinel names.

use cacheguard_client::{CacheGuard, Cluster};
use cacheguard_harness as harness;
use redis::ConnectionAddr;
use redis::sentinel::{SentinelClientBuilder, SentinelServerType};

use crate::support::{Database, broken, builder, patient, some};

#[test]
fn a_cluster_needs_a_node_with_a_good_address() {
    assert!(Cluster::new([""; 0]).is_err());
    assert!(Cluster::new(["not an address"]).is_err());
}

#[tokio::test]
async fn every_node_gets_the_credentials_and_a_key_is_followed_as_its_slot_moves() {
    let cluster = harness::Cluster::start(builder().config("user app on >secret ~* +@all"));
    let everywhere = |line: &str| -> Vec<_> {
        let nodes = cluster.nodes.iter();
        nodes.map(|node| node.client().call(line).text()).collect()
    };
    everywhere("CONFIG SET cluster-node-timeout 60000");
    // The first address is of a server that hangs.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let urls = [silent.local_addr().unwrap().port(), cluster.nodes[0].port()];
    let urls = urls.map(|port| format!("redis://app:secret@127.0.0.1:{port}"));
    let guard = CacheGuard::builder(Cluster::new(urls).unwrap()).build();
    let db = Database::new([("{k}:asked", "v"), ("{k}:moved", "v")]);

    // Braces of every kind, each of which the server hashes in its own way.
    let forms = ["p:N", "a{N}b{c}", "{}{N}", "{{N}}", "}N{", "é{N"];
    let keys = (0..30).map(|n| forms[n % 6].replace('N', &n.to_string()));
    let keys: Vec<String> = keys.collect();
    let page = guard.get_or_load_many(&keys, db.many(), patient()).await;
    assert_eq!(page.unwrap().len(), 30);
    assert!(
        everywhere("CLIENT LIST")
            .iter()
            .all(|list| list.contains("user=app"))
    );
    assert!(!everywhere("INFO errorstats").concat().contains("MOVED"));

    let (slot, from) = (cluster.slot("k"), cluster.owner("k"));
    let to = (from + 1) % 3;
    let set_slot = |node: usize, state: &str, other: usize| {
        let line = format!("CLUSTER SETSLOT {slot} {state} {}", cluster.id(other));
        cluster.nodes[node].client().ok(line);
    };
    set_slot(to, "IMPORTING", from);
    set_slot(from, "MIGRATING", to);
    let read = async |key| guard.get_or_load(key, db.one(), patient()).await.unwrap();
    assert_eq!(read("{k}:asked").await, some("v"));
    guard.drain().await;
    cluster.move_slot(slot, from, to);
    assert_eq!(read("{k}:moved").await, some("v"));
    guard.drain().await;
    assert_eq!(
        cluster.nodes[to]
            .client()
            .call("EXISTS {k}:asked {k}:moved"),
        2
    );
    assert_eq!(read("{k}:asked").await, some("v"));
    assert_eq!(db.queries().len(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_frozen_node_holds_up_no_other_even_after_a_redirection() {
    let cluster = harness::Cluster::start(builder());
    for node in &cluster.nodes {
        node.client().ok("CONFIG SET cluster-node-timeout 600000");
    }
    let guard = CacheGuard::builder(Cluster::new([cluster.nodes[0].url()]).unwrap()).build();
    let db = Database::new([("{k}:before", "v"), ("{k}:after", "v"), ("{k}:later", "v")]);
    let read = async |key| guard.get_or_load(key, db.one(), patient()).await.unwrap();
    assert_eq!(read("{k}:before").await, some("v"));

    let from = cluster.owner("k");
    cluster.move_slot(cluster.slot("k"), from, (from + 1) % 3);
    cluster.nodes[(from + 2) % 3]
        .client()
        .ok("CLIENT PAUSE 600000 ALL");
    for key in ["{k}:after", "{k}:later"] {
        assert_eq!(read(key).await, some("v"));
    }
}

#[test]
fn a_guard_on_a_cluster_serves_one_runtime_after_another_and_leaves_nothing() {
    let cluster = harness::Cluster::start(builder());
    let guard = CacheGuard::builder(Cluster::new([cluster.nodes[0].url()]).unwrap()).build();
    let db = Database::new([("a", "v"), ("b", "v")]);
    let read = |key| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let read = runtime.block_on(guard.get_or_load(key, db.one(), patient()));
        assert_eq!(read.unwrap(), some("v"));
        runtime
    };
    drop(read("a"));
    let runtime = read("b");
    drop(guard);
    harness::wait_until("every task has ended", || {
        runtime.metrics().num_alive_tasks() == 0
    });
}

#[tokio::test]
async fn a_primary_that_is_slow_while_sentinel_is_asked_fails_no_read() {
    let primary = builder().start();
    let sentinel = harness::Server::builder()
        .sentinel()
        .config(format!("sentinel monitor c 127.0.0.1 {} 1", primary.port()))
        .config("sentinel down-after-milliseconds c 600000")
        .start();
    harness::wait_until("Sentinel has reached the primary", || {
        sentinel.client().call("SENTINEL MASTER c").field("flags") == "master"
    });
    let address = ConnectionAddr::Tcp("127.0.0.1".into(), sentinel.port());
    let client = SentinelClientBuilder::new([address], "c", SentinelServerType::Master);
    let guard = CacheGuard::builder(client.unwrap().build().unwrap()).build();
    primary.client().ok("SET k v");
    primary.client().ok("CLIENT PAUSE 2500 ALL");
    let read = guard.get_or_load("k", broken, patient()).await;
    assert_eq!(read.unwrap(), some("v"));
}
