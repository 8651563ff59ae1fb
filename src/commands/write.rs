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
    let known = &[
        "EX", "PX", "JITTER", "NX", "XX", "TAGS", "AGE", "FENCE", "LOADED",
    ];
    let options = Options::new(options, known).write_options(|name, _| {
        let earlier = condition.replace(if name == "NX" {
            Condition::IfAbsent
        } else {
            Condition::IfPresent
        });
        earlier.map_or(Ok(()), |_| Err(args::exclusive("NX", "XX")))
    })?;
    let written = write::set(ctx, name, value, &options, condition);
    ctx.reply_optional(written.then_some(c"OK"), Context::reply_simple);
    Ok(())
}

pub fn set_null(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, name, options @ ..] = args else {
        return Err(Refusal::Arity);
    };
    let known = &["EX", "PX", "JITTER", "TAGS", "AGE", "FENCE", "LOADED"];
    write::set_null(
        ctx,
        name,
        &Options::new(options, known).write_options(|_, _| Ok(()))?,
    )?;
    ctx.reply_ok();
    Ok(())
}

pub fn expire(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, name, options @ ..] = args else {
        return Err(Refusal::Arity);
    };
    let mut expire = ExpireOptions::default();
    let options = Options::new(options, &["EX", "PX", "JITTER", "GT", "FRESH"]).write_options(
        |name, _| {
            match name {
                "GT" => expire.only_later = true,
                _ => expire.only_fresh = true,
            }
            Ok(())
        },
    )?;
    expire.ttl = (options.lifetime.ttl).ok_or_else(|| Refusal::new("CG.EXPIRE needs EX or PX"))?;
    expire.jitter = options.lifetime.jitter;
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
    let (name, kind, expires_at) = match args {
        [_, name, kind] => (name, kind.bytes(), None),
        [_, name, kind, at] => (name, kind.bytes(), Some(args::unix_time(at)?)),
        _ => return Err(Refusal::Arity),
    };
    let marker = match parse_digits(kind) {
        _ if kind.eq_ignore_ascii_case(b"NULL") => Marker::Null,
        Some(id @ ..=MARKER_ID_MAX) => Marker::Loading(id),
        _ => return Err(Error::invalid("marker", kind, "NULL or an id below 2^62").into()),
    };
    write::mark(ctx, name, (marker, expires_at), !ctx.must_obey())?;
    ctx.reply_ok();
    Ok(())
}
