//! The host's clients, and what they are told.

use super::Keyspace;
use crate::engine::inbox::{Delivery, Epoch, Mail};
use crate::engine::plain::{PlainCaller, Waiting};
use crate::engine::tags::TagSet;
use crate::engine::time::Ms;
use crate::engine::{Answer, Woken};
use crate::node::tags::Unconfirmed;

/// Tells one parked client from another.
pub type ClientId = usize;

#[derive(Clone, Copy)]
pub enum TagNames<'a> {
    Stored(&'a TagSet),
    Listed(&'a [Box<[u8]>]),
}

/// What `META` adds to a reply.
#[derive(Clone, Copy)]
pub struct Meta<'a> {
    /// For how long the value or null may be used without asking again. [`Ms::MAX`] is no end.
    pub fresh: Ms,
    pub tags: TagNames<'a>,
    pub inbox: Option<InboxMeta>,
}

/// What `INBOX` adds to that.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct InboxMeta {
    pub epoch: Option<Epoch>,
    /// The reply has a token that took a place of its own.
    pub placed: bool,
}

/// A value to send.
pub enum Content<'a, S: ?Sized> {
    Bytes(&'a [u8]),
    /// A string of the host's, which it may be able to send without a copy.
    Shared(&'a S),
}

/// The reply to a read.
pub struct Response<'a, S: ?Sized> {
    pub answer: Answer,
    pub value: Option<Content<'a, S>>,
    pub meta: Option<Meta<'a>>,
}

impl<'a, S: ?Sized> Response<'a, S> {
    pub fn of_waiter(now: Ms, woken: &'a Woken, meta: bool) -> Self {
        let row = woken.row.as_deref();
        let fresh = match row.map_or(0, |row| row.fresh_until) {
            Ms::MAX => Ms::MAX,
            until => until.saturating_sub(now),
        };
        let tags = TagNames::Listed(row.map_or(&[], |row| &row.tags));
        Self {
            answer: woken.answer,
            value: row.and_then(|row| row.value.as_deref().map(Content::Bytes)),
            meta: meta.then_some(Meta {
                fresh,
                tags,
                inbox: None,
            }),
        }
    }

    /// The reply to requests that have waited in an inbox.
    pub fn of_delivery(now: Ms, delivery: &'a Delivery, epoch: Epoch) -> Self {
        let mut response = Self::of_waiter(now, &delivery.woken, true);
        if let Some(meta) = &mut response.meta {
            meta.inbox = Some(InboxMeta {
                epoch: Some(epoch),
                placed: delivery.placed,
            });
            // The key may have changed since the fill, so no copy of it can be kept.
            if delivery.wants_copy {
                meta.fresh = 0;
            }
        }
        response
    }
}

/// The reply to a plain `GET`.
pub enum PlainReply<'a, S: ?Sized> {
    Value(Content<'a, S>),
    Nil,
    /// An error: there is no place, and may be one after this long.
    Shed(Ms),
}

impl<'a, S: ?Sized> PlainReply<'a, S> {
    /// `value` is the key's or, for a null, the placeholder.
    pub fn new(answer: Answer, value: Option<Content<'a, S>>) -> Self {
        match (answer, value) {
            (Answer::Hit | Answer::Stale | Answer::Null, Some(value)) => Self::Value(value),
            (Answer::Failed(ms), _) => Self::Shed(ms),
            _ => Self::Nil,
        }
    }

    pub fn of_waiter(woken: &'a Woken) -> Self {
        Self::new(woken.answer, Response::of_waiter(0, woken, false).value)
    }
}

pub trait Clients: Keyspace {
    /// The handle for a parked client.
    type Client;

    fn reply(&self, response: Response<Self::Str>);
    /// The reply to a hit of `CG.READ` or of a plain `GET`: the value alone.
    fn reply_value(&self, value: Content<Self::Str>);
    fn reply_plain(&self, reply: PlainReply<Self::Str>);
    fn reply_mail(&self, mail: &Mail);
    fn reply_invalidated(&self, result: Result<(), Unconfirmed>);

    fn may_block(&self) -> bool;
    /// Blocks the calling client in place of a reply.
    fn park(&self) -> (ClientId, Self::Client);
    fn wake(&self, client: Self::Client, woken: Woken, meta: bool);
    fn wake_plain(&self, client: Self::Client, woken: Woken);
    fn wake_poll(&self, client: Self::Client, mail: Mail);
    fn wake_invalidated(&self, client: Self::Client, result: Result<(), Unconfirmed>);

    fn plain_caller(&self) -> PlainCaller;
    /// Those of these connections that have sent more commands behind the one that waits.
    fn senders(&self, waiting: Vec<Waiting>) -> Vec<Waiting>;
}
