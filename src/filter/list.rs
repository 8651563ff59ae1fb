//! What one key holds, and when it may reject a read.
//!
//! | state | look-ups use | adds reach | rejects reads |
//! | --- | --- | --- | --- |
//! | plain (`RESERVE`, or made by an add) | it | it | no |
//! | first build | the build | the build | no |
//! | committed | it | it | while it is known to have every id |
//! | rebuild | the old generation | both | as the old one did |

use std::fmt;
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering};

use bitvec::vec::BitVec;

use super::array::Relocator;
use super::bitmap;
use super::bloom::Params;
use super::budget::{MemoryBudget, Refusal};
use super::generation::{Generation, Health, Kind, Set, Summary};
use super::kernel::Cpu;

/// What a list says of an id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    /// The id was added, or is a false positive.
    Present,
    /// The id was never added: the read may be rejected.
    Absent,
    /// The list cannot judge, for this reason.
    Unknown(&'static str),
}

/// The outcome of adding several items.
#[derive(Debug, PartialEq, Eq)]
pub struct Added {
    /// Whether each item was new, as far as the first one refused.
    pub new: Vec<bool>,
    pub refused: Option<Refusal>,
    /// Whether the filter is now different in any way.
    pub changed: bool,
}

/// An item is not an integer that a bitmap can hold. Nothing was added.
#[derive(Debug, PartialEq, Eq)]
pub struct NotAnOffset<'a> {
    pub item: &'a [u8],
    /// Whether it was the first such item, which the list has now recorded.
    pub changed: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum CommitError {
    /// No build has this token.
    Lost,
    RefusedId,
    HalfLoaded,
}

impl fmt::Display for CommitError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Lost => "that build was lost (replaced, aborted, deleted or committed already)",
            Self::RefusedId => "that build had to refuse an id, for want of room or because a bitmap cannot hold it: begin again",
            Self::HalfLoaded => "the list is half loaded: load its other chunks first",
        })
    }
}

/// A generation that is out of use. Freeing a large one is slow, so the caller chooses where.
#[must_use]
pub struct OldGeneration(Option<Generation>);

impl OldGeneration {
    pub fn bytes(&self) -> u64 {
        self.0.as_ref().map_or(0, Generation::bytes)
    }
}

/// Tells a filter from every other that this process has had. It is not stored.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FilterId(u64);

impl FilterId {
    pub(super) fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

pub struct Filter {
    pub id: FilterId,
    /// How many of this server's lossy failovers its marks allow for. It is not stored.
    pub failovers_seen: u32,
    /// Answers look-ups.
    pub(super) current: Generation,
    /// The generation that is to replace `current`.
    pub(super) next: Option<Box<Generation>>,
    /// Names the unfinished build: `next` if there is one, else `current`.
    pub(super) token: Option<NonZeroU64>,
    pub(super) committed: bool,
    /// While it is half loaded: a set bit for each chunk still to come.
    pub(super) missing: Option<Box<BitVec>>,
}

impl Filter {
    /// A plain Bloom filter, which never rejects a read.
    pub fn reserve(params: Params, budget: &mut MemoryBudget) -> Result<Self, Refusal> {
        Self::new(Kind::Bloom(params), None, budget)
    }

    /// A list whose first build has begun.
    pub fn first_build(
        kind: Kind,
        token: NonZeroU64,
        budget: &mut MemoryBudget,
    ) -> Result<Self, Refusal> {
        Self::new(kind, Some(token), budget)
    }

    fn new(
        kind: Kind,
        token: Option<NonZeroU64>,
        budget: &mut MemoryBudget,
    ) -> Result<Self, Refusal> {
        let current = Generation::new(kind, budget)?;
        Ok(Self {
            id: FilterId::next(),
            failovers_seen: 0,
            current,
            next: None,
            token,
            committed: false,
            missing: None,
        })
    }

