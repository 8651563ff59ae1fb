//! Keeps [`OwnKeys`] in step with the keyspace.
//!
//! A name is added where a marker or a tagged value is made, and removed when the server unlinks it.
//! Nothing tells us where `RENAME` or `MOVE` puts one.

use std::cell::RefMut;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use redis_module::raw::{RedisModuleIO, RedisModuleKeyOptCtx, RedisModuleString};

use super::guard::guard;
use super::tagged::is_main_thread;
use super::{Context, ServerCell, Str};
use crate::engine::plain::OwnKeys;
use crate::engine::{Key, KeyRef};

static OWN_KEYS: ServerCell<OwnKeys> = ServerCell::new();
/// The value that was loaded last, until any is unlinked. If it has expired, the server frees it at once
/// and never unlinks it.
static LAST_LOADED: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
static LAST_LOADED_KEY: ServerCell<Key> = ServerCell::new();

impl Context {
    #[inline(always)]
    pub fn own_keys(&self) -> RefMut<'_, OwnKeys> {
        OWN_KEYS.borrow_or_init(self, OwnKeys::default)
    }

    pub fn add_own_key(&self, key: KeyRef) {
        let mut keys = self.own_keys();
        let is_first = keys.is_empty();
        keys.add(key);
        drop(keys);
        if is_first {
            self.update_filter();
        }
    }

    /// Housekeeping.
    pub(super) fn shrink_own_keys(&self) {
        self.own_keys().shrink();
        self.update_filter();
    }
}

/// # Safety
/// `name` must be null or a string that is live for `'a`.
unsafe fn key_ref<'a>(db: c_int, name: *const RedisModuleString) -> KeyRef<'a> {
    // SAFETY: the caller's promise.
    let name = (!name.is_null()).then(|| unsafe { Str::from_raw(name) }.bytes());
    KeyRef {
        db: db.max(0),
        name: name.unwrap_or_default(),
    }
}

/// Adds the key that a value is being loaded for, and gives it.
///
/// # Safety
/// `io` must be that of the running `rdb_load` callback, which must outlast `'a`.
pub(super) unsafe fn add_loaded<'a>(io: *mut RedisModuleIO) -> KeyRef<'a> {
    // SAFETY: the caller's promise. The server loads values under its lock.
    unsafe {
        let name = api!(RedisModule_GetKeyNameFromIO)(io);
        let key = key_ref(api!(RedisModule_GetDbIdFromIO)(io), name);
        let ctx = Context::shared();
        ctx.add_own_key(key);
        LAST_LOADED_KEY.set(&ctx, key.into());
        key
    }
}

/// Notes the value that has been made for the key that [`add_loaded`] gave, and gives it back.
pub(super) fn loaded(value: *mut c_void) -> *mut c_void {
    LAST_LOADED.store(value, Relaxed);
    value
}

/// For the `free` callback of both types, on any thread.
#[inline]
pub(super) fn freed(value: *mut c_void) {
    if LAST_LOADED.load(Relaxed) == value && is_main_thread() {
        LAST_LOADED.store(ptr::null_mut(), Relaxed);
        // SAFETY: the main thread holds the lock whenever it runs a callback.
        let ctx = unsafe { Context::shared() };
        ctx.own_keys().remove(LAST_LOADED_KEY.borrow(&ctx).as_ref());
    }
}

/// Adds the key that a value is being copied to, and gives it.
///
/// # Safety
/// `keys` must be that of the running `copy2` callback, which must outlast `'a`.
pub(super) unsafe fn add_copied<'a>(keys: *mut RedisModuleKeyOptCtx) -> KeyRef<'a> {
    // SAFETY: the caller's promise. The server copies values under its lock.
    unsafe {
        let name = api!(RedisModule_GetToKeyNameFromOptCtx)(keys);
        let key = key_ref(api!(RedisModule_GetToDbIdFromOptCtx)(keys), name);
        Context::shared().add_own_key(key);
        key
    }
}

/// The `unlink2` callback of both types.
pub(super) unsafe extern "C" fn unlink(keys: *mut RedisModuleKeyOptCtx, _: *const c_void) {
    LAST_LOADED.store(ptr::null_mut(), Relaxed);
    // SAFETY: `keys` is the server's, and it unlinks keys under its lock.
    guard(|| unsafe {
        let name = api!(RedisModule_GetKeyNameFromOptCtx)(keys);
        let key = key_ref(api!(RedisModule_GetDbIdFromOptCtx)(keys), name);
        Context::shared().own_keys().remove(key);
    });
}
