//! Places in one server's log, and how far its stream has come.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result, ensure};

use super::bytes::Bytes;
use super::event::{Event, Type};

/// Orders the bytes of a log: a file's number, and an offset in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Eq, Ord)]
pub struct Place(u64, u64);

/// Such as `binlog.000042`.
#[derive(Clone, Debug, PartialEq)]
pub struct File {
    pub name: String,
    number: u64,
}

impl File {
    pub fn new(name: &str) -> Result<Self> {
        let number = name.rsplit_once('.').and_then(|(_, end)| end.parse().ok());
        Ok(Self {
            number: number.context("the name of a log file has no number")?,
            name: name.to_owned(),
        })
    }

    pub fn at(&self, offset: u64) -> Place {
        Place(self.number, offset)
    }

    /// Only then do their numbers say which came first.
    pub fn is_of_series(&self, other: &Self) -> bool {
        let stem = |name| str::trim_end_matches(name, |c: char| c.is_ascii_digit());
        stem(&self.name) == stem(&other.name)
    }
}

/// Where reading can begin again.
#[derive(Clone, Debug, PartialEq)]
pub struct Bookmark {
    pub file: File,
    /// A request for the log has no room for more bits.
    pub offset: u32,
    /// When the file was begun. After a reset of the log, another file takes the same name.
    pub created: u32,
}

impl Bookmark {
    pub fn place(&self) -> Place {
        self.file.at(self.offset.into())
    }
}

impl fmt::Display for Bookmark {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file.name, self.offset, self.created)
    }
}

impl FromStr for Bookmark {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut parts = text.rsplitn(3, ':');
        let mut part = || parts.next().context("a part is missing");
        Ok(Self {
            created: part()?.parse()?,
            offset: part()?.parse()?,
            file: File::new(part()?)?,
        })
    }
}

pub struct Cursor {
    file: File,
    offset: u64,
    /// Unknown until the file's first event has come.
    created: Option<u32>,
    /// The server has ended the file in good order.
    is_closed: bool,
}

impl Cursor {
    pub fn new(file: File, offset: u64) -> Self {
        Self {
            file,
            offset,
            created: None,
            is_closed: false,
        }
    }

    pub fn place(&self) -> Place {
        self.file.at(self.offset)
    }

    /// There is none after a file's last event, from where a clean end would look like a crash.
    pub fn bookmark(&self) -> Option<Bookmark> {
        Some(Bookmark {
            created: self.created.filter(|_| !self.is_closed)?,
            offset: self.offset.try_into().ok()?,
            file: self.file.clone(),
        })
    }

    /// Gives true if the event begins a new file although the last one has no end.
    pub fn pass(&mut self, event: &Event) -> Result<bool> {
        match event.kind {
            Type::Rotate => return self.rotate(event),
            Type::Format => self.created = Some(event.time),
            Type::Stop => self.is_closed = true,
            _ => {}
        }
        match (event.kind, event.end) {
            _ if event.is_artificial() => {}
            // A file's first events are sent again to a reader that begins in the middle.
            (Type::Heartbeat, _) | (Type::Format | Type::Encryption, 0) => {}
            // MariaDB 11.4 and later give no offsets inside a transaction.
            (_, 0) => self.offset += u64::from(event.length),
            // One transaction can take a file past 4 GB.
            (_, end) => {
                let step = end.wrapping_sub(self.offset as u32);
                ensure!(step < 1 << 31, "it is out of order");
                self.offset += u64::from(step);
            }
        }
        Ok(false)
    }

    fn rotate(&mut self, event: &Event) -> Result<bool> {
        let mut body = Bytes(event.body);
        let offset = body.little_endian(8)?;
        let file = File::new(str::from_utf8(body.0)?)?;
        if file == self.file {
            return Ok(false);
        }
        let is_next = file.is_of_series(&self.file) && file.number > self.file.number;
        ensure!(is_next && offset < 1 << 32, "it is out of order");
        let was_cut_off = event.is_artificial() && !self.is_closed;
        *self = Self::new(file, offset);
        Ok(was_cut_off)
    }
}
