//! The commands that carry a token. Each gives whether the token was accepted.

use super::inbox::Recipient;
use super::read::resolve_for_reader;
use super::tags::apply;
use super::{Host, InboxMeta, OpenKey, key_ref};
use crate::engine::gate::ListEntry;
use crate::engine::inbox::Epoch;
use crate::engine::tags::TagList;
use crate::engine::time::{Ms, Now};
use crate::engine::{Answer, Engine, Error, Fill, KeyRef, KeyState, TokenResult, WriteOptions};

/// `CG.FILL`, or with no value `CG.FILLNULL`.
pub fn fill<H: Host>(
    host: &H,
    name: &H::Str,
    token: &[u8],
    value: Option<&H::Str>,
    options: &WriteOptions,
) -> Result<bool, Error> {
    store(host, name, token, (value, options)).map(|result| result.accepted)
}

/// The reply to a fill with `INBOX`.
#[derive(Debug, Clone, Copy)]
pub struct Kept {
    pub accepted: bool,
    pub fresh: Ms,
    pub epoch: Option<Epoch>,
}

/// As [`fill`], for a client that wants to keep a copy.
pub fn fill_and_keep<H: Host>(
    host: &H,
    name: &H::Str,
    token: &[u8],
    filling: (Option<&H::Str>, &WriteOptions),
    recipient: Recipient,
) -> Result<Kept, Error> {
    let TokenResult {
        accepted, write, ..
    } = store(host, name, token, filling)?;
    let key = key_ref(host, name);
    let fresh = host.engine().fresh_after(host.now(), key, write);
    let (fresh, InboxMeta { epoch, .. }) = recipient.meta(host, key, Answer::Hit, fresh);
    Ok(Kept {
        accepted,
        fresh,
        epoch,
    })
}

#[inline(always)]
fn store<H: Host>(
    host: &H,
    name: &H::Str,
    token: &[u8],
    (value, options): (Option<&H::Str>, &WriteOptions),
) -> Result<TokenResult, Error> {
    let fill = Fill {
        value: value.map(AsRef::as_ref),
        options,
        memory_full: host.memory_full(),
    };
    if value.is_none() {
        host.engine().check_null_lifetime(options.lifetime)?;
    }
    Ok(use_token(
        host,
        name,
        (value, &options.tags),
        |engine, now, key, state| engine.fill(now, key, state, token, &fill),
    ))
}

/// `CG.FAIL`.
pub fn fail<H: Host>(host: &H, name: &H::Str, token: &[u8]) -> bool {
    use_token(
        host,
        name,
        (None, &TagList::default()),
        |engine, now, key, state| engine.fail(now, key, state, token),
    )
    .accepted
}

/// `CG.RELEASE`.
pub fn release<H: Host>(host: &H, name: &H::Str, token: &[u8]) -> bool {
    use_token(
        host,
        name,
        (None, &TagList::default()),
        |engine, now, key, state| engine.release(now, key, state, token),
    )
    .accepted
}

/// `CG.PASS`.
pub fn pass<H: Host>(host: &H, name: &H::Str, token: &[u8]) -> bool {
    use_token(
        host,
        name,
        (None, &TagList::default()),
        |engine, now, key, state| engine.pass(now, key, state, token),
    )
    .accepted
}

/// `CG.RENEW`.
pub fn renew<H: Host>(host: &H, name: &H::Str, token: &[u8], lease: Option<Ms>) -> bool {
    use_token(
        host,
        name,
        (None, &TagList::default()),
        |engine, now, key, state| engine.renew(now, key, state, token, lease),
    )
    .accepted
}

fn use_token<H: Host>(
    host: &H,
    name: &H::Str,
    given: (Option<&H::Str>, &TagList),
    call: impl FnOnce(&mut Engine, Now, KeyRef, KeyState) -> TokenResult,
) -> TokenResult {
    let key = host.write_key(name);
    let state = resolve_for_reader(host, name, key.stored()).state;
    let result = call(&mut host.engine(), host.now(), key_ref(host, name), state);
    match result.write {
        Some(write) => apply(host, key, name, write, given),
        None => drop(key),
    }
    if result.add_to_list {
        add_to_list(host, name.as_ref());
    }
    result
}

/// Adds the id of a key that an audit has found to be real.
pub(super) fn add_to_list(host: &impl Host, key: &[u8]) {
    let Some(ListEntry { list, id: Some(id) }) = host.engine().list_entry(key) else {
        return;
    };
    if host.add_id(&list, id) {
        host.engine().list_corrected(key);
    }
}
