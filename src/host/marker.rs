//! The `cg-marker` type: a key that is known to be absent, or that is being loaded.
//!
//! A marker allocates nothing: it is packed into the pointer that the server keeps for a module's
//! value, so there is nothing of ours to defragment or to free lazily.
//!
//! Format 1 is one unsigned integer: 1 for a null marker, or a loading marker's id times two, plus
//! two. In the AOF and to replicas a marker is the command `CG.MARK`.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU64, Ordering};

use redis_module::raw::{
    self, RedisModuleDigest, RedisModuleIO, RedisModuleString, RedisModuleType,
};

use super::guard::guard;
use super::{Context, log_warning};
use crate::engine::MARKER_ID_MAX;

const FORMAT: c_int = 1;
const _: () = assert!(usize::BITS >= 64, "a marker needs a 64-bit pointer");

static DATA_TYPE: AtomicPtr<RedisModuleType> = AtomicPtr::new(ptr::null_mut());
/// Atomic, since a lazy flush frees markers on a background thread.
static NULL_MARKERS: AtomicU64 = AtomicU64::new(0);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Marker {
    Null,
    /// The id tells one flight's marker from another's. At most [`MARKER_ID_MAX`].
    Loading(u64),
}

impl Marker {
    fn code(self) -> u64 {
        match self {
            Self::Null => 1,
            Self::Loading(id) => id * 2 + 2,
        }
    }

    fn from_code(code: u64) -> Option<Self> {
        let id = (code / 2)
            .checked_sub(1)
            .filter(|id| code.is_multiple_of(2) && *id <= MARKER_ID_MAX);
        if code == 1 {
            Some(Self::Null)
        } else {
            id.map(Self::Loading)
        }
    }

    /// The server calls `free` on the result exactly once.
    pub(super) fn into_raw(self) -> *mut c_void {
        if self == Self::Null {
            NULL_MARKERS.fetch_add(1, Ordering::Relaxed);
        }
        ptr::without_provenance_mut(self.code() as usize)
    }

    pub(super) fn from_raw(value: *mut c_void) -> Self {
        Self::from_code(value.addr() as u64).unwrap_or(Self::Loading(0))
    }
}

pub fn null_markers() -> u64 {
    NULL_MARKERS.load(Ordering::Relaxed)
}

pub(super) fn data_type() -> *mut RedisModuleType {
    DATA_TYPE.load(Ordering::Relaxed)
}

impl Context {
    pub fn register_marker_type(&self) -> Result<(), String> {
        let mut methods = raw::RedisModuleTypeMethods {
            version: 4,
            rdb_load: Some(load),
            rdb_save: Some(save),
            aof_rewrite: Some(rewrite),
            mem_usage: Some(memory_usage),
            digest: Some(digest),
            free: Some(free),
            copy: Some(copy),
            // SAFETY: every other field is an integer or an optional function, for which zero is none.
            ..unsafe { std::mem::zeroed() }
        };
        // SAFETY: the context is live, and the server copies the name and the methods.
        let data_type = unsafe {
            api!(RedisModule_CreateDataType)(self.0, c"cg-marker".as_ptr(), FORMAT, &mut methods)
        };
        DATA_TYPE.store(data_type, Ordering::Relaxed);
        if data_type.is_null() {
            Err("cannot create the type cg-marker".into())
        } else {
            Ok(())
        }
    }
}

unsafe extern "C" fn load(io: *mut RedisModuleIO, format: c_int) -> *mut c_void {
    let marker = guard(|| {
        if format != FORMAT {
            log_warning(&format!(
                "cannot read a marker of format {format}: upgrade the module"
            ));
            return None;
        }
        // SAFETY: `io` is live. A failed read gives 0, which is no marker.
        Marker::from_code(unsafe { api!(RedisModule_LoadUnsigned)(io) })
    });
    marker.flatten().map_or(ptr::null_mut(), Marker::into_raw)
}

unsafe extern "C" fn save(io: *mut RedisModuleIO, value: *mut c_void) {
    // SAFETY: `io` is live.
    guard(|| unsafe { api!(RedisModule_SaveUnsigned)(io, Marker::from_raw(value).code()) });
}

/// The server follows this with the key's expiry time.
unsafe extern "C" fn rewrite(
    io: *mut RedisModuleIO,
    key: *mut RedisModuleString,
    value: *mut c_void,
) {
    // SAFETY: `io` and `key` are live, and each format matches its arguments.
    guard(|| unsafe {
        let (emit, command) = (api!(RedisModule_EmitAOF), c"CG.MARK".as_ptr());
        match Marker::from_raw(value) {
            Marker::Null => emit(io, command, c"sc".as_ptr(), key, c"NULL".as_ptr()),
            Marker::Loading(id) => emit(io, command, c"sl".as_ptr(), key, id as i64),
        }
    });
}

unsafe extern "C" fn memory_usage(_: *const c_void) -> usize {
    // What the server allocates to pair any module value with its type.
    2 * size_of::<usize>()
}

unsafe extern "C" fn digest(digest: *mut RedisModuleDigest, value: *mut c_void) {
    // SAFETY: `digest` is live.
    guard(|| unsafe {
        api!(RedisModule_DigestAddLongLong)(digest, Marker::from_raw(value).code() as i64);
        api!(RedisModule_DigestEndSequence)(digest);
    });
}

unsafe extern "C" fn free(value: *mut c_void) {
    if Marker::from_raw(value) == Marker::Null {
        NULL_MARKERS.fetch_sub(1, Ordering::Relaxed);
    }
}

unsafe extern "C" fn copy(
    _: *mut RedisModuleString,
    _: *mut RedisModuleString,
    value: *const c_void,
) -> *mut c_void {
    Marker::from_raw(value.cast_mut()).into_raw()
}
