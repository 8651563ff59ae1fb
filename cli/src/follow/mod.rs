//! `cacheguard follow`: invalidates keys and tags from the database's change log.
//!
//! A database's [`Source`] reads rows into a [`feed::Feed`], which turns them into batches of keys
//! and tags by the [`Rules`]. A [`session::Session`] applies those and saves the position.

mod apply;
mod batch;
mod check;
mod checkpoints;
mod feed;
mod lists;
mod log;
mod mysql;
mod permissions;
mod postgres;
mod primaries;
mod record;
mod removal;
mod rules;
mod scout;
mod service;
mod session;
mod shared;
mod source;
mod spelling;
mod template;
mod value;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use sha2::{Digest, Sha256};

use crate::database::{Kind, Server};
use crate::exit::{self, Interrupt};
use crate::fleet::{self, Fleet};
use crate::text::Output;
use check::Findings;
use record::Store;
use rules::Rules;
use service::Service;
use shared::Follower;
use source::{Setup, Source};

const EXAMPLES: &str = "\
Examples:
  cacheguard follow rules.toml --database postgres://app@db/shop --check
  cacheguard follow rules.toml --database postgres://app@db/shop
  cacheguard follow rules.toml --database mysql://app@db/shop --database-replica mysql://app@db2/shop

The rules name each table, and what a change to one of its rows invalidates:
  [[table]]
  name = \"product\"
  keys = [\"product:{id}\"]
  tags = [\"product:{id}\", \"category:{category_id}\"]
  admit = [\"product:{id}\"]      # builds and keeps these keys' allow-list

It runs until it is stopped. A second one with the same name stands by.";

/// With `cacheguard_` before it, a name must fit PostgreSQL's 63 bytes.
const MAX_NAME_BYTES: usize = 48;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The rules, in TOML
    rules: PathBuf,
    /// The primary database, as postgres://, mysql:// or mariadb://user:password@host/name
    #[arg(
        long,
        value_name = "URL",
        env = "CACHEGUARD_DATABASE",
        hide_env_values = true
    )]
    database: String,
    /// A replica of it that loaders read. A change is invalidated only once it shows there too.
    /// Repeat it for each
    #[arg(long, value_name = "URL")]
    database_replica: Vec<String>,
    /// Tells this follower from others of the same database or the same Redis [default: the
    /// database's name]
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
    /// Change nothing: say what is missing, and the SQL that mends it
    #[arg(long)]
    check: bool,
    /// Print what --check finds as JSON
    #[arg(long, requires = "check")]
    json: bool,
    /// Remove the follower's slot, publication, position and allow-lists
    #[arg(long, conflicts_with = "check")]
    drop: bool,
    #[command(flatten)]
    connection: fleet::Options,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let rules = Rules::read(&args.rules)?;
    let primary = Server::new(&args.database)?;
    let mut replicas = Vec::new();
    for url in &args.database_replica {
        let replica = Server::new(url).context("--database-replica")?;
        ensure!(
            replica.kind == primary.kind,
            "--database-replica is not a URL of {}",
            primary.kind.name()
        );
        replicas.push(replica);
    }
    let setup = Setup {
        name: (args.name.clone()).unwrap_or_else(|| name_after(primary.database_name())),
        tables: rules.tables.clone(),
        timeout: args.connection.timeout,
        primary,
        replicas,
    };
    match setup.primary.kind {
        Kind::Postgres => run_with::<postgres::Postgres>(&args, rules, setup),
        Kind::MySql => run_with::<mysql::MySql>(&args, rules, setup),
    }
}

fn run_with<S: Source>(args: &Args, rules: Rules, setup: Setup) -> Result<ExitCode> {
    let about = digest(format!("{} {}", rules.hash, setup.primary.place()));
    let store = Store::new(&setup.name, about);
    let fleet = Fleet::open(&args.connection);
    if args.drop {
        removal::remove::<S>(&rules, &setup, &store, fleet)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut fleet = fleet?;
    let found = Findings::gather::<S>(&rules, &setup, &store.key, &mut fleet)?;
    if args.check {
        Output { json: args.json }.show(&found)?;
        return Ok(exit::conclude(&[], found.problems() > 0));
    }
    found.findings.iter().map(log::describe).for_each(log::warn);
    ensure!(found.problems() == 0, "nothing was changed");
    let follower = Follower {
        rules: Arc::new(rules),
        interrupt: Interrupt::catch()?,
        changes: 0.into(),
        gaps: 0.into(),
        last_look: Mutex::default(),
        setup,
        store,
    };
    Service::new(follower, fleet.duplicate()).run::<S>();
    Ok(ExitCode::SUCCESS)
}

fn is_for_names(character: char) -> bool {
    matches!(character, 'a'..='z' | '0'..='9' | '_')
}

fn parse_name(text: &str) -> Result<String> {
    ensure!(
        (1..=MAX_NAME_BYTES).contains(&text.len()) && text.chars().all(is_for_names),
        "a name has 1 to {MAX_NAME_BYTES} of a-z, 0-9 and _"
    );
    Ok(text.to_owned())
}

/// Different databases give different names.
fn name_after(database: Option<String>) -> String {
    let database = database.unwrap_or_else(|| "default".to_owned());
    parse_name(&database).unwrap_or_else(|_| {
        let plain = database.to_lowercase().replace(|c| !is_for_names(c), "_");
        format!("{plain:.40}_{:.6}", digest(&database))
    })
}

/// Short, and the same in every release.
fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(bytes)[..8])
}

/// Runs one of a source's futures on this thread.
fn block_on<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(future);
    // A look-up of a host's name cannot be cancelled.
    runtime.shutdown_background();
    outcome
}
