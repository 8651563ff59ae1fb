use cacheguard_harness::{Cluster, Server};
use serde_json::json;

use crate::run::{address, tool};

const FILE: &str = "# The shop\nproduct: TTL 10m STALE 1m\nuser:\n  MAXLOADS 32\n";

fn field(server: &Server, prefix: &str, name: &str) -> String {
    let fields = server.client().call_args(&["CG.POLICY", "GET", prefix]);
    fields.field(name).to_string()
}

#[test]
fn policies_reach_a_primary_and_its_chained_replicas_from_any_of_them() {
    let primary = Server::start();
    let replica = primary.replica(Server::builder());
    let chained = replica.replica(Server::builder());
    let sibling = primary.replica(Server::builder());
    tool(&chained, "policy check -")
        .input(FILE)
        .exits(3)
        .says("+ user: MAXLOADS 32");
    assert_eq!(field(&primary, "user:", "maxloads"), "0");

    tool(&chained, "policy apply -")
        .input(FILE)
        .ok()
        .says("Applied on 4 nodes");
    for node in [&primary, &replica, &chained, &sibling] {
        assert_eq!(field(node, "product:", "stale"), "1m");
        assert_eq!(field(node, "user:", "maxloads"), "32");
        tool(node, "policy check -")
            .input(FILE)
            .ok()
            .never_says("differs");
    }
}

#[test]
fn check_names_the_node_of_a_cluster_that_differs_from_the_rest() {
    let cluster = Cluster::with_replicas(Server::builder());
    let entry = &cluster.nodes[0];
    tool(entry, "policy apply -")
        .input(FILE)
        .ok()
        .says("Applied on 6 nodes");
    tool(entry, "policy check").run().ok();

    cluster.nodes[4]
        .client()
        .ok("CG.POLICY SET user: MAXLOADS 8");
    let report = tool(entry, "policy check --json").run().exits(3).json();
    let nodes = report["nodes"].as_array().unwrap().iter();
    let odd: Vec<_> = nodes.filter(|node| node["differs"] == true).collect();
    let expected = json!({
        "node": address(&cluster.nodes[4]), "role": "replica", "differs": true,
        "missing": ["user: MAXLOADS 32"], "extra": ["user: MAXLOADS 8"],
    });
    assert_eq!(odd, [&expected]);
}

#[test]
fn a_file_that_any_node_refuses_changes_no_node() {
    let primary = Server::builder().config("cacheguard.secret s3cret").start();
    let replica = primary.replica(Server::builder());
    let apply = |text: &str| tool(&primary, "policy apply -").input(text);
    apply(FILE).ok();
    apply("a: TTL 1m\n\nb: TTL soon\nc: TTL 1m\n")
        .exits(1)
        .says("line 3")
        .says("soon");
    apply("a: SIGNED yes\n")
        .exits(1)
        .says(&address(&replica))
        .says("nothing was changed");
    apply("# nothing\n").exits(1).says("--allow-empty");
    tool(&primary, "policy check -").input(FILE).ok();

    tool(&primary, "policy apply - --allow-empty")
        .input("")
        .ok();
    assert_eq!(replica.client().call("CG.POLICY LIST").items().len(), 0);
}

#[test]
fn check_gives_the_line_of_a_bad_value_and_shows_text_as_text() {
    let server = Server::start();
    let check = |text: &str| tool(&server, "policy check -").input(text);
    check("a: TTL 1m\nzoë:\n  TTL 1m\n\n  STALE später\n  MAXLOADS 4\n")
        .exits(1)
        .says("line 5: ")
        .says("'zoë:'")
        .says("'später'");
    check("a*b:\n  TTL 1m\n").exits(1).says("line 1: ");
    check("zoë: TTL 1m\nहिन्दी: TTL 1m")
        .exits(3)
        .says("+ \"zoë:\" TTL 1m")
        .says("+ \"हिन्दी:\" TTL 1m");
}

#[test]
fn saved_policies_survive_a_restart_whatever_their_prefixes_hold() {
    let mut server = Server::start();
    let file = "\u{feff}\"a b;#\\\"\" ttl 90s\r\n商品: TTL 2m\r\n";
    tool(&server, "policy apply - --save")
        .input(file)
        .ok()
        .says("saved on 1 node.");
    server.restart();
    assert_eq!(field(&server, "商品:", "ttl"), "2m");
    assert_eq!(field(&server, "a b;#\"", "ttl"), "90s");
    tool(&server, "policy check -").input(file).ok();
}

