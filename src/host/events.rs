//! What the server tells us unasked: writes, flushes, changes of role, closed connections, time.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use redis_module::raw::{
    self, RedisModuleCtx, RedisModuleEvent, RedisModuleInfoCtx, RedisModuleString,
};

use super::guard::guard;
use super::{Context, Info, OK, Str, check};
use crate::engine::cluster::NodeId;
use crate::engine::tags::{Header, TagSet};
use crate::engine::time::Ms;
use crate::engine::{Databases, KeyRef, LinkDown};

/// `commands` implements it for [`Context`].
pub trait Hooks {
    /// A string command has written `key`.
    fn on_string_write(&self, key: &Str);
    /// `key` has been deleted or replaced, or may have a new expiry. It is called only after
    /// [`Context::watch_key_changes`], and perhaps while the key is open.
    fn on_key_change(&self, key: &Str);
    /// Any key of these databases may have changed.
    fn on_databases_change(&self, databases: Databases);
    /// The server has begun to load its data or, if not `loading`, has finished.
    fn on_loading(&self, loading: bool);
    /// The data that has just been loaded may lack some writes.
    fn on_snapshot_loaded(&self);
    fn on_databases_swapped(&self);
    /// A tagged value is being read from a file, a primary or a `RESTORE` payload.
    fn on_tagged_load(&self, key: KeyRef, header: &Header) -> TagSet;
    fn on_tagged_copy(&self, to: KeyRef, tags: &TagSet) -> TagSet;
    fn on_tagged_free(&self, tags: TagSet);
    /// Another module's messages may arrive here too.
    fn on_cluster_message(&self, from: NodeId, payload: &[u8]);
    fn on_role_change(&self, primary: bool);
    /// The link to this server's primary is up.
    fn on_link_up(&self);
    fn on_link_down(&self, how: LinkDown);
    /// A replica has connected, or a child process has begun to save the data.
    fn on_data_copied(&self);
    fn on_disconnect(&self, client_id: u64);
    /// One of the server's own settings may have changed.
    fn on_config_change(&self);
    /// `hz` times a second.
    fn on_cron(&self);
    fn on_timer(&self);
    fn on_info(&self, info: &Info);
}

impl Context {
    pub fn subscribe(&self) -> Result<(), String> {
        let failure = || "cannot subscribe to the server's events".to_owned();
        // String events alone. Each further class would slow more of the user's commands, and with
        // generic events Valkey 9.1.0 leaves the caller of MOVE or COPY on the wrong database.
        // SAFETY: the context is live, and the callbacks have the types that the API declares.
        unsafe {
            check(
                api!(RedisModule_SubscribeToKeyspaceEvents)(
                    self.0,
                    raw::REDISMODULE_NOTIFY_STRING,
                    Some(on_write),
                ),
                failure,
            )?;
            check(
                api!(RedisModule_RegisterInfoFunc)(self.0, Some(on_info)),
                failure,
            )?;
        }
        for id in [
            raw::REDISMODULE_EVENT_FLUSHDB,
            raw::REDISMODULE_EVENT_SWAPDB,
            raw::REDISMODULE_EVENT_LOADING,
            raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED,
            raw::REDISMODULE_EVENT_MASTER_LINK_CHANGE,
            raw::REDISMODULE_EVENT_REPLICA_CHANGE,
            raw::REDISMODULE_EVENT_FORK_CHILD,
            raw::REDISMODULE_EVENT_CLIENT_CHANGE,
            raw::REDISMODULE_EVENT_CONFIG,
            raw::REDISMODULE_EVENT_CRON_LOOP,
        ] {
            let event = RedisModuleEvent { id, dataver: 1 };
            // SAFETY: as above.
            let status =
                unsafe { api!(RedisModule_SubscribeToServerEvent)(self.0, event, Some(on_event)) };
            check(status, failure)?;
        }
        self.listen_to_cluster();
        Ok(())
    }

    /// It reads only that section of `INFO`, so the module is not called back.
    pub fn replication_offset(&self) -> u64 {
        self.info_number(c"replication", c"master_repl_offset")
    }

    /// A promotion with the link up raises the event twice: before the role changes, and after.
    fn link_down(&self) -> LinkDown {
        if self.is_primary() {
            return LinkDown::ByPromotion;
        }
        let seconds = self.info_number(c"replication", c"master_last_io_seconds_ago");
        LinkDown::AsReplica {
            silence: seconds.saturating_mul(1000),
        }
    }

    /// Calls [`Hooks::on_timer`] once, after `delay`. Zero is before the server next sleeps.
    pub fn start_timer(&self, delay: Ms) -> u64 {
        // SAFETY: the context is live, and the callback takes no data.
        unsafe {
            api!(RedisModule_CreateTimer)(self.0, delay as i64, Some(on_timer), ptr::null_mut())
        }
    }

