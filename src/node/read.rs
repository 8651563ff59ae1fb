//! `CG.GET` and `CG.READ`.

use super::{Host, Meta, OpenKey, Response, key_ref};
use crate::engine::gate::{Credentials, ListEntry, Reader};
use crate::engine::time::Ms;
use crate::engine::{Answer, KeyState, Outcome, ReadOptions, Rejection, Write, quote};
use crate::filter::Membership;

/// The key holds neither a value nor a marker. Nothing has been replied.
#[derive(Debug, PartialEq, Eq)]
pub struct WrongType;

/// What a read says beside its key and the options for a lease.
#[derive(Debug, Clone, Copy, Default)]
pub struct Request<'a> {
    pub credentials: Credentials<'a>,
    pub meta: bool,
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
    if let KeyState::Value { bytes, expires_at } = key.state()
        && !options.refresh
        && (host.engine()).quick_hit::<false>(host, &mut reader, expires_at)
    {
        let answer = (Answer::Hit, Some(bytes));
        reply(host, &reader, answer, expires_at, request.meta);
        return Ok(false);
    }
    get_slowly(host, key, name, reader, request.meta, options)
}

/// `CG.READ`.
#[inline(always)]
pub fn read<H: Host>(host: &H, name: &H::Str, request: &Request) -> Result<(), WrongType> {
    let Some(mut reader) = check(host, name, request) else {
        return Ok(());
    };
    let key = host.read_key(name);
    if let KeyState::Value { bytes, expires_at } = key.state()
        && (host.engine()).quick_hit::<true>(host, &mut reader, expires_at)
    {
        if request.meta {
            reply(host, &reader, (Answer::Hit, Some(bytes)), expires_at, true);
        } else {
            host.reply_value(bytes);
        }
        return Ok(());
    }
    read_slowly(host, key, reader, request.meta)
}

/// `None` if the reader has been rejected, and told so.
#[inline(always)]
fn check<'a, H: Host>(host: &H, name: &'a H::Str, request: &Request<'a>) -> Option<Reader<'a>> {
    let checked = (host.engine()).check_reader(host, key_ref(host, name), request.credentials);
    checked
        .inspect_err(|why| reject(host, *why, request.meta))
        .ok()
}

#[inline(never)]
fn get_slowly<H: Host>(
    host: &H,
    key: H::Key<'_>,
    name: &H::Str,
    mut reader: Reader,
    meta: bool,
    options: &ReadOptions,
) -> Result<bool, WrongType> {
    let state = key.state();
    let (leased, write) = if let Some(miss) = state.as_miss() {
        drop(key);
        if let Err(why) = consult_list(host, &mut reader, false) {
            reject(host, why, meta);
            return Ok(false);
        }
        let may_wait = options.wait > 0 && host.may_block();
        let options = ReadOptions {
            wait: if may_wait { options.wait } else { 0 },
            ..*options
        };
        decide(host, &mut reader, miss, meta, &options)
    } else if let KeyState::Other { .. } = state {
        return Err(WrongType);
    } else {
        let decided = decide(host, &mut reader, state, meta, options);
        drop(key);
        decided
    };
    if let Some(write) = write {
        host.apply(host.write_key(name), name, write, None);
    }
    Ok(leased)
}

/// Replies or parks the client. Gives whether it got a lease, and the write that is still to make.
fn decide(
    host: &impl Host,
    reader: &mut Reader,
    state: KeyState,
    meta: bool,
    options: &ReadOptions,
) -> (bool, Option<Write>) {
    let decision = host.engine().read(host.now(), reader, state, options);
    match decision.outcome {
        Outcome::Answer(answer) => {
            let expires_at = match decision.write {
                Some(Write::Expiry { expires_at }) => expires_at,
                _ => state.expires_at(),
            };
            reply(host, reader, (answer, state.value()), expires_at, meta);
            let leased = matches!(answer, Answer::Load(_) | Answer::Refresh(_));
            (leased, decision.write)
        }
        Outcome::Parked(waiter) => {
            let (id, client) = host.park();
            host.node().parked.add(waiter, id, client, meta);
            (false, decision.write)
        }
    }
}

#[inline(never)]
fn read_slowly<H: Host>(
    host: &H,
    key: H::Key<'_>,
    mut reader: Reader,
    meta: bool,
) -> Result<(), WrongType> {
    let answer = |reader: &Reader, state: KeyState| {
        let answer = host.engine().read_only(host.now(), reader, state);
        match (answer, state.value()) {
            (Answer::Hit, Some(value)) if !meta => host.reply_value(value),
            answer => reply(host, reader, answer, state.expires_at(), meta),
        }
    };
    let state = key.state();
    if let Some(miss) = state.as_miss() {
        drop(key);
        match consult_list(host, &mut reader, true) {
            Ok(()) => answer(&reader, miss),
            Err(why) => reject(host, why, meta),
        }
    } else if let KeyState::Other { .. } = state {
        return Err(WrongType);
    } else {
        answer(&reader, state);
    }
    Ok(())
}

/// Asks the policy's list, if it has one, about a miss. When in doubt the read goes on.
fn consult_list(host: &impl Host, reader: &mut Reader, read_only: bool) -> Result<(), Rejection> {
    let Some(ListEntry { list, id }) = host.engine().list_entry_for(reader) else {
        return Ok(());
    };
    let membership = match id {
        Some(id) => host.look_up_id(&list, id),
        None => Membership::Unknown("a key lacks its IDFIELD"),
    };
    match membership {
        Membership::Present => Ok(()),
        Membership::Absent => host.engine().list_denies(host.mono(), reader, read_only),
        Membership::Unknown(why) => {
            // A `CG.READ` says `ask`, and leaves the counting to the `CG.GET` that follows.
            if !read_only && host.engine().list_unusable(host.mono(), reader) {
                host.warn(&format!(
                    "the gate is open: misses pass allow-list {} unchecked: {why}",
                    quote(&list)
                ));
            }
            Ok(())
        }
    }
}

#[inline(always)]
fn reply(
    host: &impl Host,
    reader: &Reader,
    (answer, value): (Answer, Option<&[u8]>),
    expires_at: Option<Ms>,
    meta: bool,
) {
    let meta = meta.then(|| Meta {
        fresh: (host.engine()).fresh_for(host.now(), reader, answer, expires_at),
    });
    host.reply(Response {
        answer,
        value,
        meta,
    });
}

#[inline(never)]
fn reject(host: &impl Host, why: Rejection, meta: bool) {
    host.reply(Response {
        answer: Answer::Reject(why),
        value: None,
        meta: meta.then_some(Meta { fresh: 0 }),
    });
}
