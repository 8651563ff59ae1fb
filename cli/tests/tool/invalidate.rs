use std::fs;

use cacheguard_harness::{Client, Cluster, Reply, Server, wait_until};
use serde_json::json;

use crate::run::{address, lease, status, tool};

fn names(prefix: &str, numbers: std::ops::Range<u32>) -> String {
    numbers.map(|n| format!("{prefix}{n}\n")).collect()
}

/// The two ways to invalidate `p:1`, and the end of a write that makes each apply.
const WAYS: [(&str, &str); 2] = [("invalidate", ""), ("invalidate --tags", "TAGS p:1")];

#[test]
fn keys_come_from_a_file_a_pipe_a_column_or_a_command() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline((0..2600).map(|n| format!("SET p:{n} v")));
    let file = server.dir().join("keys.txt");
    fs::write(&file, names("p:", 100..3000) + "p:100\n").unwrap();
    let report = tool(&server, "invalidate --json").arg(&file).run().ok();
    assert_eq!(report.json(), json!({"keys": 2900, "cached": 2500}));

    let piped = tool(&server, "invalidate -").input("\u{feff}p:1\r\n\r\n \"p:2\"\r\n");
    piped.ok().says("Invalidated 2 keys, 2 of them cached.");
    let table = "name;Key\n\"nail; 5\";p:3\n";
    tool(&server, "invalidate --column key").input(table).ok();
    tool(&server, "invalidate -- echo p:4").run().ok();
    assert_eq!(client.call("EXISTS p:1 p:2 p:3 p:4"), 0);
    assert_eq!(client.call("DBSIZE"), 96);
}

#[test]
fn tags_invalidate_their_values_and_no_key_of_the_same_name() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("SET t:0 plain");
    let tags = ["t:0", "t:11999", "SOFT", "TAGS", "商品"];
    client.pipeline(tags.map(|tag| format!("CG.SET with:{tag} v TAGS other {tag}")));
    client.ok("CG.SET kept v TAGS other t:12000");
    // More than one call can take.
    let input = names("t:", 0..12_000) + "SOFT\nTAGS\n商品\n";
    let report = tool(&server, "invalidate --tags --json -")
        .input(input)
        .ok();
    assert_eq!(report.json(), json!({"tags": 12_003}));
    for tag in tags {
        assert_eq!(status(&mut client, &format!("with:{tag}")), "load", "{tag}");
    }
    assert_eq!(
        ["kept", "t:0"].map(|key| status(&mut client, key)),
        ["hit"; 2]
    );
}

#[test]
fn a_load_under_way_is_not_stored() {
    for (line, tags) in WAYS {
        let server = Server::start();
        let mut client = server.client();
        client.ok("CG.POLICY SET p: LEASE 1h");
        let token = lease(&mut client, "p:1");
        tool(&server, line).input("p:1\n").ok();
        assert_eq!(client.call(format!("CG.FILL p:1 {token} old {tags}")), 0);
    }
}

#[test]
fn soft_keeps_a_stale_value_and_hold_shortens_the_next_one() {
    for (line, tags) in WAYS {
        let server = Server::start();
        let mut client = server.client();
        client.ok("CG.POLICY SET p: TTL 1d STALE 10m LEASE 1h");
        client.ok(format!("CG.SET p:1 old {tags}"));
        let invalidate = tool(&server, &format!("{line} --soft --hold 10m"));
        invalidate.input("p:1\n").ok();
        let reply = client.call("CG.GET p:1");
        assert!(reply.to_string().starts_with("[refresh, old"), "{reply}");
        let token = reply.items()[2].text();
        assert_eq!(client.call(format!("CG.FILL p:1 {token} new {tags}")), 1);
        assert!((900..=1200).contains(&client.call("TTL p:1").int()));
    }
}

