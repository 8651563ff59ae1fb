//! Judges the promises from what clients can see, sharing no logic with the engine.
//!
//! It knows nothing of flights or queues. It keeps a ledger of the tokens given out and the readers
//! parked, and panics with the number of the promise that an event breaks. Each promise is checked
//! both ways, so that an engine that refuses everything fails too. Where a promise has a limit,
//! the ledger says that either outcome will do.

mod ceiling;
mod fencing;
mod readers;

use cacheguard::engine::time::{Ms, Now};
use cacheguard::engine::{ReadOptions, Token};
use cacheguard::node::ClientId;

use crate::database::Row;
use crate::layout::Rules;
use crate::server::{Entry, Event, KeyId, Version};

/// How long a token outlives its lease.
const GRACE: Ms = 60_000;
/// How soon the end of a pause is noticed.
const PAUSE_POLL: Ms = 10;

/// Whether a token's fill is to be stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Standing {
    Good,
    /// The key was changed without an event, and is back as it was. Either outcome will do.
    Doubtful,
    /// The key was changed without an event, and differs.
    Overtaken,
    Void,
}

#[derive(Debug)]
struct Grant {
    token: Token,
    standing: Standing,
    /// What the key would hold had nobody else touched it.
    expected: Option<Entry>,
    lease_until: Ms,
    /// Until when its loader has said that its query is running, with a lease or without.
    renewed_until: Ms,
    hold_until: Option<Ms>,
    /// The connection that a `BOUND` lease ends with.
    connection: Option<u64>,
    /// That connection has closed.
    released: bool,
    /// Whether it counts toward a ceiling until it has drained. The two differ around a change
    /// of policy.
    must_hold_place: bool,
    may_hold_place: bool,
    /// A table's bound may drop it once its lease has lapsed.
    droppable: bool,
}

struct Ledger {
    rules: Rules,
    entry: Option<Entry>,
    /// The tokens that have not come back.
    grants: Vec<Grant>,
    /// No row older than this may be stored.
    floor: Version,
    /// The latest version at which the row did not exist.
    last_absent: Option<Version>,
    hold_until: Ms,
    last_failure: Option<Ms>,
    /// Counts what may have ended a flight. Readers parked in one era wait in one line.
    era: u64,
}

#[derive(Debug)]
struct Parked {
    id: ClientId,
    key: KeyId,
    options: ReadOptions,
    until: Ms,
    floor: Version,
    era: u64,
    /// The key may no longer be this server's, so the wait may end early with `busy`.
    adrift: bool,
}

pub struct Oracle {
    now: Now,
    keys: Vec<Ledger>,
    /// Oldest first.
    parked: Vec<Parked>,
    cluster: bool,
    /// `max-flights` is low enough to be reached.
    few_flights: bool,
    /// The timer has caught up, and nothing has happened since.
    settled: bool,
    /// When the timer will have noticed that a pause is over.
    resumes_at: Ms,
    newest_token: Option<Token>,
}

impl Oracle {
    pub fn new(now: Now, rules: Vec<Rules>, cluster: bool, few_flights: bool) -> Self {
        let ledger = |rules| Ledger {
            rules,
            entry: None,
            grants: Vec::new(),
            floor: 0,
            last_absent: None,
            hold_until: 0,
            last_failure: None,
            era: 0,
        };
        Self {
            now,
            keys: rules.into_iter().map(ledger).collect(),
            parked: Vec::new(),
            cluster,
            few_flights,
            settled: false,
            resumes_at: 0,
            newest_token: None,
        }
    }

    pub fn observe(&mut self, now: Now, event: Event) {
        self.settled &= now.mono == self.now.mono;
        self.now = now;
        match event {
            Event::Changed {
                key,
                entry,
                announced,
            } => self.changed(key, entry, announced),
            Event::Wrote { key, entry } => self.keys[key].follow(entry),
            Event::Held { key, span } => {
                let ledger = &mut self.keys[key];
                ledger.hold_until = ledger.hold_until.max(now.mono + span);
            }
            Event::Read {
                key,
                options,
                outcome,
            } => self.read(key, options, outcome),
            Event::Woken {
                waiter,
                answer,
                version,
            } => self.woken(waiter, answer, version),
            Event::Left(waiter) => drop(self.unpark(waiter)),
            Event::Filled {
                used,
                version,
                room,
            } => self.filled(used, version, room),
            Event::Failed(used) => self.failed(used),
            Event::Renewed { used, lease } => self.renewed(used, lease),
            Event::Closed(connection) => self.closed(connection),
            Event::RoleChanged => self
                .parked
                .iter_mut()
                .for_each(|parked| parked.adrift = true),
            Event::Paused => self.resumes_at = now.mono + PAUSE_POLL,
            Event::Settled if now.mono < self.resumes_at => return self.settled = false,
            Event::Settled => {
                self.release_drained();
                self.check_nobody_is_stranded();
            }
        }
        self.settled = matches!(event, Event::Settled);
    }

    pub fn reconfigure(&mut self, now: Ms, rules: Vec<Rules>) {
        for (key, rules) in rules.into_iter().enumerate() {
            self.keys[key].carry_places_over(now);
            self.keys[key].rules = rules;
            if self.lacks_proof_of_slot(key) {
                self.keys[key].demote(Standing::Good, Standing::Doubtful);
                let waiters = self.parked.iter_mut().filter(|parked| parked.key == key);
                waiters.for_each(|parked| parked.adrift = true);
            }
        }
        self.settled = false;
    }

    /// In a cluster, a load that began under `MARKERS no` is given up once markers are wanted.
    fn lacks_proof_of_slot(&self, key: KeyId) -> bool {
        self.cluster && self.keys[key].rules.markers && self.keys[key].entry.is_none()
    }

    pub fn committed(&mut self, key: KeyId, row: Row) {
        if !row.exists {
            self.keys[key].last_absent = Some(row.version);
        }
    }

    /// A writer has invalidated the key after committing `version`.
    pub fn invalidated(&mut self, key: KeyId, version: Version) {
        let ledger = &mut self.keys[key];
        let doubtful = |grant: &Grant| grant.standing == Standing::Doubtful;
        if !ledger.grants.iter().any(doubtful) {
            ledger.floor = version;
        }
    }

    pub fn waiters(&self) -> usize {
        self.parked.len()
    }
}
