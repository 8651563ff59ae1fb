//! Loading the module.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicI32, Ordering};

use redis_module::raw;
pub use redis_module::raw::{RedisModuleCtx as RawContext, RedisModuleString as RawString};

use super::guard::guard;
use super::{Context, ERR, OK, log_warning};

/// Valkey migrates slots atomically only if every module sets this. Redis's header lacks it.
const VALKEY_ATOMIC_SLOT_MIGRATION: c_int = 1 << 5;
const OLDEST_SERVER: c_int = 0x07_00_00;

/// Without the first, a damaged `RESTORE` payload would kill the server.
static OPTIONS: AtomicI32 = AtomicI32::new(
    (raw::REDISMODULE_OPTIONS_HANDLE_IO_ERRORS | raw::REDISMODULE_OPTIONS_HANDLE_REPL_ASYNC_LOAD)
        as c_int,
);

/// Defines the symbol that the server calls, with `$load` to do the rest.
macro_rules! export_module {
    ($load:path) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn RedisModule_OnLoad(
            ctx: *mut $crate::host::RawContext,
            _: *mut *mut $crate::host::RawString,
            argc: std::ffi::c_int,
        ) -> std::ffi::c_int {
            // SAFETY: only the server calls this.
            unsafe { $crate::host::on_load(ctx, argc, $load) }
        }
    };
}
pub(crate) use export_module;

/// # Safety
/// `ctx` must be the context that the server passed to `RedisModule_OnLoad`.
pub unsafe fn on_load(
    ctx: *mut RawContext,
    argc: c_int,
    load: fn(&Context) -> Result<(), String>,
) -> c_int {
    let parts = [
        env!("CARGO_PKG_VERSION_MAJOR"),
        env!("CARGO_PKG_VERSION_MINOR"),
        env!("CARGO_PKG_VERSION_PATCH"),
    ];
    let version = parts
        .iter()
        .fold(0, |version, part| version * 100 + part.parse().unwrap_or(0));
    // SAFETY: the caller's promise. Nothing has allocated yet, and this sets the allocator. It fails
    // if the module is loaded already, before the running one's state is touched.
    if unsafe {
        raw::Export_RedisModule_Init(
            ctx,
            c"cacheguard".as_ptr(),
            version,
            raw::REDISMODULE_APIVER_1 as c_int,
        )
    } != OK
    {
        return ERR;
    }
    let ctx = Context(ctx);
    let loaded = guard(|| {
        let loaded = ctx.prepare(argc).and_then(|()| load(&ctx));
        if loaded.is_ok() && is_valkey() {
            ctx.discard_unknown_settings();
        }
        loaded
            .inspect_err(|cause| log_warning(&format!("cannot load: {cause}")))
            .is_ok()
    });
    if loaded == Some(true) { OK } else { ERR }
}

pub(super) fn is_valkey() -> bool {
    OPTIONS.load(Ordering::Relaxed) & VALKEY_ATOMIC_SLOT_MIGRATION != 0
}

impl Context {
    fn prepare(&self, argc: c_int) -> Result<(), String> {
        // SAFETY: takes no arguments.
        if unsafe {
            raw::RedisModule_GetServerVersion.is_none_or(|version| version() < OLDEST_SERVER)
        } {
            return Err("it needs Redis 7.0 or later, or Valkey".into());
        }
        if argc > 0 {
            return Err("it takes no arguments; its settings are cacheguard.* lines".into());
        }
        let mut function: *mut c_void = ptr::null_mut();
        // SAFETY: the name ends in a NUL, and `GetApi` writes one pointer.
        let is_valkey = unsafe {
            api!(RedisModule_GetApi)(c"ValkeyModule_Alloc".as_ptr(), (&raw mut function).cast())
        } == OK;
        if is_valkey {
            OPTIONS.fetch_or(VALKEY_ATOMIC_SLOT_MIGRATION, Ordering::Relaxed);
        }
        self.signal_on_close(false);
        self.make_shared();
        Ok(())
    }

    /// Sets the module's options, and with them whether closing a key that is open to write trips
    /// `WATCH`. As a rule it must not, since a refused fill writes nothing.
    #[inline]
    pub(super) fn signal_on_close(&self, signal: bool) {
        let mut options = OPTIONS.load(Ordering::Relaxed);
        if !signal {
            options |= raw::REDISMODULE_OPTION_NO_IMPLICIT_SIGNAL_MODIFIED as c_int;
        }
        // SAFETY: the context is live, and the server only stores the number.
        unsafe { api!(RedisModule_SetModuleOptions)(self.0, options) };
    }
}
