//! The replication slot, which makes the server keep its log until the follower has confirmed it.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde::Deserialize;

use super::pgoutput::Lsn;
use super::sql::Sql;

const READ: &str = "\
    SELECT active_pid AS reader, coalesce(confirmed_flush_lsn - '0/0', 0) AS confirmed,
        coalesce(database = current_database() AND plugin = 'pgoutput', false) AS is_suitable,
        restart_lsn IS NULL OR wal_status = 'lost'
            OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL AS is_lost,
        EXISTS (SELECT FROM pg_publication p
                WHERE pubname = $1[1] AND age(p.xmin) > age(catalog_xmin)) AS knows_publication
    FROM pg_replication_slots s WHERE slot_name = $1[1]";

#[derive(Deserialize)]
pub struct Slot {
    /// The server's process that streams from it.
    pub reader: Option<u32>,
    pub confirmed: Lsn,
    /// Otherwise somebody else has made a slot of this name.
    pub is_suitable: bool,
    pub is_lost: bool,
    /// Decoding fails at any change that is older than the publication.
    pub knows_publication: bool,
}

impl Slot {
    pub async fn read(sql: &mut Sql, name: &str) -> Result<Option<Self>> {
        Ok(sql.rows(READ, &[name]).await?.pop())
    }

    /// The server takes a moment to notice that an earlier reader has gone.
    pub async fn read_when_free(
        sql: &mut Sql,
        name: &str,
        patience: Duration,
    ) -> Result<Option<Self>> {
        let start = Instant::now();
        loop {
            let slot = Self::read(sql, name).await?;
            match slot.as_ref().and_then(|slot| slot.reader) {
                None => return Ok(slot),
                Some(pid) if start.elapsed() > patience => bail!(
                    "PostgreSQL's process {pid} is using the slot {name}; if that is a follower \
                     for another Redis, give each its own --name"
                ),
                Some(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        }
    }

    pub async fn create(sql: &mut Sql, name: &str) -> Result<()> {
        let create = format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')");
        let waits_for = "the transactions that are open to end, since a new slot needs that";
        sql.run(&create, waits_for).await
    }

    pub async fn remove(sql: &mut Sql, name: &str) -> Result<()> {
        sql.run(&removal(name), "the slot to be removed").await
    }
}

pub fn removal(name: &str) -> String {
    format!("SELECT pg_drop_replication_slot('{name}');")
}