    /// Whether all that it holds is unfinished, so that aborting leaves nothing.
    pub fn is_first_build(&self) -> bool {
        self.token.is_some() && self.next.is_none()
    }

    /// Starts a build, in place of any unfinished one.
    pub fn begin(
        &mut self,
        kind: Kind,
        token: NonZeroU64,
        budget: &mut MemoryBudget,
    ) -> Result<OldGeneration, Refusal> {
        if self.is_first_build() {
            let old = std::mem::replace(self, Self::first_build(kind, token, budget)?);
            return Ok(OldGeneration(Some(old.current)));
        }
        budget.start(self.current.bytes(), false);
        let next = Generation::new(kind, budget)?;
        self.token = Some(token);
        Ok(self.replace_next(Some(next)))
    }

    /// Drops the generation being built beside an older one, if there is such.
    pub fn abort_rebuild(&mut self) -> Option<OldGeneration> {
        self.next.as_ref()?;
        self.token = None;
        Some(self.replace_next(None))
    }

    fn replace_next(&mut self, next: Option<Generation>) -> OldGeneration {
        // The missing chunks fit only the old layout, so they can never be loaded now.
        if self.missing.take().is_some() {
            self.current.health = Health::LostId;
        }
        OldGeneration(std::mem::replace(&mut self.next, next.map(Box::new)).map(|old| *old))
    }

    pub fn commit(&mut self, token: NonZeroU64) -> Result<OldGeneration, CommitError> {
        if self.token != Some(token) {
            return Err(CommitError::Lost);
        } else if self.missing.is_some() {
            return Err(CommitError::HalfLoaded);
        } else if self.next.as_deref().unwrap_or(&self.current).health != Health::Complete {
            return Err(CommitError::RefusedId);
        }
        (self.token, self.committed) = (None, true);
        let old = self
            .next
            .take()
            .map(|next| std::mem::replace(&mut self.current, *next));
        Ok(OldGeneration(old))
    }

    /// Why the list rejects nothing, if that is so.
    pub fn why_unusable(&self) -> Option<&'static str> {
        if self.missing.is_some() {
            Some("the list is half loaded")
        } else if self.is_first_build() {
            Some("the list's first build is not committed")
        } else if !self.committed {
            Some("the list was never committed")
        } else if self.current.health != Health::Complete {
            Some("the list has lost an id and needs a rebuild")
        } else if self.current.from_snapshot {
            Some(
                "the list was loaded from a snapshot or outlived its primary, may lack newer ids and needs a rebuild",
            )
        } else {
            None
        }
    }

    pub fn membership(&self, id: &[u8]) -> Membership {
        if let Some(reason) = self.why_unusable() {
            return Membership::Unknown(reason);
        }
        match self.current.contains(id) {
            Some(true) => Membership::Present,
            Some(false) => Membership::Absent,
            None if self.current.only_offsets => Membership::Absent,
            None => Membership::Unknown(
                "the id is not an integer below 2^32, and the bitmap may have been offered such ids",
            ),
        }
    }

    fn may_lack_ids(&self) -> bool {
        self.missing.is_some() || self.current.health == Health::LostId
    }

    /// Whether the item may have been added.
    pub fn contains(&self, item: &[u8]) -> bool {
        self.may_lack_ids()
            || self
                .generations()
                .find_map(|generation| generation.contains(item))
                == Some(true)
    }

