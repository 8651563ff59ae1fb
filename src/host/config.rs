//! Settings for redis.conf, `CONFIG GET`, `CONFIG SET` and `CONFIG REWRITE`.
//!
//! `CONFIG SET` calls each setter and then the `apply` function. If either fails, it calls the
//! setters again with the old values. Start-up calls only the setters.

use std::ffi::{CStr, c_char, c_int, c_longlong, c_void};
use std::ptr;

use redis_module::raw::{self, RedisModuleCtx, RedisModuleString};

use super::guard::guard;
use super::{Context, ERR, OK, OwnedStr, ServerCell, Str, check};
use crate::engine::Error;

pub struct Number {
    pub name: &'static CStr,
    pub min: u64,
    pub max: u64,
    /// Whether it takes units such as `mb`.
    pub bytes: bool,
    pub get: fn(&Context) -> u64,
    pub set: fn(&Context, u64),
}

pub struct Flag {
    pub name: &'static CStr,
    pub only_at_load: bool,
    pub get: fn(&Context) -> bool,
    pub set: fn(&Context, bool),
}

/// Empty by default.
pub struct Text {
    pub name: &'static CStr,
    /// Kept out of `CONFIG GET *`. It is also flagged for redaction from the slow log, but no server
    /// yet heeds that flag for a module's setting.
    pub secret: bool,
    pub get: fn(&Context) -> Vec<u8>,
    pub set: fn(&Context, &[u8]) -> Result<(), Error>,
}

type Apply = fn(&Context) -> Result<(), Error>;

static APPLY: ServerCell<Apply> = ServerCell::new();
/// The server copies a text after its getter has returned, so it must outlive the call.
static LAST_TEXT: ServerCell<OwnedStr> = ServerCell::new();

impl Context {
    /// Registers the settings, with what their getters now give as defaults, and puts the
    /// configured values in force.
    pub fn load_settings(
        &self,
        numbers: &'static [Number],
        flags: &'static [Flag],
        texts: &'static [Text],
        apply: Apply,
    ) -> Result<(), String> {
        APPLY.set(self, apply);
        let failure = || "cannot register the settings".to_owned();
        for number in numbers {
            let options = if number.bytes {
                raw::REDISMODULE_CONFIG_MEMORY
            } else {
                0
            };
            let [default, min, max] =
                [(number.get)(self), number.min, number.max].map(|n| n as i64);
            // SAFETY: the context is live; the private data is static, and what the callbacks expect.
            let status = unsafe {
                api!(RedisModule_RegisterNumericConfig)(
                    self.0,
                    number.name.as_ptr(),
                    default,
                    options,
                    min,
                    max,
                    Some(get_number),
                    Some(set_number),
                    Some(on_apply),
                    private(number),
                )
            };
            check(status, failure)?;
        }
        for flag in flags {
            let default = (flag.get)(self).into();
            let options = u32::from(flag.only_at_load) * raw::REDISMODULE_CONFIG_IMMUTABLE;
            // SAFETY: as above.
            let status = unsafe {
                api!(RedisModule_RegisterBoolConfig)(
                    self.0,
                    flag.name.as_ptr(),
                    default,
                    options,
                    Some(get_flag),
                    Some(set_flag),
                    (!flag.only_at_load).then_some(on_apply),
                    private(flag),
                )
            };
            check(status, failure)?;
        }
        for text in texts {
            let options = if text.secret {
                raw::REDISMODULE_CONFIG_SENSITIVE | raw::REDISMODULE_CONFIG_HIDDEN
            } else {
                0
            };
            // SAFETY: as above.
            let status = unsafe {
                api!(RedisModule_RegisterStringConfig)(
                    self.0,
                    text.name.as_ptr(),
                    c"".as_ptr(),
                    options,
                    Some(get_text),
                    Some(set_text),
                    Some(on_apply),
                    private(text),
                )
            };
            check(status, failure)?;
        }
        // SAFETY: the context is that of the module's loading.
        check(unsafe { api!(RedisModule_LoadConfigs)(self.0) }, || {
            "a cacheguard.* setting is not valid".to_owned()
        })?;
        apply(self).map_err(|error| error.0)
    }
}

