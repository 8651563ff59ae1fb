//! `CG.POLL` and `CG.CANCEL`, and the options of other commands that name an inbox.

use super::args::{self, Options};
use super::read;
use crate::engine::Error;
use crate::engine::inbox::{
    DEFAULT_RENEWAL, Epoch, InboxId, LONGEST_POLL, MAX_INBOX_NAME_BYTES, Mail, NotPrimary, Poll,
    RequestId,
};
use crate::engine::time::{Clock, Ms, parse_digits};
use crate::host::{Context, Refusal, Str};
use crate::node::inbox::{self, Recipient};
use crate::node::{Host, Response};

/// A poll lists no more, even after one reply with both as many answers and as many leases as fit.
const MAX_CANCELLED: usize = 16_384;

/// `INBOX` and `KEEP`, as they were given.
#[derive(Default)]
pub struct InboxOptions<'a> {
    pub name: Option<&'a [u8]>,
    pub keep: Option<Ms>,
}

impl<'a> InboxOptions<'a> {
    pub fn parse(&mut self, option: &str, value: &'a [u8]) -> Result<(), Error> {
        match option {
            "INBOX" => self.name = Some(value),
            _ => self.keep = Some(args::millis(option, value, 1)?),
        }
        Ok(())
    }

    #[inline]
    pub fn recipient(&self, ctx: &Context) -> Result<Option<Recipient>, Error> {
        let Some(name) = self.name else {
            return self.keep.map_or(Ok(None), |_| Err(needs("KEEP", "INBOX")));
        };
        let inbox = id(ctx, name)?;
        if self.keep.is_some() {
            ctx.watch_key_changes();
        }
        let keep = self.keep;
        Ok(Some(Recipient { inbox, keep }))
    }
}

pub fn needs(option: &str, other: &str) -> Error {
    Error(format!("{option} needs {other}"))
}

fn id(ctx: &Context, name: &[u8]) -> Result<InboxId, Error> {
    if name.is_empty() || name.len() > MAX_INBOX_NAME_BYTES {
        let expected = format!("1 to {MAX_INBOX_NAME_BYTES} bytes");
        return Err(Error::invalid("inbox name", name, &expected));
    }
    let user = ctx.connection_user();
    let user = user.ok_or_else(|| Error("an inbox cannot be used in a script".into()))?;
    Ok(ctx.node().inbox_id(user.bytes(), name))
}

pub fn request_number(name: &str, text: &[u8]) -> Result<u64, Error> {
    let number = parse_digits(text).filter(|number| *number <= i64::MAX as u64);
    number.ok_or_else(|| Error::invalid(name, text, "a whole number below 2^63"))
}

pub fn poll(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let inbox = id(ctx, args[1].bytes())?;
    let [_, _, wait, words @ ..] = args else {
        let epoch = ctx.engine().epoch(inbox);
        reply_epoch(ctx, epoch);
        return Ok(());
    };
    let wait = parse_digits(wait.bytes())
        .filter(|wait| *wait <= LONGEST_POLL)
        .ok_or_else(|| {
            let expected = format!("a whole number of milliseconds from 0 to {LONGEST_POLL}");
            Error::invalid("wait", wait.bytes(), &expected)
        })?;
    let (mut renew_for, mut cancel) = (DEFAULT_RENEWAL, Vec::new());
    let mut words = Options::new(words, &["RENEW", "CANCEL"]);
    while let Some(name) = words.next()? {
        match name {
            "RENEW" => renew_for = args::millis(name, words.value(name)?, 0)?,
            _ => cancel = cancelled(&mut words)?,
        }
    }
    let poll = Poll {
        inbox,
        connection: ctx.client_id(),
        wait,
        renew_for,
        cancel: &cancel,
    };
    inbox::poll(ctx, &poll)
        .map_err(|NotPrimary| Refusal::Message("READONLY a replica has no inboxes".into()))
}

fn cancelled(words: &mut Options) -> Result<Vec<u64>, Error> {
    let numbers = words.rest();
    if numbers.is_empty() || numbers.len() > MAX_CANCELLED {
        return Err(Error(format!("CANCEL takes 1 to {MAX_CANCELLED} requests")));
    }
    let number = |word: &&Str| request_number("request", word.bytes());
    numbers.iter().map(number).collect()
}

pub fn cancel(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let request = RequestId {
        inbox: id(ctx, args[2].bytes())?,
        number: request_number("request", args[3].bytes())?,
    };
    let cancelled = ctx.engine().cancel(ctx.mono(), request);
    ctx.reply_int(cancelled.into());
    Ok(())
}

pub fn reply_epoch(ctx: &Context, epoch: Option<Epoch>) {
    ctx.reply_optional(epoch, Context::reply_int);
}

pub fn reply_mail(ctx: &Context, mail: &Mail) {
    ctx.reply_array(4);
    ctx.reply_int(mail.epoch);
    ctx.reply_array(mail.answers.len());
    for delivery in &mail.answers {
        ctx.reply_array(2);
        reply_numbers(ctx, &delivery.requests);
        read::reply(ctx, Response::of_delivery(ctx.mono(), delivery, mail.epoch));
    }
    ctx.reply_array(mail.changed.len());
    mail.changed.iter().for_each(|name| ctx.reply_bulk(name));
    reply_numbers(ctx, &mail.running);
}

fn reply_numbers(ctx: &Context, numbers: &[u64]) {
    ctx.reply_array(numbers.len());
    numbers.iter().for_each(|number| ctx.reply_int(*number));
}
