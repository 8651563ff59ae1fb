//! `MAXLOADS`: the places that loads take, and the queues for them.
//!
//! `places` is one ceiling, and `auto` finds its number. `pool` and `loans` share one among the
//! primaries of a cluster.

mod auto;
mod loans;
mod message;
mod places;
mod pool;
mod rules;

use std::collections::{BTreeMap, BTreeSet};

pub(super) use auto::{End, Ended};
pub use rules::{CeilingIndex, CeilingRules, MaxLoads, PoolShare};

use super::policy::PolicyId;
use super::sharded::ShardedMap;
use super::time::{Micros, Ms, Now};
use super::{Key, KeyRef};
use places::{Ceiling, Holder};

/// One load that is void or overdue, and one to replace it. More would let many invalidations of
/// one key take every place. A default ceiling grows instead, so it has no such limit.
const PLACES_PER_KEY: u32 = 2;
/// How long after its last load a ceiling is still looked after, and a default one is reported.
const ACTIVE_FOR: Ms = 60_000;

/// `T` is what queues, in its own order.
pub(super) struct Ceilings<T> {
    /// Those that policies set.
    declared: Vec<Ceiling<T>>,
    /// By account. Each is made by its first load, and keeps its number from then on.
    defaults: Vec<Option<Box<Ceiling<T>>>>,
    /// Stands in for those that have not been made.
    unused_default: Ceiling<T>,
    /// By their ids.
    pools: BTreeMap<u32, CeilingIndex>,
    share: PoolShare,
    taken_by_key: ShardedMap<Key, u32>,
    /// Loads are still being counted under new policies, so any place may turn out to be taken.
    counting: bool,
    /// Those that may have a place for the head of their queue.
    to_serve: BTreeSet<CeilingIndex>,
    /// The pools and the automatic ceilings that are in use, so that idle ones cost nothing.
    active: BTreeSet<CeilingIndex>,
}

impl<T: Ord + Copy> Ceilings<T> {
    pub fn new(share: PoolShare) -> Self {
        Self {
            declared: Vec::new(),
            defaults: Vec::new(),
            unused_default: Ceiling::new(CeilingRules::default()),
            pools: BTreeMap::new(),
            share,
            taken_by_key: ShardedMap::default(),
            counting: false,
            to_serve: BTreeSet::new(),
            active: BTreeSet::new(),
        }
    }

    #[inline]
    fn get(&self, index: CeilingIndex) -> &Ceiling<T> {
        if !index.is_default() {
            return &self.declared[index.position()];
        }
        let made = self.defaults.get(index.position());
        made.and_then(Option::as_deref)
            .unwrap_or(&self.unused_default)
    }

    #[inline]
    fn get_mut(&mut self, index: CeilingIndex) -> &mut Ceiling<T> {
        if !index.is_default() {
            return &mut self.declared[index.position()];
        }
        if self.defaults.len() <= index.position() {
            self.defaults.resize_with(index.position() + 1, || None);
        }
        let rules = self.unused_default.rules;
        self.defaults[index.position()].get_or_insert_with(|| Box::new(Ceiling::new(rules)))
    }

    /// Empties every place and queue. A ceiling that remains keeps what it has learned and lent, and
    /// each key its count of places. The first rules are those of the policies that set no ceiling.
    pub fn reset(&mut self, now: Micros, rules: &[CeilingRules]) {
        let default = CeilingRules {
            max_loads: MaxLoads::AUTO,
            ..rules[0]
        };
        self.unused_default = Ceiling::new(default);
        for ceiling in self.defaults.iter_mut().flatten() {
            let old = std::mem::replace(&mut **ceiling, Ceiling::new(default));
            ceiling.inherit(now, old);
            ceiling.work_out_places();
        }
        let old = self.declared.drain(..);
        let mut old: BTreeMap<_, _> = old.map(|old| (old.rules.id, old)).collect();
        self.to_serve.clear();
        self.active.clear();
        self.pools.clear();
        for (position, rules) in rules.iter().enumerate() {
            let (index, mut ceiling) = (CeilingIndex::new(position), Ceiling::new(*rules));
            if let Some(old) = old.remove(&rules.id) {
                ceiling.inherit(now, old);
            }
            self.declared.push(ceiling);
            if rules.is_pool {
                self.pools.insert(rules.id, index);
                self.activate(index);
            }
        }
        self.work_out_all_places();
    }

