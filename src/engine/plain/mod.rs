//! Guarding `GET`, `SET` and `DEL` under a policy with `PLAIN yes`.
//!
//! A reader that gets nil has an *implied* lease: an ordinary load whose token nobody holds, and
//! which the next `SET` of the key ends.
//!
//! | part | job |
//! | --- | --- |
//! | `get`, `set`, `exists` | the rules for those commands |
//! | `owed` | the `SET`s that are to come, and their fence |
//! | `patience` | which waits pay |
//! | `checks` | looking whether the connections that wait have sent more |
//! | `own_keys` | which keys a plain `GET` cannot read, under any policy |

mod checks;
mod exists;
mod get;
mod owed;
mod own_keys;
mod patience;
mod set;

pub use checks::Waiting;
pub use get::PlainCaller;
pub use own_keys::OwnKeys;
pub(super) use patience::LESSON;
pub use set::{PlainSet, PlainTtl, SetPlan};

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use checks::Checks;
use exists::Promises;
use owed::OwedSets;
use patience::Patience;

use super::flight::Flights;
use super::time::{Ms, Now};
use super::{Databases, Engine, KeyRef, Task};

pub(super) struct Plain {
    owed: OwedSets,
    patience: Patience,
    checks: Checks,
    promises: Promises,
}

impl Plain {
    pub fn new() -> Self {
        Self {
            owed: OwedSets::new(),
            patience: Patience::default(),
            checks: Checks::default(),
            promises: Promises::default(),
        }
    }

    /// Two keys with one hash only share a precaution, so it needs no secret.
    fn hash(&self, key: KeyRef) -> u64 {
        FixedState::default().hash_one(key)
    }

    #[inline]
    pub fn key_deleted(&mut self, now: Ms, key: KeyRef) {
        self.owed.key_deleted(now, key);
    }

    pub fn databases_changed(&mut self, databases: Databases) {
        self.owed.databases_changed(databases);
    }

    pub fn connection_closed(&mut self, connection: u64) {
        self.patience.connection_closed(connection);
    }

    #[inline]
    pub fn next_due(&self) -> Option<Ms> {
        self.checks.next_due()
    }

    pub fn poll(&mut self, now: Ms, flights: &Flights) -> Option<Task> {
        let batch = self.checks.take_due(now, |id| flights.has_waiter(id))?;
        Some(match batch.is_empty() {
            true => Task::Done,
            false => Task::CheckConnections(batch),
        })
    }

    pub fn tick(&mut self, now: Ms) {
        self.owed.remove_ended(now);
        self.patience.remove_ended(now);
        self.promises.remove_ended(now);
        self.checks.shrink();
    }

    pub fn records(&self) -> usize {
        self.owed.len() + self.patience.records() + self.checks.len()
    }
}

impl Engine {
    /// Whether the key's policy has `PLAIN yes`.
    #[inline(always)]
    pub fn guards_plain(&self, name: &[u8]) -> bool {
        self.policies.is_plain(name)
    }

    pub fn guards_any_plain(&self) -> bool {
        self.policies.has_plain()
    }

    #[inline(always)]
    pub fn guards_plain_writes(&self) -> bool {
        self.policies.has_plain() && self.primary
    }

    /// The bytes that stand for an absent row at this key, if its policy has `PLAIN` and `ABSENT`.
    #[inline]
    pub fn placeholder(&self, name: &[u8]) -> Option<&[u8]> {
        self.policies[self.policies.plain_of(name)?]
            .policy
            .placeholder()
    }

    /// A plain `DEL` or `UNLINK` has named the key, whether or not it existed.
    pub fn plain_delete(&mut self, now: Now, key: KeyRef) {
        if self.guards_plain(key.name) {
            self.row_changed(now, key);
        }
    }
}
