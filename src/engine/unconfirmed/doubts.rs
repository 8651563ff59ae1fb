//! Which keys are unconfirmed.
//!
//! A *doubt* covers the keys that were under one prefix when it began. It begins in constant time,
//! by listing the keys that are written from then on. A scan of the keyspace turns that list round
//! into one of the keys that are left, which can only shrink. Later scans drop the keys that have
//! expired or been deleted, since no event tells of those.

use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::quality::FixedState;

use super::hashes::{Hashes, LISTS};
use crate::engine::KeyRef;
use crate::engine::time::Ms;

/// Every read of a key is compared with each. Past it, two doubts become one.
const MAX_DOUBTS: usize = 64;
/// A scan is long and not urgent, so it takes only a part of the server's time.
const STEP_PAUSE: Ms = 1;
/// The pause between scans doubles from the first of these to the second.
const SCAN_PAUSES: (Ms, Ms) = (500, 60_000);
/// After a long scan it starts as long as that, and doubles up to this many times as long.
const PAUSE_PER_SCAN: Ms = 20;
const PRUNED_AT_ONCE: usize = 100_000;

/// How a doubt's beginning or end reaches replicas and the AOF.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum DoubtNews {
    /// It is repeated for each new replica and AOF. A node that knows the id ignores it.
    Began {
        id: u64,
        prefix: Rc<[u8]>,
    },
    Ended {
        id: u64,
    },
    /// The allow-lists may lack ids. It is not repeated, since a copy of a list carries its mark.
    ListsLackIds,
}

struct Doubt {
    id: u64,
    prefix: Rc<[u8]>,
    /// It began on this node, and not on its primary.
    own: bool,
    /// Until its first scan ends: the keys that have been written.
    written: Option<Hashes>,
    left: Hashes,
    /// It began before the scan that is under way.
    in_scan: bool,
}

impl Doubt {
    fn covers(&self, name: &[u8], hash: u64) -> bool {
        name.starts_with(&self.prefix)
            && match &self.written {
                Some(written) => !written.contains(hash),
                None => self.left.contains(hash),
            }
    }

    fn is_empty(&self) -> bool {
        self.written.is_none() && self.left.len() == 0
    }

