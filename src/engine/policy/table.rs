//! Each policy in force, with the running state that belongs to it.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::rc::Rc;

use super::trie::Trie;
use super::{Ahead, Policies, Policy, PolicyId};
use crate::engine::budget::Account;
use crate::engine::ceiling::{CeilingIndex, CeilingRules, MaxLoads};
use crate::engine::time::Ms;
use crate::engine::watch::Meter;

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

pub struct PolicyState {
    pub prefix: Box<[u8]>,
    pub policy: Policy,
    pub meter: Meter,
    /// `AHEAD` as a duration, kept current so that a hit need not work it out.
    pub ahead: Ms,
    auto_ahead: AutoAhead,
    /// `None` for the empty prefix.
    pub account: Option<Account>,
    /// A second, and how many reads were audited in it.
    pub audited: (u64, u64),
    /// When an unusable allow-list may next be logged.
    pub next_list_warning: Ms,
}

impl PolicyState {
    fn new(prefix: &[u8], policy: Policy) -> Self {
        let mut state = Self {
            prefix: prefix.into(),
            policy,
            meter: Meter::default(),
            ahead: 0,
            auto_ahead: AutoAhead::default(),
            account: (!prefix.is_empty()).then(|| Account::of_prefix(prefix)),
            audited: (0, 0),
            next_list_warning: 0,
        };
        state.update_ahead();
        state
    }

    /// The account that a key of this policy is charged to.
    #[inline]
    pub fn account(&self, key: &[u8]) -> Account {
        self.account.unwrap_or_else(|| Account::of_key(key))
    }

    pub fn record_load(&mut self, now: Ms, ms: Ms) {
        self.meter.record_load(ms);
        self.auto_ahead
            .follow(now, self.meter.typical_load().unwrap_or(0));
        self.update_ahead();
    }

