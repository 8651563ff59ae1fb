//! `CG.GET`, `CG.MGET` and `CG.PEEK`.

use super::args::{self, Options, key_ref};
use super::state::{drive, engine, state};
use super::{gate, store};
use crate::engine::gate::{Credentials, Pass};
use crate::engine::{Answer, Error, Outcome, Seen, Terms};
use crate::host::{Context, OpenKey, Refusal, Str};

#[inline(always)]
pub fn get(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, name, options @ ..] = args else {
        return Err(Refusal::Arity);
    };
    let (mut terms, mut credentials) = Default::default();
    if !options.is_empty() {
        parse_options(ctx, options, &mut terms, &mut credentials)?;
    }
    read(ctx, name, &terms, credentials)
}

fn parse_options<'a>(
    ctx: &Context,
    options: &'a [&Str],
    terms: &mut Terms,
    credentials: &mut Credentials<'a>,
) -> Result<(), Error> {
    let mut options = Options::new(
        options,
        &["WAIT", "LEASE", "BOUND", "REFRESH", "CALLER", "SIG"],
    );
    while let Some(name) = options.next()? {
        match name {
            "WAIT" => terms.wait = args::millis(name, options.value(name)?, 0)?,
            "LEASE" => terms.lease = Some(args::millis(name, options.value(name)?, 1)?),
            "BOUND" => terms.connection = Some(ctx.client_id()),
            "REFRESH" => terms.refresh = true,
            "CALLER" => credentials.caller = Some(args::caller(options.value(name)?)?),
            _ => credentials.signature = Some(options.value(name)?),
        }
    }
    Ok(())
}

pub fn mget(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    ctx.reply_array(args.len() - 1);
    for name in &args[1..] {
        if let Err(refusal) = read(ctx, name, &Terms::default(), Credentials::default()) {
            ctx.reply_refusal(&refusal);
        }
    }
    Ok(())
}

pub fn peek(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    match ctx.read_key(args[1]).seen() {
        Seen::Value { bytes, .. } => ctx.reply_bulk(bytes),
        Seen::Other { .. } => return Err(Refusal::WrongType),
        _ => ctx.reply_nil(),
    }
    Ok(())
}

/// The hit path. It allocates nothing, and all that is not a plain hit happens out of line.
#[inline(always)]
fn read(ctx: &Context, name: &Str, terms: &Terms, credentials: Credentials) -> Result<(), Refusal> {
    let screened = engine(ctx).screen(ctx, key_ref(ctx, name), credentials);
    let pass = match screened {
        Ok(pass) => pass,
        Err(rejection) => {
            reply(ctx, rejection, None);
            return Ok(());
        }
    };
    let key = ctx.read_key(name);
    if let Seen::Value { bytes, expires_at } = key.seen()
        && engine(ctx).quick_hit(ctx, &pass, expires_at, terms)
    {
        reply_triple(ctx, "hit", Some(bytes), None);
        return Ok(());
    }
    read_slowly(ctx, key, name, pass, *terms)
}

#[inline(never)]
fn read_slowly(
    ctx: &Context,
    key: OpenKey,
    name: &Str,
    mut pass: Pass,
    mut terms: Terms,
) -> Result<(), Refusal> {
    let seen = key.seen();
    if let Seen::Other { .. } = seen {
        return Err(Refusal::WrongType);
    }
    if seen.is_miss() {
        if let Err(rejection) = gate::consult_list(ctx, &mut pass) {
            reply(ctx, rejection, None);
            return Ok(());
        }
        if terms.wait > 0 && !ctx.may_block() {
            terms.wait = 0;
        }
    }
    let decision = drive(ctx, |engine| engine.read(ctx.now(), &pass, seen, &terms));
    match decision.outcome {
        Outcome::Answer(answer) => reply(ctx, answer, seen.value()),
        Outcome::Parked(waiter) => state(ctx).waker.park(ctx, waiter),
    }
    if let Some(write) = decision.write {
        drop(key);
        store::apply(ctx, ctx.write_key(name), name, write, None);
    }
    Ok(())
}

/// `value` is what the key holds, or what was filled.
pub fn reply(ctx: &Context, answer: Answer, value: Option<&[u8]>) {
    let status = answer.status().name();
    match answer {
        Answer::Hit | Answer::Stale | Answer::Null => reply_triple(ctx, status, value, None),
        Answer::Refresh(token) | Answer::Load(token) => {
            reply_triple(ctx, status, value, Some(&token.text()))
        }
        Answer::Busy(ms) | Answer::Failed(ms) => {
            reply_triple(
                ctx,
                status,
                None,
                Some(itoa::Buffer::new().format(ms).as_bytes()),
            );
        }
        Answer::Reject(why) => reply_triple(ctx, status, None, Some(why.name().as_bytes())),
    }
}

#[inline(always)]
fn reply_triple(ctx: &Context, status: &str, value: Option<&[u8]>, detail: Option<&[u8]>) {
    ctx.reply_array(3);
    ctx.reply_bulk(status);
    ctx.reply_optional(value, Context::reply_bulk);
    ctx.reply_optional(detail, Context::reply_bulk);
}
