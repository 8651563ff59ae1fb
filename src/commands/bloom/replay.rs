//! `CG.BF.REPLAY`: a write with the values that the primary chose. AOFs hold it: keep old forms.
//!
//! ```text
//! CG.BF.REPLAY key RESERVE rate capacity expansion hash-key
//! CG.BF.REPLAY key BEGIN token [BITMAP | rate capacity expansion hash-key]
//! CG.BF.REPLAY key ADD bytes item...
//! CG.BF.REPLAY key BULKADD bytes blob
//! CG.BF.REPLAY key NONOFFSET
//! CG.BF.REPLAY key SNAPSHOT
//! ```
//!
//! `bytes` is how much the filter grew by. Held to that, a replica with more room refuses the item
//! that its primary refused, and its list stops rejecting too.
//!
//! `NONOFFSET` says that a bitmap was offered an item that it cannot hold. `BEGIN` with only a token
//! starts a bitmap, and comes from a module that never sends `NONOFFSET`. `SNAPSHOT` says that the
//! primary loaded the list from a snapshot.
//!
//! From an ordinary client, each form obeys the same limits as the command that it stands for.

use std::num::NonZeroU64;
use std::str::FromStr;

use super::add::{Items, add_to, reserve_with};
use super::build::{begin_with, parse_token, show_token};
use super::not_found;
use crate::filter::{self, Filter, Kind, Params};
use crate::host::{Context, OwnedStr, Refusal, Str, word};

fn send(ctx: &Context, head: &[&Str], tail: &[&Str]) {
    ctx.replicate(c"CG.BF.REPLAY", &[head, tail].concat());
}

fn send_with_params(ctx: &Context, head: &[&Str], params: Params) {
    let rate = OwnedStr::new(format!("{:e}", params.rate));
    let (capacity, expansion) = (
        OwnedStr::number(params.capacity),
        OwnedStr::number(params.expansion),
    );
    send(
        ctx,
        head,
        &[&rate, &capacity, &expansion, &OwnedStr::new(params.key)],
    );
}

pub fn send_reserve(ctx: &Context, name: &Str, params: Params) {
    send_with_params(ctx, &[name, word!(ctx, "RESERVE")], params);
}

pub fn send_begin(ctx: &Context, name: &Str, kind: Kind, token: NonZeroU64) {
    let head = [name, word!(ctx, "BEGIN"), &OwnedStr::new(show_token(token))];
    match kind {
        Kind::Bloom(params) => send_with_params(ctx, &head, params),
        Kind::Bitmap => send(ctx, &head, &[word!(ctx, "BITMAP")]),
        Kind::BitmapV1 => send(ctx, &head, &[]),
    }
}

pub fn send_non_offset(ctx: &Context, name: &Str) {
    send(ctx, &[name, word!(ctx, "NONOFFSET")], &[]);
}

pub fn send_add(ctx: &Context, name: &Str, grown: u64, items: &Items) {
    let grown: &Str = if grown == 0 {
        word!(ctx, "0")
    } else {
        &OwnedStr::number(grown)
    };
    match items {
        Items::Separate(items) => send(ctx, &[name, word!(ctx, "ADD"), grown], items),
        Items::Joined(blob, _) => send(ctx, &[name, word!(ctx, "BULKADD"), grown], &[blob]),
    }
}

pub fn replay(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let name = args[1];
    match (args[2].bytes(), &args[3..]) {
        (b"RESERVE", rest) => {
            let params = params(rest)?;
            check_memory(ctx)?;
            reserve_with(ctx, name, params)
        }
        (b"BEGIN", [token, rest @ ..]) => {
            let token = parse_token(token).ok_or_else(malformed)?;
            let kind = match rest {
                [] => Kind::BitmapV1,
                [word] if word.bytes() == b"BITMAP" => Kind::Bitmap,
                _ => Kind::Bloom(params(rest)?),
            };
            check_memory(ctx)?;
            begin_with(ctx, name, kind, token)
        }
        (b"ADD", [grown, items @ ..]) => add(ctx, name, grown, &Items::Separate(items)),
        (b"BULKADD", [grown, blob]) => add(ctx, name, grown, &Items::joined(blob)?),
        (b"NONOFFSET", []) => mark(ctx, args, Filter::record_non_offset),
        (b"SNAPSHOT", []) => mark(ctx, args, |list| list.mark_from_snapshot().is_some()),
        _ => Err(malformed()),
    }
}

/// The server refuses `RESERVE` and `BEGIN` when memory is full, but lets this command run.
fn check_memory(ctx: &Context) -> Result<(), Refusal> {
    if ctx.memory_full() && !ctx.must_obey() {
        return Err(filter::Refusal::NoMemory.into());
    }
    Ok(())
}

fn add(ctx: &Context, name: &Str, grown: &Str, items: &Items) -> Result<(), Refusal> {
    let added = add_to(ctx, name, items, Some(number(grown)?))?.ok_or_else(not_found)?;
    match added.refused {
        Some(refusal) if !ctx.must_obey() => return Err(refusal.into()),
        // A refused item is part of the effect, and no error: a replica would log that as critical.
        _ => ctx.reply_ok(),
    }
    Ok(())
}

/// A missing key is no error: a list may have expired while its primary was down.
fn mark(ctx: &Context, args: &[&Str], change: fn(&mut Filter) -> bool) -> Result<(), Refusal> {
    let changed = ctx.write_key(args[1]).filter_mut()?.is_some_and(change);
    if changed {
        ctx.replicate(c"CG.BF.REPLAY", &args[1..]);
        ctx.announce(args[1], &[]);
    }
    ctx.reply_ok();
    Ok(())
}

fn params(words: &[&Str]) -> Result<Params, Refusal> {
    let [rate, capacity, expansion, key] = words else {
        return Err(malformed());
    };
    let params = Params {
        rate: number(rate)?,
        capacity: number(capacity)?,
        expansion: number(expansion)?,
        key: key.bytes().try_into().map_err(|_| malformed())?,
    };
    Some(params).filter(Params::in_range).ok_or_else(malformed)
}

fn number<T: FromStr>(text: &Str) -> Result<T, Refusal> {
    let number = str::from_utf8(text.bytes())
        .ok()
        .and_then(|text| text.parse().ok());
    number.ok_or_else(malformed)
}

fn malformed() -> Refusal {
    Refusal::new("malformed replay: this command is for replication and the AOF")
}