    pub fn forget_keys(&mut self) {
        self.taken_by_key = ShardedMap::default();
    }

    pub fn set_counting(&mut self, counting: bool) {
        self.counting = counting;
        self.work_out_all_places();
    }

    pub fn set_share(&mut self, share: PoolShare) {
        if std::mem::replace(&mut self.share, share) != share {
            self.work_out_all_places();
        }
    }

    fn work_out_all_places(&mut self) {
        for position in 0..self.declared.len() {
            self.declared[position].set_share(self.share);
            self.work_out_places(CeilingIndex::new(position));
        }
        for index in self.active.clone() {
            self.work_out_places(index);
        }
    }

    fn work_out_places(&mut self, index: CeilingIndex) {
        let ceiling = self.get_mut(index);
        ceiling.work_out_places();
        if !ceiling.queue.is_empty() {
            self.to_serve.insert(index);
        }
    }

    #[inline]
    fn activate(&mut self, index: CeilingIndex) {
        let ceiling = self.get_mut(index);
        if !ceiling.is_active && (ceiling.auto.is_some() || ceiling.pool.is_some()) {
            ceiling.is_active = true;
            self.active.insert(index);
        }
    }

    /// Zero for [`CeilingIndex::NONE`] and for a default ceiling, which tokens do not name.
    #[inline]
    pub fn id(&self, index: CeilingIndex) -> u32 {
        self.get(index).rules.id
    }

    /// How many places are taken, and how many there are.
    pub fn places(&self, index: CeilingIndex) -> (u64, u64) {
        let ceiling = self.get(index);
        (ceiling.taken, ceiling.max_places)
    }

    /// The default ceilings that are in use, each with its policy.
    pub fn defaults_in_use(&self) -> impl Iterator<Item = (CeilingIndex, PolicyId)> {
        let defaults = self.active.iter().filter(|index| index.is_default());
        defaults.map(|index| (*index, self.get(*index).last_use.0))
    }

    /// Whether a place is left for a new reader once the queue has been served.
    #[inline]
    pub fn has_place(&self, index: CeilingIndex, key: KeyRef) -> bool {
        index == CeilingIndex::NONE || (self.has_any_place(index) && self.key_has_place(index, key))
    }

    /// As [`Self::has_place`], however many places the key has.
    #[inline]
    pub fn has_any_place(&self, index: CeilingIndex) -> bool {
        index == CeilingIndex::NONE || {
            let ceiling = self.get(index);
            !self.counting && ceiling.demand() < ceiling.max_places
        }
    }

    pub fn key_has_place(&self, index: CeilingIndex, key: KeyRef) -> bool {
        index.is_default()
            || (self.taken_by_key.get(&key)).is_none_or(|taken| *taken < PLACES_PER_KEY)
    }

    pub fn take_place(&mut self, index: CeilingIndex, key: &Key, policy: PolicyId, holder: Holder) {
        self.activate(index);
        let ceiling = self.get_mut(index);
        ceiling.take_place(holder);
        ceiling.last_use = (policy, holder.0);
        if !index.is_default() {
            *self.taken_by_key.get_or_default(key) += 1;
        }
    }

    pub fn free_place(&mut self, index: CeilingIndex, key: &Key, holder: Holder) {
        let ceiling = self.get_mut(index);
        ceiling.taken -= 1;
        ceiling.holders.remove(&holder);
        if !ceiling.queue.is_empty() {
            self.to_serve.insert(index);
        }
        self.free_key_place(index, key);
    }

