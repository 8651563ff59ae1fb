//! The drill's command line.

use std::path::PathBuf;

use clap::value_parser;

use super::disasters::Disaster;
use crate::text::Output;

const EXAMPLES: &str = "\
The drill starts servers of its own and creates a table of its own, and removes them.
It exits with 0 if every promise is kept, with 3 if one is broken, and with 1 if it cannot run.

Examples:
  cacheguard drill
  cacheguard drill --only avalanche,outage --svg drill.svg
  cacheguard drill --database postgres://me:secret@localhost/scratch --json
  cacheguard drill --only cold-start --policy 'MAXLOADS 4'";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Run only these disasters
    #[arg(
        long,
        value_name = "DISASTER",
        value_delimiter = ',',
        ignore_case = true
    )]
    pub only: Vec<Disaster>,

    /// Keep the shop in this MySQL, MariaDB or PostgreSQL database [default: a SQLite file]
    #[arg(
        long,
        value_name = "URL",
        env = "CACHEGUARD_DRILL_DATABASE",
        hide_env_values = true
    )]
    pub database: Option<String>,

    /// Connections in the shop's database pool
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = value_parser!(u32).range(1..=256))]
    pub pool: u32,

    /// Milliseconds added to each query while it holds its connection
    #[arg(long, value_name = "MS", default_value_t = 5, value_parser = value_parser!(u64).range(0..=100))]
    pub delay: u64,

    /// Run with this percentage of the products, readers and reads
    #[arg(long, value_name = "PERCENT", default_value_t = 100, value_parser = value_parser!(u64).range(2..=100))]
    pub scale: u64,

    /// Policy fields to set on top of each disaster's own, such as 'MAXLOADS 4 LEASE 1s'
    #[arg(long, value_name = "FIELDS")]
    pub policy: Option<String>,

    #[command(flatten)]
    pub output: Output,

    /// Draw database queries over time in this file
    #[arg(long, value_name = "FILE")]
    pub svg: Option<PathBuf>,

    /// The server program to start [default: redis-server, else valkey-server]
    #[arg(long, value_name = "PROGRAM", env = "CACHEGUARD_SERVER")]
    pub server: Option<PathBuf>,

    /// The module to load [default: the one beside this program]
    #[arg(long, value_name = "FILE", env = "CACHEGUARD_MODULE")]
    pub module: Option<PathBuf>,
}
