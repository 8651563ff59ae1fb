//! Waits until readers see a commit. The log has it earlier: on the primary by the time that the
//! commit takes to finish, which includes the wait for a synchronous standby.

use std::time::Duration;

use anyhow::{Context, Result};

use super::catalog::Catalog;
use super::pgoutput::Lsn;
use super::sql::Sql;
use crate::follow::log::{self, Pace};
use crate::follow::source::Setup;

/// A writer gives its locks up only after its commit is visible. `$1` has the tables.
const WRITERS: &str = "\
    ARRAY(SELECT virtualtransaction FROM pg_locks
          WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
            AND relation::text = ANY ($1) AND granted
            AND mode IN ('RowExclusiveLock', 'AccessExclusiveLock'))";
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// Commits that have been read, and may not be visible yet.
#[derive(Default)]
pub struct Unseen {
    pub xids: Vec<u32>,
    /// How far the replicas must have replayed the log.
    pub replayed: Lsn,
}

pub struct Readers {
    pub primary: Sql,
    /// With how far each was when it was last asked.
    replicas: Vec<(Sql, Lsn)>,
}

impl Readers {
    pub async fn connect(setup: &Setup) -> Result<Self> {
        let mut replicas = Vec::new();
        for replica in &setup.replicas {
            let connected = Sql::connect(replica, setup.timeout).await;
            replicas.push((connected.context("--database-replica")?, 0));
        }
        let primary = Sql::connect(&setup.primary, setup.timeout).await?;
        Ok(Self { primary, replicas })
    }

    pub async fn wait_for(&mut self, unseen: &mut Unseen) -> Result<()> {
        let mut pause =
            Pause::new("a commit to become visible, as it does once a synchronous standby has it");
        while !unseen.xids.is_empty() {
            let snapshot: String = self
                .primary
                .value("pg_current_snapshot()::text", &[])
                .await?;
            let snapshot = Snapshot::parse(&snapshot).context("PostgreSQL gave no snapshot")?;
            unseen.xids.retain(|xid| !snapshot.shows(*xid));
            if !unseen.xids.is_empty() {
                pause.take().await;
            }
        }
        let mut pause = Pause::new("a --database-replica to catch up");
        for (replica, replayed) in &mut self.replicas {
            while *replayed < unseen.replayed {
                let ask = "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() - '0/0' END";
                let now: Option<Lsn> = replica
                    .value(ask, &[])
                    .await
                    .context("--database-replica")?;
                *replayed = now.context("a --database-replica is no longer a standby")?;
                if *replayed < unseen.replayed {
                    pause.take().await;
                }
            }
        }
        Ok(())
    }

    /// Waits until the transactions that have written to these tables so far have ended.
    pub async fn wait_for_writers(&mut self, catalog: &Catalog) -> Result<()> {
        let oids = Vec::from_iter(catalog.relations.iter().map(|r| r.oid.to_string()));
        let oids = Vec::from_iter(oids.iter().map(String::as_str));
        let mut writers: Vec<String> = self.primary.value(WRITERS, &oids).await?;
        let mut pause = Pause::new("the open transactions that write to the tables to end");
        while !writers.is_empty() {
            pause.take().await;
            let now: Vec<String> = self.primary.value(WRITERS, &oids).await?;
            writers.retain(|writer| now.contains(writer));
        }
        Ok(())
    }
}

/// Grows from nothing, since most commits are visible within a round trip.
struct Pause {
    next: Duration,
    pace: Pace,
    waits_for: Option<&'static str>,
}

impl Pause {
    fn new(waits_for: &'static str) -> Self {
        Self {
            next: Duration::ZERO,
            pace: Pace::start(),
            waits_for: Some(waits_for),
        }
    }

    async fn take(&mut self) {
        if let Some(what) = self.waits_for.take_if(|_| self.pace.is_due()) {
            log::say(format!("Waiting for {what}."));
        }
        if !self.next.is_zero() {
            tokio::time::sleep(self.next).await;
        }
        self.next = LONGEST_PAUSE.min(self.next + Duration::from_millis(1));
    }
}

/// The log gives only the low 32 bits of a transaction's id, so those are compared, in a circle.
struct Snapshot {
    /// The first id that had not ended.
    end: u32,
    running: Vec<u32>,
}

impl Snapshot {
    fn parse(text: &str) -> Option<Self> {
        let xid = |text: &str| text.parse::<u64>().ok().map(|xid| xid as u32);
        let (end, running) = text.split_once(':')?.1.split_once(':')?;
        Some(Self {
            end: xid(end)?,
            running: running
                .split_terminator(',')
                .map(xid)
                .collect::<Option<_>>()?,
        })
    }

    fn shows(&self, xid: u32) -> bool {
        (xid.wrapping_sub(self.end) as i32) < 0 && !self.running.contains(&xid)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_shows_what_has_ended_also_across_an_epoch() {
        let shown =
            |text: &str, xids: [u32; 4]| xids.map(|xid| Snapshot::parse(text).unwrap().shows(xid));
        assert_eq!(shown("10:10:", [3, 9, 10, 11]), [true, true, false, false]);
        let across = "4294967294:4294967301:4294967294,4294967299";
        assert_eq!(
            shown(across, [u32::MAX - 1, u32::MAX, 3, 4]),
            [false, true, false, true]
        );
        assert_eq!(
            shown(across, [5, 6, u32::MAX - 9, 1 << 30]),
            [false, false, true, false]
        );
    }
}
