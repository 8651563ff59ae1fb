//! The commands that carry a token: `CG.FILL`, `CG.FILLNULL`, `CG.FAIL` and `CG.RENEW`.

use super::args::{self, key_ref};
use super::state::drive;
use super::{gate, store};
use crate::engine::time::Now;
use crate::engine::{Engine, Error, Fill, KeyRef, Loaded, Receipt, Seen};
use crate::host::{Context, Refusal, Str, null_markers};

pub fn fill(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, name, token, value, options @ ..] = args else {
        return Err(Refusal::Arity);
    };
    land(ctx, name, token, Some(value), options)
}

pub fn fill_null(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, name, token, options @ ..] = args else {
        return Err(Refusal::Arity);
    };
    land(ctx, name, token, None, options)
}

fn land(
    ctx: &Context,
    name: &Str,
    token: &Str,
    value: Option<&Str>,
    options: &[&Str],
) -> Result<(), Refusal> {
    let fill = Fill {
        lifetime: args::lifetime(options)?,
        token: token.bytes(),
        loaded: value.map_or_else(
            || Loaded::Null {
                null_markers: null_markers(),
            },
            |value| Loaded::Value(value.bytes()),
        ),
        memory_full: ctx.memory_full(),
    };
    redeem(ctx, name, value, |engine, now, key, seen| {
        engine.fill(now, key, seen, &fill)
    })
}

pub fn fail(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, name, token] = args else {
        return Err(Refusal::Arity);
    };
    redeem(ctx, name, None, |engine, now, key, seen| {
        Ok(engine.fail(now, key, seen, token.bytes()))
    })
}

pub fn renew(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let (name, token, lease) = match args {
        [_, name, token] => (name, token, None),
        [_, name, token, lease] => (name, token, Some(args::millis("lease", lease.bytes(), 1)?)),
        _ => return Err(Refusal::Arity),
    };
    redeem(ctx, name, None, |engine, now, key, seen| {
        Ok(engine.renew(now, key, seen, token.bytes(), lease))
    })
}

fn redeem(
    ctx: &Context,
    name: &Str,
    value: Option<&Str>,
    call: impl FnOnce(&mut Engine, Now, KeyRef, Seen) -> Result<Receipt, Error>,
) -> Result<(), Refusal> {
    let key = ctx.write_key(name);
    let receipt = drive(ctx, |engine| {
        call(engine, ctx.now(), key_ref(ctx, name), key.seen())
    })?;
    match receipt.write {
        Some(write) => store::apply(ctx, key, name, write, value),
        None => drop(key),
    }
    if receipt.heal {
        gate::heal_list(ctx, name.bytes());
    }
    ctx.reply_int(receipt.accepted.into());
    Ok(())
}
