//! Reads the log into the feed.

use std::cell::{Cell, RefCell};
use std::collections::{HashSet, VecDeque};
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::pgoutput::{self, Change, Lsn, Message};
use super::probe::{Probe, Prober};
use super::rows::Relations;
use super::start::{Place, Start};
use super::visibility::{Readers, Unseen};
use super::{check, stream};
use crate::follow::feed::{Feed, Progress};
use crate::follow::log;
use crate::follow::shared::GLANCE;
use crate::follow::source::Position;
use crate::text::printable;

/// Between two batches that are not full. Each costs the database a query.
const GATHER: Duration = Duration::from_millis(4);
const REPORT_PERIOD: Duration = Duration::from_millis(250);
/// In timeouts. A server that is working through a large transaction may be silent for a while.
const LONGEST_SILENCE: u32 = 6;
const HAS_ROWS: &str = "coalesce(pg_relation_size($1[1]::oid) > 0, true)";

pub async fn run(
    prober: &Prober<'_>,
    readers: Readers,
    start: Start,
    feed: &mut Feed,
) -> Result<Infallible> {
    let (stream, mut writer, pid) = stream::start(prober.setup, prober.name, start.from).await?;
    let (probes, saved) = (RefCell::default(), Cell::new(0));
    let mut relations = Relations::new(&prober.setup.tables);
    relations.set_followed(&start.probe.catalog);
    let reader = Reader {
        place: Place::new(start.from, &start.probe.catalog),
        database: start.database,
        known: start.probe,
        unseen: start.unseen,
        is_in_transaction: false,
        has_changes: false,
        has_gap: false,
        strangers: HashSet::new(),
        prober,
        readers,
        relations,
        feed,
    };
    // This goes on while the reader waits, so that the server knows the follower to be alive.
    let confirming = async {
        loop {
            writer.confirm(saved.get()).await?;
            tokio::time::sleep(REPORT_PERIOD).await;
        }
    };
    let reading = reader.run(stream, &probes, &saved);
    tokio::pin!(reading);
    let failure = tokio::select! {
        failure = &mut reading => return failure,
        failure = prober.run(pid, &probes) => failure,
        failure = confirming => failure,
    };
    // If the server has ended the stream, its reason is there.
    tokio::time::timeout(REPORT_PERIOD, reading)
        .await
        .unwrap_or(failure)
}

struct Reader<'a> {
    prober: &'a Prober<'a>,
    readers: Readers,
    feed: &'a mut Feed,
    relations: Relations<'a>,
    database: String,
    /// Every transaction that committed before it has been given to the feed.
    place: Place,
    /// The last probe whose catalogue has been compared.
    known: Probe,
    unseen: Unseen,
    is_in_transaction: bool,
    has_changes: bool,
    has_gap: bool,
    /// The tables of the log that are not followed, and have been a gap for it.
    strangers: HashSet<u32>,
}

