//! The drill: ten cache disasters, each run with `GET` and `SETEX` on a stock server, with the
//! same code under `PLAIN yes`, and with the client library. A database server adds an eleventh.
//!
//! It flushes its Redis and rewrites its table, so it only ever uses ones that it made itself
//! (`server`, `database`). `disasters` has the steps of each, and `targets` checks the results.
//! Every figure is counted at the database (`query_log`) or at the reader (`run`), never asked of
//! the module. All readers are tasks on one thread, which leaves the other cores to the
//! servers.

mod args;
mod cache;
mod chart;
mod database;
mod disasters;
mod follower;
mod item;
mod product;
mod query_log;
mod report;
mod run;
mod server;
mod shop;
mod size;
mod targets;

use std::num::NonZero;
use std::pin::pin;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use tempfile::TempDir;
use tokio::task::LocalSet;
use tokio::time::timeout;

use crate::exit::{self, Interrupt};
use crate::text::note;
pub use args::Args;
use cache::Side;
use database::{Database, Location};
use disasters::{Disaster, sql_change};
use report::{Report, Row, Setup};
use run::{Environment, Run};
use server::{Server, find_module};
use size::Size;

/// How soon a signal is noticed.
const SIGNAL_POLL: Duration = Duration::from_millis(20);

pub fn run(args: Args) -> Result<ExitCode> {
    if let Some(path) = &args.svg {
        chart::check_destination(path)?;
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let report = LocalSet::new().block_on(&runtime, set_up_and_run(&args))?;
    args.output.show(&report)?;
    if let Some(path) = &args.svg {
        fs::write(path, chart::draw(&report)?).with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(exit::conclude(&[], !report.kept))
}

/// Turns a signal into an error, so that the drill cleans up as after any other.
async fn unless_interrupted<T>(
    interrupt: &Interrupt,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let mut work = pin!(work);
    loop {
        let polled = timeout(SIGNAL_POLL, &mut work).await;
        // The signal comes first: Ctrl-C also stops the servers, and that is no error to report.
        interrupt.check()?;
        if let Ok(result) = polled {
            return result;
        }
    }
}

/// Owns all that must be cleaned up: the directory and the servers go when dropped, and the table
/// is dropped however the drill ends.
async fn set_up_and_run(args: &Args) -> Result<Report> {
    let interrupt = Interrupt::catch()?.with_hangup()?;
    let size = Size::new(args.scale).within_open_file_limit(args.pool)?;
    let dir = TempDir::with_prefix("cacheguard-drill-").context("no temporary directory")?;
    let location = Location::new(args.database.as_deref(), dir.path())?;
    let start = async |module, name: &str| {
        let (program, dir) = (args.server.as_deref(), dir.path().join(name));
        let server = Server::start(program, module, &dir, size.breakdown_readers);
        unless_interrupted(&interrupt, server).await
    };
    let server = start(Some(find_module(args.module.as_deref())?), "guarded").await?;
    let stock_server = start(None, "stock").await?;
    let database = Database::connect(location, args.pool, Duration::from_millis(args.delay));
    let database = unless_interrupted(&interrupt, database).await?;
    let env = Rc::new(Environment {
        server,
        stock_server,
        database: Arc::new(database),
        database_url: args.database.clone(),
        size,
        policy: args.policy.clone().unwrap_or_default(),
    });

    // Not interruptible: a statement abandoned halfway might still create the table.
    env.database.create_table().await?;
    let runs = async {
        match run_all(&env, args).await {
            Ok(report) => Ok(report),
            Err(error) => Err(env
                .stock_server
                .explain(env.server.explain(error).await)
                .await),
        }
    };
    let report = unless_interrupted(&interrupt, runs).await;
    if let Err(error) = env.database.drop_table().await {
        note(format!("{error:#}"));
        ensure!(report.is_err(), "the drill could not clean up");
    }
    report
}

async fn run_all(env: &Rc<Environment>, args: &Args) -> Result<Report> {
    let setup = Setup {
        server: env.server.version().await?,
        database: env.database.kind(),
        products: env.size.products,
        pool: args.pool,
        delay_ms: args.delay,
        cores: thread::available_parallelism().map_or(1, NonZero::get),
        policy: args.policy.clone(),
    };
    // Refuses a bad --policy before any time is spent.
    Run::new(env, Side::Cacheguard)
        .await?
        .set_policy("")
        .await?;
    let chosen = |disaster: &&Disaster| args.only.is_empty() || args.only.contains(disaster);
    let mut disasters: Vec<&Disaster> = Disaster::value_variants().iter().filter(chosen).collect();
    if chosen(&&Disaster::SqlChange) && !sql_change::can_run(env, !args.only.is_empty()).await? {
        disasters.retain(|disaster| **disaster != Disaster::SqlChange);
    }
    note(format!("Inserting {setup}"));
    env.database.insert_products(env.size.products).await?;

    let mut rows = Vec::new();
    for (index, &&disaster) in disasters.iter().enumerate() {
        let description = disaster.description(&env.size);
        let (number, count) = (index + 1, disasters.len());
        note(format!("[{number}/{count}] {disaster}: {description}"));
        let stock = disaster.run(env, Side::Stock).await?;
        let plain_policy = match disaster.has_plain_policy() {
            true => Some(disaster.run(env, Side::PlainPolicy).await?),
            false => None,
        };
        let cacheguard = disaster.run(env, Side::Cacheguard).await?;
        let no_policy = match disaster {
            Disaster::ColdStart => Some(disaster.run(env, Side::NoPolicy).await?),
            _ => None,
        };
        let check = |side, outcome| targets::check(disaster, side, &env.size, &stock, outcome);
        rows.push(Row {
            disaster,
            description,
            promise: check(Side::Cacheguard, &cacheguard),
            plain_policy_promise: plain_policy.as_ref().map(|o| check(Side::PlainPolicy, o)),
            no_policy_promise: no_policy.as_ref().map(|o| check(Side::NoPolicy, o)),
            stock,
            plain_policy,
            cacheguard,
            no_policy,
        });
    }
    Ok(Report::new(setup, rows))
}
