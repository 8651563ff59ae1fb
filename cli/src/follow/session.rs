//! One stretch of following, with fixed primaries and one connection to the log. Any failure ends it.
//!
//! A thread reads the log, one applies its batches, one keeps the lists, and one looks for other
//! primaries. The caller's thread renews the lease, saves the position and sends the heartbeats. Each
//! has its own connections, so that none waits for another.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use redis::cmd;
use tokio::sync::{mpsc, watch};

use super::apply::Applier;
use super::checkpoints::Checkpoints;
use super::feed::Feed;
use super::log::{self, Pace};
use super::primaries::{Mark, Primary};
use super::record::Record;
use super::shared::{Follower, GLANCE, Shared, State};
use super::source::{Position, Source};
use super::{block_on, lists, scout};
use crate::fleet::Fleet;
use crate::text::{count, span};

const TICK: Duration = Duration::from_millis(250);
/// Batches that wait for Redis, which bounds the memory of a transaction of any size.
const QUEUE: usize = 2;

type Worker = JoinHandle<Result<()>>;

pub struct Session {
    shared: Arc<Shared>,
    fleet: Fleet,
    /// The primaries when it began.
    marks: Vec<Mark>,
    checkpoints: Checkpoints,
    saved: watch::Sender<Option<Position>>,
    reader: Option<Worker>,
    /// None of these ends while all is well.
    workers: Vec<Worker>,
    began: Instant,
    pace: Pace,
    /// The total at the last progress line.
    changes_reported: Option<u64>,
    pub was_ready: bool,
}

impl Session {
    /// The caller has the lease.
    pub fn start<S: Source>(
        follower: &Arc<Follower>,
        mut fleet: Fleet,
        record: Option<Record>,
    ) -> Result<Self> {
        let primaries = Primary::read_all(&mut fleet)?;
        let shared = Arc::new(Shared::new(Arc::clone(follower)));
        // Notes who owns each slot before any gap, so that no later move goes unseen.
        scout::pass_doubt_on(&shared, &mut fleet)?;
        let (position, gap) = resume(record.as_ref(), &follower.rules.hash, &primaries);
        let is_unchanged = |mark| primaries.iter().any(|primary| primary.is_still(mark));
        let has_failed_over = record.iter().any(|r| !r.primaries.iter().all(is_unchanged));
        shared.state().lists = record.map_or(Vec::new(), |record| record.lists);
        let keeper =
            lists::Keeper::new(&shared, fleet.duplicate(), gap.is_some(), has_failed_over)?;

        let (sender, batches) = mpsc::channel(QUEUE);
        let saved = watch::Sender::new(None);
        let mut feed = Feed::new(Arc::clone(&follower.rules), sender, saved.subscribe());
        gap.into_iter().for_each(|reason| feed.gap(reason));
        let (applier, scout) = (fleet.duplicate(), fleet.duplicate());
        Ok(Self {
            reader: Some(spawn(&shared, |shared| read::<S>(shared, position, feed))),
            workers: vec![
                spawn(&shared, |shared| Applier::new(shared, applier).run(batches)),
                spawn(&shared, |shared| keeper.run::<S>(shared)),
                spawn(&shared, |shared| scout::run(shared, scout)),
            ],
            marks: primaries.into_iter().map(|primary| primary.mark).collect(),
            checkpoints: Checkpoints::default(),
            began: Instant::now(),
            pace: Pace::start(),
            changes_reported: None,
            was_ready: false,
            shared,
            fleet,
            saved,
        })
    }

    /// Ends well only on a signal.
    pub fn run(&mut self) -> Result<()> {
        loop {
            let is_last = self.shared.follower.interrupt.check().is_err();
            self.tick()?;
            if is_last {
                return self.shared.follower.store.release(&mut self.fleet);
            }
            thread::sleep(if self.was_ready { TICK } else { GLANCE });
            if let Some(index) = self.workers.iter().position(Worker::is_finished) {
                join(self.workers.swap_remove(index))?;
                // The applier has done all that the reader sent before it failed.
                self.tick()?;
                self.reader.take().map_or(Ok(()), join)?;
                bail!("the log ended");
            }
        }
    }

    fn tick(&mut self) -> Result<()> {
        let state = self.shared.state().clone();
        let primaries = Primary::read_all(&mut self.fleet)?;
        let mut pairs = primaries.iter().zip(&self.marks);
        ensure!(
            pairs.all(|(primary, mark)| primary.is_still(mark)),
            "a primary of Redis has restarted or changed its role"
        );
        self.save(&state, &primaries)?;
        if let Some(complete_at) = state.applied.complete_at {
            self.send_heartbeats(&state, complete_at)?;
            self.shared.state().announced = Some(state.lists.clone());
        }
        self.report(&state);
        Ok(())
    }

