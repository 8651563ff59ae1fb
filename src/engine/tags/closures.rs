//! The tags that are closed on this node: a write with one of them stores nothing.
//!
//! A closure belongs to its call, and a tag is closed while any call holds it.

use std::collections::VecDeque;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

use super::CallId;
use crate::engine::expiring::shrink;
use crate::engine::time::Ms;

/// A closure that its call never ends, ends by itself after this long.
pub(super) const CLOSURE_LIFE: Ms = 3000;

pub(in crate::engine) struct Closure {
    /// Of its tags, as the record keeps them.
    pub hashes: Box<[u64]>,
    pub hold: Ms,
}

#[derive(Default)]
pub(in crate::engine) struct Closures {
    by_call: HashMap<CallId, (Ms, Closure)>,
    /// How many calls hold each tag.
    holders: HashMap<u64, u32>,
    /// In the order in which they would end. Most have been ended already.
    endings: VecDeque<(Ms, CallId)>,
}

impl Closures {
    pub fn contains(&self, call: CallId) -> bool {
        self.by_call.contains_key(&call)
    }

    /// The call must have no closure yet.
    pub fn close(&mut self, now: Ms, call: CallId, closure: Closure) {
        for hash in &closure.hashes {
            *self.holders.entry(*hash).or_default() += 1;
        }
        self.endings.push_back((now + CLOSURE_LIFE, call));
        self.by_call.insert(call, (now + CLOSURE_LIFE, closure));
    }

    /// The caller must then fence the closure's tags.
    pub fn reopen(&mut self, call: CallId) -> Option<Closure> {
        let (_, closure) = self.by_call.remove(&call)?;
        for hash in &closure.hashes {
            if let Entry::Occupied(mut holders) = self.holders.entry(*hash) {
                *holders.get_mut() -= 1;
                if *holders.get() == 0 {
                    holders.remove();
                }
            }
        }
        // A repeated message may have closed a call again, which then has a later end.
        while let Some((end, call)) = self.endings.front()
            && self.by_call.get(call).is_none_or(|(live, _)| live != end)
        {
            self.endings.pop_front();
        }
        Some(closure)
    }

    /// When the next closure ends by itself, and whose it is.
    #[inline]
    pub fn next_end(&self) -> Option<(Ms, CallId)> {
        self.endings.front().copied()
    }

    pub fn any_closed(&self, hashes: &[u64]) -> bool {
        hashes.iter().any(|hash| self.holders.contains_key(hash))
    }

    pub fn shrink(&mut self) {
        shrink(&mut self.by_call);
        shrink(&mut self.holders);
        if self.endings.is_empty() {
            self.endings.shrink_to_fit();
        }
    }

    pub fn records(&self) -> usize {
        self.by_call.len() + self.holders.len() + self.endings.len()
    }
}
