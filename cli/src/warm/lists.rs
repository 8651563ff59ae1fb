//! Which list an id belongs in, and gathering ids into one blob per list.

use std::mem;

use anyhow::{Result, ensure};
use cacheguard_syntax::ListName;
use cacheguard_syntax::slot::{SLOTS, slot};

/// Ids in one `BULKADD`. Each may touch a new page of a new filter, at up to 20 µs a
/// page on a virtual machine, and the command must still end well within 10 ms.
const BATCH_IDS: usize = 250;
/// Bytes buffered for all lists together, which bounds the client's memory.
const BUFFER_BYTES: usize = 16 << 20;
/// The same for a single list, which gains nothing from waiting.
const BUFFER_BYTES_SINGLE: usize = 256 << 10;

/// A cache key with a place for the id.
#[derive(Clone, PartialEq)]
pub struct Pattern {
    pub before: Vec<u8>,
    pub after: Vec<u8>,
}

impl Pattern {
    /// With no `*`, the text is a prefix.
    pub fn parse(text: &str) -> Result<Self> {
        let (before, after) = text.split_once('*').unwrap_or((text, ""));
        ensure!(
            !after.contains('*') && !text.contains("{id}") && !text.contains("{}"),
            "write one * where the id goes, as in 'product:*'"
        );
        Ok(Self {
            before: before.into(),
            after: after.into(),
        })
    }

    pub fn key(&self, id: &[u8]) -> Vec<u8> {
        [&self.before, id, &self.after].concat()
    }
}

#[derive(Clone)]
pub struct Lists {
    /// One name, or one for each slot.
    names: Vec<Vec<u8>>,
    /// Empty for a single list, and if the caller finds each id's list by its key.
    patterns: Vec<Pattern>,
}

impl Lists {
    pub fn single(name: &str) -> Self {
        Self {
            names: vec![name.into()],
            patterns: Vec::new(),
        }
    }

    pub fn per_slot(name: &ListName, patterns: Vec<Pattern>) -> Self {
        Self {
            names: (0..SLOTS).map(|slot| name.for_slot(slot)).collect(),
            patterns,
        }
    }

    pub fn names(&self) -> &[Vec<u8>] {
        &self.names
    }

    /// How many lists one id goes into, at most.
    pub fn copies(&self) -> u64 {
        self.patterns.len().max(1) as u64
    }

    /// A slot's share varies by chance. Four standard deviations leave few lists that must grow.
    pub fn capacity_of_each(&self, ids: u64) -> u64 {
        if self.names.len() == 1 {
            return ids.max(1);
        }
        let share = (ids * self.copies()).div_ceil(SLOTS as u64).max(1);
        share + 4 * share.isqrt()
    }
}

/// The argument of one `BULKADD`.
pub struct Batch {
    pub list: usize,
    pub blob: Vec<u8>,
}

pub struct Batcher {
    patterns: Vec<Pattern>,
    /// Each list's unfinished blob, and the number of ids in it.
    open: Vec<(Vec<u8>, usize)>,
    full: Vec<Batch>,
    buffered: usize,
    key: Vec<u8>,
}

impl Batcher {
    pub fn new(lists: &Lists) -> Self {
        Self {
            patterns: lists.patterns.clone(),
            open: vec![(Vec::new(), 0); lists.names.len()],
            full: Vec::new(),
            buffered: 0,
            key: Vec::new(),
        }
    }

    pub fn push(&mut self, id: &[u8]) {
        if self.patterns.is_empty() {
            self.push_to(0, id);
        }
        for n in 0..self.patterns.len() {
            let Pattern { before, after } = &self.patterns[n];
            self.key.clear();
            for part in [before, id, after] {
                self.key.extend_from_slice(part);
            }
            self.push_to(slot(&self.key), id);
        }
    }

    pub fn list_of(&self, key: &[u8]) -> usize {
        if self.is_per_slot() { slot(key) } else { 0 }
    }

    pub fn push_to(&mut self, list: usize, id: &[u8]) {
        let (blob, ids) = &mut self.open[list];
        blob.extend_from_slice(id);
        blob.push(b'\n');
        *ids += 1;
        self.buffered += id.len() + 1;
        if *ids == BATCH_IDS {
            self.close(list);
        }
    }

    fn close(&mut self, list: usize) {
        let (blob, _) = mem::take(&mut self.open[list]);
        if !blob.is_empty() {
            self.full.push(Batch { list, blob });
        }
    }

    pub fn is_per_slot(&self) -> bool {
        self.open.len() > 1
    }

    pub fn is_full(&self) -> bool {
        self.buffered
            >= if self.is_per_slot() {
                BUFFER_BYTES
            } else {
                BUFFER_BYTES_SINGLE
            }
    }

    pub fn take(&mut self) -> Vec<Batch> {
        (0..self.open.len()).for_each(|list| self.close(list));
        self.buffered = 0;
        mem::take(&mut self.full)
    }
}
