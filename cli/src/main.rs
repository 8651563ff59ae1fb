//! The `cacheguard` tool.

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Drills, watches and operates servers that run the cacheguard module.
#[derive(Parser)]
#[command(name = "cacheguard", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {}
}

fn main() -> ExitCode {
    let outcome = Cli::try_parse().map(|cli| run(cli.command));
    outcome
        .unwrap_or_else(|usage| usage.exit())
        .unwrap_or_else(|error| {
            eprintln!("cacheguard: {error:#}");
            ExitCode::FAILURE
        })
}
