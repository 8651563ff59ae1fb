//! Scanning the keyspace a page at a time, and reading the types and TTLs of keys.

use anyhow::Result;
use redis::{Cmd, Value, cmd, from_redis_value};

use super::{Fleet, Node, Request};

/// Keys looked at by one `SCAN`: about a millisecond of the server's time.
const PAGE: usize = 1000;

pub struct Scan {
    filter: [Vec<u8>; 2],
    cursor: Option<u64>,
}

impl Scan {
    pub const MARKER: &str = "cg-marker";
    pub const FILTER: &str = "cg-filter";
    /// A value or a null with tags.
    pub const TAGGED: &str = "cg-tagged";

    pub fn prefix(prefix: &str) -> Self {
        let mut pattern: Vec<u8> = prefix.bytes().flat_map(|byte| [b'\\', byte]).collect();
        pattern.push(b'*');
        Self {
            filter: [b"MATCH".into(), pattern],
            cursor: Some(0),
        }
    }

    pub fn of_type(name: &str) -> Self {
        Self {
            filter: [b"TYPE".into(), name.into()],
            cursor: Some(0),
        }
    }

    fn command(&self) -> Option<Cmd> {
        let mut command = cmd("SCAN");
        command.arg(self.cursor?).arg(&self.filter[..]);
        command.arg("COUNT").arg(PAGE);
        Some(command)
    }

    pub fn next_page(&mut self, node: &mut Node) -> Result<Option<Vec<Vec<u8>>>> {
        let Some(command) = self.command() else {
            return Ok(None);
        };
        let (cursor, keys): (u64, Vec<Vec<u8>>) = node.query(&command)?;
        self.cursor = (cursor != 0).then_some(cursor);
        Ok(Some(keys))
    }
}

#[derive(Clone, Copy)]
pub enum KeyState {
    Missing,
    /// A marker or a filter, which is not a cached value.
    Internal,
    NoTtl,
    Expiring {
        left_ms: u64,
        /// Only a cached value has a stale window. A hash or a list does not.
        is_value: bool,
    },
}

impl Fleet {
    /// Visits the keys of a prefix on every primary.
    pub fn scan(
        &mut self,
        prefix: &str,
        mut visit: impl FnMut(&mut Self, &[Vec<u8>]) -> Result<()>,
    ) -> Result<()> {
        for address in self.primaries() {
            let mut scan = Scan::prefix(prefix);
            while let Some(keys) = scan.next_page(self.server(&address)?)? {
                visit(self, &keys)?;
            }
        }
        Ok(())
    }

    /// Neither command counts as a use of the key, so the order of eviction does not change.
    pub fn key_states(&mut self, keys: &[Vec<u8>]) -> Result<Vec<KeyState>> {
        let requests: Vec<Request> = keys
            .iter()
            .flat_map(|key| [Request::new("TYPE", key), Request::new("PTTL", key)])
            .collect();
        let replies: Vec<Value> = self.route(&requests)?;
        let state = |pair: &[Value]| {
            let (kind, left_ms): (String, i64) = from_redis_value(Value::Array(pair.to_vec()))?;
            Ok(match (kind.as_str(), left_ms) {
                (Scan::MARKER | Scan::FILTER, _) => KeyState::Internal,
                (_, -1) => KeyState::NoTtl,
                (_, ..0) => KeyState::Missing,
                _ => KeyState::Expiring {
                    left_ms: left_ms.unsigned_abs(),
                    is_value: matches!(kind.as_str(), "string" | Scan::TAGGED),
                },
            })
        };
        replies.chunks(2).map(state).collect()
    }
}
