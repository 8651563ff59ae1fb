//! Asks the server twice a second where its log ends and what its catalogue says.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::catalog::Catalog;
use super::check;
use super::pgoutput::Lsn;
use super::slot::Slot;
use super::sql::Sql;
use crate::follow::log;
use crate::follow::source::Setup;

const PERIOD: Duration = Duration::from_millis(500);
/// A smart shutdown waits for every connection, and shows itself only by refusing new ones.
const CONNECTION_LIFE: Duration = Duration::from_secs(10);
const SMALLEST_PAGE: Lsn = 1024;

/// Once the log is read up to `end`, every commit before `at` is accounted for.
pub struct Probe {
    pub at: Instant,
    pub catalog: Rc<Catalog>,
    pub end: Lsn,
}

pub struct Prober<'a> {
    pub setup: &'a Setup,
    /// Of the slot and the publication.
    pub name: &'a str,
    /// As SQL spells them.
    pub tables: Vec<String>,
}

impl Prober<'_> {
    pub async fn take(&self, sql: &mut Sql) -> Result<Probe> {
        let at = Instant::now();
        let catalog = Rc::new(Catalog::read(sql, self.name, &self.tables).await?);
        let end = sql.end_of_log().await?;
        // The log is then flushed up to the middle of a record, which the server cannot send. The
        // end of a transaction that has an id makes it flush the rest.
        if end % SMALLEST_PAGE == 0 {
            sql.value::<String>("pg_current_xact_id()::text", &[])
                .await?;
        }
        Ok(Probe { at, catalog, end })
    }

    /// It also fails when the follower must let go of the server: when that shuts down, has dropped
    /// the process `reader`, or would make commits wait for it.
    pub async fn run(&self, reader: u32, probes: &RefCell<VecDeque<Probe>>) -> Result<Infallible> {
        loop {
            let mut sql = Sql::connect(&self.setup.primary, self.setup.timeout).await?;
            let opened = Instant::now();
            while opened.elapsed() < CONNECTION_LIFE {
                let standbys = "current_setting('synchronous_standby_names')";
                let standbys: String = sql.value(standbys, &[]).await?;
                if let Some(finding) = check::of_synchronous_standbys(&standbys, self.name) {
                    bail!(log::describe(&finding));
                }
                let probe = self.take(&mut sql).await?;
                queue(&mut probes.borrow_mut(), probe);
                tokio::time::sleep(PERIOD).await;
                let slot = Slot::read(&mut sql, self.name).await?;
                ensure!(
                    slot.is_some_and(|slot| slot.reader == Some(reader)),
                    "PostgreSQL has dropped the connection to its log"
                );
            }
            sql.close().await;
        }
    }
}

/// Many may wait while the follower is behind, so they share a catalogue that has not changed.
fn queue(probes: &mut VecDeque<Probe>, mut probe: Probe) {
    if let Some(last) = probes.back().filter(|last| last.catalog == probe.catalog) {
        probe.catalog = Rc::clone(&last.catalog);
    }
    probes.push_back(probe);
}
