//! Waiters, and those of them that no flight holds any more.

use std::collections::{BTreeSet, VecDeque};
use std::ops::{Index, IndexMut};

use hashbrown::HashMap;

use crate::engine::expiring::shrink;
use crate::engine::flight::{WaitEnd, Waiter, WaiterId};

#[derive(Default)]
pub(in crate::engine::flight) struct WaiterTable {
    by_id: HashMap<WaiterId, Waiter>,
    /// Groups whose answer is known, still to be told. None is empty.
    answered: VecDeque<(WaitEnd, BTreeSet<WaiterId>)>,
    /// Those of void flights that nobody will fill.
    restarts: BTreeSet<WaiterId>,
}

impl WaiterTable {
    pub fn get(&self, id: &WaiterId) -> Option<&Waiter> {
        self.by_id.get(id)
    }

    pub fn get_mut(&mut self, id: &WaiterId) -> Option<&mut Waiter> {
        self.by_id.get_mut(id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&WaiterId, &Waiter)> {
        self.by_id.iter()
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Waiter> {
        self.by_id.values_mut()
    }

    pub fn insert(&mut self, id: WaiterId, waiter: Waiter) {
        self.by_id.insert(id, waiter);
    }

    /// Its id may stay in a group that is being answered.
    pub fn remove(&mut self, id: &WaiterId) -> Option<Waiter> {
        self.by_id.remove(id)
    }

    /// `end` is called only if there are any waiters.
    pub fn answer(&mut self, waiters: BTreeSet<WaiterId>, end: impl FnOnce() -> WaitEnd) {
        if !waiters.is_empty() {
            self.answered.push_back((end(), waiters));
        }
    }

    #[inline]
    pub fn has_answered(&self) -> bool {
        !self.answered.is_empty()
    }

    /// Groups take turns, so that a large one delays no other.
    pub fn next_answered(&mut self) -> Option<(WaiterId, WaitEnd)> {
        let (end, mut group) = self.answered.pop_front()?;
        let id = group.pop_first()?;
        self.answer(group, || end.clone());
        Some((id, end))
    }

    pub fn restart(&mut self, waiters: BTreeSet<WaiterId>) {
        self.restarts.extend(waiters);
    }

    #[inline]
    pub fn first_restart(&self) -> Option<WaiterId> {
        self.restarts.first().copied()
    }

    /// False if it was not to start over.
    pub fn take_restart(&mut self, id: WaiterId) -> bool {
        self.restarts.remove(&id)
    }

    pub fn shrink(&mut self) {
        shrink(&mut self.by_id);
        if self.answered.is_empty() {
            self.answered.shrink_to_fit();
        }
    }

    pub fn records(&self) -> usize {
        self.by_id.len() + self.answered.len() + self.restarts.len()
    }
}

impl Index<&WaiterId> for WaiterTable {
    type Output = Waiter;

    fn index(&self, id: &WaiterId) -> &Waiter {
        &self.by_id[id]
    }
}

impl IndexMut<&WaiterId> for WaiterTable {
    fn index_mut(&mut self, id: &WaiterId) -> &mut Waiter {
        self.get_mut(id).expect("the waiter exists")
    }
}
