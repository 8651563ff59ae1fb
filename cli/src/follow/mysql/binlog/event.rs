//! What all events have: a header, a type and perhaps a checksum.

use anyhow::{Context, Result, ensure};

use super::bytes::{Bytes, little_endian};

pub const HEADER_BYTES: usize = 19;
const CHECKSUM_BYTES: usize = 4;

/// The server made it up for this connection, so it has no place in the log.
const ARTIFICIAL: u16 = 0x20;
/// A reader that does not know the type may skip it.
const IGNORABLE: u16 = 0x80;

#[derive(Clone, Copy, PartialEq)]
pub enum Type {
    Rotate,
    Format,
    Stop,
    Heartbeat,
    Encryption,
    Gtid,
    TaggedGtid,
    AnonymousGtid,
    MariaDbGtid,
    Query {
        is_compressed: bool,
    },
    Commit,
    XaPrepare,
    TableMap,
    Rows(RowsFormat),
    /// A whole transaction, compressed.
    Payload,
    LoadData,
    Incident,
    /// It changes no row, such as the value of a variable for the next statement.
    Harmless,
    Unknown(u8),
}

#[derive(Clone, Copy, PartialEq)]
pub struct RowsFormat {
    pub has_old: bool,
    pub has_new: bool,
    pub has_extra_header: bool,
    pub is_compressed: bool,
    /// The new row may give only the differences of a JSON value.
    pub has_partial_json: bool,
}

impl Type {
    fn of(code: u8) -> Self {
        // Each family has three codes in a row: insert, update and delete.
        let rows = |insert: u8| RowsFormat {
            has_old: code != insert,
            has_new: code != insert + 2,
            has_extra_header: matches!(code, 30..=39 | 169..),
            is_compressed: code >= 166,
            has_partial_json: code == 39,
        };
        match code {
            2 | 165 => Self::Query {
                is_compressed: code == 165,
            },
            3 => Self::Stop,
            4 => Self::Rotate,
            15 => Self::Format,
            16 => Self::Commit,
            18 => Self::LoadData,
            19 => Self::TableMap,
            23..=25 => Self::Rows(rows(23)),
            26 => Self::Incident,
            27 | 41 => Self::Heartbeat,
            30..=32 | 39 => Self::Rows(rows(30)),
            33 => Self::Gtid,
            34 => Self::AnonymousGtid,
            38 => Self::XaPrepare,
            40 => Self::Payload,
            42 => Self::TaggedGtid,
            162 => Self::MariaDbGtid,
            164 => Self::Encryption,
            166..=168 => Self::Rows(rows(166)),
            169..=171 => Self::Rows(rows(169)),
            5 | 9 | 11 | 13 | 14 | 17 | 28 | 29 | 35..=37 | 160 | 161 | 163 => Self::Harmless,
            _ => Self::Unknown(code),
        }
    }
}

pub struct Event<'a> {
    /// When it was written, in seconds.
    pub time: u32,
    pub kind: Type,
    pub server_id: u32,
    pub length: u32,
    /// The low 32 bits of the offset after it, or 0 if the server does not say.
    pub end: u32,
    flags: u16,
    pub body: &'a [u8],
}

impl<'a> Event<'a> {
    pub fn parse(bytes: &'a [u8], has_checksum: bool) -> Result<Self> {
        let mut header = Bytes(bytes);
        let mut event = Self {
            time: header.little_endian(4)? as u32,
            kind: Type::of(header.byte()?),
            server_id: header.little_endian(4)? as u32,
            length: header.little_endian(4)? as u32,
            end: header.little_endian(4)? as u32,
            flags: header.little_endian(2)? as u16,
            body: header.0,
        };
        ensure!(event.length as usize == bytes.len(), "its length is wrong");
        // The server edits the first two as it sends them, and the third says nothing.
        if has_checksum
            && !matches!(
                event.kind,
                Type::Format | Type::Encryption | Type::Heartbeat
            )
        {
            let length = event.body.len().checked_sub(CHECKSUM_BYTES);
            let (body, checksum) = event.body.split_at(length.context("it has no checksum")?);
            let expected = crc32fast::hash(&bytes[..HEADER_BYTES + body.len()]);
            ensure!(
                little_endian(checksum) == u64::from(expected),
                "its checksum is wrong"
            );
            event.body = body;
        }
        Ok(event)
    }

    pub fn is_artificial(&self) -> bool {
        self.flags & ARTIFICIAL != 0
    }

    pub fn is_ignorable(&self) -> bool {
        self.flags & IGNORABLE != 0
    }

    /// Of a [`Type::Format`]: whether the events of its file have checksums.
    pub fn announces_checksums(&self) -> Result<bool> {
        let algorithm = self.body.iter().nth_back(CHECKSUM_BYTES);
        Ok(*algorithm.context("it ends too early")? == 1)
    }
}

/// How long the event is that begins with these bytes, once they hold its header.
pub fn announced_length(start: &[u8]) -> Option<usize> {
    let header = start.get(..HEADER_BYTES)?;
    Some(little_endian(&header[9..13]) as usize)
}
