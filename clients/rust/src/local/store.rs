//! The entries of the local level, and the times that keep an overtaken reply out of it.
//!
//! A hit writes to no memory that another thread's hit writes to, even for the same key: a
//! `ShardedLock` gives threads read locks of their own, and each thread counts its own hits.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, PoisonError};
use std::time::Duration;

use crossbeam_utils::CachePadded;
use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};
use quick_cache::unsync::Cache;
use quick_cache::{DefaultHashBuilder, Weighter};
use thread_local::ThreadLocal;

use super::session::Source;
use super::{Time, after, now};
use crate::protocol::Reply;
use crate::{Stats, Value};

/// The cache's slot for an entry, its share of the spare slots, and the headers of its allocations.
const ENTRY_BYTES: usize = 200;
/// The cache remembers recently evicted keys, in proportion to the entries that it expects.
const EXPECTED_ENTRY_BYTES: usize = 512;
/// A write stops the readers of one part. A value that is larger than a part is not kept.
const MAX_PARTS: usize = 16;
const MIN_PART_BYTES: usize = 4 << 20;
/// Keys and tags that have the same hash share a time, which can only cause a needless miss.
const KEY_TIMES: usize = 1024;
const TAG_TIMES: usize = 1 << 14;

pub(crate) struct Store {
    ttl: Duration,
    hasher: DefaultHashBuilder,
    parts: Box<[ShardedLock<Part>]>,
    /// When this guard last invalidated each tag, and any tag. Hits compare, so nothing is searched.
    tag_dropped: Box<[AtomicU64]>,
    any_tag_dropped: AtomicU64,
    counts: ThreadLocal<CachePadded<Counts>>,
    pub(super) refusal_was_reported: AtomicBool,
    pub(super) wary_until: AtomicU64,
}

struct Part {
    entries: Cache<Box<str>, Kept, Bytes>,
    /// When each key was last dropped.
    key_dropped: Box<[Time]>,
}

struct Kept {
    value: Option<Box<[u8]>>,
    /// Indexes into `tag_dropped`.
    tags: Box<[u16]>,
    /// When its read was sent.
    sent: Time,
    expires: Time,
    source: Arc<Source>,
}

#[derive(Default)]
struct Counts {
    hits: AtomicU64,
    nulls: AtomicU64,
}

#[derive(Clone)]
struct Bytes;

impl Weighter<Box<str>, Kept> for Bytes {
    fn weight(&self, key: &Box<str>, kept: &Kept) -> u64 {
        let value = kept.value.as_ref().map_or(0, |value| value.len());
        (ENTRY_BYTES + key.len() + value + size_of_val(&*kept.tags)) as u64
    }
}

impl Store {
    pub fn new(bytes: usize, ttl: Duration) -> Self {
        let parts = (bytes / MIN_PART_BYTES).clamp(1, MAX_PARTS);
        let bytes = bytes / parts;
        let part = |_| {
            ShardedLock::new(Part {
                entries: Cache::with_weighter(bytes / EXPECTED_ENTRY_BYTES, bytes as u64, Bytes),
                key_dropped: vec![0; KEY_TIMES].into(),
            })
        };
        Self {
            ttl,
            hasher: DefaultHashBuilder::default(),
            parts: (0..parts).map(part).collect(),
            tag_dropped: (0..TAG_TIMES).map(|_| AtomicU64::new(0)).collect(),
            any_tag_dropped: AtomicU64::new(0),
            counts: ThreadLocal::new(),
            refusal_was_reported: AtomicBool::new(false),
            wary_until: AtomicU64::new(0),
        }
    }

    /// Gives a copy, so that no codec runs under the lock.
    pub fn get(&self, key: &str) -> Option<Value> {
        let part = read(self.locate(key).0);
        let (kept, now) = (part.entries.get(key)?, now());
        let is_valid = now < kept.expires && kept.source.is_live(now) && !self.lost_a_tag(kept);
        is_valid.then(|| kept.value.as_deref().map(<[u8]>::to_vec))
    }

