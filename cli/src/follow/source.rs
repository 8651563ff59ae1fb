//! What every database's source gives to the one path that applies changes.
//!
//! A source never talks to Redis, and never sees a template. Its futures run on a runtime of one
//! thread, and may be dropped at any `await`.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::feed::Feed;
pub use super::value::{Kind, Value};
use crate::database::Server;

pub trait Source {
    /// What is wrong with the database, its replicas and the followed tables. It changes nothing.
    /// It runs before each call of [`Self::follow`], and a finding that is fatal stops that call.
    async fn check(setup: &Setup) -> Result<Vec<Finding>>;

    /// Reads the log into the feed until something fails. It is then called again, after a pause.
    ///
    /// With no `saved` position it takes a new one, and the feed already holds the gap. If it cannot
    /// go on from `saved`, it takes a new one too, and calls [`Feed::gap`]. Either way it calls
    /// [`Feed::send`] as soon as it reads the log, and from then on at least twice a second.
    async fn follow(setup: &Setup, saved: Option<Position>, feed: &mut Feed) -> Result<Infallible>;

    /// Gives `take` every row that one of [`Setup::tables`] has on the primary, spelt as the log
    /// spells it. Only the columns with these indexes are read, and the others are [`Value::Missing`].
    async fn export(
        setup: &Setup,
        table: usize,
        columns: &[usize],
        take: impl FnMut(&[Value]) -> Result<()>,
    ) -> Result<()>;

    /// About how many rows a table has, without reading it.
    async fn estimate_rows(setup: &Setup, table: usize) -> Result<u64>;

    /// Removes what [`Self::follow`] made in the database, and names each thing that it removed.
    async fn remove(setup: &Setup) -> Result<Vec<String>>;
}

pub struct Setup {
    /// The follower's name: at most 48 of `a-z`, `0-9` and `_`.
    pub name: String,
    pub primary: Server,
    /// Those that loaders read. A commit is visible only when all of them show it.
    pub replicas: Vec<Server>,
    /// Two of them may turn out to be one table, such as `product` and `shop.product`.
    pub tables: Vec<Table>,
    /// For connecting, and for a server that has gone silent.
    pub timeout: Duration,
}

/// A followed table, in the spelling of the rules. A name that the database has only in another
/// letter case means that one.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    pub schema: Option<String>,
    pub name: String,
    /// Only those that the rules name. A row has one value for each, in this order.
    pub columns: Vec<Column>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    /// Whether it is part of a key or a tag, so that the log must give its old and its new value.
    /// Other columns are only compared, and may be [`Value::Missing`].
    pub is_spelt: bool,
}

/// A place in the log between two transactions. Redis keeps it for the source, as it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// Tells this database from any other. The source compares it.
    pub database: String,
    /// All else that the source needs to go on, and to see that it cannot.
    pub place: String,
}

/// Something that `--check` reports. Users' names in it have been through `printable`.
#[derive(Debug, PartialEq, Serialize)]
pub struct Finding {
    /// Otherwise it is a warning, and the follower starts.
    pub is_fatal: bool,
    /// A sentence with no capital and no full stop, like an error's.
    pub problem: String,
    /// The SQL or the lines of configuration that mend it, ready to paste. It may be empty.
    pub remedy: String,
}

impl Finding {
    pub fn fatal(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            is_fatal: true,
            problem: problem.into(),
            remedy: remedy.into(),
        }
    }

    pub fn warning(problem: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            is_fatal: false,
            ..Self::fatal(problem, remedy)
        }
    }
}
