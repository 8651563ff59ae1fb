//! A row of the shop's table.

use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Product {
    pub id: u64,
    pub name: String,
    pub cents: u64,
}

impl Product {
    /// The row as it stands after its price has gone up by a cent so many times.
    pub fn after(id: u64, updates: u64) -> Self {
        Self {
            id,
            name: format!("Product {id}"),
            cents: 100 + id % 9_900 + updates,
        }
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("numbers and a string always serialise")
    }
}
