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
    /// For each row: the latest version at which it did not exist.
    last_absent: Vec<Option<Version>>,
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
            last_absent: (0..keys)
                .map(|key| (!row(key).exists).then_some(1))
                .collect(),
            down: false,
        }
    }

    /// Inserts, updates or deletes a row.
    pub fn commit(&mut self, key: KeyId, exists: bool) {
        self.rows[key] = Row {
            version: self.rows[key].version + 1,
            exists,
        };
        if !exists {
            self.last_absent[key] = Some(self.rows[key].version);
        }
    }

    /// Whether a query could have found this once the row had that version.
    pub fn is_as_new_as(&self, key: KeyId, found: Option<Version>, version: Version) -> bool {
        found.or(self.last_absent[key]) >= Some(version)
    }
}
