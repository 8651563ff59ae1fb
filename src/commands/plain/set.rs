//! The commands that stand for `SET`, `SETEX` and `PSETEX`.
//!
//! Each has the server's own command do the write, so that replies, errors and events are its own.
//! A form that is not understood here is run as it came.

use std::ffi::CStr;

use crate::commands::args::Options;
use crate::engine::plain::{PlainSet, PlainTtl, SetPlan};
use crate::engine::time::Ms;
use crate::host::{Context, OwnedStr, Refusal, Str, word};
use crate::node::plain;

const OPTIONS: &[&str] = &["EX", "PX", "NX", "XX", "GET", "KEEPTTL", "EXAT", "PXAT"];

/// Over three thousand years, as a span or as a time. No sum with jitter can overflow.
const LONGEST: Ms = 100_000_000_000_000;

struct Form<'a> {
    value: &'a Str,
    ttl: PlainTtl,
    nx: bool,
    xx: bool,
    get: bool,
}

impl<'a> Form<'a> {
    fn new(value: &'a Str, ttl: PlainTtl) -> Self {
        let (nx, xx, get) = Default::default();
        Self {
            value,
            ttl,
            nx,
            xx,
            get,
        }
    }
}

fn millis(text: &Str, unit: Ms) -> Option<Ms> {
    let number = Ms::try_from(text.integer()?)
        .ok()
        .filter(|number| *number > 0)?;
    number.checked_mul(unit).filter(|ms| *ms <= LONGEST)
}

fn parse<'a>(value: &'a Str, words: &'a [&Str]) -> Option<Form<'a>> {
    let (mut form, mut words) = (
        Form::new(value, PlainTtl::None),
        Options::new(words, OPTIONS),
    );
    while let Some(name) = words.next().ok()? {
        let unit = if name.starts_with('E') { 1000 } else { 1 };
        match name {
            "NX" => form.nx = true,
            "XX" => form.xx = true,
            "GET" => form.get = true,
            _ if form.ttl != PlainTtl::None => return None,
            "KEEPTTL" => form.ttl = PlainTtl::Kept,
            "EX" | "PX" => form.ttl = PlainTtl::For(millis(words.word()?, unit)?),
            _ => form.ttl = PlainTtl::Until(millis(words.word()?, unit)?),
        }
    }
    (!(form.nx && form.xx)).then_some(form)
}

pub fn set(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    run(ctx, c"set", &args[1..], parse(args[2], &args[3..]))
}

pub fn setex(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let form = millis(args[2], 1000).map(|ms| Form::new(args[3], PlainTtl::For(ms)));
    run(ctx, c"setex", &args[1..], form)
}

pub fn psetex(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let form = millis(args[2], 1).map(|ms| Form::new(args[3], PlainTtl::For(ms)));
    run(ctx, c"psetex", &args[1..], form)
}

fn run(ctx: &Context, command: &CStr, args: &[&Str], form: Option<Form>) -> Result<(), Refusal> {
    ctx.check_original(&command.to_string_lossy(), args)?;
    let Some(form) = form else {
        ctx.run_and_reply(command, args);
        return Ok(());
    };
    let set = PlainSet {
        connection: ctx.client_id(),
        value: form.value.bytes(),
        ttl: form.ttl,
        if_absent: form.nx,
        is_update: form.xx || form.get,
    };
    let SetPlan::Run { ttl, if_absent } = plain::plan_set(ctx, args[0], set) else {
        ctx.reply_ok();
        return Ok(());
    };
    let (ttl_word, number) = match ttl {
        PlainTtl::None => (None, None),
        PlainTtl::For(ms) => (Some(word!(ctx, "PX")), Some(OwnedStr::number(ms))),
        PlainTtl::Until(at) => (Some(word!(ctx, "PXAT")), Some(OwnedStr::number(at))),
        PlainTtl::Kept => (Some(word!(ctx, "KEEPTTL")), None),
    };
    let words = [
        Some(args[0]),
        Some(form.value),
        ttl_word,
        number.as_deref(),
        if_absent.then(|| word!(ctx, "NX")),
        form.xx.then(|| word!(ctx, "XX")),
        form.get.then(|| word!(ctx, "GET")),
    ];
    ctx.run_and_reply(c"set", &words.into_iter().flatten().collect::<Vec<_>>());
    Ok(())
}