fn private<T>(setting: &'static T) -> *mut c_void {
    ptr::from_ref(setting).cast_mut().cast()
}

/// Runs `work` on the setting that `private` points to.
///
/// # Safety
/// `private` must come from [`private`] for the same `T`, and the caller must hold the server's lock.
unsafe fn with<T: 'static, R>(
    private: *mut c_void,
    work: impl FnOnce(&Context, &T) -> R,
) -> Option<R> {
    // SAFETY: the caller's promise.
    guard(|| unsafe { work(&Context::shared(), &*private.cast::<T>()) })
}

/// Hands the server the outcome of a change.
///
/// # Safety
/// `error` must be the place that the server gave for an error message.
unsafe fn conclude(
    outcome: Option<Result<(), Error>>,
    error: *mut *mut RedisModuleString,
) -> c_int {
    if let Some(Err(cause)) = &outcome {
        // SAFETY: the caller's promise. The server frees the string.
        guard(|| unsafe { error.write(OwnedStr::new(&cause.0).into_raw()) });
    }
    if outcome == Some(Ok(())) { OK } else { ERR }
}

unsafe extern "C" fn get_number(_: *const c_char, private: *mut c_void) -> c_longlong {
    // SAFETY: registered with a `Number`.
    unsafe { with(private, |ctx, number: &Number| (number.get)(ctx) as i64) }.unwrap_or(0)
}

unsafe extern "C" fn set_number(
    _: *const c_char,
    value: c_longlong,
    private: *mut c_void,
    error: *mut *mut RedisModuleString,
) -> c_int {
    let set = |ctx: &Context, number: &Number| {
        super::loadex::check_setter().map(|()| (number.set)(ctx, value as u64))
    };
    // SAFETY: registered with a `Number`; `error` is the server's.
    unsafe { conclude(with(private, set), error) }
}

unsafe extern "C" fn get_flag(_: *const c_char, private: *mut c_void) -> c_int {
    // SAFETY: registered with a `Flag`.
    unsafe { with(private, |ctx, flag: &Flag| (flag.get)(ctx).into()) }.unwrap_or(0)
}

unsafe extern "C" fn set_flag(
    _: *const c_char,
    value: c_int,
    private: *mut c_void,
    _: *mut *mut RedisModuleString,
) -> c_int {
    // SAFETY: registered with a `Flag`.
    unsafe { with(private, |ctx, flag: &Flag| (flag.set)(ctx, value != 0)) }.map_or(ERR, |()| OK)
}

unsafe extern "C" fn get_text(_: *const c_char, private: *mut c_void) -> *mut RedisModuleString {
    let get = |ctx: &Context, text: &Text| {
        LAST_TEXT.set(ctx, OwnedStr::new((text.get)(ctx)));
        LAST_TEXT.borrow(ctx).raw()
    };
    // SAFETY: registered with a `Text`.
    unsafe { with(private, get) }.unwrap_or(ptr::null_mut())
}

unsafe extern "C" fn set_text(
    _: *const c_char,
    value: *mut RedisModuleString,
    private: *mut c_void,
    error: *mut *mut RedisModuleString,
) -> c_int {
    // SAFETY: registered with a `Text`; `value` and `error` are the server's, and live.
    unsafe {
        conclude(
            with(private, |ctx, text: &Text| {
                (text.set)(ctx, Str::from_raw(value).bytes())
            }),
            error,
        )
    }
}

unsafe extern "C" fn on_apply(
    _: *mut RedisModuleCtx,
    _: *mut c_void,
    error: *mut *mut RedisModuleString,
) -> c_int {
    let outcome = guard(|| {
        // SAFETY: the server holds its lock. The context that it passes has no client.
        let ctx = &unsafe { Context::shared() };
        let apply = *APPLY.borrow(ctx);
        ctx.callback(|| apply(ctx))
    });
    // SAFETY: `error` is the server's.
    unsafe { conclude(outcome.flatten(), error) }
}
