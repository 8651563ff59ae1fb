//! Turns the events of a binary log into changes and gaps. Nothing here does I/O, and no input makes
//! it panic: an error means that the log cannot be read on from here.

mod bytes;
mod compressed;
mod event;
mod foreign_keys;
mod gtid;
mod place;
mod rows;
mod statement;
mod table_map;
#[cfg(test)]
mod tests;
mod values;
mod watched;
mod words;
mod xa;

use std::collections::HashMap;
use std::mem;

use anyhow::{Context, Result, bail, ensure};

use crate::follow::value::{Kind, Value};
use bytes::Bytes;
pub use compressed::{MOST_EVENT_BYTES, Payload};
pub use event::announced_length;
use event::{Event, RowsFormat, Type};
pub use foreign_keys::{Action, ForeignKey, foreign_keys};
pub use gtid::Awaited;
use gtid::Gtid;
use place::Cursor;
pub use place::{Bookmark, File, Place};
use rows::Plan;
use statement::Meaning;
use table_map::{Columns, Heading};
pub use values::{Charset, Spelling};
pub use watched::{Use, Watched, Watchlist, same_but_for_case};
use xa::Prepared;

/// A server gives a table a new id whenever it opens it again, so old maps are forgotten.
const MOST_TABLE_MAPS: usize = 4096;

pub trait Sink {
    fn change(&mut self, table: usize, old: Option<&[Value]>, new: Option<&[Value]>);
    fn gap(&mut self, reason: String);
}

/// What the caller must do after an event.
pub enum Next<'a> {
    GoOn,
    /// Give each of its events to [`Decoder::read_unpacked`].
    Unpack(Payload<'a>),
    /// Read the catalogue again, and call [`Decoder::watch`].
    Reload,
    /// A file ended with no last event, so the server had crashed.
    Crashed,
}

/// The last map of a watched table.
struct Mapped {
    table: usize,
    /// Every transaction repeats the map, which is parsed again only if these bytes differ.
    definition: Vec<u8>,
    plan: Plan,
}

#[derive(Default)]
struct Transaction {
    /// Until it is found to matter, and moves to [`Awaited`].
    gtid: Option<Gtid>,
    /// Otherwise its first statement ends it.
    is_open: bool,
    is_xa: bool,
}

pub struct Decoder {
    watchlist: Watchlist,
    cursor: Cursor,
    has_checksums: bool,
    transaction: Option<Transaction>,
    maps: HashMap<u64, Option<Mapped>>,
    prepared: Prepared,
    awaited: Awaited,
    /// The last place between two transactions, and the last that reading can begin at.
    settled: (Place, Option<Bookmark>),
}

impl Decoder {
    /// For a stream that was asked for from here, with no checksum on its first event.
    pub fn new(watchlist: Watchlist, file: File, offset: u64) -> Self {
        let cursor = Cursor::new(file, offset);
        Self {
            watchlist,
            settled: (cursor.place(), None),
            cursor,
            has_checksums: false,
            transaction: None,
            maps: HashMap::new(),
            prepared: Prepared::default(),
            awaited: Awaited::default(),
        }
    }

    pub fn watch(&mut self, watchlist: Watchlist) {
        self.watchlist = watchlist;
        self.maps.clear();
    }

    /// Every transaction before this has been read to its end.
    pub fn settled(&self) -> Place {
        self.settled.0
    }

    /// There is one as soon as the first file has introduced itself.
    pub fn bookmark(&self) -> Option<&Bookmark> {
        self.settled.1.as_ref()
    }

    /// The transactions that have given the sink anything since the last call.
    pub fn take_awaited(&mut self) -> Awaited {
        mem::take(&mut self.awaited)
    }

    pub fn has_awaited(&self) -> bool {
        self.awaited.place.is_some()
    }

