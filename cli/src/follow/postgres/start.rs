//! Makes the publication and the slot, and decides where in the log to begin.

use anyhow::Result;

use super::catalog::Catalog;
use super::check::Settings;
use super::pgoutput::Lsn;
use super::probe::{Probe, Prober};
use super::publication;
use super::slot::Slot;
use super::stream::LONGEST_SILENCE;
use super::visibility::{Readers, Unseen};
use crate::follow::feed::Feed;
use crate::follow::log;
use crate::follow::source::Position;

/// A promotion or a recovery to an earlier time begins a new timeline.
const TIMELINE_AND_DATABASE: &str = "\
    SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8) || ' ' || oid
    FROM pg_database WHERE datname = current_database()";

/// What a [`Position::place`] holds.
pub struct Place {
    pub lsn: Lsn,
    publication: String,
    tables: String,
}

impl Place {
    pub fn new(lsn: Lsn, catalog: &Catalog) -> Self {
        Self {
            lsn,
            publication: catalog.publication_hash(),
            tables: catalog.tables_hash(),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        Some(Self {
            lsn: words.next()?.parse().ok()?,
            publication: words.next()?.to_owned(),
            tables: words.next()?.to_owned(),
        })
    }

    pub fn text(&self) -> String {
        format!("{} {} {}", self.lsn, self.publication, self.tables)
    }
}

pub struct Start {
    pub database: String,
    pub from: Lsn,
    /// The catalogue that later ones are compared with.
    pub probe: Probe,
    pub unseen: Unseen,
}

pub enum From {
    Saved(Position),
    Now,
    /// The slot is stuck before something that the server cannot decode.
    NewSlot,
}

pub async fn start(
    prober: &Prober<'_>,
    readers: &mut Readers,
    from: From,
    feed: &mut Feed,
) -> Result<Start> {
    let (name, sql) = (prober.name, &mut readers.primary);
    // Nothing is changed while the slot is somebody else's.
    Slot::read_when_free(sql, name, 2 * LONGEST_SILENCE).await?;
    let settings = Settings::read(sql).await?;
    let catalog = prober.take(sql).await?.catalog;
    let statements = publication::statements(&catalog, name).join(" ");
    if !statements.is_empty() && publication::may_change(&catalog, settings.may_create) {
        sql.run(&statements, "a lock on the tables, to publish them")
            .await?;
    }
    let timeline: String = sql.value(TIMELINE_AND_DATABASE, &[]).await?;
    let database = format!("postgres {} {timeline}", settings.system);
    let (probe, slot) = (prober.take(sql).await?, Slot::read(sql, name).await?);

    if let From::Saved(saved) = &from {
        match resume(saved, &database, slot.as_ref(), &probe) {
            Ok(place) => {
                let mut unseen = Unseen::default();
                if place.tables != probe.catalog.tables_hash() {
                    feed.gap("a followed table was altered while its log was not being read");
                    unseen.replayed = probe.end;
                }
                return Ok(Start {
                    database,
                    from: place.lsn,
                    probe,
                    unseen,
                });
            }
            Err(reason) => feed.gap(reason),
        }
    }
    let is_usable = |slot: &Slot| !slot.is_lost && slot.knows_publication;
    if matches!(from, From::NewSlot) || !slot.as_ref().is_some_and(is_usable) {
        if slot.is_some() {
            Slot::remove(sql, name).await?;
        }
        Slot::create(sql, name).await?;
        log::say(format!("Created the slot {name}."));
    }
    // The log leaves out what an open transaction wrote before its table was published.
    readers.wait_for_writers(&probe.catalog).await?;
    let probe = prober.take(&mut readers.primary).await?;
    // A commit that is in the log before the new position may not be visible yet.
    readers.wait_for_writers(&probe.catalog).await?;
    let unseen = Unseen {
        xids: Vec::new(),
        replayed: probe.end,
    };
    Ok(Start {
        database,
        from: probe.end,
        probe,
        unseen,
    })
}

/// The place to go on from, or why the log cannot say what has changed since.
fn resume(
    saved: &Position,
    database: &str,
    slot: Option<&Slot>,
    now: &Probe,
) -> Result<Place, &'static str> {
    let place = Place::parse(&saved.place).filter(|_| saved.database == database);
    let place = place.ok_or("the database is another one, or has been promoted or restored")?;
    let slot = slot.ok_or("the slot is gone")?;
    if slot.is_lost {
        Err("PostgreSQL has removed log that the slot needed")
    } else if slot.confirmed > place.lsn {
        // The server would skip to there without a word.
        Err("the slot has moved past the position that Redis has")
    } else if place.lsn > now.end {
        Err("the database has gone back to an earlier state")
    } else if place.publication != now.catalog.publication_hash() {
        Err("the publication has changed")
    } else {
        Ok(place)
    }
}
