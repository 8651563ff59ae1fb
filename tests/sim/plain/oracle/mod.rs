//! Judges what plain readers and the database see, sharing no logic with the engine.
//!
//! | part | what it holds to |
//! | --- | --- |
//! | `replies` | every reply is one that a plain `GET` could give, and one load serves many readers |
//! | `waits` | no wait is longer than `PLAINWAIT`, and a connection that waited in vain is left alone |
//! | `fence` | no old value is kept after a delete, and no new one is dropped without a cause |
//! | `guesses` | what the module may have concluded about its clients, which loosens those rules |
//! | `ceiling` | every query has a place, or is counted |

mod ceiling;
mod fence;
mod guesses;
mod replies;
mod waits;

use std::collections::{BTreeMap, BTreeSet};

use cacheguard::engine::time::Ms;
use cacheguard::node::ClientId;

use super::PlainWorld;
use crate::server::{KeyId, Version};
use ceiling::Places;
use fence::Owed;
use guesses::Guesses;
use waits::Wait;

/// How long the module remembers what it has learned.
const LESSON: Ms = 30_000;

/// The implied lease of the first reader since the key was deleted or set.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct FirstLease {
    granted_at: Ms,
    connection: u64,
}

#[derive(Default)]
struct Ledger {
    /// No older row may be stored.
    oldest_version: Version,
    /// Until when a delete may be the cause that a `SET` is dropped.
    fenced_until: Ms,
    /// The readers that got nil and have not set the key, oldest first.
    owed: Vec<Owed>,
    /// The connections that have ever got nil.
    askers: BTreeSet<u64>,
    /// Until when the module may take some readers for repeats of other reads.
    false_repeats_until: Ms,
    /// Somebody may be loading it, or have failed to, since it was last deleted or set.
    has_history: bool,
    /// It is gone as soon as anything else happens to the key.
    first_lease: Option<FirstLease>,
    /// When its leases end.
    lease_ends: BTreeSet<Ms>,
    /// When something other than a plain `GET` last happened to it.
    disturbed_at: Ms,
}

#[derive(Default)]
pub struct Oracle {
    keys: Vec<Ledger>,
    waits: BTreeMap<ClientId, Wait>,
    /// For each connection: until when it must not be made to wait.
    lessons: BTreeMap<u64, Ms>,
    guesses: Guesses,
    places: Places,
    /// The counter `unleased`, as it was last seen, and the nils since then that it must count.
    unleased: u64,
    /// The longest `LEASE` and `DRAIN` that have been in force.
    longest_fence: Ms,
    pub may_be_unconfirmed: bool,
}

impl Oracle {
    pub fn new(keys: usize) -> Self {
        Self {
            keys: (0..keys).map(|_| Ledger::default()).collect(),
            ..Self::default()
        }
    }
}

impl PlainWorld {
    /// Something has happened that may end a wait for the key, or start a load of it.
    pub(super) fn disturb(&mut self, key: KeyId) {
        let ledger = &mut self.oracle.keys[key];
        (ledger.has_history, ledger.first_lease) = (true, None);
        ledger.disturbed_at = self.server.now.mono;
    }

    pub(super) fn disturb_all(&mut self) {
        (0..self.oracle.keys.len()).for_each(|key| self.disturb(key));
    }

    /// The key has been deleted or set, so its next reader starts afresh unless others still wait.
    fn end_history(&mut self, key: KeyId) {
        self.disturb(key);
        self.oracle.keys[key].has_history =
            self.oracle.waits_for(key) || self.library.waits_for(key);
    }

    pub(super) fn policy_changed(&mut self) {
        self.disturb_all();
        self.oracle.forget_places();
        self.carry_fences_over();
        (self.oracle.waits.values_mut()).for_each(|wait| wait.has_other_policy = true);
    }

    pub(super) fn connection_closed(&mut self, connection: u64) {
        let oracle = &mut self.oracle;
        oracle.places.connection_closed(connection);
        oracle.lessons.remove(&connection);
        oracle.guesses.connection_closed(connection);
        for ledger in &mut oracle.keys {
            ledger
                .first_lease
                .take_if(|lease| lease.connection == connection);
            if ledger.has_history {
                ledger.disturbed_at = self.server.now.mono;
            }
        }
    }
}
