//! Judges the promises from what clients can see, sharing no logic with the engine.
//!
//! It knows nothing of flights or queues. It keeps a ledger of the tokens given out and the readers
//! parked, and panics with the number of the promise that an event breaks. Each promise is checked
//! both ways, so that an engine that refuses everything fails too. Where a promise has a limit,
//! the ledger says that either outcome will do.

mod ceiling;
mod counts;
mod fencing;
mod gate;
mod passing;
mod read_only;
mod readers;

use std::collections::BTreeMap;

use cacheguard::engine::time::{Ms, Now};
use cacheguard::engine::{Answer, ReadOptions, Token};
use cacheguard::node::ClientId;

use crate::database::Row;
use crate::layout::{PREFIXES, Rules};
use crate::server::{Entry, Event, KeyId, Outcome, Version};
use ceiling::Places;
use counts::Counts;
use passing::Passing;

/// How long a token outlives its lease.
const GRACE: Ms = 60_000;
/// How soon the end of a pause is noticed.
const PAUSE_POLL: Ms = 10;

/// Whether a token's fill is to be stored.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Standing {
    Good,
    /// The key was changed without an event, and is back as it was. Either outcome will do.
    Uncertain,
    /// The key was changed without an event, and differs.
    Overtaken,
    Void,
}

#[derive(Debug)]
struct Grant {
    token: Token,
    standing: Standing,
    audited: bool,
    /// The places that it has through `WITHIN`.
    inherited: Places,
    /// What the key would hold had nobody else touched it.
    expected: Option<Entry>,
    lease_until: Ms,
    /// Until when its loader has said that its query is running, with a lease or without.
    renewed_until: Ms,
    hold_until: Option<Ms>,
    /// The connection that a `BOUND` lease ends with.
    connection: Option<u64>,
    /// That connection has closed.
    disconnected: bool,
    /// Whether it counts toward a ceiling until it has drained. The two differ around a change
    /// of policy.
    must_hold_place: bool,
    may_hold_place: bool,
    /// A table's bound may drop it once its lease has lapsed.
    droppable: bool,
    /// After a `CG.PASS` it may be running beside other loads, with a lease that holds nobody back.
    side_by_side: bool,
}

struct Ledger {
    rules: Rules,
    entry: Option<Entry>,
    /// The tokens that have not come back.
    grants: Vec<Grant>,
    /// No row older than this may be stored.
    oldest_version: Version,
    /// The latest version at which the row did not exist.
    last_absent: Option<Version>,
    hold_until: Ms,
    last_failure: Option<Ms>,
    was_audited: bool,
    passing: Passing,
    /// Counts what may have ended a flight. Readers parked at one count share a flight.
    changes: u64,
}

#[derive(Debug)]
struct Parked {
    id: ClientId,
    key: KeyId,
    options: ReadOptions,
    audited: bool,
    since: Ms,
    oldest_version: Version,
    changes: u64,
    /// The key may no longer be this server's, so the wait may end early with `busy`.
    may_be_sent_away: bool,
    /// The shortest limit on its wait for a place that has been in force.
    may_be_shed_after: Option<Ms>,
    /// The end of that limit, while it is certain to be waiting for a place.
    shed_by: Option<Ms>,
    /// The latest time until which a fill that may answer it is fresh.
    fresh_until: Ms,
}

pub struct Oracle {
    now: Now,
    keys: Vec<Ledger>,
    /// Oldest first.
    parked: Vec<Parked>,
    cluster: bool,
    primary: bool,
    /// `max-flights` or `max-tracking-bytes` is low enough to be reached.
    small_tables: bool,
    /// The timer has caught up, and nothing has happened since.
    settled: bool,
    /// When the timer will have noticed that a pause is over.
    resumes_at: Ms,
    /// Every token that has been granted, with its key and the places that it passes on.
    tokens: BTreeMap<Token, (KeyId, Places)>,
    /// For each prefix: a second, and how many reads were audited in it.
    audits: [(u64, u64); PREFIXES.len()],
    /// What a `CG.READ` has just answered, which `CG.GET` must answer too.
    just_read: Option<(KeyId, Answer)>,
    pub counts: Counts,
}

