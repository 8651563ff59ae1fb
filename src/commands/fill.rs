//! The commands that carry a token: `CG.FILL`, `CG.FILLNULL`, `CG.FAIL`, `CG.RELEASE`, `CG.PASS`
//! and `CG.RENEW`.

use super::args::{self, Options};
use super::inbox::{self, InboxOptions};
use crate::host::{Context, Refusal, Str};
use crate::node::fill;

const FILL_OPTIONS: &[&str] = &[
    "EX", "PX", "JITTER", "TAGS", "AGE", "FENCE", "INBOX", "KEEP",
];

pub fn fill(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, name, token, value, options @ ..] = args else {
        return Err(Refusal::Arity);
    };
    store(ctx, name, token, Some(value), options)
}

pub fn fill_null(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, name, token, options @ ..] = args else {
        return Err(Refusal::Arity);
    };
    store(ctx, name, token, None, options)
}

fn store(
    ctx: &Context,
    name: &Str,
    token: &Str,
    value: Option<&Str>,
    words: &[&Str],
) -> Result<(), Refusal> {
    let mut given = InboxOptions::default();
    let options = Options::new(words, FILL_OPTIONS)
        .write_options(|option, words| given.parse(option, words.value(option)?))?;
    let Some(recipient) = given.recipient(ctx)? else {
        return reply(ctx, fill::fill(ctx, name, token.bytes(), value, &options)?);
    };
    if recipient.keep.is_none() {
        return Err(inbox::needs("INBOX", "KEEP").into());
    }
    let kept = fill::fill_and_keep(ctx, name, token.bytes(), (value, &options), recipient)?;
    ctx.reply_array(3);
    ctx.reply_int(kept.accepted.into());
    ctx.reply_int(kept.fresh);
    inbox::reply_epoch(ctx, kept.epoch);
    Ok(())
}

pub fn fail(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    reply(ctx, fill::fail(ctx, args[1], args[2].bytes()))
}

pub fn release(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    reply(ctx, fill::release(ctx, args[1], args[2].bytes()))
}

pub fn pass(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    reply(ctx, fill::pass(ctx, args[1], args[2].bytes()))
}

pub fn renew(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let (name, token, lease) = match args {
        [_, name, token] => (name, token, None),
        [_, name, token, lease] => (name, token, Some(args::millis("lease", lease.bytes(), 1)?)),
        _ => return Err(Refusal::Arity),
    };
    reply(ctx, fill::renew(ctx, name, token.bytes(), lease))
}

fn reply(ctx: &Context, accepted: bool) -> Result<(), Refusal> {
    ctx.reply_int(accepted.into());
    Ok(())
}