#[test]
fn bad_input_or_a_failed_export_invalidates_nothing() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.SET p:1 v TAGS p:1");
    let good = names("p:", 0..5000);
    for (way, _) in WAYS {
        let command = |rest: &str| tool(&server, &format!("{way} {rest}"));
        let outcomes = [
            (command("").input(format!("{good}p:2,nail\n")), "line 5001"),
            (command("--column tag").input("key\np:1\n"), "no column"),
            (command("p:1").run(), "cannot read \"p:1\""),
            (
                command("-- sh -c").arg("echo p:1; exit 7").run(),
                "export failed",
            ),
        ];
        for (outcome, cause) in outcomes {
            outcome.exits(1).says("nothing was invalidated").says(cause);
        }
        command("--hold 500").input(&good).exits(2).says("unit");
        command("").input("\n").exits(1).says("the input has no ");
        command("-- true").run().ok().says("the export found none");
    }
    let long = format!("{good}{}\n{}\n", "x".repeat(512), "y".repeat(513));
    let outcome = tool(&server, "invalidate --tags").input(long).exits(1);
    outcome.says("line 5002").says("over 512 bytes");
    assert_eq!(status(&mut client, "p:1"), "hit");
}

#[test]
fn an_interruption_during_the_export_ends_it_and_invalidates_nothing() {
    let server = Server::start();
    server.client().ok("SET p:1 v");
    let started = server.dir().join("started");
    let export = "echo p:1; : > \"$0\"; exec sleep 600";
    let running = tool(&server, "invalidate -- sh -c")
        .arg(export)
        .arg(&started)
        .spawn();
    wait_until("the export runs", || started.exists());
    running
        .stop_with("TERM")
        .exits(130)
        .says("nothing was invalidated");
    assert_eq!(server.client().call("GET p:1"), "v");
}

#[test]
fn a_refusal_says_how_far_it_got() {
    let server = Server::start();
    server.client().ok("ACL SETUSER default resetkeys ~a:*");
    let outcome = tool(&server, "invalidate").input(names("a:", 0..1500) + "b:1\n");
    outcome
        .exits(1)
        .says("after 1,000 of 1,501 keys")
        .says("NOPERM");
}

fn cached(cluster: &Cluster, prefix: &str) -> usize {
    let values = (0..30).map(|n| cluster.call(format!("CG.PEEK {prefix}{n}")));
    values.filter(|value| *value != Reply::Nil).count()
}

/// A cluster with plain values `p:N` and values `page:N` that have the tag `t:N`.
fn filled_cluster(start: fn(cacheguard_harness::Builder) -> Cluster) -> Cluster {
    let cluster = start(Server::builder());
    for n in 0..30 {
        assert_eq!(cluster.call(format!("SET p:{n} v")), "OK");
        assert_eq!(cluster.call(format!("CG.SET page:{n} v TAGS t:{n}")), "OK");
    }
    cluster
}

#[test]
fn keys_and_tags_reach_every_primary_from_the_url_of_a_replica() {
    let cluster = filled_cluster(Cluster::with_replicas);
    let entry = &cluster.nodes[4];
    tool(entry, "invalidate")
        .input(names("p:", 10..40))
        .ok()
        .says("20 of them");
    tool(entry, "invalidate --tags")
        .input(names("t:", 5..40))
        .ok();
    assert_eq!((cached(&cluster, "p:"), cached(&cluster, "page:")), (10, 5));
}

#[test]
fn tryagain_is_repeated_until_the_primary_confirms_or_the_timeout_passes() {
    let cluster = filled_cluster(Cluster::start);
    // The tool calls the primary with the lowest address.
    let mut nodes: Vec<&Server> = cluster.nodes.iter().collect();
    nodes.sort_by_key(|node| node.port());
    let (mut called, mut paused) = (nodes[0].client(), nodes[2].client());
    paused.ok("CLIENT PAUSE 600000 WRITE");
    let mut patient = tool(nodes[0], "invalidate --tags -- echo t:1").spawn();
    let impatient = tool(nodes[0], "invalidate --tags --timeout 5s").input("t:2");
    impatient
        .exits(1)
        .says("after 0 of 1 tag")
        .says("TRYAGAIN")
        .says(&address(nodes[0]));

    let refusals = |client: &mut Client| client.info("errorstat_TRYAGAIN");
    let so_far = refusals(&mut called);
    wait_until("the other is refused too", || {
        refusals(&mut called) != so_far
    });
    assert!(patient.child().try_wait().unwrap().is_none());
    paused.ok("CLIENT UNPAUSE");
    patient.finish().ok();
    assert_eq!(cluster.call("CG.PEEK page:1"), Reply::Nil);
}
