//! Reading and writing one key.
//!
//! None of these writes is announced or replicated: that is for the caller, once the key is closed.

use std::ffi::{c_int, c_void};
use std::marker::PhantomData;
use std::slice;
use std::sync::atomic::{AtomicBool, Ordering};

use redis_module::raw::{self, RedisModuleKey, RedisModuleType};

use super::marker::Held;
use super::{Context, Str, Tagged, marker, tagged};
use crate::engine::budget::Account;
use crate::engine::time::Ms;
use crate::engine::{KeyState, Marker};

/// Only ever used under the server's lock.
static KEY_IS_OPEN: AtomicBool = AtomicBool::new(false);

/// A second handle could write or expire the key that the first has lent bytes from. So could
/// another module that hears of an event, or a command that we call.
#[inline(always)]
pub(super) fn assert_no_key_is_open() {
    assert!(!KEY_IS_OPEN.load(Ordering::Relaxed), "a key is still open");
}

/// The one key that is open. Closed when dropped. The handle is null for a missing key that was opened to read.
pub struct OpenKey<'a>(pub(super) *mut RedisModuleKey, PhantomData<&'a Context>);

impl Context {
    /// Counts as a keyspace hit or miss.
    #[inline]
    pub fn read_key<'a>(&'a self, name: &'a Str) -> OpenKey<'a> {
        self.open(name, raw::REDISMODULE_READ)
    }

    /// Opening alone trips no `WATCH`.
    #[inline]
    pub fn write_key<'a>(&'a self, name: &'a Str) -> OpenKey<'a> {
        self.open(name, raw::REDISMODULE_READ | raw::REDISMODULE_WRITE)
    }

    #[inline]
    fn open<'a>(&'a self, name: &'a Str, mode: u32) -> OpenKey<'a> {
        assert_no_key_is_open();
        // SAFETY: the context and the name are live for as long as the handle.
        let handle = unsafe { api!(RedisModule_OpenKey)(self.0, name.raw(), mode as c_int) };
        // Not sooner: opening may expire the key, and call back into the module.
        KEY_IS_OPEN.store(true, Ordering::Relaxed);
        OpenKey(handle, PhantomData)
    }
}

