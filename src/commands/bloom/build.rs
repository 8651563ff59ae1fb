//! Generations: `BEGIN`, `COMMIT` and `ABORT`.

use std::num::NonZeroU64;
use std::thread;

use super::args::{BloomOptions, is, random};
use super::{limits, replay};
use crate::filter::{CommitError, Filter, Kind, MemoryBudget, OldGeneration};
use crate::host::{Context, EventClass, Refusal, Str};

/// Freeing this much takes about as long as starting a thread.
const FREED_IN_PLACE_BYTES: u64 = 1 << 20;

pub fn show_token(token: NonZeroU64) -> String {
    format!("{token:016x}")
}

pub fn parse_token(text: &Str) -> Option<NonZeroU64> {
    NonZeroU64::new(u64::from_str_radix(str::from_utf8(text.bytes()).ok()?, 16).ok()?)
}

pub fn begin(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let kind = match args[2..] {
        [word] if is(word, "BITMAP") => Kind::Bitmap,
        [_] => return Err(Refusal::new("expected a rate and a capacity, or BITMAP")),
        [rate, capacity] => Kind::Bloom(BloomOptions::sized(rate, capacity)?.params()?),
        _ => return Err(Refusal::Arity),
    };
    let token = NonZeroU64::MIN.saturating_add(u64::from_le_bytes(random()?));
    begin_with(ctx, args[1], kind, token)
}

pub fn begin_with(ctx: &Context, name: &Str, kind: Kind, token: NonZeroU64) -> Result<(), Refusal> {
    let find_limits = || limits(ctx);
    let (mut key, budget) = (ctx.write_key(name), &mut MemoryBudget::new(&find_limits));
    match key.filter_mut()? {
        Some(filter) => free(filter.begin(kind, token, budget)?),
        None => key.set_filter(Filter::first_build(kind, token, budget)?),
    }
    drop(key);
    replay::send_begin(ctx, name, kind, token);
    ctx.announce(name, &[(EventClass::Generic, c"cg.bf.begin")]);
    ctx.reply_bulk(show_token(token));
    Ok(())
}

pub fn commit(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let mut key = ctx.write_key(args[1]);
    let build = key.filter_mut()?.zip(parse_token(args[2]));
    let old = build
        .ok_or(CommitError::Lost)
        .and_then(|(filter, token)| filter.commit(token));
    free(old.map_err(Refusal::new)?);
    drop(key);
    ctx.replicate(c"CG.BF.COMMIT", &args[1..]);
    ctx.announce(args[1], &[(EventClass::Generic, c"cg.bf.commit")]);
    ctx.reply_ok();
    Ok(())
}

pub fn abort(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let mut key = ctx.write_key(args[1]);
    let aborted = (EventClass::Generic, c"cg.bf.abort");
    let events: &[_] = match key.filter_mut()? {
        Some(filter) if filter.is_first_build() => {
            key.delete();
            &[aborted, (EventClass::Generic, c"del")]
        }
        filter => match filter.and_then(Filter::abort_rebuild) {
            Some(unfinished) => {
                free(unfinished);
                &[aborted]
            }
            None => &[],
        },
    };
    drop(key);
    if !events.is_empty() {
        ctx.replicate(c"CG.BF.ABORT", &args[1..]);
        ctx.announce(args[1], events);
    }
    ctx.reply_int((!events.is_empty()).into());
    Ok(())
}

fn free(old: OldGeneration) {
    if old.bytes() > FREED_IN_PLACE_BYTES {
        // If no thread can be started, the closure is dropped here and frees it all the same.
        let _ = thread::Builder::new()
            .name("cacheguard-free".into())
            .spawn(move || drop(old));
    }
}
