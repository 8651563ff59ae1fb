//! `with-servers PROGRAM [ARG ...]` runs a program with the ports of fresh servers in its
//! environment, so that tests in any language use the one harness.

use std::env;
use std::error::Error;
use std::process::{Command, ExitCode};

use cacheguard_example_servers::lossy_proxy;
use cacheguard_harness::{Cluster, Server};

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let mut words = env::args_os().skip(1);
    let program = words
        .next()
        .ok_or("usage: with-servers PROGRAM [ARG ...]")?;

    let primary = Server::builder()
        .config("cacheguard.bf-aliases yes")
        .start();
    let replica = primary.replica(Server::builder());
    let watch = format!("sentinel monitor cache 127.0.0.1 {} 1", primary.port());
    let sentinel = Server::builder().sentinel().config(watch).start();
    let cluster = Cluster::start(Server::builder());
    let mut nodes = Vec::new();
    for node in &cluster.nodes {
        // These tests fail no node, and a busy machine must not look like a failure.
        node.client().ok("CONFIG SET cluster-node-timeout 60000");
        nodes.push(node.port().to_string());
    }

    let status = Command::new(program)
        .args(words)
        .env("PRIMARY_PORT", primary.port().to_string())
        .env("REPLICA_PORT", replica.port().to_string())
        .env("SENTINEL_PORT", sentinel.port().to_string())
        .env("LOSSY_PORT", lossy_proxy(primary.port())?.to_string())
        .env("CLUSTER_PORTS", nodes.join(" "))
        .status()?;
    Ok(u8::from(!status.success()).into())
}
