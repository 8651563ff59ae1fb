use std::path::Path;
use std::process::Command;

use cacheguard_harness::{Cluster, Server, free_port, wait_until};
use tempfile::TempDir;

use crate::run::{address, tool, tool_at};

const COMMANDS: [&str; 12] = [
    "warm ids",
    "invalidate -",
    "invalidate --tags -",
    "top",
    "forecast a:",
    "extend a: --ttl 1h",
    "policy apply -",
    "policy check",
    "ban bot 1m",
    "unban bot",
    "metrics",
    "purge",
];

#[test]
fn every_command_says_plainly_that_the_module_is_not_loaded() {
    let server = Server::builder().without_module().start();
    let message = format!("module is not loaded on {}", address(&server));
    for command in COMMANDS {
        let outcome = tool(&server, command).input("a: TTL 1m\n");
        assert_eq!(outcome.exits(4).says(&message).out, "", "{command}");
    }
}

#[test]
fn every_command_has_examples_and_keeps_the_url_out_of_its_help() {
    let url = format!("redis://ops:hunter2@127.0.0.1:{}", free_port());
    for command in COMMANDS {
        let help = tool_at(&url, command).arg("--help").run().ok();
        help.says("Examples:").says("--json").never_says("hunter2");
    }
    tool_at(&url, "--help").run().ok().says("Exit codes:");
}

#[test]
fn a_server_that_is_not_there_has_an_exit_code_of_its_own() {
    let place = format!("127.0.0.1:{}", free_port());
    let outcome = tool_at(&format!("redis://{place}"), "top").run();
    outcome.exits(5).says(&format!("cannot talk to {place}"));
}

#[test]
fn a_login_comes_from_the_url_or_the_environment_and_is_never_echoed() {
    let server = Server::builder()
        .config("user default off")
        .config("user ops on >hunter2/@ ~* +@all")
        .start();
    let url = |login: &str| format!("redis://{login}{}", address(&server));
    let check = |login: &str| tool_at(&url(login), "policy check");
    check("ops:hunter2%2F%40@").run().ok().never_says("hunter2");
    check("ops@")
        .env("CACHEGUARD_PASSWORD", "hunter2/@")
        .run()
        .ok();

    check("").run().exits(5).says("needs a password");
    let wrong = check("ops:hunter2@").run().exits(5);
    wrong
        .says("refused the user or the password")
        .never_says("hunter2");
    check("hunter2@")
        .run()
        .exits(1)
        .says("no password")
        .never_says("hunter2");
    check("ops:hunter2/@@")
        .run()
        .exits(1)
        .says("%2F")
        .never_says("hunter2");
    let misplaced = tool(&server, "top").arg(url("ops:hunter2@")).run();
    misplaced.exits(2).never_says("hunter2");
    let as_file = tool(&server, "warm ids").arg(url("ops:hunter2@")).run();
    as_file.never_says("hunter2");
}

#[test]
fn the_acl_rules_in_the_manual_are_enough_for_each_command() {
    let manual = include_str!("../../../docs/tool.md");
    let rules_in = |line: &str| {
        let rules = line.split('`').filter(|span| span.starts_with('+'));
        rules.collect::<Vec<_>>().join(" ").replace('\\', "")
    };
    let common = manual.lines().find(|line| line.starts_with("An ACL user"));
    let cluster = Cluster::start(Server::builder());
    assert_eq!(cluster.call("SET a:1 v EX 1000"), "OK");
    assert_eq!(cluster.call("CG.SETNULL a:2 EX 300"), "OK");
    assert_eq!(cluster.call("CG.SET a:3 v EX 1000 TAGS other"), "OK");
    let url = format!("redis://ops:pw@{}", address(&cluster.nodes[0]));
    for (command, input) in [
        ("policy apply - --save", "a: ALLOW ids:{}"),
        ("warm ids:{} --capacity 10", "1"),
        ("top --interval 1ms", ""),
        ("metrics", ""),
        ("forecast a:", ""),
        ("extend a: --ttl 1h", ""),
        ("invalidate -", "a:1"),
        ("invalidate --tags -", "t"),
        ("ban bot 1m", ""),
        ("unban bot", ""),
        ("purge", ""),
    ] {
        let name = format!("`{}`", command.split(' ').next().unwrap());
        let mut rows = manual.lines().filter(|line| line.contains("| `+"));
        let row = rows.find(|row| row.contains(&name));
        let rules = [common, row].map(|line| rules_in(line.unwrap())).join(" ");
        for node in &cluster.nodes {
            node.client()
                .ok(format!("ACL SETUSER ops reset on >pw ~* {rules}"));
        }
        tool_at(&url, command).input(input).ok();
    }
    tool_at(&url, "ban bot 1m").run().exits(1).says("NOPERM");
}

