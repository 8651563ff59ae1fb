use cacheguard_harness::{Builder, Server, free_port, wait_until};

use crate::certificates::Certificates;
use crate::run::{Outcome, tool, tool_at};

impl Certificates {
    fn builder(&self, name: &str, port: u16) -> Builder {
        let dir = self.0.path().display();
        Server::builder()
            .config(format!("tls-port {port}\ntls-ca-cert-file {dir}/ca.pem"))
            .config(format!(
                "tls-cert-file {dir}/{name}.pem\ntls-key-file {dir}/{name}.key"
            ))
    }

    /// Gives the server and its TLS port.
    fn serve(&self, name: &str, config: &str) -> (Server, u16) {
        loop {
            let port = free_port();
            match self.builder(name, port).config(config).try_start() {
                Ok(server) => return (server, port),
                Err(log) => assert!(log.contains("Address already in use"), "{log}"),
            }
        }
    }

    /// In `line`, `./` stands for this directory.
    fn run(&self, port: u16, line: &str) -> Outcome {
        let line = line.replace("./", &format!("{}/", self.0.path().display()));
        tool_at(&format!("rediss://127.0.0.1:{port}"), &line).run()
    }
}

const NO_CLIENT_CHECK: &str = "tls-auth-clients no";

#[test]
fn tls_checks_the_server_and_presents_a_client_certificate_to_every_node() {
    let files = Certificates::new();
    let (primary, port) = files.serve("node", "");
    let follow = format!("tls-replication yes\nreplicaof 127.0.0.1 {port}");
    let (replica, _) = files.serve("node", &follow);
    primary.wait_for_replica(&replica);

    let ban = |options: &str| files.run(port, &format!("ban bot 1h {options}"));
    ban("").exits(5).says("unknown authority").says("--ca");
    ban("--ca ./ca.pem").exits(5).says("--cert");
    ban("--ca ./ca.pem --cert ./node.pem --cert-key ./node.key")
        .ok()
        .says("on 2 nodes");
    assert_eq!(replica.client().call("CG.BANS").items().len(), 1);

    files.request("stranger", "-x509");
    ban("--ca ./ca.pem --cert ./stranger.pem --cert-key ./stranger.key")
        .exits(5)
        .says("--cert");
    ban("--cert ./node.pem --cert-key ./ca.key")
        .exits(1)
        .says("is not the key of");
    ban("--ca ./node.key").exits(1).says("no certificate");
    tool(&primary, "top --insecure")
        .run()
        .exits(1)
        .says("rediss://");
    tool_at(&format!("redis://127.0.0.1:{port}"), "top")
        .run()
        .exits(5)
        .says("rediss://");
    files
        .run(primary.port(), "top --insecure --timeout 1s")
        .exits(5)
        .says("no TLS")
        .says("--map");
}

#[test]
fn a_certificate_that_names_another_host_or_none_needs_an_option() {
    let files = Certificates::new();
    files.issue("named", "subjectAltName=DNS:cache.test");
    let (_named, port) = files.serve("named", NO_CLIENT_CHECK);
    let check = |port, options: &str| files.run(port, &format!("policy check {options}"));
    let refused = check(port, "--ca ./ca.pem").exits(5);
    refused
        .says("cache.test")
        .says("not 127.0.0.1")
        .says("--sni");
    check(port, "--ca ./ca.pem --sni cache.test").ok();
    check(port, "--ca ./ca.pem --sni other.test").exits(5);

    // As Redis's test script makes server.crt.
    files.issue("nameless", "keyUsage=digitalSignature\nnsCertType=server");
    let (_nameless, port) = files.serve("nameless", NO_CLIENT_CHECK);
    check(port, "--ca ./ca.pem")
        .exits(5)
        .says("names no host")
        .says("--any-name");
    check(port, "--ca ./ca.pem --any-name").ok();
    check(port, "--ca ./nameless.pem").ok();
    check(port, "--ca ./named.pem --any-name")
        .exits(5)
        .says("unknown authority");
}

#[test]
fn a_certificate_with_no_extensions_serves_a_client_and_is_explained_on_a_server() {
    let files = Certificates::new();
    // As Redis's test script makes redis.crt: version 1, or from OpenSSL 3.2 on, version 3.
    files.sign("bare", "");
    let check = |port, options: &str| {
        files.run(
            port,
            &format!("policy check --cert ./bare.pem --cert-key ./bare.key {options}"),
        )
    };
    let (_server, port) = files.serve("node", "");
    check(port, "--ca ./ca.pem").ok();
    for protocol in ["TLSv1.2", "TLSv1.3"] {
        let (_server, port) = files.serve("bare", &format!("tls-protocols {protocol}"));
        check(port, "--ca ./ca.pem").exits(5).says("subjectAltName");
        check(port, "--insecure").ok();
    }
}

#[test]
fn a_self_signed_certificate_is_trusted_if_it_is_given_and_in_date() {
    let files = Certificates::new();
    files.request("own", "-x509");
    let (_own, port) = files.serve("own", NO_CLIENT_CHECK);
    files.run(port, "policy check --ca ./own.pem").ok();
    files
        .run(port, "policy check --ca ./ca.pem")
        .exits(5)
        .says("self-signed");

    files.openssl("x509 -in own.pem -signkey own.key -days 0 -out own.pem");
    let (_expired, port) = files.serve("own", NO_CLIENT_CHECK);
    wait_until("it is refused as expired", || {
        files
            .run(port, "policy check --ca ./own.pem")
            .err
            .contains("has expired")
    });
}

#[test]
fn nodes_that_replicate_without_tls_are_reached_on_their_tls_ports() {
    let files = Certificates::new();
    let (primary, port) = files.serve("node", NO_CLIENT_CHECK);
    let alike = files.builder("node", port).config(NO_CLIENT_CHECK);
    let _alike = primary.replica(alike.beside(&primary, 2));
    files
        .run(port, "ban bot 1h --ca ./ca.pem")
        .ok()
        .says("on 2 nodes");

    let follow = format!("{NO_CLIENT_CHECK}\nreplicaof 127.0.0.1 {}", primary.port());
    let (other, other_port) = files.serve("node", &follow);
    primary.wait_for_replica(&other);
    let map = format!("--map {}=127.0.0.1:{other_port}", other.address());
    files
        .run(port, &format!("ban bot 1h --ca ./ca.pem {map}"))
        .ok()
        .says("on 3 nodes");
}

#[test]
fn a_cluster_is_reached_on_its_tls_ports_with_or_without_tls_between_its_nodes() {
    let files = Certificates::new();
    for between_nodes in ["yes", "no"] {
        let config = format!("cluster-enabled yes\ntls-cluster {between_nodes}\n{NO_CLIENT_CHECK}");
        let (node, port) = files.serve("node", &config);
        let mut client = node.client();
        client.ok("CLUSTER ADDSLOTSRANGE 0 16383");
        wait_until("the cluster is up", || {
            client.call("CLUSTER INFO").text().contains("state:ok")
        });
        client.ok("SET a:1 v EX 1000");
        files
            .run(port, "forecast a: --ca ./ca.pem")
            .ok()
            .says("1 key,");
    }
}
