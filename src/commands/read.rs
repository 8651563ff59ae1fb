//! `CG.GET`, `CG.MGET`, `CG.READ` and `CG.PEEK`, and the replies to reads.

use super::args::{self, Options};
use super::inbox::{self, InboxOptions};
use crate::engine::gate::Credentials;
use crate::engine::time::Ms;
use crate::engine::{Answer, Error, ReadOptions, Token};
use crate::host::{Context, Refusal, Str};
use crate::node::read::{self, Form, Request, WrongType};
use crate::node::{Content, Response, TagNames};

const GET_OPTIONS: &[&str] = &[
    "INBOX", "REQUEST", "WAIT", "KEEP", "LOAD", "LEASE", "BOUND", "REFRESH", "CALLER", "SIG",
    "WITHIN", "META", "WAITED",
];
const READ_OPTIONS: &[&str] = &["META", "INBOX", "KEEP", "CALLER", "SIG"];

impl From<WrongType> for Refusal {
    fn from(_: WrongType) -> Self {
        Self::WrongType
    }
}

#[inline(always)]
pub fn get(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    match args {
        [_, name] => read::get(ctx, name, &Request::default(), &ReadOptions::default())?,
        [_, name, words @ ..] => get_with_options(ctx, name, words)?,
        _ => return Err(Refusal::Arity),
    };
    Ok(())
}

#[inline(never)]
fn get_with_options(ctx: &Context, name: &Str, words: &[&Str]) -> Result<bool, Refusal> {
    let (mut shared, mut options) = (Shared::default(), ReadOptions::default());
    let (mut number, mut first) = (None, None);
    let mut words = Options::new(words, GET_OPTIONS);
    while let Some(name) = words.next()? {
        match name {
            "REQUEST" => number = Some(inbox::request_number(name, words.value(name)?)?),
            "LOAD" => first = Some(inbox::request_number(name, words.value(name)?)?),
            "WAIT" => options.wait = args::millis(name, words.value(name)?, 0)?,
            "LEASE" => options.lease = Some(args::millis(name, words.value(name)?, 1)?),
            "WAITED" => options.waited = args::millis(name, words.value(name)?, 0)?,
            "BOUND" => options.connection = Some(ctx.client_id()),
            "REFRESH" => options.refresh = true,
            "WITHIN" => options.within = Token::parse(words.value(name)?),
            _ => shared.parse(name, &mut words)?,
        }
    }
    let request = shared.request(ctx)?;
    match (request.form.recipient, number, first) {
        (None, None, None) => {}
        (Some(recipient), Some(number), first) => {
            options = recipient.number(ctx, (number, first), ctx.client_id(), options);
        }
        (Some(_), None, _) => return Err(inbox::needs("INBOX", "REQUEST").into()),
        (None, Some(_), _) => return Err(inbox::needs("REQUEST", "INBOX").into()),
        (None, None, Some(_)) => return Err(inbox::needs("LOAD", "INBOX").into()),
    }
    Ok(read::get(ctx, name, &request, &options)?)
}

/// The options that `CG.GET` and `CG.READ` share.
#[derive(Default)]
struct Shared<'a> {
    credentials: Credentials<'a>,
    meta: bool,
    inbox: InboxOptions<'a>,
}

impl<'a> Shared<'a> {
    #[inline(always)]
    fn parse(&mut self, name: &str, words: &mut Options<'a>) -> Result<(), Error> {
        match name {
            "META" => self.meta = true,
            "CALLER" => self.credentials.caller = Some(args::caller(words.value(name)?)?),
            "SIG" => self.credentials.signature = Some(words.value(name)?),
            _ => self.inbox.parse(name, words.value(name)?)?,
        }
        Ok(())
    }

    #[inline(always)]
    fn request(&self, ctx: &Context) -> Result<Request<'a>, Error> {
        let recipient = self.inbox.recipient(ctx)?;
        let meta = self.meta || recipient.is_some();
        Ok(Request {
            credentials: self.credentials,
            form: Form { meta, recipient },
        })
    }
}

/// A read with no options has code of its own, in which all that they need is left out.
#[inline(always)]
pub fn read(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    match args {
        [_, name] => Ok(read::read(ctx, name, &Request::default())?),
        [_, name, words @ ..] => read_with_options(ctx, name, words),
        _ => Err(Refusal::Arity),
    }
}

#[inline(never)]
fn read_with_options(ctx: &Context, name: &Str, words: &[&Str]) -> Result<(), Refusal> {
    let (mut shared, mut words) = (Shared::default(), Options::new(words, READ_OPTIONS));
    while let Some(name) = words.next()? {
        shared.parse(name, &mut words)?;
    }
    Ok(read::read(ctx, name, &shared.request(ctx)?)?)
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
    ctx.reply_array(response.meta.map_or(3, |meta| meta.inbox.map_or(5, |_| 7)));
    ctx.reply_bulk(response.answer.name());
    ctx.reply_optional(response.value, reply_content);
    match response.answer {
        Answer::Hit
        | Answer::Stale
        | Answer::Null
        | Answer::Ask
        | Answer::Unleased
        | Answer::Queued => ctx.reply_nil(),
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
        if let Some(meta) = meta.inbox {
            inbox::reply_epoch(ctx, meta.epoch);
            ctx.reply_int(meta.placed.into());
        }
    }
}
