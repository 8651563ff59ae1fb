//! Decodes what a PostgreSQL server streams from a logical slot: version 1 of `pgoutput`, with values
//! as text. It uses nothing else of the tool, so that the fuzz target can include it.

/// A place in the write-ahead log.
pub type Lsn = u64;

#[derive(Debug, PartialEq)]
pub enum Message<'a> {
    /// Every commit before this place has been sent, except one that is being sent.
    Keepalive(Lsn),
    /// Only a transaction that has committed is sent. `commit` is where that record begins.
    Begin {
        commit: Lsn,
        xid: u32,
    },
    Commit {
        end: Lsn,
    },
    /// It comes before a table's first change, and again after the table is altered.
    Relation {
        oid: u32,
        columns: Vec<Column>,
    },
    /// For a domain, the name is that of the type which it is based on.
    Type {
        oid: u32,
        schema: &'a [u8],
        name: &'a [u8],
    },
    Change(Change<'a>),
    Truncate(Vec<u32>),
    /// One that says nothing about rows.
    Other,
}

#[derive(Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub type_oid: u32,
    /// Whether it is part of the replica identity.
    pub is_key: bool,
}

#[derive(Debug, PartialEq)]
pub struct Change<'a> {
    pub oid: u32,
    pub old: Old<'a>,
    /// A delete has none.
    pub new: Option<Vec<Cell<'a>>>,
}

#[derive(Debug, PartialEq)]
pub enum Old<'a> {
    /// An insert.
    Absent,
    /// An update that left the key as it was.
    SameKey,
    /// The columns outside the key are sent as nulls.
    Key(Vec<Cell<'a>>),
    Whole(Vec<Cell<'a>>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    /// A large value that is stored apart (TOAST), and that this update did not touch.
    Unchanged,
    Text(&'a [u8]),
}

/// Takes the body of one `CopyData` message. `None` if it is cut short or of an unknown kind.
pub fn decode(bytes: &[u8]) -> Option<Message<'_>> {
    let mut input = Input(bytes);
    match input.byte()? {
        b'k' => return Some(Message::Keepalive(input.u64()?)),
        // Two places in the log, and the time.
        b'w' => input.take(24)?,
        _ => return None,
    };
    let message = match input.byte()? {
        b'B' => {
            let (commit, _time, xid) = (input.u64()?, input.u64()?, input.u32()?);
            Message::Begin { commit, xid }
        }
        b'C' => {
            let (_flags, _commit) = (input.byte()?, input.u64()?);
            let (end, _time) = (input.u64()?, input.u64()?);
            Message::Commit { end }
        }
        b'R' => input.relation()?,
        b'Y' => Message::Type {
            oid: input.u32()?,
            schema: input.string()?,
            name: input.string()?,
        },
        kind @ (b'I' | b'U' | b'D') => Message::Change(input.change(kind)?),
        b'T' => {
            let (count, _options) = (input.u32()?, input.byte()?);
            Message::Truncate((0..count).map(|_| input.u32()).collect::<Option<_>>()?)
        }
        // A transaction's origin, and an application's own message.
        b'O' | b'M' => return Some(Message::Other),
        _ => return None,
    };
    input.0.is_empty().then_some(message)
}

struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    fn take(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.take(N)?.try_into().ok()
    }

    fn byte(&mut self) -> Option<u8> {
        self.array().map(u8::from_be_bytes)
    }

    fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_be_bytes)
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let text = self.take(self.0.iter().position(|byte| *byte == 0)?)?;
        self.byte().map(|_| text)
    }

    fn relation(&mut self) -> Option<Message<'a>> {
        let oid = self.u32()?;
        let (_schema, _name, _identity) = (self.string()?, self.string()?, self.byte()?);
        let mut columns = Vec::new();
        for _ in 0..self.u16()? {
            columns.push(Column {
                is_key: self.byte()? & 1 == 1,
                name: String::from_utf8_lossy(self.string()?).into_owned(),
                type_oid: self.u32()?,
            });
            let _modifier = self.u32()?;
        }
        Some(Message::Relation { oid, columns })
    }

    fn change(&mut self, kind: u8) -> Option<Change<'a>> {
        let (oid, first, cells) = (self.u32()?, self.byte()?, self.tuple()?);
        let (old, new) = match (kind, first) {
            (b'I', b'N') => (Old::Absent, Some(cells)),
            (b'U', b'N') => (Old::SameKey, Some(cells)),
            (b'U' | b'D', b'K' | b'O') => {
                let old = if first == b'K' { Old::Key } else { Old::Whole };
                let new = match kind {
                    b'U' if self.byte()? != b'N' => return None,
                    b'U' => Some(self.tuple()?),
                    _ => None,
                };
                (old(cells), new)
            }
            _ => return None,
        };
        Some(Change { oid, old, new })
    }

    fn tuple(&mut self) -> Option<Vec<Cell<'a>>> {
        let count = usize::from(self.u16()?);
        let mut cells = Vec::with_capacity(count.min(self.0.len()));
        for _ in 0..count {
            cells.push(match self.byte()? {
                b'n' => Cell::Null,
                b'u' => Cell::Unchanged,
                b't' => {
                    let length = self.u32()?;
                    Cell::Text(self.take(length as usize)?)
                }
                _ => return None,
            });
        }
        Some(cells)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logged(body: &[u8]) -> Vec<u8> {
        [&b"w"[..], &[0; 24], body].concat()
    }

    const UPDATE: &[u8] = b"U\0\0\0\x07K\0\x02t\0\0\0\x011nN\0\x02t\0\0\0\x0222u";
    const RELATION: &[u8] = b"R\0\0\0\x07public\0t\0d\0\x01\x01id\0\0\0\0\x17\xff\xff\xff\xff";

    #[test]
    fn an_update_has_its_old_key_and_its_new_row() {
        let expected = Message::Change(Change {
            oid: 7,
            old: Old::Key(vec![Cell::Text(b"1"), Cell::Null]),
            new: Some(vec![Cell::Text(b"22"), Cell::Unchanged]),
        });
        assert_eq!(decode(&logged(UPDATE)), Some(expected));
    }

    #[test]
    fn a_message_that_is_cut_short_or_too_long_is_not_read() {
        for body in [UPDATE, RELATION, b"T\0\0\0\x01\0\0\0\0\x07"] {
            let whole = logged(body);
            assert!(decode(&whole).is_some());
            assert!((0..whole.len()).all(|end| decode(&whole[..end]).is_none()));
            assert_eq!(decode(&[&whole[..], b"n"].concat()), None);
        }
        assert_eq!(decode(&logged(b"T\xff\xff\xff\xff\0")), None);
    }
}
