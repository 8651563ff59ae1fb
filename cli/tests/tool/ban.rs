use cacheguard_harness::{Cluster, Server};

use crate::run::{address, tool};

#[test]
fn a_ban_reaches_and_leaves_every_node_of_a_cluster() {
    let cluster = Cluster::with_replicas(Server::builder());
    let entry = &cluster.nodes[4];
    tool(entry, "ban bot 1h")
        .run()
        .ok()
        .says("Banned for 1h on 6 nodes: bot");
    for node in &cluster.nodes {
        let bans = node.client().call("CG.BANS");
        assert!((3_000_000..=3_600_000).contains(&bans.items()[0].items()[1].int()));
    }
    assert_eq!(cluster.call("CG.GET k CALLER bot").items()[2], "banned");
    tool(entry, "ban --list").run().ok().says("bot: ");

    cluster.nodes[5].client().call("CG.UNBAN bot");
    let odd = format!("{} (replica)", address(&cluster.nodes[5]));
    tool(entry, "ban --list")
        .run()
        .exits(3)
        .says(&format!("missing on {odd}"));
    tool(entry, "unban bot")
        .run()
        .ok()
        .says(&format!("{odd} differed"));
    assert_eq!(cluster.call("CG.GET k CALLER bot").items()[0], "load");
    tool(entry, "unban bot")
        .run()
        .ok()
        .says("Was not banned on 6 nodes");
}

#[test]
fn a_dead_node_is_reported_and_the_others_still_get_the_ban() {
    let mut cluster = Cluster::start(Server::builder());
    cluster.nodes[2].kill();
    let outcome = tool(&cluster.nodes[0], "ban bot 1h").run().exits(5);
    outcome.says("on 2 nodes").says(&address(&cluster.nodes[2]));
    assert_eq!(cluster.nodes[1].client().call("CG.BANS").items().len(), 1);
}

#[test]
fn a_bad_duration_or_caller_bans_nobody() {
    let server = Server::start();
    for duration in ["15", "15M", "0"] {
        tool(&server, "ban bot").arg(duration).run().exits(2);
    }
    tool(&server, "ban")
        .arg("x".repeat(513))
        .arg("1m")
        .run()
        .exits(1)
        .says("512");
    tool(&server, "ban --list").run().ok().says("No bans.");
}
