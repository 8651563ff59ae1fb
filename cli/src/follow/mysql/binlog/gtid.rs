//! The names of transactions, by which a server is asked whether it shows them yet.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};

use super::bytes::{Bytes, little_endian};
use super::place::Place;
use super::values::uuid_text;

/// MariaDB's flag for a transaction of one statement, which no `COMMIT` ends.
const STANDALONE: u8 = 1;
const PREPARES_XA: u8 = 64;

pub enum Gtid {
    /// The tag is empty if there is none.
    MySql {
        uuid: [u8; 16],
        tag: String,
        number: u64,
    },
    MariaDb {
        domain: u32,
        server: u32,
        number: u64,
    },
}

/// What MariaDB says with a flag, and MySQL with the statements `BEGIN` and `XA START`.
pub struct Opening {
    pub is_open: bool,
    pub is_xa: bool,
}

impl Gtid {
    pub fn of_mysql(body: &[u8]) -> Result<Self> {
        let mut body = Bytes(body);
        body.take(1)?;
        Ok(Self::MySql {
            uuid: body.take(16)?.try_into()?,
            tag: String::new(),
            number: body.little_endian(8)?,
        })
    }

    /// This event is a list of numbered fields, in which every number has a variable length.
    pub fn of_mysql_with_tag(body: &[u8]) -> Result<Self> {
        let body = &mut Bytes(body);
        let field = |body: &mut Bytes, id| {
            ensure!(variable(body)? == id, "its GTID has an unknown form");
            Ok(())
        };
        // The version of the encoding, the size, and the last field that a reader must know.
        for _ in 0..3 {
            variable(body)?;
        }
        field(body, 0)?;
        let _flags = variable(body)?;
        field(body, 1)?;
        let mut uuid = [0; 16];
        for byte in &mut uuid {
            *byte = variable(body)?.try_into()?;
        }
        field(body, 2)?;
        // Its lowest bit is the sign.
        let number = variable(body)? >> 1;
        field(body, 3)?;
        let length = variable(body)?.try_into()?;
        let tag = str::from_utf8(body.take(length)?)?.to_owned();
        let is_name = tag.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
        ensure!(is_name, "its GTID has an invalid tag");
        Ok(Self::MySql { uuid, tag, number })
    }

    pub fn of_mariadb(body: &[u8], server: u32) -> Result<(Self, Opening)> {
        let mut body = Bytes(body);
        let gtid = Self::MariaDb {
            number: body.little_endian(8)?,
            domain: body.little_endian(4)? as u32,
            server,
        };
        let flags = body.byte()?;
        let opening = Opening {
            is_open: flags & STANDALONE == 0,
            is_xa: flags & PREPARES_XA != 0,
        };
        Ok((gtid, opening))
    }
}

/// The low bits of the first byte say how many more there are.
fn variable(bytes: &mut Bytes) -> Result<u64> {
    let first = bytes.byte()?;
    let more = first.trailing_ones();
    let rest = little_endian(bytes.take(more as usize)?);
    Ok(match more {
        8 => rest,
        _ => (rest << 8 | u64::from(first)) >> (more + 1),
    })
}

/// The transactions that must be visible before their changes are invalidated.
#[derive(Default)]
pub struct Awaited {
    /// A place inside the last of them. It is `None` if there are none.
    pub place: Option<Place>,
    /// The XA transactions that they commit, such as `X'6964',X'',1`.
    pub xids: Vec<String>,
    of_mysql: BTreeMap<([u8; 16], String), Vec<RangeInclusive<u64>>>,
    /// The last server and number in each domain.
    of_mariadb: BTreeMap<u32, (u32, u64)>,
}

impl Awaited {
    pub fn add(&mut self, gtid: Gtid) {
        match gtid {
            Gtid::MySql { uuid, tag, number } => {
                let ranges = self.of_mysql.entry((uuid, tag)).or_default();
                match ranges.last_mut() {
                    Some(last) if last.end().checked_add(1) == Some(number) => {
                        *last = *last.start()..=number;
                    }
                    _ => ranges.push(number..=number),
                }
            }
            Gtid::MariaDb {
                domain,
                server,
                number,
            } => {
                self.of_mariadb.insert(domain, (server, number));
            }
        }
    }

    /// As the server's functions take them. It needs no escaping.
    pub fn gtids(&self) -> String {
        let of_mysql = self.of_mysql.iter().map(|((uuid, tag), ranges)| {
            let names = [uuid_text(uuid), tag.clone()].into_iter();
            let ranges = ranges.iter().map(|r| format!("{}-{}", r.start(), r.end()));
            let parts: Vec<String> = names
                .filter(|name| !name.is_empty())
                .chain(ranges)
                .collect();
            parts.join(":")
        });
        let of_mariadb = (self.of_mariadb.iter())
            .map(|(domain, (server, number))| format!("{domain}-{server}-{number}"));
        of_mysql.chain(of_mariadb).collect::<Vec<_>>().join(",")
    }
}
