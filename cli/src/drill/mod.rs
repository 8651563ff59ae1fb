//! The drill: six cache disasters, each played with plain `GET`/`SETEX` and with cacheguard.
//!
//! It flushes its Redis and rewrites its table, so it only ever uses ones that it made itself
//! (`server`, `database`). `disasters` holds the scripts and `promises` judges them. Every figure
//! is counted at the database (`meter`) or at the reader (`stage`), never asked of the module.
//! All readers are tasks on one thread, which leaves the other cores to the servers.

mod args;
mod cache;
mod chart;
mod database;
mod disasters;
mod meter;
mod product;
mod promises;
mod report;
mod server;
mod size;
mod stage;

use std::num::NonZero;
use std::pin::pin;
use std::process::ExitCode;
use std::rc::Rc;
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
use disasters::Disaster;
use report::{Report, Row, Setup};
use server::Server;
use size::Size;
use stage::{Stage, Theatre};

/// How soon a signal is noticed.
const SIGNAL_POLL: Duration = Duration::from_millis(20);

pub fn run(args: Args) -> Result<ExitCode> {
    if let Some(path) = &args.svg {
        chart::check_destination(path)?;
    }
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let report = LocalSet::new().block_on(&runtime, set_up_and_play(&args))?;
    args.output.show(&report)?;
    if let Some(path) = &args.svg {
        fs::write(path, chart::draw(&report)?).with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(exit::conclude(&[], !report.kept))
}

/// Turns a signal into an error, so that the drill cleans up as after any other.
async fn unless<T>(interrupt: &Interrupt, work: impl Future<Output = Result<T>>) -> Result<T> {
    let mut work = pin!(work);
    loop {
        let polled = timeout(SIGNAL_POLL, &mut work).await;
        // The signal comes first: Ctrl-C also stops the server, and that is no error to report.
        interrupt.check()?;
        if let Ok(result) = polled {
            return result;
        }
    }
}

/// Owns all that must be cleaned up: the directory and the server go when dropped, and the table
/// is dropped however the play ends.
async fn set_up_and_play(args: &Args) -> Result<Report> {
    let interrupt = Interrupt::catch()?.with_hangup()?;
    let size = Size::new(args.scale).within_open_file_limit(args.pool)?;
    let dir = TempDir::with_prefix("cacheguard-drill-").context("no temporary directory")?;
    let location = Location::new(args.database.as_deref(), dir.path())?;
    let server = Server::start(
        args.server.as_deref(),
        args.module.as_deref(),
        dir.path(),
        size.crowd,
    );
    let server = unless(&interrupt, server).await?;
    let database = Database::connect(location, args.pool, Duration::from_millis(args.delay));
    let database = unless(&interrupt, database).await?;
    let theatre = Rc::new(Theatre {
        server,
        database,
        size,
        policy: args.policy.clone().unwrap_or_default(),
    });

    // Not interruptible: a statement abandoned halfway might still create the table.
    theatre.database.create_table().await?;
    let play = async {
        match play_all(&theatre, args).await {
            Ok(report) => Ok(report),
            Err(error) => Err(theatre.server.explain(error).await),
        }
    };
    let report = unless(&interrupt, play).await;
    if let Err(error) = theatre.database.drop_table().await {
        note(format!("{error:#}"));
        ensure!(report.is_err(), "the drill could not clean up");
    }
    report
}

async fn play_all(theatre: &Rc<Theatre>, args: &Args) -> Result<Report> {
    let setup = Setup {
        server: theatre.server.version().await?,
        database: theatre.database.kind(),
        products: theatre.size.products,
        pool: args.pool,
        delay_ms: args.delay,
        cores: thread::available_parallelism().map_or(1, NonZero::get),
        policy: args.policy.clone(),
    };
    // Refuses a bad --policy before any time is spent.
    Stage::new(theatre, Side::Cacheguard)
        .await?
        .guard("")
        .await?;
    note(format!("Stocking the shop: {setup}"));
    theatre.database.stock(theatre.size.products).await?;

    let chosen = |disaster: &&Disaster| args.only.is_empty() || args.only.contains(disaster);
    let disasters: Vec<&Disaster> = Disaster::value_variants().iter().filter(chosen).collect();
    let mut rows = Vec::new();
    for (index, &&disaster) in disasters.iter().enumerate() {
        let story = disaster.story(&theatre.size);
        let (number, count) = (index + 1, disasters.len());
        note(format!("[{number}/{count}] {disaster}: {story}"));
        let plain = disaster.play(theatre, Side::Plain).await?;
        let cacheguard = disaster.play(theatre, Side::Cacheguard).await?;
        rows.push(Row {
            disaster,
            story,
            promise: promises::judge(disaster, &theatre.size, &plain, &cacheguard),
            plain,
            cacheguard,
        });
    }
    Ok(Report::new(setup, rows))
}
