//! Waits until readers see a transaction. Its events are sent before that, on the primary too.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use sqlx::{Executor, Row};
use tokio::time::{Instant, sleep};

use super::binlog::{Awaited, File, Place};
use super::connection::{Connection, literal, rows, within};
use crate::follow::log;
use crate::follow::source::Setup;

/// A wait that takes longer is reported, once.
const PATIENCE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// The primary, and the replicas that loaders read.
pub struct Servers {
    pub primary: Connection,
    /// Each with its name in messages.
    pub replicas: Vec<(String, Connection)>,
    /// In MariaDB, every transaction that begins before this is visible.
    visible: Place,
    /// The last of MariaDB's files whose position was found to be trustworthy.
    trusted: Option<File>,
}

impl Servers {
    pub async fn connect(setup: &Setup) -> Result<Self> {
        let primary = Connection::open(&setup.primary, setup.timeout).await?;
        let mut replicas = Vec::new();
        for (index, server) in setup.replicas.iter().enumerate() {
            let name = format!("--database-replica number {}", index + 1);
            let replica = Connection::open(server, setup.timeout).await;
            let replica = replica.with_context(|| name.clone())?;
            // An address for readers leads to the primary while there is no replica.
            match replica.instance == primary.instance {
                true => replica.close().await,
                false => replicas.push((name, replica)),
            }
        }
        Ok(Self {
            primary,
            replicas,
            visible: Place::default(),
            trusted: None,
        })
    }

    pub async fn close(self) {
        self.primary.close().await;
        for (_, replica) in self.replicas {
            replica.close().await;
        }
    }

    pub async fn wait_for(&mut self, awaited: &Awaited) -> Result<()> {
        let Some(place) = awaited.place else {
            return Ok(());
        };
        let gtids = awaited.gtids();
        let mut wait = Wait::start("the primary");
        if self.primary.variables.is_mariadb() {
            while !self.has_passed(place).await? || self.is_any_prepared(&awaited.xids).await? {
                wait.pause().await;
            }
        } else {
            while !shows(&mut self.primary, &gtids).await? {
                wait.pause().await;
            }
        }
        self.wait_for_replicas(&gtids).await
    }

    /// For every transaction before a place that was just found to be the end of the log.
    pub async fn wait_for_all_before(&mut self, end: Place) -> Result<()> {
        let mut wait = Wait::start("the primary");
        if self.primary.variables.is_mariadb() {
            while !self.has_passed(end).await? {
                wait.pause().await;
            }
        } else {
            // A session owns its GTID from before it writes the log until its commit is visible.
            let mut committing = self.owned_gtids().await?;
            while !committing.is_empty() {
                wait.pause().await;
                let still = self.owned_gtids().await?;
                committing.retain(|gtid| still.contains(gtid));
            }
        }
        let gtids = all_gtids(&mut self.primary).await?;
        self.wait_for_replicas(&gtids).await
    }

    async fn wait_for_replicas(&mut self, gtids: &str) -> Result<()> {
        for (name, replica) in &mut self.replicas {
            let mut wait = Wait::start(name);
            while !shows(replica, gtids).await.with_context(|| name.clone())? {
                wait.pause().await;
            }
        }
        Ok(())
    }

    /// Each as its number, `#` and its owner.
    async fn owned_gtids(&mut self) -> Result<Vec<String>> {
        let owned = self.primary.value("SELECT @@global.gtid_owned").await?;
        let parts = owned.split([':', ',']).filter(|part| part.contains('#'));
        Ok(parts.map(str::to_owned).collect())
    }

    /// Whether MariaDB shows every transaction that begins before this place.
    async fn has_passed(&mut self, place: Place) -> Result<bool> {
        if self.visible < place {
            let status = self
                .primary
                .table("SHOW STATUS LIKE 'Binlog\\_snapshot\\_%'");
            let status: [[String; 2]; 2] = (status.await?.try_into().ok())
                .context("MariaDB does not give Binlog_snapshot_position")?;
            let [[_, file], [_, offset]] = status;
            let (file, offset) = (File::new(&file)?, offset.parse()?);
            if self.trusted.as_ref() == Some(&file)
                || self.are_earlier_files_visible(&file, offset).await?
            {
                self.visible = file.at(offset);
                self.trusted = Some(file);
            }
        }
        Ok(self.visible >= place)
    }

    /// The commit that fills a file moves the snapshot's position to the next file before it is
    /// visible. It surely is once that file has a visible commit, or a checkpoint of its own.
    async fn are_earlier_files_visible(&mut self, file: &File, offset: u64) -> Result<bool> {
        let show = format!("SHOW BINLOG EVENTS IN {} LIMIT 12", literal(&file.name));
        let mut events = self.primary.table(&show).await?.into_iter();
        Ok(events.any(|[_, start, kind, _, _, about]| match &*kind {
            "Gtid" => start.parse().is_ok_and(|start: u64| start < offset),
            "Binlog_checkpoint" => about == file.name,
            _ => false,
        }))
    }

    /// MariaDB moves the snapshot's position past an `XA COMMIT` before it carries it out.
    async fn is_any_prepared(&mut self, xids: &[String]) -> Result<bool> {
        if xids.is_empty() {
            return Ok(false);
        }
        let rows = self.primary.raw.fetch_all("XA RECOVER");
        let rows = within(self.primary.timeout, rows).await?;
        for row in &rows {
            let bytes = |column| row.try_get_unchecked::<&[u8], _>(column);
            let (format, length) = (str::from_utf8(bytes(0)?)?, str::from_utf8(bytes(1)?)?);
            let parts = bytes(3)?.split_at_checked(length.parse()?);
            let (global, branch) = parts.context("XA RECOVER gives a wrong length")?;
            let (global, branch) = (hex::encode(global), hex::encode(branch));
            if xids.contains(&format!("X'{global}',X'{branch}',{format}")) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// All that the primary has committed.
pub async fn all_gtids(primary: &mut Connection) -> Result<String> {
    let select = match primary.variables.is_mariadb() {
        true => "SELECT @@global.gtid_binlog_pos",
        false => "SELECT @@global.gtid_executed",
    };
    primary.value(select).await
}

/// Waits a moment for them. In MariaDB it works only on a replica.
pub async fn shows(server: &mut Connection, gtids: &str) -> Result<bool> {
    if gtids.is_empty() {
        return Ok(true);
    }
    let function = match server.variables.is_mariadb() {
        true => "MASTER_GTID_WAIT",
        false => "WAIT_FOR_EXECUTED_GTID_SET",
    };
    // MySQL takes less than a whole second as no time at all.
    let select = format!("SELECT {function}({}, 1)", literal(gtids));
    let timeout = server.timeout + Duration::from_secs(1);
    let rows = rows(&mut server.raw, &select, timeout).await?;
    ensure!(rows != [[""]], "{function} gave no answer");
    Ok(rows == [["0"]])
}

struct Wait<'a> {
    server: &'a str,
    /// Until it has been reported.
    start: Option<Instant>,
    pause: Duration,
}

impl<'a> Wait<'a> {
    fn start(server: &'a str) -> Self {
        Self {
            server,
            start: Some(Instant::now()),
            pause: FIRST_PAUSE,
        }
    }

    async fn pause(&mut self) {
        if self
            .start
            .take_if(|start| start.elapsed() > PATIENCE)
            .is_some()
        {
            log::warn(format!(
                "{} has not shown a commit for {PATIENCE:?}; nothing is invalidated until it does",
                self.server
            ));
        }
        sleep(self.pause).await;
        self.pause = LONGEST_PAUSE.min(self.pause * 5 / 4);
    }
}
