//! The commands that carry a token. Each gives whether the token was accepted.

use super::read::resolve_for_reader;
use super::tags::apply;
use super::{Host, OpenKey, key_ref};
use crate::engine::gate::ListEntry;
use crate::engine::tags::TagList;
use crate::engine::time::{Ms, Now};
use crate::engine::{Engine, Error, Fill, KeyRef, KeyState, TokenResult, WriteOptions};

/// `CG.FILL`, or with no value `CG.FILLNULL`.
pub fn fill<H: Host>(
    host: &H,
    name: &H::Str,
    token: &[u8],
    value: Option<&H::Str>,
    options: &WriteOptions,
) -> Result<bool, Error> {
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
}

/// `CG.RELEASE`.
pub fn release<H: Host>(host: &H, name: &H::Str, token: &[u8]) -> bool {
    use_token(
        host,
        name,
        (None, &TagList::default()),
        |engine, now, key, state| engine.release(now, key, state, token),
    )
}

/// `CG.PASS`.
pub fn pass<H: Host>(host: &H, name: &H::Str, token: &[u8]) -> bool {
    use_token(
        host,
        name,
        (None, &TagList::default()),
        |engine, now, key, state| engine.pass(now, key, state, token),
    )
}

/// `CG.RENEW`.
pub fn renew<H: Host>(host: &H, name: &H::Str, token: &[u8], lease: Option<Ms>) -> bool {
    use_token(
        host,
        name,
        (None, &TagList::default()),
        |engine, now, key, state| engine.renew(now, key, state, token, lease),
    )
}

fn use_token<H: Host>(
    host: &H,
    name: &H::Str,
    given: (Option<&H::Str>, &TagList),
    call: impl FnOnce(&mut Engine, Now, KeyRef, KeyState) -> TokenResult,
) -> bool {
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
    result.accepted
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