    pub fn free_key_place(&mut self, index: CeilingIndex, key: &Key) {
        if index.is_default() {
            return;
        }
        match self.taken_by_key.get_mut(key) {
            Some(taken @ 2..) => *taken -= 1,
            _ => drop(self.taken_by_key.remove(key)),
        }
    }

    /// A new load has just taken a place.
    pub fn load_started(&mut self, now: Now, index: CeilingIndex) {
        let ceiling = self.get_mut(index);
        let taken = ceiling.taken_everywhere();
        if let Some(auto) = &mut ceiling.auto {
            auto.load_started(now.exact(), taken);
        }
    }

    /// A load is about to free its place.
    pub fn load_ended(&mut self, now: Micros, index: CeilingIndex, load: Ended) {
        let ceiling = self.get_mut(index);
        if load.end != End::Abandoned {
            ceiling.record_hold(now / 1000 - load.started / 1000);
        }
        let (taken, limit) = (ceiling.taken_everywhere(), ceiling.limit());
        if let Some(auto) = &mut ceiling.auto {
            auto.load_ended(now, load, taken, ceiling.max_places);
            if auto.limit() != limit {
                self.work_out_places(index);
            }
        }
    }

    pub fn enqueue(&mut self, index: CeilingIndex, policy: PolicyId, entry: T) {
        self.activate(index);
        let ceiling = self.get_mut(index);
        ceiling.queue.insert(entry);
        ceiling.note_demand();
        ceiling.last_use.0 = policy;
        self.to_serve.insert(index);
    }

    pub fn dequeue(&mut self, index: CeilingIndex, entry: T) {
        self.get_mut(index).queue.remove(&entry);
    }

    /// The head of a queue that has a place for it. It stays there until it is dequeued.
    pub fn next_to_serve(&mut self) -> Option<T> {
        loop {
            let index = *self.to_serve.first()?;
            let ceiling = self.get(index);
            let room = index == CeilingIndex::NONE
                || (!self.counting && ceiling.taken < ceiling.max_places);
            match room.then(|| ceiling.next()).flatten() {
                None => self.to_serve.pop_first(),
                head => return head,
            };
        }
    }

    #[inline]
    pub fn may_serve(&self) -> bool {
        !self.to_serve.is_empty()
    }

    /// How long until there is a place for an entry of the queue, or for a new one.
    pub fn estimate_wait(&self, now: Ms, index: CeilingIndex, entry: Option<T>) -> Ms {
        self.get(index).estimate_wait(now, entry)
    }

    /// Housekeeping. Gives the automatic ceilings that have been full since `since` because more
    /// places do not help, each with the policy that last used it.
    pub fn tick(&mut self, now: Now, since: Ms) -> Vec<(CeilingIndex, PolicyId)> {
        self.taken_by_key.shrink();
        let (counting, mut at_limit) = (self.counting, Vec::new());
        for index in self.active.clone() {
            let ceiling = self.get_mut(index);
            let (policy, used_at) = ceiling.last_use;
            let has_loans = (ceiling.pool.as_ref()).is_some_and(|pool| !pool.loans.is_empty());
            if ceiling.demand() == 0 && !has_loans && now.mono >= used_at + ACTIVE_FOR {
                ceiling.is_active = false;
                self.active.remove(&index);
                continue;
            }
            let readers_wait = ceiling.taken >= ceiling.max_places && !ceiling.queue.is_empty();
            if let Some(auto) = ceiling.auto.as_mut().filter(|_| !counting) {
                if auto.is_found() && (readers_wait || auto.was_full_since(since * 1000)) {
                    at_limit.push((index, policy));
                }
                if readers_wait {
                    auto.readers_wait(now.exact());
                    self.work_out_places(index);
                }
            }
        }
        at_limit
    }

    pub fn records(&self) -> usize {
        let defaults = self.defaults.iter().flatten().map(|ceiling| &**ceiling);
        let each = |ceiling: &Ceiling<T>| ceiling.demand() as usize + ceiling.holders.len();
        let all: usize = self.declared.iter().chain(defaults).map(each).sum();
        all + self.taken_by_key.len() + self.to_serve.len()
    }
}