    /// Counts a result of [`get`](Self::get) that a reader was given.
    pub fn count(&self, is_null: bool) {
        let counts = self.counts.get_or_default();
        let count = if is_null { &counts.nulls } else { &counts.hits };
        count.fetch_add(1, Ordering::Relaxed);
    }

    pub fn add_to(&self, stats: &mut Stats) {
        for counts in &self.counts {
            let [hits, nulls] = [&counts.hits, &counts.nulls].map(|n| n.load(Ordering::Relaxed));
            stats.hits += hits;
            stats.nulls += nulls;
            stats.local_hits += hits + nulls;
        }
        stats.local_bytes = self.parts.iter().map(|p| read(p).entries.weight()).sum();
    }

    /// Does nothing if the key was dropped, or its connection's entries were, since `sent`.
    pub(super) fn keep(&self, key: &str, reply: &Reply, sent: Time, source: &Arc<Source>) {
        let life = reply.fresh_for.min(self.ttl);
        if life.is_zero() {
            return;
        }
        let kept = Kept {
            value: reply.value.as_deref().map(Box::from),
            tags: reply.meta.tags.iter().map(|t| self.tag_index(t)).collect(),
            sent,
            expires: after(sent, life),
            source: source.clone(),
        };
        let (part, index) = self.locate(key);
        let mut part = write(part);
        if part.key_dropped[index] < sent && source.accepts(sent) {
            part.entries.insert(key.into(), kept);
        }
    }

    pub(super) fn drop_key(&self, key: &str) {
        let (part, index) = self.locate(key);
        let mut part = write(part);
        part.key_dropped[index] = now();
        part.entries.remove(key);
    }

    /// The entries are no longer served. The server's pushes free their memory.
    pub(super) fn drop_tags(&self, tags: &[Vec<u8>]) {
        let now = now();
        for tag in tags {
            self.tag_dropped[usize::from(self.tag_index(tag))].fetch_max(now, Ordering::SeqCst);
        }
        self.any_tag_dropped.fetch_max(now, Ordering::SeqCst);
    }

    /// Drops the chosen keys of one connection, and keeps none of its replies that are on their way.
    pub(super) fn drop_from(&self, source: &Arc<Source>, is_chosen: impl Fn(&str) -> bool) {
        source.refuse_reads_sent_until(now());
        for part in &self.parts {
            let entries = &mut write(part).entries;
            entries.retain(|key, kept| !(Arc::ptr_eq(&kept.source, source) && is_chosen(key)));
        }
    }

    pub fn clear(&self) {
        self.parts.iter().for_each(|p| write(p).entries.clear());
    }

    fn lost_a_tag(&self, kept: &Kept) -> bool {
        let is_since = |dropped: &AtomicU64| dropped.load(Ordering::SeqCst) >= kept.sent;
        let mut tags = kept.tags.iter().map(|&i| &self.tag_dropped[usize::from(i)]);
        is_since(&self.any_tag_dropped) && tags.any(is_since)
    }

    /// The key's part, and its index in that part's `key_dropped`.
    fn locate(&self, key: &str) -> (&ShardedLock<Part>, usize) {
        let hash = self.hasher.hash_one(key);
        let part = &self.parts[(hash >> 32) as usize % self.parts.len()];
        (part, hash as usize % KEY_TIMES)
    }

    fn tag_index(&self, tag: &[u8]) -> u16 {
        (self.hasher.hash_one(tag) as usize % TAG_TIMES) as u16
    }
}

fn read(part: &ShardedLock<Part>) -> ShardedLockReadGuard<'_, Part> {
    part.read().unwrap_or_else(PoisonError::into_inner)
}

fn write(part: &ShardedLock<Part>) -> ShardedLockWriteGuard<'_, Part> {
    part.write().unwrap_or_else(PoisonError::into_inner)
}
