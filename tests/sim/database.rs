//! The database behind the cache: a versioned row for each key.

use crate::server::{KeyId, Version};

#[derive(Debug, Clone, Copy)]
pub struct Row {
    pub version: Version,
    pub exists: bool,
}

impl Row {
    /// What a query finds.
    pub fn found(self) -> Option<Version> {
        self.exists.then_some(self.version)
    }
}

pub struct Database {
    pub rows: Vec<Row>,
    /// Every query fails.
    pub down: bool,
}

impl Database {
    pub fn new(keys: usize) -> Self {
        let row = |key| Row {
            version: 1,
            exists: key % 5 != 4,
        };
        Self {
            rows: (0..keys).map(row).collect(),
            down: false,
        }
    }

    /// Inserts, updates or deletes a row.
    pub fn commit(&mut self, key: KeyId, exists: bool) {
        self.rows[key] = Row {
            version: self.rows[key].version + 1,
            exists,
        };
    }
}