    fn save(&mut self, state: &State, primaries: &[Primary]) -> Result<()> {
        let Follower { rules, store, .. } = &*self.shared.follower;
        let (mut record, mut safe) = (None, None);
        if let Some(next) = self
            .checkpoints
            .next(state.applied.position.clone(), primaries)
        {
            let lists = state.lists.clone();
            record = Some(Record::new(&rules.hash, next.position, next.marks, lists));
            safe = next.safe;
        }
        ensure!(
            store.renew(&mut self.fleet, record.as_ref())?,
            "another follower has taken over"
        );
        if safe.is_some() {
            self.saved.send_replace(safe);
        }
        Ok(())
    }

    fn send_heartbeats(&mut self, state: &State, complete_at: Instant) -> Result<()> {
        let follower = &self.shared.follower;
        let lists = Vec::from_iter(state.lists.iter().map(|list| &list.name));
        let sent = self.fleet.ask_primaries(|node| {
            let mut command = cmd("CG.HEARTBEAT");
            command
                .arg(&follower.setup.name)
                .arg(("LAG", complete_at.elapsed().as_millis() as u64))
                .arg(("CHANGES", follower.changes.load(Relaxed)))
                .arg(("GAPS", follower.gaps.load(Relaxed)))
                .arg((!lists.is_empty()).then_some(("LISTS", &lists)));
            node.query::<()>(&command)
        });
        sent.map(drop)
    }

    fn report(&mut self, state: &State) {
        let follower = &self.shared.follower;
        if !self.was_ready && state.applied.complete_at.is_some() && state.are_lists_settled {
            self.was_ready = true;
            log::say(format!(
                "Now following {} of {} as {}.",
                count(follower.setup.tables.len() as u64, "table"),
                follower.setup.primary.kind.name(),
                follower.setup.name
            ));
        }
        let lag = state.applied.complete_at.unwrap_or(self.began).elapsed();
        let changes = follower.changes.load(Relaxed);
        if lag >= Pace::PERIOD && Some(changes) > self.changes_reported && self.pace.is_due() {
            self.changes_reported = Some(changes);
            let (changes, lag) = (count(changes, "change"), span(lag.as_secs()));
            log::say(format!("Catching up: {changes} applied, {lag} behind."));
        }
    }
}

impl Drop for Session {
    /// The other threads may be waiting for a silent node. What they still send does no harm.
    fn drop(&mut self) {
        self.shared.end();
        let _ = self.reader.take().map(join);
    }
}

/// Where to go on from, and why there is a gap before it.
fn resume(
    record: Option<&Record>,
    rules: &str,
    primaries: &[Primary],
) -> (Option<Position>, Option<&'static str>) {
    let Some(record) = record else {
        return (None, Some("Redis has no position, as on a first start"));
    };
    if record.rules != rules {
        return (None, Some("the rules have changed"));
    }
    let is_kept = |mark| {
        primaries
            .iter()
            .any(|primary| primary.has_writes_up_to(mark))
    };
    let gap = "a primary of Redis has restarted or been replaced, and may lack some invalidations";
    let gap = (!record.primaries.iter().all(is_kept)).then_some(gap);
    (Some(record.position.clone()), gap)
}

fn read<S: Source>(shared: &Shared, position: Option<Position>, mut feed: Feed) -> Result<()> {
    let setup = &shared.follower.setup;
    let reading = async {
        let findings = S::check(setup).await?;
        if let Some(fatal) = findings.iter().find(|finding| finding.is_fatal) {
            bail!(log::describe(fatal));
        }
        match S::follow(setup, position, &mut feed).await? {}
    };
    let ended = async {
        while !shared.has_ended() {
            tokio::time::sleep(GLANCE).await;
        }
    };
    block_on(async {
        tokio::select! {
            failure = reading => failure,
            () = ended => Ok(()),
        }
    })
}

fn spawn(
    shared: &Arc<Shared>,
    work: impl FnOnce(&Shared) -> Result<()> + Send + 'static,
) -> Worker {
    let shared = Arc::clone(shared);
    thread::spawn(move || work(&shared))
}

fn join(worker: Worker) -> Result<()> {
    let joined = worker.join();
    joined.unwrap_or_else(|_| Err(anyhow!("a thread has panicked")))
}