    pub fn read<'a>(&mut self, bytes: &'a [u8], sink: &mut dyn Sink) -> Result<Next<'a>> {
        let event = Event::parse(bytes, self.has_checksums)?;
        if self.cursor.pass(&event)? {
            self.transaction = None;
            return Ok(Next::Crashed);
        }
        self.interpret(&event, sink)
    }

    pub fn read_unpacked<'a>(&mut self, bytes: &'a [u8], sink: &mut dyn Sink) -> Result<Next<'a>> {
        let event = Event::parse(bytes, false)?;
        ensure!(event.kind != Type::Payload, "it is compressed twice");
        self.interpret(&event, sink)
    }

    fn interpret<'a>(&mut self, event: &Event<'a>, sink: &mut dyn Sink) -> Result<Next<'a>> {
        let mut next = Next::GoOn;
        match event.kind {
            Type::Format => self.has_checksums = event.announces_checksums()?,
            Type::Gtid => self.begin(Gtid::of_mysql(event.body)?, false, false),
            Type::TaggedGtid => self.begin(Gtid::of_mysql_with_tag(event.body)?, false, false),
            Type::MariaDbGtid => {
                let (gtid, opening) = Gtid::of_mariadb(event.body, event.server_id)?;
                self.begin(gtid, opening.is_open, opening.is_xa);
            }
            Type::AnonymousGtid => bail!("its transaction has no GTID"),
            Type::TableMap => self.map(event.body)?,
            Type::Rows(format) => self.rows(format, event.body, sink)?,
            Type::Query { is_compressed } => next = self.query(event.body, is_compressed, sink)?,
            Type::Payload => next = Next::Unpack(Payload::open(event.body)?),
            Type::Commit => self.transaction = None,
            Type::XaPrepare => {
                let id = self.prepared.prepare();
                let is_one_phase = Bytes(event.body).byte()? != 0;
                if is_one_phase {
                    self.commit_xa(id, sink);
                }
                self.transaction = None;
            }
            Type::LoadData => self.gap(statement::LOGGED_AS_STATEMENT.to_owned(), sink),
            Type::Incident => bail!("the server says that changes are missing from the log"),
            Type::Unknown(code) if !event.is_ignorable() => bail!("it has the unknown type {code}"),
            _ => {}
        }
        if self.transaction.is_none() && event.kind != Type::Heartbeat {
            let bookmark = self.cursor.bookmark().or(self.settled.1.take());
            self.settled = (self.cursor.place(), bookmark);
        }
        Ok(next)
    }

    fn begin(&mut self, gtid: Gtid, is_open: bool, is_xa: bool) {
        if self.maps.len() > MOST_TABLE_MAPS {
            self.maps.clear();
        }
        self.prepared.start();
        let gtid = Some(gtid);
        self.transaction = Some(Transaction {
            gtid,
            is_open,
            is_xa,
        });
    }

    /// Notes that the current transaction must be visible before what it gave is used.
    fn await_transaction(&mut self) {
        if let Some(gtid) = self.transaction.as_mut().and_then(|open| open.gtid.take()) {
            self.awaited.add(gtid);
            self.awaited.place = Some(self.cursor.place());
        }
    }

    fn is_in_xa(&self) -> bool {
        self.transaction.as_ref().is_some_and(|open| open.is_xa)
    }

    fn gap(&mut self, reason: String, sink: &mut dyn Sink) {
        if self.is_in_xa() {
            return self.prepared.gap(reason);
        }
        self.await_transaction();
        sink.gap(reason);
    }

    fn commit_xa(&mut self, id: String, sink: &mut dyn Sink) {
        if self.prepared.commit(&id, sink) {
            self.await_transaction();
            self.awaited.xids.push(id);
        }
    }

    fn map(&mut self, body: &[u8]) -> Result<()> {
        let heading = Heading::parse(body)?;
        let known = self.maps.entry(heading.id).or_default();
        let Some(table) = self.watchlist.find(heading.schema, heading.name) else {
            *known = None;
            return Ok(());
        };
        let is_same = |known: &Mapped| known.table == table && known.definition == heading.rest;
        if !known.as_ref().is_some_and(is_same) {
            let watched = &self.watchlist.tables[table];
            let columns = Columns::parse(heading.rest).with_context(|| watched.name.clone())?;
            *known = Some(Mapped {
                table,
                definition: heading.rest.to_vec(),
                plan: Plan::new(watched, columns),
            });
        }
        Ok(())
    }

    fn rows(&mut self, format: RowsFormat, body: &[u8], sink: &mut dyn Sink) -> Result<()> {
        ensure!(self.transaction.is_some(), "it is outside any transaction");
        let (mut body, is_in_xa) = (Bytes(body), self.is_in_xa());
        let known = self.maps.get(&body.little_endian(6)?);
        let Some(mapped) = known.context("its table has no map")? else {
            return Ok(());
        };
        let table = &self.watchlist.tables[mapped.table];
        if is_in_xa {
            return mapped.plan.read(table, format, body.0, &mut self.prepared);
        }
        mapped.plan.read(table, format, body.0, sink)?;
        self.await_transaction();
        Ok(())
    }

    fn query(
        &mut self,
        body: &[u8],
        is_compressed: bool,
        sink: &mut dyn Sink,
    ) -> Result<Next<'static>> {
        let (schema, sql) = statement::parse_event(body)?;
        let inflated = is_compressed
            .then(|| compressed::inflate(sql))
            .transpose()?;
        let meaning =
            statement::meaning(inflated.as_deref().unwrap_or(sql), schema, &self.watchlist);
        let mut next = Next::GoOn;
        let transaction = self.transaction.get_or_insert_default();
        match meaning {
            Meaning::Begin => transaction.is_open = true,
            Meaning::End => transaction.is_open = false,
            Meaning::XaStart => (transaction.is_open, transaction.is_xa) = (true, true),
            Meaning::XaEnd(id) => self.prepared.name(id),
            Meaning::XaCommit(id) => self.commit_xa(id, sink),
            Meaning::XaRollback(id) => self.prepared.roll_back(&id),
            Meaning::Harmless => {}
            Meaning::Gap(reason) => self.gap(reason, sink),
            Meaning::Altered(reason) => {
                match reason {
                    Some(reason) => self.gap(reason, sink),
                    None => self.await_transaction(),
                }
                next = Next::Reload;
            }
        }
        self.transaction.take_if(|transaction| !transaction.is_open);
        Ok(next)
    }
}