#[test]
fn a_replica_without_the_module_is_reported() {
    let primary = Server::start();
    let replica = primary.replica(Server::builder().without_module());
    let outcome = tool(&primary, "policy apply -").input(FILE).exits(4);
    outcome.says(&format!("not loaded on {}", address(&replica)));
    assert_eq!(field(&primary, "user:", "maxloads"), "32");
}

#[test]
fn pools_and_unset_fields_are_applied_saved_and_compared() {
    let mut server = Server::start();
    let file = "shop: ALLOW ids IDFIELD 2\n  POOL db MAXLOADS 20\n  MAXWAIT 200ms\n\
                shop:draft:\n  ALLOW \"\"\n  IDFIELD \"\" # drafts have no list\n";
    tool(&server, "policy apply - --save").input(file).ok();
    server.restart();
    let fields = ["pool", "maxwait", "allow", "idfield"];
    let values = |prefix| fields.map(|name| field(&server, prefix, name));
    assert_eq!(values("shop:"), ["db", "200ms", "ids", "2"]);
    assert_eq!(values("shop:draft:"), ["db", "200ms", "nil", "nil"]);
    tool(&server, "policy check -").input(file).ok();

    server.client().call("CG.POLICY DEL shop:draft: IDFIELD");
    let outcome = tool(&server, "policy check -").input(file).exits(3);
    outcome.says("  - shop:draft: ALLOW \"\"\n");
}

#[test]
fn saving_stops_where_it_would_keep_a_server_from_starting() {
    let module = cacheguard_harness::module_path().to_str().unwrap();
    let builder = Server::builder().without_module();
    let mut server = builder.argument("--loadmodule").argument(module).start();
    let refused = tool(&server, "policy apply - --save").input(FILE).exits(1);
    refused.says("nothing was changed").says("load it twice");
    assert_eq!(server.client().call("CG.POLICY LIST").items().len(), 0);
    server.restart();

    // As for a server on another machine, the file cannot be read.
    std::fs::remove_file(server.dir().join("redis.conf")).unwrap();
    let warned = tool(&server, "policy apply - --save").input(FILE).ok();
    warned.says("warning").says("--loadmodule");
    assert!(server.try_restart().is_err());
}

#[test]
fn saving_is_quiet_where_the_file_loads_the_module_or_with_force() {
    let server = Server::start();
    assert_eq!(
        tool(&server, "policy apply - --save").input(FILE).ok().err,
        ""
    );
    std::fs::remove_file(server.dir().join("redis.conf")).unwrap();
    let forced = tool(&server, "policy apply - --save --force").input(FILE);
    assert_eq!(forced.ok().says("saved on 1 node").err, "");
}

#[test]
fn the_tool_and_the_server_read_durations_and_prefixes_alike() {
    let server = Server::start();
    for (duration, is_valid) in [
        ("1h30m", true),
        ("90MIN", true),
        ("1.5h", true),
        ("90M", false),
        ("90", false),
    ] {
        let ban = tool(&server, &format!("ban bot {duration}")).run();
        let policy = tool(&server, "policy apply -").input(format!("\"#a\" TTL {duration}"));
        if is_valid {
            ban.ok().says("Banned for 1h 30m");
            policy.ok();
            assert_eq!(field(&server, "#a", "ttl"), "90m");
        } else {
            let cause = ban.exits(2).err;
            let cause = cause
                .split_once("expected")
                .unwrap()
                .1
                .lines()
                .next()
                .unwrap();
            policy.exits(1).says(cause);
        }
    }
    tool(&server, "policy check").run().ok().says("#a TTL 90m");
}

#[test]
fn users_that_plain_would_refuse_are_named_before_anything_changes() {
    let primary = Server::start();
    let replica = primary.replica(Server::builder());
    for node in [&primary, &replica] {
        node.client()
            .ok("ACL SETUSER elsewhere on nopass ~user:* +get");
    }
    replica.client().ok("ACL SETUSER zoë on nopass ~* +get");
    let run = |line: &str| tool(&primary, line).input("product: PLAIN yes");
    let named = "the ACL user 'zoë' needs +cg.plainget";
    run("policy check -")
        .exits(3)
        .says(named)
        .never_says("elsewhere");
    let refused = run("policy apply -").exits(1).says("nothing was changed");
    refused.says(named).says(&address(&replica));
    assert_eq!(field(&primary, "product:", "plain"), "no");

    run("policy apply - --allow-refused-users").ok().says(named);
    run("policy apply -").ok().says(named);
    let report = run("policy check --json").exits(3).json();
    assert_eq!(
        report["nodes"][1]["refused_users"],
        json!({"zoë": "+cg.plainget"})
    );
    replica.client().ok("ACL SETUSER zoë +cg.plainget");
    run("policy check").ok().never_says("zoë");
}