impl OpenKey<'_> {
    #[inline]
    pub(super) fn kind(&self) -> isize {
        // SAFETY: the handle is open, or null, which this call takes as an empty key.
        unsafe { api!(RedisModule_KeyType)(self.0) as isize }
    }

    /// What the key holds and, if that is a tagged value or null, the whole of it. Unless
    /// `with_bytes`, a string shows as empty: reading a short one makes the server unpack it for good.
    #[inline(always)]
    pub fn state(&self, with_bytes: bool) -> (KeyState<'_>, Option<&Tagged>) {
        match self.kind() {
            raw::REDISMODULE_KEYTYPE_STRING => {
                let bytes = if with_bytes { self.string() } else { b"" };
                let expires_at = self.expires_at();
                (KeyState::Value { bytes, expires_at }, None)
            }
            raw::REDISMODULE_KEYTYPE_EMPTY => (KeyState::Missing, None),
            _ => self.other_state(),
        }
    }

    /// The key must hold a string.
    #[inline(always)]
    fn string(&self) -> &[u8] {
        let (mut len, mode) = (0, raw::REDISMODULE_READ as c_int);
        // SAFETY: the buffer stays until the key is written or closed. Both need `&mut self`, since
        // this is the only handle.
        unsafe {
            let start = api!(RedisModule_StringDMA)(self.0, &mut len, mode);
            slice::from_raw_parts(start.cast(), len)
        }
    }

    #[inline(never)]
    fn other_state(&self) -> (KeyState<'_>, Option<&Tagged>) {
        let expires_at = self.expires_at();
        // SAFETY: the handle is open. Both calls give null unless it holds a module's value, and a
        // value of one of our types came from that type's `into_raw`. It stays as a string does.
        let (marker, tagged) = unsafe {
            let data_type = api!(RedisModule_ModuleTypeGetType)(self.0);
            let value = api!(RedisModule_ModuleTypeGetValue)(self.0);
            (
                (data_type == marker::data_type()).then(|| marker::from_raw(value)),
                (data_type == tagged::data_type()).then(|| &*value.cast::<Tagged>()),
            )
        };
        let state = match (
            marker,
            tagged.map(|tagged| (&tagged.value, tagged.stored_at)),
        ) {
            (_, Some((Some(value), _))) => KeyState::Value {
                bytes: value.bytes(),
                expires_at,
            },
            (_, Some((None, stored_at))) | (Some(Held::Null(stored_at)), _) => KeyState::Null {
                expires_at,
                stored_at,
            },
            (Some(Held::Loading(id)), _) => KeyState::Loading { id, expires_at },
            (None, None) => KeyState::Other { expires_at },
        };
        (state, tagged)
    }

    /// The key's value, if it is of this module type.
    pub(super) fn module_value(&self, data_type: *mut RedisModuleType) -> Option<*mut c_void> {
        // SAFETY: the handle is open or null; both calls give null unless it holds a module value.
        unsafe {
            (api!(RedisModule_ModuleTypeGetType)(self.0) == data_type)
                .then(|| api!(RedisModule_ModuleTypeGetValue)(self.0))
        }
    }

    /// The key must exist.
    #[inline]
    fn expires_at(&self) -> Option<Ms> {
        // SAFETY: the handle is open, and not null since the key exists.
        unsafe { api!(RedisModule_GetAbsExpire)(self.0) }
            .try_into()
            .ok()
    }

    /// The handle, for a write. The server ignores writes to a key that was opened to read.
    pub(super) fn writable(&mut self) -> *mut RedisModuleKey {
        assert!(!self.0.is_null(), "the key was opened to read");
        self.0
    }

    pub fn set_expiry(&mut self, expires_at: Option<Ms>) {
        let at = expires_at.map_or(raw::REDISMODULE_NO_EXPIRE.into(), |at| at as i64);
        // SAFETY: the handle is open.
        unsafe { api!(RedisModule_SetAbsExpire)(self.writable(), at) };
    }

    /// Replaces whatever the key holds, and clears its expiry.
    pub fn set_value(&mut self, value: &Str) {
        // SAFETY: the handle is open, and the server takes its own reference to the value.
        self.replace(|key| unsafe { api!(RedisModule_StringSet)(key, value.raw()) });
    }

    /// Replaces whatever the key holds, and clears its expiry.
    pub fn set_marker(&mut self, marker: Marker, account: Account, name_len: usize) {
        // SAFETY: the handle is open, and the value is of the type given.
        self.replace(|key| unsafe {
            let value = marker::into_raw(marker, account, name_len);
            api!(RedisModule_ModuleTypeSetValue)(key, marker::data_type(), value)
        });
    }

    /// Replaces whatever the key holds, and clears its expiry.
    pub fn set_tagged(&mut self, value: Tagged) {
        // SAFETY: the handle is open, and the value is of the type given.
        self.replace(|key| unsafe {
            api!(RedisModule_ModuleTypeSetValue)(key, tagged::data_type(), value.into_raw())
        });
    }

    /// Keeps the key's LFU counter, as a plain `SET` does and the module API does not.
    fn replace(&mut self, write: impl FnOnce(*mut RedisModuleKey) -> c_int) {
        let (key, mut frequency) = (self.writable(), -1);
        // SAFETY: the handle is open.
        unsafe { api!(RedisModule_GetLFU)(key, &mut frequency) };
        write(key);
        if frequency >= 0 {
            // SAFETY: the handle is still open.
            unsafe { api!(RedisModule_SetLFU)(key, frequency) };
        }
    }

    /// A large value is freed in the background.
    pub fn delete(&mut self) {
        // SAFETY: the handle is open.
        unsafe { api!(RedisModule_UnlinkKey)(self.writable()) };
    }
}

impl Drop for OpenKey<'_> {
    #[inline]
    fn drop(&mut self) {
        KEY_IS_OPEN.store(false, Ordering::Relaxed);
        // SAFETY: the handle is open, or null, which this call ignores.
        unsafe { api!(RedisModule_CloseKey)(self.0) }
    }
}
