//! Making a filter and adding to it.

use super::args::{self, BloomOptions};
use super::{limits, not_found, replay};
use crate::engine::quote;
use crate::filter::{Added, Blob, Filter, Limits, MemoryBudget, NotAnOffset, Params};
use crate::host::{Context, EventClass, OpenKey, Refusal, Str};

pub enum Items<'a> {
    Separate(&'a [&'a Str]),
    /// An argument, and the items in it.
    Joined(&'a Str, Blob<'a>),
}

impl<'a> Items<'a> {
    pub(super) fn joined(text: &'a Str) -> Result<Self, Refusal> {
        Ok(Self::Joined(text, args::blob(text)?))
    }
}

pub fn reserve(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    reserve_with(ctx, args[1], args::reserve(&args[2..])?.params()?)
}

pub fn reserve_with(ctx: &Context, name: &Str, params: Params) -> Result<(), Refusal> {
    let key = ctx.write_key(name);
    if key.filter()?.is_some() {
        return Err(Refusal::new("item exists"));
    }
    create(ctx, key, name, params)?;
    ctx.reply_ok();
    Ok(())
}

fn create(ctx: &Context, mut key: OpenKey, name: &Str, params: Params) -> Result<(), Refusal> {
    key.set_filter(Filter::reserve(
        params,
        &mut MemoryBudget::new(&|| limits(ctx)),
    )?);
    drop(key);
    replay::send_reserve(ctx, name, params);
    ctx.announce(name, &[(EventClass::Generic, c"cg.bf.reserve")]);
    Ok(())
}

pub fn add(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let added = add_or_create(
        ctx,
        args[1],
        Some(BloomOptions::DEFAULT),
        &Items::Separate(&args[2..]),
    )?;
    reply_flags(ctx, &added);
    Ok(())
}

/// Adds as `CG.BF.ADD` does, without a reply.
pub fn add_one(ctx: &Context, name: &Str, item: &Str) -> Result<(), Refusal> {
    let options = Some(BloomOptions::DEFAULT);
    let added = add_or_create(ctx, name, options, &Items::Separate(&[item]))?;
    added.refused.map_or(Ok(()), |refusal| Err(refusal.into()))
}

pub fn madd(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    add_many(ctx, args[1], Some(BloomOptions::DEFAULT), &args[2..])
}

pub fn insert(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let (options, items) = args::insert(&args[2..])?;
    add_many(ctx, args[1], options, items)
}

fn add_many(
    ctx: &Context,
    name: &Str,
    options: Option<BloomOptions>,
    items: &[&Str],
) -> Result<(), Refusal> {
    let added = add_or_create(ctx, name, options, &Items::Separate(items))?;
    ctx.reply_array(added.new.len() + usize::from(added.refused.is_some()));
    reply_flags(ctx, &added);
    Ok(())
}

/// A flag for each item taken, then an error for the one refused.
fn reply_flags(ctx: &Context, added: &Added) {
    added.new.iter().for_each(|&new| ctx.reply_bool(new));
    if let Some(refusal) = added.refused {
        ctx.reply_refusal(&refusal.into());
    }
}

pub(super) fn add_or_create(
    ctx: &Context,
    name: &Str,
    options: Option<BloomOptions>,
    items: &Items,
) -> Result<Added, Refusal> {
    if let Some(added) = add_to(ctx, name, items, None)? {
        return Ok(added);
    }
    let params = options.ok_or_else(not_found)?.params()?;
    create(ctx, ctx.write_key(name), name, params)?;
    add_to(ctx, name, items, None)?.ok_or_else(not_found)
}

/// [`offer`], with an error for an item that a bitmap cannot hold.
pub fn add_to(
    ctx: &Context,
    name: &Str,
    items: &Items,
    max_growth: Option<u64>,
) -> Result<Option<Added>, Refusal> {
    let added = offer(ctx, name, items, max_growth)?.transpose();
    added.map_err(|NotAnOffset { item, .. }| {
        Refusal::new(format!(
            "a bitmap takes only integers from 0 to {}, not {}",
            u32::MAX,
            quote(item)
        ))
    })
}

/// Adds to a filter if there is one, growing it by at most `max_growth` bytes if that is given.
/// Replicates and announces any change.
pub fn offer<'a>(
    ctx: &Context,
    name: &Str,
    items: &Items<'a>,
    max_growth: Option<u64>,
) -> Result<Option<Result<Added, NotAnOffset<'a>>>, Refusal> {
    let mut key = ctx.write_key(name);
    let Some(filter) = key.filter_mut()? else {
        return Ok(None);
    };
    let find_limits = || {
        let limits = limits(ctx);
        Limits {
            free_bytes: limits.free_bytes.min(max_growth.unwrap_or(u64::MAX)),
            ..limits
        }
    };
    let mut budget = MemoryBudget::new(&find_limits);
    let added = match items {
        Items::Separate(items) => filter.add(items.iter().map(|item| item.bytes()), &mut budget),
        Items::Joined(_, blob) => filter.add(blob.clone(), &mut budget),
    };
    drop(key);
    match added {
        Ok(Added { changed: true, .. }) => replay::send_add(ctx, name, budget.spent(), items),
        Err(NotAnOffset { changed: true, .. }) => replay::send_non_offset(ctx, name),
        _ => return Ok(Some(added)),
    }
    ctx.announce(name, &[(EventClass::Generic, c"cg.bf.add")]);
    Ok(Some(added))
}
