//! `cacheguard metrics`: every node's statistics, printed once or served to Prometheus.

mod exposition;

use std::net::{Ipv4Addr, SocketAddr};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow};
use serde::Serialize;
use tiny_http::{Header, Method, Response, Server};

use crate::fleet::{self, Fleet, Member};
use crate::stats::Stats;
use crate::text::{self, Output, Report};
use crate::{ban, exit};

const EXAMPLES: &str = "\
Examples:
  cacheguard metrics
  cacheguard metrics --listen                  (http://127.0.0.1:9736/metrics)
  cacheguard metrics --listen 10.0.0.5:9736

One process covers every node. The page has no login and shows your prefixes.";

const CONTENT_TYPE: &str = "Content-Type: text/plain; version=0.0.4; charset=utf-8";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Serve /metrics instead of printing: on a port of the loopback address, or on address:port
    #[arg(long, value_name = "[ADDRESS:]PORT", num_args = 0..=1, default_missing_value = "9736")]
    #[arg(value_parser = parse_listen, conflicts_with = "json")]
    listen: Option<SocketAddr>,
    /// Outside a cluster: how long a replica that its primary no longer lists is still reported
    #[arg(
        long,
        value_name = "DURATION",
        default_value = "1d",
        requires = "listen"
    )]
    #[arg(value_parser = text::parse_duration)]
    forget_after: Duration,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: fleet::Options,
}

fn parse_listen(text: &str) -> Result<SocketAddr> {
    match text.parse::<u16>() {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text
            .parse()
            .context("give a port, or an IP address and a port"),
    }
}

#[derive(Serialize)]
struct Scrape {
    nodes: Vec<NodeStats>,
    down: Vec<Member>,
}

#[derive(Serialize)]
struct NodeStats {
    #[serde(flatten)]
    member: Member,
    #[serde(flatten)]
    stats: Stats,
}

impl Report for Scrape {
    fn lines(&self) -> Vec<String> {
        exposition::lines(self)
    }
}

fn scrape(fleet: &mut Fleet) -> (Scrape, Vec<Error>) {
    let replies = fleet.ask_all(|node| {
        let mut stats = Stats::read(node)?;
        stats.totals.insert("bans", ban::bans(node)?.len() as u64);
        Ok(stats)
    });
    let node = |(member, stats)| NodeStats { member, stats };
    let scrape = Scrape {
        nodes: replies.answers.into_iter().map(node).collect(),
        down: replies.failed,
    };
    (scrape, replies.failures)
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut fleet = Fleet::open(&args.connection)?;
    fleet.remember_replicas_for(args.forget_after);
    let (first, failures) = scrape(&mut fleet);
    match args.listen {
        _ if first.nodes.is_empty() => {}
        Some(address) => serve(&mut fleet, address)?,
        None => args.output.show(&first)?,
    }
    Ok(exit::conclude(&failures, false))
}

fn serve(fleet: &mut Fleet, address: SocketAddr) -> Result<()> {
    let server =
        Server::http(address).map_err(|error| anyhow!("cannot listen on {address}: {error}"))?;
    let content_type: Header = CONTENT_TYPE.parse().map_err(|()| anyhow!("bad header"))?;
    text::print([format!("Serving http://{}/metrics", server.server_addr())])?;
    let mut logged = Vec::new();
    loop {
        let request = server.recv().context("cannot accept connections")?;
        let response = match (request.method(), request.url().split('?').next()) {
            (Method::Get | Method::Head, Some("/metrics")) => {
                // If no node answers, the known ones are reported as down.
                let _ = fleet.rediscover();
                let (scrape, failures) = scrape(fleet);
                let messages = fleet::messages(&failures);
                for message in messages.iter().filter(|message| !logged.contains(*message)) {
                    text::note(format!("cacheguard: {message}"));
                }
                logged = messages;
                Response::from_data(scrape.lines().join("\n") + "\n")
                    .with_header(content_type.clone())
            }
            _ => Response::from_string("The metrics are at /metrics.\n").with_status_code(404),
        };
        // This fails only if the scraper has closed its connection.
        let _ = request.respond(response);
    }
}
