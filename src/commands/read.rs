//! `CG.GET`, `CG.MGET`, `CG.READ` and `CG.PEEK`, and the replies to reads.

use super::args::{self, Options};
use crate::engine::time::Ms;
use crate::engine::{Answer, Error, ReadOptions, Token};
use crate::host::{Context, Refusal, Str};
use crate::node::read::{self, Request, WrongType};
use crate::node::{Content, Response, TagNames};

const GET_OPTIONS: &[&str] = &[
    "WAIT", "LEASE", "BOUND", "REFRESH", "CALLER", "SIG", "WITHIN", "META", "WAITED",
];
const READ_OPTIONS: &[&str] = &["META", "CALLER", "SIG"];

impl From<WrongType> for Refusal {
    fn from(_: WrongType) -> Self {
        Self::WrongType
    }
}

#[inline(always)]
pub fn get(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, name, words @ ..] = args else {
        return Err(Refusal::Arity);
    };
    let (mut request, mut options) = Default::default();
    if !words.is_empty() {
        parse_get(ctx, words, &mut request, &mut options)?;
    }
    read::get(ctx, name, &request, &options)?;
    Ok(())
}

fn parse_get<'a>(
    ctx: &Context,
    words: &'a [&Str],
    request: &mut Request<'a>,
    options: &mut ReadOptions,
) -> Result<(), Error> {
    let mut words = Options::new(words, GET_OPTIONS);
    while let Some(name) = words.next()? {
        match name {
            "WAIT" => options.wait = args::millis(name, words.value(name)?, 0)?,
            "LEASE" => options.lease = Some(args::millis(name, words.value(name)?, 1)?),
            "WAITED" => options.waited = args::millis(name, words.value(name)?, 0)?,
            "BOUND" => options.connection = Some(ctx.client_id()),
            "REFRESH" => options.refresh = true,
            "WITHIN" => options.within = Token::parse(words.value(name)?),
            _ => parse_shared(name, &mut words, request)?,
        }
    }
    Ok(())
}

/// One of the options that `CG.GET` and `CG.READ` share.
#[inline(always)]
fn parse_shared<'a>(
    name: &str,
    words: &mut Options<'a>,
    request: &mut Request<'a>,
) -> Result<(), Error> {
    match name {
        "META" => request.meta = true,
        "CALLER" => request.credentials.caller = Some(args::caller(words.value(name)?)?),
        _ => request.credentials.signature = Some(words.value(name)?),
    }
    Ok(())
}

#[inline(always)]
pub fn read(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, name, words @ ..] = args else {
        return Err(Refusal::Arity);
    };
    let mut request = Request::default();
    if !words.is_empty() {
        parse_read(words, &mut request)?;
    }
    Ok(read::read(ctx, name, &request)?)
}

fn parse_read<'a>(words: &'a [&Str], request: &mut Request<'a>) -> Result<(), Error> {
    let mut words = Options::new(words, READ_OPTIONS);
    while let Some(name) = words.next()? {
        parse_shared(name, &mut words, request)?;
    }
    Ok(())
}

pub fn mget(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    ctx.reply_array(args.len() - 1);
    let mut options = ReadOptions::default();
    for name in &args[1..] {
        match read::get(ctx, name, &Request::default(), &options) {
            Ok(leased) => options.leases_taken += u64::from(leased),
            Err(error) => ctx.reply_refusal(&error.into()),
        }
    }
    Ok(())
}

pub fn peek(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    Ok(read::peek(ctx, args[1], |value| {
        ctx.reply_optional(value, reply_content)
    })?)
}

#[inline(always)]
pub fn reply_content(ctx: &Context, value: Content<Str>) {
    match value {
        Content::Bytes(bytes) => ctx.reply_bulk(bytes),
        Content::Shared(string) => ctx.reply_string(string),
    }
}

fn reply_tags<'a>(ctx: &Context, tags: impl ExactSizeIterator<Item = &'a [u8]>) {
    ctx.reply_array(tags.len());
    tags.for_each(|tag| ctx.reply_bulk(tag));
}

#[inline(always)]
pub fn reply(ctx: &Context, response: Response<Str>) {
    ctx.reply_array(if response.meta.is_some() { 5 } else { 3 });
    ctx.reply_bulk(response.answer.name());
    ctx.reply_optional(response.value, reply_content);
    match response.answer {
        Answer::Hit | Answer::Stale | Answer::Null | Answer::Ask | Answer::Unleased => {
            ctx.reply_nil()
        }
        Answer::Refresh(token) | Answer::Load(token) => ctx.reply_bulk(token.text()),
        Answer::Busy(ms) | Answer::Failed(ms) => ctx.reply_bulk(itoa::Buffer::new().format(ms)),
        Answer::Reject(why) => ctx.reply_bulk(why.name()),
    }
    if let Some(meta) = response.meta {
        ctx.reply_signed(match meta.fresh {
            Ms::MAX => -1,
            ms => ms as i64,
        });
        match meta.tags {
            TagNames::Stored(tags) => reply_tags(ctx, tags.names()),
            TagNames::Listed(tags) => reply_tags(ctx, tags.iter().map(|tag| &**tag)),
        }
    }
}
