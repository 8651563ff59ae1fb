//! Writes without a token: `CG.SET`, `CG.SETNULL`, `CG.EXPIRE`, `CG.DEL` and `CG.MARK`.

use super::args::{self, Options, key_ref};
use super::state::drive;
use super::store;
use crate::engine::time::{Now, parse_digits};
use crate::engine::{Condition, Engine, Error, KeyRef, MARKER_ID_MAX, Seen, Write};
use crate::host::{Context, Marker, Refusal, Str, null_markers};

pub fn set(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, name, value, options @ ..] = args else {
        return Err(Refusal::Arity);
    };
    let mut condition = None;
    let lifetime = Options::new(options, &["EX", "PX", "JITTER", "NX", "XX"]).lifetime(|name| {
        let earlier = condition.replace(if name == "NX" {
            Condition::IfAbsent
        } else {
            Condition::IfPresent
        });
        earlier.map_or(Ok(()), |_| Err(args::exclusive("NX", "XX")))
    })?;
    let written = write(ctx, name, Some(value), |engine, now, key, seen| {
        Ok(engine.set(now, key, seen, lifetime, condition))
    })?;
    ctx.reply_optional(written.then_some(c"OK"), Context::reply_simple);
    Ok(())
}

pub fn set_null(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, name, options @ ..] = args else {
        return Err(Refusal::Arity);
    };
    let lifetime = args::lifetime(options)?;
    write(ctx, name, None, |engine, now, key, seen| {
        engine.set_null(now, key, seen, lifetime, null_markers(), ctx.memory_full())
    })?;
    ctx.reply_ok();
    Ok(())
}

pub fn expire(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, name, options @ ..] = args else {
        return Err(Refusal::Arity);
    };
    let mut only_later = false;
    let lifetime = Options::new(options, &["EX", "PX", "JITTER", "GT"]).lifetime(|_| {
        only_later = true;
        Ok(())
    })?;
    if lifetime.ttl.is_none() {
        return Err(Refusal::new("CG.EXPIRE needs EX or PX"));
    }
    let written = write(ctx, name, None, |engine, now, key, seen| {
        Ok(engine.set_expiry(now, key, seen, lifetime, only_later))
    })?;
    ctx.reply_int(written.into());
    Ok(())
}

pub fn del(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, name, options @ ..] = args else {
        return Err(Refusal::Arity);
    };
    let (mut options, mut soft, mut hold) = (Options::new(options, &["SOFT", "HOLD"]), false, 0);
    while let Some(name) = options.next()? {
        match name {
            "SOFT" => soft = true,
            _ => hold = args::millis(name, options.value(name)?, 0)?,
        }
    }
    let mut existed = false;
    write(ctx, name, None, |engine, now, key, seen| {
        existed = seen != Seen::Missing;
        Ok(engine.invalidate(now, key, seen, soft, hold))
    })?;
    ctx.reply_int(existed.into());
    Ok(())
}

/// How a marker reaches replicas and the AOF. It obeys no local limit, so that a replica takes
/// whatever its primary has.
pub fn mark(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let number = |name, text: &Str, max: u64, expected| {
        parse_digits(text.bytes())
            .filter(|n| *n <= max)
            .ok_or_else(|| Error::invalid(name, text.bytes(), expected))
    };
    let (name, kind, expires_at) = match args {
        [_, name, kind] => (name, kind, None),
        [_, name, kind, at] => (
            name,
            kind,
            Some(number(
                "expiry time",
                at,
                i64::MAX as u64,
                "Unix milliseconds",
            )?),
        ),
        _ => return Err(Refusal::Arity),
    };
    let marker = match kind.bytes().eq_ignore_ascii_case(b"NULL") {
        true => Marker::Null,
        false => Marker::Loading(number(
            "marker",
            kind,
            MARKER_ID_MAX,
            "NULL or an id below 2^62",
        )?),
    };
    drive(ctx, |engine| engine.key_changed(key_ref(ctx, name)));
    store::mark(ctx, ctx.write_key(name), name, marker, expires_at);
    ctx.reply_ok();
    Ok(())
}

/// Makes the write that `decide` asks for. True if there was one.
fn write(
    ctx: &Context,
    name: &Str,
    value: Option<&Str>,
    decide: impl FnOnce(&mut Engine, Now, KeyRef, Seen) -> Result<Option<Write>, Error>,
) -> Result<bool, Error> {
    let key = ctx.write_key(name);
    let write = drive(ctx, |engine| {
        decide(engine, ctx.now(), key_ref(ctx, name), key.seen_unread())
    })?;
    Ok(write
        .map(|write| store::apply(ctx, key, name, write, value))
        .is_some())
}
