//! Writes without a token: `CG.SET`, `CG.SETNULL`, `CG.EXPIRE`, `CG.DEL` and `CG.MARK`.

use super::args::{self, Options};
use crate::engine::time::parse_digits;
use crate::engine::{Condition, Error, ExpireOptions, MARKER_ID_MAX, Marker};
use crate::host::{Context, Refusal, Str};
use crate::node::write;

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
    let written = write::set(ctx, name, value, lifetime, condition);
    ctx.reply_optional(written.then_some(c"OK"), Context::reply_simple);
    Ok(())
}

pub fn set_null(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, name, options @ ..] = args else {
        return Err(Refusal::Arity);
    };
    write::set_null(ctx, name, args::lifetime(options)?)?;
    ctx.reply_ok();
    Ok(())
}

pub fn expire(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, name, options @ ..] = args else {
        return Err(Refusal::Arity);
    };
    let mut expire = ExpireOptions::default();
    let lifetime =
        Options::new(options, &["EX", "PX", "JITTER", "GT", "FRESH"]).lifetime(|name| {
            match name {
                "GT" => expire.only_later = true,
                _ => expire.only_fresh = true,
            }
            Ok(())
        })?;
    expire.ttl = (lifetime.ttl).ok_or_else(|| Refusal::new("CG.EXPIRE needs EX or PX"))?;
    expire.jitter = lifetime.jitter;
    ctx.reply_int(write::expire(ctx, name, expire).into());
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
    ctx.reply_int(write::delete(ctx, name, soft, hold).into());
    Ok(())
}

/// How a marker reaches replicas and the AOF.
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
    write::mark(ctx, name, (marker, expires_at), !ctx.must_obey())?;
    ctx.reply_ok();
    Ok(())
}
