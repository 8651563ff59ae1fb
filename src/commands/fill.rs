//! The commands that carry a token: `CG.FILL`, `CG.FILLNULL`, `CG.FAIL`, `CG.RELEASE`, `CG.PASS`
//! and `CG.RENEW`.

use super::args;
use crate::host::{Context, Refusal, Str};
use crate::node::fill;

pub fn fill(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, name, token, value, options @ ..] = args else {
        return Err(Refusal::Arity);
    };
    let options = args::fill_options(options)?;
    reply(
        ctx,
        fill::fill(ctx, name, token.bytes(), Some(value), &options)?,
    )
}

pub fn fill_null(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, name, token, options @ ..] = args else {
        return Err(Refusal::Arity);
    };
    let options = args::fill_options(options)?;
    reply(ctx, fill::fill(ctx, name, token.bytes(), None, &options)?)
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