impl Oracle {
    pub fn new(now: Now, rules: Vec<Rules>, cluster: bool, small_tables: bool) -> Self {
        let ledger = |rules| Ledger {
            rules,
            entry: None,
            grants: Vec::new(),
            oldest_version: 0,
            last_absent: None,
            hold_until: 0,
            last_failure: None,
            was_audited: false,
            passing: Passing::default(),
            changes: 0,
        };
        Self {
            now,
            keys: rules.into_iter().map(ledger).collect(),
            parked: Vec::new(),
            cluster,
            small_tables,
            settled: false,
            resumes_at: 0,
            primary: true,
            tokens: BTreeMap::new(),
            audits: Default::default(),
            just_read: None,
            counts: Counts::default(),
        }
    }

    pub fn observe(&mut self, now: Now, event: Event) {
        self.settled &= now.mono == self.now.mono;
        self.now = now;
        let just_read = self.just_read.take();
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
                reply,
            } => {
                if let Some((_, answer)) = just_read.filter(|(read, _)| *read == key) {
                    let expected = Outcome::Answer(answer);
                    assert_eq!(reply.outcome, expected, "CG.READ and CG.GET differ");
                }
                self.read(key, options, reply);
            }
            Event::ReadOnly { key, reply } => {
                let answer = self.read_only(key, reply);
                self.just_read = answer.map(|answer| (key, answer));
            }
            Event::Woken {
                waiter,
                answer,
                version,
                fresh,
                ..
            } => self.woken(waiter, answer, version, fresh),
            Event::Left { waiter, answered } => {
                self.unpark(waiter);
                if answered {
                    self.counts.add_read("busy");
                }
            }
            Event::Filled {
                used,
                version,
                room,
                listed,
            } => {
                self.check_audit(used, version.is_some(), listed);
                self.filled(used, version, room);
            }
            Event::Failed(used) => self.failed(used),
            Event::Released(used) => self.handed_back(used),
            Event::Passed(used) => self.passed(used),
            Event::LoadsDropped(key) => self.loads_dropped(key),
            Event::Renewed { used, lease } => self.renewed(used, lease),
            Event::Closed(connection) => self.closed(connection),
            Event::RoleChanged { primary } => {
                self.primary = primary;
                (self.parked.iter_mut()).for_each(|parked| parked.may_be_sent_away = true);
            }
            Event::Invalidated { .. } | Event::PlainWoken { .. } => {
                unreachable!("this world has no tags and no plain readers")
            }
            Event::Paused => self.resumes_at = now.mono + PAUSE_POLL,
            Event::Settled if now.mono < self.resumes_at => return self.settled = false,
            Event::Settled => {
                self.release_drained();
                self.check_nobody_is_stranded();
                self.check_nobody_waits_too_long();
            }
        }
        self.settled = matches!(event, Event::Settled);
    }

    pub fn reconfigure(&mut self, now: Ms, rules: Vec<Rules>) {
        for (key, rules) in rules.into_iter().enumerate() {
            self.keys[key].carry_places_over(now);
            self.keys[key].rules = rules;
            if self.lacks_proof_of_slot(key) {
                self.keys[key].demote(Standing::Good, Standing::Uncertain);
                let waiters = self.parked.iter_mut().filter(|parked| parked.key == key);
                waiters.for_each(|parked| parked.may_be_sent_away = true);
            }
        }
        self.add_possible_places();
        for index in 0..self.parked.len() {
            let limit = self.longest_wait(self.parked[index].key, self.parked[index].options);
            let parked = &mut self.parked[index];
            parked.may_be_shed_after = limit.into_iter().chain(parked.may_be_shed_after).min();
            parked.shed_by = None;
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
        let uncertain = |grant: &Grant| grant.standing == Standing::Uncertain;
        if !ledger.grants.iter().any(uncertain) {
            ledger.oldest_version = version;
        }
    }

    /// The next `CG.GET` is another read, and may be answered differently.
    pub fn end_read(&mut self) {
        self.just_read = None;
    }

    pub fn waiters(&self) -> usize {
        self.parked.len()
    }
}
