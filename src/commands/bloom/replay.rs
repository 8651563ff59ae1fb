//! `CG.BF.REPLAY`: a write with the values that the primary chose. AOFs hold it: keep old forms.
//!
//! ```text
//! CG.BF.REPLAY key RESERVE rate capacity expansion hash-key
//! CG.BF.REPLAY key BEGIN token [rate capacity expansion hash-key]
//! CG.BF.REPLAY key ADD bytes item...
//! CG.BF.REPLAY key BULKADD bytes blob
//! ```
//!
//! `bytes` is how much the filter grew by. Held to that, a replica with more room refuses the item
//! that its primary refused, and its list stops rejecting too.

use std::num::NonZeroU64;
use std::str::FromStr;

use super::add::{Items, add_to, reserve_with};
use super::build::{begin_with, parse_token, show_token};
use super::not_found;
use crate::filter::{Kind, Params};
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
        Kind::Bitmap => send(ctx, &head, &[]),
    }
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
    let token = |text| parse_token(text).ok_or_else(malformed);
    let (grown, items) = match (args[2].bytes(), &args[3..]) {
        (b"RESERVE", rest) => return reserve_with(ctx, name, params(rest)?),
        (b"BEGIN", [text]) => return begin_with(ctx, name, Kind::Bitmap, token(text)?),
        (b"BEGIN", [text, rest @ ..]) => {
            return begin_with(ctx, name, Kind::Bloom(params(rest)?), token(text)?);
        }
        (b"ADD", [grown, items @ ..]) => (grown, Items::Separate(items)),
        (b"BULKADD", [grown, blob]) => (grown, Items::joined(blob)?),
        _ => return Err(malformed()),
    };
    // A refused item is part of the effect, and no error: a replica would log that as critical.
    add_to(ctx, name, &items, Some(number(grown)?))?.ok_or_else(not_found)?;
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