impl Reader<'_> {
    async fn run(
        mut self,
        mut stream: stream::Reader,
        probes: &RefCell<VecDeque<Probe>>,
        saved: &Cell<Lsn>,
    ) -> Result<Infallible> {
        let longest_silence = LONGEST_SILENCE * self.prober.setup.timeout;
        let (mut sent_at, mut silence) = (Instant::now() - REPORT_PERIOD, Duration::ZERO);
        loop {
            while !self.feed.is_full()
                && let Some(piece) = stream.next()?
            {
                self.take(piece);
            }
            let period = if self.has_changes {
                GATHER
            } else {
                REPORT_PERIOD
            };
            let left = period.saturating_sub(sent_at.elapsed());
            if left.is_zero() || self.feed.is_full() {
                self.send(probes).await?;
                sent_at = Instant::now();
                let position = self.feed.saved();
                let place = position.and_then(|position| Place::parse(&position.place));
                saved.set(place.map_or(0, |place| place.lsn));
                continue;
            }
            let wait = left.min(GLANCE);
            match tokio::time::timeout(wait, stream.fill()).await {
                Ok(filled) => {
                    filled?;
                    silence = Duration::ZERO;
                }
                Err(_) => silence += wait,
            }
            ensure!(
                silence < longest_silence,
                "PostgreSQL has sent nothing for {longest_silence:?}"
            );
        }
    }

    fn take(&mut self, piece: &[u8]) {
        match pgoutput::decode(piece) {
            Some(Message::Keepalive(end)) if !self.is_in_transaction => {
                self.place.lsn = self.place.lsn.max(end);
            }
            Some(Message::Begin { commit, xid }) => {
                self.is_in_transaction = true;
                self.unseen.xids.push(xid);
                self.unseen.replayed = self.unseen.replayed.max(commit.saturating_add(1));
            }
            Some(Message::Commit { end }) => {
                self.is_in_transaction = false;
                self.place.lsn = self.place.lsn.max(end);
            }
            Some(Message::Relation { oid, columns }) => self.relations.describe(oid, columns),
            Some(Message::Type { oid, schema, name }) => {
                self.relations.describe_type(oid, schema, name)
            }
            Some(Message::Change(change)) => self.take_change(&change),
            Some(Message::Truncate(oids)) => {
                for oid in oids {
                    match self.relations.followed(oid).first() {
                        Some(table) => self.gap(format!("{} was truncated", self.name_of(*table))),
                        None => self.meet_stranger(oid),
                    }
                }
            }
            Some(Message::Keepalive(_) | Message::Other) => {}
            None => self.gap("the log has an event that cannot be read".to_owned()),
        }
    }

    fn take_change(&mut self, change: &Change) {
        match self
            .relations
            .for_each(change, |table, old, new| self.feed.change(table, old, new))
        {
            true => self.has_changes = true,
            false => self.meet_stranger(change.oid),
        }
    }

    /// If only followed tables are published, it is a partition that has just come or gone.
    fn meet_stranger(&mut self, oid: u32) {
        if !self.known.catalog.publishes_others() && self.strangers.insert(oid) {
            self.gap("the log has a change to a partition that is new or gone".to_owned());
        }
    }

    fn gap(&mut self, reason: String) {
        self.feed.gap(reason);
        (self.has_changes, self.has_gap) = (true, true);
    }

    fn name_of(&self, table: usize) -> String {
        printable(&self.prober.tables[table])
    }

    async fn send(&mut self, probes: &RefCell<VecDeque<Probe>>) -> Result<()> {
        let mut complete_at = None;
        let passed = |lsn: Lsn| {
            let mut probes = probes.borrow_mut();
            probes.front().filter(|probe| probe.end <= lsn)?;
            probes.pop_front()
        };
        while let Some(probe) = passed(self.place.lsn) {
            complete_at = Some(probe.at);
            self.compare(probe).await?;
        }
        if self.has_gap {
            // This gap also covers what the catalogue shows by now, such as the truncated table's
            // new file. Otherwise that would be a second gap.
            self.readers.wait_for(&mut self.unseen).await?;
            let probe = self.prober.take(&mut self.readers.primary).await?;
            self.compare(probe).await?;
        }
        (self.has_changes, self.has_gap) = (false, false);
        let catalog = &self.known.catalog;
        let is_whole = catalog.is_published()
            && (0..self.prober.tables.len()).all(|table| catalog.top(table).is_some());
        let position = Position {
            database: self.database.clone(),
            place: self.place.text(),
        };
        let progress = Progress {
            position: Some(position),
            complete_at: complete_at.filter(|_| is_whole),
        };
        self.feed
            .send(progress, self.readers.wait_for(&mut self.unseen))
            .await?;
        ensure!(
            is_whole,
            "a followed table is gone, or is no longer published"
        );
        Ok(())
    }

    /// Makes a gap if the catalogue shows that rows may have changed with no word in the log.
    async fn compare(&mut self, probe: Probe) -> Result<()> {
        if probe.at < self.known.at || probe.catalog == self.known.catalog {
            return Ok(());
        }
        let (old, new) = (&*self.known.catalog, &*probe.catalog);
        let altered = old.first_altered(new);
        let mut reason =
            altered.map(|table| format!("{} was altered or rewritten", self.name_of(table)));
        if old.publication_hash() != new.publication_hash() {
            reason.get_or_insert("the publication has changed".to_owned());
        }
        for relation in &new.relations {
            if reason.is_none()
                && !self
                    .relations
                    .followed(relation.oid)
                    .contains(&relation.table)
            {
                let oid = relation.oid.to_string();
                let has_rows: bool = self.readers.primary.value(HAS_ROWS, &[&oid]).await?;
                let table = self.name_of(relation.table);
                reason = has_rows.then(|| format!("{table} has a new partition with rows in it"));
            }
        }
        let before = check::of_tables(&self.prober.setup.tables, old);
        let findings = check::of_tables(&self.prober.setup.tables, new).into_iter();
        for finding in findings.filter(|finding| !before.contains(finding)) {
            log::warn(log::describe(&finding));
        }
        if let Some(reason) = reason {
            self.gap(reason);
            self.unseen.replayed = self.unseen.replayed.max(probe.end);
        }
        self.relations.set_followed(&probe.catalog);
        self.place = Place::new(self.place.lsn, &probe.catalog);
        self.known = probe;
        Ok(())
    }
}