    /// [`Self::contains`] for each item, only faster.
    pub fn contains_each<'a>(&self, items: impl Iterator<Item = &'a [u8]>) -> Vec<bool> {
        let mut found = Vec::with_capacity(items.size_hint().0);
        match &self.current.set {
            Set::Bloom(bloom) if !self.may_lack_ids() => {
                bloom.contains_each(Cpu::best(), items, &mut found);
            }
            _ => found.extend(items.map(|item| self.contains(item))),
        }
        found
    }

    /// Adds items to both generations. They count as new by the one that answers look-ups, and
    /// as refused by the newest: an old generation that is full must not stop its own rebuild.
    pub fn add<'a>(
        &mut self,
        items: impl Iterator<Item = &'a [u8]> + Clone,
        budget: &mut MemoryBudget,
    ) -> Result<Added, NotAnOffset<'a>> {
        let (mut unfit, mut changed) = (false, false);
        if self.generations().any(Generation::is_bitmap)
            && let Some(item) = items.clone().find(|item| bitmap::offset(item).is_none())
        {
            changed = self.record_non_offset();
            if self.takes_only_offsets() {
                return Err(NotAnOffset { item, changed });
            }
            // The Bloom generation takes the item. If the bitmap is the build, the build fails.
            unfit = !self.current.is_bitmap();
        }
        budget.start(self.bytes(), self.missing.is_some());

        let newest = self.next.as_deref_mut().unwrap_or(&mut self.current);
        let (mut new, refused) = newest.add_each(items.clone(), budget, |_| false);
        changed |= new.contains(&true);
        if (unfit || refused.is_some()) && newest.health == Health::Complete {
            newest.health = Health::RefusedId;
            changed = true;
        }

        if self.next.is_some() && self.current.health != Health::LostId {
            let (new_to_old, dropped) = self
                .current
                .add_each(items, budget, |index| new.get(index) == Some(&true));
            changed |= dropped.is_some() || new_to_old.contains(&true);
            if dropped.is_some() {
                self.current.health = Health::LostId;
            }
            let known = new.len().min(new_to_old.len());
            new[..known].copy_from_slice(&new_to_old[..known]);
        }
        Ok(Added {
            new,
            refused,
            changed,
        })
    }

    /// Whether [`Self::add`] adds nothing unless every item [is an offset](super::is_offset).
    pub fn takes_only_offsets(&self) -> bool {
        self.generations().all(Generation::is_bitmap)
    }

    /// Records that an item was offered that no bitmap can hold, so that the list's bitmaps stop
    /// rejecting such ids. True if that is a change.
    pub fn record_non_offset(&mut self) -> bool {
        let mut changed = false;
        for generation in self.generations_mut() {
            changed |= std::mem::take(&mut generation.only_offsets);
        }
        changed
    }

    pub(super) fn generations(&self) -> impl Iterator<Item = &Generation> {
        std::iter::once(&self.current).chain(self.next.as_deref())
    }

    pub(super) fn generations_mut(&mut self) -> impl Iterator<Item = &mut Generation> {
        std::iter::once(&mut self.current).chain(self.next.as_deref_mut())
    }

    /// The generation that answers look-ups.
    pub fn summary(&self) -> Summary {
        self.current.summary()
    }

    /// The generation being built beside it.
    pub fn rebuild_summary(&self) -> Option<Summary> {
        self.next.as_deref().map(Generation::summary)
    }

    /// The bytes of bits in both generations, which is what the limits count.
    pub fn bytes(&self) -> u64 {
        self.generations().map(Generation::bytes).sum()
    }

    /// All the memory that it asked the allocator for.
    pub fn memory(&self) -> usize {
        size_of::<Self>()
            + self.next.as_deref().map_or(0, size_of_val)
            + self
                .generations()
                .map(Generation::heap_bytes)
                .sum::<usize>()
    }

    /// `None` if there is no memory for the copy.
    pub fn try_clone(&self) -> Option<Self> {
        let next = match &self.next {
            Some(next) => Some(Box::new(next.try_clone()?)),
            None => None,
        };
        Some(Self {
            id: FilterId::next(),
            failovers_seen: 0,
            current: self.current.try_clone()?,
            next,
            missing: self.missing.clone(),
            ..*self
        })
    }

    /// Lets `relocator` move the filter's long-lived allocations.
    pub fn relocate(&mut self, relocator: &mut impl Relocator) {
        self.generations_mut()
            .for_each(|generation| generation.relocate(relocator));
    }
}
