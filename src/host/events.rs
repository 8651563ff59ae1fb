//! What the server tells us unasked: writes, flushes, changes of role, closed connections, time.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use redis_module::raw::{
    self, RedisModuleCtx, RedisModuleEvent, RedisModuleInfoCtx, RedisModuleString,
};

use super::guard::guard;
use super::{Context, Info, OK, Str, check};
use crate::engine::time::Ms;

pub trait Hooks {
    /// A string command has written `key`.
    fn string_written(ctx: &Context, key: &Str);
    /// Any key of these databases may have changed.
    fn databases_changed(ctx: &Context, affected: impl Fn(i32) -> bool);
    fn role_changed(ctx: &Context);
    fn connection_closed(ctx: &Context, client_id: u64);
    /// `hz` times a second.
    fn cron(ctx: &Context);
    fn timer(ctx: &Context);
    fn info(ctx: &Context, info: &Info);
}

#[derive(Clone, Copy)]
pub struct TimerId(u64);

impl Context {
    pub fn subscribe<H: Hooks>(&self) -> Result<(), String> {
        let failure = || "cannot subscribe to the server's events".to_owned();
        // String events alone. Each further class would tax more of the user's commands, and with
        // generic events Valkey 9.1.0 leaves the caller of MOVE or COPY on the wrong database.
        // SAFETY: the context is live, and the callbacks have the types that the API declares.
        unsafe {
            check(
                api!(RedisModule_SubscribeToKeyspaceEvents)(
                    self.0,
                    raw::REDISMODULE_NOTIFY_STRING,
                    Some(on_write::<H>),
                ),
                failure,
            )?;
            check(
                api!(RedisModule_RegisterInfoFunc)(self.0, Some(on_info::<H>)),
                failure,
            )?;
        }
        for id in [
            raw::REDISMODULE_EVENT_FLUSHDB,
            raw::REDISMODULE_EVENT_SWAPDB,
            raw::REDISMODULE_EVENT_LOADING,
            raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
            raw::REDISMODULE_EVENT_MASTER_LINK_CHANGE,
            raw::REDISMODULE_EVENT_CLIENT_CHANGE,
            raw::REDISMODULE_EVENT_CRON_LOOP,
        ] {
            let event = RedisModuleEvent { id, dataver: 1 };
            // SAFETY: as above.
            let status = unsafe {
                api!(RedisModule_SubscribeToServerEvent)(self.0, event, Some(on_event::<H>))
            };
            check(status, failure)?;
        }
        Ok(())
    }

    /// Calls [`Hooks::timer`] once, after `delay`. Zero is before the server next sleeps.
    pub fn start_timer<H: Hooks>(&self, delay: Ms) -> TimerId {
        // SAFETY: the context is live, and the callback takes no data.
        TimerId(unsafe {
            api!(RedisModule_CreateTimer)(
                self.0,
                delay as i64,
                Some(on_timer::<H>),
                ptr::null_mut(),
            )
        })
    }

    /// Not for the timer that is running, which the server frees itself.
    pub fn stop_timer(&self, timer: TimerId) {
        // SAFETY: the context is live, and the server ignores an id that it does not know.
        unsafe { api!(RedisModule_StopTimer)(self.0, timer.0, ptr::null_mut()) };
    }
}

unsafe extern "C" fn on_write<H: Hooks>(
    ctx: *mut RedisModuleCtx,
    _: c_int,
    _: *const c_char,
    key: *mut RedisModuleString,
) -> c_int {
    // SAFETY: the key's name is live during the callback.
    guard(|| H::string_written(&Context(ctx), unsafe { Str::from_raw(key) }));
    OK
}

unsafe extern "C" fn on_event<H: Hooks>(
    ctx: *mut RedisModuleCtx,
    event: RedisModuleEvent,
    subevent: u64,
    data: *mut c_void,
) {
    let ctx = &Context(ctx);
    guard(|| super::snapshot::on_event(ctx, event.id, subevent));
    guard(|| match (event.id, subevent) {
        (raw::REDISMODULE_EVENT_CRON_LOOP, _) => H::cron(ctx),
        (
            raw::REDISMODULE_EVENT_CLIENT_CHANGE,
            raw::REDISMODULE_SUBEVENT_CLIENT_CHANGE_DISCONNECTED,
        ) => {
            // SAFETY: version 1 of this event carries this structure.
            H::connection_closed(ctx, unsafe {
                (*data.cast::<raw::RedisModuleClientInfo>()).id
            });
        }
        (raw::REDISMODULE_EVENT_FLUSHDB, raw::REDISMODULE_SUBEVENT_FLUSHDB_START) => {
            // SAFETY: version 1 of this event carries this structure.
            let flushed = unsafe { (*data.cast::<raw::RedisModuleFlushInfo>()).dbnum };
            H::databases_changed(ctx, |db| flushed == -1 || db == flushed);
        }
        (raw::REDISMODULE_EVENT_SWAPDB, _) => {
            // SAFETY: version 1 of this event carries this structure.
            let swap = unsafe { *data.cast::<raw::RedisModuleSwapDbInfo>() };
            H::databases_changed(ctx, |db| db == swap.dbnum_first || db == swap.dbnum_second);
        }
        (raw::REDISMODULE_EVENT_LOADING, _) => H::databases_changed(ctx, |_| true),
        (raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, _) => H::role_changed(ctx),
        _ => {}
    });
}

unsafe extern "C" fn on_timer<H: Hooks>(ctx: *mut RedisModuleCtx, _: *mut c_void) {
    guard(|| H::timer(&Context(ctx)));
}

unsafe extern "C" fn on_info<H: Hooks>(info: *mut RedisModuleInfoCtx, for_crash_report: c_int) {
    // A crash report may interrupt us anywhere, and on any thread.
    if for_crash_report == 0 {
        guard(|| H::info(&Context::lock_only(), &Info::open(info)));
    }
}
