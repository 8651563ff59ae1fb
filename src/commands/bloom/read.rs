//! The commands that only read a filter.

use std::ffi::CStr;

use super::args::is;
use super::{not_found, without_code};
use crate::filter::Summary;
use crate::host::{Context, Refusal, Str};

pub fn exists(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let key = ctx.read_key(args[1]);
    ctx.reply_bool(matches!(key.filter(), Ok(Some(filter)) if filter.contains(args[2].bytes())));
    Ok(())
}

pub fn mexists(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let found = look_up(ctx, args[1], args[2..].iter().map(|item| item.bytes()));
    ctx.reply_array(found.len());
    found.into_iter().for_each(|found| ctx.reply_bool(found));
    Ok(())
}

/// A key of another type holds no item, as in RedisBloom.
pub(super) fn look_up<'a>(
    ctx: &Context,
    name: &Str,
    items: impl Iterator<Item = &'a [u8]>,
) -> Vec<bool> {
    match ctx.read_key(name).filter() {
        Ok(Some(filter)) => filter.contains_each(items),
        _ => vec![false; items.count()],
    }
}

pub fn card(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let key = ctx.read_key(args[1]);
    ctx.reply_int(key.filter()?.map_or(0, |filter| filter.summary().items));
    Ok(())
}

pub fn info(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    if args.len() > 3 {
        return Err(Refusal::Arity);
    }
    let key = ctx.read_key(args[1]);
    let filter = key.filter()?.ok_or_else(not_found)?;
    let summary = filter.summary();
    let fields: [(&str, &CStr, Option<u64>); 5] = [
        ("CAPACITY", c"Capacity", Some(summary.capacity())),
        ("SIZE", c"Size", Some(filter.memory() as u64)),
        (
            "FILTERS",
            c"Number of filters",
            Some(summary.parts.len() as u64),
        ),
        ("ITEMS", c"Number of items inserted", Some(summary.items)),
        (
            "EXPANSION",
            c"Expansion rate",
            summary.expansion.map(u64::from),
        ),
    ];
    let wanted = match args.get(2) {
        None => &fields[..],
        Some(word) => {
            let field = fields.iter().find(|field| is(word, field.0));
            std::slice::from_ref(field.ok_or_else(|| without_code("Invalid information value"))?)
        }
    };
    let named = wanted.len() > 1 || ctx.speaks_resp3();
    if named {
        ctx.reply_map(wanted.len());
    } else {
        ctx.reply_array(1);
    }
    for &(_, name, value) in wanted {
        if named {
            ctx.reply_simple(name);
        }
        ctx.reply_optional(value, Context::reply_int);
    }
    Ok(())
}

pub fn debug(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let key = ctx.read_key(args[1]);
    let filter = key.filter()?.ok_or_else(not_found)?;
    let gate = filter
        .why_unusable()
        .map_or("gate:closed".into(), |why| format!("gate:open ({why})"));
    let mut lines = describe(&filter.summary(), &gate);
    if let Some(rebuild) = filter.rebuild_summary() {
        lines.extend(describe(&rebuild, "rebuild"));
    }
    ctx.reply_array(lines.len());
    lines.iter().for_each(|line| ctx.reply_bulk(line));
    Ok(())
}

/// A line for the generation, then one for each layer or segment.
fn describe(summary: &Summary, note: &str) -> Vec<String> {
    let parts = summary.parts.iter().map(|part| {
        let (bytes, capacity) = (part.bytes, part.capacity);
        let more = part.bloom.map_or(String::new(), |(items, hashes, rate)| {
            format!(" hashes:{hashes} capacity:{capacity} size:{items} ratio:{rate:.2e}")
        });
        format!("bytes:{bytes} bits:{}{more}", bytes * 8)
    });
    std::iter::once(format!("size:{} {note}", summary.items))
        .chain(parts)
        .collect()
}
