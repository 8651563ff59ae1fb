//! Hearing of deletions, for clients that keep local copies.
//!
//! Every such event slows the command that raises it, so the module subscribes only when the first
//! client asks. Redis before 8.2 has no way to unsubscribe.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Once;

use redis_module::raw::{self, RedisModuleCtx, RedisModuleEvent, RedisModuleString};

use super::module::is_valkey;
use super::{Context, Hooks, OK, Str};

impl Context {
    /// From now on, calls [`Hooks::on_key_change`].
    ///
    /// With generic events Valkey 9.1.0 leaves the caller of `MOVE` or `COPY` on the wrong database.
    /// So there the module takes the server event for keys, which Redis 7.0 lacks. That one tells of
    /// a new expiry only when the key expires.
    #[inline]
    pub fn watch_key_changes(&self) {
        static SUBSCRIBED: Once = Once::new();
        SUBSCRIBED.call_once(|| {
            let event = RedisModuleEvent {
                id: raw::REDISMODULE_EVENT_KEY,
                dataver: 1,
            };
            let classes = raw::REDISMODULE_NOTIFY_GENERIC
                | raw::REDISMODULE_NOTIFY_EXPIRED
                | raw::REDISMODULE_NOTIFY_EVICTED;
            // SAFETY: the context is live, and the callbacks have the types that the API declares.
            let status = unsafe {
                match is_valkey() {
                    true => {
                        api!(RedisModule_SubscribeToServerEvent)(self.0, event, Some(on_unlink))
                    }
                    false => {
                        api!(RedisModule_SubscribeToKeyspaceEvents)(self.0, classes, Some(on_event))
                    }
                }
            };
            assert_eq!(status, OK, "every supported server has these events");
        });
    }
}

unsafe extern "C" fn on_event(
    ctx: *mut RedisModuleCtx,
    _: c_int,
    _: *const c_char,
    key: *mut RedisModuleString,
) -> c_int {
    let ctx = Context(ctx);
    // SAFETY: the key's name is live during the callback.
    ctx.callback(|| ctx.on_key_change(unsafe { Str::from_raw(key) }));
    OK
}

unsafe extern "C" fn on_unlink(
    ctx: *mut RedisModuleCtx,
    _: RedisModuleEvent,
    _: u64,
    data: *mut c_void,
) {
    let ctx = Context(ctx);
    ctx.callback(|| {
        // SAFETY: version 1 of this event carries this structure, whose key and its name are live
        // during the callback. The server has selected the key's database.
        let name = unsafe {
            let key = (*data.cast::<raw::RedisModuleKeyInfo>()).key;
            Str::from_raw(api!(RedisModule_GetKeyNameFromModuleKey)(key).cast_mut())
        };
        ctx.on_key_change(name);
    });
}
