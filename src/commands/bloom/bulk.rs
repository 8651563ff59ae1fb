//! `CG.BF.BULKADD` and `CG.BF.BULKEXISTS`. Where the client may block, a large blob is a [`Job`] that
//! goes through it in parts.

use super::add::{Items, add_or_create, add_to};
use super::args::{self, BloomOptions};
use super::bulk_jobs;
use super::read::look_up;
use crate::filter::{self, Added, Blob, FilterId, is_offset};
use crate::host::{Context, OwnedStr, Refusal, Str};

/// A blob up to this size is one step. It takes a few milliseconds even on a filter of many layers.
const WHOLE_BYTES: usize = 32 << 10;
/// An item may touch a new page of a new filter, which takes up to 20 µs.
const PART_ITEMS: usize = 256;

/// A reply, as far as it is known.
pub(super) enum Tally {
    Added {
        new: u64,
        /// The first refusal. Later parts are still offered: during a rebuild the old generation
        /// must get every item, even if the new one is full.
        refused: Option<filter::Refusal>,
    },
    Found(Vec<u8>),
}

impl Tally {
    const NONE_ADDED: Self = Self::Added {
        new: 0,
        refused: None,
    };

    fn note_added(&mut self, added: &Added) {
        if let Self::Added { new, refused } = self {
            *new += added.new.iter().map(|&new| u64::from(new)).sum::<u64>();
            *refused = refused.or(added.refused);
        }
    }

    pub fn reply(&self, ctx: &Context) {
        match self {
            Self::Added {
                refused: Some(refusal),
                ..
            } => ctx.reply_refusal(&(*refusal).into()),
            Self::Added { new, .. } => ctx.reply_int(*new),
            Self::Found(digits) => ctx.reply_bulk(digits),
        }
    }
}

fn digits(found: Vec<bool>) -> Vec<u8> {
    (found.into_iter().map(|found| b'0' + u8::from(found))).collect()
}

fn is_sliced(ctx: &Context, blob: &Blob) -> bool {
    blob.bytes().len() > WHOLE_BYTES && bulk_jobs::may_start(ctx)
}

pub fn add(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let (name, blob) = (args[1], args::blob(args[2])?);
    let (options, mut tally) = (Some(BloomOptions::DEFAULT), Tally::NONE_ADDED);
    // A job ends if its server is a replica, and a writable replica is one from the start.
    if !(is_sliced(ctx, &blob) && ctx.is_primary()) {
        let items = Items::Joined(args[2], blob);
        tally.note_added(&add_or_create(ctx, name, options, &items)?);
        tally.reply(ctx);
        return Ok(());
    }
    // The filter is made here, since only a command knows that the key's slot is this node's.
    add_or_create(ctx, name, options, &Items::Separate(&[]))?;
    let checks = (ctx.write_key(name).filter()?).is_some_and(|filter| filter.takes_only_offsets());
    let mut job = Job::new(ctx, args, tally);
    job.checked = checks.then_some(0);
    bulk_jobs::start(ctx, job)
}

pub fn exists(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let (name, blob) = (args[1], args::blob(args[2])?);
    if is_sliced(ctx, &blob) {
        return bulk_jobs::start(ctx, Job::new(ctx, args, Tally::Found(Vec::new())));
    }
    ctx.reply_bulk(digits(look_up(ctx, name, blob)));
    Ok(())
}

pub(super) struct Job {
    pub db: i32,
    name: OwnedStr,
    blob: OwnedStr,
    /// A bitmap takes all of a blob or none. This is how many bytes are known to fit it, until all are.
    checked: Option<usize>,
    /// How many bytes have been added or looked up.
    done: usize,
    /// What the key held when the command came.
    filter: Option<FilterId>,
    pub tally: Tally,
}

impl Job {
    fn new(ctx: &Context, args: &[&Str], tally: Tally) -> Self {
        Self {
            db: ctx.db(),
            name: args[1].hold(),
            blob: args[2].hold(),
            checked: None,
            done: 0,
            filter: filter_id(ctx, args[1]),
            tally,
        }
    }

    pub fn was_counted(&self) -> bool {
        self.blob.bytes().len() > Blob::MAX_ITEMS
    }

    pub fn writes(&self) -> bool {
        matches!(self.tally, Tally::Added { .. })
    }

    /// Other commands have run since the last part.
    pub fn check_filter(&self, ctx: &Context) -> Result<(), Refusal> {
        let is_same = self.filter.is_none() || self.filter == filter_id(ctx, &self.name);
        is_same.then_some(()).ok_or_else(filter_is_gone)
    }

    /// Deals with the next part. True if it was the last.
    pub fn step(&mut self, ctx: &Context) -> Result<bool, Refusal> {
        let bytes = self.blob.bytes();
        let from = self.checked.unwrap_or(self.done);
        let mut part = Blob::first_part(&bytes[from..], PART_ITEMS, WHOLE_BYTES);
        let end = from + part.bytes().len();
        if self.checked.is_some() {
            if let Some(item) = part.find(|item| !is_offset(item)) {
                // Offering it alone gives the error, and has the list record it.
                add_to(
                    ctx,
                    &self.name,
                    &Items::Separate(&[&OwnedStr::new(item)]),
                    None,
                )?;
            }
            self.checked = Some(end).filter(|end| *end < bytes.len());
            return Ok(false);
        }
        if let Tally::Found(found) = &mut self.tally {
            found.extend(digits(match ctx.read_key(&self.name).filter() {
                _ if self.filter.is_none() => vec![false; part.count()],
                Ok(Some(filter)) => filter.contains_each(part),
                _ => return Err(filter_is_gone()),
            }));
        } else {
            let copy = OwnedStr::new(part.bytes());
            let added = add_to(ctx, &self.name, &Items::Joined(&copy, part), None)?;
            self.tally.note_added(&added.ok_or_else(filter_is_gone)?);
        }
        self.done = end;
        Ok(end == bytes.len())
    }
}

fn filter_id(ctx: &Context, name: &Str) -> Option<FilterId> {
    Some(ctx.read_key(name).filter().ok()??.id)
}

fn filter_is_gone() -> Refusal {
    bulk_jobs::unfinished("the filter was deleted or moved")
}
