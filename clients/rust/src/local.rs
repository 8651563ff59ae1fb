//! The local level: copies of values, kept while the server has promised to report their change.
//!
//! A hit writes to no memory that another thread's hit writes to, even for the same key: a
//! `ShardedLock` gives threads read locks of their own.

use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};
use quick_cache::unsync::Cache;
use quick_cache::{DefaultHashBuilder, Weighter};

use crate::guard::{Core, MAX_DURATION};
use crate::inbox::Epoch;
use crate::protocol::Watch;
use crate::{OnDrop, Value};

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

/// Nanoseconds since a fixed point. Unlike an `Instant`, it fits in an atomic.
pub(crate) type Time = u64;

/// Never 0, which stands for "never". This is not Tokio's clock, which a test can pause.
pub(crate) fn now() -> Time {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    after(1, START.elapsed())
}

pub(crate) fn after(time: Time, duration: Duration) -> Time {
    time.saturating_add(duration.as_nanos().try_into().unwrap_or(Time::MAX))
}

pub(crate) struct Store {
    pub ttl_ms: u64,
    hasher: DefaultHashBuilder,
    parts: Box<[ShardedLock<Part>]>,
    /// When this guard last invalidated each tag. Hits compare, so nothing is searched.
    tag_dropped: Box<[AtomicU64]>,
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
    epoch: Arc<Epoch>,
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
            ttl_ms: ttl.min(MAX_DURATION).as_millis().max(1) as u64,
            hasher: DefaultHashBuilder::default(),
            parts: (0..parts).map(part).collect(),
            tag_dropped: (0..TAG_TIMES).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    /// Gives a copy, so that no codec runs under the lock.
    pub fn get(&self, key: &str) -> Option<Value> {
        let part = read(self.locate(key).0);
        let (kept, now) = (part.entries.get(key)?, now());
        let ends = kept
            .expires
            .min(kept.epoch.live_until.load(Ordering::SeqCst));
        let is_valid = now < ends && !self.lost_a_tag(kept);
        is_valid.then(|| kept.value.as_deref().map(<[u8]>::to_vec))
    }

    pub fn bytes(&self) -> u64 {
        self.parts.iter().map(|p| read(p).entries.weight()).sum()
    }

    pub fn drop_key(&self, key: &str) {
        let (part, index) = self.locate(key);
        let mut part = write(part);
        part.key_dropped[index] = now();
        part.entries.remove(key);
    }

    /// The entries are no longer served. The server's reports free their memory.
    fn drop_tags(&self, tags: &[Vec<u8>]) {
        let now = now();
        for tag in tags {
            self.tag_dropped[usize::from(self.tag_index(tag))].fetch_max(now, Ordering::SeqCst);
        }
    }

    /// Frees the memory of an epoch that has ended.
    pub fn drop_epoch(&self, epoch: &Arc<Epoch>) {
        for part in &self.parts {
            write(part)
                .entries
                .retain(|_, kept| !Arc::ptr_eq(&kept.epoch, epoch));
        }
    }

    pub fn clear(&self) {
        self.parts.iter().for_each(|p| write(p).entries.clear());
    }

    fn lost_a_tag(&self, kept: &Kept) -> bool {
        let mut tags = kept.tags.iter().map(|&i| &self.tag_dropped[usize::from(i)]);
        tags.any(|dropped| dropped.load(Ordering::SeqCst) >= kept.sent)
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

impl Core {
    /// Keeps the value from a command that was `sent` then, unless the key has been dropped since.
    /// Says whether the server watches it.
    pub fn keep(
        &self,
        key: &str,
        value: &Value,
        tags: &[Vec<u8>],
        watch: Watch,
        sent: Time,
    ) -> bool {
        let store = self.local.as_ref().filter(|_| !watch.lasts.is_zero());
        let Some((store, epoch)) = store.and_then(|it| Some((it, self.inbox.epoch(watch.epoch)?)))
        else {
            return false;
        };
        let kept = Kept {
            value: value.as_deref().map(Box::from),
            tags: tags.iter().map(|tag| store.tag_index(tag)).collect(),
            sent,
            expires: after(sent, watch.lasts),
            epoch,
        };
        let (part, index) = store.locate(key);
        let mut part = write(part);
        if part.key_dropped[index] < sent {
            part.entries.insert(key.into(), kept);
        }
        true
    }

    /// Drops the key's local entry when the result is dropped. Hold it while a write is sent, so
    /// that one that fails or is cancelled counts too.
    pub fn writing_key<'a>(&'a self, key: &'a str) -> impl Drop + 'a {
        OnDrop(move || self.local.iter().for_each(|store| store.drop_key(key)))
    }

    /// As [`writing_key`](Self::writing_key), for the entries that have one of these tags.
    pub fn writing_tags<'a>(&'a self, tags: &'a [Vec<u8>]) -> impl Drop + 'a {
        OnDrop(move || self.local.iter().for_each(|store| store.drop_tags(tags)))
    }
}

fn read(part: &ShardedLock<Part>) -> ShardedLockReadGuard<'_, Part> {
    part.read().unwrap_or_else(PoisonError::into_inner)
}

fn write(part: &ShardedLock<Part>) -> ShardedLockWriteGuard<'_, Part> {
    part.write().unwrap_or_else(PoisonError::into_inner)
}
