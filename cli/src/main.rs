//! The `cacheguard` tool.

mod ban;
mod database;
mod drill;
mod exit;
mod extend;
mod fleet;
mod follow;
mod forecast;
mod ids;
mod invalidate;
mod metrics;
mod policy;
mod purge;
mod stats;
mod text;
mod tls;
mod top;
mod warm;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Drills, watches and operates servers that run the cacheguard module.
#[derive(Parser)]
#[command(name = "cacheguard", version, after_help = exit::HELP)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run ten cache disasters with and without cacheguard, on a throwaway server
    Drill(drill::Args),
    /// Build or rebuild an allow-list from a database, a file, a pipe or an export command
    Warm(warm::Args),
    /// Invalidate keys or tags after a change that was made outside the application
    Invalidate(invalidate::Args),
    /// Follow the database's change log, and invalidate the keys and tags of every changed row
    Follow(follow::Args),
    /// Watch policies, ceilings, loads, hot keys and suspects live
    Top(top::Args),
    /// Show when a prefix's keys will expire, and point out a coming avalanche
    Forecast(forecast::Args),
    /// Lengthen and spread TTLs before a peak, never shortening one
    Extend(extend::Args),
    /// Apply or compare policies on every node
    #[command(subcommand)]
    Policy(policy::Command),
    /// Refuse a caller's reads on every node for a while
    Ban(ban::BanArgs),
    /// Lift a ban on every node
    Unban(ban::UnbanArgs),
    /// Print or serve the statistics in Prometheus's format
    Metrics(metrics::Args),
    /// Remove markers, tagged values and filters, so that a server can start without the module
    Purge(purge::Args),
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Drill(args) => drill::run(args),
        Command::Warm(args) => warm::run(args),
        Command::Invalidate(args) => invalidate::run(args),
        Command::Follow(args) => follow::run(args),
        Command::Top(args) => top::run(args),
        Command::Forecast(args) => forecast::run(args),
        Command::Extend(args) => extend::run(args),
        Command::Policy(command) => policy::run(command),
        Command::Ban(args) => ban::ban(args),
        Command::Unban(args) => ban::unban(args),
        Command::Metrics(args) => metrics::run(args),
        Command::Purge(args) => purge::run(args),
    }
}

fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(cli) => run(cli.command).unwrap_or_else(|error| exit::report(&error)),
        Err(usage) => exit::report_usage(&usage),
    }
}