    /// Not for the timer that is running, which the server frees itself.
    pub fn stop_timer(&self, timer: u64) {
        // SAFETY: the context is live, and the server ignores an id that it does not know.
        unsafe { api!(RedisModule_StopTimer)(self.0, timer, ptr::null_mut()) };
    }
}

unsafe extern "C" fn on_write(
    ctx: *mut RedisModuleCtx,
    _: c_int,
    _: *const c_char,
    key: *mut RedisModuleString,
) -> c_int {
    let ctx = Context(ctx);
    // SAFETY: the key's name is live during the callback.
    ctx.callback(|| ctx.on_string_write(unsafe { Str::from_raw(key) }));
    OK
}

unsafe extern "C" fn on_event(
    ctx: *mut RedisModuleCtx,
    event: RedisModuleEvent,
    subevent: u64,
    data: *mut c_void,
) {
    let ctx = &Context(ctx);
    let lacks_writes = guard(|| super::snapshot::on_event(ctx, event.id, subevent));
    ctx.callback(|| match (event.id, subevent) {
        (raw::REDISMODULE_EVENT_CRON_LOOP, _) => {
            ctx.note_time();
            ctx.shrink_own_keys();
            ctx.on_cron();
        }
        (raw::REDISMODULE_EVENT_CONFIG, _) => ctx.on_config_change(),
        (
            raw::REDISMODULE_EVENT_CLIENT_CHANGE,
            raw::REDISMODULE_SUBEVENT_CLIENT_CHANGE_DISCONNECTED,
        ) => {
            // SAFETY: version 1 of this event carries this structure.
            ctx.on_disconnect(unsafe { (*data.cast::<raw::RedisModuleClientInfo>()).id });
        }
        (raw::REDISMODULE_EVENT_FLUSHDB, raw::REDISMODULE_SUBEVENT_FLUSHDB_START) => {
            // SAFETY: version 1 of this event carries this structure.
            let flushed = unsafe { (*data.cast::<raw::RedisModuleFlushInfo>()).dbnum };
            let databases = match flushed {
                -1 => Databases::All,
                db => Databases::One(db),
            };
            ctx.own_keys().flush(databases);
            ctx.on_databases_change(databases);
        }
        (raw::REDISMODULE_EVENT_SWAPDB, _) => {
            // SAFETY: version 1 of this event carries this structure.
            let swap = unsafe { *data.cast::<raw::RedisModuleSwapDbInfo>() };
            ctx.on_databases_change(Databases::One(swap.dbnum_first));
            ctx.on_databases_change(Databases::One(swap.dbnum_second));
            ctx.own_keys().swap(swap.dbnum_first, swap.dbnum_second);
            ctx.on_databases_swapped();
        }
        (raw::REDISMODULE_EVENT_LOADING, _) => {
            ctx.on_loading(!matches!(
                subevent,
                raw::REDISMODULE_SUBEVENT_LOADING_ENDED | raw::REDISMODULE_SUBEVENT_LOADING_FAILED
            ));
            if lacks_writes != Some(false) {
                ctx.on_snapshot_loaded();
            }
        }
        (raw::REDISMODULE_EVENT_MASTER_LINK_CHANGE, raw::REDISMODULE_SUBEVENT_MASTER_LINK_UP) => {
            ctx.on_link_up();
        }
        (raw::REDISMODULE_EVENT_MASTER_LINK_CHANGE, _) => ctx.on_link_down(ctx.link_down()),
        (
            raw::REDISMODULE_EVENT_REPLICA_CHANGE,
            raw::REDISMODULE_SUBEVENT_REPLICA_CHANGE_ONLINE,
        )
        | (raw::REDISMODULE_EVENT_FORK_CHILD, raw::REDISMODULE_SUBEVENT_FORK_CHILD_BORN) => {
            ctx.on_data_copied();
        }
        (raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, _) => {
            ctx.on_role_change(subevent == raw::REDISMODULE_EVENT_REPLROLECHANGED_NOW_MASTER);
        }
        _ => {}
    });
}

unsafe extern "C" fn on_timer(ctx: *mut RedisModuleCtx, _: *mut c_void) {
    let ctx = Context(ctx);
    ctx.callback(|| ctx.on_timer());
}

unsafe extern "C" fn on_info(info: *mut RedisModuleInfoCtx, for_crash_report: c_int) {
    // A crash report may interrupt us anywhere, and on any thread.
    if for_crash_report == 0 {
        // SAFETY: outside a crash report the server holds its lock, and `info` is this call's.
        guard(|| unsafe { Context::shared().on_info(&Info::open(info)) });
    }
}
