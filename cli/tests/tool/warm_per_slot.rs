use cacheguard_harness::{Cluster, Server, wait_until};

use crate::run::{Running, lines, status, tool};

const POLICY: &str = "cacheguard.policies \"product: ALLOW ids:{}\"";

fn keys(nodes: &[Server]) -> i64 {
    nodes
        .iter()
        .map(|node| node.client().call("DBSIZE").int())
        .sum()
}

fn begun(cluster: &Cluster) -> Running {
    let running = tool(&cluster.nodes[0], "warm ids:{} --capacity 1000").spawn();
    wait_until("every slot's build begins", || {
        keys(&cluster.nodes[..3]) == 16384
    });
    running
}

/// How many of the keys are rejected, by whichever node serves each.
fn rejected(nodes: &[Server], keys: impl Iterator<Item = String> + Clone) -> usize {
    let count = |node: &Server| {
        let replies = node
            .client()
            .pipeline(keys.clone().map(|key| format!("CG.GET {key}")));
        replies
            .iter()
            .filter(|reply| reply.to_string().starts_with("[reject"))
            .count()
    };
    nodes.iter().map(count).sum()
}

fn products(ids: std::ops::Range<u32>) -> impl Iterator<Item = String> + Clone {
    ids.map(|id| format!("product:{id}"))
}

#[test]
fn every_slot_gets_a_committed_list_even_with_no_ids() {
    let cluster = Cluster::start(Server::builder().config(POLICY));
    for kind in ["--capacity 1000", "--bitmap"] {
        let outcome =
            tool(&cluster.nodes[1], &format!("warm ids:{{}} {kind}")).input(lines(1..1000));
        outcome.ok().says("999 ids in 16,384 ");
        assert_eq!(rejected(&cluster.nodes, products(1..1000)), 0);
        assert!(rejected(&cluster.nodes, products(1000..21_000)) >= 19_980);
    }
    for node in &cluster.nodes {
        assert_eq!(node.client().info_int("cacheguard_gate_open"), 0);
    }
}

#[test]
fn slots_that_move_during_a_build_are_followed() {
    let cluster = Cluster::start(Server::builder().config(POLICY));
    let mut build = begun(&cluster);
    let next = |node: usize| (node + 1) % 3;
    let owner = cluster.owner("product:1");
    cluster.move_slot(cluster.slot("product:1"), owner, next(owner));

    // This slot stays half moved, so that its old owner answers ASK.
    let (slot, from) = (cluster.slot("product:2"), cluster.owner("product:2"));
    let list = cluster.call("CG.LISTKEY product:2").items()[0].text();
    let (source, target) = (&cluster.nodes[from], &cluster.nodes[next(from)]);
    target.client().ok(format!(
        "CLUSTER SETSLOT {slot} IMPORTING {}",
        cluster.id(from)
    ));
    source.client().ok(format!(
        "CLUSTER SETSLOT {slot} MIGRATING {}",
        cluster.id(next(from))
    ));
    source.client().ok(format!(
        "MIGRATE 127.0.0.1 {} {list} 0 60000",
        target.port()
    ));

    build.write(lines(1..500));
    build.finish().ok();
    cluster.move_slot(slot, from, next(from));
    assert_eq!(rejected(&cluster.nodes, products(1..500)), 0);
    for id in [1, 2] {
        let reply = cluster.call(format!("CG.GET product:{{product:{id}}}"));
        assert_eq!(reply.items()[0], "reject", "the moved list is committed");
    }
}

#[test]
fn a_failover_during_a_build_commits_nothing() {
    let cluster = Cluster::with_replicas(Server::builder().config(POLICY));
    let mut build = begun(&cluster);
    let mut replica = cluster.nodes[3].client();
    replica.ok("CLUSTER FAILOVER TAKEOVER");
    let mut former = cluster.nodes[0].client();
    wait_until("the roles swap", || former.info("role").unwrap() == "slave");
    build.write(lines(1..500));
    build
        .finish()
        .exits(1)
        .says("nothing was committed")
        .says("failover");
    assert_eq!(rejected(&cluster.nodes, products(1..2000)), 0);
}

#[test]
fn ids_go_to_the_slots_of_every_kind_of_key_that_shares_the_list() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET product: ALLOW ids:{}");
    client.ok("CG.POLICY SET product:hot: TTL 1h");
    client.ok("CG.POLICY SET stock: ALLOW ids:{}");
    client.ok("CG.POLICY SET shop: ALLOW ids:{} IDFIELD 2");
    let warm = |keys: &str| tool(&server, &format!("warm ids:{{}} {keys}")).input(lines(1..200));
    warm("")
        .exits(1)
        .says("the policy shop: takes the id from a field");
    warm("--keys product:*").exits(1).says("the policy shop:");
    warm("--keys shop:price:*")
        .exits(1)
        .says("not where the policy has the id");
    assert_eq!(client.call("DBSIZE"), 0);

    warm("--keys shop:*:price --keys shop:*:name --capacity 200").ok();
    for pattern in ["product:*", "stock:*", "shop:*:price", "shop:*:name"] {
        let keys = (1..200).map(|id| pattern.replace('*', &id.to_string()));
        assert_eq!(
            rejected(std::slice::from_ref(&server), keys),
            0,
            "{pattern}"
        );
        assert_eq!(status(&mut client, &pattern.replace('*', "777")), "reject");
    }
}

#[test]
fn a_list_can_be_built_before_its_policy_if_the_keys_are_given() {
    let server = Server::start();
    let warm = |line: &str| tool(&server, &format!("warm {line}")).input("5\n300000\n");
    warm("ids:{}").exits(1).says("--keys");
    warm("{a}:{} --keys product:")
        .exits(1)
        .says("no other { beside {}");
    warm("ids:{} --keys product: --bitmap")
        .exits(1)
        .says("line 2: each slot's bitmap");
    let mut client = server.client();
    assert_eq!(client.call("DBSIZE"), 0);

    warm("ids:{} --keys product:").ok();
    client.ok("CG.POLICY SET product: ALLOW ids:{}");
    assert_eq!(status(&mut client, "product:5"), "load");
    assert_eq!(status(&mut client, "product:6"), "reject");
}

#[test]
fn a_longer_prefix_that_unsets_the_list_or_the_id_field_is_followed() {
    let server = Server::start();
    let policies = "shop: ALLOW ids:{} IDFIELD -1\n\
                    shop:draft: ALLOW \"\"\n\
                    shop:sku: ALLOW ids:{} IDFIELD \"\"\n";
    tool(&server, "policy apply -").input(policies).ok();
    let warm = |keys: &str| tool(&server, &format!("warm ids:{{}} {keys}")).input(lines(1..200));
    for keys in ["--keys shop:draft:*", "--keys shop:sku:*"] {
        warm(keys).exits(1).says("the policy shop: takes the id");
    }

    warm("--keys shop:price:* --capacity 200").ok();
    let mut client = server.client();
    for prefix in ["shop:price:", "shop:sku:"] {
        let keys = (1..200).map(|id| format!("{prefix}{id}"));
        assert_eq!(rejected(std::slice::from_ref(&server), keys), 0, "{prefix}");
        assert_eq!(status(&mut client, &format!("{prefix}777")), "reject");
    }
    assert_eq!(status(&mut client, "shop:draft:777"), "load");
}
