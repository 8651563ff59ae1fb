//! The tables whose changes matter, as the catalogue describes them.

use super::values::Spelling;

#[derive(Default)]
pub struct Watchlist {
    pub tables: Vec<Watched>,
    /// The server's `lower_case_table_names`.
    pub ignores_case: bool,
}

#[derive(Default)]
pub struct Watched {
    pub schema: String,
    pub name: String,
    /// It is empty for a table that matters only through its cascades.
    pub uses: Vec<Use>,
    /// The followed table that a delete in this one may change with no word in the log.
    pub delete_reaches: Option<String>,
    /// Likewise for an update of each of these columns.
    pub update_reaches: Vec<(String, String)>,
}

/// One of the setup's tables.
pub struct Use {
    pub table: usize,
    pub columns: Vec<(String, Spelling)>,
}

impl Watchlist {
    pub fn find(&self, schema: &[u8], name: &[u8]) -> Option<usize> {
        let mut tables = self.tables.iter();
        tables.position(|table| self.same(&table.name, name) && self.same(&table.schema, schema))
    }

    /// Whether two names of tables or schemas mean the same to the server.
    fn same(&self, known: &str, given: &[u8]) -> bool {
        known.as_bytes() == given || self.ignores_case && same_but_for_case(known, given)
    }
}

pub fn same_but_for_case(known: &str, given: &[u8]) -> bool {
    fn lower(text: &str) -> impl Iterator<Item = char> {
        text.chars().flat_map(char::to_lowercase)
    }
    str::from_utf8(given).is_ok_and(|given| lower(known).eq(lower(given)))
}
