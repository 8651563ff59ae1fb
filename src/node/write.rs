//! Writes without a token.

use super::tags::{apply, resolve};
use super::{Host, OpenKey, key_ref};
use crate::engine::tags::TagList;
use crate::engine::time::{Ms, Now};
use crate::engine::{
    Condition, Engine, Error, ExpireOptions, KeyRef, KeyState, Marker, Write, WriteOptions,
};

/// `CG.SET`. False if the condition does not hold.
pub fn set<H: Host>(
    host: &H,
    name: &H::Str,
    value: &H::Str,
    options: &WriteOptions,
    condition: Option<Condition>,
) -> bool {
    let mut holds = false;
    store(
        host,
        name,
        (Some(value), &options.tags),
        |engine, now, key, state| {
            let write;
            (holds, write) = engine.set(now, (key, value.as_ref()), state, options, condition);
            write
        },
    );
    holds
}

/// `CG.SETNULL`.
pub fn set_null<H: Host>(host: &H, name: &H::Str, options: &WriteOptions) -> Result<(), Error> {
    host.engine().check_null_lifetime(options.lifetime)?;
    store(
        host,
        name,
        (None, &options.tags),
        |engine, now, key, state| engine.set_null(now, key, state, options, host.memory_full()),
    );
    Ok(())
}

/// `CG.EXPIRE`. False if the key is left as it is.
pub fn expire<H: Host>(host: &H, name: &H::Str, options: ExpireOptions) -> bool {
    write(host, name, |engine, now, key, state| {
        engine.set_expiry(now, key, state, options)
    })
}

/// `CG.DEL`. True if the key existed.
pub fn delete<H: Host>(host: &H, name: &H::Str, soft: bool, hold: Ms) -> bool {
    let mut existed = false;
    write(host, name, |engine, now, key, state| {
        existed = state != KeyState::Missing;
        engine.delete(now, key, state, soft, hold)
    });
    existed
}

/// `CG.MARK`. It is `limited` unless it comes from a primary or the AOF.
pub fn mark<H: Host>(
    host: &H,
    name: &H::Str,
    marker: (Marker, Option<Ms>),
    limited: bool,
) -> Result<(), Error> {
    let mut result = Ok(());
    write(host, name, |engine, now, key, state| {
        let write = engine.mark(now, key, state, marker, limited);
        write.map_err(|error| result = Err(error)).ok()
    });
    result
}

/// Makes the write that `decide` asks for. True if there was one.
pub(super) fn write<H: Host>(
    host: &H,
    name: &H::Str,
    decide: impl FnOnce(&mut Engine, Now, KeyRef, KeyState) -> Option<Write>,
) -> bool {
    store(host, name, (None, &TagList::default()), decide)
}

/// As [`write`], for a call that has a value or tags to store.
fn store<H: Host>(
    host: &H,
    name: &H::Str,
    given: (Option<&H::Str>, &TagList),
    decide: impl FnOnce(&mut Engine, Now, KeyRef, KeyState) -> Option<Write>,
) -> bool {
    let key = host.write_key(name);
    let stored = key.stored_without_bytes();
    let is_tagged = stored.tags.is_some();
    let state = resolve(host, name, stored).state;
    let write = decide(&mut host.engine(), host.now(), key_ref(host, name), state);
    // An invalidated value goes now. One that is past its stale window may have been swept already,
    // and a longer `STALE` would bring it back.
    let removal = (is_tagged && state == KeyState::Missing).then_some(Write::Delete);
    if let Some(write) = write.or(removal) {
        apply(host, key, name, write, given);
    }
    write.is_some()
}