#[test]
fn a_dead_primary_is_missed_until_a_replica_takes_its_place() {
    let builder = Server::builder().config("cluster-replica-no-failover yes");
    let mut cluster = Cluster::with_replicas(builder);
    cluster.nodes[0].kill();
    let (dead, entry) = (address(&cluster.nodes[0]), &cluster.nodes[1]);
    let wait_for_flags = |place: &str, flags: &str| {
        wait_until("the cluster knows", || {
            let nodes = entry.client().call("CLUSTER NODES").text();
            nodes
                .lines()
                .any(|line| line.contains(place) && line.contains(flags))
        });
    };
    wait_for_flags(&dead, "master,fail,");
    tool(entry, "purge").run().exits(5).says(&dead);

    cluster.nodes[3].client().ok("CLUSTER FAILOVER TAKEOVER");
    wait_for_flags(&address(&cluster.nodes[3]), " master");
    tool(entry, "purge").run().ok();
}

#[test]
fn a_sentinel_is_told_apart_from_a_server() {
    let sentinel = Server::builder().sentinel().start();
    tool(&sentinel, "top").run().exits(1).says("Sentinel");
}

/// An authority, and a certificate from it for 127.0.0.1.
fn make_certificates(dir: &Path) {
    let common = "req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
    for arguments in [
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        "-subj /CN=node -keyout node.key -out node.pem -CA ca.pem -CAkey ca.key \
         -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ] {
        let mut openssl = Command::new("openssl");
        openssl.args(common.split(' ')).args(arguments.split(' '));
        let output = openssl
            .current_dir(dir)
            .output()
            .expect("openssl is needed");
        assert!(output.status.success(), "{output:?}");
    }
}

fn tls_server(dir: &Path, config: &str) -> (Server, u16) {
    let (port, dir) = (free_port(), dir.display());
    let server = Server::builder()
        .config(format!("tls-port {port}\ntls-ca-cert-file {dir}/ca.pem"))
        .config(format!(
            "tls-cert-file {dir}/node.pem\ntls-key-file {dir}/node.key"
        ))
        .config(config)
        .start();
    (server, port)
}

#[test]
fn tls_checks_the_server_and_presents_a_client_certificate_to_every_node() {
    let dir = TempDir::new().unwrap();
    make_certificates(dir.path());
    let (primary, port) = tls_server(dir.path(), "");
    let follow = format!("tls-replication yes\nreplicaof 127.0.0.1 {port}");
    let (replica, _) = tls_server(dir.path(), &follow);
    primary.wait_for_replica(&replica);

    let (url, dir) = (format!("rediss://127.0.0.1:{port}"), dir.path().display());
    let ban = |options: &str| tool_at(&url, &format!("ban bot 1h {options}")).run();
    ban("").exits(5).says("--ca");
    ban(&format!("--ca {dir}/ca.pem")).exits(5);
    ban(&format!(
        "--ca {dir}/ca.pem --cert {dir}/node.pem --cert-key {dir}/node.key"
    ))
    .ok()
    .says("on 2 nodes");
    assert_eq!(replica.client().call("CG.BANS").items().len(), 1);
    let plain = tool(&primary, &format!("top --ca {dir}/ca.pem")).run();
    plain.exits(1).says("rediss://");
}

#[test]
fn a_tls_cluster_is_reached_on_its_tls_ports() {
    let dir = TempDir::new().unwrap();
    make_certificates(dir.path());
    let config = "cluster-enabled yes\ntls-cluster yes\ntls-auth-clients no";
    let (node, port) = tls_server(dir.path(), config);
    let mut client = node.client();
    client.ok("CLUSTER ADDSLOTSRANGE 0 16383");
    wait_until("the cluster is up", || {
        client.call("CLUSTER INFO").text().contains("state:ok")
    });
    client.ok("SET a:1 v EX 1000");
    let forecast = tool_at(&format!("rediss://127.0.0.1:{port}"), "forecast a: --ca");
    forecast
        .arg(dir.path().join("ca.pem"))
        .run()
        .ok()
        .says("1 key,");
}

#[test]
fn an_empty_password_variable_is_no_password() {
    let server = Server::start();
    tool(&server, "ban --list")
        .env("CACHEGUARD_PASSWORD", "")
        .run()
        .ok();
}

#[test]
fn the_exit_code_holds_when_nobody_reads_the_errors() {
    let server = Server::start();
    let mut warm = tool(&server, "warm ids").spawn();
    drop(warm.child().stderr.take());
    warm.finish().exits(1);
}

#[test]
fn a_password_stays_hidden_where_a_message_escapes_it() {
    let server = Server::start();
    let url = server.url().replace("://", r#"://ops:a"b\secret@"#);
    for line in ["warm ids", "policy check", "warm ids --column"] {
        let outcome = tool(&server, line).arg(&url).input("id\n1\n");
        outcome.exits(1).says("***@").never_says("secret");
    }
}
