//! Writes without a token.

use super::{Host, OpenKey, key_ref};
use crate::engine::time::{Ms, Now};
use crate::engine::ttl::Lifetime;
use crate::engine::{Condition, Engine, Error, ExpireOptions, KeyRef, KeyState, Marker, Write};

/// `CG.SET`. False if the condition does not hold.
pub fn set<H: Host>(
    host: &H,
    name: &H::Str,
    value: &H::Str,
    lifetime: Lifetime,
    condition: Option<Condition>,
) -> bool {
    write(host, name, Some(value), |engine, now, key, state| {
        engine.set(now, key, state, lifetime, condition)
    })
}

/// `CG.SETNULL`.
pub fn set_null<H: Host>(host: &H, name: &H::Str, lifetime: Lifetime) -> Result<(), Error> {
    host.engine().check_null_lifetime(lifetime)?;
    write(host, name, None, |engine, now, key, state| {
        engine.set_null(now, key, state, lifetime, host.memory_full())
    });
    Ok(())
}

/// `CG.EXPIRE`. False if the key is left as it is.
pub fn expire<H: Host>(host: &H, name: &H::Str, options: ExpireOptions) -> bool {
    write(host, name, None, |engine, now, key, state| {
        engine.set_expiry(now, key, state, options)
    })
}

/// `CG.DEL`. True if the key existed.
pub fn delete<H: Host>(host: &H, name: &H::Str, soft: bool, hold: Ms) -> bool {
    let mut existed = false;
    write(host, name, None, |engine, now, key, state| {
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
    write(host, name, None, |engine, now, key, state| {
        let write = engine.mark(now, key, state, marker, limited);
        write.map_err(|error| result = Err(error)).ok()
    });
    result
}

/// Makes the write that `decide` asks for. True if there was one.
pub(super) fn write<H: Host>(
    host: &H,
    name: &H::Str,
    value: Option<&H::Str>,
    decide: impl FnOnce(&mut Engine, Now, KeyRef, KeyState) -> Option<Write>,
) -> bool {
    let key = host.write_key(name);
    let state = key.state_without_bytes();
    let write = decide(&mut host.engine(), host.now(), key_ref(host, name), state);
    write
        .map(|write| host.apply(key, name, write, value))
        .is_some()
}