    /// Turns `AHEAD auto` off until the next load is timed.
    pub fn reset_auto_ahead(&mut self) {
        self.auto_ahead = AutoAhead::default();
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

pub struct PolicyTable {
    /// Sorted by prefix. The first is that of the empty prefix, declared or not.
    states: Vec<PolicyState>,
    trie: Rc<Trie>,
    /// In the order of their [`CeilingIndex`].
    ceilings: Vec<CeilingRules>,
    /// Only the prefixes at which `PLAIN` changes, and its value for each. Every plain command is
    /// looked up here. `None` if no policy has it.
    plain: Option<(Trie, Box<[bool]>)>,
}

fn plain_prefixes(states: &[PolicyState], trie: &Trie) -> Option<(Trie, Box<[bool]>)> {
    let changes = |state: &&PolicyState| {
        let parent = |(_, shorter)| &states[trie.longest(shorter).0 as usize];
        (state.prefix.split_last().map(parent))
            .is_none_or(|parent| parent.policy.plain != state.policy.plain)
    };
    let (prefixes, plain): (Vec<&[u8]>, Vec<bool>) = (states
        .iter()
        .filter(changes)
        .map(|state| (&*state.prefix, state.policy.plain)))
    .unzip();
    plain
        .contains(&true)
        .then(|| (Trie::new(&prefixes), plain.into()))
}

impl PolicyTable {
    pub fn trie(&self) -> Rc<Trie> {
        self.trie.clone()
    }

    pub fn new(policies: &Policies) -> Self {
        let mut prefixes: Vec<&[u8]> = vec![b""];
        prefixes.extend(policies.prefixes().filter(|prefix| !prefix.is_empty()));
        let trie = Rc::new(Trie::new(&prefixes));

        let mut ceilings = vec![CeilingRules::default()];
        let mut add = |limit, rules| {
            if limit == MaxLoads::NONE {
                return CeilingIndex::NONE;
            }
            ceilings.push(rules);
            CeilingIndex::new(ceilings.len() - 1)
        };
        let pools: BTreeMap<&[u8], CeilingIndex> = (policies.pool_limits().into_iter())
            .map(|(name, limit)| (name, add(limit, CeilingRules::of_pool(name, limit))))
            .collect();

        let mut states: Vec<PolicyState> = Vec::with_capacity(prefixes.len());
        for (id, prefix) in (0..).map(PolicyId).zip(prefixes) {
            let mut policy = match prefix.split_last() {
                Some((_, shorter)) => states[trie.longest(shorter).0 as usize].policy.clone(),
                None => Policy::from_defaults(),
            };
            policies
                .declared(prefix)
                .for_each(|setting| policy.apply(setting.clone(), id, prefix));
            let set = match policies.declared_ceiling(prefix) {
                (_, Some(pool)) => pools.get(pool).copied(),
                (Some(limit), None) => Some(add(limit, CeilingRules::of_prefix(prefix, limit))),
                (None, None) => Some(policy.ceiling).filter(|_| !policy.has_default_ceiling),
            };
            policy.ceiling = set.unwrap_or(CeilingIndex::NONE);
            policy.has_default_ceiling = set.is_none();
            states.push(PolicyState::new(prefix, policy));
        }
        for PolicyState { policy, .. } in &states {
            let rules = &mut ceilings[policy.ceiling.position()];
            rules.estimates_waits |= policy.max_wait > 0;
            rules.longest_hold = rules.longest_hold.max(policy.lease + policy.drain);
        }
        Self {
            plain: plain_prefixes(&states, &trie),
            states,
            trie,
            ceilings,
        }
    }

    /// Takes over the history of the prefixes that remain, and gives the meters of the others.
    pub fn inherit(&mut self, old: Self) -> Vec<Meter> {
        let mut removed = Vec::new();
        for old in old.states {
            let Some(id) = self.exactly(&old.prefix) else {
                removed.push(old.meter);
                continue;
            };
            let state = &mut self[id];
            (state.meter, state.audited, state.next_list_warning) =
                (old.meter, old.audited, old.next_list_warning);
            state.auto_ahead = old.auto_ahead;
            state.update_ahead();
        }
        removed
    }

    /// The policy that covers a key.
    #[inline]
    pub fn of(&self, key: &[u8]) -> PolicyId {
        self.trie.longest(key)
    }

    /// The policy that covers a key, if it has `PLAIN yes`.
    #[inline(always)]
    pub fn plain_of(&self, key: &[u8]) -> Option<PolicyId> {
        (self.has_plain().then(|| self.of(key))).filter(|id| self[*id].policy.plain)
    }

    #[inline(always)]
    pub fn has_plain(&self) -> bool {
        self.plain.is_some()
    }

    /// Quicker than [`Self::plain_of`].
    #[inline(always)]
    pub fn is_plain(&self, key: &[u8]) -> bool {
        (self.plain.as_ref()).is_some_and(|(trie, plain)| plain[trie.longest(key).0 as usize])
    }

    pub fn exactly(&self, prefix: &[u8]) -> Option<PolicyId> {
        Some(self.of(prefix)).filter(|id| self[*id].prefix.len() == prefix.len())
    }

    /// Pools come right after [`CeilingIndex::NONE`].
    pub fn has_pools(&self) -> bool {
        self.ceilings.get(1).is_some_and(|rules| rules.is_pool)
    }

    pub fn ceilings(&self) -> &[CeilingRules] {
        &self.ceilings
    }

    pub fn iter(&self) -> impl Iterator<Item = (PolicyId, &PolicyState)> {
        (0..).map(PolicyId).zip(&self.states)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (PolicyId, &mut PolicyState)> {
        (0..).map(PolicyId).zip(&mut self.states)
    }
}

impl Index<PolicyId> for PolicyTable {
    type Output = PolicyState;

    #[inline]
    fn index(&self, id: PolicyId) -> &PolicyState {
        &self.states[id.0 as usize]
    }
}

impl IndexMut<PolicyId> for PolicyTable {
    #[inline]
    fn index_mut(&mut self, id: PolicyId) -> &mut PolicyState {
        &mut self.states[id.0 as usize]
    }
}
