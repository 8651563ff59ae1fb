//! Each policy in force, with the running state that belongs to it.

use std::ops::{Index, IndexMut};

use super::flight::Ceiling;
use super::policy::{Ahead, Policies, Policy, PolicyId, Trie};
use super::time::Ms;
use super::watch::Meter;

/// `AHEAD auto` allows for a load this many times slower than usual.
const AHEAD_LOADS: Ms = 3;
/// It widens by at most one part in so many of the time that passes, and so adds at most that
/// share to the rate of loads. Unchecked, slow loads would bring more loads forward, and slow the
/// database further.
const WIDENING: Ms = 8;

/// What `AHEAD auto` stands for.
#[derive(Clone, Copy, Default)]
struct AutoAhead {
    lead: Ms,
    /// When it last moved or had no need to. `None` until a load has been timed.
    moved_at: Option<Ms>,
}

impl AutoAhead {
    fn follow(&mut self, now: Ms, typical_load: Ms) {
        let wanted = typical_load * AHEAD_LOADS;
        let step = self.moved_at.map_or(wanted, |at| (now - at) / WIDENING);
        if step > 0 || wanted <= self.lead {
            (self.lead, self.moved_at) = (wanted.min(self.lead + step), Some(now));
        }
    }
}

pub(super) struct Scope {
    pub prefix: Box<[u8]>,
    pub policy: Policy,
    pub meter: Meter,
    /// `AHEAD` as a duration, kept current so that a hit need not work it out.
    pub ahead: Ms,
    auto_ahead: AutoAhead,
    pub loads: u64,
    pub waiters: u64,
    /// In use if this policy is the one that sets `MAXLOADS`, or the first.
    pub ceiling: Ceiling,
    /// A second, and how many reads were audited in it.
    pub audited: (u64, u64),
    /// When an open gate may next be logged.
    pub next_complaint: Ms,
}

impl Scope {
    fn new(prefix: &[u8], policy: Policy) -> Self {
        let mut scope = Self {
            prefix: prefix.into(),
            policy,
            meter: Meter::default(),
            ahead: 0,
            auto_ahead: AutoAhead::default(),
            loads: 0,
            waiters: 0,
            ceiling: Ceiling::default(),
            audited: (0, 0),
            next_complaint: 0,
        };
        scope.update_ahead();
        scope
    }

    pub fn record_load(&mut self, now: Ms, ms: Ms) {
        self.meter.record_load(ms);
        self.auto_ahead
            .follow(now, self.meter.typical_load().unwrap_or(0));
        self.update_ahead();
    }

    fn update_ahead(&mut self) {
        let ahead = match self.policy.ahead {
            Ahead::Auto => self.auto_ahead.lead,
            Ahead::By(ms) => ms,
        };
        self.ahead = self.policy.ttl.ms().map_or(ahead, |ttl| ahead.min(ttl / 2));
    }
}

/// Sorted by prefix. The first is that of the empty prefix, declared or not.
pub(super) struct Scopes {
    scopes: Vec<Scope>,
    trie: Trie,
}

impl Scopes {
    pub fn new(policies: &Policies) -> Self {
        let mut prefixes: Vec<&[u8]> = vec![b""];
        prefixes.extend(policies.prefixes().filter(|prefix| !prefix.is_empty()));
        let trie = Trie::new(&prefixes);
        let mut scopes: Vec<Scope> = Vec::with_capacity(prefixes.len());
        for (id, prefix) in (0..).map(PolicyId).zip(prefixes) {
            let mut policy = match prefix.split_last() {
                Some((_, shorter)) => scopes[trie.longest(shorter).0 as usize].policy.clone(),
                None => Policy::from_defaults(),
            };
            policies
                .declared(prefix)
                .for_each(|setting| policy.apply(setting.clone(), id, prefix));
            scopes.push(Scope::new(prefix, policy));
        }
        Self { scopes, trie }
    }

    /// Takes over the history of the prefixes that remain, and gives the meters of the others.
    pub fn inherit(&mut self, old: Self) -> Vec<Meter> {
        let mut orphans = Vec::new();
        for old in old.scopes {
            let Some(id) = self.exactly(&old.prefix) else {
                orphans.push(old.meter);
                continue;
            };
            let scope = &mut self[id];
            (scope.meter, scope.audited, scope.next_complaint) =
                (old.meter, old.audited, old.next_complaint);
            scope.auto_ahead = old.auto_ahead;
            scope.update_ahead();
        }
        orphans
    }

    /// The policy that covers a key.
    #[inline]
    pub fn of(&self, key: &[u8]) -> PolicyId {
        self.trie.longest(key)
    }

    pub fn exactly(&self, prefix: &[u8]) -> Option<PolicyId> {
        Some(self.of(prefix)).filter(|id| self[*id].prefix.len() == prefix.len())
    }

    pub fn iter(&self) -> impl Iterator<Item = &Scope> {
        self.scopes.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Scope> {
        self.scopes.iter_mut()
    }
}

impl Index<PolicyId> for Scopes {
    type Output = Scope;

    #[inline]
    fn index(&self, id: PolicyId) -> &Scope {
        &self.scopes[id.0 as usize]
    }
}

impl IndexMut<PolicyId> for Scopes {
    #[inline]
    fn index_mut(&mut self, id: PolicyId) -> &mut Scope {
        &mut self.scopes[id.0 as usize]
    }
}
