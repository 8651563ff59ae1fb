//! `CG.GET`, `CG.READ` and `CG.PEEK`.

use super::inbox::Recipient;
use super::tags::resolve;
use super::waiters::{self, Wait};
use super::{Content, Host, Meta, OpenKey, Response, Stored, TagNames, key_ref};
use crate::engine::gate::{Credentials, ListEntry, Reader};
use crate::engine::tags::Validity;
use crate::engine::time::Ms;
use crate::engine::{Answer, KeyRef, KeyState, Outcome, ReadOptions, Rejection, Write, quote};
use crate::filter::Membership;

/// The key holds neither a value nor a marker. Nothing has been replied.
#[derive(Debug, PartialEq, Eq)]
pub struct WrongType;

/// What a read says beside its key and the options for a lease.
#[derive(Debug, Clone, Copy, Default)]
pub struct Request<'a> {
    pub credentials: Credentials<'a>,
    pub form: Form,
}

/// Which form the reply is to have.
#[derive(Debug, Clone, Copy, Default)]
pub struct Form {
    pub meta: bool,
    /// It comes with `meta`.
    pub recipient: Option<Recipient>,
}

/// `CG.GET`. True if the reader got a lease.
///
/// A hit allocates nothing, and all that is not a plain hit happens out of line.
#[inline(always)]
pub fn get<H: Host>(
    host: &H,
    name: &H::Str,
    request: &Request,
    options: &ReadOptions,
) -> Result<bool, WrongType> {
    let Some(mut reader) = check(host, name, request) else {
        return Ok(false);
    };
    let key = host.read_key(name);
    let stored = key.stored();
    if !options.refresh && is_quick_hit::<false, H>(host, &mut reader, &stored) {
        let expires_at = stored.state.expires_at();
        reply(
            host,
            &reader,
            (Answer::Hit, &stored),
            expires_at,
            request.form,
        );
        return Ok(false);
    }
    get_slowly(host, key, name, reader, request.form, options)
}

/// `CG.READ`.
#[inline(always)]
pub fn read<H: Host>(host: &H, name: &H::Str, request: &Request) -> Result<(), WrongType> {
    let Some(mut reader) = check(host, name, request) else {
        return Ok(());
    };
    let key = host.read_key(name);
    let stored = key.stored();
    if is_quick_hit::<true, H>(host, &mut reader, &stored) {
        reply_read_only(host, &reader, (Answer::Hit, &stored), request.form);
        return Ok(());
    }
    read_slowly(host, key, name, reader, request.form)
}

/// `CG.PEEK`. Gives `reply` the value, if there is one.
#[inline(always)]
pub fn peek<H: Host>(
    host: &H,
    name: &H::Str,
    reply: impl FnOnce(Option<Content<H::Str>>),
) -> Result<(), WrongType> {
    let key = host.read_key(name);
    let stored = resolve(host, name, key.stored());
    if let KeyState::Other { .. } = stored.state {
        return Err(WrongType);
    }
    reply(stored.content());
    Ok(())
}

/// What a key holds for its readers and their loads: as [`resolve`], but a policy's `ABSENT` is a
/// null, and some nulls are missing.
#[inline(always)]
pub(super) fn resolve_for_reader<'a, H: Host>(
    host: &H,
    name: &H::Str,
    stored: Stored<'a, H::Str>,
) -> Stored<'a, H::Str> {
    let stored = resolve(host, name, stored);
    let engine = &host.node().engine;
    let null = match stored.state {
        KeyState::Value { bytes, expires_at }
            if engine.placeholder(name.as_ref()) == Some(bytes) =>
        {
            (host.mono(), expires_at)
        }
        KeyState::Null {
            stored_at,
            expires_at,
        } => (stored_at, expires_at),
        _ => return stored,
    };
    match engine.null_state(host.now(), key_ref(host, name), null) {
        KeyState::Missing => Stored::untagged(KeyState::Missing),
        state => Stored { state, ..stored },
    }
}

#[inline(always)]
pub(super) fn is_quick_hit<const READ_ONLY: bool, H: Host>(
    host: &H,
    reader: &mut Reader,
    stored: &Stored<H::Str>,
) -> bool {
    let KeyState::Value { bytes, expires_at } = stored.state else {
        return false;
    };
    (stored.tags).is_none_or(|tags| tags.validity() == Validity::Valid)
        && (host.node().engine).quick_hit::<READ_ONLY>(host, reader, (bytes, expires_at))
}

/// `None` if the reader has been rejected, and told so.
#[inline(always)]
fn check<'a, H: Host>(host: &H, name: &'a H::Str, request: &Request<'a>) -> Option<Reader<'a>> {
    let checked = (host.node().engine).check_reader(host, key_ref(host, name), request.credentials);
    checked
        .inspect_err(|why| reject(host, name, *why, request.form))
        .ok()
}

#[inline(never)]
fn get_slowly<H: Host>(
    host: &H,
    key: H::Key<'_>,
    name: &H::Str,
    mut reader: Reader,
    form: Form,
    options: &ReadOptions,
) -> Result<bool, WrongType> {
    let stored = resolve_for_reader(host, name, key.stored());
    let (leased, write) = if let Some(miss) = stored.state.as_miss() {
        drop(key);
        if let Err(why) = consult_list(host, &mut reader, false) {
            reject(host, name, why, form);
            return Ok(false);
        }
        let may_wait = options.wait > 0 && (options.request.is_some() || host.may_block());
        let options = ReadOptions {
            wait: if may_wait { options.wait } else { 0 },
            ..*options
        };
        decide(host, &mut reader, &Stored::untagged(miss), form, &options)
    } else if let KeyState::Other { .. } = stored.state {
        return Err(WrongType);
    } else {
        let decided = decide(host, &mut reader, &stored, form, options);
        drop(key);
        decided
    };
    if let Some(write) = write {
        host.apply(host.write_key(name), name, write, None);
    }
    Ok(leased)
}