    fn began(&self) -> DoubtNews {
        let (id, prefix) = (self.id, self.prefix.clone());
        DoubtNews::Began { id, prefix }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Paused,
    Scanning,
    /// The next list to rid of the keys that the scan did not see.
    Pruning(usize),
}

pub(in crate::engine) enum Step {
    /// Go on scanning or, if `restart`, begin at the first key.
    Scan {
        restart: bool,
    },
    Pruned,
}

pub(in crate::engine) struct Doubts {
    hasher: FixedState,
    all: Vec<Doubt>,
    stage: Stage,
    due: Ms,
    scan_began_at: Ms,
    pause: Ms,
    /// What the present scan marks the keys with that it sees.
    mark: bool,
    news: Vec<DoubtNews>,
}

impl Doubts {
    pub fn new(seed: u64) -> Self {
        Self {
            hasher: FixedState::with_seed(seed),
            all: Vec::new(),
            stage: Stage::Paused,
            due: 0,
            scan_began_at: 0,
            pause: 0,
            mark: false,
            news: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn any(&self) -> bool {
        !self.all.is_empty()
    }

    #[inline(always)]
    pub fn cover(&self, key: KeyRef) -> bool {
        self.any() && self.any_covers(key)
    }

    #[inline(never)]
    fn any_covers(&self, key: KeyRef) -> bool {
        let hash = self.hasher.hash_one(key);
        self.all.iter().any(|doubt| doubt.covers(key.name, hash))
    }

    /// Begins a doubt on this node. With too many, it is widened to take in the nearest other.
    pub fn begin(&mut self, id: u64, mut prefix: &[u8]) {
        if self.all.len() >= MAX_DOUBTS {
            let shared = |other: &Doubt| {
                let pairs = prefix.iter().zip(other.prefix.iter());
                pairs.take_while(|(one, other)| one == other).count()
            };
            prefix = &prefix[..self.all.iter().map(shared).max().unwrap_or(0)];
        }
        self.add(id, prefix.into(), true);
        self.news.extend(self.all.last().map(Doubt::began));
    }

    fn add(&mut self, id: u64, prefix: Rc<[u8]>, own: bool) {
        self.all.retain(|doubt| !doubt.prefix.starts_with(&prefix));
        if self.all.is_empty() {
            self.stage = Stage::Paused;
        }
        self.all.push(Doubt {
            id,
            prefix,
            own,
            written: Some(Hashes::default()),
            left: Hashes::default(),
            in_scan: false,
        });
        self.scan_soon();
    }

    pub fn scan_soon(&mut self) {
        (self.due, self.pause) = (0, 0);
    }

    pub fn hear(&mut self, news: &DoubtNews) {
        match news {
            DoubtNews::Began { id, .. } if self.all.iter().any(|doubt| doubt.id == *id) => {}
            DoubtNews::Began { id, .. } if self.all.len() > MAX_DOUBTS => {
                self.add(*id, Rc::default(), false);
            }
            DoubtNews::Began { id, prefix } => self.add(*id, prefix.clone(), false),
            DoubtNews::Ended { id } => self.all.retain(|doubt| doubt.id != *id),
            DoubtNews::ListsLackIds => {}
        }
    }

    /// Keys have changed their databases, so it is no longer known which were written.
    pub fn begin_again(&mut self) {
        for doubt in &mut self.all {
            (doubt.written, doubt.left) = (Some(Hashes::default()), Hashes::default());
            doubt.in_scan = false;
        }
        self.scan_soon();
    }

    fn end_where(&mut self, ends: impl Fn(&Doubt) -> bool) {
        let ended = self.all.extract_if(.., |doubt| ends(doubt));
        (self.news).extend(ended.map(|doubt| DoubtNews::Ended { id: doubt.id }));
    }

    pub fn end_all(&mut self) {
        self.end_where(|_| true);
    }

    /// Only for a primary. A replica that ended a doubt would take the next news of it for a new one.
    pub fn end_empty(&mut self) {
        self.end_where(Doubt::is_empty);
    }

    pub fn forget_own(&mut self) {
        self.all.retain(|doubt| !doubt.own);
    }

    pub fn forget_all(&mut self) {
        (self.all, self.news) = Default::default();
    }

    pub fn confirm(&mut self, key: KeyRef) {
        let hash = self.hasher.hash_one(key);
        for doubt in &mut self.all {
            if key.name.starts_with(&doubt.prefix) {
                doubt.left.remove(hash);
                (doubt.written.iter_mut()).for_each(|written| written.insert(hash, false));
            }
        }
    }

    pub fn report_lists(&mut self) {
        self.news.push(DoubtNews::ListsLackIds);
    }

    pub fn repeat_news(&mut self) {
        (self.news).retain(|news| !matches!(news, DoubtNews::Began { .. }));
        self.news.extend(self.all.iter().map(Doubt::began));
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        !self.news.is_empty()
    }

    pub fn take_news(&mut self) -> Vec<DoubtNews> {
        std::mem::take(&mut self.news)
    }

    #[inline]
    pub fn next_step_due(&self) -> Option<Ms> {
        self.any().then_some(self.due)
    }

    pub fn step(&mut self, now: Ms) -> Option<Step> {
        self.next_step_due().filter(|due| *due <= now)?;
        self.due = now + STEP_PAUSE;
        Some(match self.stage {
            Stage::Paused => {
                (self.stage, self.scan_began_at, self.mark) = (Stage::Scanning, now, !self.mark);
                self.all.iter_mut().for_each(|doubt| doubt.in_scan = true);
                Step::Scan { restart: true }
            }
            Stage::Scanning => Step::Scan { restart: false },
            Stage::Pruning(first) => {
                self.prune(now, first);
                Step::Pruned
            }
        })
    }

    /// The scan has come across a value or a null.
    pub fn see(&mut self, key: KeyRef) {
        let hash = self.hasher.hash_one(key);
        for doubt in &mut self.all {
            if doubt.in_scan && doubt.covers(key.name, hash) {
                doubt.left.insert(hash, self.mark);
            }
        }
    }

    pub fn scan_ended(&mut self) {
        self.stage = Stage::Pruning(0);
        for doubt in self.all.iter_mut().filter(|doubt| doubt.in_scan) {
            doubt.written = None;
        }
    }

    fn prune(&mut self, now: Ms, first: usize) {
        let mut work = 0;
        for list in first..LISTS {
            if work >= PRUNED_AT_ONCE {
                self.stage = Stage::Pruning(list);
                return;
            }
            for doubt in &mut self.all {
                work += doubt.left.keep_marked(list, self.mark);
            }
        }
        self.stage = Stage::Paused;
        if self.all.iter().all(|doubt| doubt.in_scan) {
            let took = now - self.scan_began_at;
            let longest = SCAN_PAUSES.1.max(PAUSE_PER_SCAN * took);
            self.pause = (2 * self.pause).clamp(SCAN_PAUSES.0.max(took), longest);
            self.due = now + self.pause;
        }
    }

    /// How many keys are known to be unconfirmed. A doubt that is still being counted has at least one.
    pub fn keys(&self) -> u64 {
        let each = |doubt: &Doubt| doubt.left.len().max(doubt.written.is_some().into()) as u64;
        self.all.iter().map(each).sum()
    }

    pub fn records(&self) -> usize {
        self.all.len() + self.news.len()
    }
}
