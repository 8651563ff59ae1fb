use cacheguard_harness::{Cluster, Server};
use serde_json::json;

use crate::run::{lease, tool};

#[test]
fn purge_removes_markers_in_every_database_and_filters_only_when_asked() {
    let server = Server::start();
    let mut client = server.client();
    for database in [0, 3] {
        client.ok(format!("SELECT {database}"));
        client.pipeline((0..1500).map(|n| format!("CG.SETNULL absent:{n} EX 300")));
        lease(&mut client, "loading");
        client.ok("SET value v");
        client.call("CG.BF.ADD ids 1");
        client.ok("CG.SET tagged v TAGS t");
        client.ok("CG.SETNULL tagged:absent EX 300 TAGS t");
    }
    let dry = tool(&server, "purge --filters --dry-run").run().ok();
    dry.says("Would remove 3,002 markers, 4 tagged values and 2 filters.");
    assert_eq!(client.call("DBSIZE"), 1505);

    tool(&server, "purge")
        .run()
        .ok()
        .says("Removed 3,002 markers, 4 tagged values")
        .says("Kept 2 filters");
    assert_eq!(client.call("DBSIZE"), 2);
    let report = tool(&server, "purge --filters --json").run().ok().json();
    assert_eq!(report["filters"], json!({"removed": 2, "left": 0}));
    assert_eq!(client.call("KEYS *").to_string(), "[value]");
}

#[test]
fn purge_covers_every_primary_of_a_cluster() {
    let cluster = Cluster::start(Server::builder());
    for n in 0..30 {
        assert_eq!(cluster.call(format!("CG.SETNULL absent:{n} EX 300")), "OK");
        assert_eq!(cluster.call(format!("CG.SET tagged:{n} v TAGS t")), "OK");
    }
    tool(&cluster.nodes[1], "purge")
        .run()
        .ok()
        .says("Removed 30 markers, 30 tagged values");
    assert!(
        cluster
            .nodes
            .iter()
            .all(|node| node.client().call("DBSIZE") == 0)
    );
}

#[test]
fn only_the_last_purge_ends_the_state_of_unconfirmed_values() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("SET value v");
    client.ok("CG.RECONFIRM");
    tool(&server, "purge").run().ok().says("with --filters");
    tool(&server, "purge --filters --dry-run").run().ok();
    assert_ne!(client.info_int("cacheguard_unconfirmed"), 0);
    tool(&server, "purge --filters").run().ok();
    assert_eq!(client.info_int("cacheguard_unconfirmed"), 0);
    assert_eq!(client.call("GET value"), "v");
}
