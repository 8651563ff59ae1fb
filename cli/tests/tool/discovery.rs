//! Finding every node of fleets that are not in their first, tidy state.

use std::fs;

use cacheguard_harness::{Cluster, Server, wait_until};

use crate::run::{address, lines, tool, tool_at};

fn restart_without_nodes_conf(cluster: &mut Cluster, node: usize, witness: usize) {
    let id = cluster.id(node);
    cluster.nodes[node].kill();
    fs::remove_file(cluster.nodes[node].dir().join("nodes.conf")).unwrap();
    cluster.nodes[node].restart();
    wait_until("its address is dropped", || {
        let nodes = cluster.nodes[witness].client().call("CLUSTER NODES").text();
        nodes
            .lines()
            .any(|line| line.starts_with(&id) && line.contains("noaddr"))
    });
}

#[test]
fn a_node_without_an_address_matters_only_if_it_serves_slots() {
    let builder = Server::builder().config("cluster-replica-no-failover yes");
    let mut cluster = Cluster::with_replicas(builder);
    restart_without_nodes_conf(&mut cluster, 3, 1);
    let entry = cluster.nodes[1].url();
    tool_at(&entry, "ban bot 1m").run().ok().says("on 5 nodes");
    tool_at(&entry, "purge").run().ok();

    let lost = cluster.id(0);
    restart_without_nodes_conf(&mut cluster, 0, 1);
    tool_at(&entry, "purge")
        .run()
        .exits(5)
        .says(&lost)
        .says("lost its address");
    tool_at(&entry, "ban bot 1m")
        .run()
        .exits(5)
        .says("on 4 nodes");
}

#[test]
fn nodes_that_share_a_port_stay_apart_when_they_announce_no_host() {
    let cluster = Cluster::on_one_port(Server::builder());
    let (entry, last) = (&cluster.nodes[0], &cluster.nodes[2]);
    for (kind, ttl) in [("hostname", "1m"), ("unknown-endpoint", "2m")] {
        for node in &cluster.nodes {
            node.client()
                .ok(format!("CONFIG SET cluster-preferred-endpoint-type {kind}"));
        }
        tool(entry, "policy apply -")
            .input(format!("a: TTL {ttl}"))
            .ok();
        for node in &cluster.nodes {
            assert_eq!(node.client().call("CG.POLICY GET a:").field("ttl"), ttl);
        }
        last.client().ok("CG.POLICY SET b: TTL 1h");
        let check = tool(entry, "policy check").run().exits(3);
        check.says(&format!("{} (primary): differs", address(last)));
    }
    let map = format!("policy check --map {}={}", address(last), address(entry));
    tool(entry, &map)
        .run()
        .exits(1)
        .says("two nodes of the cluster");
}

#[test]
fn redirections_without_a_host_are_followed() {
    let builder = Server::builder().config("cluster-preferred-endpoint-type hostname");
    let cluster = Cluster::on_one_port(builder);
    for node in &cluster.nodes {
        node.client().ok("CONFIG SET cluster-node-timeout 60000");
    }
    let [mut source, mut target] = [0, 2].map(|node| cluster.nodes[node].client());
    let slot = source.call("CLUSTER KEYSLOT b").int();
    target.ok(format!(
        "CLUSTER SETSLOT {slot} IMPORTING {}",
        cluster.id(0)
    ));
    source.ok(format!(
        "CLUSTER SETSLOT {slot} MIGRATING {}",
        cluster.id(2)
    ));
    let keys: String = lines(1..=20)
        .lines()
        .map(|n| format!("{{b}}{n}\n"))
        .collect();
    for key in keys.lines() {
        target.ok("ASKING");
        target.ok(format!("SET {key} v"));
    }
    let invalidated = tool(&cluster.nodes[0], "invalidate -").input(keys);
    invalidated.ok().says("20 of them cached");

    // The slot's move ends while a build waits for its input.
    let mut warm = tool(&cluster.nodes[1], "warm {b}ids --capacity 10").spawn();
    wait_until("the build begins", || {
        target.ok("ASKING");
        target.call("EXISTS {b}ids") == 1
    });
    for node in cluster.nodes.iter().rev() {
        node.client()
            .ok(format!("CLUSTER SETSLOT {slot} NODE {}", cluster.id(2)));
    }
    warm.write("1\n2\n");
    warm.finish().ok();
    assert_eq!(target.call("CG.BF.CARD {b}ids"), 2);
}

fn sentinel(primary: &Server) -> Server {
    let watch = format!("sentinel monitor shop 127.0.0.1 {} 2", primary.port());
    let builder = Server::builder().sentinel().config(watch);
    builder.config("sentinel auth-pass shop hunter2").start()
}

#[test]
fn a_sentinel_leads_to_its_primary_and_to_replicas_that_are_down() {
    let primary = Server::start();
    let mut replica = primary.replica(Server::builder());
    let mut client = primary.client();
    replica
        .client()
        .ok("CONFIG SET masterauth hunter2 requirepass hunter2");
    client.ok("CONFIG SET requirepass hunter2");
    let sentinel = sentinel(&primary);
    let mut asked = sentinel.client();
    wait_until("it knows the replica", || {
        asked.call("SENTINEL REPLICAS shop").items().len() == 1
    });

    let url = format!("redis://:hunter2@{}/2", address(&sentinel));
    tool_at(&url, "warm ids").input("1\n").ok();
    client.ok("SELECT 2");
    assert_eq!(client.call("CG.BF.CARD ids"), 1);
    tool_at(&url, "ban bot 1m").run().ok().says("on 2 nodes");

    asked.ok(format!(
        "SENTINEL MONITOR other 127.0.0.1 {} 2",
        replica.port()
    ));
    let unsure = tool_at(&url, "metrics").run().exits(1);
    unsure.says("other").says("shop").says("--primary-name");
    asked.ok("ACL SETUSER default resetpass >its-own");
    let metrics = || tool_at(&url, "metrics --primary-name shop");
    metrics().run().exits(5);
    let direct = tool_at(
        &format!("redis://:hunter2@{}", address(&primary)),
        "metrics",
    );
    direct
        .env("CACHEGUARD_SENTINEL_PASSWORD", "its-own")
        .run()
        .ok();
    replica.kill();
    let scrape = metrics()
        .env("CACHEGUARD_SENTINEL_PASSWORD", "its-own")
        .run();
    let up = |node: &Server, value| format!("cacheguard_up{{node=\"{}\"}} {value}", address(node));
    scrape
        .exits(5)
        .says(&up(&primary, 1))
        .says(&up(&replica, 0));
}
