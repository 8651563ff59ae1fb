//! An XA transaction's rows are logged when it is prepared, and are held here until it commits.

use std::collections::HashMap;
use std::mem;

use super::{Sink, Value};

/// Past either limit, a commit is a gap.
const MOST_BYTES: usize = 32 << 20;
const MOST_TRANSACTIONS: usize = 100_000;

type Row = Option<Vec<Value<'static>>>;

#[derive(Default)]
struct Held {
    changes: Vec<(usize, Row, Row)>,
    bytes: usize,
    gap: Option<String>,
}

/// As a [`Sink`], it takes the changes of the transaction that is being read.
#[derive(Default)]
pub struct Prepared {
    current: Held,
    current_id: String,
    by_id: HashMap<String, Held>,
    /// Of those in `by_id`.
    bytes: usize,
}

impl Prepared {
    pub fn start(&mut self) {
        self.current = Held::default();
    }

    pub fn name(&mut self, id: String) {
        self.current_id = id;
    }

    /// Gives the transaction's id.
    pub fn prepare(&mut self) -> String {
        if self.by_id.len() >= MOST_TRANSACTIONS {
            (self.by_id, self.bytes) = Default::default();
        }
        let id = mem::take(&mut self.current_id);
        self.roll_back(&id);
        self.bytes += self.current.bytes;
        self.by_id.insert(id.clone(), mem::take(&mut self.current));
        id
    }

    pub fn roll_back(&mut self, id: &str) {
        self.remove(id);
    }

    /// Gives whether the sink got anything.
    pub fn commit(&mut self, id: &str, sink: &mut dyn Sink) -> bool {
        let Some(Held { changes, gap, .. }) = self.remove(id) else {
            sink.gap("an XA transaction was prepared before the follower started".to_owned());
            return true;
        };
        for (table, old, new) in &changes {
            sink.change(*table, old.as_deref(), new.as_deref());
        }
        gap.map(|reason| sink.gap(reason)).is_some() || !changes.is_empty()
    }

    fn remove(&mut self, id: &str) -> Option<Held> {
        let held = self.by_id.remove(id)?;
        self.bytes -= held.bytes;
        Some(held)
    }
}

impl Sink for Prepared {
    fn change(&mut self, table: usize, old: Option<&[Value]>, new: Option<&[Value]>) {
        /// What the allocator takes for a small vector.
        const OVERHEAD: usize = 32;
        let held = &mut self.current;
        if held.gap.is_some() {
            return;
        }
        let mut own = |value: &Value| {
            held.bytes += size_of::<Value>() + OVERHEAD;
            match value {
                Value::Known(kind, bytes) => {
                    held.bytes += bytes.len();
                    Value::Known(*kind, bytes.to_vec().into())
                }
                Value::Null => Value::Null,
                Value::Missing => Value::Missing,
            }
        };
        let [old, new] = [old, new].map(|row| Some(row?.iter().map(&mut own).collect()));
        held.bytes += size_of::<(usize, Row, Row)>();
        held.changes.push((table, old, new));
        if self.bytes + held.bytes > MOST_BYTES {
            self.gap("an XA transaction was too large to hold until its commit".to_owned());
        }
    }

    /// A gap makes the changes needless.
    fn gap(&mut self, reason: String) {
        self.current = Held {
            gap: Some(reason),
            ..Held::default()
        };
    }
}