/// Replies or parks the client. Gives whether it got a lease, and the write that is still to make.
fn decide<H: Host>(
    host: &H,
    reader: &mut Reader,
    stored: &Stored<H::Str>,
    form: Form,
    options: &ReadOptions,
) -> (bool, Option<Write>) {
    let decision = host
        .engine()
        .read(host.now(), reader, stored.state, options);
    match decision.outcome {
        Outcome::Answer(answer) => {
            let expires_at = match decision.write {
                Some(Write::Expiry { expires_at }) => expires_at,
                _ => stored.state.expires_at(),
            };
            reply(host, reader, (answer, stored), expires_at, form);
            (answer.has_token(), decision.write)
        }
        Outcome::Parked(_) if options.request.is_some() => {
            reply(host, reader, (Answer::Queued, stored), None, form);
            (false, decision.write)
        }
        Outcome::Parked(waiter) => {
            waiters::park(host, waiter, Wait::Read { meta: form.meta });
            (false, decision.write)
        }
    }
}

#[inline(never)]
fn read_slowly<H: Host>(
    host: &H,
    key: H::Key<'_>,
    name: &H::Str,
    mut reader: Reader,
    form: Form,
) -> Result<(), WrongType> {
    let answer = |reader: &Reader, stored: &Stored<H::Str>| {
        let answer = host.engine().read_only(host.now(), reader, stored.state);
        reply_read_only(host, reader, (answer, stored), form);
    };
    let stored = resolve_for_reader(host, name, key.stored());
    if let Some(miss) = stored.state.as_miss() {
        drop(key);
        match consult_list(host, &mut reader, true) {
            Ok(()) => answer(&reader, &Stored::untagged(miss)),
            Err(why) => reject(host, name, why, form),
        }
    } else if let KeyState::Other { .. } = stored.state {
        return Err(WrongType);
    } else {
        answer(&reader, &stored);
    }
    Ok(())
}

/// Asks the policy's list, if it has one, about a miss. When in doubt the read goes on.
pub(super) fn consult_list(
    host: &impl Host,
    reader: &mut Reader,
    read_only: bool,
) -> Result<(), Rejection> {
    let Some(ListEntry { list, id }) = host.engine().list_entry_for(reader) else {
        return Ok(());
    };
    let membership = match id {
        Some(id) => match host.look_up_id(&list, id) {
            Membership::Absent if host.engine().is_list_behind(host.mono(), reader) => {
                Membership::Unknown("the follower that keeps it is more than 10 s behind")
            }
            membership => membership,
        },
        None => Membership::Unknown("a key lacks its IDFIELD"),
    };
    match membership {
        Membership::Present => Ok(()),
        Membership::Absent => host.engine().list_denies(host.mono(), reader, read_only),
        Membership::Unknown(why) => {
            // A `CG.READ` says `ask`, and leaves the counting to the `CG.GET` that follows.
            if !read_only && host.engine().list_unusable(host.mono(), reader) {
                host.warn(&format!(
                    "misses pass allow-list {} unchecked: {why}",
                    quote(&list)
                ));
            }
            Ok(())
        }
    }
}

#[inline(always)]
fn reply_read_only<H: Host>(
    host: &H,
    reader: &Reader,
    (answer, stored): (Answer, &Stored<H::Str>),
    form: Form,
) {
    match (answer, stored.content()) {
        (Answer::Hit, Some(value)) if !form.meta => host.reply_value(value),
        _ => reply(
            host,
            reader,
            (answer, stored),
            stored.state.expires_at(),
            form,
        ),
    }
}

#[inline(always)]
fn reply<H: Host>(
    host: &H,
    reader: &Reader,
    (answer, stored): (Answer, &Stored<H::Str>),
    expires_at: Option<Ms>,
    form: Form,
) {
    let meta = form.meta.then(|| {
        let fresh = (host.node().engine).fresh_for(host.now(), reader, answer, expires_at);
        let tags = stored.tags.map_or(TagNames::Listed(&[]), TagNames::Stored);
        meta(host, reader.key, (answer, fresh, tags), form)
    });
    host.reply(Response {
        answer,
        value: stored.content(),
        meta,
    });
}

#[inline(never)]
fn reject<H: Host>(host: &H, name: &H::Str, why: Rejection, form: Form) {
    let (key, answer) = (key_ref(host, name), Answer::Reject(why));
    host.reply(Response {
        answer,
        value: None,
        meta: (form.meta).then(|| meta(host, key, (answer, 0, TagNames::Listed(&[])), form)),
    });
}

#[inline(always)]
fn meta<'a>(
    host: &impl Host,
    key: KeyRef,
    (answer, fresh, tags): (Answer, Ms, TagNames<'a>),
    form: Form,
) -> Meta<'a> {
    let addressed = (form.recipient).map(|recipient| recipient.meta(host, key, answer, fresh));
    Meta {
        fresh: addressed.map_or(fresh, |(fresh, _)| fresh),
        tags,
        inbox: addressed.map(|(_, inbox)| inbox),
    }
}
